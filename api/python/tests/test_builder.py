"""The builder and its metrics, judged by DuckDB."""

from datetime import timedelta

import duckdb
import ibis
import pytest

from ripple_engine import BuildError, DeltaError, QueryError, acc, agg, ripple

JOINED = "orders.order_line JOIN catalog.product USING (product_id)"


def priced(pond):
    lines = pond.trickle("orders.order_line").join(pond.trickle("catalog.product"), on="product_id")
    return lines.mutate(revenue="s0.quantity * s1.unit_price")


def assert_as_duckdb(catchment, table, sql):
    con = duckdb.connect()
    for name in ["orders.order_line", "catalog.product"]:
        con.register("given", catchment.query(f"FROM {name}"))
        con.execute(f"CREATE SCHEMA {name.split('.')[0]}; CREATE TABLE {name} AS FROM given")
    got = [tuple(row.values()) for row in catchment.query(f"FROM {table} ORDER BY 1").to_pylist()]
    wanted = con.sql(f"FROM ({sql}) ORDER BY 1").fetchall()
    assert len(got) == len(wanted) > 0
    for ours, theirs in zip(got, wanted, strict=True):
        assert ours == tuple(pytest.approx(value) if isinstance(value, float) else value for value in theirs)


def change(shop):
    shop.load("orders.order_line", {"order_id": [3]}, mode="delete")
    shop.load(
        "orders.order_line",
        shop.query("SELECT 5 AS order_id, * EXCLUDE order_id FROM orders.order_line WHERE order_id = 6"),
        mode="upsert",
    )


@pytest.mark.parametrize("how", ["inner", "left", "right", "full", "semi", "anti"])
def test_every_join_follows_a_change(shop, how):
    shop.load("catalog.product", {"product_id": [1]}, mode="delete")

    def joined(pond):
        lines = pond.trickle("orders.order_line", p=1.0).alias("o")
        lines = lines.join(pond.trickle("catalog.product"), on={"product_id": "product_id"}, how=how)
        lines.select("o.order_id, o.quantity").merge("joined", pk=["order_id"], key_filter=False)

    shop.run("sales", joined)
    change(shop)
    assert shop.run("sales", joined)["joined"].strategy == "incremental"
    sql = f"SELECT order_id, quantity FROM orders.order_line {how} JOIN catalog.product USING (product_id)"
    assert_as_duckdb(shop, "sales.joined", sql)


def test_every_aggregate_follows_a_change(shop):
    q, o = "quantity", "order_id"
    metrics = {
        "count(*)": agg.count(),
        "sum(quantity)": agg.sum(q),
        "avg(quantity)": agg.mean(q),
        "product(quantity)": agg.product(q),
        "min(quantity)": agg.min(q),
        "max(quantity)": agg.max(q),
        "arg_min(quantity, order_id)": agg.argmin(q, o),
        "arg_max(quantity, order_id)": agg.argmax(arg=q, by=o),
        "var_pop(quantity)": agg.var(q, "pop"),
        "stddev(quantity)": agg.stddev(q),
        "covar_pop(order_id, quantity)": agg.covariance(o, q, how="pop"),
        "corr(order_id, quantity)": agg.pearson_correlation(o, q),
        "regr_slope(quantity, order_id)": agg.ols_slope(o, q),
        "regr_intercept(quantity, order_id)": agg.ols_intercept(o, q),
        "sum(order_id)": agg.weight_total(o),
        "sum(quantity * order_id)": agg.weighted_sum(q, o),
        "sum(quantity * order_id) / sum(order_id)": agg.weighted_average(q, o),
        "bool_and(quantity > 1)": agg.bool_and("it's big"),
        "bool_or(quantity > 1)": agg.bool_or("it's big"),
        "bit_and(quantity)": agg.bit_and(q),
        "bit_or(quantity)": agg.bit_or(q),
    }

    def totals(pond):
        lines = pond.trickle("orders.order_line").mutate(**{"it's big": "quantity > 1"})
        lines.group_by("product_id").aggregate(**{f"m{n}": m for n, m in enumerate(metrics.values())}).merge("totals")

    shop.run("sales", totals)
    change(shop)
    assert shop.run("sales", totals)["totals"].strategy == "incremental"
    assert_as_duckdb(shop, "sales.totals", f"SELECT product_id, {', '.join(metrics)} FROM orders.order_line GROUP BY 1")


def test_every_accumulation_follows_a_change(shop):
    q = "quantity"
    metrics = {
        "count(*) OVER w": acc.count(),
        "sum(quantity) OVER w": acc.sum(q),
        "min(quantity) OVER w": acc.min(q),
        "max(quantity) OVER w": acc.max(q),
        "first(quantity) OVER w": acc.first(q),
        "product(quantity) OVER w": acc.product(q),
        "lag(quantity) OVER w": acc.prev(q),
        "lag(quantity, 2) OVER w": acc.lag(q, 2),
        "list_reduce(list(quantity::DOUBLE) OVER w, lambda a, b: 0.8 * a + 0.2 * b)": acc.ema(q, alpha=0.2),
        "quantity::DOUBLE": acc.tema(q, lam=1e3),
        "(2 * quantity - lag(quantity) OVER w)::DOUBLE": acc.convolution(q, (-1, 2)),
    }

    def running(pond):
        lines = pond.trickle("orders.order_line").select("order_id, store_id, quantity").along("order_id")
        lines = lines.accumulate(by="store_id", **{f"m{n}": m for n, m in enumerate(metrics.values())})
        lines.merge("running", pk="order_id")

    shop.run("sales", running)
    change(shop)
    assert shop.run("sales", running)["running"].strategy == "incremental"
    window = "WINDOW w AS (PARTITION BY store_id ORDER BY order_id)"
    sql = f"SELECT order_id, store_id, quantity, {', '.join(metrics)} FROM orders.order_line {window}"
    assert_as_duckdb(shop, "sales.running", sql)


