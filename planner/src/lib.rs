//! Turns builder recipes and SQL into one DataFusion logical plan, and that plan into a circuit.
//!
//! This crate is internal to Ripple, and its API changes without notice. Link `ripple-engine` instead.

mod builder;
pub mod catalog;
pub mod circuit;
mod determinism;
mod dialect;
mod error;
mod fingerprint;
mod json_members;
mod logical;
pub mod metric;
mod plan;
pub mod recipe;
mod semantics;
mod session;
mod sql;
#[cfg(test)]
mod tests;

pub use builder::plan;
pub use dialect::{
    cast::{cast_as_sql, spell_out},
    types::{duckdb_type_name, ibis_type_name},
};
pub use error::{Error, ParseError, Result, did_you_mean};
pub use json_members::Members;
pub use plan::{Plan, PlanSource};
pub use session::{session, window_values};
pub use sql::{Param, tables_read, with_parameters};
