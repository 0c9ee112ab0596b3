"""The examples in README.md and docs/, and a project in which they reach only loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import tomllib
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import s3fs
import servers
import tomlkit
from api import api
from checkout import ROOT
from deltalake import write_deltalake

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}.md:{self.line}"

    @property
    def file(self):
        """Where its first line says that it belongs."""
        named = re.match(r"# (\S+\.toml)\n", self.text)
        return named and named[1]

    def commands(self):
        """Each with the output that a console block shows for it."""
        text = self.text.replace("\\\n", "")
        if self.language == "console":
            return [part.split("\n", 1) for part in re.split(r"(?m)^\$ ", text)[1:]]
        return [(line, None) for line in text.splitlines() if line and not line.startswith("#")]


BLOCKS = [
    Block(page.stem, text.count("\n", 0, found.start()) + 1, found[1], textwrap.dedent(found[2]))
    for page in PAGES
    for text in [page.read_text()]
    for found in FENCE.finditer(text)
]

ORDER = {
    "id": 1,
    "updated_at": "2026-03-09T08:15:00Z",
    "status": "paid",
    "deleted": False,
    "total": 64.5,
    "email": "Ann@example.com",
    "phone": "555 0100",
    "customer": {"name": "Ann", "password": "hunter2"},
    "ship": {"town": "Rye", "fees": [1.5]},
    "items": [{"sku": "oar"}],
}
SALES = "Filiale;Tag;Umsatz\nUlm;01.02.2026;1.200,50\nKiel;02.02.2026;n/a\nSumme;;1.200,50\n"
TABLES = """
CREATE TABLE sales (id int PRIMARY KEY, updated_at timestamptz);
INSERT INTO sales VALUES (1, '2026-03-09');
CREATE TABLE dim_shop AS TABLE sales;
CREATE TABLE users (LIKE sales INCLUDING ALL);
INSERT INTO users TABLE sales;
"""
PROGRAMS = {
    "az": "echo token",
    # It ends with the binary, the project and the job. test_spark.py submits to a real cluster.
    "spark-submit": 'shift $(($# - 3)); "$1" -C "$2" shards work "$3" 0 --every 1',
}


def answer(path, params):
    """An issue tracker, Entra ID, and a Fabric tenant without workspaces."""
    match path.split("/")[1:]:
        case ["v1", "issues"]:
            since = params.get("since", "")
            issues = [
                {"id": n, "updated_at": f"2026-03-0{n}T08:00:00Z", "labels": ["bug"]}
                # The third is opened after a first run.
                for n in ((1, 2, 3) if since > "2026-03" else (1, 2))
            ]
            return [issue for issue in issues if issue["updated_at"] >= since]
        case ["v1", "issues", id, "comments"]:
            return [{"text": f"On {id}"}]
        case [_, "oauth2", "v2.0", "token"]:
            return {"access_token": "token"}
        case ["workspaces"]:
            return {"value": []}
    return 404


class World(NamedTuple):
    folder: Path
    api: str
    s3: str
    snowflake: str
    database: str


@contextmanager
def world(folder, postgres):
    """Starts the servers. The sample input lies in `folder/landing` and in `s3://tests/landing`."""
    landing, programs = folder / "landing", folder / "bin"
    feed = {"delta.enableChangeDataFeed": "true"}
    write_deltalake(landing / "customers", pa.table({"id": [1]}), configuration=feed)
    (landing / "orders.jsonl").write_text(f"{json.dumps(ORDER)}\n")
    (landing / "sales.csv").write_text(SALES)
    (landing / "_SUCCESS").touch()

    programs.mkdir()
    (programs / "freshet").symlink_to(os.environ["FRESHET"])
    for name, script in PROGRAMS.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)

    servers.connect(postgres).execute("CREATE DATABASE docs")
    database = postgres.removesuffix("postgres") + "docs"
    servers.connect(database).execute(TABLES)
    with api(answer) as url, servers.minio() as s3, servers.snowflake() as snowflake:
        keys = {"key": servers.ACCOUNT, "secret": servers.KEY, "endpoint_url": s3}
        s3fs.S3FileSystem(**keys).put(str(landing), "tests/landing", recursive=True)
        yield World(folder, url, s3, snowflake, database)


class Reader:
    """Someone who has run `freshet init`, and saved the page's examples that name their file."""

    def __init__(self, world, root, page):
        self.world, self.root = world, root
        secrets = ["API_TOKEN", "CLIENT", "PASSWORD", "SALT", "TENANT"]
        # Nothing else is inherited, and a request for any other host would end at the proxy.
        self.variables = dict.fromkeys(secrets, servers.PASSWORD) | {
            "PATH": f"{world.folder}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(root),
            "ALL_PROXY": world.api,
            "NO_PROXY": "127.0.0.1",
            "RUNTIME__DLTHUB_TELEMETRY": "false",
            "DLT_DATA_DIR": f"{root}/.dlt",
            "DATABASE_URL": world.database,
            "WEBHOOK_URL": world.api,
            "S3_KEY_ID": servers.ACCOUNT,
            "S3_SECRET": servers.KEY,
        }
        self.run("freshet init")
        shutil.copytree(world.folder / "landing", root / "landing")
        (root / "extract.py").write_text("print('{\"id\": 1}')")
        (root / "secret").write_text(servers.PASSWORD)
        for block in BLOCKS:
            if block.page == page and block.file:
                self.save(block)

    def run(self, command, status=0):
        """Gives all that it prints."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        place = {"cwd": self.root, "env": self.variables, "stdin": subprocess.DEVNULL}
        done = subprocess.run(["bash", "-c", command], timeout=60, check=False, **pipes, **place)
        assert done.returncode == status, f"{command}\n{done.stdout}"
        return done.stdout

    def on_loopback(self, text):
        text = text.replace("https://api.example.com", self.world.api)
        return re.sub(r"\$\{file:.*?\}", "${file:secret}", text)

    def save(self, block, aim=None):
        """Makes a whole job of a fragment. Gives the job's name and keys."""
        aim, path = aim or self.at_stand_in, self.root / (block.file or "jobs/example.toml")
        keys = tomllib.loads(self.on_loopback(block.text))
        if block.file == "freshet.toml":
            places = [*keys.get("sources", {}).items(), *keys.get("destinations", {}).items()]
        else:
            keys.setdefault("source", {"type": "filesystem", "url": "landing"})
            keys.setdefault("destination", {"url": "lake", "dataset": "example"})
            if keys["source"] == {"type": "filesystem", "url": "landing"}:
                keys.setdefault("resources", {"orders": {"glob": "*.jsonl"}})
            places = [(role, keys[role]) for role in ("source", "destination")]
        for role, place in places:
            if isinstance(place, dict):
                aim(place, role)
        text = tomlkit.dumps(keys)
        hosts = re.findall(r"\b(?!s3:|abfss:)\w+://(?:[^/@\s]*@)?([^/:\s\"]+)", text)
        assert set(hosts) <= {"127.0.0.1"}, f"{block} names a host that has no stand-in"
        path.write_text(text)
        return path.stem, keys

    def at_stand_in(self, place, role):
        """Every cloud store becomes MinIO."""
        if place.get("type") == "duckdb":
            place["driver"] = os.environ["DUCKDB_DRIVER"]
        elif place.get("type") == "snowflake":
            place["driver"] = os.environ["SNOWFLAKE_DRIVER"]
            place["url"] = f"snowflake://{self.world.snowflake.replace('DATABASE', 'docs')}"
        elif place.get("url", "").startswith(("s3://", "abfss://")):
            if place["credentials"]["type"] != "access_key":
                secret = {"access_key_id": servers.ACCOUNT, "secret_access_key": servers.KEY}
                place["credentials"] = {"type": "access_key", **secret}
            place["url"] = f"s3://tests/{'landing' if role == 'source' else self.root.name}"
            place["endpoint"] = self.world.s3

    def at_empty_tenant(self, place, role):
        """A lakehouse keeps its URL and its credentials."""
        if "@onelake." not in place.get("url", ""):
            return self.at_stand_in(place, role)
        place["endpoint"] = place["api_endpoint"] = self.world.api
        if place["credentials"]["type"] != "azure_cli":
            assert place["credentials"]["type"] == "service_principal"
            place["credentials"]["authority_host"] = self.world.api
