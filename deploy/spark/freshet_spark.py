"""Runs the shards of a freshet job as Spark tasks.

freshet submits this file for a job with `engine = "spark"`. In a notebook, call
`run(spark, freshet, project, job)` instead, which also plans and commits.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from pyspark import SparkFiles
from pyspark.sql import SparkSession

SUBSTITUTION = re.compile(r"(?<!\$)\$\{(file:)?([^}]+)\}")


def call(freshet: str, project: str, *arguments: str, env: dict[str, str] | None = None) -> str:
    command = [freshet, "-C", project, "shards", *arguments]
    env = {**os.environ, **(env or {})}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.strip())
    return done.stdout


def luggage(project: str, job: str) -> tuple[dict[str, bytes], dict[str, str]]:
    """The job's files and variables. They travel inside the tasks, and on no command line."""
    root = Path(project)
    names = [name for name in (f"jobs/{job}.toml", "freshet.toml") if (root / name).exists()]
    used = [use for name in names for use in SUBSTITUTION.findall((root / name).read_text())]
    paths = [Path(name) for is_file, name in used if is_file]
    names += [str(path) for path in paths if not path.is_absolute() and ".." not in path.parts]
    files = {name: (root / name).read_bytes() for name in names if (root / name).is_file()}
    return files, {name: os.environ[name] for _, name in used if name in os.environ}


def work(spark: SparkSession, freshet: str, project: str, job: str, binary: str = "") -> None:
    """Reads every pending shard. `binary` is where the executors have freshet, if they do."""
    context = spark.sparkContext
    files, variables = luggage(project, job)
    threads = context.getConf().get("spark.task.cpus", "1")
    if not binary:
        context.addFile(freshet)

    def read(shard: int) -> None:
        own = binary or SparkFiles.get(os.path.basename(freshet))
        with tempfile.TemporaryDirectory() as copy:
            is_shared = Path(project, "jobs", f"{job}.toml").exists()
            for name, content in ({} if is_shared else files).items():
                Path(copy, name).parent.mkdir(parents=True, exist_ok=True)
                Path(copy, name).write_bytes(content)
            arguments = ("work", job, str(shard), "--threads", threads)
            call(own, project if is_shared else copy, *arguments, env=variables)

    while shards := json.loads(call(freshet, project, "pending", job, "--json")):
        context.parallelize(shards, len(shards)).foreach(read)


def run(spark: SparkSession, freshet: str, project: str, job: str, shards: int = 0) -> str:
    """One whole run. Gives its receipt."""
    call(freshet, project, "plan", job, *(["--shards", str(shards)] if shards else []))
    work(spark, freshet, project, job)
    return call(freshet, project, "commit", job)


if __name__ == "__main__":
    session = SparkSession.builder.appName(f"freshet {sys.argv[3]}").getOrCreate()
    try:
        work(session, *sys.argv[1:])
    except Exception as error:  # noqa: BLE001
        session.stop()
        # The end of standard error is what freshet shows.
        sys.exit("\n".join(re.findall(r"RuntimeError: (.*)", str(error))[:1]) or str(error)[:1000])
