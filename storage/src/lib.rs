//! Ripple's table and index formats.
//!
//! This crate is internal to Ripple, and its API changes without notice. Link `ripple-engine` instead.
//!
//! A [`Snapshot`] is one version of a Pond, and gives a [`TableView`] of each table. A [`Transaction`] makes the next
//! version: a [`TableWriter`] or an [`index::IndexWriter`] writes new files, and the commit lists them in a
//! [`manifest`]. Every call blocks, so the engine makes the calls on its own threads.
//!
//! A *run* is one transaction on a Pond, and its *stamp* is the time at which it began. In [`index`], a *sorted run* is
//! one part of an index. A table's rows are its *base* files plus its *log* of changes, and *folding* writes a new base
//! that includes the log. A *bare file* is a Parquet file that another tool put in a Pond, and that no manifest lists.

mod chain;
pub mod cleanup;
pub mod compact;
mod delegate;
pub mod failures;
mod file_names;
#[cfg(test)]
mod fuzz;
pub mod index;
mod limits;
mod lookup;
pub mod manifest;
pub mod names;
mod parquet_file;
mod past;
mod reserve;
mod runtime;
pub mod schema;
mod snapshot;
mod staging;
pub mod store;
mod table;
mod temporary;
mod tiers;
mod transaction;

pub use delegate::{SentTable, Stores, Ticket};
pub use limits::ROW_GROUP_ROWS;
pub use lookup::Lookups;
pub use parquet_file::{Bounds, Pruner, Zones};
pub use past::{Past, PastTable};
pub use ripple_zset::{
    BATCH_BYTES, BATCH_ROWS, Clock, Env, Error, Reservation, Result, STACK_BYTES, Stamp, SystemClock, ZBatch, batch,
    batch_rows, row,
};
pub use runtime::Runtime;
pub use snapshot::Snapshot;
pub use staging::Staging;
pub use table::{
    Batches, Changes, Checks, Draft, Erasure, History, HistoryIndexes, Needs, OnMismatch, Part, Prefetch, Prepared,
    Scan, Share, TableView, TableWriter, Target, Timeline, TimelineWriter, Write, Written, repeated_key,
};
pub use temporary::Temporary;
pub use transaction::Transaction;
