//! Removes rows from a table and from all of its history.

use ripple_planner::{
    recipe::{Recipe, Root, Step, Terminal, quote_name},
    with_parameters,
};
use ripple_storage::{
    Env, Erasure, Snapshot, Stamp, TableView,
    index::{Sorter, ZSet},
    manifest::{Mode, Output, Table},
    names::{self, DROPLOG_SUFFIX, FILE_ROWS_SUFFIX, OFFSET_SUFFIX},
    schema::{Column, ColumnType, Conform},
};
use serde::Serialize;

use super::{
    Consumer, companion,
    consumers::{consumers_of, has_read},
    own_table, pond_and_table,
};
use crate::{
    Catchment, Error, Param, Purpose, Reason, Result, Strategy, TableReport,
    feed::{KIND_COLUMN, RowKind},
    job::awaitable,
    run::{CheckPolicy, PondRun, Settings, Update, forget_failure_messages},
    source::{BoundPlan, Extras, Source},
};

/// How many of the erased rows are described.
const SHOWN_ROWS: usize = 10;

/// An erasure that runs when awaited. Made by [`Catchment::erase`].
#[derive(Debug, Clone)]
#[must_use = "an erasure does nothing until it is awaited"]
pub struct Erase {
    catchment: Catchment,
    table: String,
    condition: String,
    params: Vec<Param>,
    is_dry_run: bool,
}

awaitable!(Erase => Erased);

/// What an erasure removed or, in a dry run, would remove.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Erased {
    /// The name of the Pond.
    pub pond: String,
    /// The table's name within its Pond.
    pub table: String,
    /// The Pond's version afterwards.
    pub version: u64,
    /// Whether there is anything to commit. That can be so with no matching row, if the table has less history than its
    /// earlier files or its consumers.
    pub has_effect: bool,
    /// The number of current rows.
    pub rows: u64,
    /// The number of rows that were replaced or deleted earlier, and were still in the table's history.
    pub earlier_versions: u64,
    /// The number of rows in the table's drop log, and in its copies of input files.
    pub copies: u64,
    /// The first few rows, each as `id = 7, ...`. Current rows come first.
    pub first_rows: Vec<String>,
    /// All that may hold rows that came from the table.
    pub consumers: Vec<Consumer>,
}

impl Catchment {
    /// Removes the rows for which the SQL `condition` is true from `pond.table` and from all of its history. This cannot
    /// be undone, so look at a [dry run](Erase::dry_run) first.
    ///
    /// If the latest version of a pk matches, all of its versions go. Any other version goes only if it matches itself.
    /// The next run of each consumer erases what came from those rows. The old files are deleted after the grace
    /// period, or at once by [`compact`](Self::compact) with a grace of zero.
    ///
    /// ```
    /// # use ripple_engine::{Catchment, Wait};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # async {
    /// # let catchment = Catchment::open(&folder).await?;
    /// let shop = catchment.begin("shop").await?;
    /// shop.upsert("customer", catchment.query("SELECT 7 AS id, 'a@example.com' AS email").await?).pk("id").await?;
    /// shop.commit().await?;
    ///
    /// let erased = catchment.erase("shop.customer", "email = $1").param("a@example.com").await?;
    /// assert_eq!(erased.rows, 1);
    /// # Ok::<(), ripple_engine::Error>(()) }.wait().unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Build`](crate::ErrorKind::Build) if there is no such table, or if its next run would compute the rows again, and
    /// [`Query`](crate::ErrorKind::Query) if the condition is wrong or fails on some row.
    pub fn erase(&self, table: impl Into<String>, condition: impl Into<String>) -> Erase {
        let (table, condition) = (table.into(), condition.into());
        Erase { catchment: self.clone(), table, condition, params: Vec::new(), is_dry_run: false }
    }
}

impl Erase {
    /// Sets the value of the condition's next parameter: `$1` on the first call, `$2` on the second, and so on. The
    /// value is never read as SQL.
    pub fn param(mut self, value: impl Into<Param>) -> Self {
        self.params.push(value.into());
        self
    }

    /// With `true`, only finds out what would be erased, and changes nothing.
    pub fn dry_run(self, is_dry_run: bool) -> Self {
        Self { is_dry_run, ..self }
    }

