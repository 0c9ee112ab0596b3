"""A busy project for observers to look at."""

import json
import subprocess
import time
from contextlib import contextmanager

from checkout import freshet_in
from servers import free_port, serving

MARKUP = "<img src=x onerror=alert(1)>"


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
