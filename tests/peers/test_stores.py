"""The storage suite of tests/stores.rs, on real servers."""

import os
import re
import subprocess

import pytest
import servers


@pytest.mark.parametrize("name, server", [("azurite", servers.azurite), ("s3", servers.minio)])
def test_the_storage_suite_passes(name, server):
    command = f"cargo test --locked --test freshet stores::{name}:: -- --ignored".split()
    with server() as url:
        settings = os.environ | {f"{name.upper()}_URL": url}
        done = subprocess.run(command, env=settings, capture_output=True, text=True, check=False)
    assert re.search(r"result: ok\. [1-9]", done.stdout), done.stdout + done.stderr
