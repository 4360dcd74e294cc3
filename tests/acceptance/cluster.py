#!/usr/bin/env python3
"""Starts a scheduler and two executors on 127.0.0.1, builds on them, kills them, and plays other checks through them.

The binary must have the `cluster` feature.
"""

import argparse
import contextlib
import json
import os
import queue
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
from check import Mismatch, bag, expect, rows_of
from engines import Refused, RippleRun

LINES = 300_000
SOURCES = {
    "src.line": f"""SELECT range AS id, range % 1009 AS product, range % 97 AS customer,
                        (hash(range) % 100000)::DOUBLE * 10 ** (range % 17 - 8) AS quantity FROM range({LINES})""",
    "src.product": "SELECT range AS product, 1 / (range + 3) AS price FROM range(1000)",
}
JOIN = [
    {"trickle": "src.line"},
    {"join": "src.product", "on": "product", "how": "left"},
    {"select": "id, product, quantity * price AS revenue"},
]
METRICS = {"total": "sum(revenue)", "spread": "stddev(revenue)", "top": "max(revenue)"}
RUNNING = [
    {"trickle": "src.line"},
    {"along": "id"},
    {"accumulate": {"so_far": "sum(quantity)", "smooth": "ema(quantity, 0.3)"}, "by": "customer"},
]
RIPPLES = {
    "priced": {"steps": [*JOIN, {"merge": "priced", "pk": "id"}]},
    "totals": {"steps": [*JOIN, {"aggregate": METRICS, "by": "product"}, {"merge": "totals"}]},
    "running": {"steps": [*RUNNING, {"append": "running", "pk": "id"}]},
}


