//! Runs an [`UnnestNode`](crate::circuit::UnnestNode).

use arrow::{
    array::{RecordBatch, RecordBatchOptions},
    datatypes::SchemaRef,
};
use datafusion::{
    execution::{SendableRecordBatchStream, TaskContext, async_try_stream},
    physical_plan::stream::RecordBatchStreamAdapter,
};
use futures::TryStreamExt;

use crate::circuit::Expansion;

/// Expands the lists in each batch of `input`, and emits the result in batches of the session's size.
pub(super) fn run(
    expansion: Expansion,
    mut input: SendableRecordBatchStream,
    schema: SchemaRef,
    context: &TaskContext,
) -> SendableRecordBatchStream {
    let batch_rows = context.session_config().batch_size();
    let output_schema = schema.clone();
    let batches = async_try_stream(move |mut output| async move {
        while let Some(rows) = input.try_next().await? {
            for expanded in expansion.apply(&rows, batch_rows)? {
                let (origins, columns) = expanded?;
                let options = RecordBatchOptions::new().with_row_count(Some(origins.len()));
                output.emit(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?).await;
            }
        }
        Ok(())
    });
    Box::pin(RecordBatchStreamAdapter::new(output_schema, batches))
}
