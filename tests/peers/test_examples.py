"""The example jobs run as they are."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import servers
from checkout import ROOT, freshet_in
from deltalake import DeltaTable
from jsonschema import Draft7Validator
from manual import BLOCKS


def test_each_example_loads_its_rows(tmp_path):
    jobs, port = tmp_path / "jobs", servers.free_port()
    shutil.copytree(ROOT / "jobs", jobs)
    (jobs / "api.toml").write_text((jobs / "api.toml").read_text().replace("8321", str(port)))
    serve = f"{sys.executable} -m http.server {port} --bind 127.0.0.1 --directory {jobs}/sample/api"
    with servers.serving(serve.split(), port, {}):
        for job in sorted(jobs.glob("*.toml")) * 2:
            subprocess.run(freshet_in(tmp_path, "run", job.stem), check=True)
        subprocess.run(freshet_in(tmp_path, "check"), check=True)

    def count(table):
        return DeltaTable(tmp_path / "lake" / table).count()

    tables = ["support/tickets", "support/replies", "warehouse/depots", "warehouse/stock"]
    assert [count(table) for table in [*tables, "plant/readings"]] == [2, 2, 2, 2, 10]
    assert count("silver/orders") == count("shop/orders")
    assert (tmp_path / "lake/export/totals.csv").read_text().startswith("orders,total\n3,")


def test_the_schema_that_init_points_editors_to_takes_every_job_in_the_docs(tmp_path):
    subprocess.run([os.environ["FRESHET"], "init", tmp_path], check=True)
    directive, path = (tmp_path / "jobs/shop.toml").read_text().split()[:2]
    assert directive == "#:schema"
    schema = json.loads((tmp_path / "jobs" / path).read_text())
    Draft7Validator.check_schema(schema)
    texts = [job.read_text() for job in ROOT.glob("jobs/*.toml")]
    texts += [block.text for block in BLOCKS if block.language == "toml"]
    jobs = [job for job in map(tomllib.loads, texts) if {"source", "resources"} & job.keys()]
    assert len(jobs) > 15
    validator, rest = Draft7Validator(schema), {"source": "shared", "destination": "shared"}
    for job in jobs:
        validator.validate(rest | job)
    assert not validator.is_valid(rest | {"resources": {"rows": {"primary_keys": "id"}}})
    assert not validator.is_valid(rest | {"source": {"type": "delta", "url": "a", "command": []}})


def test_bash_completes_commands_and_options():
    script = 'source <("$FRESHET" completions bash); COMP_WORDS=(freshet run --dr); COMP_CWORD=2'
    script += '; _freshet freshet --dr run; echo "${COMPREPLY[@]}"'
    assert subprocess.check_output(["bash", "-c", script], text=True) == "--dry-run\n"
