"""Queries across destinations, and plain files, against DuckDB and Polars."""

import json
import os
import random

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

JOIN = """
SELECT c.region, p.kind, count(*) AS orders, sum(o.quantity * p.price)::BIGINT AS total,
    max(o.note) AS note
FROM lake.orders o JOIN crm.customers c ON c.id = o.customer
LEFT JOIN files.products p ON p.id = o.product
WHERE c.region <> 'r0' AND o.quantity BETWEEN 2 AND 8
GROUP BY 1, 2 ORDER BY 1, 2 NULLS FIRST
"""


def answer(project, sql):
    return [json.loads(line) for line in project.freshet("query", "--json", sql).splitlines()]


def load(project, table, destination, records):
    (project.root / "landing" / f"{table}.json").write_text(json.dumps(records))
    (project.root / "jobs" / f"{table}.toml").write_text(
        f"destination = {{ {destination} }}\n[source]\ntype = 'filesystem'\nurl = 'landing'\n"
        f"[resources.{table}]\nglob = '{table}.json'"
    )
    project.freshet("run", table)


def test_a_join_of_three_destinations_gives_duckdbs_answer(project):
    pick = random.Random(1).randrange
    orders = [
        {"customer": pick(60), "product": pick(50), "quantity": pick(10), "note": f"é{pick(999)}"}
        for _ in range(20_000)
    ]
    load(project, "orders", "url = '.', dataset = 'lake'", orders)
    keys = f"url = 'db.duckdb', dataset = 'crm', driver = '{os.environ['DUCKDB_DRIVER']}'"
    customers = [{"id": id, "region": f"r{id % 4}"} for id in range(50)]
    load(project, "customers", f"type = 'duckdb', {keys}", customers)
    products = [{"id": id, "kind": f"k{id % 3}", "price": pick(100)} for id in range(40)]
    load(project, "products", "type = 'filesystem', url = '.', dataset = 'files'", products)
    found = answer(project, JOIN)

    db = duckdb.connect(project.root / "db.duckdb")
    paths = DeltaTable(project.root / "lake" / "orders").file_uris()
    db.sql(f"CREATE SCHEMA lake; CREATE VIEW lake.orders AS FROM read_parquet({paths})")
    db.sql(
        f"CREATE SCHEMA files; CREATE VIEW files.products AS FROM '{project.root}/files/products/*.parquet'"
    )
    assert found == db.sql(JOIN).to_arrow_table().to_pylist() and len(found) == 12


@pytest.mark.parametrize("format", ["parquet", "jsonl", "csv"])
def test_other_engines_read_the_files_of_a_load(project, format):
    records = [{"id": 1, "text": 'a,"b"\nc', "n": 0.5}, {"id": 2, "text": "", "n": None}]
    records += [{"id": 3, "text": None, "n": 2.0}]
    load(
        project,
        "rows",
        f"type = 'filesystem', url = '.', dataset = 'd', file_format = '{format}'",
        records,
    )
    (path,) = (project.root / "d" / "rows").iterdir()
    read = {"parquet": pl.read_parquet, "jsonl": pl.read_ndjson, "csv": pl.read_csv}[format]
    assert read(path).select("id", "text", "n").to_dicts() == records


def test_the_tables_of_other_writers_are_read(project):
    project.land([{"id": 0}])
    project.run()
    rows = pa.table(
        {"id": [1, 2], "at": pa.array([0, None], pa.timestamp("us")), "A b": ["x", "y"]}
    )
    write_deltalake(project.table.with_name("naive"), rows, partition_by=["A b"])
    assert answer(project, "SELECT * FROM bronze.naive WHERE \"A b\" = 'x'") == [
        {"id": 1, "at": "1970-01-01T00:00:00Z", "A b": "x"}
    ]
    project.freshet("query", "SELECT count(*) AS n FROM bronze.naive", "-o", "n.parquet")
    assert pq.read_table(project.root / "n.parquet").to_pylist() == [{"n": 2}]
