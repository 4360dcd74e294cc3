//! Finds the tables that a plan reads, and holds each at one version.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use arrow::{
    array::{AsArray, RecordBatch},
    datatypes::SchemaRef,
};
use datafusion::logical_expr::LogicalPlan;
use parking_lot::Mutex;
use ripple_planner::{
    UserFunction,
    catalog::{Catalog, SourceTable, View},
    did_you_mean,
    recipe::{Recipe, TableRef, Terminal},
};
use ripple_storage::{
    Env, Part, Pruner, Scan, Snapshot, Stamp, TableView, ZBatch,
    manifest::{self, Mode, Position, Table},
    names::{self, CHANGELOG_SUFFIX, DROPLOG_SUFFIX},
    schema::log_schema,
    store::Store,
};

use crate::{Error, Result, Rows};

/// A table's rows, or its log, at one version.
#[derive(Debug, Clone)]
pub(crate) struct Source {
    pub view: TableView,
    /// Whether the table's log is read instead of its rows. A log has extra columns for the weight and the stamp.
    pub is_log: bool,
    /// The earlier time to read it at.
    pub as_of: Option<Stamp>,
}

impl Source {
    pub fn new(view: TableView, is_log: bool) -> Self {
        Self { view, is_log, as_of: None }
    }

    /// The table `name` of `pond`, or its change log or drop log.
    pub fn find(pond: &Snapshot, name: &str) -> Result<Option<Self>> {
        if let Some(table) = names::strip_suffix(name, CHANGELOG_SUFFIX) {
            return match pond.table(table)? {
                Some(view) if view.table().mode == Mode::Plain => Err(Error::build(format!(
                    "`{}` is a plain table, which has no change log; read the table itself",
                    view.full_name()
                ))),
                found => Ok(found.map(|view| Self::new(view, true))),
            };
        }
        if let Some(table) = names::strip_suffix(name, DROPLOG_SUFFIX) {
            // An append table that has dropped nothing has an empty drop log.
            let empty = |view: TableView| {
                let ledger = Table::empty(Mode::Ledger, view.table().columns.clone(), view.table().created);
                TableView::new(view.folder().clone(), &format!("{}{DROPLOG_SUFFIX}", view.name()), ledger.into())
            };
            let appended = pond.table(table)?.filter(|view| view.table().mode == Mode::Append);
            return Ok(pond.table(name)?.or_else(|| appended.map(empty)).map(|view| Self::new(view, true)));
        }
        let hidden = names::is_hidden(name);
        Ok(pond.table(name)?.filter(|_| !hidden).map(|view| Self::new(view, false)))
    }

    /// As [`find`](Self::find), but a missing table is an error that lists the tables that exist.
    pub fn get(store: &Arc<dyn Store>, pond: &Snapshot, name: &str) -> Result<Self> {
        if let Some(source) = Self::find(pond, name)? {
            return Ok(source);
        }
        let owner = pond.folder().pond();
        if let Some((view, _)) = pond.manifest().view(table_behind(name)) {
            return Err(Error::build(format!(
                "`{owner}.{view}` is a view, which has no stored rows and no log; use the tables that it reads, or \
                 store it with write = \"merge\""
            )));
        }
        let mut tables = pond.table_names()?;
        tables.extend(pond.manifest().views.keys().cloned());
        let hint = if tables.is_empty() {
            let near =
                did_you_mean(owner, Snapshot::ponds(store)?.iter().map(String::as_str).filter(|pond| *pond != owner));
            let root = store.locate("");
            format!(
                "{root} holds no table of Pond `{owner}`{}",
                text_or(near, "; load the table or run that Pond first")
            )
        } else {
            let near = did_you_mean(name, tables.iter().map(String::as_str));
            format!(
                "Pond `{owner}` has {}{}",
                names::list(tables.iter().map(String::as_str).take(20)),
                text_or(near, "")
            )
        };
        Err(Error::build(format!("there is no table `{owner}.{name}`: {hint}")))
    }

