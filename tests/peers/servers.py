"""Starts real databases and object stores on loopback. Each store has a container `tests`."""

import os
import signal
import socket
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psycopg
import pymysql
from azure.storage.blob import BlobServiceClient

ACCOUNT = "freshet"
KEY = "ZnJlc2hldC10ZXN0cw=="
PASSWORD = "only-for-tests"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def wait_until(is_so: Callable[[], object], what: str = "it is so") -> None:
    deadline = time.monotonic() + 60
    while not is_so():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.05)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(
    command: list[str], port: int, settings: dict[str, str], stop: int = signal.SIGKILL
) -> Iterator[None]:
    server = subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL)
    try:
        wait_until(lambda: is_listening(port), f"{command[0]} listens")
        yield
    finally:
        server.send_signal(stop)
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


@contextmanager
def snowflake() -> Iterator[str]:
    """An emulator. Gives an address for the driver, with DATABASE in place of the database."""
    port = free_port()
    with serving(["fakesnow", "--server", "--port", str(port)], port, {}):
        settings = "account=fakesnow&protocol=http&disableTelemetry=true&disableOCSPChecks=true"
        yield f"{ACCOUNT}:{PASSWORD}@127.0.0.1:{port}/DATABASE?{settings}"


@contextmanager
def spark() -> Iterator[tuple[list[str], dict[str, str]]]:
    """A command that submits to two executors of one core each, and its variables."""
    (package,) = Path(os.environ["SPARK_VENV"]).glob("lib/*/site-packages/pyspark")
    python = f"{os.environ['SPARK_VENV']}/bin/python"
    # The executors leave their files in Spark's home.
    with tempfile.TemporaryDirectory() as home:
        for folder in ("bin", "jars", "python"):
            Path(home, folder).symlink_to(package / folder)
        command = [f"{home}/bin/spark-submit", "--master", "local-cluster[2,1,1024]"]
        settings = {"SPARK_HOME": home, "SPARK_SCALA_VERSION": "2.13", "PYSPARK_PYTHON": python}
        settings |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
        yield [*command, "--conf", "spark.ui.enabled=false"], settings


def as_server_user(folder: str, command: list[str]) -> list[str]:
    """Database servers refuse to run as root."""
    if os.geteuid() != 0:
        return command
    subprocess.run(["chown", "-R", "nobody", folder], check=True)
    return ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", *command]


def make_certificates(folder: Path) -> None:
    """An authority, `ca.pem`, and its certificate for `localhost`."""
    new = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    signed += " -addext subjectAltName=DNS:localhost"
    for command in (
        f"{new} -subj /CN=authority -keyout ca.key -out ca.pem",
        f"{new} -subj /CN=server -keyout key.pem -out cert.pem {signed}",
    ):
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)


@contextmanager
def postgres() -> Iterator[tuple[str, Path]]:
    """Its URL, and the certificate of its authority."""
    port, programs = free_port(), max(Path("/usr/lib/postgresql").glob("*/bin"))
    with tempfile.TemporaryDirectory() as folder:
        make_certificates(Path(folder))
        Path(folder, "password").write_text(PASSWORD)
        create = f"{programs}/initdb -N -U freshet -A scram-sha-256 -E UTF8 --no-locale"
        create += f" --pwfile {folder}/password {folder}/data"
        subprocess.run(as_server_user(folder, create.split()), check=True, capture_output=True)
        start = f"{programs}/postgres -F -D {folder}/data -h 127.0.0.1 -p {port} -k {folder} -l"
        start += f" --ssl_cert_file={folder}/cert.pem --ssl_key_file={folder}/key.pem"
        start += " --timezone=America/Los_Angeles --log_min_messages=panic"
        url = f"postgresql://freshet:{PASSWORD}@127.0.0.1:{port}/postgres"
        # On this signal it ends at once, and takes its own processes along.
        with serving(as_server_user(folder, start.split()), port, {}, signal.SIGQUIT):
            ask = [f"{programs}/pg_isready", "-qd", url]
            wait_until(lambda: subprocess.call(ask) == 0, "PostgreSQL is ready")
            yield url, Path(folder, "ca.pem")


@contextmanager
def mariadb() -> Iterator[tuple[str, Path]]:
    """Its URL, and the certificate of its authority."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        make_certificates(Path(folder))
        Path(folder, "init.sql").write_text(
            "CREATE DATABASE tests CHARACTER SET utf8mb4;\n"
            f"CREATE USER freshet@'%' IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON *.* TO freshet@'%' WITH GRANT OPTION;\n"
        )
        data = f"--no-defaults --datadir={folder}/data"
        create = f"mariadb-install-db {data} --skip-test-db"
        subprocess.run(as_server_user(folder, create.split()), check=True, capture_output=True)
        start = f"/usr/sbin/mariadbd {data} --bind-address=127.0.0.1 --port={port}"
        start += f" --socket={folder}/socket --init-file={folder}/init.sql --log-error={folder}/log"
        start += f" --ssl-cert={folder}/cert.pem --ssl-key={folder}/key.pem --secure-file-priv="
        start += " --default-time-zone=-08:00 --innodb-buffer-pool-size=2G"
        with serving(as_server_user(folder, start.split()), port, {}):
            yield f"mysql://freshet:{PASSWORD}@127.0.0.1:{port}/tests", Path(folder, "ca.pem")


def connect(url: str) -> Any:
    """A DB-API connection that commits each statement."""
    parts = urlsplit(url)
    if parts.scheme == "sqlite":
        return sqlite3.connect(parts.path[1:], isolation_level=None)
    if parts.scheme == "postgresql":
        return psycopg.connect(url, autocommit=True)
    return pymysql.connect(
        host="127.0.0.1",
        port=parts.port or 0,
        user=parts.username,
        password=PASSWORD,
        database="tests",
        autocommit=True,
        local_infile=True,
    )
