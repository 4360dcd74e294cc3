//! Repairs an append Trickle that took a half-written row. Its log cannot hold a removal, so the table is written again
//! and its history restarts.

use arrow::{array::AsArray, datatypes::Int8Type};
use ripple_storage::{
    Checks, Draft, TableWriter, Target, Write as Kind, Written, ZBatch,
    index::{KeyRange, Sorter},
    schema::Conform,
};

use super::{
    Batches, FeedWrite,
    file_rows::{KIND_COLUMN, RowKind},
};
use crate::{Error, Result};

/// Rewrites the table with the rows of `batches` added, and those that are tagged as deletes removed.
pub(super) fn write(write: &FeedWrite<'_>, batches: Batches<'_>) -> Result<Written> {
    let FeedWrite { env, staging, target, stored, .. } = *write;
    let before = Draft::open(env, staging, stored, target, true)?;
    let view = before.view();
    let layout = before.layout();
    let change = Sorter::new(env);
    for batch in batches {
        let rows = batch?;
        let kinds = rows.column(rows.schema_ref().index_of(KIND_COLUMN)?).as_primitive::<Int8Type>().values();
        let weights = kinds.iter().map(|kind| if *kind == RowKind::Delete as i8 { -1 } else { 1 }).collect();
        change.push_rows(layout, &ZBatch { rows, weights }.conform(layout.schema())?)?;
    }
    let rows = view.sorted_rows(env)?.plus(&change.finish()?);

    let table = view.table();
    let target = Target {
        pk: Some(table.pk.clone()),
        retain_runs: Some(table.retention.runs),
        retain_micros: Some(table.retention.micros),
        clustering: Some(table.clustering.clone()),
        ..Target::new(view.name(), table.mode, view.schema().clone())
    };
    let writer = TableWriter::open(env, staging, None, &target, Kind::Append, Checks::Indexed)?;
    for batch in rows.batches(layout, KeyRange::default()) {
        let batch = batch?;
        if batch.weights.iter().any(|weight| *weight < 0) {
            let name = view.name();
            return Err(Error::delta(format!(
                "the half-written row is no longer in `{name}` as it was taken; drop the table to load its files again"
            )));
        }
        writer.push(batch)?;
    }
    Ok(writer.finish()?)
}
