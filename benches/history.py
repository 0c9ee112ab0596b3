#!/usr/bin/env python3
"""Loads one row at a time, to show that neither the time of a load nor a table's files pile up."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from deltalake import DeltaTable


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", default="target/release/freshet", type=os.path.abspath)
    parser.add_argument("--loads", default=2000, type=int)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in ("jobs", "landing"):
            Path(folder, part).mkdir()
        Path(folder, "jobs", "job.toml").write_text(
            "source = { type = 'filesystem', url = 'landing' }\nresources.rows.glob = '*'\n"
            "destination = { url = 'lake', dataset = 'bench' }"
        )
        times = []
        for load in range(args.loads):
            file = Path(folder, "landing", f"{load}.jsonl")
            file.write_text(f'{{"id": {load}}}\n')
            started = time.perf_counter()
            subprocess.run(
                [args.bin, "run", "job"], cwd=folder, stdout=subprocess.DEVNULL, check=True
            )
            times.append(1000 * (time.perf_counter() - started))
            file.unlink()
        for load in (10, args.loads):
            around = times[max(0, load - 20) :][:20]
            summary = f"median {statistics.median(around):.1f}, mean {statistics.mean(around):.1f}"
            print(f"load {load}: {times[load - 1]:.1f} ms (of the 20 nearest: {summary})")
        table = DeltaTable(Path(folder, "lake", "bench", "rows"))
        print(f"{table.count()} rows in {len(table.file_uris())} live files")


if __name__ == "__main__":
    main()
