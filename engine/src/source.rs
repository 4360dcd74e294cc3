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
    Env, History, Lookups, Part, Pruner, Scan, Snapshot, Stamp, TableView, Timeline, TimelineWriter, ZBatch,
    manifest::{self, Mode, Position, Rename, Table},
    names::{self, CHANGELOG_SUFFIX, DROPLOG_SUFFIX, HISTORY_SUFFIX},
    schema::log_schema,
    store::Store,
};

use crate::{Error, ErrorKind, Result, Rows};

/// What is read of a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Reading {
    Rows,
    /// Its log, which has extra columns for the weight and the stamp.
    Log,
    /// Each version of each row, with extra columns for its two times.
    History,
}

/// A table's rows, its log or its history, at one version.
#[derive(Debug, Clone)]
pub(crate) struct Source {
    pub view: TableView,
    pub reading: Reading,
    /// The earlier time to read it at.
    pub as_of: Option<Stamp>,
    /// Where to look rows up by pk. Only a query has this, since a run may read rows that it never commits.
    pub lookups: Option<Arc<Lookups>>,
}

impl Source {
    pub fn new(view: TableView, reading: Reading) -> Self {
        Self { view, reading, as_of: None, lookups: None }
    }

    pub fn rows(view: TableView) -> Self {
        Self::new(view, Reading::Rows)
    }

    /// The table `name` of `pond`, or its change log, drop log or history.
    pub fn find(pond: &Snapshot, name: &str) -> Result<Option<Self>> {
        if let Some(table) = names::strip_suffix(name, CHANGELOG_SUFFIX) {
            return match pond.table(table)? {
                Some(view) if view.table().mode == Mode::Plain => Err(Error::build(format!(
                    "`{}` is a plain table, which has no change log; read the table itself",
                    view.full_name()
                ))),
                found => Ok(found.map(|view| Self::new(view, Reading::Log))),
            };
        }
        if let Some(table) = names::strip_suffix(name, DROPLOG_SUFFIX) {
            // An append table that has dropped nothing has an empty drop log.
            let empty = |view: TableView| {
                let ledger = Table::empty(Mode::Ledger, view.table().columns.clone(), view.table().created);
                TableView::new(view.folder().clone(), &format!("{}{DROPLOG_SUFFIX}", view.name()), ledger.into())
            };
            let appended = pond.table(table)?.filter(|view| view.table().mode == Mode::Append);
            return Ok(pond.table(name)?.or_else(|| appended.map(empty)).map(|view| Self::new(view, Reading::Log)));
        }
        let visible = |name: &str| Ok::<_, Error>(pond.table(name)?.filter(|_| !names::is_hidden(name)));
        match (visible(name)?, names::strip_suffix(name, HISTORY_SUFFIX)) {
            (None, Some(table)) => match visible(table)? {
                Some(view) if matches!(view.table().mode, Mode::Plain | Mode::Ledger) => Err(Error::build(format!(
                    "`{}` is {}, which keeps no history; write it as a merge Trickle",
                    view.full_name(),
                    view.table().mode
                ))),
                found => Ok(found.map(|view| Self::new(view, Reading::History))),
            },
            (found, _) => Ok(found.map(Self::rows)),
        }
    }

