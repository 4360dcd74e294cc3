//! Merging neighbouring segments. Every row keeps its weight and stamp, so the history reads as before.

use std::ops::Range;

use crate::{
    Env, Result, Staging, TableView,
    manifest::{Segment, Table},
    parquet_file::FileSeries,
    schema::log_schema,
};

/// `view` with the segments in `range` as one.
pub fn merge(env: &Env, staging: &Staging, view: &TableView, range: Range<usize>) -> Result<TableView> {
    let mut table = Table::clone(view.table());
    let (segments, schema) = (&table.log[range.clone()], log_schema(view.schema()));
    let (mut files, mut stamps) = (FileSeries::new(env, staging, view.name(), schema.clone()), Vec::new());
    for segment in segments {
        stamps.extend(view.stamps(env, segment)?);
        for file in segment.files.iter().map(|file| view.reader(env, file)) {
            for row_group in 0..file.row_groups() {
                file.read(row_group, &schema, &[])?.try_for_each(|rows| files.write(&rows?))?;
            }
        }
    }
    let merged = Segment {
        first: table.log[range.start].first,
        last: table.log[range.end - 1].last,
        runs: stamps.len() as u64,
        tally: segments.iter().map(|segment| segment.tally).sum(),
        files: files.finish_with_stamps(&stamps)?,
    };
    if range.end <= table.folded {
        table.folded -= range.len() - 1;
    }
    table.log.splice(range, [merged]);
    Ok(view.with(table))
}
