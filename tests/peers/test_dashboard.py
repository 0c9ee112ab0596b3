"""A real browser looks at the dashboard of a busy project."""

import os
import shutil
import sqlite3

import pytest
from playwright.sync_api import expect, sync_playwright
from shop import MARKUP, Shop

TOKEN = "0123456789abcdef"


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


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
        for view, rows, place, words in [
            ("jobs", 50, ".pager", "1–50 of 500"),
            ("jobs?from=450", 50, ".pager", "451–500 of 500"),
            ("jobs/job007", 20, "h1", "job007"),
            # Run 499 comes first, and 499 % 495 is 4.
            ("runs?before=500", 50, "tbody tr", "job004"),
        ]:
            page.goto("about:blank")
            page.goto(f"http://{address}/#/{view}")
            expect(page.locator("tbody tr")).to_have_count(rows)
            expect(page.locator(place).first).to_contain_text(words)
