"""Other engines read what freshet writes."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

START = datetime(2025, 3, 9, 8, 15, 0, 807126, UTC)


def typed_rows(count):
    return [
        {
            "id": i,
            "small": None if i % 7 == 0 else i % 100,
            "real": i / 8,
            "flag": None if i % 5 == 0 else i % 3 == 0,
            "word": f"größe {i % 50}",
            "unique": f"{i * 7919:x}" * 20,
            "day": date(2025, 1, 1) + timedelta(i % 400),
            "moment": START + timedelta(seconds=i),
            "price": Decimal(i) / 100,
            "wide": Decimal(10**25 + i),
            "blob": bytes([i % 256]),
        }
        for i in range(count)
    ]


@pytest.mark.parametrize("compression", ["snappy", "zstd"])
def test_every_type_reads_back_whether_copied_or_encoded(project, compression):
    rows = typed_rows(70_000)
    table = pa.Table.from_pylist(rows)
    if compression == "snappy":
        table = table.drop_columns(["price", "wide"])
    pq.write_table(table, project.next_file("parquet"), compression=compression)
    project.run()
    assert project.rows() == table.to_pylist()
    assert project.duckdb("FROM t ORDER BY id") == table.to_pylist()


def test_statistics_never_hide_a_row(project):
    rows = typed_rows(12)
    for row in rows:
        pq.write_table(pa.Table.from_pylist([row]), project.next_file("parquet"))
        project.run("columns.price = { data_type = 'decimal', precision = 9, scale = 2 }")
    assert list(project.table.glob("_delta_log/*.checkpoint.parquet"))
    for column in ("id", "real", "word", "unique", "day", "moment", "price", "wide"):
        for row in (rows[1], rows[11]):
            found = pl.scan_delta(project.table).filter(pl.col(column) == row[column])
            assert found.collect()["id"].to_list() == [row["id"]], column
    assert project.query(f"SELECT id FROM t WHERE moment = '{START.isoformat()}'") == [{"id": 0}]


def test_old_files_read_null_in_a_new_column_and_old_versions_stay(project):
    project.land([{"id": 1}])
    project.run()
    project.land([{"id": 2, "note": "new"}])
    project.run()
    assert project.rows() == [{"id": 1, "note": None}, {"id": 2, "note": "new"}]
    (project.root / "landing" / "001.jsonl").unlink()
    project.run("write_disposition = 'replace'")
    assert project.rows() == [{"id": 2, "note": "new"}]
    assert pl.read_delta(project.table, version=0)["id"].to_list() == [1]
    assert DeltaTable(project.table).transaction_version("freshet/job") == 3


def test_compacted_tables_read_the_same_at_every_version(project):
    for id in range(23):
        project.land([{"id": id, f"v{id % 3}": id / 2, "part": id % 2}])
        project.run()
    table = DeltaTable(project.table)
    assert "OPTIMIZE" in [commit["operation"] for commit in table.history()]
    assert [row["id"] for row in project.rows()] == list(range(23))
    assert project.duckdb("SELECT count(v0) AS n, max(id) AS id FROM t") == [{"n": 8, "id": 22}]
    assert len(DeltaTable(project.table, version=5).file_uris()) == 6
