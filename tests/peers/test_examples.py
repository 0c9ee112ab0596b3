"""The example jobs run as they are."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import servers
from deltalake import DeltaTable


def test_each_example_loads_its_rows(tmp_path):
    jobs, port = tmp_path / "jobs", servers.free_port()
    shutil.copytree(Path(__file__).parents[2] / "jobs", jobs)
    (jobs / "api.toml").write_text((jobs / "api.toml").read_text().replace("8321", str(port)))
    serve = f"{sys.executable} -m http.server {port} --bind 127.0.0.1 --directory {jobs}/sample/api"
    with servers.serving(serve.split(), port, {}):
        for job in sorted(jobs.glob("*.toml")) * 2:
            subprocess.run([os.environ["FRESHET"], "-C", tmp_path, "run", job.stem], check=True)
        subprocess.run([os.environ["FRESHET"], "-C", tmp_path, "check"], check=True)

    def count(table):
        return DeltaTable(tmp_path / "lake" / table).count()

    tables = ["support/tickets", "support/replies", "warehouse/depots", "warehouse/stock"]
    assert [count(table) for table in [*tables, "plant/readings"]] == [2, 2, 2, 2, 10]
    assert count("silver/orders") == count("shop/orders")
    assert (tmp_path / "lake/export/totals.csv").read_text().startswith("orders,total\n3,")
