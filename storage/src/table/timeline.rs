//! Changes in the order of their stamps, from which a table's history can be replayed or written again.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, RecordBatch, TimestampMicrosecondArray},
    datatypes::{Int64Type, Schema, SchemaRef},
};

use super::{Part, TableView, write_in_order};
use crate::{
    Env, Result, Staging, Stamp, ZBatch,
    index::{KeyRange, Sorter, ZSet},
    manifest::{Clustering, Segment, Table, Tally},
    parquet_file::FileSeries,
    row::Layout,
    schema::{log_schema, stamp_field},
};

/// Weighted rows, each with the stamp of the run that made the change.
#[derive(Debug, Clone)]
pub struct Timeline {
    /// The layout of the stamp, followed by the rows' columns.
    layout: Layout,
    entries: ZSet,
}

/// Collects the changes of a [`Timeline`], from any number of threads.
#[derive(Debug)]
pub struct TimelineWriter {
    layout: Layout,
    pub(super) sorter: Sorter,
}

impl TimelineWriter {
    /// An empty timeline of rows of `schema`.
    pub fn new(env: &Env, schema: &Schema) -> Result<Self> {
        let fields = [stamp_field()].into_iter().chain(schema.fields().iter().cloned());
        let layout = Layout::whole_row(Arc::new(Schema::new(fields.collect::<Vec<_>>())))?;
        Ok(Self { layout, sorter: Sorter::new(env) })
    }

    /// Adds `change`, which the run at `stamp` made.
    pub fn push(&self, stamp: Stamp, change: ZBatch) -> Result<()> {
        let stamps: ArrayRef =
            Arc::new(TimestampMicrosecondArray::from_value(stamp, change.len()).with_timezone("UTC"));
        let columns = [&[stamps], change.rows.columns()].concat();
        self.push_stamped(&ZBatch::new(self.layout.schema().clone(), columns, change.weights)?)
    }

    /// Adds changes whose first column is their stamp.
    pub fn push_stamped(&self, changes: &ZBatch) -> Result<()> {
        self.sorter.push_rows(&self.layout, changes)
    }

    /// Sorts the changes.
    pub fn finish(self) -> Result<Timeline> {
        Ok(Timeline { layout: self.layout, entries: self.sorter.finish()? })
    }
}

impl Timeline {
    /// `columns` of the net change after `since`, up to and including `until`.
    pub fn between(&self, env: &Env, since: Stamp, until: Stamp, columns: &[usize]) -> Result<Vec<Part>> {
        let range = KeyRange { start: encode_stamp(Some(since + 1))?, end: Some(encode_stamp(Some(until + 1))?) };
        let columns = Vec::from_iter(columns.iter().map(|column| column + 1));
        let layout = Layout::whole_row(Arc::new(self.layout.schema().project(&columns)?))?;
        let net = Sorter::new(env);
        for batch in self.entries.batches(&self.layout, range) {
            net.push_rows(&layout, &batch?.project(&columns)?)?;
        }
        Ok(Part::of_sorted(env, &net.finish()?, &layout, &Vec::from_iter(0..columns.len())))
    }
}

impl TableView {
    /// The stamps of the runs that changed it after its horizon, oldest first.
    pub fn logged_stamps(&self, env: &Env) -> Result<Vec<Stamp>> {
        let mut stamps = Vec::new();
        for segment in self.table.log.iter().filter(|segment| segment.last > self.table.horizon) {
            stamps.extend(self.stamps(env, segment)?.into_iter().filter(|stamp| *stamp > self.table.horizon));
        }
        Ok(stamps)
    }

    /// The same table with another history, and no key index. That starts at the first of `stamps`, has the changes in
    /// `timeline` at the other stamps, and ends with `rows`.
    pub fn with_history(
        &self,
        env: &Env,
        staging: &Staging,
        stamps: &[Stamp],
        timeline: &Timeline,
        rows: &ZSet,
    ) -> Result<Self> {
        let (base, tally) = write_in_order(env, staging, self, (rows, &self.layout()?), None, Vec::new())?;
        let schema = log_schema(&self.schema);
        let mut log = Vec::new();
        if let [_, later @ ..] = stamps
            && !later.is_empty()
        {
            let mut segment = SegmentWriter::new(env, staging, self);
            for batch in timeline.entries.batches(&timeline.layout, KeyRange::default()) {
                segment.write(&as_logged(batch?, &schema)?)?;
            }
            log.push(segment.finish(later)?);
        }
        Ok(self.with(Table {
            rows: tally.added,
            horizon: stamps.first().copied().unwrap_or(self.table.horizon),
            base,
            base_order: Some(Clustering::default()),
            folded: log.len(),
            log,
            key_index: None,
            ..Table::clone(&self.table)
        }))
    }
}

/// Converts changes whose first column is their stamp to the columns of a log.
fn as_logged(changes: ZBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let len = changes.len();
    let (stamps, columns) = changes.rows.columns().split_at(1);
    let weights: ArrayRef = Arc::new(arrow::array::Int64Array::new(changes.weights.clone(), None));
    Ok(crate::batch(schema.clone(), [columns, &[weights], stamps].concat(), len)?)
}

/// Writes a segment from rows that already have their weights and stamps.
pub(super) struct SegmentWriter<'a> {
    files: FileSeries<'a>,
    weight_column: usize,
    tally: Tally,
}

impl<'a> SegmentWriter<'a> {
    pub fn new(env: &Env, staging: &'a Staging, view: &TableView) -> Self {
        let files = FileSeries::new(env, staging, view.name(), log_schema(&view.schema));
        Self { files, weight_column: view.schema.fields().len(), tally: Tally::default() }
    }

    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        for weight in rows.column(self.weight_column).as_primitive::<Int64Type>().values() {
            let side = if *weight > 0 { &mut self.tally.added } else { &mut self.tally.removed };
            *side = side.saturating_add(weight.unsigned_abs());
        }
        self.files.write(rows)
    }

    /// The segment of the runs at `stamps`, of which there must be one or more. A run may have no rows.
    pub fn finish(self, stamps: &[Stamp]) -> Result<Segment> {
        let tally = Tally { touched: self.tally.added.saturating_add(self.tally.removed), ..self.tally };
        let files = self.files.finish_with_stamps(stamps)?;
        Ok(Segment { first: stamps[0], last: stamps[stamps.len() - 1], runs: stamps.len() as u64, tally, files })
    }
}

/// `stamp` as a field of an entry. These bytes sort as the stamps do, with NULL last.
pub(super) fn encode_stamp(stamp: Option<Stamp>) -> Result<Vec<u8>> {
    let layout = stamp_layout()?;
    let column = Arc::new(TimestampMicrosecondArray::from(vec![stamp]).with_timezone("UTC"));
    Ok(layout.encode(&ZBatch::new(layout.schema().clone(), vec![column], vec![1].into())?)?.get(0).to_vec())
}

/// The layout of entries that start with a stamp.
pub(super) fn stamp_layout() -> Result<Layout> {
    Layout::whole_row(Arc::new(Schema::new([stamp_field()])))
}
