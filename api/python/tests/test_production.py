"""Checks, views, descriptions, and undoing mistakes."""

import pytest

from ripple_engine import Check, CheckError, RippleWarning, agg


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
