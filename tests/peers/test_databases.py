"""Real PostgreSQL and MariaDB as sources."""

import json
import math
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial

import pytest
import servers
from deltalake import DeltaTable

CURSOR = "incremental = { cursor_path = 'at' }"
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


class Variant(str):
    """It is expected in the column's text variant, beside a null."""


@contextmanager
def meanwhile(*work):
    """Each runs in a thread, until the event that it is given is set. Its failure fails the test."""
    is_done = threading.Event()
    with ThreadPoolExecutor(len(work)) as threads:
        outcomes = [threads.submit(own, is_done) for own in work]
        try:
            yield
        finally:
            is_done.set()
    for outcome in outcomes:
        outcome.result()


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def same(*values):
    return {str(value): value for value in values}


def kept(*texts):
    return {text: Variant(text) for text in texts}


def decimals(*texts):
    return {text: Decimal(text) for text in texts}


SHARED = {
    "smallint": ("long", same(-32768, 32767)),
    "integer": ("long", same(-(2**31), 2**31 - 1)),
    "bigint": ("long", same(-(2**63), 2**63 - 1)),
    "double precision": ("double", same(0.1, -1.7976931348623157e308, 5e-324)),
    "numeric(10,2)": ("decimal(10,2)", decimals("-99999999.99", "0.01", "0", "10000")),
    "numeric(38,10)": ("decimal(38,10)", decimals("9" * 28 + "." + "9" * 10, "-0.0000000001")),
    "numeric(60,30)": ("decimal(38,18)", decimals("1.5") | kept("0." + "1" * 30)),
    "varchar(20)": ("string", same("", "é😀\t\n", "2026-01-01T00:00:00Z")),
    "date": ("date", same(date(1, 1, 1), date(9999, 12, 31))),
}
POSTGRES = SHARED | {
    "boolean": ("boolean", {"t": True, "f": False}),
    "real": ("double", same(1.1, math.inf)),
    "numeric": (
        "decimal(38,9)",
        decimals("20", "17.685", "15.334", "-0.00005")
        | kept("NaN", "-Infinity", "0.0000000001", "1" + "0" * 40),
    ),
    "numeric(4,1)": ("decimal(4,1)", kept("NaN")),
    "numeric(2,-3)": ("decimal(5,0)", decimals("99000")),
    "money": ("decimal(38,9)", decimals("-12.34")),
    "char(3)": ("string", {"a": "a  "}),
    "bytea": ("binary", {"\\x00ff": b"\0\xff", "": b""}),
    "timestamp": ("timestamp", {"0001-01-01": utc(1, 1, 1)} | kept("infinity", "-infinity")),
    "timestamptz": (
        "timestamp",
        {
            "2026-03-08 02:30:00.000001+02": utc(2026, 3, 8, 0, 30, 0, 1),
            "10000-01-01 00:00Z": Variant("+10000-01-01T00:00:00Z"),
        },
    ),
    "pg_catalog.date": ("date", kept("infinity")),
    "time": ("string", same("24:00:00", "01:02:03.000004")),
    "interval": ("string", {"1 month -2 days 3 seconds": "P1M-2DT3S"}),
    "uuid": ("string", same(UUID)),
    "json": ("string", same('{"a":  [1.10]}', "null")),
    "jsonb": ("string", same('{"a": 12345678901234567890.10}')),
    "int[]": ("string", {"{{1,NULL}}": "[[1,null]]", "{}": "[]"}),
    "text[]": ("string", {'{"a,b"}': '["a,b"]'}),
    "inet": ("string", same("10.0.0.1", "10.0.0.0/8")),
    "bit(3)": ("string", same("101")),
    "int4range": ("string", same("[1,5)")),
    "point": ("string", same("(1,2)")),
    "xml": ("string", same("<a/>")),
    "mood": ("string", same("glad")),
    "price": ("decimal(6,2)", decimals("1.25")),
    "pair": ("string", {"(1,)": '{"a":1,"b":null}'}),
}
MARIADB = SHARED | {
    "tinyint(1)": ("long", same(-128, 2)),
    "int unsigned": ("long", same(2**32 - 1)),
    "bigint unsigned": ("decimal(20,0)", decimals("0", str(2**64 - 1))),
    "decimal(5,2) unsigned zerofill": ("decimal(5,2)", decimals("1.5")),
    "float": ("double", same(1.1)),
    "year": ("long", same(2155)),
    "bit(1)": ("boolean", {1: True, 0: False}),
    "bit(12)": ("long", {4095: 4095}),
    "text character set latin1": ("string", same("é€")),
    "text collate utf8mb4_bin": ("string", same("é")),
    "blob": ("binary", {b"\0\xff": b"\0\xff"}),
    "date null": ("date", kept("0000-00-00", "2026-02-00")),
    "datetime(6)": (
        "timestamp",
        {"9999-12-31 23:59:59.999999": utc(9999, 12, 31, 23, 59, 59, 999999)}
        | kept("0000-00-00 00:00:00"),
    ),
    "timestamp null": ("timestamp", {"2026-01-01 00:00:00": utc(2026, 1, 1, 8)}),
    "time": ("string", same("-838:59:59", "01:02:03")),
    "enum('a','b')": ("string", same("b")),
    "set('a','b')": ("string", same("a,b")),
    "json": ("string", same('{"a": 1.10}')),
    "uuid": ("string", same(UUID)),
}


