#!/usr/bin/env python3
"""Maintains random queries through random changes, asks them with `query` too, and compares every result with DuckDB.

Query N is the same in every call, and so are the changes that it meets, so `--first N --queries 1` repeats a failure.
With `--listed`, the queries are the lines of a file instead.
"""

import argparse
import collections
import json
import random
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from check import Mismatch, compare, compare_in_order, expect
from engines import POND, Refused, RippleRun
from ordered_queries import OrderedGenerator
from queries import COLUMNS, TABLES, Generator

QUERIES_PER_POND = 50
RUNS = 5
MAX_ROWS = 2000
# Each round uses the next of these, since the number of threads and the memory limit both change a plan.
SETTINGS = [["--threads", 2], ["--threads", 3, "--memory-limit", "1MiB"], ["--threads", 1]]
PKS = dict(zip(TABLES, (["a"], ["a", "b"], ["id"])))
ARROW_TYPES = {"INTEGER": pa.int32(), "VARCHAR": pa.string(), "DOUBLE": pa.float64()}
SCHEMA = pa.schema([("id", pa.int32()), *((name, ARROW_TYPES[kind]) for name, kind in COLUMNS.items())])
VALUES = {"INTEGER": [0, 1, 2, 3, 4], "VARCHAR": ["ash", "elm", "oak"], "DOUBLE": [-1.5, -0.0, 0.0, 0.25, 2.0]}


def history(seed):
    """The tables' contents at each run. There are few values, so keys collide, and a table is sometimes emptied."""
    rng, states = random.Random(seed), []
    tables = {ref: {} for ref in TABLES}
    for run in range(RUNS):
        for ref, rows in tables.items():
            if run > 0 and rng.random() < 0.2:
                continue
            emptied = rng.random() < 0.08
            for key in [key for key in rows if emptied or rng.random() < 0.2]:
                del rows[key]
            for _ in range(0 if emptied else rng.randint(1, 4) if rows else 12):
                row = {name: rng.choice([*VALUES[kind], None]) for name, kind in COLUMNS.items()}
                if rows and rng.random() < 0.3:
                    row = rng.choice(list(rows.values())) | dict(rng.sample(list(row.items()), rng.randint(0, 1)))
                row["id"] = rng.randrange(20)
                rows[tuple(row[name] for name in PKS[ref])] = row
        states.append({ref: pa.Table.from_pylist(list(rows.values()), SCHEMA) for ref, rows in tables.items()})
    return states


def generate(number: int) -> tuple[str, bool]:
    """Query `number`, and whether an operator of it may read a whole group or side."""
    if number % 2 == 0:
        return Generator(number).query(), True
    generator = OrderedGenerator(number)
    return generator.query(), generator.may_scan


def oracle_for(state, optimised):
    """A DuckDB connection that holds the tables of `state`."""
    oracle = duckdb.connect(config={"threads": 1})
    oracle.execute("CREATE SCHEMA src")
    for ref, rows in state.items():
        oracle.from_arrow(rows).create(ref)
    if not optimised:
        oracle.execute("PRAGMA disable_optimizer")
    return oracle


