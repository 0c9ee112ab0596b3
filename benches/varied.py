"""Workloads of other shapes, and with the features that a job can turn on."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import duckdb
import live
import polars as pl
from workloads import (
    ANY,
    Workload,
    as_text,
    field,
    nested_json,
    sales,
    sales_answer,
    span,
)

Generate = Callable[[duckdb.DuckDBPyConnection, Path, float], None]

OTHER_WORDS = (
    "['東京','大阪市','Москва','Ελλάδα','القاهرة','서울','दिल्ली','Zürich','São Paulo','🚚']"
)
CURSOR_START = "2026-01-01T01:00:00Z"


def saved(name: str, count: int, rows: Callable[[str], str], options: str = "") -> Generate:
    """The file `name`, with `rows` for `count` keys."""

    def generate(db: duckdb.DuckDBPyConnection, data: Path, scale: float) -> None:
        db.sql(f"COPY ({rows(span(0, count * scale))}) TO '{data}/timed/{name}' {options}")

    return generate


def text_sales(keys: str) -> str:
    return as_text(sales(keys))


def articles(keys: str) -> str:
    """About 4 kB of prose in each, with quotes and line breaks."""
    word = "word(i * 999 + n, 1) || [' ', ' ', 's ', 'ed ', ', ', '. ', '\" ', '.' || chr(10)]"
    body = f"array_to_string([{word}[1 + r(i * 999 + n, 2, 8)] FOR n IN range(r(i, 3, 999))], '')"
    return f"SELECT i AS id, word(i, 4) AS title, {body} AS body FROM ({keys})"


def escaped_json(db: duckdb.DuckDBPyConnection, data: Path, scale: float) -> None:
    """Other scripts, with the \\u escapes that Python writes by default."""
    a, b, c = (f"{OTHER_WORDS}[1 + r(id, {salt}, 10)]" for salt in range(3))
    rows = f"SELECT * REPLACE ({a} AS region, concat_ws(' ', {a}, {b}, {c}) AS remark)"
    found = db.sql(f"{rows} FROM ({text_sales(span(0, 1_000_000 * scale))})")
    with (data / "timed" / "rows.jsonl").open("w") as file:
        names = found.columns
        file.writelines(
            f"{json.dumps(dict(zip(names, row, strict=True)))}\n" for row in found.fetchall()
        )


def deep(keys: str) -> str:
    inner = "{'leaf': r(i, 0, 1000)}"
    for level in range(8):
        inner = f"{{'number': r(i, {level}, 100000), 'word': word(i, {level}), 'inner': {inner}}}"
    return f"SELECT i AS id, {inner} AS top FROM ({keys})"


def mostly_null(keys: str) -> str:
    columns = (f"if(r(i, -{n}, 10) = 0, {field(n)}, NULL) AS c{n}" for n in range(60))
    return f"SELECT {', '.join(columns)} FROM ({keys})"


def drifting_json(db: duckdb.DuckDBPyConnection, data: Path, scale: float) -> None:
    """Each of 20 files adds a key, and the last one brings the first `quantity` with a fraction."""
    for part in range(20):
        size = 100_000 * scale
        rows = text_sales(span(part * size, (part + 1) * size))
        late = "REPLACE (quantity + 0.5 AS quantity)" if part == 19 else ""
        added = "".join(f", {field(n, 'id')} AS c{n}" for n in range(part))
        db.sql(f"COPY (SELECT * {late}{added} FROM ({rows})) TO '{data}/timed/{part:02}.jsonl'")


def with_misfits(keys: str) -> str:
    quantity = "if(id % 100 = 99, to_json('many'), to_json(quantity)) AS quantity"
    return f"SELECT * REPLACE ({quantity}) FROM ({text_sales(keys)})"


def with_day(keys: str) -> str:
    return f"SELECT *, DATE '2026-01-01' + r(id, 20, 100)::INT AS day FROM ({sales(keys)})"


def avro(db: duckdb.DuckDBPyConnection, data: Path, scale: float) -> None:
    db.sql(f"COPY ({text_sales(span(0, 3_000_000 * scale))}) TO '{data}/rows.parquet'")
    frame = pl.read_parquet(data / "rows.parquet")
    pl.concat(frame.iter_slices(1000), rechunk=False).write_avro(
        data / "timed" / "rows.avro", "snappy", "sale"
    )


def same(figures: str, rows: str, loaded: str = "") -> dict[str, tuple[str, str]]:
    return {"rows": (f"SELECT {figures} FROM {rows}", f"SELECT {loaded or figures} FROM t")}


JSON, CSV, PARQUET = (f"read_{kind}('timed/*')" for kind in ("json", "csv", "parquet"))
ALL_KEYS = "read_json('timed/*', union_by_name = true)"
LEAF = ["top", *["inner"] * 8, "leaf"]
DEEP = "count(*), sum(id), sum({})"
FITTING = """(SELECT * REPLACE (quantity::BIGINT AS quantity) FROM read_json('timed/*')
    WHERE quantity::TEXT <> '"many"')"""
MONEY = '{ data_type = "decimal", precision = 12, scale = 2 }'
FLAT = Workload(saved("rows.jsonl", 2_000_000, text_sales), ANY, sales_answer(JSON))
TABLE = Workload(saved("rows.csv", 3_000_000, text_sales), ANY, sales_answer(CSV))
TYPED = Workload(saved("rows.parquet", 5_000_000, sales), ANY, sales_answer(PARQUET))

VARIED = {
    "long-text": Workload(
        saved("rows.jsonl", 100_000, articles), ANY, same("count(*), sum(hash(title, body))", JSON)
    ),
    "escaped-json": replace(FLAT, generate=escaped_json),
    "deep-json": Workload(
        saved("rows.jsonl", 1_000_000, deep),
        ANY,
        same(DEEP.format(".".join(f'"{key}"' for key in LEAF)), JSON, DEEP.format("__".join(LEAF))),
    ),
    "null-json": Workload(
        saved("rows.jsonl", 500_000, mostly_null),
        ANY,
        same("count(*), sum(c0), count(c58), sum(hash(c2, c59))", JSON),
    ),
    "drifting-json": Workload(
        drifting_json, ANY, same("count(*), sum(quantity * 2), sum(c0), sum(c18)", ALL_KEYS)
    ),
    "native-json": Workload(
        nested_json,
        f'{ANY}\nnested_types = "native"',
        same("count(*), sum(hash(customer.address.city, tags)), sum(items[1].quantity)", JSON),
    ),
    "contract": Workload(
        saved("rows.jsonl", 2_000_000, with_misfits),
        f'{ANY}\nschema_contract = {{ data_type = "discard_row" }}',
        sales_answer(FITTING),
    ),
    "cursor": replace(
        FLAT,
        resource=f'{ANY}\nincremental = {{ cursor_path = "updated_at", initial_value = "{CURSOR_START}" }}',
        answers=sales_answer(f"{JSON} WHERE updated_at >= '{CURSOR_START}'"),
    ),
    "decimal-csv": replace(
        TABLE, resource=f"{ANY}\ncolumns = {{ price = {MONEY}, discount = {MONEY} }}"
    ),
    "avro": replace(
        TYPED,
        generate=avro,
        answers=same("count(*), sum(hash(id, price, returned, remark))", "'rows.parquet'"),
    ),
    "zstd-parquet": replace(
        TYPED, generate=saved("rows.parquet", 5_000_000, sales, "(COMPRESSION zstd)")
    ),
    "audit": replace(TYPED, resource=f"{ANY}\naudit_columns = true"),
    "partitions": replace(
        TYPED,
        generate=saved("rows.parquet", 5_000_000, with_day),
        resource=f'{ANY}\npartition_by = "day"',
    ),
    "distant-store": replace(FLAT, destination=live.DISTANT_LAKE, serve=live.distant_store),
}
