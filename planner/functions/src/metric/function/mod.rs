//! The functions behind the metrics: their names, their types, and the aggregator that computes each.

mod aggregate;
mod running;

use arrow::datatypes::DataType;
use datafusion::{common::plan_err, error::Result};

pub use aggregate::AggFunction;
pub use running::AccFunction;

use crate::types::duckdb_type_name;

/// Fails unless `accepts` is true of every argument's type. The error says that the function `name` takes `kind`.
fn require(name: &str, args: &[DataType], kind: &str, accepts: impl Fn(&DataType) -> bool) -> Result<()> {
    match args.iter().find(|arg| !arg.is_null() && !accepts(arg)) {
        Some(arg) => plan_err!("`{name}` takes {kind}, not {}; cast the value first", duckdb_type_name(arg)),
        None => Ok(()),
    }
}
