//! End-to-end tests of the public APIs.

#![expect(clippy::disallowed_methods, reason = "the models use the standard library's maths, to share no code")]
#![expect(clippy::unwrap_used, reason = "a test fails by panicking, in its helpers too")]

mod append;
mod builder;
mod checks;
mod cluster;
mod edit_log;
mod faulty_rows;
mod join_model;
mod metrics;
mod operators;
mod ownership;
mod queries;
mod readers;
mod reshaping;
mod same_values;
mod service;
mod storage;
mod support;
mod tables;
mod terminal_options;
mod types;
mod undo;
mod user_functions;
mod views;
mod work;
