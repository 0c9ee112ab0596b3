"""Runs inside Spark for shards.py: JSON to Parquet by freshet and by Spark, in one warm session."""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

import freshet_spark
from pyspark.sql import SparkSession

freshet, runs, project = sys.argv[1], int(sys.argv[2]), os.getcwd()
spark = SparkSession.builder.getOrCreate()
landing, lake = f"{project}/landing", f"{project}/lake"
records = spark.read.json(landing)
count = records.count()
tools: dict[str, Callable[[], object]] = {
    "freshet": lambda: freshet_spark.run(spark, freshet, project, "job", shards=2),
    "Spark": lambda: spark.read.json(landing).write.parquet(f"{lake}/bench/rows"),
    "Spark, given the schema": lambda: records.write.parquet(f"{lake}/bench/rows"),
}
times: dict[str, list[float]] = {name: [] for name in tools}
for _ in range(1 + runs):
    for name, tool in tools.items():
        started = time.perf_counter()
        tool()
        times[name].append(time.perf_counter() - started)
        if spark.read.parquet(f"{lake}/bench/rows").count() != count:
            sys.exit(f"{name} has lost rows")
        for folder in (lake, "state"):
            shutil.rmtree(folder, ignore_errors=True)
Path("times.json").write_text(json.dumps({name: own[1:] for name, own in times.items()}))