    async fn run(self) -> Result<Erased> {
        let (pond, table) = pond_and_table(&self.table)?;
        let condition = match &self.params[..] {
            [] => self.condition,
            params => with_parameters(&self.condition, params).map_err(|error| Error::from(error).in_query())?,
        };
        let settings = Settings {
            purpose: if self.is_dry_run { Purpose::Explain } else { Purpose::Write },
            // The condition is not recorded, because it often holds the very values that are to be erased.
            action: Some(format!("erase from {table}")),
            // An erasure is a duty, so no check may forbid it.
            checks: CheckPolicy::Skip,
            ..Settings::default()
        };
        let (erased, report) =
            self.catchment.correct(&pond, settings, move |run| erase(run, &table, &condition)).await?;
        Ok(Erased { version: report.version, ..erased })
    }
}

/// Finds the rows of the table `name` that meet `condition` and, if the run writes, erases them.
fn erase(run: &PondRun, name: &str, condition: &str) -> Result<Erased> {
    let env = &run.shared.env;
    let pond = run.txn.base();
    let table = own_table(run, name)?;
    let suffixes = [DROPLOG_SUFFIX, OFFSET_SUFFIX, FILE_ROWS_SUFFIX];
    let companions = Vec::from_iter(suffixes.iter().filter_map(|suffix| companion(pond, table.name(), suffix)));
    let mut matches = ZSet::default();
    for holder in [&table].into_iter().chain(&companions) {
        matches = matches.plus(&matches_in(run, &table, holder, condition)?);
    }
    let erasure = Erasure::of_matches(env, &table, &matches)?;
    let mut erased = describe(env, &erasure, &companions)?;
    erased.consumers = consumers_of(&run.shared.store, &table)?;
    // Rows that have left the table's own history may still be in its earlier files, or in a consumer's history.
    let stored = table.table();
    let has_earlier_rows =
        (stored.mode == Mode::Plain && stored.horizon > stored.created) || has_older_consumer(run, &table, &erased)?;
    erased.has_effect = !matches.is_empty() || has_earlier_rows;

    let owner = run.owner_of(&table);
    let is_live_output = owner.as_ref().is_some_and(|owner| owner.computed && !owner.retired);
    if is_live_output && erased.rows > 0 && stored.mode != Mode::Append {
        let read = pond.manifest().outputs.get(table.name()).into_iter().flat_map(|output| output.sources.keys());
        let sources = Some(names::list(read.map(String::as_str))).filter(|list| !list.is_empty());
        return Err(Error::build(format!(
            "`{}` is computed, so its next run would bring these rows back; erase them where they come from, in {}",
            table.full_name(),
            sources.as_deref().unwrap_or("its sources")
        )));
    }
    if !erased.has_effect || run.settings.purpose != Purpose::Write {
        return Ok(erased);
    }

    // A failed run of any Pond may have read the rows, even if that Pond has never committed.
    for pond in Snapshot::ponds(&run.shared.store)? {
        forget_failure_messages(&run.shared, Snapshot::latest(&run.shared.store, &pond)?.folder());
    }
    run.write(table.name(), |env, _| {
        let without = |view: &TableView| view.without(env, run.txn.staging(), &erasure);
        let tables = [&table].into_iter().chain(&companions).map(without).collect::<Result<Vec<_>, _>>()?;
        let mut output = pond.manifest().outputs.get(table.name()).map(|output| Output::clone(output));
        if let Some(output) = output.as_mut().filter(|_| stored.mode == Mode::Append) {
            output.edited = output.edited.or(Some(table.position()));
            output.circuit = None;
            output.indexes.clear();
        }
        let report = TableReport {
            strategy: Strategy::Full,
            reason: Some(Reason::Erased),
            removed: erased.rows,
            ..TableReport::unchanged(table.name(), stored.mode, tables[0].table().rows)
        };
        Ok(Update { tables, output, owner, report })
    })?;
    forget_checked_rows(run, &table);
    Ok(erased)
}

