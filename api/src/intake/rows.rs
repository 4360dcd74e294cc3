//! The rows of a load's files, in the form that its write takes.

use std::sync::Arc;

use arrow::{
    array::{AsArray, BooleanArray, RecordBatch, new_null_array},
    compute::or_kleene,
    datatypes::{Schema, SchemaRef},
};
use ripple_engine::{
    Error, ErrorKind, Result, TableInfo,
    internal::{
        did_you_mean,
        loads::{Feed, FileId, Files, tag_rows, tagged_schema},
        same,
    },
};

use super::Load;
use crate::{
    input::{Batches, Input, InputFile, SurveyDepth, TargetTable, debezium::DELETE_COLUMN, options::ReadOptions},
    observer::SharedObserver,
};

/// A file whose rows are about to be written.
#[derive(Clone)]
pub struct PendingFile {
    pub file: InputFile,
    pub id: FileId,
    /// How many rows at the start of the file are left out of this write, because an earlier load took them.
    pub skipped_rows: u64,
    /// Whether its rows are to be removed from the table instead of added.
    pub is_retracted: bool,
}

impl PendingFile {
    /// A file of which every row is to be added.
    pub fn whole(file: InputFile, id: FileId) -> Self {
        Self { file, id, skipped_rows: 0, is_retracted: false }
    }

    /// Its `batches`, without the skipped rows.
    fn unskipped(&self, batches: Batches) -> Batches {
        let mut to_skip = self.skipped_rows as usize;
        Box::new(batches.map(move |batch| {
            let batch = batch?;
            let skipped = to_skip.min(batch.num_rows());
            to_skip -= skipped;
            Ok(batch.slice(skipped, batch.num_rows() - skipped))
        }))
    }
}

/// How many rows `file` has. It blocks.
pub fn count_rows(
    file: &InputFile,
    read: &ReadOptions,
    target: &TargetTable,
    observer: &SharedObserver,
) -> Result<u64> {
    let input = Input::open(vec![file.clone()], read, target.clone(), observer, SurveyDepth::Whole)?;
    input.batches().map(|batch| Ok(batch?.num_rows() as u64)).sum()
}

/// Returns the rows of `pending_files` without their skipped rows. `input` must have opened the same files in the same
/// order.
pub fn plain_rows(input: &Input, pending_files: &[PendingFile]) -> Batches {
    if pending_files.iter().all(|pending| pending.skipped_rows == 0) {
        return input.batches();
    }
    each_file(input, pending_files, |pending, batches| pending.unskipped(batches))
}

/// Passes the batches of each file through `read`, and joins the results.
fn each_file(
    input: &Input,
    pending_files: &[PendingFile],
    read: impl Fn(PendingFile, Batches) -> Batches + Send + 'static,
) -> Batches {
    let input = input.clone();
    let pending_files = Vec::from(pending_files);
    Box::new(
        pending_files
            .into_iter()
            .enumerate()
            .flat_map(move |(index, pending)| read(pending, input.file_batches(index))),
    )
}

/// Prepares rows for a [`Feed`]: it tags each with its file, its position and whether it is a delete.
#[derive(Clone)]
pub struct RowTagger {
    load: Arc<Load>,
    /// The table's columns: those of the files that are `kept`, and then those that the files lack.
    schema: SchemaRef,
    /// The positions of the files' columns that the table stores.
    kept: Vec<usize>,
    /// The position of the user's `delete_column`.
    delete_column: Option<usize>,
    /// The position of the column that marks Debezium's deletes.
    debezium_column: Option<usize>,
}

