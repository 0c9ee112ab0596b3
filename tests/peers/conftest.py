import json
import os
import subprocess

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder


class Project:
    """A job that loads `landing` into the table `rows`."""

    def __init__(self, root):
        self.root = root
        self.table = root / "lake" / "bronze" / "rows"
        self.landed = 0
        for folder in ("jobs", "landing"):
            (root / folder).mkdir()

    def next_file(self, extension):
        self.landed += 1
        return self.root / "landing" / f"{self.landed:03}.{extension}"

    def land(self, records):
        self.next_file("jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))

    def run(self, keys="", fails=None):
        (self.root / "jobs" / "job.toml").write_text(
            'source = { type = "filesystem", url = "landing" }\n'
            'destination = { url = "lake", dataset = "bronze" }\n'
            f'[resources.rows]\nglob = "*"\n{keys}\n'
        )
        command = [os.environ["FRESHET"], "-C", self.root, "run", "job"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == (1 if fails else 0), done.stderr
        assert (fails or "") in done.stderr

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


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