@pytest.fixture(params=["postgres", "mariadb"])
def db(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("keys", ["", "incremental = { cursor_path = 'id', initial_value = 0 }"])
def test_every_common_type_keeps_its_edge_values(project, db, keys):
    types = MARIADB if "mysql" in db.url else POSTGRES
    if types is POSTGRES:
        db.run(
            "DROP TYPE IF EXISTS mood, pair, price",
            "CREATE TYPE mood AS ENUM ('glad')",
            "CREATE TYPE pair AS (a int, b text)",
            "CREATE DOMAIN price AS numeric(6,2)",
        )
    columns = ", ".join(f"c{at} {name}" for at, name in enumerate(types))
    db.run(f"CREATE TABLE {db.rows} (id int, {columns})")
    expected = []
    for at, (_, values) in enumerate(types.values()):
        for given, value in values.items():
            insert = f"INSERT INTO {db.rows} (id, c{at}) VALUES ({len(expected)}, %s)"
            db.connection.cursor().execute(insert, [given])
            name = f"c{at}__v_text" if isinstance(value, Variant) else f"c{at}"
            expected.append({"id": len(expected), name: value})
    project.run(keys)
    fields = json.loads(DeltaTable(project.table).schema().to_json())["fields"]
    found = {field["name"]: field["type"] for field in fields}
    assert {name: found[f"c{at}"] for at, name in enumerate(types)} == {
        name: data_type for name, (data_type, _) in types.items()
    }
    rows = project.query("SELECT * FROM t ORDER BY id")
    assert [{k: v for k, v in row.items() if v is not None} for row in rows] == expected


@pytest.mark.parametrize("keys", ["", "write_disposition = 'merge'"])
@pytest.mark.parametrize("has_loaded", [False, True])
def test_an_open_transaction_holds_the_window_however_far_the_cursor_moves(
    project, db, keys, has_loaded
):
    def insert(id, at):
        return f"INSERT INTO {db.rows} VALUES ({id}, '2026-01-{at}')"

    keys += f"\n{CURSOR}"
    db.run(f"CREATE TABLE {db.rows} (id int PRIMARY KEY, at timestamp)", insert(1, "01 01:00"))
    if has_loaded:
        project.run(keys)
    with servers.connect(db.url) as slow:
        slow.cursor().execute("BEGIN")
        slow.cursor().execute(insert(2, "01 02:29:59"))
        for id, at in ((3, "01 02:30"), (4, "05 00:00"), (5, "09 00:00")):
            db.run(insert(id, at))
            project.run(keys)
        assert project.ids() == [1, 3, 4, 5]
        slow.cursor().execute("COMMIT")
    db.run(insert(6, "09 00:00"))
    project.run(keys)
    assert project.ids() == [1, 2, 3, 4, 5, 6]
    report = json.loads(project.run(keys, "--json"))
    assert report["resources"][0]["skipped_by_cursor"] == 2, "the window has not let go"


def test_rows_land_once_while_writers_commit_out_of_order(project, postgres):
    postgres.run("CREATE TABLE rows (id bigserial PRIMARY KEY)")
    keys = "incremental = { cursor_path = 'id', window = 20 }"

    def write(pause, is_done):
        with servers.connect(postgres.url) as db:
            while not is_done.is_set():
                with db.transaction():
                    db.execute("INSERT INTO rows DEFAULT VALUES")
                    is_done.wait(pause)

    with meanwhile(*(partial(write, pause) for pause in (0.02, 0.3, 1.1))):
        for _ in range(25):
            project.run(keys)
    project.run(keys)
    assert project.ids() == sorted(id for (id,) in postgres.run("SELECT id FROM rows"))


def test_a_cursor_is_compared_in_its_own_type_and_stays_a_value(project, db):
    zoneless = "datetime(6)" if "mysql" in db.url else "timestamp"
    columns = {
        zoneless: ["2026-03-08 02:30:00.000001", "2026-03-08 02:30:00.000002"],
        "date": ["2026-01-01", "2026-01-02"],
        "numeric(20,3)": ["9007199254740992.001", "9007199254740992.002"],
        "varchar(40)": ["Z'); DROP TABLE x; --\\", "a"],
    }
    for data_type, values in columns.items():
        db.run(
            f"DROP TABLE IF EXISTS {db.rows}", f"CREATE TABLE {db.rows} (id int, at {data_type})"
        )
        for id, value in enumerate(values):
            db.connection.cursor().execute(f"INSERT INTO {db.rows} VALUES ({id}, %s)", [value])
            keys = "incremental = { cursor_path = 'at', range_start = 'open' }"
            project.run(keys)
        assert project.ids() == [0, 1], data_type
        report = json.loads(project.run(keys, "--json"))
        assert report["resources"][0]["skipped_by_cursor"] == 1, "the server has not filtered"
        for folder in ("lake", "state"):
            shutil.rmtree(project.root / folder)


def test_ranges_share_one_snapshot(project, postgres):
    postgres.run(
        "CREATE TABLE rows AS SELECT id, repeat('x', 1000) FROM generate_series(1, 20000) id"
    )
    project.source += "\nconnections = 3"

    def move_rows(is_done):
        while not is_done.is_set():
            postgres.run("UPDATE rows SET id = id WHERE random() < 0.01")

    with meanwhile(move_rows):
        project.run()
    assert project.ids() == list(range(1, 20_001))


@pytest.mark.parametrize("width", [1, 900])
def test_a_table_that_is_being_reloaded_never_looks_empty(project, postgres, width):
    fill = f"SELECT id, repeat('x', {width}) FROM generate_series(1, 20000) id"
    postgres.run(f"CREATE TABLE rows AS {fill}")

    def reload(is_done):
        while not is_done.is_set():
            postgres.run(
                f"BEGIN; TRUNCATE rows; INSERT INTO rows {fill}; SELECT pg_sleep(0.1); END"
            )

    with meanwhile(reload):
        for _ in range(3):
            project.run("write_disposition = 'replace'")
            assert project.ids() == list(range(1, 20_001))


def test_a_daemon_stops_while_its_query_waits_for_a_lock(project, postgres):
    postgres.run("CREATE TABLE rows (id int)")
    project.run("[trigger]\ncron = '* * * * * *'")
    command = project.command("daemon", "--listen", "127.0.0.1:0")
    with postgres.connection.transaction(), subprocess.Popen(command) as daemon:
        try:
            postgres.run("LOCK rows")
            waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
            servers.wait_until(lambda: postgres.run(waiting).fetchall(), "the query waits")
            daemon.terminate()
            assert daemon.wait(timeout=15) == 0
        finally:
            daemon.kill()


def test_a_table_in_another_schema_is_pointed_to(project, db):
    db.run("CREATE SCHEMA annex", "CREATE TABLE annex.strays (id int)")
    project.run("table = 'strays'", fails='set table = "annex.strays"')


def test_a_user_needs_the_right_only_to_the_columns_that_are_read(project, db):
    db.run(
        f"CREATE TABLE {db.rows} (id int, hidden int)",
        f"INSERT INTO {db.rows} VALUES (1, 1)",
        f"CREATE USER guest {'IDENTIFIED BY' if 'mysql' in db.url else 'PASSWORD'} '{servers.PASSWORD}'",
        f"GRANT SELECT (id) ON {db.rows} TO guest",
    )
    project.source = project.source.replace("//freshet:", "//guest:")
    project.run(fails="granted SELECT")
    project.run("include = ['id']\nincremental = { cursor_path = 'id' }")
    assert project.ids() == [1]


def test_key_ranges_take_each_row_once(project, mariadb):
    mariadb.run(
        "CREATE TABLE `rows` (id bigint PRIMARY KEY)",
        "INSERT INTO `rows` SELECT CAST(seq AS SIGNED) * 1000 - 7000 FROM seq_0_to_999",
    )
    project.source += "\nconnections = 3"
    project.run()
    assert project.ids() == list(range(-7000, 993_000, 1000))


def test_a_schema_is_loaded_by_pattern_with_odd_names_and_lineage(project, postgres):
    postgres.run(
        'DROP SCHEMA IF EXISTS "My Shop" CASCADE',
        'CREATE SCHEMA "My Shop"',
        'SET search_path = "My Shop"',
        'CREATE TABLE "a""; --" ("Order {}" int PRIMARY KEY, "b""" inet)',
        "CREATE TABLE rows (id int PRIMARY KEY) PARTITION BY RANGE (id)",
        "CREATE TABLE part PARTITION OF rows DEFAULT",
        "CREATE VIEW seen AS SELECT 1",
        """INSERT INTO "a""; --" VALUES (1, '::1'); INSERT INTO rows VALUES (1)""",
    )
    project.source += "\nschema = 'My Shop'\ntable_names = '*'"
    for _ in range(2):
        report = json.loads(
            project.run("[resource_defaults]\nwrite_disposition = 'merge'", "--json")
        )
    assert project.ids() == [1] and len(report["tables"]) == 2
    assert {input["name"] for input in report["inputs"]} == {
        "postgres.My Shop.rows",
        'postgres.My Shop.a"; --',
    }


def test_a_query_cannot_write(project, postgres):
    postgres.run("CREATE TABLE rows (id serial)")
    project.run("query = \"SELECT nextval('rows_id_seq')\"", fails="read-only")


def test_tls_is_verified_and_a_password_is_not_shown(project, db):
    db.run(f"CREATE TABLE {db.rows} (id int)", f"INSERT INTO {db.rows} VALUES (1)")
    named = db.url.replace("127.0.0.1", "localhost")
    for url, failure in (
        (f"{named}?sslmode=require", "sslrootcert"),
        (f"{db.url}?sslrootcert={db.authority}", "not valid for name"),
        (db.url.replace(servers.PASSWORD, "wrong-password"), "cannot connect"),
    ):
        project.source = f"type = 'sql_database'\nurl = '{url}'"
        errors = project.start().communicate()[1]
        assert failure in errors and servers.PASSWORD not in errors
        assert "wrong-password" not in errors
    project.source = f"type = 'sql_database'\nurl = '{named}?sslrootcert={db.authority}'"
    project.run()
    assert project.ids() == [1]


@pytest.mark.skipif("FRESHET_TEST_MSSQL" not in os.environ, reason="needs a SQL Server's URL")
def test_a_real_sql_server(project):
    columns = {
        "1 AS id": 1,
        "CAST(1 AS bit) AS flag": True,
        "CAST(-922337203685477.5808 AS money) AS price": Decimal("-922337203685477.5808"),
        "CAST('0001-01-01' AS date) AS day": date(1, 1, 1),
        "CAST('2026-01-01 02:00 +02:00' AS datetimeoffset) AS at": utc(2026, 1, 1),
        f"CAST('{UUID}' AS uniqueidentifier) AS guid": UUID,
        "N'é😀' AS name": "é😀",
    }
    project.source = "type = 'sql_database'\nurl = '${FRESHET_TEST_MSSQL}'"
    for _ in range(2):
        project.run(f'query = "SELECT {", ".join(columns)}"\n{CURSOR}')
    assert [list(row.values()) for row in project.rows()] == [list(columns.values())]


@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_shards_leave_what_has_changed_since_their_plan_to_the_next_run(project, server, request):
    database = request.getfixturevalue(server)
    database.run(f"CREATE TABLE {database.rows} (id int PRIMARY KEY, seen timestamp)")
    keys = "incremental.cursor_path = 'seen'"
    project.run(keys)

    def add(time, *ids):
        values = ", ".join(f"({id}, '2026-01-01 {time}')" for id in ids)
        database.run(f"INSERT INTO {database.rows} VALUES {values}")

    def shards(line):
        return project.freshet("shards", *line.split())

    add("09:00:00", 1, 50, 100)
    assert "3 shards" in shards("plan job --shards 3")
    shards("work job 0")
    add("10:00:00", 2)
    add("11:00:00", 99)
    shards("work job 1 --every 1")
    shards("commit job")
    assert project.ids() == [1, 50, 100]
    project.run(keys)
    assert project.ids() == [1, 2, 50, 99, 100]
