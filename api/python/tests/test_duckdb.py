"""`pond.con`."""

import duckdb
import pytest


def test_sources_and_own_tables_are_views_that_follow_the_run(shop, rows):
    def totals(pond):
        with pytest.raises(duckdb.CatalogException):
            pond.con.sql("FROM order_line")
        lines = pond.read_table("orders.order_line")
        summed = pond.con.sql("SELECT store_id, sum(quantity) AS units FROM order_line GROUP BY 1")
        pond.merge_table("units", summed, pk="store_id")
        pond.trickle("orders.order_line").filter("order_id < 2").merge("first", pk="order_id")
        assert pond.con.sql("SELECT count(*) FROM units, first").fetchall() == [(4,)]
        assert lines.join(pond.con.table("first"), "order_id").count("*").fetchall() == [(2,)]
        pond.drop_table("units")
        with pytest.raises(duckdb.CatalogException):
            pond.con.sql("FROM units")

    shop.run("sales", totals)
    assert [table.name for table in shop.tables("sales")] == ["first"]


def test_a_table_can_be_rewritten_from_itself(catchment, rows):
    def grow(pond):
        new = pond.con.sql("SELECT 1 AS n")
        pond.write_table("order", pond.con.sql('FROM "order"').union(new) if pond.table_info("order") else new)

    for _ in range(3):
        catchment.run("shop", grow)
    assert rows('FROM shop."order"') == [(1,)] * 3


def test_a_table_made_in_sql_is_saved_with_the_run(catchment, rows):
    def run(sql):
        return catchment.run("feed", lambda pond: pond.con.execute(sql))

    run("""CREATE TABLE "My_Cursor" (hour INT); INSERT INTO my_cursor VALUES (1); CREATE TEMP TABLE t AS SELECT 1""")
    run("UPDATE my_cursor SET hour = hour + 1")
    with pytest.raises(duckdb.InvalidInputException):
        run("DELETE FROM my_cursor; SELECT error('no')")
    assert run("FROM my_cursor").tables == []
    assert ([table.name for table in catchment.tables()], rows("FROM feed.my_cursor")) == (["My_Cursor"], [(2,)])
    run("DROP TABLE my_cursor")
    assert catchment.tables() == []


def test_a_result_that_is_not_fetched_to_its_end_does_not_block_the_pond(shop, rows):
    with shop.begin("sales") as pond:
        (n,) = pond.con.execute("SELECT 7").fetchone()
        pond.write_table("seven", pond.con.sql(f"SELECT {n} AS n"))
        pond.con.execute("FROM range(3)")
        while found := pond.con.fetchone():
            pond.read_table("orders.order_line")
            pond.append_table("copy", {"n": list(found)})
        pond.con.execute("FROM seven")
    assert rows("FROM sales.seven UNION ALL FROM sales.copy") == [(0,), (1,), (2,), (7,)]


def test_a_write_takes_over_a_table_that_sql_made(catchment, rows):
    with catchment.begin("shop") as pond:
        pond.con.execute("CREATE TABLE item AS SELECT 1 AS id")
        pond.merge_table("item", pond.con.table("item"), pk="id")
        assert pond.con.sql("FROM item").fetchall() == [(1,)]
    assert catchment.table_info("shop.item").mode == "merge"
