"""The project `shop`, through every command, with dbt-duckdb as the judge."""

import json
import shutil
from pathlib import Path

import duckdb

TABLES = [
    "analytics.rates",
    "analytics.stg_orders",
    "analytics_core.orders",
    "analytics.revenue",
    "analytics.countries",
]
PONDS = ["target/ripple/dev/analytics", "target/ripple/dev/analytics_core"]


def change(catchment):
    """Corrects an old order, deletes another and renames a customer. A filter on the time would miss all three."""
    catchment.load(
        "raw.orders", catchment.query("SELECT * REPLACE (99 AS amount) FROM raw.orders WHERE id = 1"), mode="upsert"
    )
    catchment.load("raw.orders", {"id": [2]}, mode="delete")
    catchment.load("raw.customers", {"id": [3], "name": ["e"], "country": ["NZ"]}, mode="upsert")


def assert_equals_duckdb(dbt, catchment):
    with duckdb.connect("warehouse.db") as judge:
        judge.execute("CREATE SCHEMA IF NOT EXISTS raw")
        for table in ("raw.orders", "raw.customers"):
            judge.register("given", catchment.query(f"FROM {table}").to_arrow())
            judge.execute(f"CREATE OR REPLACE TABLE {table} AS FROM given")
    dbt(
        "build",
        "--target",
        "duck",
        "--full-refresh",
        "--resource-type",
        "seed",
        "--resource-type",
        "model",
        "--exclude",
        "countries",
    )
    with duckdb.connect("warehouse.db") as judge:
        judge.execute(
            "CREATE OR REPLACE VIEW analytics.countries AS SELECT country, count(*) customers FROM raw.customers GROUP BY 1"
        )
        for table in TABLES:
            query = f"FROM {table} ORDER BY ALL"
            assert catchment.query(query).to_pylist() == judge.sql(query).to_arrow_table().to_pylist(), table


def test_a_second_run_costs_the_change(dbt, raw, rows):
    dbt.copy_shop()
    assert dbt.invoke("debug", "--connection").success
    first = dbt("build")
    assert first["orders"] == "full (first_run): +40 -0, 40 rows"
    assert (first["stg_orders"], first["tax_follows_the_rate"]) == ("view", "pass")
    assert raw.table_info("analytics_core.orders").pk == ["order_id"]
    assert list(raw.table_info("analytics.rates").columns.values()) == [
        "VARCHAR",
        "VARCHAR",
        "DECIMAL(4,2)",
        "DATE",
        "BOOLEAN",
    ]
    assert_equals_duckdb(dbt, raw)

    change(raw)
    second = dbt("build", "--exclude-resource-type", "test", "--exclude-resource-type", "unit_test")
    assert second["orders"] == "incremental: +5 -6, 39 rows"
    assert second["revenue"] == "incremental: +1 -1, 4 rows"
    assert "analytics_core.orders: removed 1 row that its sources no longer give" in dbt.log
    assert rows("SELECT name, dbt_valid_to IS NULL FROM analytics.customer_versions WHERE id = 3") == [
        ("d", False),
        ("e", True),
    ]
    assert_equals_duckdb(dbt, raw)

    assert dbt("run", "--select", "orders") == {"orders": "unchanged: 39 rows"}
    assert dbt("run", "--select", "orders", "--full-refresh") == {"orders": "full (ivm_off): +0 -0, 39 rows"}

    inline = "select table_name from information_schema.tables where table_schema = 'raw' order by 1"
    shown = dbt.invoke("show", "--inline", inline, "--limit", "1").result.results[0].agate_table
    assert [tuple(row) for row in shown] == [("customers",)]
    uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    assert dbt.invoke("show", "--inline", f"select '{uuid}'::uuid as id").result.results[0].agate_table[0][0] == uuid
    fresh = dbt.invoke("source", "freshness").result.results
    assert {result.node.name: str(result.status) for result in fresh} == {"orders": "error", "customers": "pass"}
    assert dbt.invoke("docs", "generate", "--no-compile").success
    catalog = json.loads(Path("target/catalog.json").read_bytes())
    assert catalog["nodes"]["model.shop.orders"]["columns"]["order_id"]["comment"] == "The key."
    assert len(catalog["sources"]) == 2


def test_the_pond_folders_keep_the_project_fresh(dbt, raw, terminal, rows):
    dbt.copy_shop()
    dbt("seed")
    dbt("run")
    assert "ripple-run run target/ripple/dev/* --root catchment --watch" in dbt.log
    assert "analytics.revenue has frozen the result of `select distinct status" in dbt.log
    assert set(terminal.strategies("run", *PONDS).values()) == {"unchanged"}

    # A run of one model leaves the others in the folders, even if those were deleted.
    written = [Path(pond, "pond.toml").read_text() for pond in PONDS]
    shutil.rmtree("target/ripple")
    dbt("run", "--select", "countries")
    assert [Path(pond, "pond.toml").read_text() for pond in PONDS] == written

    change(raw)
    strategies = terminal.strategies("run", *PONDS)
    assert (strategies["orders"], strategies["revenue"]) == ("incremental", "incremental")
    assert_equals_duckdb(dbt, raw)
    terminal.ok("verify", *PONDS)

    def add_order(**values):
        order = raw.query("FROM raw.orders WHERE id = 0").to_pylist()[0]
        raw.load("raw.orders", [order | {"id": 100} | values], mode="upsert")

    add_order(amount=-5)
    assert "dbt:no_negative_amount" in terminal.fails("run", *PONDS)
    assert rows("FROM analytics_core.orders WHERE order_id = 100") == []
    # In dbt, a test does not stop `dbt run`.
    assert dbt("run", "--select", "orders")["orders"] == "incremental: +1 -0, 40 rows"
    assert (
        "Got 1 result"
        in dbt("test", "--select", "no_negative_amount", "--store-failures", succeeds=False)["no_negative_amount"]
    )
    assert rows("SELECT amount FROM analytics_dbt_test__audit.no_negative_amount") == [(-5,)]

    add_order(status="lost", customer_id=9)
    ponds = json.loads(terminal.ok("run", *PONDS, "--json"))["ponds"]
    checks = (check for pond in ponds for check in pond.get("checks", []))
    warned = sorted(check["name"] for check in checks if check["result"] == "failed")
    assert warned[0] == "dbt:analytics.revenue:frozen_value_1"
    assert warned[-1].startswith("dbt:relationships_orders_customer_id")


def test_a_pond_with_a_dbt_project(dbt, raw, terminal, rows):
    dbt.folder /= "analytics/dbt"
    dbt.copy_shop()
    for file in ("snapshots/customer_versions.yml", "models/revenue.sql"):
        (dbt.folder / file).unlink()
    terminal.write("analytics/pond.toml", '[pond]\nname = "analytics"\ndbt_project = "dbt"\n[sources]\nraw = "1.0.0"\n')
    assert "`ripple-run run` builds it" in terminal.fails("explain", "analytics")
    terminal.ok("run", "analytics")
    assert rows("SELECT count(*) FROM analytics_core.orders") == [(40,)]

    change(raw)
    results = dbt.folder / "target/run_results.json"
    results.unlink()
    assert terminal.strategies("run", "analytics")["orders"] == "incremental"
    assert not results.exists()

    dbt.models(countries="select * from nowhere.at_all")
    assert "Error in model countries" in terminal.fails("run", "analytics")
