"""Starts real object stores on loopback, each with an empty container `tests`."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from azure.storage.blob import BlobServiceClient

ACCOUNT = "freshet"
KEY = "ZnJlc2hldC10ZXN0cw=="


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def serving(command: list[str], port: int, settings: dict[str, str]) -> Iterator[None]:
    server = subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL)
    try:
        for _ in range(600):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        else:
            raise TimeoutError(f"{command[0]} did not start")
        yield
    finally:
        server.kill()
        server.wait()


@contextmanager
def azurite() -> Iterator[str]:
    port = free_port()
    flags = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), *flags]
    with serving(command, port, {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}):
        url = f"http://127.0.0.1:{port}/{ACCOUNT}"
        credential = {"account_name": ACCOUNT, "account_key": KEY}
        BlobServiceClient(url, credential).create_container("tests")
        yield url


@contextmanager
def minio() -> Iterator[str]:
    port = free_port()
    settings = {"MINIO_ROOT_USER": ACCOUNT, "MINIO_ROOT_PASSWORD": KEY}
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tests").mkdir()
        command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", folder]
        with serving(command, port, settings):
            yield f"http://127.0.0.1:{port}"
