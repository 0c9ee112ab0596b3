"""Validates the files in deploy/, and runs the daemon as far as possible as they would."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tomllib
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import yaml
from checkout import ROOT
from servers import free_port, wait_until

TOOLS = Path(sys.executable).parent
UNIT = (ROOT / "deploy/systemd/freshet.service").read_text()
DOCKERFILE = ROOT / "deploy/container/Dockerfile"
MANIFESTS = ROOT / "deploy/kubernetes/freshet.yaml"
TOKEN = "sixteen-or-more-characters"


def output(*command, **settings):
    done = subprocess.run(
        command, env=os.environ | settings, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@contextmanager
def daemon(command, folder, **settings):
    """Yields the process once it is ready, and expects SIGTERM to end it well."""
    log = folder / "log"
    with log.open("w") as file:
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | settings, stderr=file, start_new_session=True
        )
    try:
        wait_until(lambda: "ready with" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield process
        os.killpg(process.pid, signal.SIGTERM)
        assert process.wait(30) == 0, log.read_text()
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def unit_values(key):
    return re.findall(rf"^{key}=(.*)", UNIT, re.MULTILINE)


def system_calls(names):
    calls = set()
    for name in names:
        if name.startswith("@"):
            listed = output("systemd-analyze", "syscall-filter", name)
            calls |= system_calls(re.findall(r"^ +([@\w-]+)$", listed, re.MULTILINE))
        else:
            calls.add(name)
    return calls


def test_the_unit_is_valid_and_hardened(tmp_path):
    unit = tmp_path / "freshet.service"
    unit.write_text(UNIT.replace("/usr/local/bin/freshet", os.environ["FRESHET"]))
    # An unknown key is only a warning.
    assert unit.name not in output("systemd-analyze", "verify", unit)
    output("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_the_units_user_is_made(tmp_path):
    users = ROOT / "deploy/systemd/freshet.sysusers"
    planned = output("systemd-sysusers", "--dry-run", f"--root={tmp_path}", users)
    assert f"Creating user '{unit_values('User')[0]}'" in planned


def test_the_unit_allows_every_call_that_the_daemon_makes(project, tmp_path_factory):
    # In a watched folder, the trace of each event would set off another.
    root, log = project.root, tmp_path_factory.mktemp("strace") / "calls"
    (root / "freshet.toml").write_text(f'daemon.webhook = "http://localhost:{free_port()}/"')
    (root / "jobs/job.toml").write_text(
        'trigger = { watch = true, every = "1h" }\n'
        'source = { type = "filesystem", url = "landing" }\n'
        'destination = { url = "lake", dataset = "bronze" }\n'
        '[resources.rows]\nglob = "*.jsonl"\nafter_load = { move_to = "done" }\n'
        'write_disposition = "merge"\nprimary_key = "id"\n'
    )
    start = unit_values("ExecStart")[0].replace("/usr/local/bin/freshet", os.environ["FRESHET"])
    start = start.replace("/etc/freshet", ".").replace("/var/lib/freshet", "state")
    command = ["strace", "-f", "--interruptible=never", "-o", log, *shlex.split(start)]
    settings = {"FRESHET_LISTEN": "127.0.0.1:0", "NOTIFY_SOCKET": str(root / "notify")}
    with daemon(command, root, **settings) as process:
        for size in (1, 2):
            project.land([{"id": 1, "size": size}])
            wait_until(lambda: not any(root.glob("landing/*.jsonl")))
            os.killpg(process.pid, signal.SIGHUP)
    assert project.rows() == [{"id": 1, "size": 2}]

    trace = log.read_text()
    made = set(re.findall(r"^\d+ +(\w+)\(", trace, re.MULTILINE))
    if os.geteuid() == 0:
        # SQLite calls it only as root.
        made.discard("fchown")
    allowed, denied = (value.lstrip("~").split() for value in unit_values("SystemCallFilter"))
    assert "linkat" in made
    assert made <= system_calls(allowed) - system_calls(denied)
    families = set(re.findall(r"socket(?:pair)?\((\w+)", trace))
    assert families <= set(unit_values("RestrictAddressFamilies")[0].split())
    assert "PROT_WRITE|PROT_EXEC" not in trace


def test_the_dockerfile_passes_its_linter():
    output(TOOLS / "hadolint", DOCKERFILE)


def test_the_image_is_built_from_all_that_the_compiler_needs():
    package = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]
    assert f"FROM rust:{package['rust-version']}-" in DOCKERFILE.read_text()
    sent = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    for source in ROOT.glob("src/**/*.rs"):
        for name in re.findall(r'include_(?:str|bytes)!\("(.*?)"', source.read_text()):
            included = (source.parent / name).resolve()
            assert any(included.is_relative_to(ROOT / path) for path in sent), included


def test_the_compose_file_is_valid(tmp_path):
    command = ["docker-compose", "--file", DOCKERFILE.with_name("compose.yaml"), "config"]
    config = output(*command, FRESHET_API_TOKEN=TOKEN, FRESHET_PROJECT=str(tmp_path))
    build = yaml.safe_load(config)["services"]["freshet"]["build"]
    assert Path(build["context"], build["dockerfile"]) == DOCKERFILE


def test_the_manifests_match_the_kubernetes_schemas():
    said = output(TOOLS / "kubernetes-validate", "--strict", MANIFESTS)
    assert said.count("passed for resource") == 3, said


# Runs the commands of a pod here, and those of an Indexed Job's pods one after another.
KUBECTL = """
import os, subprocess, sys, yaml
freshet, arguments = os.environ["FRESHET"], sys.argv[1:]
if arguments[0] == "exec":
    os.execv(freshet, arguments[arguments.index("--") + 1 :])
