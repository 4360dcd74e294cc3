//! The two Ponds: `shop` holds what clients sent, and `sales` what follows from it.

use std::sync::Arc;

use ripple_engine::{
    Catchment, Delta, How, Pond, Result, Rows, agg,
    arrow::{
        array::RecordBatch,
        datatypes::{DataType, Field, Schema},
        json::ReaderBuilder,
    },
};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Product {
    product_id: i64,
    name: String,
    cents: u32,
}

/// Quantities and prices are narrow, so that no order can overflow and fail every refresh after it.
#[derive(Serialize, Deserialize)]
pub struct Order {
    order_id: i64,
    product_id: i64,
    quantity: u16,
}

/// Any number of tasks may use it at once, and other processes may share its Catchment.
#[derive(Clone)]
pub struct Shop(Catchment);

impl Shop {
    /// Makes the tables if they are new, and catches up with anything that a crash left unrefreshed.
    pub async fn open(catchment: Catchment) -> Result<Self> {
        let products = &product_rows(&[])?;
        let orders = &order_rows(&[])?;
        let shop = Self(catchment);
        shop.change(|pond| async move {
            pond.upsert("product", products.clone()).pk("product_id").retain_n(10_000).await?;
            pond.upsert("line", orders.clone()).pk("order_id").retain_n(10_000).await
        })
        .await?;
        Ok(shop)
    }

    pub async fn put_products(&self, products: &[Product]) -> Result<()> {
        let rows = product_rows(products)?;
        self.change(|pond| pond.upsert("product", rows.clone())).await
    }

    pub async fn put_orders(&self, orders: &[Order]) -> Result<()> {
        let rows = order_rows(orders)?;
        self.change(|pond| pond.upsert("line", rows.clone())).await
    }

    pub async fn cancel_order(&self, order_id: i64) -> Result<()> {
        let key = || self.0.query("SELECT $1::BIGINT AS order_id").param(order_id);
        self.change(|pond| async move { pond.delete("line", key().await?).await }).await
    }

    /// The revenue of every product.
    pub async fn revenue(&self) -> Result<Rows> {
        self.0.query("FROM sales.revenue ORDER BY name").await
    }

    /// The revenue of the products called `name`, if they have any.
    pub async fn revenue_of(&self, name: &str) -> Result<Option<RecordBatch>> {
        self.0.get("sales.revenue", name).await
    }

    /// Waits until the revenue differs from that at the version `seen`. Returns the change, and the version that has it.
    pub async fn revenue_changes(&self, mut seen: u64) -> Result<(Delta, u64)> {
        loop {
            self.0.next_commit("sales", seen).await?;
            let (delta, version) = self.0.changes("sales.revenue", seen).await?;
            if !delta.is_empty() {
                return Ok((delta, version));
            }
            seen = version;
        }
    }

    /// Commits a change and then its consequences, so that whoever made it reads them next.
    ///
    /// Runs of one Pond take turns. A refresh takes in every change before it, and leaves those behind it nothing to do.
    async fn change<F: IntoFuture<Output = Result<bool>>>(&self, write: impl FnMut(Pond) -> F) -> Result<()> {
        self.0.begin("shop").run(write).await?;
        self.0.begin("sales").run(refresh).await.map(drop)
    }
}

async fn refresh(sales: Pond) -> Result<()> {
    sales
        .trickle("shop.line")
        .join(sales.trickle("shop.product"), "product_id", How::Inner)
        .mutate([("revenue", "quantity * cents")])
        .aggregate("name", [("orders", agg::count()), ("cents", agg::sum("revenue"))])
        .merge("revenue")
        .retain_n(100)
        .await?;
    Ok(())
}

fn product_rows(products: &[Product]) -> Result<RecordBatch> {
    rows(products, [("product_id", DataType::Int64), ("name", DataType::Utf8), ("cents", DataType::Int64)])
}

fn order_rows(orders: &[Order]) -> Result<RecordBatch> {
    rows(orders, ["order_id", "product_id", "quantity"].map(|name| (name, DataType::Int64)))
}

fn rows<const N: usize>(records: &[impl Serialize], columns: [(&str, DataType); N]) -> Result<RecordBatch> {
    let schema = Arc::new(Schema::new(columns.map(|(name, data_type)| Field::new(name, data_type, false)).to_vec()));
    let mut decoder = ReaderBuilder::new(schema.clone()).build_decoder()?;
    decoder.serialize(records)?;
    Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(schema)))
}
