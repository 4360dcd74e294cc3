//! End-to-end tests of the public APIs.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking, in its helpers too")]
#![allow(dead_code)]

mod metrics;
mod queries;
mod append;
mod builder;
mod join_model;
mod storage;
mod support;
mod work;
mod tables;
