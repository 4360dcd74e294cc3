//! Writing rows to a table directly.

use std::sync::Arc;

use arrow::{
    array::{Array, AsArray, RecordBatch},
    compute::{CastOptions, cast_with_options},
    datatypes::{DataType, Int64Type, Schema, SchemaRef},
};
use ripple_storage::{
    Checks, Draft, Env, TableView, TableWriter, Target, Write as WriteKind, Written, ZBatch,
    manifest::{Table, Tally},
    names::{self, FILE_ROWS_SUFFIX, STAMP_COLUMN, WEIGHT_COLUMN},
    schema::position,
};

use super::Pond;
use crate::{
    Error, ErrorKind, Purpose, Reason, Result, Rows, Strategy, TableReport,
    feed::{Feed, FeedWrite, TAG_COLUMNS},
    job::awaitable,
    parallel_rows::push_all,
    rows::BatchIter,
    run::{PondRun, Update, ownership},
    table_options::{TableOptions, table_options},
};

/// A write that runs when awaited, and says whether it changed the table.
///
/// Columns match by name. A new column is accepted, and a type grows where no stored value changes. A missing column,
/// or a value that its column cannot hold exactly, is an [`ErrorKind::Delta`]. The table remembers its pk and
/// options, so later writes need not repeat them.
///
/// # Errors
/// [`ErrorKind::Delta`] if the rows do not fit the table, as with a repeated pk; [`ErrorKind::Build`] if the table or an
/// option is wrong for the call; and any error among the [`Rows`]. A write that fails leaves the run as it was.
#[derive(Debug)]
#[must_use = "a write does nothing until it is awaited"]
pub struct WriteTable {
    pond: Pond,
    rows: Rows,
    request: Request,
}

awaitable!(WriteTable => bool);

/// The table, kind and options of a direct write.
#[derive(Debug)]
struct Request {
    table: String,
    kind: WriteKind,
    is_seed: bool,
    /// Set for a load from files. Each row then starts with columns that say which file it came from.
    feed: Option<Feed>,
    options: TableOptions,
}

impl Pond {
    /// Replaces the plain table `table`. The same rows again do not republish it.
    pub fn write_table(&self, table: impl Into<String>, rows: impl Into<Rows>) -> WriteTable {
        self.write(WriteKind::Overwrite, table, rows)
    }

    /// Takes `rows` as the whole new state of the merge Trickle `table`, and logs their difference from the old.
    pub fn merge_table(&self, table: impl Into<String>, rows: impl Into<Rows>) -> WriteTable {
        self.write(WriteKind::Replace, table, rows)
    }

    /// Adds `rows` to the append Trickle `table`. With a pk, a row identical to a stored one, or to another among
    /// `rows`, is skipped, and a different one with that pk is an [`ErrorKind::Delta`].
    pub fn append_table(&self, table: impl Into<String>, rows: impl Into<Rows>) -> WriteTable {
        self.write(WriteKind::Append, table, rows)
    }

    /// Inserts `rows` into the merge Trickle `table`, each replacing any row with the same pk. The cost depends on the
    /// number of `rows`, not on the size of the table.
    pub fn upsert(&self, table: impl Into<String>, rows: impl Into<Rows>) -> WriteTable {
        self.write(WriteKind::Upsert, table, rows)
    }

    /// Removes from the merge Trickle `table` the rows whose pk is in `keys`. Other columns, and keys that are not in
    /// the table, are ignored.
    pub fn delete(&self, table: impl Into<String>, keys: impl Into<Rows>) -> WriteTable {
        self.write(WriteKind::Delete, table, keys)
    }

    /// Applies `rows`, weighted by their `_duckstring_d` column, to the merge Trickle `table`. Removing a row that is
    /// not there is an [`ErrorKind::Delta`].
    pub fn apply_zset(&self, table: impl Into<String>, rows: impl Into<Rows>) -> WriteTable {
        self.write(WriteKind::Change, table, rows)
    }

    /// Starts a write of rows that come from files.
    pub(crate) fn write_feed(&self, table: &str, feed: Feed, rows: Rows) -> WriteTable {
        let mut write = self.write(feed.kind(), table, rows);
        write.request.feed = Some(feed);
        write
    }

