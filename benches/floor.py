#!/usr/bin/env python3
"""How much faster two cores are than one for work that is shared perfectly, and writes as a load does."""

import argparse
import hashlib
import os
import statistics
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor

PIECES = 64
BLOCK = os.urandom(1 << 20)


def compute(blocks: int) -> None:
    for _ in range(blocks):
        hashlib.md5(BLOCK, usedforsecurity=False)


def work(pieces: int, blocks: int, piece: bytes) -> None:
    """Its file is synced while it grows."""
    with tempfile.TemporaryFile(buffering=0) as file, ThreadPoolExecutor(1) as syncer:
        syncing: Future[None] | None = None
        for _ in range(pieces):
            compute(blocks)
            file.write(piece)
            if syncing is None or syncing.done():
                syncing = syncer.submit(os.fdatasync, file.fileno())
        os.fsync(file.fileno())


def seconds(cores: int, blocks: int, piece: bytes) -> float:
    os.sched_setaffinity(0, range(cores))
    os.sync()
    started = time.perf_counter()
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(lambda _: work(PIECES // cores, blocks, piece), range(cores)))
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", default=2.0, type=float, help="of computing, on one core")
    parser.add_argument("--megabytes", default=[0, 100, 200, 400, 800], type=int, nargs="+")
    parser.add_argument("--runs", default=5, type=int)
    args = parser.parse_args()
    started = time.perf_counter()
    compute(100)
    blocks = round(args.seconds / PIECES / ((time.perf_counter() - started) / 100))
    for megabytes in args.megabytes:
        piece = os.urandom(megabytes * 1_000_000 // PIECES)
        runs = [[seconds(cores, blocks, piece) for cores in (1, 2)] for _ in range(args.runs)]
        one, two = map(statistics.median, zip(*runs, strict=True))
        print(f"{megabytes:5} MB: {one:.2f} s on one core, {two:.2f} s on two, {one / two:.2f}x")


if __name__ == "__main__":
    main()
