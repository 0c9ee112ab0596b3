"""Puts a workload's input into a real server or table, and gives its URL."""

import csv
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet as pq
import servers
from api import api
from deltalake import write_deltalake
from latency import Delay

SALES = """CREATE TABLE sales (id {key} PRIMARY KEY, customer_id bigint, product_id bigint,
    quantity bigint, price double precision, discount double precision, region text, channel text,
    returned boolean, updated_at {time}, invoice text, remark text)"""
PAGE_RECORDS = 5000
CHILD_RECORDS = 20
CHILD_DELAY = 0.02
STORE_DELAY = 0.03
DISTANT_LAKE = """url = "${BENCH_LAKE}"
endpoint = "${AWS_ENDPOINT_URL}"
credentials.type = "access_key"
credentials.access_key_id = "${AWS_ACCESS_KEY_ID}"
credentials.secret_access_key = "${AWS_SECRET_ACCESS_KEY}\""""


@contextmanager
def postgres(data: Path) -> Iterator[str]:
    with servers.postgres() as (url, _), servers.connect(url) as db:
        db.execute(SALES.format(key="bigint", time="timestamptz"))
        db.execute("SET TimeZone = 'UTC'")
        with db.cursor().copy("COPY sales FROM STDIN CSV HEADER") as copy:
            copy.write((data / "sales.csv").read_bytes())
        db.execute("VACUUM ANALYZE sales")
        db.execute("CHECKPOINT")
        yield f"{url}?sslmode=disable"


@contextmanager
def mariadb(data: Path) -> Iterator[str]:
    with servers.mariadb() as (url, _), servers.connect(url) as db:
        db.cursor().execute(SALES.format(key="bigint", time="datetime"))
        load = "LOAD DATA LOCAL INFILE %s INTO TABLE sales FIELDS TERMINATED BY ',' IGNORE 1 LINES"
        db.cursor().execute(load, [str(data / "sales.csv")])
        yield url


@contextmanager
def sqlite(data: Path) -> Iterator[str]:
    file = data / "sales.db"
    if not file.exists():
        db = servers.connect(f"sqlite:///{file}")
        db.execute("BEGIN")
        db.execute(SALES.format(key="integer", time="datetime"))
        with (data / "sales.csv").open() as rows:
            insert = f"INSERT INTO sales VALUES ({', '.join('?' * 12)})"
            db.executemany(insert, islice(csv.reader(rows), 1, None))
        db.execute("COMMIT")
    yield f"sqlite://{file}"


@contextmanager
def delta(data: Path) -> Iterator[str]:
    table = data / "sales"
    if not table.exists():
        write_deltalake(table, pq.read_table(data / "timed" / "rows.parquet"))
    yield str(table)


@contextmanager
def distant_store(_: Path) -> Iterator[str]:
    """Holds the tables, and not the input."""
    with servers.minio() as url:
        variables = {
            "BENCH_BUCKET": "s3://tests",
            "AWS_ENDPOINT_URL": Delay(url, STORE_DELAY).url,
            "AWS_ACCESS_KEY_ID": servers.ACCOUNT,
            "AWS_SECRET_ACCESS_KEY": servers.KEY,
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        with patch.dict(os.environ, variables):
            yield ""


def in_pages(data: Path, size: int) -> list[bytes]:
    lines = (data / "rows.jsonl").read_bytes().splitlines()
    return [b",".join(lines[start : start + size]) for start in range(0, len(lines), size)]


@contextmanager
def pages(data: Path) -> Iterator[str]:
    """Each page links to the next, so none can be fetched ahead."""
    records = in_pages(data, PAGE_RECORDS)
    links = [b'"/rows?page=%d"' % page for page in range(1, len(records))] + [b"null"]
    bodies = [b'{"data": [%s], "next": %s}' % page for page in zip(records, links, strict=True)]
    with api(lambda _, params: bodies[int(params.get("page", 0))]) as url:
        yield url


@contextmanager
def children(data: Path) -> Iterator[str]:
    groups = in_pages(data, CHILD_RECORDS)

    def answer(path: str, _: dict[str, str]) -> object:
        time.sleep(CHILD_DELAY)
        if path == "/shops":
            return [{"id": id} for id in range(len(groups))]
        return b"[%s]" % groups[int(path.split("/")[2])]

    with api(answer) as url:
        yield url
