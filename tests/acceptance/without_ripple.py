#!/usr/bin/env python3
"""Runs the SQL that docs/format.md gives for reading a table from DuckDB alone, against tables in every state."""

import re
import sys
import tempfile
from pathlib import Path

import duckdb
from check import Mismatch, compare
from engines import RippleRun

MANUAL = Path(__file__).parents[2] / "docs" / "format.md"

# Each step: a table, how it is written, and its rows.
STEPS = [
    ("keyed", "merge", "SELECT range::INTEGER AS id, 'a' AS v FROM range(9)"),
    ("keyed", "upsert", "SELECT 3 AS id, 'b' AS v UNION ALL SELECT NULL, 'c'"),
    ("keyed", "delete", "SELECT 4 AS id"),
    ("keyed", "compact", ""),
    ("keyed", "upsert", "SELECT 5000000000 AS id, 'd' AS v, 1.5 AS added UNION ALL SELECT 3, 'a', NULL"),
    ("copies", "merge", "SELECT range % 2 AS v FROM range(6)"),
    ("copies", "merge", "SELECT range % 3 AS v FROM range(6)"),
    ("events", "append", "SELECT 1 AS v"),
    ("events", "append", "SELECT 1 AS v"),
    ("plain", "overwrite", "SELECT 1 AS v"),
    ("plain", "overwrite", "SELECT 2 AS v"),
]


def main(binary: str) -> int:
    (recipe,) = re.findall(r"```sql\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        engine, file = RippleRun(binary, folder, name="sales"), Path(folder) / "rows.parquet"
        for table, mode, rows in STEPS:
            if mode == "compact":
                engine.call("compact", "--grace", "0s")
            else:
                duckdb.execute(f"COPY ({rows}) TO '{file}'")
                engine.load(f"sales.{table}", file, mode, {"pk": "id"} if table == "keyed" else {})
            sql = recipe.replace("'catchment/", f"'{engine.root}/").replace("priced_line", table)
            try:
                compare(table, duckdb.connect().sql(sql).to_arrow_table(), engine.read(table))
            except Mismatch as error:
                failed += 1
                print(f"FAIL {table} after {mode}: {error}", flush=True)
    print(f"{len(STEPS) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
