"""The Pond's Ripples. Each is called in every run, and the engine processes only the rows that have changed."""

from ripple_engine import Pond, agg, ripple


@ripple
def priced_line(pond: Pond) -> None:
    lines = pond.trickle("orders.order_line").alias("o")
    products = pond.trickle("catalog.product").alias("p")
    (
        lines.join(products, on="product_id")
        .select("o.order_id, p.category, o.quantity * p.unit_price::DECIMAL(10,2) AS revenue")
        .merge("priced_line", pk="order_id")
    )


@ripple(parents=[priced_line])
def category_revenue(pond: Pond) -> None:
    (
        pond.trickle("priced_line")
        .aggregate(by="category", lines=agg.count(), revenue=agg.sum("revenue"))
        .merge("category_revenue")
    )
