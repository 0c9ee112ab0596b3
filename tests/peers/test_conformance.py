"""What every source must do. Each adapter holds rows with a growing `id`, and reads on from there."""

import json
import shutil
import sys

import pyarrow as pa
import pytest
from api import api
from deltalake import DeltaTable, write_deltalake

CURSOR = 'incremental = { cursor_path = "id" }'


class Files:
    keys = ""

    def __init__(self, project, request):
        self.project = project

    def add(self, rows):
        self.project.land(rows)

    def spoil(self, is_spoilt):
        file = self.project.root / "landing" / "zzz.jsonl"
        file.write_text('{"id": ' if is_spoilt else "")


class Rest:
    keys = f"{CURSOR}\nendpoint = {{ params = {{ since = '{{incremental.start_value}}' }} }}"

    def __init__(self, project, request):
        self.rows, self.is_spoilt, server = [], False, api(self.answer)
        project.source = f"type = 'rest_api'\nbase_url = '{server.__enter__()}'"
        request.addfinalizer(lambda: server.__exit__(None, None, None))

    def answer(self, _, params):
        rows = [row for row in self.rows if row["id"] >= int(params.get("since", 0))]
        if self.is_spoilt and len(rows) <= 500:
            return 400
        next = f"?since={rows[500]['id']}" if rows[500:] else None
        return {"data": rows[:500], "next": next}

    def add(self, rows):
        self.rows += rows

    def spoil(self, is_spoilt):
        self.is_spoilt = is_spoilt


class Command:
    keys = ""
    PROGRAM = """
import json, os, pathlib, sys
state, lines = pathlib.Path(os.environ["FRESHET_STATE"]), open("rows").readlines()
sys.stdout.writelines(lines[json.loads(state.read_text()).get("done", 0) :])
state.write_text(json.dumps({"done": len(lines)}))
sys.exit(os.path.getsize("spoilt"))
"""

    def __init__(self, project, request):
        self.root = project.root
        project.source = f"type = 'command'\ncommand = ['{sys.executable}', 'source.py']"
        for name, text in (("source.py", self.PROGRAM), ("rows", ""), ("spoilt", "")):
            (self.root / name).write_text(text)

    def add(self, rows):
        with (self.root / "rows").open("a") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)

    def spoil(self, is_spoilt):
        (self.root / "spoilt").write_text("x" * is_spoilt)


class Sql:
    keys = CURSOR

    def __init__(self, project, request, engine):
        self.db, self.columns = request.getfixturevalue(engine), ["id"]
        self.db.run(f"CREATE TABLE {self.db.rows} (id bigint PRIMARY KEY)")
        self.overflow = "exp(1000)" if engine != "sqlite" else "abs(-9223372036854775807 - 1)"

    def add(self, rows):
        for name in rows[0].keys() - self.columns:
            self.db.run(f"ALTER TABLE {self.db.rows} ADD {name} text")
            self.columns.append(name)
        values = (", ".join(repr(row[name]) for name in self.columns) for row in rows)
        self.db.run(f"INSERT INTO {self.db.rows} VALUES ({'), ('.join(values)})")
        self.last = rows[-1]["id"]

    def spoil(self, is_spoilt):
        """The server fails at the last row."""
        failing = self.overflow.replace("(", f"(id - {self.last} + ", 1)
        query = f"SELECT *, CASE WHEN id = {self.last} THEN {failing} END AS x FROM {self.db.rows}"
        self.keys = f"{CURSOR}\nquery = '{query}'" if is_spoilt else CURSOR


class Singer(Sql):
    """A real tap, which starts at its bookmark and so repeats that row."""

    def __init__(self, project, request):
        super().__init__(project, request, "postgres")
        self.keys = "stream = 'public-rows'\nwrite_disposition = 'merge'"
        url = self.db.url.replace("postgresql", "postgresql+psycopg2")
        project.source = "type = 'command'\ncommand = ['tap-postgres']\nprotocol = 'singer'\n"
        project.source += f"config = {{ sqlalchemy_url = '{url}', filter_schemas = ['public'] }}"
        self.good = self.keys

    def spoil(self, is_spoilt):
        self.keys = self.good + "\nargs = ['--no-such-option']" * is_spoilt


class Delta:
    keys = CURSOR

    def __init__(self, project, request):
        self.path = project.root / "source"
        project.source = "type = 'delta'\nurl = 'source'"
        feed = {"delta.enableChangeDataFeed": "true"}
        DeltaTable.create(self.path, pa.schema({"id": pa.int64()}), configuration=feed)

    def add(self, rows):
        write_deltalake(self.path, pa.Table.from_pylist(rows), mode="append", schema_mode="merge")

    def spoil(self, is_spoilt):
        if is_spoilt:
            self.file = max(self.path.glob("*.parquet"), key=lambda file: file.stat().st_mtime_ns)
            self.content = self.file.read_bytes()
        self.file.write_bytes(bytes(len(self.content)) if is_spoilt else self.content)


class Feed(Delta):
    keys = "change_data_feed = true\nwrite_disposition = 'merge'\nprimary_key = 'id'"


ADAPTERS = {kind.__name__.lower(): (kind,) for kind in (Files, Rest, Command, Singer, Delta, Feed)}
ADAPTERS |= {engine: (Sql, engine) for engine in ("postgres", "mariadb", "sqlite")}


@pytest.fixture(params=ADAPTERS)
def source(request, project):
    kind, *more = ADAPTERS[request.param]
    return kind(project, request, *more)


def rows(start, stop, **more):
    return [{"id": id, **more} for id in range(start, stop)]


def test_no_rows_make_no_table_and_no_commit(project, source):
    project.run(source.keys)
    assert not project.table.exists()
    source.add(rows(0, 3))
    project.run(source.keys)
    project.run(source.keys)
    assert project.ids() == [0, 1, 2]
    assert isinstance(source, Singer) or DeltaTable(project.table).version() == 0


def test_it_resumes_even_without_its_state_folder(project, source):
    for start in (0, 3, 6):
        source.add(rows(start, start + 3))
        project.run(source.keys)
        assert project.ids() == list(range(start + 3))
        if start:
            shutil.rmtree(project.root / "state")


def test_a_failure_midway_loads_nothing_and_loses_nothing(project, source):
    source.add(rows(0, 3))
    project.run(source.keys)
    source.add(rows(3, 10_000))
    source.add(rows(10_000, 10_001))
    source.spoil(True)
    project.run(source.keys, fails="Nothing was loaded")
    assert project.ids() == [0, 1, 2]
    source.spoil(False)
    project.run(source.keys)
    assert project.ids() == list(range(10_001))


def test_a_new_column_arrives(project, source):
    source.add(rows(0, 1))
    project.run(source.keys)
    source.add(rows(1, 2, note="new"))
    project.run(source.keys)
    assert [(row["id"], row["note"]) for row in project.rows()] == [(0, None), (1, "new")]


def test_a_kill_at_any_stage_leaves_each_row_once(project, source):
    stages = ["staged", "uploaded", "sealed", "mirrored", "planned", "root_committed"]
    for round, stage in enumerate(stages):
        source.add(rows(1000 * round, 1000 * (round + 1)))
        assert project.start(source.keys, FRESHET_FAILPOINT=stage).wait() == 137
    project.run(source.keys)
    assert project.ids() == list(range(1000 * len(stages)))
