"""Every example in README.md and docs/ runs, or is listed here with the reason why it cannot."""

import json
import os
import re
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path

import manual
import pytest
from checkout import ROOT
from delta_tables import tables
from deltalake import DeltaTable
from manual import BLOCKS, FENCE, PAGES, Reader

# Lines of sh blocks, by how they start. They are linted, and the files and freshet commands in them checked.
COMMANDS_NOT_RUN = {
    r"cargo install|pip wheel": "tests/install runs it",
    r"cargo test(?! a_real)": ".ci/run runs it",
    r"cargo build --release": "it is slow; tests/install builds the crate unoptimised, outside CI",
    r"sudo |journalctl ": "it changes or needs a host with systemd; test_deploy.py checks the unit",
    r"docker compose |export FRESHET_": "it needs Docker; test_deploy.py checks the files",
    r"kubectl ": "it needs a cluster; test_deploy.py checks the manifests and runs the pod's command",
    r"az login|FRESHET_LAKEHOUSE=": "it needs a Fabric tenant; tests/fabric.rs has a stand-in",
}
# Blocks in other languages, by their page and a text in them. Python is compiled.
BLOCKS_NOT_RUN = {
    ("architecture", "recover ──►"): "it is a diagram",
    ("deploy", "ReadWritePaths"): "it needs a host with systemd",
    ("fabric", "/lakehouse/default"): "it needs a Fabric notebook; tests/fabric.rs has a stand-in",
    ("fabric", "notebookutils"): "it needs a Fabric notebook",
    ("scale-out", "freshet_spark"): "it needs a Spark session; benches/spark_peer.py calls it",
}
# Those of cargo, of Singer taps and of benches/.
OTHER_OPTIONS = {
    "--no-default-features",
    "--discover",
    "--tools",
    "--runs",
    "--scale",
    "--no-deps",
    "--open",
}
(DLT_PIPELINE,) = (block for block in BLOCKS if (block.page, block.language) == ("dlt", "python"))


def each(*languages):
    chosen = [block for block in BLOCKS if block.language in languages]
    return pytest.mark.parametrize("block", chosen, ids=str)


@pytest.fixture(scope="module")
def world(tmp_path_factory, postgres_server):
    with manual.world(tmp_path_factory.mktemp("world"), postgres_server[0]) as world:
        yield world


@pytest.fixture
def reader(world, tmp_path, block):
    return Reader(world, tmp_path, block.page)


@each("toml")
def test_a_job_file_loads_rows(reader, block):
    if block.file == "freshet.toml":
        # Any command reads all of it, and the page's jobs use it.
        reader.run("freshet check")
        return
    if "@onelake." in block.text:
        job, _ = reader.save(block, reader.at_empty_tenant)
        assert "sees no workspace named `Sales`" in reader.run(f"freshet check {job}", status=1)
    job, keys = reader.save(block)
    if keys["source"] in ({"type": "query"}, {"type": "lineage"}):
        reader.run("freshet run shop")

    report = json.loads(reader.run(f"freshet run {job} --json"))
    assert (report["status"], report["warnings"]) == ("loaded", [])
    assert {table["name"] for table in report["tables"]} >= set(keys.get("resources", []))
    listed = map(json.loads, reader.run("freshet query 'SHOW TABLES' --json").splitlines())
    datasets = {table["url"]: table["dataset"] for table in listed}
    for table in report["tables"]:
        count = f"SELECT count(*) AS n FROM {datasets[table['url']]}.{table['name']}"
        assert json.loads(reader.run(f"freshet query '{count}' --json"))["n"] == table["rows"] > 0


def leave_a_package_pending(reader):
    """Another writer constrains a table between the seal and the commit, and later relents."""
    reader.run("freshet run shop")
    order = {"id": 4, "total": 28, "items": [{"sku": "oar", "quantity": 1}]}
    (reader.root / "jobs/sample/orders-2.jsonl").write_text(f"{json.dumps(order)}\n")
    reader.run("FRESHET_FAILPOINT=child_committed freshet run shop", status=137)
    orders = DeltaTable(reader.root / "lake/shop/orders")
    orders.alter.add_constraint({"positive": "total > 0"})
    reader.run("freshet run shop", status=1)
    orders.alter.drop_constraint("positive")


