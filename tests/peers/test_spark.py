"""A real Spark cluster of two executors loads into a real S3 server."""

import json
import os
import subprocess
import sys

import pyarrow as pa
import servers
from deltalake import DeltaTable, QueryBuilder

# Stands in for freshet on the executors. Once, it dies after its upload and takes its executor along.
ASSASSIN = """
import os, subprocess, sys
from pathlib import Path
command, mark = [os.environ["FRESHET"], *sys.argv[1:]], Path(__file__).with_name("killed")
if mark.exists() or sys.argv[-3] != "2":
    os.execv(command[0], command)
mark.touch()
subprocess.run(command, env=os.environ | {"FRESHET_FAILPOINT": "shard_uploaded"})
process = os.getppid()
while b"CoarseGrainedExecutorBackend" not in Path(f"/proc/{process}/cmdline").read_bytes():
    process = int(Path(f"/proc/{process}/stat").read_text().rsplit(")")[-1].split()[1])
os.kill(process, 9)
mark.write_text("an executor")
sys.exit(1)
"""


def orders(ids, total):
    items = lambda n: [{"sku": f"s{k}", "tags": ["a"] * k} for k in range(n % 4)]
    return [{"id": n, "total": total(n), "to": {"town": f"t{n}"}, "items": items(n)} for n in ids]


def test_a_cluster_that_loses_an_executor_gives_the_tables_of_a_local_run(project):
    assassin = project.root / "assassin"
    assassin.write_text(f"#!{sys.executable}{ASSASSIN}")
    assassin.chmod(0o755)
    with servers.minio() as endpoint, servers.spark() as (submit, settings):

        def run(name, top, keys):
            (project.root / "jobs" / f"{name}.toml").write_text(
                f"{top}\n[source]\ntype = 'filesystem'\nurl = 'landing'\n"
                f"[destination]\nurl = 's3://tests'\ndataset = '{name}'\nendpoint = '{endpoint}'\n"
                f"credentials = {{ type = 'access_key', access_key_id = '{servers.ACCOUNT}',"
                " secret_access_key = '${KEY}' }\n"
                f"[resources.rows]\nglob = '*'\nprimary_key = 'id'\n{keys}"
            )
            command = project.command("run", name, "--json")
            variables = os.environ | settings | {"KEY": servers.KEY}
            done = subprocess.run(command, env=variables, capture_output=True, check=False)
            assert done.returncode == 0, done.stderr.decode()
            return [step["stage"] for step in json.loads(done.stdout)["steps"]]

        def tables(name):
            options = {"endpoint": endpoint, "allow_http": "true", "region": "us-east-1"}
            options |= {"access_key_id": servers.ACCOUNT, "secret_access_key": servers.KEY}
            query = QueryBuilder()
            for alias, table in (("r", "rows"), ("i", "rows__items"), ("t", "rows__items__tags")):
                query.register(alias, DeltaTable(f"s3://tests/{name}/{table}", None, options))
            joined = "SELECT id, total, to__town, sku, value FROM r"
            joined += " FULL JOIN i ON i._dlt_parent_id = r._dlt_id"
            joined += " FULL JOIN t ON t._dlt_parent_id = i._dlt_id ORDER BY 1, 4"
            return pa.table(query.execute(joined).read_all())

        spark = f"engine = 'spark'\nspark.shards = 4\nspark.submit = {json.dumps(submit)}"
        # Only the last shard knows that `total` is a double.
        project.land(orders(range(4000), lambda n: n if n < 3999 else 0.5))
        first = (f"{spark}\nspark.binary = '{assassin}'", "write_disposition = 'merge'")
        assert "workers" in run("cluster", *first)
        assert (project.root / "killed").read_text() == "an executor"
        run("local", "", first[1])
        assert tables("cluster") == tables("local")

        project.land(orders([*range(3000, 5000), *range(3500, 4500)], lambda n: -n))
        project.land(orders(range(3900, 4100), lambda n: 7))
        run("cluster", spark, first[1])
        run("local", "", first[1])
        assert tables("cluster") == tables("local")
        assert len(set(tables("cluster")["id"].to_pylist())) == 5000
