//! An HTTP service that takes in products and orders, keeps each product's revenue fresh, and serves it.
//!
//! ```sh
//! cargo run -- ./catchment 8080
//! curl 127.0.0.1:8080/products --json '[{"product_id": 1, "name": "kettle", "cents": 2490}]'
//! curl 127.0.0.1:8080/orders --json '[{"order_id": 1, "product_id": 1, "quantity": 2}]'
//! curl 127.0.0.1:8080/revenue/kettle
//! curl 127.0.0.1:8080/changes/0
//! curl -X DELETE 127.0.0.1:8080/orders/1
//! ```

mod http;
mod shop;
#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;

use ripple_engine::Catchment;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let root = arguments.next().ok_or("usage: orders-service CATCHMENT [PORT]")?;
    let port = arguments.next().map_or(Ok(8080), |port| port.parse())?;

    let shop = shop::Shop::open(Catchment::open(root).await?).await?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("listening on {}", listener.local_addr()?);
    let interrupted = async { drop(tokio::signal::ctrl_c().await) };
    Ok(axum::serve(listener, http::routes(shop)).with_graceful_shutdown(interrupted).await?)
}
