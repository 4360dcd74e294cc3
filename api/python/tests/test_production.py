"""Checks, views, descriptions, and undoing mistakes."""

from datetime import timedelta

import pytest

from ripple_engine import BuildError, Check, CheckError, RippleWarning, agg


@pytest.mark.parametrize(
    ("check", "bad"),
    [
        (lambda **how: Check.query("positive", "FROM item WHERE n < 0", **how), -1),
        (lambda **how: Check.not_null("item", "n", **how), None),
        (lambda **how: Check.unique("item", "n", **how), 1),
        (lambda **how: Check.accepted_values("item", "n", [1, 2], **how), 3),
        (lambda **how: Check.references("item", "n", "item", "id", **how), 9),
    ],
)
def test_a_check_guards_later_commits_or_only_warns(catchment, rows, check, bad):
    catchment.load("shop.item", {"id": [1], "n": [1]}, pk="id")
    assert catchment.run("shop", lambda pond: pond.check(check())).checks[0].result == "passed"
    with pytest.raises(CheckError) as raised:
        catchment.load("shop.item", {"id": [2], "n": [bad]}, mode="upsert")
    assert [(found.name, found.rows, len(found.first_rows)) for found in raised.value.checks] == [(check().name, 1, 1)]
    assert rows("FROM shop.item") == [(1, 1)]

    catchment.run("shop", lambda pond: pond.check(check(severity="warn")))
    with pytest.warns(RippleWarning, match="found 1 row"):
        report = catchment.load("shop.item", {"id": [2], "n": [bad]}, mode="upsert")
    assert "found 1 row" in repr(report)
    with catchment.begin("shop") as pond:
        assert pond.drop_check(check().name)


def test_a_view_is_inlined_described_and_seen_by_duckdb(shop, rows):
    def units(pond):
        small = pond.query("FROM orders.order_line WHERE order_id < 4").view("small")
        small.aggregate("store_id", units=agg.sum("quantity")).merge("units")
        pond.describe("units", "Units of each store.", {"UNITS": "How many were sold."})
        assert pond.con.sql("SELECT count(*) FROM small").fetchall() == [(pond.count_table("small"),)]

    shop.run("sales", units)
    shop.load("orders.order_line", {"order_id": [3]}, mode="delete")
    assert shop.behind("sales")["units"] == ["orders.order_line"]
    assert shop.run("sales", units)["units"].strategy == "incremental"
    assert (rows("FROM sales.units"), shop.behind("sales")) == ([(0, 4), (1, 2)], {})
    small, described = shop.tables("sales")
    assert (small.mode, small.bytes, described.column_descriptions) == ("view", 0, {"units": "How many were sold."})
    assert "Units of each store." in repr(described)


def cities(pond, source="shop.customer"):
    pond.trickle(source, p=1.0).alias("c").select("id, email, city").merge("cities", pk="id")


@pytest.fixture
def customers(catchment):
    """Two customers at version 1, of whom one moves at version 2."""
    both = {"id": [1, 2], "email": ["ann@example.com", "bob@example.com"], "city": ["Bern", "Rome"]}
    catchment.load("shop.customer", both, pk="id")
    catchment.load("shop.customer", [{"id": 1, "email": "ann@example.com", "city": "Oslo"}], mode="upsert")
    catchment.run("crm", cities)
    return catchment


def test_an_earlier_version_can_be_read_and_restored(customers, rows):
    first, second = customers.history("shop")
    sql = "SELECT city FROM shop.customer WHERE id = 1"
    for as_of in [1, first.stamp]:
        assert customers.query(sql, as_of=as_of).to_pylist() == [{"city": "Bern"}]
    with customers.begin("shop") as pond:
        assert "Bern" in pond.read_table("customer", as_of=1).to_arrow()["city"].to_pylist()
    versions = "SELECT city, valid_from, valid_to FROM shop.customer__history WHERE id = 1"
    assert rows(versions) == [("Bern", first.stamp, second.stamp), ("Oslo", second.stamp, None)]
    with pytest.raises(BuildError, match="neither a version nor a time"):
        customers.restore("shop.customer", "yesterday")

    assert "restore to version 1" in repr(customers.restore("shop.customer", 1))
    assert customers.run("crm", cities)["cities"].strategy == "incremental"
    assert rows("SELECT city FROM crm.cities") == [("Bern",), ("Rome",)]


def test_a_reader_of_a_renamed_table_keeps_its_state(customers):
    customers.rename("shop.customer", "person")
    customers.load("shop.person", {"id": [2]}, mode="delete")
    entry = customers.run("crm", lambda pond: cities(pond, "shop.person"))["cities"]
    assert (entry.strategy, entry.rows) == ("incremental", 1)


def test_an_erasure_reaches_consumers_and_history(customers, rows):
    erasure = ("shop.customer", "email = $1", ["ann@example.com"])
    planned = customers.erase(*erasure, dry_run=True)
    assert (planned.rows, planned.earlier_versions, [found["name"] for found in planned.consumers]) == (
        1,
        1,
        ["cities"],
    )
    assert rows("SELECT count(*) FROM shop.customer") == [(2,)]
    customers.erase(*erasure)
    assert customers.run("crm", cities)["cities"].reason == "erased"
    assert customers.compact("shop", grace=timedelta(0)).deleted_files > 0
    assert rows("SELECT id FROM shop.customer__history UNION ALL SELECT id FROM crm.cities__history") == [(2,), (2,)]