class Server:
    """A scheduler or executor process, and the lines that it prints."""

    def __init__(self, binary: str, folder: str, *args: str) -> None:
        command, variables = [binary, "cluster", *args], os.environ | {"TMPDIR": folder}
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=variables)
        self.lines: queue.Queue[str] = queue.Queue()
        threading.Thread(target=lambda: [*map(self.lines.put, self.process.stderr or [])], daemon=True).start()

    def wait_for(self, pattern: str) -> re.Match[str]:
        line = ""
        with contextlib.suppress(queue.Empty):
            while True:
                if found := re.search(pattern, line := self.lines.get(timeout=120)):
                    return found
        raise Mismatch(f"a server never printed {pattern!r}; its last line was {line!r}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Cluster:
    """A scheduler on a free port, and its executors."""

    def __init__(self, binary: str, held: contextlib.ExitStack, executors: int) -> None:
        self.binary, self.held, self.folder = binary, held, held.enter_context(tempfile.TemporaryDirectory())
        self.scheduler = self.start("scheduler", "--bind", "127.0.0.1:0", "--executor-timeout", "8s")
        self.url = self.scheduler.wait_for(r"http://\S+")[0]
        self.executors = [self.start("executor", "--scheduler", self.url, "--threads", "1") for _ in range(executors)]
        for executor in self.executors:
            executor.wait_for("working for")

    def start(self, *args: str) -> Server:
        server = Server(self.binary, self.folder, *args)
        self.held.callback(server.kill)
        return server


@contextlib.contextmanager
def cluster(binary: str, executors: int = 2) -> Iterator[Cluster]:
    with contextlib.ExitStack() as held:
        yield Cluster(binary, held, executors)


def load(engine: RippleRun, table: str, sql: str, mode: str) -> None:
    file = engine.folder / "rows.parquet"
    duckdb.execute(f"COPY ({sql}) TO '{file}'")
    engine.load(table, file, mode, {"pk": "id" if table == "src.line" else "product"})


def prepared(engine: RippleRun, *ripples: str) -> RippleRun:
    """Defines `ripples`, or all of `RIPPLES`, and loads their sources."""
    engine.define(SOURCES, {name: RIPPLES[name] for name in ripples or RIPPLES})
    for table, sql in SOURCES.items():
        load(engine, table, sql, "merge")
    return engine


def expect_same(engine: RippleRun, local: RippleRun, name: str) -> None:
    """Requires exactly the rows of a local build. Floats are compared by `repr`, so every bit counts."""
    expect(bag(rows_of(engine.read(name))) == bag(rows_of(local.read(name))), f"{name} differs from a local build")


def expect_delegated(report: dict[str, Any]) -> None:
    """Requires that every table was built on the cluster."""
    expect(all(table["placement"]["on"] == "cluster" for table in report.values()), f"built here: {report}")


def start_run(engine: RippleRun, url: str) -> subprocess.Popen[str]:
    command = engine.command("run", engine.pond, "--cluster", url, "--json")
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def refusal(engine: RippleRun, url: str) -> Refused:
    """The error of a run that must fail."""
    try:
        engine.run("--cluster", url)
    except Refused as error:
        return error
    raise Mismatch("the run succeeded")


def builds_equal_local_ones_and_go_on_locally(engine: RippleRun, local: RippleRun) -> None:
    with cluster(engine.binary) as servers:
        expect_delegated(prepared(engine).run("--cluster", servers.url))
        for executor in servers.executors:
            executor.wait_for("a task of stage")
    for name in RIPPLES:
        expect_same(engine, local, name)
    # The cluster is gone, and is not needed.
    load(engine, "src.line", f"SELECT {LINES} AS id, 7 AS product, 3 AS customer, 1e30 AS quantity", "upsert")
    load(engine, "src.product", "SELECT 1003 AS product, 0.1::DOUBLE AS price", "upsert")
    report = engine.run("--cluster", servers.url)
    is_small = all(table["strategy"] == "incremental" and table["bytes_read"] < 500_000 for table in report.values())
    expect(is_small and report["running"]["added"] == 1, f"the next run: {report}")
    engine.call("verify", engine.pond)


def losing_an_executor_loses_nothing(engine: RippleRun, local: RippleRun) -> None:
    with cluster(engine.binary) as servers:
        run = start_run(prepared(engine, "totals"), servers.url)
        # By now it holds rows of the sources that the other executor has yet to fetch.
        servers.executors[0].wait_for("stage 3 of 4")
        servers.executors[0].kill()
        expect(run.poll() is None, "the build ended before the executor did")
        out, err = run.communicate(timeout=300)
    expect(run.returncode == 0, f"the run failed: {err}")
    expect_delegated({"totals": json.loads(out)["ponds"][0]["tables"][0]})
    expect_same(engine, local, "totals")
    load(engine, "src.line", "SELECT range * 601 AS id FROM range(400)", "delete")
    expect(engine.run()["totals"]["strategy"] == "incremental", "the state was not kept")
    engine.call("verify", engine.pond)


def losing_the_scheduler_commits_nothing(engine: RippleRun, local: RippleRun) -> None:
    with cluster(engine.binary) as servers:
        run = start_run(prepared(engine, "totals"), servers.url)
        servers.executors[0].wait_for("stage 3 of 4")
        servers.scheduler.kill()
        _, err = run.communicate(timeout=120)
        expect(run.returncode == 1 and "error[storage]" in err and "scheduler was lost" in err, f"it said: {err}")
        expect(engine.name not in engine.call("ls"), "the run left a table")
        # The executors wait for it to come back.
        servers.start("scheduler", "--bind", servers.url.removeprefix("http://")).wait_for("listening")
        expect_delegated(engine.run("--cluster", servers.url))
    expect_same(engine, local, "totals")


def failures_say_what_to_do(engine: RippleRun, _: RippleRun) -> None:
    load(engine, "src.product", "SELECT 1 AS product, 'free' AS price", "merge")
    engine.define(["src.product"], {"bad": {"query": "SELECT price::INTEGER AS n FROM src.product"}})
    with cluster(engine.binary, executors=1) as servers:
        error = refusal(engine, servers.url)
        expect(error.kind == "query" and "free" in str(error), f"an executor's error came back as {error}")
    expect("cannot reach a scheduler" in str(error := refusal(engine, servers.url)), str(error))
    with cluster(engine.binary, executors=0) as servers:
        expect("has no executor" in str(error := refusal(engine, servers.url)), str(error))


def play_through(binary: str, scripts: list[str]) -> int:
    """Runs other checks with each full build sent to a cluster, and returns how many failed."""
    with cluster(binary) as servers:
        failed = 0
        for script, *args in map(str.split, scripts):
            command = [sys.executable, Path(__file__).with_name(script), binary, *args]
            failed += subprocess.call(command, env=os.environ | {"RIPPLE_CLUSTER": servers.url}) != 0
        for executor in servers.executors if scripts else []:
            executor.wait_for("a task of stage")
        return failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", help="the path of ripple-run")
    parser.add_argument("scripts", nargs="*", help="other checks and their arguments, such as 'check.py cases'")
    args = parser.parse_args()
    checks = [
        builds_equal_local_ones_and_go_on_locally,
        losing_an_executor_loses_nothing,
        losing_the_scheduler_commits_nothing,
        failures_say_what_to_do,
    ]
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        local = prepared(RippleRun(args.engine, Path(folder) / "local"))
        local.run()
        for check in checks:
            try:
                check(RippleRun(args.engine, Path(folder) / check.__name__), local)
            except (Mismatch, Refused) as error:
                failed += 1
                print(f"FAIL {check.__name__}: {error}", flush=True)
    print(f"{len(checks) - failed} passed, {failed} failed", flush=True)
    return 1 if failed + play_through(args.engine, args.scripts) else 0


if __name__ == "__main__":
    sys.exit(main())
