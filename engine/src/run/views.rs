//! Defining and finding views in a run.

use std::collections::BTreeSet;

use ripple_planner::{
    catalog::View,
    recipe::{Mode, Recipe, Root, TableRef, Terminal},
};
use ripple_storage::{
    Snapshot,
    manifest::{self, Mode as StoredMode},
    schema::columns_of,
};

use super::{PondRun, ownership};
use crate::{Error, Reason, Result, Strategy, TableReport, source};

impl PondRun {
    /// The view `reference`, if there is one.
    pub fn view(&self, reference: TableRef) -> Result<Option<View>> {
        self.read_pond_of(reference, |pond| {
            self.enter_view(pond, reference.table);
            source::find_view(pond, reference.table)
        })
    }

    /// The tables that `name` reads if it is a view of `pond`. From now on the run may read their Ponds.
    fn enter_view<'a>(&self, pond: &'a Snapshot, name: &str) -> &'a [String] {
        let reads = pond.manifest().view(name).map_or(&[][..], |(_, view)| &view.reads);
        let ponds = reads.iter().filter_map(|table| TableRef::parse(table).pond);
        self.sources_of_views.lock().extend(ponds.map(str::to_lowercase));
        reads
    }

    /// Each table that `sql` names, as `pond.table`.
    pub(super) fn named_in(&self, sql: &str) -> Result<Vec<String>> {
        let tables = ripple_planner::tables_read(sql)?;
        Ok(tables.iter().map(|table| TableRef::parse(table).qualified(self.name()).to_string()).collect())
    }

    /// `tables`, and all that the views among them read, in lower case. A log is given as its table.
    pub fn through_views(&self, tables: &[String]) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        let mut waiting = tables.to_vec();
        while let Some(name) = waiting.pop() {
            let named = TableRef::parse(&name);
            // A Pond that cannot be read is reported when the query is planned.
            let pond = self.snapshot_of(named).ok();
            let table = pond.as_ref().map_or(named.table, |pond| source::table_behind(pond, named.table));
            let reference = TableRef { table, ..named };
            if found.insert(reference.to_string().to_lowercase())
                && let Some(pond) = pond
            {
                waiting.extend(self.enter_view(&pond, reference.table).iter().cloned());
            }
        }
        found
    }

    /// Makes `name` a view of `recipe`, which must be one query.
    pub fn define_view(&self, ripple: &str, name: &str, recipe: &Recipe) -> Result<TableReport> {
        let (Root::Query { sql, .. }, []) = (&recipe.root, &recipe.steps[..]) else {
            return Err(Error::build(format!("the view `{name}` must be one SQL query; start it with `query`")));
        };
        let lock = self.table_lock(name)?;
        let _guard = lock.lock();
        let bound = self.bind(ripple, recipe, &Terminal::Read)?;
        let reads = self.named_in(sql)?;
        if self.through_views(&reads).contains(&TableRef::new(self.name(), name).to_string().to_lowercase()) {
            return Err(Error::build(format!("the view `{name}` would read itself; give it another name")));
        }
        let columns = columns_of(&bound.schema())
            .map_err(|error| Error::build(format!("cannot define the view `{name}`: {error}")))?;
        self.claim(name, sql)?;
        self.remove_table_for_view(name)?;

        let previous =
            self.txn.read(|pond| pond.manifest().view(name).map(|(name, view)| (name.clone(), view.clone())));
        let unchanged = previous.as_ref().filter(|(_, view)| view.sql == *sql);
        let name = previous.as_ref().map_or(name, |(stored, _)| stored);
        let changed = unchanged.map_or(self.txn.staging().stamp(), |(_, view)| view.changed);
        let ripple = self.project_ripple(ripple).map(str::to_owned);
        let view = manifest::View { sql: sql.clone(), reads, columns, changed, ripple };
        self.txn.edit(|manifest| manifest.views.insert(name.to_owned(), view));

        let mut report = TableReport { mode: Mode::View, ..TableReport::unchanged(name, StoredMode::Plain, 0) };
        if unchanged.is_none() {
            report.strategy = Strategy::Full;
            report.reason = Some(if previous.is_some() { Reason::DefinitionChanged } else { Reason::FirstRun });
        }
        self.report(report.clone());
        Ok(report)
    }

    /// Removes the table `name`, whose place a view takes, unless its rows could not be computed again.
    fn remove_table_for_view(&self, name: &str) -> Result<()> {
        let Some(stored) = self.txn.read(|pond| pond.table(name))? else { return Ok(()) };
        let is_computed = self.owner_of(&stored).is_some_and(|owner| owner.computed);
        if !is_computed || stored.table().mode == StoredMode::Append {
            ownership::check_replaceable(&stored)?;
        }
        self.remove_table(&stored)
    }

    /// Refuses a write to `table` if that is a view, unless the write `replaces` the view's definition.
    pub(super) fn check_not_view(&self, table: &str, replaces: bool) -> Result<()> {
        match self.txn.read(|pond| pond.manifest().view(table).map(|(name, _)| name.clone())) {
            Some(name) if !replaces => Err(Error::build(format!(
                "cannot write rows to `{0}.{name}`, which is a view; write to the tables that it reads, or remove it \
                 first with `ripple-run drop {0}.{name}`",
                self.name()
            ))),
            _ => Ok(()),
        }
    }
}
