//! The terminals: the calls that finish a builder by writing its result to a table.

use ripple_planner::recipe::{Mode, Root};

use super::Builder;
use crate::{
    Reason, Result,
    job::awaitable,
    refresh::{self, Request},
    table_options::table_options,
};

/// A write of a builder's result to a merge Trickle. Awaiting it returns a builder that starts from that table.
#[derive(Debug)]
#[must_use = "a terminal does nothing until it is awaited"]
pub struct Merge {
    builder: Builder,
    request: Request,
}

/// A write of a builder's new rows to an append Trickle. Awaiting it returns a builder that starts from that table.
#[derive(Debug)]
#[must_use = "a terminal does nothing until it is awaited"]
pub struct Append {
    builder: Builder,
    request: Request,
}

/// A write of a builder's result to a plain table. Awaiting it returns a builder that starts from that table.
#[derive(Debug)]
#[must_use = "a terminal does nothing until it is awaited"]
pub struct Overwrite {
    builder: Builder,
    request: Request,
}

impl Builder {
    /// Brings the merge Trickle `table` up to date with the result, logging only the rows that changed. It needs a
    /// [`pk`](Merge::pk), except after `aggregate` or for a whole query.
    ///
    /// # Errors
    /// [`Build`](crate::ErrorKind::Build) if the builder is misused, [`Query`](crate::ErrorKind::Query) if an expression
    /// fails on some row, and [`Delta`](crate::ErrorKind::Delta) if the result repeats a pk.
    pub fn merge(self, table: impl Into<String>) -> Merge {
        Merge { builder: self, request: Request::new(table.into(), Mode::Merge) }
    }

    /// Adds the result's new rows to the append Trickle `table`. A row identical to a stored one is skipped. A row that
    /// leaves the result, or a new one whose pk is stored with other values, is a conflict.
    ///
    /// # Errors
    /// As [`merge`](Self::merge). A conflict is a [`Delta`](crate::ErrorKind::Delta) error too, by default.
    pub fn append(self, table: impl Into<String>) -> Append {
        Append { builder: self, request: Request::new(table.into(), Mode::Append) }
    }

    /// Recomputes the result into the plain table `table` whenever a source has changed.
    ///
    /// # Errors
    /// As [`merge`](Self::merge).
    pub fn overwrite(self, table: impl Into<String>) -> Overwrite {
        Overwrite { builder: self, request: Request::new(table.into(), Mode::Overwrite) }
    }

    /// Makes `name` a view of this builder, which must be one [query](crate::Pond::query), and returns a builder that
    /// starts from it. A view stores no rows. Each reader, in any Pond, runs its query as a part of its own, and is
    /// maintained from the tables under it.
    ///
    /// # Errors
    /// [`Build`](crate::ErrorKind::Build) if the query is wrong, or `name` is a table whose rows could not be computed
    /// again.
    pub async fn view(self, name: impl Into<String>) -> Result<Self> {
        let name = name.into();
        let recipe = self.checked_recipe()?;
        let report = self.pond.spawn_with_run(move |run, ripple| run.define_view(ripple, &name, &recipe)).await?;
        Ok(Self {
            changed: Some(report.reason.is_some()),
            ..Self::new(self.pond, Root::Chained { table: report.table })
        })
    }

    /// Refreshes the table that `request` names, and returns a builder that starts from it.
    async fn finish(self, request: Request) -> Result<Self> {
        let recipe = self.checked_recipe()?;
        let write = self.pond.spawn_with_run(move |run, ripple| refresh::refresh(run, ripple, &recipe, &request));
        let report = write.await?;
        let changed = report.added + report.removed > 0 || report.reason == Some(Reason::FirstRun);
        Ok(Self { changed: Some(changed), ..Self::new(self.pond, Root::Chained { table: report.table }) })
    }
}

/// Makes a terminal awaitable, and adds setters for the listed table options.
macro_rules! terminal {
    ($name:ident: $($option:ident),+) => {
        awaitable!($name => Builder);

        impl $name {
            table_options!($($option),+);

            async fn run(self) -> Result<Builder> {
                self.builder.finish(self.request).await
            }
        }
    };
}

/// Adds the options of the terminals that can update their table incrementally.
macro_rules! maintained {
    ($($name:ident),+) => {$(
        impl $name {
            /// With `false`, recomputes the whole result on every run and keeps no operator state. Expressions may then
            /// call functions such as `now()`.
            pub fn ivm(mut self, ivm: bool) -> Self {
                self.request.ivm = ivm;
                self
            }

            /// With `false`, each join scans the other side's whole index instead of looking up the changed keys.
            pub fn key_filter(mut self, key_filter: bool) -> Self {
                self.request.key_filter = key_filter;
                self
            }
        }
    )+};
}

terminal!(Merge: pk, retention, clustering, replace_schema);
terminal!(Append: pk, retention, replace_schema);
terminal!(Overwrite: clustering, replace_schema);
maintained!(Merge, Append);

impl Append {
    /// With `true`, the default, a conflict is an [`ErrorKind::Delta`](crate::ErrorKind::Delta) and nothing is written.
    /// With `false`, the conflicting rows are dropped and history stays as it was.
    pub fn fail_on_conflict(mut self, fail: bool) -> Self {
        self.request.fail_on_conflict = fail;
        self
    }

    /// Whether dropped rows are published in `{table}__droplog`, as they are by default.
    ///
    /// There is a fast path when this and `fail_on_conflict` are both off, and the output has the pk of its first
    /// source. A change to another source then causes no work for the rows that are already appended.
    pub fn log_drops(mut self, log: bool) -> Self {
        self.request.log_drops = log;
        self
    }
}
