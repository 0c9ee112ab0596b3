"""The order of system calls shows that nothing counts as durable before it is."""

import re
import subprocess
from pathlib import Path

CALLS = "fsync,fdatasync,link,linkat,mkdir,mkdirat,pwrite64"


def calls_of_a_run(project):
    log = project.root / "calls"
    trace = ["strace", "-f", "-y", "-z", "-s", "0", "-o", log, "-e", f"trace={CALLS}"]
    subprocess.run([*trace, *project.command("run", "job")], check=True)
    for name, arguments in re.findall(r"^\d+ +(\w+)\((.*)\) += ", log.read_text(), re.MULTILINE):
        paths = re.findall(r'"(/[^"]*)"', arguments) or re.findall(r"<(/[^>]*)>", arguments)
        yield name, [Path(path) for path in paths]


def test_each_step_is_synced_before_the_one_that_depends_on_it(project):
    project.run("write_disposition = 'merge'\nprimary_key = 'id'\naudit_columns = true")
    lake, decisions = project.root / "lake", []
    for size in (1, 2):
        project.land([{"id": 1, "tags": [size]}, {"id": size + 1}])
        synced, unsynced_folders = set(), set()
        for name, paths in calls_of_a_run(project):
            path = paths[-1]
            if "sync" in name:
                synced.add(path)
                unsynced_folders.discard(path)
            elif name == "pwrite64":
                assert not unsynced_folders, f"{path.name} ran ahead of the destination"
            elif path.is_relative_to(lake):
                assert "mkdir" in name or paths[0] in synced, (
                    f"{path} was named before it was whole"
                )
                if path.suffix == ".json":
                    assert not unsynced_folders, f"{path} ran ahead of its files"
                    decisions.append(path.relative_to(lake / "bronze").parts[0])
                unsynced_folders.add(path.parent)
        assert not unsynced_folders
    assert decisions == ["_freshet", "rows__tags", "rows"] * 2
