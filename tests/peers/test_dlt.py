"""Real dlt starts a dataset, and freshet carries on."""

import json
import os
import shutil
import time
from itertools import pairwise

import dlt
import polars as pl
import pytest
from conftest import Project
from deltalake import DeltaTable
from dlt.sources.filesystem import filesystem, read_jsonl

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"

CURSOR = 'incremental = { cursor_path = "updatedAt" }'
MERGE = f'write_disposition = "merge"\nprimary_key = "id"\n{CURSOR}'


def order(id, day, skus, **more):
    items = [{"sku": sku, "tags": ["x"] * len(sku)} for sku in skus]
    stamp = f"2026-01-{day:02}T10:00:00.5Z"
    return {"id": id, "updatedAt": stamp, "Größe": {"cm": id / 2}, "items": items, **more}


def run_dlt(project, resource, name="shop", **more):
    destination = dlt.destinations.filesystem((project.root / "lake").as_uri())
    pipeline = dlt.pipeline(
        name, str(project.root / "dlt"), destination=destination, dataset_name="bronze"
    )
    pipeline.run(resource, table_format="delta", **more)


def load_records(project, records, cursor=True, **hints):
    project.land(records)
    incremental = dlt.sources.incremental("updatedAt") if cursor else None
    run_dlt(
        project,
        dlt.resource(lambda: iter([records]), name="rows", incremental=incremental, **hints),
    )


def stored(project, name):
    return pl.read_delta(project.table.with_name(name)).to_dicts()


def family(project):
    """Each root row with the rows below it, without ids. It fails on an orphan."""
    tables = [stored(project, name) for name in ("rows", "rows__items", "rows__items__tags")]
    for parents, children in pairwise(tables):
        assert {row["_dlt_parent_id"] for row in children} <= {row["_dlt_id"] for row in parents}

    def tree(row, depth):
        values = {
            k: str(v)
            for k, v in row.items()
            if v is not None and (k == "_dlt_list_idx" or "_dlt_" not in k)
        }
        below = [
            c
            for table in tables[depth + 1 : depth + 2]
            for c in table
            if c["_dlt_parent_id"] == row["_dlt_id"]
        ]
        return json.dumps(
            [values, sorted(tree(child, depth + 1) for child in below)], sort_keys=True
        )

    return sorted(tree(row, 0) for row in tables[0])


def alone(project, keys):
    """What freshet makes of the same files by itself, a run for each."""
    (project.root / "alone").mkdir()
    other = Project(project.root / "alone")
    for file in sorted((project.root / "landing").iterdir()):
        shutil.copy2(file, other.root / "landing")
        other.run(keys + '\nnaming = "dlt"')
    return other


def test_a_nested_incremental_merge_goes_on_as_if_freshet_had_done_it_all(project):
    hints = {"write_disposition": "merge", "primary_key": "id"}
    first = [
        order(1, 1, ["a", "bb"]),
        order(2, 2, ["c"]),
        order(2, 3, ["c", "dd"]),
        order(3, 3, ["e"]),
    ]
    load_records(project, first, **hints)
    load_records(project, [order(1, 4, ["a"]), order(4, 5, ["f"])], **hints)
    ids = {row["id"]: row["_dlt_id"] for row in stored(project, "rows")}
    assert len(stored(project, "rows")) == 5 and len(ids) == 4

    late, again = order(3, 1, ["late"]), order(4, 5, ["f"])
    project.land([late, again, order(2, 6, ["g"], note="new"), order(1, 6, []), order(5, 7, ["h"])])
    project.run(MERGE)
    project.land([order(5, 8, ["hh"])])
    project.run(MERGE)
    assert family(project) == family(alone(project, MERGE))
    assert ids.items() <= {row["id"]: row["_dlt_id"] for row in stored(project, "rows")}.items()
    assert [row["id"] for row in project.rows()] == [1, 2, 3, 4, 5]
    assert DeltaTable(project.table).metadata().configuration["freshet.upkeep"] == "true"

    for folder in [*project.table.parent.glob("_dlt_*"), project.root / "state"]:
        shutil.rmtree(folder)
    project.land([order(6, 9, ["i"])])
    project.run(MERGE)
    assert project.rows()[5]["gr_e__cm"] == 3


def test_twins_that_share_an_id_keep_their_children_when_one_comes_again_unchanged(project):
    twins = [order(1, 1, ["a"]), order(1, 1, [])]
    load_records(project, twins, cursor=False, write_disposition="merge", primary_key="id")
    (project.root / "landing" / "001.jsonl").unlink()
    project.land(twins[:1])
    project.run('write_disposition = "merge"\nprimary_key = "id"\naudit_columns = true')
    assert [len(stored(project, name)) for name in ("rows", "rows__items")] == [1, 1]


