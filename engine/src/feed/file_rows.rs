//! The hidden table that holds the rows of a table's files, and the tags on those rows.

use std::{collections::HashSet, sync::Arc};

use arrow::{
    array::{ArrayRef, AsArray, BooleanArray, Int8Array, Int64Array, RecordBatch},
    datatypes::{DataType, Field, Int64Type, Schema, SchemaRef},
};
use ripple_storage::{
    Env, OnMismatch, TableView, Target, ZBatch, manifest::Mode, names::FILE_ROWS_SUFFIX, schema::position,
};

use super::FileId;
use crate::Result;

/// The tag that holds the id of the row's file.
pub(super) const FILE_COLUMN: &str = "ripple:file";
/// The tag that holds the row's position in its file.
pub(super) const ROW_COLUMN: &str = "ripple:row";
/// The tag that holds the [`RowKind`].
pub(crate) const KIND_COLUMN: &str = "ripple:kind";
/// The number of tag columns, which come before a row's own columns.
pub(crate) const TAG_COLUMNS: usize = 3;

/// What a tagged row stands for. The numbers are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RowKind {
    Row = 0,
    Delete = 1,
    /// A row that a later one replaced, and whose values were erased because the table limits its history.
    Expired = 2,
}

/// The columns of tagged rows, whose own columns are `schema`.
pub fn tagged_schema(schema: &Schema) -> SchemaRef {
    let tags = [(FILE_COLUMN, DataType::Int64), (ROW_COLUMN, DataType::Int64), (KIND_COLUMN, DataType::Int8)];
    let tags = tags.map(|(name, data_type)| Arc::new(Field::new(name, data_type, true)));
    Arc::new(Schema::new(tags.into_iter().chain(schema.fields().iter().cloned()).collect::<Vec<_>>()))
}

/// Tags `rows`, which start at `first_row` of `file`. Those for which `deletes` is true remove their pk.
///
/// # Errors
/// If `deletes` and `rows` differ in length.
pub fn tag_rows(rows: &RecordBatch, file: FileId, first_row: i64, deletes: &BooleanArray) -> Result<RecordBatch> {
    let kind = |is_delete| if is_delete == Some(true) { RowKind::Delete as i8 } else { RowKind::Row as i8 };
    let tags: [ArrayRef; TAG_COLUMNS] = [
        Arc::new(Int64Array::from_value(file, rows.num_rows())),
        Arc::new(Int64Array::from_iter_values(first_row..first_row + rows.num_rows() as i64)),
        Arc::new(Int8Array::from_iter_values(deletes.iter().map(kind))),
    ];
    Ok(RecordBatch::try_new(tagged_schema(rows.schema_ref()), [&tags[..], rows.columns()].concat())?)
}

/// Describes the hidden table of `table`, which is sorted by `key`, then by file, then by row.
pub(super) fn target(table: &TableView, key: &[String], on_mismatch: OnMismatch) -> Target {
    let pk = key.iter().cloned().chain([FILE_COLUMN, ROW_COLUMN].map(String::from));
    let name = format!("{}{FILE_ROWS_SUFFIX}", table.name());
    let target = Target::new(&name, Mode::Merge, tagged_schema(table.schema()));
    // An upsert's copies keep as much history as their table, because a restore takes them back too. A table that is
    // all rows of its files reads them again after a restore.
    let retain_runs = Some(key.is_empty().then_some(0));
    Target { pk: Some(pk.collect()), retain_runs, on_mismatch, ..target }
}

/// Passes the rows of `files` in the hidden table `file_rows` to `take`, with negative weights.
pub(super) fn withdraw(
    env: &Env,
    file_rows: &TableView,
    files: &[FileId],
    take: impl Fn(ZBatch) -> Result<()> + Sync,
) -> Result<()> {
    let Some(file_column) = position(file_rows.schema(), FILE_COLUMN).filter(|_| !files.is_empty()) else {
        return Ok(());
    };
    let files: HashSet<FileId> = files.iter().copied().collect();
    let select = |batch: ZBatch| {
        let ids = batch.rows.column(file_column).as_primitive::<Int64Type>();
        take(batch.filter(&BooleanArray::from_unary(ids, |id| files.contains(&id)))?.negate())
    };
    let parts = file_rows.scan(env, &file_rows.all_columns()).current();
    env.parallel(parts, |part| part.read().try_for_each(|batch| select(batch?))).map(drop)
}
