"""Puddles stand in for the Sources' tables in `pond run` and `pond test`."""

from ripple_engine import Puddle, Rows, puddle


@puddle("orders.order_line", write="append", pk="order_id")
def order_lines(p: Puddle) -> Rows:
    return p.query("SELECT range AS order_id, 1 + range % 6 AS product_id, 1 + range % 4 AS quantity FROM range(60)")


@puddle("catalog.product", pk="product_id")
def products(p: Puddle) -> str:
    return "data/products.csv"
