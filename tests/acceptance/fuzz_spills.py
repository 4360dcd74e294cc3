#!/usr/bin/env python3
"""Runs random queries on rows that do not fit in the memory limit, on both executors, and compares them with DuckDB.

Query N is the same in every call, so `--first N --queries 1` repeats a failure.
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

import duckdb
from check import Mismatch, compare, compare_in_order
from engines import Refused, RippleRun

# DataFusion's executor takes 64 MiB however low the limit is, and `pad` alone fills more than that.
MEMORY_LIMIT = "16MiB"
TABLES = {
    "src.wide": "SELECT i AS id, i * 7 % 1100 AS k, nullif(i % 50, 7) AS g, repeat(md5(i::TEXT), 1500) AS pad"
    " FROM range(1500) r(i)",
    "src.narrow": "SELECT i AS id, nullif(i * 3 % 900 + 400, 403) AS k FROM range(800) r(i)",
}
# The other side of a join. It has two partitions, and more rows than `src.wide`, so the join buffers `src.wide`.
OTHER = "(FROM src.narrow UNION ALL SELECT id + 800, k + 1 FROM src.narrow) n"
# A cheap expression that needs all of `pad`, so that the column cannot be dropped.
MARK = "strlen(pad) + ascii(pad)"


def join(rng: random.Random, condition: str) -> str:
    kind = rng.choice(["RIGHT", "INNER", "SEMI", "LEFT", "ANTI"])
    partners = "0" if kind in ("SEMI", "ANTI") else "sum(n.id)"
    return (
        f"SELECT g, count(*) AS n, sum(w.id) AS ids, {partners} AS partners, sum({MARK}) AS marks"
        f" FROM src.wide w {kind} JOIN {OTHER} ON {condition} GROUP BY g ORDER BY g"
    )


def range_join(rng: random.Random) -> str:
    return join(rng, f"n.id BETWEEN w.k * 2 AND w.k * 2 + {rng.randint(0, 1)}")


def equality_join(rng: random.Random) -> str:
    return join(rng, rng.choice(["w.k = n.k", "w.k = n.k AND w.id < n.id", "w.k IS NOT DISTINCT FROM n.k"]))


def grouping(rng: random.Random) -> str:
    direction = rng.choice(["", " DESC"])
    keep = rng.choice(["", " FILTER (WHERE id % 9 > 0)"])
    calls = [
        f"count(DISTINCT pad){keep}",
        "count(DISTINCT k)",
        f"md5(string_agg(pad, '' ORDER BY k{direction}, id){keep})",
        f"ascii((list(DISTINCT pad ORDER BY pad{direction}){keep})[2])",
        f"ascii(quantile_disc(pad, 0.25 ORDER BY pad{direction}))",
    ]
    items = ", ".join(f"{call} AS v{number}" for number, call in enumerate(rng.sample(calls, 2)))
    return f"SELECT {rng.choice(['g', 'k'])} AS key, {items}, sum(id) AS ids FROM src.wide GROUP BY key ORDER BY key"


def window(rng: random.Random) -> str:
    call = rng.choice(["sum(k) OVER (PARTITION BY g)", "lag(k) OVER (PARTITION BY g ORDER BY pad)"])
    return f"SELECT id, v, {MARK} AS mark FROM (SELECT *, {call} AS v FROM src.wide) ORDER BY id"


KINDS = [range_join, grouping, equality_join, window]


def failure(engine: RippleRun, oracle: duckdb.DuckDBPyConnection, name: str, sql: str) -> str | None:
    """Runs `sql` on both executors, and returns the first error or wrong result."""
    want = oracle.sql(sql).to_arrow_table()
    try:
        compare_in_order("`query`", engine.query(sql), want)
        engine.define(TABLES, {name: {"query": sql}})
        engine.run()
        compare("the Ripple", engine.read(name), want)
    except (Mismatch, Refused) as error:
        return str(error)
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", help="the path of ripple-run")
    parser.add_argument("--first", type=int, default=0, help="the number of the first query")
    parser.add_argument("--queries", type=int, default=len(KINDS), help="how many to generate")
    args = parser.parse_args()
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        engine = RippleRun(args.engine, folder, flags=["--memory-limit", MEMORY_LIMIT, "--threads", 2])
        oracle = duckdb.connect()
        oracle.execute("CREATE SCHEMA src")
        file = Path(folder) / "source.parquet"
        for ref, rows in TABLES.items():
            oracle.execute(f"CREATE TABLE {ref} AS {rows}; COPY {ref} TO '{file}'")
            engine.load(ref, file, "merge", {"pk": "id"})
        for number in range(args.first, args.first + args.queries):
            sql = KINDS[number % len(KINDS)](random.Random(number))
            if wrong := failure(engine, oracle, f"q{number}", sql):
                failed += 1
                print(f"FAILED q{number}: {wrong}\n  {sql}", flush=True)
    print(f"{args.queries - failed} agreed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