impl RowTagger {
    /// Matches the columns `given` in the files to the table `stored`, which `feed` writes.
    pub fn new(load: &Load, feed: &Feed, given: &Schema, stored: Option<&TableInfo>) -> Result<Self> {
        let find = |schema: &Schema, name: &str| schema.fields().iter().position(|field| same(field.name(), name));
        let pk = load.pk(stored);
        let is_continuation =
            stored.is_some() && matches!(feed, Feed::Upsert { files: Some(Files { has_new_rules: false, .. }), .. });
        let stored = stored.filter(|_| !load.options.replace_schema).map(|table| &*table.schema);
        let debezium_column = find(given, DELETE_COLUMN);
        let marker = load.changes.delete_column.as_deref();
        let delete_column = marker.and_then(|name| find(given, name));
        // A file without deletes may leave the column out. But a new column with a similar name suggests a typing
        // mistake, and so does a first run without the column.
        let is_new = |name: &&str| stored.is_none_or(|table| find(table, name).is_none());
        let new_columns = given.fields().iter().map(|field| field.name().as_str()).filter(is_new);
        if let Some(name) = marker.filter(|_| delete_column.is_none()) {
            let nearest = did_you_mean(name, new_columns);
            if !nearest.is_empty() || !is_continuation {
                let message = format!("--delete-column names `{name}`, which is not a column{nearest}");
                return Err(Error::new(ErrorKind::Input, message));
            }
        }

        // The delete column describes the change and not the row, so it is stored only if the table needs it anyway.
        let is_needed = |name: &str| {
            pk.iter().chain(&load.changes.order_by).any(|column| same(column, name))
                || stored.is_some_and(|table| find(table, name).is_some())
        };
        let is_kept = |index: &usize| {
            Some(*index) != debezium_column && (Some(*index) != delete_column || is_needed(given.field(*index).name()))
        };
        let kept: Vec<_> = (0..given.fields().len()).filter(is_kept).collect();
        // A column that only other files have is NULL, as if all were read together. A file of deletes needs only the
        // pk.
        let some_files = matches!(feed, Feed::SomeFiles { .. } | Feed::Upsert { files: Some(_), .. });
        let fills_columns = some_files || delete_column.is_some() || debezium_column.is_some();
        let lacking =
            stored.into_iter().filter(|_| fills_columns).flat_map(|table| table.fields()).filter(|field| {
                find(given, field.name()).is_none() && !pk.iter().any(|column| same(column, field.name()))
            });
        let fields: Vec<_> = kept.iter().map(|index| &given.fields()[*index]).chain(lacking).cloned().collect();
        Ok(Self {
            load: Arc::new(load.clone()),
            schema: Arc::new(Schema::new(fields)),
            kept,
            delete_column,
            debezium_column,
        })
    }

    /// The schema of the tagged rows: the tag columns, and then the table's columns.
    pub fn schema(&self) -> SchemaRef {
        tagged_schema(&self.schema)
    }

    /// The table's columns that the files lack.
    pub fn filled_columns(&self) -> impl Iterator<Item = &str> {
        self.schema.fields()[self.kept.len()..].iter().map(|field| field.name().as_str())
    }

    /// Returns the rows of `pending_files` with their tags, and without their skipped rows. `input` must have opened
    /// the same files in the same order.
    pub fn rows(self, input: &Input, pending_files: &[PendingFile]) -> Batches {
        each_file(input, pending_files, move |pending, batches| {
            let tagger = self.clone();
            let mut next_row = 0;
            Box::new(pending.unskipped(batches).map(move |batch| {
                let batch = batch?;
                let first_row = next_row;
                next_row += batch.num_rows() as i64;
                tagger.tag(&batch, &pending, first_row)
            }))
        })
    }

    /// Tags one batch. `first_row` is the number of its first row, counted from 0 after the file's skipped rows.
    fn tag(&self, batch: &RecordBatch, pending: &PendingFile, first_row: i64) -> Result<RecordBatch> {
        let mut deletes = BooleanArray::from(vec![pending.is_retracted; batch.num_rows()]);
        if let Some(column) = self.delete_column {
            deletes = self.load.changes.deletes(batch.column(column)).map_err(|cause| pending.file.error(cause))?;
        }
        if let Some(marks) = self.debezium_column.and_then(|column| batch.column(column).as_boolean_opt()) {
            deletes = or_kleene(&deletes, marks)?;
        }
        let kept = self.kept.iter().map(|index| batch.column(*index).clone());
        let lacking = &self.schema.fields()[self.kept.len()..];
        let filled = lacking.iter().map(|field| new_null_array(field.data_type(), batch.num_rows()));
        let rows = RecordBatch::try_new(self.schema.clone(), kept.chain(filled).collect())?;
        tag_rows(&rows, pending.id, first_row, &deletes)
    }
}
