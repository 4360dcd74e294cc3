//! Ripple's table and index formats.
//!
//! This crate is internal to Ripple, and its API changes without notice. Link `ripple-engine` instead.

#![allow(dead_code)]

mod compact;
mod env;
mod error;
pub mod index;
pub mod row;
mod staging;
pub mod store;
mod zbatch;

pub use env::{Clock, Env, Reservation, STACK_BYTES, Stamp, SystemClock};
pub use error::{Error, Result};
pub use staging::Staging;
pub use zbatch::{BATCH_BYTES, BATCH_ROWS, ZBatch, batch};
