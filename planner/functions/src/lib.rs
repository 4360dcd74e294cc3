//! The types and functions of Ripple's SQL dialect, which is DuckDB's, and the builder's metrics.
//!
//! Nothing here uses DataFusion's type coercion or its function names. Each operation checks its operands, casts them
//! itself, and gives a DataFusion expression whose value is DuckDB's. This crate knows nothing of queries, circuits or
//! sessions.
//!
//! Each module uses only those before it in this list:
//!
//! | Module | Holds |
//! |---|---|
//! | [`error`] | The error type, which the planner shares |
//! | [`types`] | SQL's types as Arrow types, and the calendar, time zones and JSON text behind their values |
//! | [`kernel`] | Typed expressions, calls, and the DataFusion function that runs each call |
//! | [`cast`] | Explicit and implicit casts |
//! | [`logic`] | `AND`, `OR`, `CASE` and `coalesce` |
//! | [`compare`] | Comparisons, and the keys of joins, groups and sorts |
//! | [`ordinal`] | Values as integers of the same order, for range joins |
//! | [`metric`] | The aggregates and running values that have a state of their own, for the builder and for SQL |
//! | [`scalars`] | Operators and scalar functions |
//! | [`aggregates`] | SQL's aggregate functions |
//! | [`windows`] | Window functions |
//! | [`user`] | Scalar functions that a user registers |
//!
//! This crate is internal to Ripple, and its API changes without notice. Link `ripple-engine` instead.

pub mod aggregates;
pub mod cast;
pub mod compare;
pub mod error;
pub mod kernel;
pub mod logic;
pub mod metric;
pub mod ordinal;
mod registry;
pub mod scalars;
pub mod types;
pub mod user;
pub mod windows;

pub use error::{Error, Result};
