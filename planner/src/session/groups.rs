//! Aggregate and window operators that read sorted rows one group at a time.
//!
//! The sort below them can spill, so only the current group must fit in memory. DataFusion's own operators hold every
//! group: a hash aggregate cannot spill its lists, and the window operator collects its whole input.

use std::{ops::Range, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    compute::{concat, concat_batches, interleave, partition},
    datatypes::SchemaRef,
};
use datafusion::{
    common::resources_err,
    error::Result,
    execution::{SendableRecordBatchStream, TaskContext, async_try_stream, memory_pool::MemoryLimit},
    logical_expr::{EmitTo, GroupsAccumulator},
    physical_expr::{PhysicalExpr, PhysicalSortExpr, aggregate::AggregateFunctionExpr, window::WindowExpr},
    physical_expr_common::utils::evaluate_expressions_to_arrays,
    physical_plan::{aggregates::AggregateExec, stream::RecordBatchStreamAdapter},
};
use futures::TryStreamExt;

use crate::dialect::aggregates::Ordered;

/// A `GROUP BY` that is computed over sorted rows, because one of its aggregates collects or orders its values.
#[derive(Debug)]
pub(super) struct SortedAggregate {
    pub keys: Vec<Arc<dyn PhysicalExpr>>,
    /// How the rows of a group must be sorted. A list in any other order is sorted in memory.
    pub order: Vec<PhysicalSortExpr>,
    calls: Vec<Arc<AggregateFunctionExpr>>,
    filters: Vec<Option<Arc<dyn PhysicalExpr>>>,
}

/// One aggregate call with its accumulator.
struct RunningCall {
    operands: Vec<Arc<dyn PhysicalExpr>>,
    filter: Option<Arc<dyn PhysicalExpr>>,
    accumulator: Box<dyn GroupsAccumulator>,
}

impl SortedAggregate {
    /// Takes over the `partial` step of a DataFusion aggregate. Returns `None` if hashing can compute it.
    pub fn of(partial: &AggregateExec) -> Option<Self> {
        let lists = partial.aggr_expr().iter().filter(|call| Ordered::of(call.fun()).is_some());
        let order = lists.map(|call| call.order_bys()).max_by_key(|order| order.len())?;
        Some(Self {
            keys: partial.group_expr().input_exprs(),
            order: order.to_vec(),
            calls: partial.aggr_expr().to_vec(),
            filters: partial.filter_expr().to_vec(),
        })
    }

    /// Creates an accumulator for each aggregate call.
    fn start(&self) -> Result<Vec<RunningCall>> {
        let calls = self.calls.iter().zip(&self.filters).map(|(call, filter)| {
            let mut operands = call.expressions();
            let accumulator = match Ordered::of(call.fun()) {
                Some(function) if call.order_bys() == self.order => {
                    function.accumulator_for(call.field().data_type(), call.is_distinct(), &[])
                }
                _ => {
                    operands.extend(call.order_bys().iter().map(|key| key.expr.clone()));
                    call.create_groups_accumulator()?
                }
            };
            Ok(RunningCall { operands, filter: filter.clone(), accumulator })
        });
        calls.collect()
    }

