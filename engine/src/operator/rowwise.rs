//! The operators that look at one row at a time. They are linear, so the change to their output is their output on the
//! change, and they keep no state.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::{common::cast::as_boolean_array, physical_expr::PhysicalExpr};
use ripple_storage::ZBatch;

use crate::Result;

/// Keeps the rows for which `predicate` is true.
pub fn filter(batch: ZBatch, predicate: &Arc<dyn PhysicalExpr>) -> Result<ZBatch> {
    let keep = predicate.evaluate(&batch.rows)?.into_array(batch.len())?;
    Ok(batch.filter(as_boolean_array(&keep)?)?)
}

/// Evaluates `exprs` for each row, and keeps the row's weight.
pub fn project(batch: ZBatch, exprs: &[Arc<dyn PhysicalExpr>], schema: &SchemaRef) -> Result<ZBatch> {
    let columns =
        exprs.iter().map(|expr| expr.evaluate(&batch.rows)?.into_array(batch.len())).collect::<Result<_, _>>()?;
    Ok(ZBatch::new(schema.clone(), columns, batch.weights)?)
}
