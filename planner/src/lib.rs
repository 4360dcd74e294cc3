//! Turns builder recipes and SQL into one DataFusion logical plan, and that plan into a circuit.
//!
//! This crate is internal to Ripple, and its API changes without notice. Link `ripple-engine` instead.

mod builder;
pub mod catalog;
pub mod circuit;
mod determinism;
mod dialect;
mod fingerprint;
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
pub use plan::{Plan, PlanSource};
use ripple_functions::error;
pub use ripple_functions::{
    cast::{cast_as_sql, spell_out},
    error::{Error, ParseError, Result, did_you_mean},
    kernel::{FailedCall, PivotChanged, UserFailure},
    types::{Members, duckdb_type_name, ibis_type_name},
    user::UserFunction,
};
pub use session::{Culprit, find_culprit, session, window_values};
pub use sql::{Param, files_read, tables_read, with_parameters};
