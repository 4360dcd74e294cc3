#!/usr/bin/env python3
"""Maintains the 22 TPC-H queries while all eight tables lose and gain rows, and compares each result with DuckDB."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
from check import Mismatch, compare, expect
from engines import Refused, RippleRun

QUERIES = Path(__file__).parents[2] / "benches" / "tpch"
RUNS = 4

# Each table's pk, and n where one row in n is absent in each run. Small tables need a small n to lose any row.
TABLES = {
    "region": (["r_regionkey"], 5),
    "nation": (["n_nationkey"], 12),
    "supplier": (["s_suppkey"], 20),
    "customer": (["c_custkey"], 40),
    "part": (["p_partkey"], 40),
    "partsupp": (["ps_partkey", "ps_suppkey"], 40),
    "orders": (["o_orderkey"], 40),
    "lineitem": (["l_orderkey", "l_linenumber"], 40),
}

# At a small scale almost no row passes the filters of queries 16, 17, 18 and 20, so we edit some rows to pass.
ENRICH = """
    UPDATE whole.supplier SET s_comment = 'Customer Complaints' WHERE s_suppkey % 10 = 3;
    UPDATE whole.part SET p_brand = 'Brand#23', p_container = 'MED BOX' WHERE p_partkey % 50 = 0;
    UPDATE whole.lineitem SET l_quantity = 49 WHERE l_orderkey % 200 = 1;
    UPDATE whole.part SET p_name = 'forest ' || p_name WHERE p_partkey % 20 = 1;
"""


def generate(oracle, folder, scale):
    """Generates the TPC-H tables into DuckDB's schema `whole`."""
    generator = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([generator, "parquet", "-s", str(scale), "--output-dir", folder], check=True, capture_output=True)
    oracle.execute("CREATE SCHEMA whole; CREATE SCHEMA tpch")
    for table in TABLES:
        oracle.execute(f"CREATE TABLE whole.{table} AS FROM '{folder}/{table}.parquet'")
    oracle.execute(ENRICH)


def publish(oracle, engine, run):
    """Deletes the rows that are absent in this run, and restores those that were absent in the last."""
    file = engine.folder / "change.parquet"
    for table, (pk, period) in TABLES.items():
        turn = f"({' + '.join(pk)}) % {period}"
        oracle.execute(f"CREATE OR REPLACE VIEW tpch.{table} AS FROM whole.{table} WHERE {turn} <> {run}")
        changes = {"delete": f"{turn} = {run}", "upsert": f"{turn} = {run - 1}"} if run else {"merge": f"{turn} <> 0"}
        for mode, chosen in changes.items():
            columns = ", ".join(pk) if mode == "delete" else "*"
            oracle.execute(f"COPY (SELECT {columns} FROM whole.{table} WHERE {chosen}) TO '{file}'")
            engine.load(f"tpch.{table}", file, mode, {"pk": pk})


def play(engine, queries, scale):
    """Runs all queries through every change, and returns the first failure of each."""
    oracle, faults, changed = duckdb.connect(), {}, set()
    generate(oracle, engine.folder, scale)
    engine.define(
        [f"tpch.{table}" for table in TABLES], {name: {"query": sql, "p": 1.0} for name, sql in queries.items()}
    )
    for run in range(RUNS):
        publish(oracle, engine, run)
        report = engine.run()
        for name, sql in queries.items():
            try:
                expect(run == 0 or report[name]["strategy"] == "incremental", f"not incremental: {report[name]}")
                compare(name, engine.read(name), oracle.sql(sql).to_arrow_table())
            except Mismatch as error:
                faults.setdefault(name, f"run {run + 1}: {error}")
            if run > 0 and report[name]["added"] + report[name]["removed"] > 0:
                changed.add(name)
    engine.call("verify", engine.pond)
    return {name: "its result never changed, so nothing was shown" for name in queries.keys() - changed} | faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", help="the path of ripple-run")
    parser.add_argument("names", nargs="*", help="the queries to run, such as q07; all by default")
    parser.add_argument("--scale", type=float, default=0.01, help="the scale factor")
    args = parser.parse_args()
    files = [QUERIES / f"{name}.sql" for name in args.names] or sorted(QUERIES.glob("*.sql"))
    queries = {file.stem: file.read_text(encoding="utf-8") for file in files}
    with tempfile.TemporaryDirectory() as folder:
        try:
            faults = play(RippleRun(args.engine, folder), queries, args.scale)
        except Refused as error:
            print(f"FAIL {error}")
            return 1
    for name, fault in sorted(faults.items()):
        print(f"FAIL {name}: {fault}")
    print(f"{len(queries) - len(faults)} passed, {len(faults)} failed")
    return 1 if faults or not queries else 0


if __name__ == "__main__":
    sys.exit(main())
