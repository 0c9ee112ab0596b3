"""A real Prometheus and the OpenLineage schemas look at one busy project."""

import json
import shutil
import subprocess
import time
import urllib.parse
import urllib.request

import pytest
import yaml
from checkout import ROOT
from jsonschema import Draft202012Validator
from referencing import Registry, Resource
from servers import free_port, serving
from shop import Shop

SCHEMAS = ROOT.parent / "shared" / "openlineage"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return Shop(tmp_path_factory.mktemp("shop"))


@pytest.mark.skipif(not SCHEMAS.exists(), reason="needs OpenLineage's schemas in ../shared")
def test_every_event_is_valid_openlineage(shop):
    schemas = [json.loads(file.read_text()) for file in SCHEMAS.glob("*.json")]
    registry = Registry().with_resources((s["$id"], Resource.from_contents(s)) for s in schemas)

    def validate(part):
        if url := part.get("schemaURL") or part.get("_schemaURL"):
            checker = Draft202012Validator.FORMAT_CHECKER
            Draft202012Validator({"$ref": url}, registry=registry, format_checker=checker).validate(
                part
            )
            seen.add(url.rsplit("/")[-1])
        return part

    seen, parent = set(), "airflow/dag.task/01900000-0000-7000-8000-000000000000"
    shop.call("run", "orders", OPENLINEAGE_PARENT_ID=parent)
    for line in (shop.root / "events.jsonl").read_text().splitlines():
        json.loads(line, object_hook=validate)
    assert len(seen) == 14


def test_the_alert_rules_fire_when_they_should():
    subprocess.run(["promtool", "test", "rules", ROOT / "tests/peers/alerts_test.yml"], check=True)


def test_every_query_of_the_grafana_dashboard_finds_data_in_prometheus(shop, tmp_path):
    panels = json.loads((ROOT / "deploy/grafana/freshet.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    queries.append("freshet_since_success_seconds < freshet_expect_every_seconds")
    queries.append('ALERTS{alertname=~"FreshetJobFailing|FreshetPackagePending"}')
    settings = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
    shutil.copy(ROOT / "deploy/prometheus/alerts.yml", tmp_path)
    port = free_port()

    def finds(query):
        for name, value in {"$job": ".+", "$__rate_interval": "1m", "$__range": "1m"}.items():
            query = query.replace(name, value)
        url = f"http://127.0.0.1:{port}/api/v1/query?query={urllib.parse.quote(query)}"
        try:
            found = json.load(urllib.request.urlopen(url))["data"]["result"]
        except OSError:
            return False
        return any(series["value"][1] != "NaN" for series in found)

    with shop.daemon() as address:
        scrape = {"scrape_interval": "1s", "static_configs": [{"targets": [address]}]}
        settings["scrape_configs"][0] |= scrape
        (tmp_path / "config").write_text(
            json.dumps(settings | {"global": {"evaluation_interval": "1s"}})
        )
        command = ["prometheus", f"--config.file={tmp_path}/config", "--log.level=error"]
        command += [f"--storage.tsdb.path={tmp_path}", f"--web.listen-address=127.0.0.1:{port}"]
        with serving(command, port, {}):
            for _ in range(60):
                urllib.request.urlopen(f"http://{address}/api/jobs/orders/run", b"")
                if not (queries := [query for query in queries if not finds(query)]):
                    break
                time.sleep(1)
            assert queries == []
        text = urllib.request.urlopen(f"http://{address}/metrics").read()
    subprocess.run(["promtool", "check", "metrics"], input=text, check=True)
