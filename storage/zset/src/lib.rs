//! Z-sets, which are collections of rows where each row has a weight that may be negative.
//!
//! This crate is internal to Ripple, and its API changes without notice. Link `ripple-engine` instead.
//!
//! A [`ZBatch`] holds weighted rows as Arrow columns. A [`row::Layout`] encodes each row as a byte string, called an
//! *entry*, that sorts as the row does. An [`index::Sorter`] turns entries into an [`index::ZSet`], which an
//! [`index::Cursor`] reads in order. The bytes of a `ZSet` are in [blobs](blob), in memory or in files.

pub mod blob;
mod block_cache;
#[cfg(test)]
mod damage;
mod env;
mod error;
pub mod index;
pub mod row;
mod zbatch;

pub use env::{Clock, Env, Reservation, STACK_BYTES, Stamp, SystemClock};
pub use error::{Error, Result};
pub use zbatch::{BATCH_BYTES, BATCH_ROWS, ZBatch, batch, batch_rows};
