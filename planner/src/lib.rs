//! Turns builder recipes and SQL into one DataFusion logical plan, and that plan into a circuit.
//!
//! This crate is internal to Ripple, and its API changes without notice. Link `ripple-engine` instead.

pub mod catalog;
pub mod circuit;
mod error;
pub mod metric;
mod plan;
pub mod recipe;

pub use error::{Error, Result, did_you_mean};
pub use plan::{Plan, PlanSource};
