//! What the Python package needs to run folds whose types are known only at run time.

use arrow::datatypes::DataType;
pub use ripple_planner::{
    UserFailure,
    metric::{
        Fold, Running, Segment, Start,
        state::{put_bytes, take_bytes},
    },
};
use ripple_storage::schema::ColumnType;

/// The Arrow type in which a table holds values of `data_type`. The error completes a sentence about a column.
pub fn stored_type(data_type: &DataType) -> Result<DataType, String> {
    Ok(ColumnType::of(data_type)?.data_type())
}