    /// Aggregates the sorted `input`, and emits each group as soon as it ends.
    pub fn run(
        self: Arc<Self>,
        mut input: SendableRecordBatchStream,
        schema: SchemaRef,
        context: &TaskContext,
    ) -> SendableRecordBatchStream {
        let max_bytes = max_group_bytes(context);
        let output_schema = schema.clone();
        let batches = async_try_stream(move |mut output| async move {
            let mut calls = self.start()?;
            let mut boundaries = Boundaries::new(self.keys.clone());
            let finish = |calls: &mut [RunningCall], mut columns: Vec<ArrayRef>, groups: usize| -> Result<_> {
                for call in calls {
                    columns.push(call.accumulator.evaluate(EmitTo::First(groups))?);
                }
                Ok(RecordBatch::try_new(schema.clone(), columns)?)
            };
            if self.keys.is_empty() {
                // With no keys there is a group even when there are no rows.
                update(&mut calls, &RecordBatch::new_empty(input.schema()), &[])?;
            }
            while let Some(rows) = input.try_next().await? {
                let EndedGroups { ends, keys } = boundaries.advance(&rows)?;
                update(&mut calls, &rows, &ends)?;
                if !ends.is_empty() {
                    output.emit(finish(&mut calls, keys, ends.len())?).await;
                }
                if calls.iter().map(|call| call.accumulator.size()).sum::<usize>() > max_bytes {
                    return resources_err!(
                        "one group of `list`, `string_agg`, `median` or the like must fit in memory"
                    );
                }
            }
            if let Some(keys) = boundaries.last_keys.or_else(|| self.keys.is_empty().then(Vec::new)) {
                output.emit(finish(&mut calls, keys, 1)?).await;
            }
            Ok(())
        });
        Box::pin(RecordBatchStreamAdapter::new(output_schema, batches))
    }
}

/// Adds `rows` to the accumulators. The rows before the first of `ends` continue group 0, and each end starts a new
/// group.
fn update(calls: &mut [RunningCall], rows: &RecordBatch, ends: &[usize]) -> Result<()> {
    let mut groups = Vec::with_capacity(rows.num_rows());
    for (group, end) in ends.iter().copied().chain([rows.num_rows()]).enumerate() {
        groups.resize(end, group);
    }
    for call in calls {
        let operands = evaluate_expressions_to_arrays(&call.operands, rows)?;
        let passes = evaluate_expressions_to_arrays(&call.filter, rows)?;
        let passes = passes.first().map(AsArray::as_boolean);
        call.accumulator.update_batch(&operands, &groups, passes, ends.len() + 1)?;
    }
    Ok(())
}

/// Window functions that need all rows of a partition at once. They share their partition and order.
#[derive(Debug)]
pub(super) struct WholeWindow {
    pub calls: Vec<Arc<dyn WindowExpr>>,
}

impl WholeWindow {
    /// Buffers the sorted `input` until a partition ends, and then emits its rows with the functions' values.
    pub fn run(
        self: Arc<Self>,
        mut input: SendableRecordBatchStream,
        schema: SchemaRef,
        context: &TaskContext,
    ) -> SendableRecordBatchStream {
        let max_bytes = max_group_bytes(context);
        let batch_rows = context.session_config().batch_size();
        let output_schema = schema.clone();
        let batches = async_try_stream(move |mut output| async move {
            let mut boundaries = Boundaries::new(self.calls[0].partition_by().to_vec());
            let mut open = OpenPartition::default();
            let mut is_finished = false;
            while !is_finished {
                let next = input.try_next().await?;
                is_finished = next.is_none();
                let rows = next.unwrap_or_else(|| RecordBatch::new_empty(input.schema()));
                let ends = if is_finished { vec![0] } else { boundaries.advance(&rows)?.ends };
                let cut = ends.last().copied().unwrap_or(0);
                if !ends.is_empty() && open.rows + cut > 0 {
                    let mut whole = std::mem::take(&mut open);
                    let ends: Vec<_> = ends.iter().map(|end| whole.rows + end).collect();
                    whole.batches.push(rows.slice(0, cut));
                    let result = self.evaluate(whole.batches, &ends, &schema)?;
                    for start in (0..result.num_rows()).step_by(batch_rows) {
                        output.emit(result.slice(start, batch_rows.min(result.num_rows() - start))).await;
                    }
                }
                open.push(rows.slice(cut, rows.num_rows() - cut))?;
                if open.bytes > max_bytes {
                    return resources_err!(
                        "one partition of a window must fit in memory, so partition by more columns"
                    );
                }
            }
            Ok(())
        });
        Box::pin(RecordBatchStreamAdapter::new(output_schema, batches))
    }

