"""A real Prometheus, the OpenLineage schemas and a real browser look at one busy project."""

import json
import os
import shutil
import sqlite3
import subprocess
import time
import urllib.parse
import urllib.request
from contextlib import contextmanager

import pytest
import yaml
from checkout import ROOT, freshet_in
from jsonschema import Draft202012Validator
from playwright.sync_api import expect, sync_playwright
from referencing import Registry, Resource
from servers import free_port, serving

SCHEMAS = ROOT.parent / "shared" / "openlineage"
MARKUP = "<img src=x onerror=alert(1)>"
TOKEN = "0123456789abcdef"


class Shop:
    """Jobs that are well, failing, stuck and paused."""

    def __init__(self, root):
        self.root = root
        self.environment = {"OPENLINEAGE_URL": (root / "events.jsonl").as_uri()}
        merge = 'write_disposition = "merge"\nprimary_key = "id"'
        self.job("orders", "watch = true", f'{merge}\non_bad_file = "skip"')
        self.job("customers", 'cron = "0 * * * *"\nretries = 0')
        self.job("invoices", 'every = "1d"\nexpect_every = "2d"')
        self.job("products", 'cron = "30 2 * * *"\ntimezone = "Europe/Berlin"')
        parts = 'exclude = ["_dlt_id", "_dlt_parent_id", "_dlt_root_id", "_dlt_list_idx"]'
        self.job("sales", 'after = "invoices"', parts, "lake/shop/orders__items", "*.parquet")
        for day in range(12):
            self.land("orders", f"{day:02}.jsonl", orders(day))
            self.land("customers", f"{day:02}.jsonl", [{"id": day}])
            for job in ("orders", "customers", "products"):
                self.call("run", job)
        self.land("customers", f"{MARKUP}.csv", "id,name\n1,a,b\n")
        self.land("orders", f"{MARKUP}.jsonl", "{\n")
        self.land("orders", "12.jsonl", [{"id": 0, MARKUP: 1}])
        self.land("invoices", "1.jsonl", [{"id": 1}])
        for job in ("orders", "customers", "invoices", "sales"):
            self.call("run", job)
        self.call("pause", "products")
        self.jam()

    def job(self, name, trigger, keys="", source=None, glob="*"):
        for folder in ("jobs", f"landing/{name}"):
            (self.root / folder).mkdir(parents=True, exist_ok=True)
        (self.root / "jobs" / f"{name}.toml").write_text(
            f'source = {{ type = "filesystem", url = "{source or f"landing/{name}"}" }}\n'
            'destination = { url = "lake", dataset = "shop" }\n'
            f'[trigger]\n{trigger}\n[resources.{name}]\nglob = "{glob}"\n{keys}'
        )

    def land(self, job, name, content):
        lines = content if isinstance(content, str) else [json.dumps(r) + "\n" for r in content]
        (self.root / "landing" / job / name).write_text("".join(lines))

    def call(self, *arguments, **variables):
        command = freshet_in(self.root, *arguments)
        subprocess.run(command, env=self.environment | variables, capture_output=True, check=False)

    def jam(self):
        """Leaves `invoices` a package that cannot be loaded until `unjam`."""
        self.land("invoices", f"{time.time_ns()}.jsonl", [{"id": 2}])
        self.call("run", "invoices", FRESHET_FAILPOINT="mirrored")
        (self.root / "lake/shop/invoices").rename(self.root / "away")
        self.call("run", "invoices")

    def unjam(self):
        (self.root / "away").rename(self.root / "lake/shop/invoices")

    @contextmanager
    def daemon(self, **variables):
        port = free_port()
        command = freshet_in(self.root, "daemon", f"--listen=127.0.0.1:{port}")
        with serving(command, port, self.environment | variables):
            yield f"127.0.0.1:{port}"


def orders(day):
    def order(id):
        items = [{"sku": f"A{id % 50}", "Quantity": n + 1} for n in range(id % 3)]
        more = {"coupon": "SPRING"} if day > 6 else {}
        return {"id": id, "customer": {"id": id % 97}, "total": id / 4, "items": items, **more}

    return [order(day * 900 + n) for n in range(1000 + 4000 * (day * 7 % 5))]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return Shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(viewport={"width": 1280, "height": 720}), []
    expect.set_options(timeout=30_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda box: box.accept() if box.type == "confirm" else faults.append(box))
    page.on("request", lambda r: "//127.0.0.1:" in r.url or faults.append(r.url))
    page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
    yield page
    page.close()
    assert faults == []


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