    /// The same table at an earlier `time`, if one is given.
    pub fn at(self, time: Option<chrono::DateTime<chrono::Utc>>) -> Result<Self> {
        let as_of = time.map(|time| time.timestamp_micros());
        as_of.filter(|_| !self.is_log).map_or(Ok(()), |time| self.view.check_history(time))?;
        Ok(Self { as_of, ..self })
    }

    /// Its name within its Pond.
    pub fn table_name(&self) -> String {
        let is_changelog = self.is_log && self.view.table().mode != Mode::Ledger;
        format!("{}{}", self.view.name(), if is_changelog { CHANGELOG_SUFFIX } else { "" })
    }

    /// Its full name, `pond.table`.
    pub fn name(&self) -> String {
        TableRef::new(self.view.folder().pond(), &self.table_name()).to_string()
    }

    pub fn schema(&self) -> SchemaRef {
        if self.is_log { log_schema(self.view.schema()) } else { self.view.schema().clone() }
    }

    pub fn all_columns(&self) -> Vec<usize> {
        (0..self.schema().fields().len()).collect()
    }

    /// Whether it is a Trickle, which has a log of its changes.
    pub fn is_trickle(&self) -> bool {
        !self.is_log && self.view.table().mode != Mode::Plain
    }

    /// Whether its log has all changes since `last`, and its columns are still the same.
    pub fn has_log_since(&self, env: &Env, last: Position) -> Result<bool> {
        Ok(last.schema == self.position().schema && self.is_trickle() && self.view.reaches(env, last)?)
    }

    /// About how many rows it has.
    pub fn size(&self) -> u64 {
        let table = self.view.table();
        if self.is_log { table.logged_rows() } else { table.rows }
    }

    /// Identifies this version, so that a reader can later tell whether it has changed.
    pub fn position(&self) -> Position {
        let position = self.view.position();
        // Retention changes a log's rows without any write.
        if self.is_log { Position { identity: self.view.table().horizon as u64, ..position } } else { position }
    }

    /// Reads `columns` of its rows. `pruner` may skip rows that a filter would reject.
    pub fn parts(&self, env: &Env, columns: &[usize], pruner: Option<Arc<dyn Pruner>>) -> Result<Vec<Part>> {
        match self.as_of.filter(|time| !self.is_log && *time < self.view.table().changed()) {
            Some(time) => Ok(self.view.rows_as_of(env, time, columns)?),
            None => Ok(self.read(self.view.scan(env, columns).prune(pruner))),
        }
    }

    /// Runs `scan` over the table's current rows, or over its log if that is what this source is.
    pub fn read(&self, scan: Scan) -> Vec<Part> {
        if !self.is_log {
            return scan.current();
        }
        // In a log the weight is an ordinary column, and each logged row appears once.
        let once =
            |part: Part| Part::new(move || Ok(Box::new(part.read().map(|batch| Ok(ZBatch::uniform(batch?.rows, 1))))));
        scan.log_between(self.view.table().horizon, self.as_of.unwrap_or(Stamp::MAX)).into_iter().map(once).collect()
    }

    /// The description that the planner needs.
    fn describe(&self) -> SourceTable {
        let pk = if self.is_log { Vec::new() } else { self.view.pk().to_vec() };
        SourceTable {
            pond: self.view.folder().pond().to_owned(),
            table: self.table_name(),
            schema: self.schema(),
            pk,
            hugeint_columns: self.view.table().hugeint_columns.clone(),
        }
    }
}

/// The view `name` of `pond`, if there is one.
pub(crate) fn find_view(pond: &Snapshot, name: &str) -> Option<View> {
    let (name, view) = pond.manifest().view(name)?;
    Some(View { pond: pond.folder().pond().to_owned(), name: name.clone(), sql: view.sql.clone() })
}

