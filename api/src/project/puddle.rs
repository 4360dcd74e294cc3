//! Puddles: local tables that stand in for a Source's tables.

use ripple_engine::{Error, ErrorKind, IntoNames, Result, Rows, internal::check_name};

use super::{
    Definition, Hydration,
    python::{PuddleTable, PythonPuddle},
    ripple::{BoxError, Function},
};
use crate::{
    manifest::{Location, PuddleEntry, PuddleOrigin, alternatives, with_keys_for_flags},
    names::{TableRef, same},
    write::Mode,
};

/// In a Puddle's target, this stands for the tables that its Python function names.
const ANY_TABLE: &str = "*";

/// Where a Puddle's rows come from: a function in Rust or Python, or an entry of `pond.toml`.
#[derive(Debug, Clone)]
enum PuddleBody {
    Function(Function<Hydration, Rows>),
    Python(PythonPuddle),
    Manifest(Box<PuddleOrigin>),
}

/// A local stand-in for a Source's table, or for the earlier state of one of the Pond's own.
///
/// It is a plain table unless it is made a Trickle with [`merge`](Self::merge) or [`append`](Self::append). Only
/// Trickles let `pond test` take the incremental path.
#[derive(Debug, Clone)]
pub struct Puddle {
    pub(crate) target: String,
    pub(crate) mode: Mode,
    pub(crate) pk: Vec<String>,
    pub(crate) fixed: bool,
    body: PuddleBody,
    location: Option<Location>,
}

impl Puddle {
    /// The Puddle for `target`, which is `pond.table`, holding the rows that `function` gives.
    pub fn new<F, E>(target: impl Into<String>, function: impl Fn(Hydration) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Rows, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let body = PuddleBody::Function(Function::new(function));
        Self { target: target.into(), mode: Mode::Overwrite, pk: Vec::new(), fixed: false, body, location: None }
    }

    /// Makes it a merge Trickle with this pk.
    #[must_use]
    pub fn merge(self, pk: impl IntoNames) -> Self {
        Self { mode: Mode::Merge, pk: pk.into_names(), ..self }
    }

    /// Makes it an append Trickle with this pk, whose rows arrive in the order given.
    #[must_use]
    pub fn append(self, pk: impl IntoNames) -> Self {
        Self { mode: Mode::Append, pk: pk.into_names(), ..self }
    }

    /// Keeps it whole in every round of `pond test`.
    #[must_use]
    pub fn fixed(self) -> Self {
        Self { fixed: true, ..self }
    }

    pub(crate) fn from_manifest(entry: PuddleEntry) -> Self {
        let PuddleEntry { target, location, origin, mode, pk, fixed } = entry;
        Self { target, mode, pk, fixed, body: PuddleBody::Manifest(Box::new(origin)), location: Some(location) }
    }

    pub(crate) fn from_python(puddle: PythonPuddle) -> Self {
        let target = match TableRef::parse(&puddle.target) {
            TableRef { pond: None, table: pond } => TableRef::new(pond, ANY_TABLE).to_string(),
            _ => puddle.target.clone(),
        };
        let (mode, pk, fixed) = (Mode::Overwrite, Vec::new(), puddle.fixed);
        Self { target, mode, pk, fixed, body: PuddleBody::Python(puddle), location: None }
    }

    /// Whether it stands in for a whole Pond, whose tables are known only once it is hydrated.
    pub(crate) fn is_whole_pond(&self) -> bool {
        matches!(self.body, PuddleBody::Python(_)) && TableRef::parse(&self.target).table == ANY_TABLE
    }

    /// Whether it stands in for `table`, which is `pond.table`.
    pub(crate) fn covers(&self, table: &str) -> bool {
        let ponds = TableRef::parse(&self.target).pond.zip(TableRef::parse(table).pond);
        same(&self.target, table) || (self.is_whole_pond() && ponds.is_some_and(|(ours, other)| same(ours, other)))
    }

    /// Whether it is sampled from a Catchment, which may be far away.
    pub(crate) fn is_sample(&self) -> bool {
        matches!(&self.body, PuddleBody::Manifest(origin) if matches!(**origin, PuddleOrigin::Catchment { .. }))
    }

    /// The target's Pond, as `definition` spells it, and its table. Both are safe to use in a path.
    pub(crate) fn place<'a>(&'a self, definition: &'a Definition) -> Result<(&'a str, &'a str)> {
        let fail = |message: String| self.at_entry(Error::new(ErrorKind::Build, message));
        let TableRef { pond, table } = TableRef::parse(&self.target);
        let pond = pond.ok_or_else(|| fail("a target is `pond.table`".into()))?;
        let ponds: Vec<_> = definition.sources.iter().chain([&definition.name]).map(String::as_str).collect();
        let Some(pond) = ponds.iter().find(|known| same(known, pond)) else {
            return Err(fail(format!("`{pond}` is neither in [sources] nor this Pond{}", alternatives(pond, &ponds))));
        };
        let table_name = if self.is_whole_pond() { Ok(()) } else { check_name("table", table) };
        check_name("Pond", pond).and(table_name).map_err(|error| self.at_entry(error))?;
        Ok((pond, table))
    }

    /// How errors name this Puddle.
    fn label(&self) -> String {
        format!("Puddle `{}`", self.target)
    }

    /// Names this Puddle in `error`, and shows its entry in `pond.toml`.
    fn at_entry(&self, error: Error) -> Error {
        self.location.iter().fold(error.context(self.label()), |error, location| location.show(&error))
    }

    /// Adds to a failure to make the rows the place in `pond.toml`, or in the query, that caused it.
    pub(crate) fn locate(&self, error: Error) -> Error {
        match &self.body {
            PuddleBody::Manifest(origin) => match &**origin {
                PuddleOrigin::Query(Ok(query)) => query.locate(&error.context(self.label())),
                // The error about the query's file shows its place already.
                PuddleOrigin::Query(Err(_)) => error.context(self.label()),
                _ => self.at_entry(with_keys_for_flags(error)),
            },
            PuddleBody::Function(_) | PuddleBody::Python(_) => self.at_entry(error),
        }
    }

    /// Computes the Puddle's tables. Only one in Python can have several. Their names are safe to use in a path.
    pub(crate) async fn tables(&self, hydration: Hydration) -> Result<Vec<PuddleTable>> {
        let rows = match &self.body {
            PuddleBody::Python(puddle) => {
                let tables = (puddle.call)(hydration).await?;
                tables.iter().try_for_each(|table| check_name("table", &table.name))?;
                return Ok(tables);
            }
            PuddleBody::Function(function) => function.call(hydration).await,
            PuddleBody::Manifest(origin) => match &**origin {
                PuddleOrigin::Query(query) => hydration.query(query.clone()?.text).await,
                PuddleOrigin::Files { patterns, read } => hydration.files(patterns, read).await,
                PuddleOrigin::Catchment { root, filter, limit } => {
                    let sample = filter.iter().fold(hydration.sample(root), |sample, filter| sample.filter(filter));
                    limit.iter().fold(sample, |sample, &limit| sample.limit(limit)).await
                }
            },
        }?;
        let mode = match self.mode {
            Mode::Merge => ripple_engine::Mode::Merge,
            Mode::Append => ripple_engine::Mode::Append,
            _ => ripple_engine::Mode::Overwrite,
        };
        Ok(vec![PuddleTable { name: TableRef::parse(&self.target).table.into(), mode, pk: self.pk.clone(), rows }])
    }
}
