#!/usr/bin/env python3
"""Run a freshet job file with dlt: `dlt_peer.py run <job>`, in a project folder.

Tables go to the dlt destination that the job names. With DLT_PEER_VIA=duckdb, and for scd2,
which dlt's Delta destination lacks, they go to DuckDB and are then copied out as Delta tables.
"""

import json
import os
import sys
import tomllib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"

import dlt
import orjson

BATCH = 10_000
NOT_OFFERED = 77  # the exit status that tells the benchmark to leave dlt out
PASSED_ON = {"primary_key", "merge_key", "max_table_nesting", "schema_contract"}
FORMATS = {"duckdb": "parquet"}
MAPPED = {"glob", "write_disposition", "columns", "incremental", "nested_types"}
MAPPED |= {"dedup_sort", "hard_delete", "naming"}


def read(path: Path) -> Iterator[Any]:
    """Batches of records: dicts for dlt's normaliser, or Arrow data."""
    if path.suffix == ".jsonl":
        with path.open("rb") as file:
            while lines := list(islice(file, BATCH)):
                yield [orjson.loads(line) for line in lines if not line.isspace()]
    elif path.suffix == ".json":
        document = orjson.loads(path.read_bytes())
        yield document if isinstance(document, list) else [document]
    elif path.suffix == ".csv":
        from pyarrow import csv

        yield csv.read_csv(
            path,
            parse_options=csv.ParseOptions(newlines_in_values=True),
            convert_options=csv.ConvertOptions(
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
    else:
        from pyarrow import parquet

        yield from parquet.ParquetFile(path).iter_batches()


def resource(name: str, spec: dict[str, Any], files: list[Path], delta: bool) -> Any:
    if unknown := spec.keys() - PASSED_ON - MAPPED:
        raise ValueError(f"dlt has no counterpart of {sorted(unknown)}")
    hints = {key: spec[key] for key in PASSED_ON & spec.keys()}
    if spec.get("nested_types") == "native" and ".json" in spec["glob"]:
        raise ValueError("dlt cannot infer native nested_types from JSON")
    if spec.get("nested_types") == "json":
        hints["max_table_nesting"] = 0
    columns = spec.get("columns", {})
    if "hard_delete" in spec:
        columns.setdefault(spec["hard_delete"], {})["hard_delete"] = True
    if "dedup_sort" in spec:
        column, order = spec["dedup_sort"].rsplit(" ", 1)
        columns.setdefault(column, {})["dedup_sort"] = order
    if "incremental" in spec:
        hints["incremental"] = dlt.sources.incremental(**spec["incremental"])
    disposition = spec.get("write_disposition", "append")
    if disposition == "scd2":
        disposition = {"disposition": "merge", "strategy": "scd2"}

    def records() -> Iterator[Any]:
        for path in files:
            try:
                yield from read(path)
            except ValueError as error:
                raise ValueError(f"{path}: {error}") from error

    return dlt.resource(
        records,
        name=name,
        write_disposition=disposition,
        columns=columns or None,
        table_format="delta" if delta else None,
        **hints,
    )


def copy_to_delta(pipeline: dlt.Pipeline, dataset: Path) -> None:
    from deltalake import write_deltalake

    with pipeline.sql_client() as client:
        client.execute_sql("set timezone = 'UTC'")
        for name in pipeline.default_schema.data_table_names(seen_data_only=True):
            query = f"select * from {client.make_qualified_table_name(name)}"
            with client.execute_query(query) as cursor:
                data = cursor.native_cursor.to_arrow_table()
            write_deltalake(dataset / name, data, mode="overwrite", schema_mode="overwrite")


def run(job: str) -> None:
    config = tomllib.loads(Path("jobs", f"{job}.toml").read_text(encoding="utf-8"))
    if config["source"]["type"] != "filesystem":
        sys.exit(NOT_OFFERED)
    specs, target = config["resources"], config["destination"]
    lake, state = Path(target["url"]).resolve(), Path("state", job).resolve()
    state.mkdir(parents=True, exist_ok=True)
    ledger = state / "files.json"
    seen = json.loads(ledger.read_text()) if ledger.exists() else {}
    kind = target.get("type", "delta")
    is_copied = os.environ.get("DLT_PEER_VIA") == "duckdb" or any(
        spec.get("write_disposition") == "scd2" for spec in specs.values()
    )
    database = state / "peer.duckdb" if is_copied else lake if kind == "duckdb" else None
    resources = []
    for name, spec in specs.items():
        replace = spec.get("write_disposition") == "replace"
        files = []
        for path in sorted(Path(config["source"]["url"]).glob(spec["glob"])):
            key, stat = f"{name}:{path}", path.stat()
            version = [stat.st_size, stat.st_mtime_ns]
            if replace or seen.get(key) != version:
                files.append(path)
                seen[key] = version
        resources.append(resource(name, spec, files, kind == "delta" and not is_copied))
    pipeline = dlt.pipeline(
        pipeline_name=job,
        pipelines_dir=str(state),
        dataset_name=target["dataset"],
        destination=dlt.destinations.duckdb(str(database))
        if database
        else dlt.destinations.filesystem(lake.as_uri()),
    )
    try:
        # dlt's default for DuckDB, INSERT statements, is slower than Parquet.
        pipeline.run(resources, loader_file_format=target.get("file_format", FORMATS.get(kind)))
    except Exception:
        pipeline.abort_packages()  # the next run reads these files again
        raise
    if is_copied:
        copy_to_delta(pipeline, lake / target["dataset"])
    ledger.write_text(json.dumps(seen))


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] != "run":
        sys.exit("usage: dlt_peer.py run <job>")
    run(sys.argv[2])
