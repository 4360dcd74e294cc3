#!/usr/bin/env python3
"""Prints the peak memory of large work under a limit, what more threads gain, or the cost of many tables.

It needs GNU time.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import duckdb

HEADER = """
[pond]
name = "sales"
version = "1.0.0"

[sources]
shop = "1.0.0"
"""

ENRICH = """
[ripples.enrich]
steps = [
  { trickle = "shop.line" },
  { join = "shop.product", on = "product_id" },
  { select = "order_id, product_id, quantity, category, round(quantity * unit_price, 2) AS revenue" },
  { merge = "priced", pk = "order_id" },
]
"""

TOTALS = """steps = [
  { trickle = "shop.line" },
  { aggregate = { units = "sum(quantity)" }, by = "product_id" },
  { merge = "tNUMBER" },
]
"""


class Usage(NamedTuple):
    seconds: float
    mebibytes: int
    cpu_seconds: float


class Shop:
    """A Catchment with `lines` order lines and a product for every 100, and the Pond that joins them."""

    def __init__(self, binary: Path, folder: Path, lines: int, limit: str) -> None:
        self.binary, self.folder, self.limit, self.products = binary, folder, limit, max(1, lines // 100)
        (folder / "pond.toml").write_text(HEADER + ENRICH, encoding="utf-8")
        self.load("product", self.priced(self.products, 0), "merge", "--pk", "product_id")

    def lines(self, ids: str, version: int, product: str | None = None) -> str:
        product = product or f"hash(id, 1) % {self.products}"
        quantity = f"(1 + hash(id, 2, {version}) % 1000)::INTEGER"
        return f"SELECT id AS order_id, ({product})::BIGINT AS product_id, {quantity} AS quantity FROM {ids} ids(id)"

    @staticmethod
    def priced(products: int, version: int) -> str:
        return f"""SELECT id AS product_id, 'category ' || hash(id, 3) % 50 AS category,
            ((1 + hash(id, 4, {version}) % 99999) / 100)::DECIMAL(10,2) AS unit_price FROM range({products}) ids(id)"""

    def load(self, table: str, sql: str, mode: str, *flags: str, kind: str = "parquet") -> Usage:
        file = self.folder / f"rows.{kind}"
        duckdb.connect().execute("SET enable_progress_bar = false").execute(f"COPY ({sql}) TO ?", [str(file)])
        return self.call("load", f"shop.{table}", file.name, "--mode", mode, *flags)

    def call(self, *arguments: str) -> Usage:
        timed = ["/usr/bin/time", "-f", "%e %M %U %S", "-o", "usage"]
        command = [*timed, str(self.binary), *arguments, "--root", "catchment", "--memory-limit", self.limit]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise SystemExit(f"ripple-run {' '.join(arguments)} failed:\n{done.stderr}")
        seconds, kibibytes, user, system = (self.folder / "usage").read_text().split()
        return Usage(float(seconds), int(kibibytes) // 1024, float(user) + float(system))

    def first_build(self, *flags: str) -> Usage:
        shutil.rmtree(self.folder / "catchment/ponds/sales", ignore_errors=True)
        return self.call("run", *flags)


def show(work: str, usage: Usage) -> None:
    print(f"| {work} | {usage.mebibytes:,} | {usage.seconds:.2f} |", flush=True)


def memory(binary: Path, rows: int, limit: str) -> None:
    print(f"\nWith --memory-limit {limit}.\n\n| Work | Peak MiB resident | Seconds |\n|---|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        shop = Shop(binary, Path(folder), rows, limit)
        everything = shop.lines(f"range({rows})", 0)
        show(f"Loading {rows:,} lines", shop.load("line", everything, "merge", "--pk", "order_id"))
        show("Their first build", shop.first_build())
        for version, changed in enumerate([1000, rows // 100], 1):
            change = shop.lines(f"range(0, {rows}, {max(1, rows // changed)})", version)
            show(f"Loading {changed:,} changed lines", shop.load("line", change, "upsert"))
            show("Their run", shop.call("run", "--require-incremental"))
        size = sum(file.stat().st_size for file in (shop.folder / "catchment").rglob("*") if file.is_file())
        show("`verify`", shop.call("verify"))
        show("`compact` of the output", shop.call("compact", "sales.priced"))
        usage = shop.load("from_csv", everything, "merge", "--pk", "order_id", kind="csv")
        show(f"Loading them from {(shop.folder / 'rows.csv').stat().st_size / 1e9:.2f} GB of CSV", usage)
    with tempfile.TemporaryDirectory() as folder:
        shop, partners = Shop(binary, Path(folder), rows, limit), rows // 5
        shop.load("line", shop.lines(f"range({partners})", 0, product="0"), "merge", "--pk", "order_id")
        shop.first_build()
        shop.load("product", shop.priced(1, 1), "upsert")
        show(f"One new price for a product with {partners:,} lines", shop.call("run", "--require-incremental"))
    print(f"\nAfter the runs, the Catchment takes {size / 1e9:.1f} GB.")


def threads(binary: Path, rows: int, limit: str) -> None:
    print(f"\nThe first build of {rows:,} lines, medians of three.\n\n| Threads | Seconds |\n|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        shop, cores = Shop(binary, Path(folder), rows, limit), os.cpu_count() or 1
        shop.load("line", shop.lines(f"range({rows})", 0), "merge", "--pk", "order_id")
        for count in sorted({1, min(2, cores), cores}):
            seconds = statistics.median(shop.first_build("--threads", str(count)).seconds for _ in range(3))
            print(f"| {count} | {seconds:.2f} |", flush=True)


def tables(binary: Path, rows: int, limit: str) -> None:
    print(f"\nCPU seconds for outputs over {rows:,} lines.\n")
    print("| Outputs | First build | A run that changes all | A run that changes none |\n|---:|---:|---:|---:|")
    for count in [300, 3000]:
        with tempfile.TemporaryDirectory() as folder:
            shop = Shop(binary, Path(folder), rows, limit)
            shop.load("line", shop.lines(f"range({rows})", 0), "merge", "--pk", "order_id")
            ripples = (f"[ripples.t{n}]\n{TOTALS.replace('NUMBER', str(n))}" for n in range(count))
            (shop.folder / "pond.toml").write_text(HEADER + "".join(ripples), encoding="utf-8")
            first = shop.first_build()
            shop.load("line", shop.lines("range(1)", 1), "upsert")
            cells = " | ".join(f"{usage.cpu_seconds:.2f}" for usage in [first, shop.call("run"), shop.call("run")])
            print(f"| {count:,} | {cells} |", flush=True)


def main() -> None:
    # Each benchmark, with its default number of lines.
    benchmarks = {"memory": (memory, 200_000_000), "threads": (threads, 10_000_000), "tables": (tables, 1000)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of ripple-run")
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--rows", type=int, help="order lines")
    parser.add_argument("--memory-limit", default="2GiB")
    args = parser.parse_args()
    benchmark, default_rows = benchmarks[args.benchmark]
    benchmark(args.binary.resolve(), args.rows or default_rows, args.memory_limit)


if __name__ == "__main__":
    main()
