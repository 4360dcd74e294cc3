//! Read-only queries over a whole Catchment.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use ripple_planner::{
    recipe::{Recipe, Root, TableRef, Terminal},
    tables_read, with_parameters,
};
use ripple_storage::{Snapshot, Stamp, names};

use super::Catchment;
use crate::{
    AsOf, Error, Param, Result, Rows,
    job::{self, awaitable},
    shared::Versions,
    source::{BoundPlan, Extras, Source, find_view},
};

/// A query that runs when awaited, and gives its [`Rows`]. Made by [`Catchment::query`].
#[derive(Debug, Clone)]
#[must_use = "a query does nothing until it is awaited"]
pub struct Query {
    catchment: Catchment,
    sql: String,
    params: Vec<Param>,
    as_of: Option<AsOf>,
    default_pond: Option<String>,
    pub(crate) files: Vec<FileTable>,
}

/// A table that has the rows of a file, and stands for that file in a query.
#[derive(Debug, Clone)]
pub struct FileTable {
    /// The path, as the query has it.
    pub path: String,
    /// The Catchment that has the table, which need not be the one that is queried.
    pub catchment: Catchment,
    /// The table's Pond.
    pub pond: String,
    /// The table's name.
    pub table: String,
}

impl FileTable {
    /// The path, and the table's latest version.
    fn find(&self) -> Result<(String, Source)> {
        let store = &self.catchment.shared.store;
        Ok((self.path.clone(), Source::get(store, &Snapshot::latest(store, &self.pond)?, &self.table)?))
    }
}

awaitable!(Query => Rows);

impl Query {
    pub(super) fn new(catchment: Catchment, sql: String) -> Self {
        Self { catchment, sql, params: Vec::new(), as_of: None, default_pond: None, files: Vec::new() }
    }

    /// Sets the value of the next parameter: `$1` on the first call, `$2` on the second, and so on. The value is never
    /// read as SQL.
    pub fn param(mut self, value: impl Into<Param>) -> Self {
        self.params.push(value.into());
        self
    }

    /// Reads each table as it was after the last run that began at or before `time`. It is an error if a table no
    /// longer has that history.
    pub fn as_of(self, time: DateTime<Utc>) -> Self {
        Self { as_of: Some(time.into()), ..self }
    }

    /// Reads each table as it was at this `version` of its Pond. Each Pond counts its own versions, so the query may name
    /// the tables of only one. It is an error if a table no longer has that history.
    pub fn as_of_version(self, version: u64) -> Self {
        Self { as_of: Some(version.into()), ..self }
    }

    /// Lets the query name the tables of `pond` by their bare names.
    pub fn default_pond(self, pond: impl Into<String>) -> Self {
        Self { default_pond: Some(pond.into()), ..self }
    }

    async fn run(self) -> Result<Rows> {
        job::run(move || self.execute().map_err(Error::in_query)).await
    }

    /// The time at which `sql` reads its tables, if that is not the present.
    fn time_to_read(&self, sql: &str, versions: &Versions) -> Result<Option<Stamp>> {
        let shared = &self.catchment.shared;
        let version = match self.as_of {
            Some(AsOf::Version(version)) => version,
            Some(AsOf::Time(time)) => return Ok(Some(time.timestamp_micros())),
            None => return Ok(None),
        };
        let tables = tables_read(sql)?;
        let named = tables.iter().filter_map(|name| TableRef::parse(name).pond.or(self.default_pond.as_deref()));
        match &Vec::from_iter(named.map(str::to_lowercase).collect::<BTreeSet<_>>())[..] {
            [] => Ok(None),
            [pond] => Ok(Some(versions.pinned(shared, &shared.store, pond)?.stamp_of(version)?)),
            ponds => Err(Error::build(format!(
                "each Pond has its own version {version}, and this query reads {}; give a time instead",
                names::list(ponds.iter().map(String::as_str))
            ))),
        }
    }

    /// Plans the query and starts it. It blocks while manifests are read.
    fn execute(self) -> Result<Rows> {
        let shared = &self.catchment.shared;
        let versions = Versions::default();
        let pond_of = |TableRef { pond, table }: TableRef| {
            let unqualified =
                || Error::build(format!("there is no table `{table}`; name it with its Pond, as in `pond.{table}`"));
            versions.pinned(shared, &shared.store, pond.or(self.default_pond.as_deref()).ok_or_else(unqualified)?)
        };
        let sql = if self.params.is_empty() { self.sql.clone() } else { with_parameters(&self.sql, &self.params)? };
        let time = self.time_to_read(&sql, &versions)?;
        let resolve = |name: TableRef| {
            let source = Source::get_at(&shared.store, &pond_of(name)?, name.table, time)?;
            Ok(Source { lookups: (source.is_rows() && time.is_none()).then(|| shared.lookups.clone()), ..source })
        };
        let resolve_view = |name: TableRef| Ok(find_view(&pond_of(name)?, name.table));
        let recipe = Recipe { root: Root::Query { sql, p: Some(1.0) }, steps: Vec::new() };
        let now = shared.now.unwrap_or_else(|| Utc::now().timestamp_micros());
        let run = |bound| shared.full.rows(&shared.env.metered(), &BoundPlan { now, ..bound });
        let files = self.files.iter().map(FileTable::find).collect::<Result<Vec<_>>>()?;
        let extras = Extras { functions: &self.catchment.functions, files: &files, pivots: &[], run: Some(&run) };
        run(BoundPlan::new(&recipe, &Terminal::Read, extras, &resolve, &resolve_view)?)
    }
}
