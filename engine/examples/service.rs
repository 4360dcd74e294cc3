//! A tokio service that links the engine: tasks take in orders, one task keeps revenue fresh, and readers ask for it.
//!
//! Run it with `cargo run --example service`.

use std::sync::Arc;

use ripple_engine::{
    Catchment, How, Report, Result, agg,
    arrow::{
        array::{ArrayRef, Int64Array, RecordBatch},
        util::pretty::pretty_format_batches,
    },
};
use tokio::{sync::watch, task::JoinSet};

/// What a request handler would call. Runs of one Pond take turns, so any number of tasks may do this at once.
async fn place_order(catchment: &Catchment, order_id: i64, product_id: i64, quantity: i64) -> Result<()> {
    let columns = [("order_id", order_id), ("product_id", product_id), ("quantity", quantity)];
    let row = RecordBatch::try_from_iter(
        columns.map(|(name, value)| (name, Arc::new(Int64Array::from(vec![value])) as ArrayRef)),
    )?;
    let orders = catchment.begin("orders").await?;
    orders.upsert("line", row).pk("order_id").await?;
    orders.commit().await.map(drop)
}

/// Brings `sales.revenue` up to date with however many orders have come since the last time.
async fn refresh(catchment: &Catchment) -> Result<Report> {
    let sales = catchment.begin("sales").await?;
    sales
        .trickle("orders.line")
        .p(1.0)
        .join(sales.trickle("catalog.product"), "product_id", How::Inner)
        .mutate([("revenue", "quantity * price")])
        .aggregate("name", [("orders", agg::count()), ("revenue", agg::sum("revenue"))])
        .merge("revenue")
        .await?;
    sales.commit().await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let catchment = Catchment::open(&folder).await?;

    let catalog = catchment.begin("catalog").await?;
    let products = "SELECT * FROM (VALUES (0, 'kettle', 24.90), (1, 'teapot', 18.50)) t(product_id, name, price)";
    catalog.merge_table("product", catchment.query(products).await?).pk("product_id").await?;
    catalog.commit().await?;

    // Orders that arrive during a refresh are all taken in by the next one.
    let (ordered, mut orders) = watch::channel(());
    let refresher = tokio::spawn({
        let catchment = catchment.clone();
        async move {
            while orders.changed().await.is_ok() {
                for table in refresh(&catchment).await?.tables {
                    println!("{}: {}, +{} -{}", table.table, table.strategy, table.added, table.removed);
                }
            }
            Ok::<_, ripple_engine::Error>(())
        }
    });

    let mut handlers = JoinSet::new();
    for order_id in 0..12 {
        let (catchment, ordered) = (catchment.clone(), ordered.clone());
        handlers.spawn(async move {
            place_order(&catchment, order_id, order_id % 2, 1 + order_id % 3).await.map(|()| ordered.send_replace(()))
        });
    }
    drop(ordered);
    handlers.join_all().await.into_iter().collect::<Result<()>>()?;
    refresher.await??;

    let revenue = catchment.query("SELECT * FROM sales.revenue ORDER BY name").await?.collect().await?;
    println!("{}", pretty_format_batches(&revenue)?);
    Ok(())
}
