"""Delta tables of other writers as a source."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import Project
from deltalake import DeltaTable, write_deltalake

FEED = "change_data_feed = true\nprimary_key = 'id'\nwrite_disposition = "


@pytest.fixture
def source(project):
    project.source = "type = 'delta'\nurl = 'tables'"
    return project.root / "tables" / "rows"


def write(path, ids, v="a", **more):
    write_deltalake(path, pa.table({"id": ids, "v": [v] * len(ids)}), **{"mode": "append", **more})


def test_deletion_vectors_hide_rows_and_bookkeeping_is_left_out(project, tmp_path_factory):
    first = Project(tmp_path_factory.mktemp("first"))
    for ids, v in ((range(100), "old"), ([7], "new")):
        first.land([{"id": id, "v": v} for id in ids])
        first.run("write_disposition = 'merge'\nprimary_key = 'id'\ndeletion_vectors = true")
    assert list(first.table.glob("deletion_vector_*"))
    project.source = f"type = 'delta'\nurl = '{first.table}'"
    project.run()
    assert project.rows() == [{"id": id, "v": "new" if id == 7 else "old"} for id in range(100)]


def test_mapped_columns_get_their_logical_names(project, source):
    def field(name, number):
        mapping = {
            "delta.columnMapping.id": number,
            "delta.columnMapping.physicalName": f"c{number}",
        }
        return {"name": name, "type": "long", "nullable": True, "metadata": mapping}

    (source / "_delta_log").mkdir(parents=True)
    pq.write_table(pa.table({"c1": [1], "c2": [2], "c3": [3]}), source / "a.parquet")
    metadata = {
        "id": "mapped",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps(
            {"type": "struct", "fields": [field("id", 1), field("Net Sum", 3)]}
        ),
        "partitionColumns": [],
        "configuration": {
            "delta.columnMapping.mode": "name",
            "delta.columnMapping.maxColumnId": "3",
        },
    }
    size = (source / "a.parquet").stat().st_size
    add = {"path": "a.parquet", "size": size, "partitionValues": {}, "modificationTime": 0}
    actions = [
        {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}},
        {"metaData": metadata},
        {"add": add | {"dataChange": True}},
    ]
    (source / "_delta_log" / f"{0:020}.json").write_text("\n".join(map(json.dumps, actions)))
    project.run()
    assert project.rows() == [{"id": 1, "net_sum": 3}]


def test_a_cursor_does_not_open_the_files_behind_it(project, source):
    keys = "incremental = { cursor_path = 'id' }"
    write(source, [1, 2], "early", partition_by=["v"])
    write(source, [3, 4], "late")
    project.run(keys)
    shutil.rmtree(source / "v=early")
    write(source, [5], "late")
    project.run(keys)
    assert [row["v"] for row in project.rows()] == ["early"] * 2 + ["late"] * 3


@pytest.mark.parametrize("disposition", ["merge", "scd2"])
def test_the_change_feed_carries_inserts_updates_and_deletes(project, source, disposition):
    def check():
        project.run(f"{FEED}'{disposition}'")
        now = "WHERE _dlt_valid_to IS NULL" if disposition == "scd2" else ""
        expected = DeltaTable(source).to_pyarrow_table().sort_by("id").select(["id", "v"])
        assert project.query(f"SELECT id, v FROM t {now} ORDER BY id") == expected.to_pylist()

    write(source, [1, 2, 3, 4], configuration={"delta.enableChangeDataFeed": "true"})
    check()
    DeltaTable(source).update({"v": "'b'"}, predicate="id = 1")
    DeltaTable(source).update({"id": "20"}, predicate="id = 2")
    DeltaTable(source).delete("id = 3")
    write(source, [3, 5], "back")
    DeltaTable(source).delete("id = 5")
    DeltaTable(source).optimize.compact()
    check()
    write(source, [1, 9], "anew", mode="overwrite")
    check()
    project.freshet("state", "rewind", "job", "rows")
    project.run(f"{FEED}'{disposition}'", fails="would miss deletions")
    project.run(f"{FEED}'{disposition}'", "--full-refresh")
    shutil.rmtree(source)
    write(source, [8], configuration={"delta.enableChangeDataFeed": "true"})
    project.run(f"{FEED}'{disposition}'", fails="--full-refresh")
    project.run(f"{FEED}'{disposition}'", "--full-refresh")
    write(source, [7])
    check()


def test_a_missing_table_or_feed_is_named(project, source):
    project.run(fails="there is no Delta table")
    write(source, [1])
    project.run(f"{FEED}'merge'", fails="delta.enableChangeDataFeed")