def look(page, name, *words):
    """`SCREENSHOTS=folder` keeps a picture of each view."""
    for word in words:
        expect(page.locator("main")).to_contain_text(word)
    assert page.locator("main img").count() == 0
    for size, scheme in [((375, 700), "dark"), ((1280, 720), "dark"), ((1280, 720), "light")]:
        page.set_viewport_size({"width": size[0], "height": size[1]})
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate("document.documentElement.scrollWidth") <= size[0]
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{size[0]}-{scheme}.png", full_page=True)


def test_each_view_has_a_url_fits_a_phone_and_shows_markup_as_text(shop, page):
    def follow(name):
        page.get_by_role("link", name=name).first.click()
        page.reload()

    with shop.daemon() as address:
        page.goto(f"http://{address}")
        look(page, "jobs", "failing", "stuck", "paused", "When a file lands")
        follow("customers")
        look(page, "job", f"{MARKUP}.csv, line 2", "Nothing was loaded")
        follow("Failed")
        look(page, "failed-run", MARKUP, "Timeline")
        page.goto(f"http://{address}/#/runs?job=orders&status=loaded")
        look(page, "runs", "Loaded")
        page.get_by_role("link", name="Loaded").filter(has_text="2 tables").nth(5).click()
        look(page, "run", "commit orders__items", "+ coupon", "updated")
        page.get_by_role("link", name="orders", exact=True).last.click()
        look(page, "table", "Schema history", "customer.id", MARKUP)
        follow("Tables")
        look(page, "tables", "shop.orders__items")
        follow("Lineage")
        look(page, "lineage", "sales", "source in landing")
        follow("Attention")
        look(page, "attention", f"{MARKUP}.jsonl", "Abort")


def test_its_buttons_work_by_keyboard_and_with_a_token(shop, page):
    def press(name):
        page.get_by_role("button", name=name).focus()
        page.keyboard.press("Enter")

    with shop.daemon(FRESHET_API_TOKEN=TOKEN) as address:
        page.goto(f"http://{address}")
        page.get_by_label("API token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("tbody tr")).to_have_count(5)
        page.locator("main").press("/")
        page.keyboard.type("prod", delay=30)
        expect(page.locator("tbody tr")).to_have_count(1)
        press("Resume products")
        expect(page.get_by_role("button", name="Pause products")).to_be_focused()

        shop.land("products", "1.jsonl", [{"id": 1}])
        page.goto(f"http://{address}/#/jobs/products")
        expect(page.locator("h1")).to_contain_text("products")
        press("Run products")
        expect(page.locator("main")).to_contain_text("Loaded 1 row")

        page.goto(f"http://{address}/#/attention")
        press("Retry invoices")
        expect(page.locator("output")).to_contain_text("dropped")
        for action, answer in [("Retry", "Loaded package 2"), ("Abort", "Aborted package 3")]:
            shop.unjam()
            press(f"{action} invoices")
            expect(page.locator("output")).to_contain_text(answer)
            expect(page.locator("main")).to_contain_text("No package is pending")
            shop.jam()


def test_it_pages_through_500_jobs_and_100_000_runs(shop, page):
    for number in range(495):
        shop.job(f"job{number:03}", 'every = "1w"')
    with sqlite3.connect(shop.root / "state/freshet.db") as state:
        state.execute("""
            WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n LIMIT 100000)
            INSERT INTO runs SELECT NULL, printf('job%03d', i % 495), i, status, seconds, rows, i,
                json_set(report, '$.run_id', '' || i, '$.job', printf('job%03d', i % 495))
            FROM n, runs WHERE id = 1""")
    with shop.daemon() as address:
        views = {"jobs": 50, "jobs?from=450": 50, "jobs/job007": 20, "runs?before=500": 50}
        for view, rows in views.items():
            page.goto("about:blank")
            started = time.perf_counter()
            page.goto(f"http://{address}/#/{view}")
            expect(page.locator("tbody tr")).to_have_count(rows)
            print(f"{view}: {time.perf_counter() - started:.2f} s")
