//! The routes, and the engine's rows and errors as responses.

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{delete, get, post},
};
use ripple_engine::{Error, ErrorKind, Rows, arrow::json::ArrayWriter};
use serde_json::{Value, json};

use crate::shop::{Order, Product, Shop};

pub fn routes(shop: Shop) -> Router {
    Router::new()
        .route("/products", post(put_products))
        .route("/orders", post(put_orders))
        .route("/orders/{id}", delete(cancel_order))
        .route("/revenue", get(revenue))
        .route("/revenue/{name}", get(revenue_of))
        .route("/changes/{version}", get(changes))
        .with_state(shop)
}

async fn put_products(State(shop): State<Shop>, Json(products): Json<Vec<Product>>) -> Result<(), Failure> {
    Ok(shop.put_products(&products).await?)
}

async fn put_orders(State(shop): State<Shop>, Json(orders): Json<Vec<Order>>) -> Result<(), Failure> {
    Ok(shop.put_orders(&orders).await?)
}

async fn cancel_order(State(shop): State<Shop>, Path(id): Path<i64>) -> Result<(), Failure> {
    Ok(shop.cancel_order(id).await?)
}

async fn revenue(State(shop): State<Shop>) -> Result<Json<Value>, Failure> {
    Ok(Json(to_json(shop.revenue().await?).await?))
}

async fn revenue_of(State(shop): State<Shop>, Path(name): Path<String>) -> Result<Response, Failure> {
    let Some(row) = shop.revenue_of(&name).await? else { return Ok(StatusCode::NOT_FOUND.into_response()) };
    Ok(Json(to_json(row.into()).await?[0].take()).into_response())
}

/// Answers only when there is a change. A client keeps a copy up to date by asking again with the version that it got.
async fn changes(State(shop): State<Shop>, Path(seen): Path<u64>) -> Result<Json<Value>, Failure> {
    let (delta, version) = shop.revenue_changes(seen).await?;
    let deletes = to_json(delta.deletes()).await?;
    let upserts = to_json(delta.upserts()).await?;
    Ok(Json(json!({ "version": version, "reset": delta.is_full(), "deletes": deletes, "upserts": upserts })))
}

async fn to_json(mut rows: Rows) -> Result<Value, Error> {
    let mut writer = ArrayWriter::new(Vec::new());
    while let Some(batch) = rows.next_batch().await? {
        writer.write(&batch)?;
    }
    writer.finish()?;
    serde_json::from_slice(&writer.into_inner()).map_err(|error| Error::wrap(ErrorKind::Query, error))
}

struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self.0.kind() {
            ErrorKind::Delta | ErrorKind::Input => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorKind::Conflict | ErrorKind::Storage => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, self.0.to_string()).into_response()
    }
}
