use std::{
    io::{Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpStream},
};

use ripple_engine::{Catchment, Strategy, Wait};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime};

use crate::{http::routes, shop::Shop};

/// The service on a free port. It stops when the runtime is dropped.
fn serve(catchment: Catchment) -> (Runtime, SocketAddr) {
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(async { axum::serve(listener, routes(Shop::open(catchment).await.unwrap())).await });
    (runtime, address)
}

/// The status and body of the answer to a request such as `GET /revenue`.
fn call(address: SocketAddr, request: &str, body: &Value) -> (u16, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    let mut answer = String::new();
    let body = body.to_string();
    let head = format!("Connection: close\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{request} HTTP/1.1\r\nHost: shop\r\n{head}\r\n\r\n{body}").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

fn get(address: SocketAddr, path: &str) -> Value {
    let (_, body) = call(address, &format!("GET {path}"), &Value::Null);
    serde_json::from_str(&body).expect(&body)
}

#[test]
fn orders_from_many_clients_add_up_and_outlast_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Catchment::open(&folder).wait().unwrap();
    let (first, address) = serve(open());
    assert_eq!(get(address, "/revenue"), json!([]));
    let product = |id: i64, name: &str, cents: i64| json!({ "product_id": id, "name": name, "cents": cents });
    let order = |id: i64| json!({ "order_id": id, "product_id": id % 2, "quantity": 2 });
    let products = json!([product(0, "kettle", 100), product(1, "cook's knife", 7)]);
    assert_eq!(call(address, "POST /products", &products).0, 200);
    std::thread::scope(|clients| {
        for id in 0..20 {
            clients.spawn(move || assert_eq!(call(address, "POST /orders", &json!([order(id)])), (200, String::new())));
        }
    });
    let knives = json!({ "name": "cook's knife", "orders": 10, "cents": 140 });
    assert_eq!(get(address, "/revenue"), json!([knives, { "name": "kettle", "orders": 10, "cents": 2000 }]));
    assert_eq!(get(address, "/revenue/cook's%20knife"), knives);
    assert_eq!(call(address, "GET /revenue/spoon", &Value::Null).0, 404);
    let copy = get(address, "/changes/0");
    assert_eq!((&copy["reset"], copy["upserts"].as_array().unwrap().len()), (&json!(true), 2));

    let (status, why) = call(address, "POST /orders", &json!([order(30), order(30)]));
    assert!(status == 422 && why.contains("order_id = 30"), "{status} {why}");

    drop(first);
    let (_second, address) = serve(open());
    let waiting = std::thread::spawn(move || get(address, &format!("/changes/{}", copy["version"])));
    assert_eq!(call(address, "DELETE /orders/4", &Value::Null).0, 200);
    let kettles = json!({ "name": "kettle", "orders": 9, "cents": 1800 });
    assert_eq!(get(address, "/revenue/kettle"), kettles);
    assert_eq!(waiting.join().unwrap()["upserts"], json!([kettles]));
    let last = open().history("sales").wait().unwrap().pop().unwrap();
    assert_eq!((last.tables[0].strategy, last.tables[0].added), (Strategy::Incremental, 1));

    assert_eq!(call(address, "POST /orders", &(0..3000).map(order).collect()).0, 200);
    assert_eq!(get(address, "/revenue/kettle")["orders"], 1500);
}