/// The current position of the table, log or view `name` of `pond`, if it exists.
pub(crate) fn position_of(pond: &Snapshot, name: &str) -> Result<Option<Position>> {
    match pond.manifest().view(name) {
        Some((_, view)) => Ok(Some(manifest::View::position(&view.sql))),
        None => Ok(Source::find(pond, name)?.as_ref().map(Source::position)),
    }
}

/// The table behind `name`, which may be the name of one of its logs.
pub(crate) fn table_behind(name: &str) -> &str {
    [CHANGELOG_SUFFIX, DROPLOG_SUFFIX].iter().find_map(|log| names::strip_suffix(name, log)).unwrap_or(name)
}

/// `text`, or `otherwise` if it is empty.
fn text_or(text: String, otherwise: &str) -> String {
    if text.is_empty() { otherwise.to_owned() } else { text }
}

/// The sources of one plan, by `pond.table`.
pub(crate) type Sources = HashMap<String, Source>;

/// The planner's catalog. It remembers the tables that it found, so that a plan runs on the versions it was planned
/// with.
struct Lookup<'a> {
    resolve: &'a dyn Fn(TableRef) -> Result<Source>,
    resolve_view: ResolveView<'a>,
    extras: Extras<'a>,
    found: Mutex<Sources>,
    views: Mutex<BTreeMap<String, View>>,
    pivots: Mutex<Vec<Vec<String>>>,
}

/// What a plan may use besides tables and views.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extras<'a> {
    pub functions: &'a [UserFunction],
    /// The tables that stand for files, each with the path by which the query names it.
    pub files: &'a [(String, Source)],
    /// The values that are assumed for each `PIVOT` that does not list its own, in the order of binding.
    pub pivots: &'a [Vec<String>],
    /// Runs the query that finds the values of any further such `PIVOT`.
    pub run: Option<&'a dyn Fn(BoundPlan) -> Result<Rows>>,
}

/// Finds the view that a name refers to, or `None` if it is not a view.
type ResolveView<'a> = &'a dyn Fn(TableRef) -> Result<Option<View>>;

impl Lookup<'_> {
    /// Runs `query`, which gives one list of text.
    fn texts_of(&self, query: LogicalPlan) -> Result<Vec<String>> {
        let run = self.extras.run.ok_or_else(|| Error::build("a PIVOT here must list its values with IN (…)"))?;
        let sources = self.found.lock().clone();
        let plan = ripple_planner::Plan::of_rows(query, sources.values().map(Source::describe))?.into();
        let rows = run(BoundPlan { plan, sources, views: BTreeMap::new(), pivots: Vec::new(), now: 0 })?;
        let batches: Vec<RecordBatch> = futures::executor::block_on_stream(rows).collect::<Result<_>>()?;
        let mut texts = Vec::new();
        for list in batches.iter().flat_map(|batch| batch.column(0).as_list::<i32>().iter().flatten()) {
            texts.extend(list.as_string::<i32>().iter().flatten().map(str::to_owned));
        }
        Ok(texts)
    }
}

impl Catalog for Lookup<'_> {
    fn table(&self, reference: TableRef) -> ripple_planner::Result<Arc<SourceTable>> {
        let source = (self.resolve)(reference).map_err(|error| ripple_planner::Error::Catalog(Box::new(error)))?;
        Ok(Arc::new(self.found.lock().entry(source.name()).or_insert(source).describe()))
    }

    fn functions(&self) -> &[UserFunction] {
        self.extras.functions
    }

    fn file(&self, path: &str) -> Option<Arc<SourceTable>> {
        let (_, source) = self.extras.files.iter().find(|(known, _)| known == path)?;
        Some(Arc::new(self.found.lock().entry(source.name()).or_insert_with(|| source.clone()).describe()))
    }

    fn pivot_values(&self, query: LogicalPlan) -> ripple_planner::Result<Vec<String>> {
        let mut pivots = self.pivots.lock();
        let values = match self.extras.pivots.get(pivots.len()) {
            Some(assumed) => assumed.clone(),
            None => self.texts_of(query).map_err(|error| ripple_planner::Error::Catalog(Box::new(error)))?,
        };
        pivots.push(values.clone());
        Ok(values)
    }

    fn view(&self, reference: TableRef) -> ripple_planner::Result<Option<View>> {
        let view = (self.resolve_view)(reference).map_err(|error| ripple_planner::Error::Catalog(Box::new(error)))?;
        Ok(view.map(|view| self.views.lock().entry(view.full_name()).or_insert(view).clone()))
    }
}

