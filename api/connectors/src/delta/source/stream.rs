//! Streams the rows of many files, reading a few at a time.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, Int64Array, RecordBatch},
    datatypes::{DataType, Field, Schema, SchemaRef},
};
use futures::{StreamExt, stream};
use ripple_engine::{Result, Rows};
use ripple_storage::{ZBatch, names::WEIGHT_COLUMN};

use crate::delta::reader::{Reader, WeightedFile};

/// Reading several files at once hides a bucket's latency. Each holds one row group in memory.
const FILES_AT_ONCE: usize = 4;

/// The rows of `files`, which must all have the weight 1.
pub fn plain_rows(reader: &Arc<Reader>, files: Vec<WeightedFile>) -> Rows {
    rows(reader, files, reader.schema.clone(), |_, batch| Ok(batch.rows))
}

/// The rows of `files`, with their weights in a last column.
pub fn weighted_rows(reader: &Arc<Reader>, files: Vec<WeightedFile>) -> Rows {
    let weight = Arc::new(Field::new(WEIGHT_COLUMN, DataType::Int64, false));
    let schema = Schema::new(Vec::from_iter(reader.schema.fields().iter().cloned().chain([weight])));
    rows(reader, files, schema.into(), |schema, ZBatch { rows, weights }| {
        let weights: ArrayRef = Arc::new(Int64Array::new(weights, None));
        Ok(RecordBatch::try_new(schema.clone(), [rows.columns(), &[weights]].concat())?)
    })
}

/// The batches of `files`, each as `shape` gives it the columns of `schema`.
fn rows(
    reader: &Arc<Reader>,
    files: Vec<WeightedFile>,
    schema: SchemaRef,
    shape: fn(&SchemaRef, ZBatch) -> Result<RecordBatch>,
) -> Rows {
    let reader = reader.clone();
    let columns = schema.clone();
    // `Rows` pulls a blocking iterator on a thread of its own, so the file is opened only there.
    let of_file = move |file: WeightedFile| {
        let reader = reader.clone();
        let schema = columns.clone();
        let batches = std::iter::once_with(move || reader.rows(&file)).flat_map(|opened| {
            let (batches, error) = opened.map_or_else(|error| (None, Some(Err(error))), |rows| (Some(rows), None));
            batches.into_iter().flatten().chain(error)
        });
        Rows::from_iter(columns.clone(), batches.map(move |batch| shape(&schema, batch?)))
    };
    Rows::from_stream(schema, stream::iter(files).map(of_file).flatten_unordered(FILES_AT_ONCE))
}
