#!/usr/bin/env python3
"""The REST workloads with dlt: `dlt_rest.py WORKLOAD [tuned]`, in a project folder.

Tuned, it fetches children on 16 threads, and hands large pages over as Arrow, past its normaliser.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dlt
from dlt.sources.helpers.rest_client import RESTClient
from dlt.sources.rest_api import rest_api_source


def as_arrow(url: str) -> Iterator[Any]:
    import pyarrow as pa

    for page in RESTClient(url).paginate("rows"):
        rows = pa.Table.from_pylist(page)
        times = rows["updated_at"].cast(pa.timestamp("us", "UTC"))
        yield rows.drop_columns("updated_at").append_column("updated_at", times)


def source(workload: str, url: str, is_tuned: bool) -> Any:
    if workload == "rest-pages" and is_tuned:
        return dlt.resource(as_arrow(url), name="rows")
    child = {"name": "rows", "endpoint": "shops/{resources.shops.id}/rows"}
    resources = {
        "rest-pages": ["rows"],
        "rest-children": ["shops", {**child, "parallelized": is_tuned}],
    }
    return rest_api_source({"client": {"base_url": url}, "resources": resources[workload]})


if __name__ == "__main__":
    is_tuned = "tuned" in sys.argv
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    if is_tuned:
        os.environ |= {"EXTRACT__WORKERS": "16", "EXTRACT__MAX_PARALLEL_ITEMS": "64"}
    lake = dlt.destinations.filesystem(Path("lake").resolve().as_uri())
    pipeline = dlt.pipeline("job", "state", destination=lake, dataset_name="bench")
    pipeline.run(source(sys.argv[1], os.environ["BENCH_URL"], is_tuned), table_format="delta")
