#!/usr/bin/env python3
"""Times runs in shards beside a local run, and on a small Spark cluster beside Spark itself."""

import argparse
import json
import os
import resource
import statistics
import subprocess
from pathlib import Path

import servers
from bench import input_for
from destinations import DELTA, HERE, main, project, report, timed, verify
from workloads import WORKLOADS

NESTED = WORKLOADS["nested-json"].resource
# Shards, and the processes that read them.
LOCAL, CUTS = (0, 0), [(1, 1), (4, 4), (16, 16), (64, 64), (64, 8), (1000, 8)]


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def in_shards(freshet: str, count: int, workers: int) -> float:
    """Gives the time of the commit."""
    timed(freshet, "shards", "plan", "job", "--shards", str(count))
    while json.loads(timed(freshet, "shards", "pending", "job", "--json")[1]):
        for first in range(workers):
            timed(freshet, "shards", "work", "job", str(first), f"--every={workers}", "--threads=1")
    return timed(freshet, "shards", "commit", "job")[0]


def cost(args: argparse.Namespace) -> None:
    data = input_for("nested-json", args)
    results: dict[tuple[int, int], list[tuple[float, float]]] = {cut: [] for cut in [LOCAL, *CUTS]}
    for _ in range(args.runs):
        for cut, own in results.items():
            with project(data, DELTA, NESTED, args.cache):
                before = cpu_seconds()
                local = (args.bin, "run", "job")
                commit = timed(*local)[0] if cut == LOCAL else in_shards(args.bin, *cut)
                own.append((cpu_seconds() - before, commit))
                if len(own) == 1:
                    verify(data, "read_parquet('lake/bench/{}/*.parquet', union_by_name = true)")
    local_cpu = statistics.median(cpu for cpu, _ in results.pop(LOCAL))
    print(f"a local run  {local_cpu:6.2f} s of CPU")
    for (count, workers), own in results.items():
        cpu, commit = map(statistics.median, zip(*own, strict=True))
        line = f"{count:4} shards in {workers:2} processes  {cpu:6.2f} s of CPU  {cpu / local_cpu:.2f}x"
        print(f"{line}  commit {commit:.3f} s", flush=True)


def spark(args: argparse.Namespace) -> None:
    for name in ("nested-json", "flat-json"):
        data, keys = input_for(name, args), WORKLOADS[name].resource
        with servers.spark() as (submit, settings), project(data, DELTA, keys, args.cache):
            launcher = ("--py-files", str(HERE.parent / "deploy/spark/freshet_spark.py"))
            command = [*submit, *launcher, str(HERE / "spark_peer.py"), args.bin, str(args.runs)]
            subprocess.run(command, env=os.environ | settings, capture_output=True, check=True)
            times = json.loads(Path("times.json").read_text())
        ours = statistics.median(times.pop("freshet"))
        for peer, own in times.items():
            report(name, ours, peer, statistics.median(own))


if __name__ == "__main__":
    main(__doc__, cost, spark)
