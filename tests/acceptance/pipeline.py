#!/usr/bin/env python3
"""Times a pipeline of everyday models over a year of flights, as one more day arrives, against DuckDB's recompute."""

import argparse
import statistics
import sys
import tempfile
import tomllib
from datetime import date, timedelta
from pathlib import Path

import duckdb
from costs import timed
from engines import POND, RippleRun

SUITE = tomllib.loads(Path(__file__).with_name("pipeline.toml").read_text(encoding="utf-8"))
FIRST_DAY, DAYS, ROUNDS = date(2025, 1, 1), 365, 3


class Pipeline:
    """The same sources and models in Ripple and in DuckDB."""

    def __init__(self, binary: str, folder: Path, daily: int) -> None:
        self.folder, self.daily, self.days = folder, daily, 0
        self.engine = RippleRun(binary, folder)
        self.engine.define(SUITE["tables"], SUITE["models"])
        self.con = duckdb.connect()
        self.con.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; CREATE SCHEMA src")

    def add_days(self, count: int) -> float:
        """Loads the next `count` days, and returns the seconds that Ripple took."""
        file, seconds = self.folder / "rows.parquet", 0.0
        for ref, table in SUITE["tables"].items():
            rows = table["rows"].format(first=self.days, end=self.days + count, daily=self.daily)
            self.con.execute(f"COPY ({rows}) TO '{file}'")
            self.con.execute(
                f"INSERT INTO {ref} FROM '{file}'" if self.days else f"CREATE TABLE {ref} AS FROM '{file}'"
            )
            seconds += timed(lambda ref=ref, table=table: self.engine.load(ref, file, "upsert", table))[0]
        self.days += count
        return seconds

    def today(self) -> date:
        return FIRST_DAY + timedelta(days=self.days)

    def run(self) -> dict[str, dict[str, object]]:
        return self.engine.run("--now", f"{self.today()} 00:00:00")

    def recompute(self) -> None:
        """Writes each model to Parquet with DuckDB, where later models read it."""
        for name, model in SUITE["models"].items():
            query, file = (
                model["query"].replace("current_date", f"DATE '{self.today()}'"),
                self.folder / f"{name}.parquet",
            )
            self.con.execute(f"COPY ({query}) TO '{file}'; CREATE OR REPLACE VIEW {name} AS FROM '{file}'")

    def is_right(self, name: str) -> bool:
        file = self.folder / "ours.parquet"
        self.engine.call("export", f"{POND}.{name}", file)
        digest = "SELECT count(*), sum(hash(*COLUMNS(*))) FROM"
        return self.con.sql(f"{digest} '{file}'").fetchall() == self.con.sql(f"{digest} {name}").fetchall()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a release build of ripple-run")
    parser.add_argument("--daily", type=int, default=20_000, help="flights in a day")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        pipeline = Pipeline(args.binary, Path(folder), args.daily)
        print(f"first load {pipeline.add_days(DAYS):.2f} s, first build {timed(pipeline.run)[0]:.2f} s", flush=True)
        loads, runs = [], []
        for _ in range(ROUNDS):
            loads.append(pipeline.add_days(1))
            seconds, report = timed(pipeline.run)
            runs.append(seconds)
        recompute, _ = timed(pipeline.recompute)
        wrong = [name for name in report if not pipeline.is_right(name)]
    for name, table in report.items():
        print(f"{name:20} {table['strategy']:12} {table['work_ms']:8,.0f} ms{'  WRONG ROWS' * (name in wrong)}")
    load, run = statistics.median(loads), statistics.median(runs)
    print(f"a new day: load {load:.2f} s, run {run:.2f} s; DuckDB {recompute:.2f} s, or {recompute / run:.1f} runs")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
