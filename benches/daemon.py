#!/usr/bin/env python3
"""Times the daemon from a file's rename to its commit, and weighs it at rest."""

import argparse
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

from served import Served, record, wait_for


def latencies(served: Served, ids: range, longest_pause: float) -> str:
    times, random_ = [], random.Random(1)
    log = served.root / "lake" / "bench" / "rows" / "_delta_log"
    for id in ids:
        time.sleep(random_.uniform(0.02, longest_pause))
        # Compactions commit too, so only the entries of loads count.
        seen = set(log.glob("*.json"))
        version = max((int(entry.stem) for entry in seen), default=-1)
        started = time.perf_counter()
        served.land("rows", str(id), record(id))
        while True:
            version += 1
            entry = log / f"{version:020}.json"
            wait_for(entry.exists)
            if '"txn"' in entry.read_text():
                break
        times.append(1000 * (time.perf_counter() - started))
    times.sort()
    middle, late = statistics.median(times), times[len(times) * 99 // 100]
    return f"median {middle:.0f} ms, p99 {late:.0f} ms, most {times[-1]:.0f} ms of {len(times)}"


def drop(served: Served, ids: range) -> str:
    runs, started = served.log.read_text().count("Loaded"), time.perf_counter()
    for id in ids:
        served.land("rows", str(id), record(id))
    dropped = time.perf_counter()
    wait_for(lambda: len(served.ids("rows")) >= ids.stop, 0.1)
    runs = served.log.read_text().count("Loaded") - runs
    return (
        f"dropped in {dropped - started:.1f} s, and all loaded "
        f"{time.perf_counter() - dropped:.1f} s later, in {runs} runs"
    )


def watch(served: Served) -> None:
    served.set_job("rows", "watch = true")
    served.start()
    print("rename to commit:", latencies(served, range(500), 0.1))
    print("10,000 files:", drop(served, range(500, 10_500)))
    print("up to 200,000 files:", drop(served, range(10_500, 200_000)))
    # The pauses spread these over several scans.
    print("beside 200,000 loaded files:", latencies(served, range(200_000, 200_150), 1))
    print(f"{served.usage()[0]:.0f} MB resident")
    served.stop()
    assert served.ids("rows") == list(range(200_150))


def rest(served: Served) -> None:
    for job in range(500):
        served.set_job(f"job{job}", "watch = true" if job % 2 else f"cron = '{job % 60} 3 1 1 *'")
        served.land(f"job{job}", "0", record(0))
    served.start()
    wait_for(lambda: served.log.read_text().count("Loaded") == 250, 0.1)
    time.sleep(15)
    before = served.cpu_seconds()
    time.sleep(120)
    share = (served.cpu_seconds() - before) / 120
    print(f"500 idle jobs: {served.usage()[0]:.0f} MB resident, {share:.2%} of a core")
    served.stop()


def main() -> None:
    parts = {"watch": watch, "rest": rest}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", default="target/release/freshet", type=os.path.abspath)
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    for name in [args.only] if args.only else parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Served(args.bin, Path(folder)))


if __name__ == "__main__":
    main()