    fn write(&self, kind: WriteKind, table: impl Into<String>, rows: impl Into<Rows>) -> WriteTable {
        let request =
            Request { table: table.into(), kind, is_seed: false, feed: None, options: TableOptions::default() };
        WriteTable { pond: self.clone(), rows: rows.into(), request }
    }
}

impl WriteTable {
    table_options!(pk, retention, clustering, replace_schema);

    /// Marks the rows as seed rows, which a Ripple may replace.
    pub(crate) fn seed(mut self) -> Self {
        self.request.is_seed = true;
        self
    }

    async fn run(self) -> Result<bool> {
        let Self { pond, rows, request } = self;
        let schema = rows.schema();
        let (batches, pump) = rows.into_blocking();
        let write = pond.spawn_with_run(move |run, ripple| {
            let report =
                run.write(&request.table, |env, stored| request.execute(run, ripple, env, stored, &schema, batches))?;
            Ok(report.strategy != Strategy::Unchanged)
        });
        // A write that fails early must not wait for a stream that may never end.
        match futures::future::select(std::pin::pin!(write), pump).await {
            futures::future::Either::Left((written, _)) => written,
            futures::future::Either::Right(((), write)) => write.await,
        }
    }
}

impl Request {
    /// Writes `batches` to the table. In a run that only explains or verifies, the rows are not read.
    fn execute(
        &self,
        run: &PondRun,
        ripple: &str,
        env: &Env,
        stored: Option<&TableView>,
        schema: &SchemaRef,
        batches: BatchIter,
    ) -> Result<Update> {
        let (columns, weights) = self.split_weights(schema)?;
        let target = Target::new(&self.table, self.kind.mode(), Arc::new(schema.project(&columns)?));
        let options = stored.map(|stored| self.options.adjusting(&stored.table().clustering));
        let target = options.as_ref().unwrap_or(&self.options).apply(target);
        if self.kind == WriteKind::Overwrite && target.pk.as_ref().is_some_and(|pk| !pk.is_empty()) {
            return Err(Error::build(format!(
                "`{}` is written as a plain table, which has no pk; leave it out, or write a merge Trickle",
                self.table
            )));
        }
        let staging = run.txn.staging();
        let mut hidden = None;
        let written = if run.settings.purpose == Purpose::Write {
            let count = run.shared.progress.counter(&self.table);
            let mut batches = batches.map(|batch| {
                let batch = batch?;
                run.abort.check()?;
                check_batch_schema(&batch, schema)?;
                count(batch.num_rows());
                Ok(batch)
            });
            if let Some(feed) = &self.feed {
                let file_rows = run.hidden_table(&self.table, FILE_ROWS_SUFFIX);
                let write = FeedWrite { env, staging, target: &target, stored, file_rows: file_rows.as_ref() };
                let written;
                (written, hidden) = feed.write(&write, &mut batches)?;
                written
            } else {
                let writer = TableWriter::open(env, staging, stored, &target, self.kind, Checks::Indexed)?;
                push_all(env, batches, |batch| Ok(writer.push(with_weights(&batch, &columns, weights)?)?))?;
                writer.finish()?
            }
        } else {
            // Nothing is written, but later builders still need the table's columns.
            let blank = || Draft::open(env, staging, None, &target, false).map(|draft| draft.view().clone());
            Written { view: stored.cloned().map_or_else(blank, Ok)?, tally: Tally::default(), reindexed: false }
        };
        let mut view = written.view.clone();
        if self.is_seed {
            view = view.with(Table { seed: true, ..Table::clone(view.table()) });
        }

        let mut report = TableReport::unchanged(view.name(), view.table().mode, view.table().rows);
        // `explain` does not read the rows, so it assumes that they changed.
        let changed = run.settings.purpose == Purpose::Explain
            || written.tally != Tally::default()
            || stored.is_some_and(|stored| stored.schema() != view.schema());
        (report.strategy, report.reason) = match stored.map(|stored| stored.table().created == view.table().created) {
            None => (Strategy::Full, Some(Reason::FirstRun)),
            Some(false) => (Strategy::Full, Some(Reason::SchemaChanged)),
            _ if !changed => (Strategy::Unchanged, None),
            _ if self.kind == WriteKind::Overwrite => (Strategy::Full, Some(Reason::NotIncremental)),
            _ => (Strategy::Incremental, None),
        };
        report.count(&written);
        if report.strategy != Strategy::Unchanged {
            let whole_state = self.kind == WriteKind::Replace || matches!(self.feed, Some(Feed::SomeFiles { .. }));
            view = view.with(Table { whole_state, ..Table::clone(view.table()) });
        }
        // After a direct write changes an output, its operator state no longer matches its rows and must be discarded.
        let output = run.txn.read(|pond| pond.manifest().outputs.get(view.name()).map(|output| (**output).clone()));
        let output = output.filter(|_| report.strategy == Strategy::Unchanged);
        let owner = stored.and_then(|stored| run.owner_of(stored));
        let owner = ownership::after_direct_write(run.project_ripple(ripple), owner, stored, &view);
        // A table that now has another owner is no longer an output, even if no row changed.
        let output = output.filter(|_| owner.as_ref().is_some_and(|owner| owner.computed));
        Ok(Update { tables: [view].into_iter().chain(hidden).collect(), output, owner, report })
    }