@pytest.mark.parametrize("key", [None, "id"])
def test_an_append_takes_the_records_at_the_cursor_that_dlt_has_not_loaded(project, key):
    load_records(
        project, [order(1, 1, ["a"]), order(2, 2, ["b"]), order(3, 2, ["c"])], primary_key=key
    )
    keys = CURSOR + (f'\nprimary_key = "{key}"' if key else "")
    for more in (
        [order(2, 2, ["b"]), order(4, 2, ["d"])],
        [order(3, 2, ["c"]), order(4, 2, ["d"]), order(5, 3, ["e"])],
    ):
        project.land(more)
        project.run(keys)
    assert family(project) == family(alone(project, keys))
    assert [row["id"] for row in project.rows()] == [1, 2, 3, 4, 5]


def load_files(project, ids, is_renamed=True):
    for id in ids:
        project.land([{"id": id}])
        time.sleep(0.02)
    cursor = dlt.sources.incremental("modification_date")
    rows = filesystem((project.root / "landing").as_uri(), incremental=cursor) | read_jsonl()
    if is_renamed:
        run_dlt(project, rows.with_name("rows"))
    else:
        run_dlt(project, rows, table_name="rows")


def extend_first_file(project, id):
    with (project.root / "landing" / "001.jsonl").open("a") as grown:
        grown.write(json.dumps({"id": id}) + "\n")


@pytest.mark.parametrize("is_renamed", [True, False])
def test_the_files_behind_dlt_s_file_cursor_count_as_loaded(project, is_renamed):
    load_files(project, [1, 2], is_renamed)
    project.run("max_files_per_run = 1")
    load_files(project, [3], is_renamed)
    project.land([{"id": 4}])
    extend_first_file(project, 5)
    project.run()
    assert [row["id"] for row in project.rows()] == [1, 2, 3, 4, 5]


def test_a_file_that_has_grown_since_dlt_loaded_it_is_refused(project):
    load_files(project, [1, 2])
    extend_first_file(project, 3)
    project.run(fails="it has changed since")


def test_a_cursor_follows_dlt_when_that_runs_once_more(project):
    load_records(project, [order(1, 1, [])])
    project.run(CURSOR)
    load_records(project, [order(2, 2, [])])
    project.land([order(3, 3, [])])
    project.run(CURSOR)
    assert [row["id"] for row in project.rows()] == [1, 2, 3]


def test_the_cursor_of_another_pipeline_is_not_taken(project):
    load_records(project, [order(1, 1, [])])
    cursor = dlt.sources.incremental("updatedAt")
    other = dlt.resource(lambda: iter([[order(9, 9, [])]]), name="rows", incremental=cursor)
    run_dlt(project, other, name="other", table_name="elsewhere")
    project.land([order(2, 2, [])])
    project.run(CURSOR)
    assert [row["id"] for row in project.rows()] == [1, 2]


@pytest.mark.parametrize("key", [None, "id"])
def test_a_row_at_the_cursor_that_dlt_stored_otherwise_is_never_doubled(project, key):
    load_records(project, [order(1, 1, [], mail="masked")], primary_key=key)
    file = project.root / "landing" / "001.jsonl"
    file.write_text(file.read_text().replace("masked", "plain"))
    os.utime(file, (1, 1))
    project.run(CURSOR, fails=None if key else "dlt may have loaded this record")
    assert len(project.rows()) == 1


def test_a_job_that_forgets_how_dlt_wrote_the_table_is_refused(project):
    hints = {"write_disposition": "merge", "primary_key": "id"}
    load_records(project, [order(1, 1, ["a"])], columns={"items": {"data_type": "json"}}, **hints)
    project.land([order(2, 2, ["b"])])
    project.run(CURSOR, fails="dlt writes `rows` by merge")
    project.run(MERGE, fails="dlt keeps `items` of `rows` as JSON")
    project.run(MERGE + '\ncolumns.items.data_type = "json"')
    assert [json.loads(row["items"])[0]["sku"] for row in project.rows()] == ["a", "b"]


@pytest.mark.parametrize("keys", ["", 'write_disposition = "merge"\nprimary_key = "id"'])
def test_files_that_dlt_may_have_loaded_are_refused(project, keys):
    load_records(project, [{"id": 1}], cursor=False)
    project.land([{"id": 2}])
    project.run(keys, fails="does not say whether it has loaded 001.jsonl")
    (project.root / "landing" / "001.jsonl").unlink()
    project.run(keys)
    assert [row["id"] for row in project.rows()] == [1, 2]


def test_a_load_that_dlt_left_unfinished_is_refused(project):
    load_records(project, [order(1, 1, ["a"])])
    load_records(project, [order(2, 2, ["b"])])
    max((project.table.parent / "_dlt_loads").iterdir()).unlink()
    project.run(CURSOR, fails="dlt has not finished its load")