    /// Appends a column for each function to the rows of `batches`. `ends` says where each partition ends.
    fn evaluate(&self, batches: Vec<RecordBatch>, ends: &[usize], schema: &SchemaRef) -> Result<RecordBatch> {
        let rows = concat_batches(&batches[0].schema(), &batches)?;
        drop(batches);
        let starts = [0].into_iter().chain(ends.iter().copied());
        let partitions: Vec<_> = starts.zip(ends).map(|(start, end)| start..*end).collect();
        let mut columns = rows.columns().to_vec();
        for call in &self.calls {
            columns.push(window_values(call.as_ref(), &rows, &partitions)?);
        }
        Ok(RecordBatch::try_new(schema.clone(), columns)?)
    }
}

/// A window function's value for each row of each of the `partitions` of `rows`.
pub fn window_values(function: &dyn WindowExpr, rows: &RecordBatch, partitions: &[Range<usize>]) -> Result<ArrayRef> {
    let results = partitions.iter().map(|range| function.evaluate(&rows.slice(range.start, range.len())));
    let results = results.collect::<Result<Vec<_>>>()?;
    Ok(concat(&results.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

/// The buffered rows of the partition that has not ended yet.
#[derive(Default)]
struct OpenPartition {
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl OpenPartition {
    fn push(&mut self, rows: RecordBatch) -> Result<()> {
        for column in rows.columns() {
            self.bytes += column.to_data().get_slice_memory_size()?;
        }
        self.rows += rows.num_rows();
        self.batches.push(rows);
        Ok(())
    }
}

/// The most memory that one group may use. As in a circuit, that is the whole memory limit, which is twice the pool.
pub(super) fn max_group_bytes(context: &TaskContext) -> usize {
    match context.memory_pool().memory_limit() {
        MemoryLimit::Finite(pool_bytes) => pool_bytes.saturating_mul(2),
        MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
    }
}

/// Finds where the keys of sorted rows change, within a batch and from one batch to the next.
struct Boundaries {
    keys: Vec<Arc<dyn PhysicalExpr>>,
    /// The keys of the last row seen.
    last_keys: Option<Vec<ArrayRef>>,
}

/// The groups that ended in one batch.
#[derive(Default)]
struct EndedGroups {
    /// For each group, the position of the first row after it.
    ends: Vec<usize>,
    /// Their keys, by column.
    keys: Vec<ArrayRef>,
}

impl Boundaries {
    fn new(keys: Vec<Arc<dyn PhysicalExpr>>) -> Self {
        Self { keys, last_keys: None }
    }

    /// Takes the next batch, and returns the groups that ended before or inside it.
    fn advance(&mut self, rows: &RecordBatch) -> Result<EndedGroups> {
        if self.keys.is_empty() || rows.num_rows() == 0 {
            return Ok(EndedGroups::default());
        }
        let keys = evaluate_expressions_to_arrays(&self.keys, rows)?;
        let row = |position: usize| -> Vec<_> { keys.iter().map(|key| key.slice(position, 1)).collect() };
        let previous = self.last_keys.replace(row(rows.num_rows() - 1)).unwrap_or_else(|| row(0));
        let pick = |positions: &[(usize, usize)]| -> Result<Vec<ArrayRef>> {
            previous.iter().zip(&keys).map(|(old, new)| Ok(interleave(&[old, new], positions)?)).collect()
        };
        let mut ends: Vec<_> = partition(&keys)?.ranges().iter().skip(1).map(|range| range.start).collect();
        if partition(&pick(&[(0, 0), (1, 0)])?)?.len() > 1 {
            ends.insert(0, 0);
        }
        let last_rows: Vec<_> = ends.iter().map(|end| end.checked_sub(1).map_or((0, 0), |last| (1, last))).collect();
        Ok(EndedGroups { keys: pick(&last_rows)?, ends })
    }
}
