//! Writes sorted entries to Parquet files, and counts them.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, TimestampMicrosecondArray};

use super::TableView;
use crate::{
    Env, Result, Staging, Stamp, ZBatch,
    index::{KeyRange, PARALLEL_ENTRIES, ZSet},
    limits::FILE_ROWS,
    manifest::{DataFile, Tally},
    parquet_file::FileSeries,
    row::Layout,
    schema::log_schema,
};

/// Writes the rows in `sorted` in order. With a `stamp` they become the files of a log segment, and otherwise base
/// files. A new file starts at each key in `cuts`. Any columns that `layout` has after the table's are left out.
pub(crate) fn write_in_order(
    env: &Env,
    staging: &Staging,
    view: &TableView,
    (sorted, layout): (&ZSet, &Layout),
    stamp: Option<Stamp>,
    mut cuts: Vec<Vec<u8>>,
) -> Result<(Vec<DataFile>, Tally)> {
    // The ranges are estimated from a sample. Aim below a full file, or many ranges would end in a very small one.
    let parts = sorted.entries().div_ceil(FILE_ROWS / 8 * 7).next_multiple_of(threads_for(env, sorted.entries()));
    cuts.extend(sorted.split(parts as usize, |entry| layout.key(entry)).into_iter().map(|range| range.start));
    write_ranges(env, staging, view, (sorted, layout), stamp, KeyRange::between(cuts))
}

/// How many threads should write this many `rows`. Each writes files of its own.
pub(super) fn threads_for(env: &Env, rows: u64) -> u64 {
    (rows / (2 * PARALLEL_ENTRIES)).clamp(1, env.threads() as u64)
}

/// As [`write_in_order`], for only the rows in `ranges`. Each range starts a new file.
pub(crate) fn write_ranges(
    env: &Env,
    staging: &Staging,
    view: &TableView,
    (sorted, layout): (&ZSet, &Layout),
    stamp: Option<Stamp>,
    ranges: Vec<KeyRange>,
) -> Result<(Vec<DataFile>, Tally)> {
    let columns = view.all_columns();
    let logged = log_schema(view.schema());
    let write_range = |range: KeyRange| -> Result<_> {
        let schema = if stamp.is_some() { logged.clone() } else { view.schema().clone() };
        let mut files = FileSeries::new(env, staging, view.name(), schema);
        let mut write = |batch: ZBatch| match (batch.project(&columns)?, stamp) {
            (batch, Some(stamp)) => files.write(&with_log_columns(batch, stamp, &logged)?),
            (batch, None) => batch.expand().try_for_each(|rows| files.write(&rows?)),
        };
        let mut cursor = sorted.cursor().within(range);
        let mut decoder = layout.decoder();
        let mut builder = TallyBuilder::default();
        while cursor.advance()? {
            builder.count(layout, cursor.entry(), cursor.change());
            decoder.push(cursor.entry(), cursor.change())?;
            if decoder.is_full() {
                write(decoder.finish()?)?;
            }
        }
        write(decoder.finish()?)?;
        Ok((files.finish()?, builder.tally))
    };
    let (files, tallies): (Vec<_>, Vec<_>) = env.parallel(ranges, write_range)?.into_iter().unzip();
    Ok((files.concat(), tallies.into_iter().sum()))
}

/// The rows of `batch`, followed by a log's weight and stamp columns.
pub(super) fn with_log_columns(
    batch: ZBatch,
    stamp: Stamp,
    schema: &arrow::datatypes::SchemaRef,
) -> Result<arrow::array::RecordBatch> {
    let len = batch.len();
    let stamps = TimestampMicrosecondArray::from_value(stamp, len).with_timezone("UTC");
    let extra: [ArrayRef; 2] = [Arc::new(Int64Array::new(batch.weights, None)), Arc::new(stamps)];
    Ok(crate::batch(schema.clone(), [batch.rows.columns(), &extra].concat(), len)?)
}

/// Computes the [`Tally`] of a change from its entries, which must come in order.
#[derive(Default)]
pub(super) struct TallyBuilder {
    tally: Tally,
    /// The key of the previous entry.
    key: Vec<u8>,
}

impl TallyBuilder {
    pub fn of(change: &ZSet, layout: &Layout) -> Result<Tally> {
        let mut cursor = change.cursor();
        let mut builder = Self::default();
        while cursor.advance()? {
            builder.count(layout, cursor.entry(), cursor.change());
        }
        Ok(builder.tally)
    }

    #[inline]
    fn count(&mut self, layout: &Layout, entry: &[u8], weight: i64) {
        let is_new_key = self.key.is_empty() || !entry.starts_with(&self.key);
        if is_new_key {
            layout.key(entry).clone_into(&mut self.key);
        }
        self.tally.count(weight, is_new_key);
    }
}