class Round:
    """A batch of queries that run in one Pond, over the same history of changes."""

    def __init__(self, binary, number, is_ordered):
        self.is_ordered = is_ordered
        self.binary, self.states = binary, history(number)
        self.flags = SETTINGS[number % len(SETTINGS)]
        self.oracles = [oracle_for(state, True) for state in self.states]
        self.queries, self.answers = {}, {}
        self.must_seek: set[str] = set()

    def add(self, number: int, sql: str, may_scan: bool) -> bool:
        """Takes query `number`, unless DuckDB refuses it or its result is too big to be quick."""
        try:
            columns = self.oracles[0].sql(sql).columns
            typed = f"SELECT {', '.join(f'{name}::{COLUMNS[name]} AS {name}' for name in columns)} FROM ({sql})"
            answers = [oracle.sql(typed).to_arrow_table() for oracle in self.oracles]
        except duckdb.Error:
            return False
        if max(answer.num_rows for answer in answers) > MAX_ROWS:
            return False
        self.queries[f"q{number}"], self.answers[f"q{number}"] = (sql, columns, typed), answers
        if not may_scan:
            self.must_seek.add(f"q{number}")
        return True

    def failures(self, names):
        """The failure of each query that has one. An error stops the whole Pond, so the others are run again."""
        try:
            return self.play(names) if names else {}
        except Refused as error:
            named = [name for name in names if re.search(rf"\b{name}\b", str(error))]
            if named or len(names) == 1:
                culprit = (named or names)[0]
                return {culprit: str(error)} | self.failures([name for name in names if name != culprit])
            found = self.failures(names[: len(names) // 2]) | self.failures(names[len(names) // 2 :])
            return found or {names[0]: f"only beside the other queries of its Pond: {error}"}

    def play(self, names):
        """Runs the queries through the whole history, and returns the first wrong result of each."""
        failures = {}
        with tempfile.TemporaryDirectory() as folder:
            engine, file = RippleRun(self.binary, folder, flags=self.flags), Path(folder) / "source.parquet"
            engine.define(TABLES, {name: {"query": self.queries[name][0], "p": 1.0} for name in names})
            for run, state in enumerate(self.states):
                for ref, rows in state.items():
                    pq.write_table(rows, file)
                    engine.load(ref, file, "merge", {"pk": PKS[ref]})
                report = engine.run()
                results = engine.query(" UNION ALL ".join(map(self.read_back, names)))
                for name in names:
                    try:
                        expect(run == 0 or report[name]["strategy"] != "full", f"recomputed: {report[name]}")
                        own = results.filter(pc.field("name") == name)
                        compare(name, own.select(self.queries[name][1]), self.answers[name][run])
                    except Mismatch as error:
                        failures.setdefault(name, f"run {run + 1}: {error}")
            failures = self.scans(engine) | failures
            if not self.is_ordered:
                # `verify` recomputes with DataFusion, so this judges the other executor too.
                engine.call("verify", engine.pond)
                return failures
            with ThreadPoolExecutor(4) as pool:
                asked = dict(zip(names, pool.map(lambda name: self.ask(engine, name), names)))
        return {name: failure for name, failure in asked.items() if failure} | failures

    def scans(self, engine: RippleRun) -> dict[str, str]:
        """A failure for each query that should seek, but that `explain` marks as reading a whole group or side."""
        (pond,) = json.loads(engine.call("explain", engine.pond, "--json"))["ponds"]
        return {
            table["table"]: f"scans: {operator['label']}"
            for table in pond["tables"]
            if table["table"] in self.must_seek
            for operator in table["operators"]
            if operator["scans"]
        }

    def ask(self, engine: RippleRun, name: str) -> str | None:
        """What is wrong with the rows that DataFusion's executor gives for the last state, or with their order."""
        try:
            compare_in_order(name, engine.query(self.queries[name][0], name), self.answers[name][-1])
        except (Mismatch, Refused) as error:
            return f"`query`: {error}"
        return None

    def read_back(self, name):
        """SQL that reads the output `name` with all of `COLUMNS`, so that one UNION ALL can read every output."""
        own = self.queries[name][1]
        items = (
            f"CAST({column if column in own else 'NULL'} AS {kind}) AS {column}" for column, kind in COLUMNS.items()
        )
        return f"SELECT '{name}' AS name, {', '.join(items)} FROM {POND}.{name}"

    def duckdb_contradicts_itself(self, name):
        """Whether DuckDB's answer changes when its optimiser is off. If so, it cannot judge this query."""
        try:
            for state, answer in zip(self.states, self.answers[name]):
                compare(name, oracle_for(state, False).sql(self.queries[name][2]).to_arrow_table(), answer)
        except Mismatch:
            return True
        except duckdb.Error:
            pass
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", help="the path of ripple-run")
    parser.add_argument("--first", type=int, default=0, help="the number of the first query")
    parser.add_argument("--queries", type=int, default=100, help="how many to generate")
    parser.add_argument("--listed", type=Path, help="a file of queries, none of which may be skipped or unjudged")
    parser.add_argument("--seed", type=int, default=0, help="varies the changes")
    args = parser.parse_args()
    if args.listed:
        lines = args.listed.read_text(encoding="utf-8").splitlines()
        queries = {number: (sql, True) for number, sql in enumerate(lines, 1) if sql and not sql.startswith("#")}
    else:
        queries = {number: generate(number) for number in range(args.first, args.first + args.queries)}
    rounds, counts = collections.defaultdict(list), collections.Counter()
    for number in queries:
        rounds[number // QUERIES_PER_POND].append(number)
    for round_number, numbers in rounds.items():
        played = Round(args.engine, round_number + 1_000_000 * args.seed, is_ordered=not args.listed)
        names = [f"q{number}" for number in numbers if played.add(number, *queries[number])]
        failures = played.failures(names)
        counts.update(agreed=len(names) - len(failures), skipped=len(numbers) - len(names))
        for name, failure in failures.items():
            # Only a difference in rows can be DuckDB's fault. An error, a scan or a full recompute is always ours.
            rows_differ = "where DuckDB has" in failure or " rows, not " in failure
            verdict = "unjudged" if rows_differ and played.duckdb_contradicts_itself(name) else "failed"
            counts[verdict] += 1
            print(f"{verdict.upper()} {name}: {failure}\n  {played.queries[name][0]}", flush=True)
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in ("agreed", "failed", "unjudged", "skipped")))
    missed = args.listed and counts["agreed"] < len(queries)
    return 1 if counts["failed"] or missed or not counts["agreed"] else 0


if __name__ == "__main__":
    sys.exit(main())