    /// As [`find`](Self::find), but a missing table is an error that lists the tables that exist.
    pub fn get(store: &Arc<dyn Store>, pond: &Snapshot, name: &str) -> Result<Self> {
        if let Some(source) = Self::find(pond, name)? {
            return Ok(source);
        }
        let owner = pond.folder().pond();
        if let Some(new) = pond.manifest().renamed(table_behind(pond, name)) {
            let old = table_behind(pond, name);
            return Err(Error::build(format!("`{owner}.{old}` was renamed to `{owner}.{new}`; use the new name")));
        }
        if let Some((view, _)) = pond.manifest().view(table_behind(pond, name)) {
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

    /// As [`get`](Self::get), for the table as it was at `time`, if one is given.
    pub fn get_at(store: &Arc<dyn Store>, pond: &Snapshot, name: &str, time: Option<Stamp>) -> Result<Self> {
        let current = Self::get(store, pond, name);
        let Some(time) = time else { return current };
        let from_its_log = current.and_then(|source| {
            if source.reading != Reading::Log {
                source.view.check_history(time)?;
            }
            if source.is_rows() && source.view.table().was_absent(time) {
                return Err(Error::build(format!("`{}` was dropped or replaced at that time", source.name())));
            }
            Ok(source)
        });
        let source = match from_its_log {
            // An earlier manifest may still have a table that was replaced or dropped.
            Err(error) if error.kind() == ErrorKind::Build && names::check_writable(name).is_ok() => {
                let table = pond.past(time)?.table(name)?.ok_or(error)?.view.table().clone();
                Self::rows(TableView::new(pond.folder().clone(), name, table))
            }
            source => source?,
        };
        Ok(Self { as_of: Some(time), ..source })
    }

    /// What follows the table's name in its own name.
    fn suffix(&self) -> &'static str {
        match self.reading {
            Reading::Log if self.view.table().mode != Mode::Ledger => CHANGELOG_SUFFIX,
            Reading::History => HISTORY_SUFFIX,
            Reading::Rows | Reading::Log => "",
        }
    }

    /// Its name within its Pond.
    pub fn table_name(&self) -> String {
        format!("{}{}", self.view.name(), self.suffix())
    }

    /// Its full name, `pond.table`.
    pub fn name(&self) -> String {
        TableRef::new(self.view.folder().pond(), &self.table_name()).to_string()
    }

    pub fn is_rows(&self) -> bool {
        self.reading == Reading::Rows
    }

    /// The versions of the table's rows, if those are what this source is.
    pub fn history(&self) -> Option<History> {
        (self.reading == Reading::History).then(|| self.view.history())
    }

    pub fn schema(&self) -> SchemaRef {
        match self.reading {
            Reading::Rows => self.view.schema().clone(),
            Reading::Log => log_schema(self.view.schema()),
            Reading::History => self.view.history().schema().clone(),
        }
    }

    pub fn all_columns(&self) -> Vec<usize> {
        (0..self.schema().fields().len()).collect()
    }

    /// Whether it is a Trickle or its history, whose changes follow from the table's log.
    pub fn is_trickle(&self) -> bool {
        self.reading != Reading::Log && self.view.table().mode != Mode::Plain
    }

    /// Whether its log has all changes since `last`, and its columns are still the same.
    pub fn has_log_since(&self, env: &Env, last: Position) -> Result<bool> {
        let now = self.position();
        let is_alike = (last.schema, last.horizon) == (now.schema, now.horizon);
        Ok(is_alike && self.is_trickle() && self.view.reaches(env, last)?)
    }

    /// The earliest time that it can be read at.
    pub fn readable_from(&self) -> Stamp {
        let table = self.view.table();
        // A drop log is only created with its first row.
        if table.mode == Mode::Ledger && table.horizon <= table.created { Stamp::MIN } else { table.horizon }
    }

    /// About how many rows it has.
    pub fn size(&self) -> u64 {
        match self.reading {
            Reading::Rows => self.view.table().rows,
            Reading::Log => self.view.table().logged_rows(),
            Reading::History => self.view.history().size(),
        }
    }

    /// Identifies this version, so that a reader can later tell whether it has changed.
    pub fn position(&self) -> Position {
        let position = self.view.position();
        // Retention changes a log's rows, and a history's, without any write.
        match self.reading {
            Reading::Rows => position,
            Reading::Log => Position { identity: self.identity_as(self.view.name()), ..position },
            Reading::History => Position { horizon: Some(self.view.table().horizon), ..position },
        }
    }

    /// The identity of a table of the manifest, for a reader that knows it as `table`.
    fn identity_as(&self, table: &str) -> u64 {
        let stored = self.view.table();
        self.view.identity_as(table, if self.reading == Reading::Log { stored.horizon } else { stored.created } as u64)
    }

    /// Its entry among a reader's `positions`: the name that it had then, and the position as it would be under its
    /// present name.
    pub fn last_read(&self, positions: &BTreeMap<String, Position>) -> Option<(String, Position)> {
        let identity = self.position().identity;
        let under_own_name = positions.get_key_value(&self.name()).map(|(name, last)| (name.clone(), *last));
        let under_former_name = |rename: &Rename| {
            let name = format!("{}.{}{}", self.view.folder().pond(), rename.from, self.suffix());
            let last = positions.get(&name).filter(|last| last.identity == self.identity_as(&rename.from))?;
            Some((name, Position { identity, ..*last }))
        };
        match under_own_name {
            Some((_, last)) if last.identity == identity => under_own_name,
            _ => self.view.table().renames.iter().rev().find_map(under_former_name).or(under_own_name),
        }
    }

    /// Reads `columns` of its rows. `pruner` may skip rows that a filter would reject.
    pub fn parts(&self, env: &Env, columns: &[usize], pruner: Option<Arc<dyn Pruner>>) -> Result<Vec<Part>> {
        if let Some(history) = self.history() {
            return Ok(history.parts(env, self.as_of.unwrap_or(Stamp::MAX), columns, pruner)?);
        }
        match self.as_of.filter(|time| self.is_rows() && *time < self.view.table().changed()) {
            Some(time) => Ok(self.view.rows_as_of(env, time, columns)?),
            None => Ok(self.read(self.view.scan(env, columns).prune(pruner))),
        }
    }

    /// Reads `columns` of one `share` of its rows.
    #[cfg(feature = "cluster")]
    pub fn share(&self, env: &Env, columns: &[usize], share: ripple_storage::Share) -> Result<Vec<Part>> {
        match self.reading {
            // The versions of a row may be in any of the files, so one reader must see them all.
            Reading::History if share.index > 0 => Ok(Vec::new()),
            Reading::History => self.parts(env, columns, None),
            Reading::Rows | Reading::Log => Ok(self.read(self.view.scan(env, columns).share(share))),
        }
    }

    /// Its changes after `since`, each with its stamp.
    pub fn timeline(&self, env: &Env, since: Stamp) -> Result<Timeline> {
        if let Some(history) = self.history() {
            return Ok(history.timeline(env)?);
        }
        let timeline = TimelineWriter::new(env, &self.schema())?;
        let scan = self.view.scan(env, &[vec![self.view.stamp_column()], self.all_columns()].concat());
        let parts = if self.is_rows() { scan.log(since) } else { self.read(scan) };
        env.parallel(parts, |part| part.read().try_for_each(|changes| timeline.push_stamped(&changes?)))?;
        Ok(timeline.finish()?)
    }

    /// Runs `scan` over the table's current rows, or over its log if that is what this source is.
    fn read(&self, scan: Scan) -> Vec<Part> {
        if self.is_rows() {
            return scan.current();
        }
        // In a log the weight is an ordinary column, and each logged row appears once.
        let once = |part: Part| part.map(|batch| Ok(ZBatch::uniform(batch.rows, 1)));
        scan.log_between(self.view.table().horizon, self.as_of.unwrap_or(Stamp::MAX)).into_iter().map(once).collect()
    }

    /// The description that the planner needs.
    fn describe(&self) -> SourceTable {
        // A history has no pk, because its older versions may be from before the table had its present one.
        let pk = if self.is_rows() { self.view.pk().to_vec() } else { Vec::new() };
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

/// The table of `pond` behind `name`, which may be the name of one of its logs or of its history.
pub(crate) fn table_behind<'a>(pond: &Snapshot, name: &'a str) -> &'a str {
    let is_taken = pond.manifest().table(name).is_some() || pond.manifest().view(name).is_some();
    let mut suffixes = [CHANGELOG_SUFFIX, DROPLOG_SUFFIX].into_iter().chain((!is_taken).then_some(HISTORY_SUFFIX));
    suffixes.find_map(|suffix| names::strip_suffix(name, suffix)).unwrap_or(name)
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
