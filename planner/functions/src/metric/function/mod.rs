//! The functions that metrics are planned as: their names, their types, and the kernel that each computes with.

mod aggregate;
mod running;

use arrow::datatypes::DataType;
use datafusion::{common::plan_err, error::Result};

pub use aggregate::AggFunction;
pub use running::AccFunction;

use crate::types::duckdb_type_name;

/// Fails unless every argument is of the kind that `name` takes.
fn require(name: &str, args: &[DataType], kind: &str, accepts: impl Fn(&DataType) -> bool) -> Result<()> {
    match args.iter().find(|arg| !arg.is_null() && !accepts(arg)) {
        Some(arg) => plan_err!("`{name}` takes {kind}, not {}; cast the value first", duckdb_type_name(arg)),
        None => Ok(()),
    }
}