def test_a_chain_continues_from_its_table_and_says_whether_it_changed(shop):
    @ripple
    def revenue(pond):
        lines = priced(pond).merge(
            "line", pk="order_id", retain_t=timedelta(days=30), retain_n=5, cluster_by="store_id"
        )
        totals = lines.aggregate(by="product_id", total=agg.sum("revenue")).merge("revenue")
        assert (lines.count(), totals.count(), lines.filter("order_id < 3").count()) == (40, 4, 3)
        if not totals.was_changed():
            pond.skip()

    assert [shop.run("sales", revenue).skipped for _ in range(2)] == [False, True]
    assert_as_duckdb(shop, "sales.revenue", f"SELECT product_id, sum(quantity * unit_price) FROM {JOINED} GROUP BY 1")
    line = shop.table_info("sales.line")
    assert (line.retain_t, line.retain_n, line.cluster_by) == (timedelta(days=30), 5, ["store_id"])


def test_an_ibis_expression_is_maintained_like_sql(shop):
    def medians(pond):
        lines = priced(pond).alias("lines")
        assert lines.schema()["ordered_at"] == "TIMESTAMP"
        t = ibis.table(lines.to_ibis_schema(), name="lines")
        lines.sql(t.group_by("product_id").agg(middle=t.quantity.median())).merge("median", pk="product_id")
        ranked = t.select("order_id", n=ibis.row_number().over(group_by="store_id", order_by="order_id"))
        lines.sql(ranked).merge("ranked", pk="order_id")

    shop.run("sales", medians)
    change(shop)
    assert {table.strategy for table in shop.run("sales", medians).tables} == {"incremental"}
    assert_as_duckdb(shop, "sales.median", "SELECT product_id, median(quantity) FROM orders.order_line GROUP BY 1")
    numbered = "SELECT order_id, row_number() OVER (PARTITION BY store_id ORDER BY order_id) - 1 FROM orders.order_line"
    assert_as_duckdb(shop, "sales.ranked", numbered)


def test_append_refuses_to_change_history_unless_told_to_drop_the_change(shop, rows):
    def log(pond):
        pond.trickle("orders.order_line").append("log", pk="order_id")

    def lenient(pond):
        pond.trickle("orders.order_line").append("log", pk="order_id", fail_on_conflict=False)

    shop.run("strict", log)
    shop.run("lenient", lenient)
    shop.load("orders.order_line", {"order_id": [3]}, mode="delete")
    with pytest.raises(DeltaError, match="order_id"):
        shop.run("strict", log)
    assert shop.run("lenient", lenient)["log"].rows == 40
    assert rows("SELECT order_id, _duckstring_d FROM lenient.log__droplog") == [(3, -1)]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda b: b.merge("t"), "pk"),
        (lambda b: b.aggregate(n=agg.count()), "by"),
        (lambda b: b.aggregate("store_id"), "metric"),
        (lambda b: b.aggregate("store_id", n="count(*)"), "agg.sum"),
        (lambda b: b.aggregate("store_id", n=acc.count()), "agg.sum"),
        (lambda b: b.aggregate("store_id", n=agg.var("quantity", "all")), "'pop'"),
        (lambda b: b.aggregate("store_id", n=agg.count()).append("t"), "merge"),
        (lambda b: b.accumulate(n=acc.count()).merge("t", pk="order_id"), "along"),
        (lambda b: b.along("order_id").accumulate(n=acc.ema("quantity", 2)).merge("t", pk="order_id"), "alpha"),
        (lambda b: b.mutate(_duckstring_x="1").merge("t", pk="order_id"), "_duckstring_"),
        (lambda b: b.mutate(x=1), "string"),
        (lambda b: b.sql("SELECT 1").merge("t", pk="order_id"), "alias"),
        (lambda b: b.join("catalog.product", on="product_id"), "builder"),
        (lambda b: b.join(b, on="order_id", how="outer"), "full"),
        (lambda b: b.merge("t", pk="order_id", retain_t="soon"), "length of time"),
        (lambda b: b.merge("t", pk="order_id", retain_n=-1), "retain_n"),
    ],
)
def test_misuse_is_a_build_error(shop, misuse, message):
    with shop.begin("sales") as pond, pytest.raises(BuildError, match=message):
        misuse(pond.trickle("orders.order_line"))


def test_a_failing_expression_names_its_row(shop):
    with shop.begin("sales") as pond, pytest.raises(QueryError, match="order_id = 7"):
        pond.trickle("orders.order_line").mutate(n="if(order_id = 7, 'x', '1')::INT").merge("t", pk="order_id")


def test_the_errors_are_where_duckstring_has_them():
    from ripple_engine.trickle import builder, io

    assert (builder.BuildError, io.DeltaError) == (BuildError, DeltaError)
    assert issubclass(BuildError, ValueError)
