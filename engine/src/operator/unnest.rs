//! Emits one row for each element of some lists. It is linear and keeps no state: each element has its row's weight.

use arrow::datatypes::SchemaRef;
use ripple_planner::circuit::Unnest;
use ripple_storage::{BATCH_ROWS, ZBatch};

use super::Sink;
use crate::Result;

pub fn unnest(batch: &ZBatch, spec: &Unnest, schema: &SchemaRef, sink: &Sink) -> Result<()> {
    for expanded in spec.expansion.apply(&batch.rows, BATCH_ROWS)? {
        let (origins, columns) = expanded?;
        let weights = origins.values().iter().map(|row| batch.weights[*row as usize]).collect();
        sink(ZBatch::new(schema.clone(), columns, weights)?)?;
    }
    Ok(())
}