def run_the_dlt_pipeline(reader):
    reader.run(f"python -c {shlex.quote(reader.on_loopback(DLT_PIPELINE.text))}")


# What has happened before a page's commands.
SCENES = {
    "dlt": run_the_dlt_pipeline,
    "recovery": leave_a_package_pending,
    "sql": lambda reader: reader.run("freshet run shop"),
}


def masked(output):
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\dZ|(?<= in )[\d.]+s", "TIME", output).strip()


@each("sh", "console")
def test_commands_do_what_the_page_shows(reader, block):
    SCENES.get(block.page, lambda _: None)(reader)
    for command, shown in block.commands():
        command = command.replace("cargo run --", "freshet")
        if any(re.match(start, command) for start in COMMANDS_NOT_RUN):
            check_without_running(command)
            continue
        assert command.startswith("freshet ") and "://" not in command, "list it with a reason"
        printed = reader.run(command)
        assert shown is None or masked(printed) == masked(shown), printed


def check_without_running(command):
    shellcheck = [Path(sys.executable).with_name("shellcheck"), "-Swarning", "-eSC2155", "-sbash"]
    subprocess.run([*shellcheck, "-"], input=command, text=True, check=True)
    for path in re.findall(r"deploy/\S+", command):
        assert (ROOT / path).exists()
    for call in re.findall(r"(?:-u freshet|exec freshet|--) (freshet .*)", command):
        check_arguments(call)
    for name in re.findall(r"cargo test (\w+)", command):
        assert any(f"fn {name}" in file.read_text() for file in ROOT.glob("tests/*.rs"))


def test_the_dlt_pipeline_and_its_job_give_the_same_tables(world, tmp_path_factory):
    theirs, ours = (Reader(world, tmp_path_factory.mktemp("dlt"), "dlt") for _ in range(2))
    run_the_dlt_pipeline(theirs)
    ours.run("freshet run tracker")
    assert tables(ours.root / "lake/tracker") == tables(theirs.root / "lake/tracker") != {}


def test_every_other_block_is_listed():
    assert sum(page.read_text().count("```") for page in PAGES) == 2 * len(BLOCKS)
    for block in BLOCKS:
        if block.language in ("toml", "sh", "console") or block == DLT_PIPELINE:
            continue
        assert any(page == block.page and text in block.text for page, text in BLOCKS_NOT_RUN)
        if block.language == "python":
            compile(re.sub(r"(?m)^!.*", "", block.text), str(block), "exec")
            for call in re.findall(r"(?m)^!\S*(freshet .*)", block.text):
                check_arguments(call)


@cache
def help_for(*arguments):
    """The parser takes each argument in turn, so it refuses a wrong one before it comes to --help."""
    return subprocess.check_output([os.environ["FRESHET"], *arguments, "--help"], text=True)


def check_arguments(call):
    call = re.sub(r"[][]|\.\.\.", "", call).replace("SHELL", "bash")
    help_for(*shlex.split(call, comments=True)[1:])


def options_of(*command):
    """And those of the commands below it."""
    text = help_for(*command)
    below = re.findall(r"(?m)^  (?!help)(\w\S*)", text.partition("Commands:")[2])
    return set(re.findall(r"--[\w-]+", text)).union(*(options_of(*command, n) for n in below))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_options_in_the_text_exist(page):
    known = options_of() | OTHER_OPTIONS
    for span in re.findall(r"`([^`]+)`", FENCE.sub("", page.read_text())):
        if span.startswith("freshet "):
            check_arguments(span)
        elif span.startswith("--"):
            assert set(re.findall(r"--[\w-]+", span)) <= known


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", target.read_text()).lower())
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_every_key_of_a_job_file_is_in_the_docs():
    keys = set()
    schema = subprocess.check_output([os.environ["FRESHET"], "json-schema"])
    json.loads(schema, object_hook=lambda node: keys.update(node.get("properties") or []) or node)
    words = set(re.findall(r"\w+", "".join(page.read_text() for page in PAGES)))
    assert len(keys) > 100 and keys - words == set()