/// Whether one of the consumers in `erased` has rows or history from before the history of `table`.
fn has_older_consumer(run: &PondRun, table: &TableView, erased: &Erased) -> Result<bool> {
    for consumer in erased.consumers.iter().filter(|consumer| consumer.untraceable_before.is_some()) {
        let pond = Snapshot::latest(&run.shared.store, &consumer.pond)?;
        let oldest = |it: &Table| if it.mode == Mode::Append { it.created } else { it.horizon };
        if pond.manifest().table(&consumer.name).is_some_and(|(_, it)| oldest(it) < table.table().horizon) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Every row in the files of `holder` that meets `condition`, as an entry of `table`. `holder` is that table, or one
/// that belongs to it.
fn matches_in(run: &PondRun, table: &TableView, holder: &TableView, condition: &str) -> Result<ZSet> {
    let mut stored = Table::clone(table.stored_rows().table());
    stored.base.clone_from(&holder.stored_rows().table().base);
    let mut filters = vec![condition.to_owned()];
    if names::strip_suffix(holder.name(), FILE_ROWS_SUFFIX).is_some() {
        // A delete or an expired row has only its pk, and its other NULLs must not meet the condition.
        let mut keys = stored.clone();
        keys.columns.retain(|column| table.table().pk.contains(&column.name));
        if keys.columns.is_empty() || bind(run, &table.with(keys), &filters).is_err() {
            stored.columns.push(Column { name: KIND_COLUMN.into(), column_type: ColumnType::Tinyint });
            filters.insert(0, format!("{} = {}", quote_name(KIND_COLUMN), RowKind::Row as i8));
        }
    }
    let bound = bind(run, &table.with(stored), &filters).map_err(Error::in_query)?;
    let layout = table.layout()?;
    let matches = Sorter::new(&run.shared.env);
    run.shared.full.push(&run.shared.env, &BoundPlan { now: run.now(), ..bound }, &|rows| {
        Ok(matches.push_rows(&layout, &rows.conform(table.schema())?)?)
    })?;
    Ok(matches.finish()?)
}

/// Plans the rows of `table` that pass all `filters`.
fn bind(run: &PondRun, table: &TableView, filters: &[String]) -> Result<BoundPlan> {
    let root = Root::Trickle { reference: table.full_name(), p: None };
    let recipe = Recipe { root, steps: filters.iter().cloned().map(Step::Filter).collect() };
    let extras = Extras { functions: &run.settings.functions, ..Extras::default() };
    BoundPlan::new(&recipe, &Terminal::Read, extras, &|_| Ok(Source::rows(table.clone())), &|_| Ok(None))
}

/// Counts and describes the rows of `erasure`.
fn describe(env: &Env, erasure: &Erasure, companions: &[TableView]) -> Result<Erased> {
    let table = &erasure.table;
    let layout = table.layout()?;
    let mut first_rows = Vec::new();
    let mut count = |parts, sign| -> Result<u64> {
        let mut rows = erasure.among(env, parts, sign)?.cursor();
        let mut count = 0;
        while rows.advance()? {
            count += rows.change().unsigned_abs();
            let row = (first_rows.len() < SHOWN_ROWS).then(|| layout.describe_row(rows.entry()));
            first_rows.extend(row.filter(|row| !first_rows.contains(row)));
        }
        Ok(count)
    };
    let scan = |view: &TableView| view.scan(env, &view.all_columns());
    let rows = count(scan(table).current(), 1)?;
    let earlier_versions = count(scan(table).log(Stamp::MIN), -1)?;
    let copies = companions.iter().flat_map(|view| scan(&view.stored_rows()).current());
    let copies = count(copies.collect(), 1)?;
    Ok(Erased {
        pond: table.folder().pond().to_owned(),
        table: table.name().to_owned(),
        version: 0,
        has_effect: false,
        rows,
        earlier_versions,
        copies,
        first_rows,
        consumers: Vec::new(),
    })
}

/// Discards the rows and the state of the Pond's own checks on `table`. They are computed again when next due.
fn forget_checked_rows(run: &PondRun, table: &TableView) {
    run.txn.edit(|manifest| {
        let checks =
            manifest.outputs.iter().filter(|(name, it)| names::is_hidden(name) && has_read(&it.sources, table));
        for name in Vec::from_iter(checks.map(|(name, _)| name.clone())) {
            manifest.tables.remove(&name);
            manifest.outputs.remove(&name);
            manifest.owners.remove(&name);
        }
    });
}
