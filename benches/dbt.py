"""Runs one dbt project on Ripple and on dbt-duckdb, before and after a small change, and prints the table of docs/dbt.md.

    python benches/dbt.py [ORDERS]

It needs a release build of the Python package, with the extra `dbt`. It fails unless both give the same tables.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
from ripple_engine import Catchment

CHANGED_ROWS = 1000
CUSTOMERS = 100_000
PRODUCTS = 10_000

MODELS = {
    "stg_orders": "{{ config(materialized='view') }} select * from {{ source('raw', 'orders') }} where quantity > 0",
    "orders": """{{ config(materialized='incremental', unique_key='order_id') }}
        select o.*, c.region, p.category, o.quantity * p.price as revenue
        from {{ ref('stg_orders') }} as o
        left join {{ source('raw', 'customers') }} as c using (customer_id)
        left join {{ source('raw', 'products') }} as p using (product_id)
        {% if is_incremental() %} where ordered_at > (select max(ordered_at) from {{ this }}) {% endif %}""",
    "customer_totals": """select customer_id, count(*) as orders, sum(revenue) as revenue, max(ordered_at) as last_order
        from {{ ref('orders') }} group by all""",
    "daily_revenue": """select ordered_at::date as day, region, category, sum(revenue) as revenue
        from {{ ref('orders') }} group by all""",
}
CUSTOMER_ROWS = f"SELECT range AS customer_id, 'region ' || range % 20 AS region FROM range({CUSTOMERS})"
PRODUCT_ROWS = f"""SELECT range AS product_id, 'category ' || range % 30 AS category,
    (1 + range % 9973 / 100)::DECIMAL(10,2) AS price FROM range({PRODUCTS})"""


def orders(ids: str, quantity: int) -> str:
    """The query of the orders whose ids the table function `ids` gives."""
    return f"""SELECT range AS order_id, range * 7919 % {CUSTOMERS} AS customer_id,
        range * 104729 % {PRODUCTS} AS product_id, ({quantity} + range % 5)::INT AS quantity,
        TIMESTAMP '2024-01-01' + INTERVAL (range * 5) SECOND AS ordered_at FROM {ids}"""


def write_project() -> None:
    outputs = {"ripple": {"type": "ripple", "root": "catchment"}, "duckdb": {"type": "duckdb", "path": "bench.db"}}
    outputs = {name: {**output, "schema": "shop", "threads": 2} for name, output in outputs.items()}
    Path("profiles.yml").write_text(json.dumps({"bench": {"target": "ripple", "outputs": outputs}}))
    Path("dbt_project.yml").write_text("name: bench\nprofile: bench\nmodels: {+materialized: table}\n")
    Path("models").mkdir()
    Path("models/raw.yml").write_text("sources: [{name: raw, tables: [name: orders, name: customers, name: products]}]")
    for name, sql in MODELS.items():
        Path(f"models/{name}.sql").write_text(sql)


def load(catchment: Catchment, count: int) -> None:
    sources = [
        ("orders", "order_id", orders(f"range({count})", 1)),
        ("customers", "customer_id", CUSTOMER_ROWS),
        ("products", "product_id", PRODUCT_ROWS),
    ]
    with duckdb.connect("bench.db") as database:
        database.execute("CREATE SCHEMA raw")
        for table, key, query in sources:
            database.execute(f"CREATE TABLE raw.{table} AS {query}")
            catchment.load(f"raw.{table}", database.sql(f"FROM raw.{table}"), pk=key)


def change(catchment: Catchment, count: int, number: int) -> None:
    """Makes the change with this `number`. Of its rows, 80% are new, 10% are corrected and 10% are deleted."""
    tenth = CHANGED_ROWS // 10
    start, step = count + number * CHANGED_ROWS, count // tenth
    new = orders(f"range({start}, {start + 8 * tenth})", 1)
    written = f"{new} UNION ALL {orders(f'range({2 * number}, {count}, {step})', 7)}"
    deleted = f"SELECT range AS order_id FROM range({2 * number + 1}, {count}, {step})"
    with duckdb.connect("bench.db") as database:
        catchment.load("raw.orders", database.sql(written), mode="upsert")
        catchment.load("raw.orders", database.sql(deleted), mode="delete")
        database.execute(f"DELETE FROM raw.orders WHERE order_id IN ({deleted} UNION SELECT order_id FROM ({written}))")
        database.execute(f"INSERT INTO raw.orders {written}")


def timed(program: str, *args: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", program, *args], check=True, stdout=sys.stderr)
    return time.perf_counter() - start


def dbt_run(target: str, *flags: str) -> tuple[float, float]:
    """The seconds that the models took, and those of the whole command."""
    flags = ("--target", target, "--target-path", target, "--no-send-anonymous-usage-stats", *flags)
    whole = timed("from dbt.cli.main import cli; cli()", "run", *flags)
    return json.loads(Path(target, "run_results.json").read_bytes())["elapsed_time"], whole


def wrong_rows(catchment: Catchment) -> int:
    """How many rows only one of the two has."""
    wrong = 0
    with duckdb.connect("bench.db") as database:
        for table in ("orders", "customer_totals", "daily_revenue"):
            database.register("ours", catchment.query(f"FROM shop.{table}").to_arrow())
            theirs = f"FROM shop.{table}"
            differences = f"(FROM ours EXCEPT ALL {theirs}) UNION ALL ({theirs} EXCEPT ALL FROM ours)"
            wrong += database.sql(f"SELECT count(*) FROM ({differences})").fetchall()[0][0]
    return wrong


def main(count: int) -> None:
    write_project()
    catchment = Catchment("catchment")
    load(catchment, count)
    lines = [("First run, dbt-duckdb", dbt_run("duckdb"), 0), ("First run, Ripple", dbt_run("ripple"), 0)]
    if wrong_rows(catchment):
        sys.exit("the first builds differ")

    change(catchment, count, 0)
    on_ripple = dbt_run("ripple")
    by_hand = dbt_run("duckdb")
    lines.append(("After the change, dbt-duckdb with its `is_incremental()` filter", by_hand, wrong_rows(catchment)))
    lines.append(("After the change, dbt-duckdb with `--full-refresh`", dbt_run("duckdb", "--full-refresh"), 0))
    lines.append(("After the change, Ripple", on_ripple, 0))
    if wrong_rows(catchment):
        sys.exit("the tables differ after the change")

    change(catchment, count, 1)
    whole = timed("from ripple_engine.__main__ import main; exit(main())", "run", "ripple/ripple/ripple/shop")
    models = sum(table.elapsed_ms for table in catchment.history("shop")[-1].tables) / 1000
    lines.append(("After such a change, `ripple-run run` on the Pond folder", (models, whole), 0))
    dbt_run("duckdb", "--full-refresh")
    if wrong_rows(catchment):
        sys.exit("the tables differ after a run of the Pond folder")

    print(f"{count:,} orders, of which {CHANGED_ROWS:,} change\n")
    print("| Run | The models | The whole command | Wrong rows |\n|---|---|---|---|")
    for name, (models, whole), wrong in lines:
        print(f"| {name} | {models:.2f} s | {whole:.2f} s | {wrong:,} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000)
