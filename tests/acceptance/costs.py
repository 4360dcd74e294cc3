#!/usr/bin/env python3
"""Gives everyday queries the same small change at two table sizes, and shows whose cost follows the table."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import duckdb
from engines import POND, Refused, RippleRun

SUITE = Path(__file__).with_name("costs.toml")
ROUNDS = 3
MAX_GROWTH = 3  # for ten times the rows: a scan grows tenfold, and an index hardly at all
FREE_BYTES, FREE_SECONDS = 256 * 1024, 0.02  # growth within these is noise
MAX_BUILD = 20  # times DuckDB's query, which stores no state


T = TypeVar("T")
Toml = dict[str, Any]


@dataclass
class Costs:
    """What one query cost at one size. Times are in seconds, and those of runs are medians."""

    load: float
    build: float
    run: float
    bytes_read: float
    duckdb: float
    recompute_reason: str | None
    wrong_rows: int


def timed(action: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


class Trial:
    """One query at one size. DuckDB holds the sources and judges the result."""

    def __init__(self, suite: Toml, shape: Toml, rows: int, binary: str, folder: str, patience: int) -> None:
        self.shape, self.rows, self.file = shape, rows, Path(folder) / "rows.parquet"
        self.tables = {ref: t for ref, t in suite["tables"].items() if re.search(rf"\b{ref}\b", shape["query"])}
        self.engine = RippleRun(binary, folder, prefix=["timeout", str(patience)])
        self.engine.define(self.tables, {"result": {"query": shape["query"], "p": 1.0}})
        self.con = duckdb.connect()
        self.con.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; CREATE SCHEMA src")
        self.load = 0.0
        for ref, table in self.tables.items():
            self.con.execute(f"CREATE TABLE {ref} AS {table['rows'].format(n=rows)}; COPY {ref} TO '{self.file}'")
            self.load += timed(partial(self.engine.load, ref, self.file, "merge", table))[0]

    def change(self, round_no: int) -> None:
        for ref in self.shape.get("changes", self.tables):
            self.con.execute(f"""
                CREATE OR REPLACE TABLE before AS FROM {ref};
                {self.tables[ref]["change"].format(n=self.rows, r=round_no)};
                COPY (SELECT *, -1::BIGINT AS _duckstring_d FROM (FROM before EXCEPT ALL FROM {ref})
                      UNION ALL SELECT *, 1::BIGINT FROM (FROM {ref} EXCEPT ALL FROM before)) TO '{self.file}'""")
            self.engine.load(ref, self.file, "zset", self.tables[ref])

    def measure(self) -> Costs:
        build, _ = timed(self.engine.run)
        runs = []
        for round_no in range(1, ROUNDS + 1):
            self.change(round_no)
            runs.append(timed(lambda: self.engine.run()["result"]))
        recompute, _ = timed(lambda: self.con.execute(f"CREATE TABLE want AS {self.shape['query']}"))
        self.engine.call("query", f"FROM {POND}.result", "--format", "parquet", "--output", self.file)
        (wrong,) = self.con.sql(f"""SELECT (SELECT count(*) FROM (FROM want EXCEPT ALL FROM '{self.file}'))
                                         + (SELECT count(*) FROM (FROM '{self.file}' EXCEPT ALL FROM want))""").fetchall()[0]
        return Costs(
            load=self.load,
            build=build,
            run=statistics.median(seconds for seconds, _ in runs),
            bytes_read=statistics.median(report["bytes_read"] for _, report in runs),
            recompute_reason=next((report["reason"] for _, report in runs if report["strategy"] == "full"), None),
            duckdb=recompute,
            wrong_rows=wrong,
        )


def verdict(small: Costs, large: Costs) -> str:
    if small.wrong_rows or large.wrong_rows:
        return "WRONG ROWS"
    if large.recompute_reason:
        return f"recomputed: {large.recompute_reason}"
    if large.bytes_read > MAX_GROWTH * max(small.bytes_read, FREE_BYTES):
        return "reads follow the table"
    if large.run > MAX_GROWTH * max(small.run, FREE_SECONDS):
        return "time follows the table"
    return "slow first build" if large.build > MAX_BUILD * max(large.duckdb, 0.1) else "ok"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a release build of ripple-run")
    parser.add_argument("suite", type=Path, nargs="?", default=SUITE, help="tables and shapes; default: costs.toml")
    parser.add_argument("--rows", type=int, default=1_000_000, help="the larger size; the smaller is a tenth")
    parser.add_argument("--shape", action="append", help="default: all")
    parser.add_argument("--patience", type=int, default=30, help="seconds for one command")
    args = parser.parse_args()
    suite = tomllib.loads(args.suite.read_text(encoding="utf-8"))
    names, passed = args.shape or list(suite["shapes"]), 0
    print(f"{'shape':26} KiB read, small    large  run ms   load ms  build ms DuckDB ms")
    for name in names:
        try:
            sizes = []
            for rows in (args.rows // 10, args.rows):
                with tempfile.TemporaryDirectory() as folder:
                    sizes.append(
                        Trial(suite, suite["shapes"][name], rows, args.binary, folder, args.patience).measure()
                    )
        except (Refused, subprocess.TimeoutExpired) as error:
            cause = f"over {args.patience} s" if "exit 124" in str(error) else str(error)[:150]
            print(f"{name:26} at {rows:,} rows: {cause}", flush=True)
            continue
        small, large = sizes
        passed += verdict(small, large) == "ok"
        print(
            f"{name:26} {small.bytes_read / 1024:15,.0f} {large.bytes_read / 1024:8,.0f} {large.run * 1000:7,.0f}"
            f" {large.load * 1000:9,.0f} {large.build * 1000:9,.0f} {large.duckdb * 1000:9,.0f}"
            f"  {verdict(small, large)}",
            flush=True,
        )
    print(f"{passed} passed, {len(names) - passed} failed")
    return int(passed < len(names))


if __name__ == "__main__":
    sys.exit(main())
