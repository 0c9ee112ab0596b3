"""The suites of tests/stores.rs and tests/warehouses.rs, on real servers and drivers."""

import os
import re
import subprocess
from contextlib import nullcontext

import pytest
import servers


@pytest.mark.parametrize(
    "suite, variable, server",
    [
        ("stores::azurite", "AZURITE_URL", servers.azurite),
        ("stores::s3", "S3_URL", servers.minio),
        ("warehouses::duckdb", "UNUSED", lambda: nullcontext("")),
        ("warehouses::snowflake", "SNOWFLAKE_ADDRESS", servers.snowflake),
    ],
)
def test_the_suite_passes(suite, variable, server):
    command = f"cargo test --locked --test freshet {suite}:: -- --ignored".split()
    with server() as url:
        settings = os.environ | {variable: url}
        done = subprocess.run(command, env=settings, capture_output=True, text=True, check=False)
    assert re.search(r"result: ok\. [1-9]", done.stdout), done.stdout + done.stderr
