#!/usr/bin/env python3
"""Runs 50 jobs through reloads, failures and restarts, and checks that every row is there once."""

import argparse
import os
import random
import signal
import statistics
import tempfile
import time
from pathlib import Path

from served import Served, record, wait_for

JOBS = [f"job{number}" for number in range(50)]
TRIGGERS = ["watch = true", "every = '20s'", "after = '{}'", "cron = '* * * * *'", "watch = true"]
KEYS = ["", "write_disposition = 'merge'\nprimary_key = 'id'", "after_load = 'delete'"]
STEPS_PER_MINUTE = 600


def set_job(served: Served, number: int, edit: int) -> None:
    trigger = TRIGGERS[number % 5].format(JOBS[number - 1])
    served.set_job(JOBS[number], f"{trigger}\nretry_delay = '1s' # {edit}", KEYS[number % 3])


def soak(served: Served, minutes: int, seed: int) -> None:
    random_, counts = random.Random(seed), dict.fromkeys(JOBS, 0)
    for number in range(len(JOBS)):
        set_job(served, number, 0)
    served.start()
    for minute in range(minutes):
        # The last two thirds are one process, so that a leak would show.
        if 0 < minute < minutes / 3:
            served.stop(signal.SIGKILL if minute % 2 else signal.SIGTERM)
            served.start()
        samples, unmended = [], []
        broken = random_.randrange(len(JOBS))
        (served.root / "jobs" / f"{JOBS[broken]}.toml").write_text("oops")
        for step in range(STEPS_PER_MINUTE):
            job = random_.choice(JOBS)
            id, counts[job] = counts[job], counts[job] + 1
            is_bad = step % 100 == 0
            served.land(job, str(id), "{\n" if is_bad else record(id))
            unmended += [(job, id)] if is_bad else []
            if step % 100 == 50:
                job, id = unmended.pop()
                served.land(job, str(id), record(id))
                set_job(served, broken, step)
            if step == 300:
                served.process.send_signal(signal.SIGHUP)
            samples.append(served.usage())
            time.sleep(60 / STEPS_PER_MINUTE)
        memory, files, threads = map(statistics.median, zip(*samples, strict=True))
        print(f"minute {minute + 1}: {memory:.0f} MB, {files} descriptors, {threads} threads")
    wait_for(lambda: all(len(served.ids(job)) >= count for job, count in counts.items()), 5)
    served.stop()
    assert all(served.ids(job) == list(range(count)) for job, count in counts.items())
    print(f"each of {sum(counts.values())} rows is there once")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", default="target/release/freshet", type=os.path.abspath)
    parser.add_argument("--minutes", default=30, type=int)
    parser.add_argument("--seed", default=1, type=int)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        soak(Served(args.bin, Path(folder)), args.minutes, args.seed)


if __name__ == "__main__":
    main()
