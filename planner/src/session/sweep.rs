//! Runs a [`SweepNode`](crate::circuit::sweep::SweepNode).
//!
//! Rows arrive in the order in which their intervals start. Each row is paired with the rows of the other side whose
//! intervals have not ended yet, and is then kept until its own interval ends. So memory holds only the intervals that
//! cover one position.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array},
    compute::{concat_batches, filter_record_batch, take_arrays, take_record_batch},
    datatypes::{Decimal128Type, SchemaRef},
};
use datafusion::{
    common::resources_err,
    error::Result,
    execution::{SendableRecordBatchStream, TaskContext, async_try_stream},
    physical_expr::PhysicalExpr,
    physical_plan::stream::RecordBatchStreamAdapter,
};
use futures::TryStreamExt;

use super::groups::max_group_bytes;
use crate::circuit::sweep::{SWEEP_COLUMNS, SweepOutput, UnpairedRule};

/// The positions of the [`SWEEP_COLUMNS`] that it reads.
const KEY: usize = 0;
const START: usize = 1;
const END: usize = 3;
const IS_LEFT: usize = 4;

/// A sweep, ready to run.
#[derive(Debug)]
pub(super) struct Sweep {
    /// The test of a pair, over the output's columns.
    pub condition: Arc<dyn PhysicalExpr>,
    pub output: SweepOutput,
}

/// The rows kept from earlier batches, followed by a new batch.
struct SweepBuffer {
    rows: RecordBatch,
    /// Whether each row has matched a row of the other side.
    matched: Vec<bool>,
    /// The next row to visit.
    next: usize,
    /// The left and the right rows whose intervals may not have ended.
    held: [Vec<u32>; 2],
}

impl Sweep {
    /// Joins the sorted rows of `input`.
    pub fn run(
        self: Arc<Self>,
        mut input: SendableRecordBatchStream,
        schema: SchemaRef,
        context: &TaskContext,
    ) -> SendableRecordBatchStream {
        let batch_rows = context.session_config().batch_size();
        let max_bytes = max_group_bytes(context);
        let output_schema = schema.clone();
        let batches = async_try_stream(move |mut output| async move {
            let rows = RecordBatch::new_empty(input.schema());
            let mut buffer = SweepBuffer { rows, matched: Vec::new(), next: 0, held: Default::default() };
            loop {
                let batch = input.try_next().await?;
                if let Some(batch) = &batch {
                    buffer.rows = concat_batches(&batch.schema(), [&buffer.rows, batch])?;
                    buffer.matched.resize(buffer.rows.num_rows(), false);
                }
                while buffer.next < buffer.rows.num_rows() {
                    let candidates = buffer.candidates(batch_rows);
                    let pairs = self.matching_pairs(&mut buffer, candidates, &schema)?;
                    if self.output.pairs && pairs.num_rows() > 0 {
                        output.emit(pairs).await;
                    }
                }
                let alone = self.release(&mut buffer, batch.is_none(), &schema)?;
                if alone.num_rows() > 0 {
                    output.emit(alone).await;
                }
                if batch.is_none() {
                    return Ok(());
                } else if buffer.rows.get_array_memory_size() > max_bytes {
                    return resources_err!("the intervals of a join that overlap at one point must fit in memory");
                }
            }
        });
        Box::pin(RecordBatchStreamAdapter::new(output_schema, batches))
    }

    /// Returns the `candidates` that satisfy the condition, and marks their rows as matched.
    fn matching_pairs(
        &self,
        buffer: &mut SweepBuffer,
        candidates: [Vec<u32>; 2],
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        let [left_rows, right_rows] = candidates.map(UInt32Array::from);
        let (left, right) = buffer.rows.columns()[SWEEP_COLUMNS.len()..].split_at(self.output.left_columns);
        let columns = [take_arrays(left, &left_rows, None)?, take_arrays(right, &right_rows, None)?].concat();
        let pairs = with_matched(columns, vec![true; left_rows.len()], schema)?;
        let passes = self.condition.evaluate(&pairs)?.into_array(pairs.num_rows())?;
        for (pair, _) in passes.as_boolean().iter().enumerate().filter(|(_, passes)| *passes == Some(true)) {
            buffer.matched[left_rows.value(pair) as usize] = true;
            buffer.matched[right_rows.value(pair) as usize] = true;
        }
        Ok(filter_record_batch(&pairs, passes.as_boolean())?)
    }

