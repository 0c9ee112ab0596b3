"""A project with a running daemon, for the benchmarks that need one."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder


def wait_for(is_so: Callable[[], bool], pause: float = 0.001) -> None:
    deadline = time.monotonic() + 300
    while not is_so():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(pause)


class Served:
    def __init__(self, binary: str, root: Path) -> None:
        self.binary, self.root, self.log = binary, root, root / "log"
        (root / "jobs").mkdir(parents=True, exist_ok=True)

    def set_job(self, job: str, trigger: str, keys: str = "") -> None:
        (self.root / "landing" / job).mkdir(parents=True, exist_ok=True)
        (self.root / "jobs" / f"{job}.toml").write_text(
            f"source = {{ type = 'filesystem', url = 'landing/{job}' }}\n"
            "destination = { url = 'lake', dataset = 'bench' }\n"
            f"[trigger]\n{trigger}\n[resources.{job}]\nglob = '**/*.jsonl'\n{keys}"
        )

    def land(self, job: str, name: str, text: str) -> None:
        (self.root / "part").write_text(text)
        (self.root / "part").rename(self.root / "landing" / job / f"{name}.jsonl")

    def start(self) -> None:
        with self.log.open("w") as log:
            command = [self.binary, "-C", str(self.root), "daemon", "--listen", "127.0.0.1:0"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_for(lambda: "ready with" in self.log.read_text())

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        self.process.send_signal(how)
        assert self.process.wait() == 0 or how == signal.SIGKILL

    def ids(self, job: str) -> list[int]:
        table = self.root / "lake" / "bench" / job
        if not DeltaTable.is_deltatable(str(table)):
            return []
        found = QueryBuilder().register("t", DeltaTable(table)).execute("SELECT id FROM t")
        return sorted(pa.table(found.read_all())["id"].to_pylist())

    def usage(self) -> tuple[float, int, int]:
        """Resident megabytes, descriptors and threads."""
        own = Path("/proc", str(self.process.pid))
        resident = int((own / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return resident / 1e6, len(os.listdir(own / "fd")), len(os.listdir(own / "task"))

    def peak_mb(self) -> float:
        status = Path("/proc", str(self.process.pid), "status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024

    def cpu_seconds(self) -> float:
        fields = Path("/proc", str(self.process.pid), "stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def record(id: int) -> str:
    return f'{{"id": {id}}}\n'
