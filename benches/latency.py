#!/usr/bin/env python3
"""Times small appends into a table in a distant store, and counts their requests."""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

from servers import ACCOUNT, KEY, azurite, free_port, minio

DLT = f"""
import json, sys, dlt
keys = dict(aws_access_key_id="{ACCOUNT}", aws_secret_access_key="{KEY}", endpoint_url=sys.argv[1])
store = dlt.destinations.filesystem("s3://tests/dlt", keys | dict(region_name="us-east-1"))
pipeline = dlt.pipeline("job", "state", destination=store, dataset_name="bench")
pipeline.run(map(json.loads, open(sys.argv[2])), table_name="rows", table_format="delta")
"""
DESTINATIONS = {
    "s3": "url = 's3://tests/freshet'\ncredentials = "
    f"{{ type = 'access_key', access_key_id = '{ACCOUNT}', secret_access_key = '{KEY}' }}",
    "azure": f"url = 'abfss://tests@{ACCOUNT}.dfs.core.windows.net/freshet'\n"
    f"credentials = {{ type = 'account_key', account_key = '{KEY}' }}",
}


class Delay:
    """A proxy that holds each request back. A request's depth is one more than that of the
    deepest one answered before it was sent, so the greatest depth counts round trips in sequence."""

    def __init__(self, upstream: str, seconds: float) -> None:
        self.upstream, self.seconds, port = urlsplit(upstream), seconds, free_port()
        self.url = f"http://127.0.0.1:{port}{self.upstream.path}"
        self.requests = self.depth = 0
        loop = asyncio.new_event_loop()
        loop.run_until_complete(asyncio.start_server(self.serve, "127.0.0.1", port))
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def serve(self, client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        server, to_server = await asyncio.open_connection("127.0.0.1", self.upstream.port)
        open_depth = 0

        async def ask() -> None:
            nonlocal open_depth
            while data := await client.read(1 << 20):
                if not open_depth:
                    self.requests, open_depth = self.requests + 1, self.depth + 1
                    await asyncio.sleep(self.seconds)
                to_server.write(data)
            to_server.close()

        async def answer() -> None:
            nonlocal open_depth
            while data := await server.read(1 << 20):
                self.depth, open_depth = max(self.depth, open_depth), 0
                to_client.write(data)
            to_client.close()

        await asyncio.gather(ask(), answer(), return_exceptions=True)


def measure(tool: str, store: str, proxy: Delay, args: argparse.Namespace) -> None:
    loads = []
    with tempfile.TemporaryDirectory() as folder:
        for part in ("jobs", "landing"):
            Path(folder, part).mkdir()
        Path(folder, "jobs", "job.toml").write_text(
            "source = { type = 'filesystem', url = 'landing' }\nresources.rows.glob = '*'\n"
            f"[destination]\ndataset = 'bench'\nendpoint = '{proxy.url}'\n{DESTINATIONS[store]}"
        )
        for load in range(args.loads + 1):
            file = Path(folder, "landing", f"{load}.jsonl")
            file.write_text(
                "".join(json.dumps({"id": id, "load": load}) + "\n" for id in range(100))
            )
            command = (
                [sys.executable, "-c", DLT, proxy.url, str(file)]
                if tool == "dlt"
                else [args.bin, "run", "job"]
            )
            proxy.requests = proxy.depth = 0
            started = time.perf_counter()
            subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
            loads.append((time.perf_counter() - started, proxy.requests, proxy.depth))
    seconds, requests, depths = zip(*loads[1:], strict=True)
    medians = f"{statistics.median(seconds):9.3f}{statistics.median_high(requests):10}"
    print(f"{tool:9}{store:7}{medians}  {' '.join(map(str, depths))}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", default="target/release/freshet", type=os.path.abspath)
    parser.add_argument("--delay-ms", default=30, type=float)
    parser.add_argument("--loads", default=15, type=int, help="after the one that makes the table")
    args = parser.parse_args()
    os.environ |= {"RUNTIME__DLTHUB_TELEMETRY": "false", "AWS_EC2_METADATA_DISABLED": "true"}
    print(f"{'tool':9}{'store':7}{'seconds':>9}{'requests':>10}  round trips in sequence, by load")
    with azurite() as url:
        measure("freshet", "azure", Delay(url, args.delay_ms / 1000), args)
    with minio() as url:
        proxy = Delay(url, args.delay_ms / 1000)
        for tool in ("freshet", "dlt"):
            measure(tool, "s3", proxy, args)


if __name__ == "__main__":
    main()