/// A plan and the tables that it reads.
#[derive(Debug, Clone)]
pub(crate) struct BoundPlan {
    pub plan: Arc<ripple_planner::Plan>,
    pub sources: Sources,
    /// The views that are a part of the plan, by `pond.view`.
    pub views: BTreeMap<String, View>,
    /// The values that name the columns of each `PIVOT` that does not list them.
    pub pivots: Vec<Vec<String>>,
    /// The time that `now()` gives.
    pub now: Stamp,
}

impl BoundPlan {
    /// Plans `recipe` over the tables and views that `resolve` and `resolve_view` find.
    pub fn new(
        recipe: &Recipe,
        terminal: &Terminal,
        extras: Extras,
        resolve: &dyn Fn(TableRef) -> Result<Source>,
        resolve_view: ResolveView,
    ) -> Result<Self> {
        let (found, views, pivots) = Default::default();
        let lookup = Lookup { resolve, resolve_view, extras, found, views, pivots };
        let plan = Arc::new(ripple_planner::plan(recipe, terminal, &lookup)?);
        let now = chrono::Utc::now().timestamp_micros();
        Ok(Self {
            plan,
            sources: lookup.found.into_inner(),
            views: lookup.views.into_inner(),
            pivots: lookup.pivots.into_inner(),
            now,
        })
    }

    /// The position of each table and view that it reads, by name.
    pub fn positions(&self) -> BTreeMap<String, Position> {
        let views = self.views.iter().map(|(name, view)| (name.clone(), manifest::View::position(&view.sql)));
        self.sources.iter().map(|(name, source)| (name.clone(), source.position())).chain(views).collect()
    }

    /// All that the plan can see of [`now`](Self::now), or `None` if it never reads the clock.
    pub fn clock(&self) -> Option<Stamp> {
        self.plan.clock_step.map(|step| self.now - self.now.rem_euclid(step))
    }

    /// The source for a table that the plan reads.
    pub fn source(&self, table: &SourceTable) -> Result<&Source> {
        let name = TableRef::new(&table.pond, &table.table).to_string();
        self.sources
            .get(&name)
            .ok_or_else(|| Error::build(format!("the plan reads `{name}`, which is not one of its sources")))
    }

    /// Its sources, in the plan's order.
    pub fn sources_in_order(&self) -> Result<Vec<&Source>> {
        self.plan.sources.iter().map(|source| self.source(&source.table)).collect()
    }

    /// The columns of the plan's result.
    pub fn schema(&self) -> SchemaRef {
        self.plan.logical.schema().inner().clone()
    }
}

/// The first version of each Pond that a run or query read. Later reads use the same version, so they are consistent.
#[derive(Debug, Default)]
pub(crate) struct PinnedVersions(Mutex<HashMap<String, Snapshot>>);

impl PinnedVersions {
    /// The pinned version of `pond`. The first call pins the latest one.
    pub fn get(&self, store: &Arc<dyn Store>, pond: &str) -> Result<Snapshot> {
        let mut pinned = self.0.lock();
        let key = pond.to_lowercase();
        if let Some(snapshot) = pinned.get(&key) {
            return Ok(snapshot.clone());
        }
        Ok(pinned.entry(key).or_insert(Snapshot::latest(store, pond)?).clone())
    }
}
