import json
import os
import subprocess

import duckdb
import polars as pl
import pyarrow as pa
import pytest
import servers
from checkout import freshet_in
from deltalake import DeltaTable, QueryBuilder


class Project:
    """A job that loads `landing`, or another `source`, into the table `rows`."""

    def __init__(self, root):
        self.root = root
        self.table = root / "lake" / "bronze" / "rows"
        self.landed = 0
        self.source = None
        for folder in ("jobs", "landing"):
            (root / folder).mkdir()

    def next_file(self, extension):
        self.landed += 1
        return self.root / "landing" / f"{self.landed:03}.{extension}"

    def land(self, records):
        self.next_file("jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))

    def command(self, *arguments):
        return freshet_in(self.root, *arguments)

    def freshet(self, *arguments):
        """What it prints. It must succeed."""
        return subprocess.check_output(self.command(*arguments), text=True)

    def start(self, keys="", *arguments, **variables):
        source = self.source or 'type = "filesystem"\nurl = "landing"'
        glob = "" if self.source else 'glob = "*"'
        (self.root / "jobs" / "job.toml").write_text(
            'destination = { url = "lake", dataset = "bronze" }\n'
            f"[source]\n{source}\n[resources.rows]\n{glob}\n{keys}\n"
        )
        command = self.command("run", "job", *arguments)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, text=True, env=os.environ | variables, **pipes)

    def run(self, keys="", *arguments, fails=None):
        process = self.start(keys, *arguments)
        receipt, errors = process.communicate()
        assert process.returncode == (1 if fails else 0), errors
        assert (fails or "") in errors
        return receipt

    def ids(self):
        if not DeltaTable.is_deltatable(str(self.table)):
            return []
        return sorted(row["id"] for row in self.query("SELECT id FROM t"))

    def query(self, sql):
        result = QueryBuilder().register("t", DeltaTable(self.table)).execute(sql)
        return pa.table(result.read_all()).to_pylist()

    def rows(self, order="id"):
        """The table as deltalake reads it, once Polars has agreed."""
        rows, by_polars = (
            sorted(found, key=lambda row: (row[order], row.get("_dlt_id") or ""))
            for found in (
                self.query("SELECT * FROM t"),
                pl.read_delta(self.table).to_arrow().to_pylist(),
            )
        )
        assert by_polars == rows
        return [{k: v for k, v in row.items() if not k.startswith("_dlt_")} for row in rows]

    def duckdb(self, sql):
        db = duckdb.connect(config={"autoinstall_known_extensions": False})
        db.sql("SET TimeZone = 'UTC'")
        db.read_parquet(DeltaTable(self.table).file_uris(), union_by_name=True).create_view("t")
        return db.sql(sql).to_arrow_table().to_pylist()


class Database:
    """It starts with no table `rows`, and is the project's source."""

    def __init__(self, project, url, authority=None):
        self.url, self.authority, self.connection = url, authority, servers.connect(url)
        self.rows = "`rows`" if url.startswith("mysql") else "rows"
        self.run(f"DROP TABLE IF EXISTS {self.rows}")
        project.source = f"type = 'sql_database'\nurl = '{url}'"

    def run(self, *statements):
        cursor = self.connection.cursor()
        for statement in statements:
            cursor.execute(statement)
        return cursor


@pytest.fixture(scope="session")
def postgres_server():
    with servers.postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb_server():
    with servers.mariadb() as server:
        yield server


@pytest.fixture
def postgres(project, postgres_server):
    return Database(project, *postgres_server)


@pytest.fixture
def mariadb(project, mariadb_server):
    return Database(project, *mariadb_server)


@pytest.fixture
def sqlite(project):
    return Database(project, f"sqlite:///{project.root}/source.db")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
