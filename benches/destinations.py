#!/usr/bin/env python3
"""Times nested-json into files and DuckDB beside dlt, and queries and transforms beside scripts."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

import duckdb
from bench import figures, input_for
from workloads import WORKLOADS, connect, sales, span

HERE = Path(__file__).resolve().parent
FILES = "read_{}('lake/bench/{{}}/*')"
# The destination's keys, and how DuckDB reads a table of it.
TARGETS = {
    "parquet": (
        "type = 'filesystem'\nurl = 'lake'\nfile_format = 'parquet'",
        FILES.format("parquet"),
    ),
    "jsonl": ("type = 'filesystem'\nurl = 'lake'\nfile_format = 'jsonl'", FILES.format("json")),
    "duckdb": ("type = 'duckdb'\nurl = 'lake.duckdb'\ndriver = '{driver}'", "lake.bench.{}"),
}
DELTA = "url = 'lake'"
QUERY_ROWS = 10_000_000
QUERIES = {
    "count": "SELECT count(*) FROM {}",
    "key lookup": "SELECT id, invoice, price, remark FROM {} WHERE id = {key}",
    "group": "SELECT region, sum(quantity) FROM {} GROUP BY 1 ORDER BY 1",
}
DUCKDB_QUERY = """
import sys, duckdb
for row in duckdb.sql(sys.argv[1]).fetchall():
    print(*row, sep=",")
"""
SHAPING = (
    "filter = 'quantity > 5'\nderive = { invoice = 'upper(remark)', net = 'price * quantity' }"
)
POLARS_SHAPING = """
import polars as pl
rows = pl.scan_csv("landing/*.csv", try_parse_dates=True).filter(pl.col("quantity") > 5)
net = pl.col("price") * pl.col("quantity")
rows.with_columns(invoice=pl.col("remark").str.to_uppercase(), net=net).sink_delta("lake/bench/rows")
"""


@contextmanager
def project(data: Path, destination: str, keys: str, cache: Path) -> Iterator[None]:
    with tempfile.TemporaryDirectory(dir=cache) as folder, chdir(folder):
        Path("jobs").mkdir()
        Path("landing").symlink_to(data / "timed")
        Path("jobs/job.toml").write_text(
            "[source]\ntype = 'filesystem'\nurl = 'landing'\n"
            f"[destination]\ndataset = 'bench'\n{destination}\n[resources.rows]\n{keys}\n"
        )
        os.sync()
        yield


def timed(*command: str) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    return time.perf_counter() - started, done.stdout


def verify(data: Path, relation: str) -> None:
    db = connect(0)
    if Path("lake.duckdb").exists():
        db.sql("ATTACH 'lake.duckdb' (READ_ONLY)")
    for table, (from_input, from_table) in WORKLOADS["nested-json"].answers.items():
        with chdir(data):
            expected = figures(db, from_input)
        db.sql(f"CREATE OR REPLACE TEMP VIEW t AS FROM {relation.format(table)}")
        if (found := figures(db, from_table)) != expected:
            sys.exit(f"{table} was loaded wrongly: {found}, expected {expected}")


def report(name: str, ours: float, peer: str, theirs: float) -> None:
    print(f"{name:12}{ours:8.3f} s  {peer} {theirs:.3f} s  {theirs / ours:.1f}x", flush=True)


def loads(args: argparse.Namespace) -> None:
    data, keys = input_for("nested-json", args), WORKLOADS["nested-json"].resource
    for name, (destination, relation) in TARGETS.items():

        def load(*tool: str, destination: str = destination, relation: str = relation) -> float:
            with project(data, destination.format(driver=args.driver), keys, args.cache):
                seconds, _ = timed(*tool, "run", "job")
                verify(data, relation)
                return seconds

        ours = statistics.median(load(args.bin) for _ in range(args.runs))
        report(name, ours, "dlt", load(sys.executable, str(HERE / "dlt_peer.py")))


def queries(args: argparse.Namespace) -> None:
    rows = int(QUERY_ROWS * args.scale)
    data = args.cache / f"query-{rows}-{args.seed}"
    if not (data / "timed").exists():
        (data / "timed").mkdir(parents=True)
        connect(args.seed).sql(f"COPY ({sales(span(0, rows))}) TO '{data}/timed/rows.parquet'")
    with project(data, DELTA, "glob = '*'", args.cache):
        loading, _ = timed(args.bin, "run", "job")
        for name, sql in QUERIES.items():
            ours, theirs = [], []
            for turn in range(args.runs):
                key = rows * (2 * turn + 1) // (2 * args.runs)
                seconds, found = timed(
                    args.bin, "query", "--format=csv", sql.format("bench.rows", key=key)
                )
                on_files = sql.format("'lake/bench/rows/*.parquet'", key=key)
                peer_seconds, expected = timed(sys.executable, "-c", DUCKDB_QUERY, on_files)
                if found.splitlines()[1:] != expected.splitlines():
                    sys.exit(f"{name} gave {found}, expected {expected}")
                ours.append(seconds)
                theirs.append(peer_seconds)
            report(name, statistics.median(ours), "DuckDB", statistics.median(theirs))
            report(name, statistics.median(ours), "the load", loading)


def transforms(args: argparse.Namespace) -> None:
    data = input_for("csv", args)
    tools = [(args.bin, "run", "job"), (sys.executable, "-c", POLARS_SHAPING)]
    times: list[list[float]] = [[], []]
    answers = set()
    for _ in range(args.runs):
        for tool, own in zip(tools, times, strict=True):
            with project(data, DELTA, f"glob = '*'\n{SHAPING}", args.cache):
                own.append(timed(*tool)[0])
                check = "SELECT count(*), max(invoice), max(net) FROM 'lake/bench/**/*.parquet'"
                answers.add(duckdb.connect().sql(check).fetchall()[0])
    if len(answers) > 1:
        sys.exit(f"the tools disagree: {answers}")
    report("transform", statistics.median(times[0]), "Polars", statistics.median(times[1]))


def main(description: str, *functions: Callable[[argparse.Namespace], None]) -> None:
    parts = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"default: all of {', '.join(parts)}")
    parser.add_argument("--bin", default="target/release/freshet", type=os.path.abspath)
    parser.add_argument("--driver", default="duckdb", help="the path of libduckdb")
    parser.add_argument("--scale", default=1.0, type=float)
    parser.add_argument("--seed", default=1, type=int)
    parser.add_argument("--runs", default=5, type=int)
    parser.add_argument(
        "--cache", default=Path(tempfile.gettempdir(), "freshet-benches"), type=Path
    )
    args = parser.parse_args()
    for part in args.parts or parts:
        parts[part](args)


if __name__ == "__main__":
    main(__doc__, loads, queries, transforms)