elif arguments[0] == "set":
    job = yaml.safe_load(open(arguments[arguments.index("--filename") + 1]))
    (container,) = job["spec"]["template"]["spec"]["containers"]
    container["args"] = [word.replace("$(JOB)", arguments[-1][4:]) for word in container["args"]]
    print(yaml.dump(job))
elif arguments[0] == "create":
    spec = yaml.safe_load(sys.stdin)["spec"]
    for index in range(spec["completions"]):
        words = spec["template"]["spec"]["containers"][0]["args"]
        words = [word.replace("$(JOB_COMPLETION_INDEX)", str(index)) for word in words]
        subprocess.run([freshet, *words], stdout=subprocess.DEVNULL, check=True)
    print("job.batch/workers")
else:
    print("SuccessCriteriaMet Complete")
"""


def test_the_indexed_job_reads_every_shard(project, monkeypatch):
    # The validator wants the name that the server would make.
    named = project.root / "named.yaml"
    named.write_text(MANIFESTS.with_name("workers.yaml").read_text().replace("generateN", "n"))
    assert "passed for resource" in output(TOOLS / "kubernetes-validate", "--strict", named)
    project.run()
    # The last shard finds another type, so the others are read twice.
    project.land([{"id": n, "size": 1 if n < 99 else 1.5} for n in range(100)])
    kubectl = project.root / "kubectl"
    kubectl.write_text(f"#!{sys.executable}{KUBECTL}")
    kubectl.chmod(0o755)
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("PATH", str(project.root), prepend=":")
    assert "Loaded 100 rows" in output(MANIFESTS.with_name("run-shards"), "job", "--shards", "20")
    assert project.ids() == list(range(100))


def publish(folder, version, files):
    """Changes a folder in the steps in which the kubelet changes a ConfigMap's."""
    (folder / version).mkdir()
    for name, text in files.items():
        (folder / version / name).write_text(text)
    (folder / "..data_tmp").symlink_to(version)
    (folder / "..data_tmp").rename(folder / "..data")
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")


def test_the_pod_answers_its_probes_and_follows_its_config_map(project):
    root, address = project.root, f"127.0.0.1:{free_port()}"
    jobs, _, pods = yaml.safe_load_all(MANIFESTS.read_text())
    (container,) = pods["spec"]["template"]["spec"]["containers"]
    publish(root / "jobs", "..1", jobs["data"])
    freshet, settings = os.environ["FRESHET"], {"FRESHET_LISTEN": address}
    with daemon([freshet, *container["args"]], root, FRESHET_API_TOKEN=TOKEN, **settings):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            direct.open(f"http://{address}{container[probe]['httpGet']['path']}").close()
        _, *check = json.loads(re.findall(r"HEALTHCHECK .* CMD (.*)", DOCKERFILE.read_text())[0])
        output(freshet, "-C", root, *check, **settings)

        project.land([{"id": 1}])
        wait_until(lambda: any(root.glob("lake/shop/orders/_delta_log/*.json")))
        edited = {name: text.replace('"shop"', '"other"') for name, text in jobs["data"].items()}
        publish(root / "jobs", "..2", edited)
        wait_until(lambda: any(root.glob("lake/other/orders/_delta_log/*.json")))