    /// Drops the rows that can match no later row. Returns those of them that are output without a partner.
    fn release(&self, buffer: &mut SweepBuffer, is_last: bool, schema: &SchemaRef) -> Result<RecordBatch> {
        let rows = buffer.rows.clone();
        let starts = rows.column(START).as_primitive::<Decimal128Type>();
        let ends = rows.column(END).as_primitive::<Decimal128Type>();
        let position = starts.iter().next_back().flatten().filter(|_| !is_last);
        let mut kept = buffer.held.concat();
        kept.retain(|row| position.is_some_and(|position| ends.value(*row as usize) >= position));
        kept.sort_unstable();

        let is_left = rows.column(IS_LEFT).as_boolean();
        let is_given = |row: &u32| match self.output.alone[usize::from(!is_left.value(*row as usize))] {
            UnpairedRule::Never => false,
            UnpairedRule::IfUnmatched if buffer.matched[*row as usize] => false,
            _ => kept.binary_search(row).is_err(),
        };
        let given: Vec<_> = (0..rows.num_rows() as u32).filter(is_given).collect();
        let matched_among = |rows: &[u32]| rows.iter().map(|row| buffer.matched[*row as usize]).collect::<Vec<_>>();
        let columns = take_arrays(&rows.columns()[SWEEP_COLUMNS.len()..], &UInt32Array::from(given.clone()), None)?;
        let alone = with_matched(columns, matched_among(&given), schema)?;

        let on_side = |left: bool| (0..).zip(&kept).filter(move |(_, row)| is_left.value(**row as usize) == left);
        *buffer = SweepBuffer {
            matched: matched_among(&kept),
            next: kept.len(),
            held: [true, false].map(|left| on_side(left).map(|(position, _)| position).collect()),
            rows: take_record_batch(&rows, &UInt32Array::from(kept.clone()))?,
        };
        Ok(alone)
    }
}

impl SweepBuffer {
    /// Visits rows until about `enough` pairs of overlapping intervals are found. Returns their left and right rows.
    fn candidates(&mut self, enough: usize) -> [Vec<u32>; 2] {
        let keys = self.rows.column(KEY).as_binary::<i32>();
        let starts = self.rows.column(START).as_primitive::<Decimal128Type>();
        let ends = self.rows.column(END).as_primitive::<Decimal128Type>();
        let is_left = self.rows.column(IS_LEFT).as_boolean();
        let mut pairs = [Vec::new(), Vec::new()];
        while self.next < self.rows.num_rows() && pairs[0].len() < enough {
            let row = self.next;
            self.next += 1;
            if row > 0 && keys.value(row) != keys.value(row - 1) {
                self.held.iter_mut().for_each(Vec::clear);
            }
            if starts.is_null(row) || ends.is_null(row) {
                continue;
            }
            let side = usize::from(!is_left.value(row));
            let partners = &mut self.held[1 - side];
            partners.retain(|partner| ends.value(*partner as usize) >= starts.value(row));
            pairs[side].extend(std::iter::repeat_n(row as u32, partners.len()));
            pairs[1 - side].extend_from_slice(partners);
            if ends.value(row) >= starts.value(row) {
                self.held[side].push(row as u32);
            }
        }
        pairs
    }
}

/// Builds an output batch from `columns` and a last column of `matched`.
fn with_matched(mut columns: Vec<ArrayRef>, matched: Vec<bool>, schema: &SchemaRef) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(matched.len())).with_match_field_names(false);
    columns.push(Arc::new(BooleanArray::from(matched)));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}