    /// Returns the positions of the table's columns in `schema`, and of the weight column if the rows are a Z-set.
    fn split_weights(&self, schema: &Schema) -> Result<(Vec<usize>, Option<usize>)> {
        let tags = if self.feed.is_some() { TAG_COLUMNS } else { 0 };
        let mut columns = Vec::from_iter(tags..schema.fields().len());
        if self.kind != WriteKind::Change || self.feed.is_some() {
            return Ok((columns, None));
        }
        let refuse = |why: &str| {
            Error::delta(format!("the change to `{}` {why}: 1 for a row to add, -1 for one to remove", self.table))
        };
        let weights =
            position(schema, WEIGHT_COLUMN).ok_or_else(|| refuse("has no `_duckstring_d` column; add one"))?;
        if !matches!(schema.field(weights).data_type(), kind if kind.is_integer() || matches!(kind, DataType::Decimal128(_, 0) | DataType::Null))
        {
            return Err(refuse("has a `_duckstring_d` column that is not an integer; make it one"));
        }
        // The stamp column is ignored, so that a change log can be applied without editing it.
        columns.retain(|column| *column != weights && !names::same(schema.field(*column).name(), STAMP_COLUMN));
        Ok((columns, Some(weights)))
    }
}

/// Refuses a batch that differs from its stream's schema. Its columns would otherwise be silently dropped, filled or
/// cast.
fn check_batch_schema(batch: &RecordBatch, schema: &Schema) -> Result<()> {
    let given = batch.schema_ref().fields();
    let declared = schema.fields();
    let same = |(a, b): (&arrow::datatypes::FieldRef, &arrow::datatypes::FieldRef)| {
        a.name() == b.name() && a.data_type().equals_datatype(b.data_type())
    };
    if given.len() == declared.len() && given.iter().zip(declared).all(same) {
        return Ok(());
    }
    let message = format!(
        "a batch has the columns ({}), but its rows declared ({schema}); give every batch one schema",
        batch.schema()
    );
    Err(Error::new(ErrorKind::Input, message))
}

/// Selects `columns` of `batch`, with weights from the column `weights` or else a weight of 1.
fn with_weights(batch: &RecordBatch, columns: &[usize], weights: Option<usize>) -> Result<ZBatch> {
    let rows = batch.project(columns)?;
    let Some(weights) = weights else { return Ok(ZBatch::uniform(rows, 1)) };
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let weights = cast_with_options(batch.column(weights), &DataType::Int64, &strict).ok();
    let weights = weights
        .filter(|weights| weights.null_count() == 0)
        .map(|weights| weights.as_primitive::<Int64Type>().values().clone());
    let unusable = || Error::delta("a `_duckstring_d` is NULL or too large; give every row a weight, such as 1 or -1");
    Ok(ZBatch { rows, weights: weights.filter(|weights| !weights.contains(&i64::MIN)).ok_or_else(unusable)? })
}
