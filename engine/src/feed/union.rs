//! A table that is all rows of its files.
//!
//! change = the rows of new and corrected files - the earlier rows of corrected and removed files

use ripple_storage::{Checks, OnMismatch, TableView, TableWriter, Write as Kind, Written, ZBatch};

use super::{Batches, FeedWrite, FileId, file_rows};
use crate::{Result, parallel_rows::push_all};

/// Adds `batches` and removes the rows of the `withdrawn` files. With `None`, the batches replace the whole table.
pub(super) fn write(
    write: &FeedWrite<'_>,
    withdrawn: Option<&[FileId]>,
    batches: Batches<'_>,
) -> Result<(Written, Option<TableView>)> {
    let FeedWrite { env, staging, target, stored, .. } = *write;
    let kind = if withdrawn.is_some() { Kind::Change } else { Kind::Replace };
    let table = TableWriter::open(env, staging, stored, target, kind, Checks::Indexed)?;
    let stored_copies = write.file_rows.filter(|_| withdrawn.is_some());
    let copies_target = file_rows::target(table.view(), &[], OnMismatch::Evolve);
    let copies = TableWriter::open(env, staging, stored_copies, &copies_target, kind, Checks::None)?;

    let push = |batch: ZBatch| -> Result<()> {
        table.push(batch.clone())?;
        Ok(copies.push(batch)?)
    };
    push_all(env, batches, |batch| push(ZBatch::uniform(batch, 1)))?;
    file_rows::withdraw(env, copies.view(), withdrawn.unwrap_or_default(), push)?;
    Ok((table.finish()?, Some(copies.finish()?.view)))
}
