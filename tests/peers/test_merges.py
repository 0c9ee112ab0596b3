"""Other engines read the result of merges, and freshet merges into their tables."""

import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

MERGE = "write_disposition = 'merge'\nprimary_key = 'id'\nhard_delete = 'gone'"
WAYS = {
    "merge": MERGE,
    "merge_key": "write_disposition = 'merge'\nmerge_key = 'id'\nhard_delete = 'gone'",
    "scd2": "write_disposition = 'scd2'\nmerge_key = 'id'\nhard_delete = 'gone'\naudit_columns = true",
    "soft": f"{MERGE}\nsoft_delete = true",
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("layout", ["", "deletion_vectors = true", "partition_by = 'part'"])
def test_random_loads_read_back_as_a_dict_would_hold_them(project, way, layout):
    rng, model = random.Random(way + layout), {}
    for step in range(12):
        keys = rng.sample(range(120), rng.choice([2, 5, 60]) if step else 100)
        records = [
            {"id": key, "part": rng.randrange(3), "step": step, "gone": rng.random() < 0.2}
            for key in keys
        ]
        project.land(records)
        project.run(f"{WAYS[way]}\n{layout}")
        model |= {record["id"]: record for record in records}
        live = [r for r in project.rows() if not (r.get("__valid_to") or r.get("__deleted_at"))]
        expected = [model[key] for key in sorted(model) if not model[key]["gone"]]
        assert [{key: row[key] for key in records[0]} for row in live] == expected


def test_partition_values_of_every_type_read_back(project):
    shops = ["A/A", "B B", "13:00:00", "%20", "é+=", None]
    constant = {"day": date(2025, 3, 9), "ok": True, "fee": Decimal("-1.50")}
    constant["moment"] = datetime(2025, 3, 9, 8, 15, 0, 807126, UTC)
    rows = [{"id": key, "shop": shop, **constant} for key, shop in enumerate(shops)]
    for _ in range(2):
        pq.write_table(pa.Table.from_pylist(rows), project.next_file("parquet"))
        project.run(f"{MERGE}\npartition_by = ['shop', 'day', 'ok', 'fee', 'moment']")
        assert project.rows() == rows


def test_structs_gain_fields_that_old_files_read_as_null(project):
    for record in ({"id": 1, "a": [{"b": 1}]}, {"id": 2, "a": [{"c": {"d": "x"}}]}):
        project.land([record])
        project.run("nested_types = 'native'")
    assert project.rows() == [
        {"id": 1, "a": [{"b": 1, "c": None}]},
        {"id": 2, "a": [{"b": None, "c": {"d": "x"}}]},
    ]


@pytest.mark.parametrize("key", ["Sales_Id", "a a"])
def test_a_merge_follows_the_names_and_partitions_of_a_table_made_elsewhere(project, key):
    stored = pa.table({key: [1, 2, 3], "shop": ["A/A", "B B", "B B"]})
    write_deltalake(project.table, stored, partition_by=["shop"])
    project.land([{key: 1, "shop": "B B"}, {key: 2, "shop": "C"}])
    project.run(f"write_disposition = 'merge'\nprimary_key = '{key}'")
    assert [row["shop"] for row in project.rows(key)] == ["B B", "C", "B B"]


def test_hidden_rows_stay_hidden_when_a_job_without_vectors_rewrites_their_file(project):
    project.land([{"id": key, "gone": False} for key in range(20)])
    project.run(MERGE)
    for records, keys in (
        ([{"id": 3, "gone": True}], "deletion_vectors = true"),
        ([{"id": 4, "gone": True}], "deletion_vectors = true"),
        ([{"id": 5, "gone": None}], ""),
    ):
        project.land(records)
        project.run(f"{MERGE}\n{keys}")
    assert len(list(project.table.glob("deletion_vector_*.bin"))) == 2
    assert [row["id"] for row in project.rows()] == [0, 1, 2, *range(5, 20)]


def test_a_change_feed_takes_appends_but_no_merge(project):
    write_deltalake(
        project.table, pa.table({"id": [1]}), configuration={"delta.enableChangeDataFeed": "true"}
    )
    project.land([{"id": 2}])
    project.run(MERGE, fails="change data feed")
    project.run()
    assert DeltaTable(project.table).load_cdf(starting_version=1).read_all().num_rows == 1


def test_a_not_null_column_refuses_a_record_without_it_but_not_a_tombstone(project):
    schema = pa.schema([pa.field(name, pa.int64(), nullable=False) for name in ("id", "size")])
    write_deltalake(project.table, pa.table([[1, 2], [5, 6]], schema=schema))
    project.land([{"id": 1, "gone": True}])
    project.run(MERGE)
    assert project.rows() == [{"id": 2, "size": 6, "gone": None}]
    project.land([{"id": 2}])
    project.run(MERGE, fails="`size` of `rows` is not nullable")
