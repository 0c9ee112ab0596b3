"""The same REST and SQL settings give the same tables as real dlt."""

import json
import tomllib

import dlt
import pytest
from api import api
from delta_tables import tables
from dlt.sources.rest_api import rest_api_source
from dlt.sources.sql_database import sql_table


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    monkeypatch.setenv("RUNTIME__DLTHUB_TELEMETRY", "false")


def assert_same_tables(project, keys, source):
    project.run(keys)
    lake = dlt.destinations.filesystem((project.root / "theirs").as_uri())
    pipeline = dlt.pipeline("peer", str(project.root / "dlt"), destination=lake, dataset_name="d")
    pipeline.run(source, table_format="delta")
    ours = tables(project.table.parent)
    assert ours and ours == tables(project.root / "theirs" / "d")


REST = """
write_disposition = "merge"
primary_key = "id"
[resources.rows.endpoint]
path = "posts"
paginator = { type = "offset", limit = 2 }
incremental = { cursor_path = "updatedAt", start_param = "since", initial_value = "2026-01-02T00:00:00Z" }

[resources.comments]
include_from_parent = ["id", "updatedAt"]
[resources.comments.endpoint]
path = "posts/{resources.rows.id}/comments"
paginator = { type = "cursor", cursor_path = "meta.after" }
response_actions = [{ status_code = 404, action = "ignore" }]

[resources.details]
endpoint = "posts/{resources.rows.id}"

[resources.users]
"""


def test_rest(project):
    posts = []

    def answer(path, params):
        match path.split("/")[1:]:
            case ["posts"]:
                new = [post for post in posts if post["updatedAt"] >= params["since"]]
                return {"total": len(new), "data": new[int(params["offset"]) :][:2]}
            case ["posts", "3", "comments"]:
                return 404
            case ["posts", id, "comments"]:
                after = None if params else "more"
                return {"items": [{"text": f"{id} {after}"}], "meta": {"after": after}}
            case ["posts", id]:
                return {"id": int(id), "items": [{"n": 1}]}
        return {"results": [{"name": str(params)}], "next": None if params else "/users?p=2"}

    resources = tomllib.loads(f"[resources.rows]{REST}")["resources"]
    resources = [{"name": name, **keys} for name, keys in resources.items()]
    with api(answer) as url:
        project.source = f"type = 'rest_api'\nbase_url = '{url}'"
        for days in (range(1, 7), range(7, 9)):
            more = {"author": {"fullName": "É"}, "tags": ["a", "b"], "score": 1.5}
            posts += [{"id": day, "updatedAt": f"2026-01-0{day}T00:00:00Z", **more} for day in days]
            config = json.loads(json.dumps({"client": {"base_url": url}, "resources": resources}))
            assert_same_tables(project, REST, rest_api_source(config))


@pytest.mark.parametrize("engine", ["postgres", "mariadb", "sqlite"])
def test_sql(project, request, engine):
    db = request.getfixturevalue(engine)
    moment = "timestamptz" if engine == "postgres" else "datetime"
    db.run(
        f"""CREATE TABLE {db.rows} (id int PRIMARY KEY, small smallint, price decimal(10,2),
        ratio float, name varchar(9), day date, seen {moment}, hidden int)"""
    )
    url = db.url.replace("mysql:", "mysql+pymysql:").replace("postgresql:", "postgresql+psycopg:")
    keys = "write_disposition = 'merge'\nexcluded_columns = ['hidden']\n"
    keys += "incremental = { cursor_path = 'seen' }"
    for id in (1, 2):
        values = f"{id}, 2, 3.25, 0.5, 'é', '2026-01-01', '2026-01-0{id} 03:04:05', 6"
        db.run(f"UPDATE {db.rows} SET name = NULL, seen = '2026-01-05 00:00:00'")
        db.run(f"INSERT INTO {db.rows} VALUES ({values})")
        cursor = dlt.sources.incremental("seen")
        hints = {"write_disposition": "merge", "excluded_columns": ["hidden"]}
        assert_same_tables(project, keys, sql_table(url, "rows", incremental=cursor, **hints))
