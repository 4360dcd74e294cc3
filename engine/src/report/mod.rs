//! What a run did, table by table.

mod check;
mod published;
mod verdict;

use std::fmt;

use chrono::{DateTime, Utc};
use ripple_planner::{circuit::OperatorInfo, recipe::Mode};
use ripple_storage::{Stamp, Written, manifest};
use serde::{Deserialize, Serialize};

pub use self::{
    check::{CheckReport, CheckResult, Severity},
    published::Published,
};

/// What a run did. It serialises to the JSON that `ripple-run run --json` prints for a Pond.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The name of the Pond.
    pub pond: String,
    /// Its version after the run. A run that had nothing to write leaves it as it was.
    pub version: u64,
    /// When the run began: the `_duckstring_f` of its changes.
    pub stamp: DateTime<Utc>,
    /// For a restore, a rename or an erasure, what it did, such as `restore to version 3`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
    /// Whether it called [`Pond::skip`](crate::Pond::skip) and changed no table.
    #[serde(default)]
    pub skipped: bool,
    /// In an object store, the requests made between its start and its commit, by all work on the same `Catchment`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requests: Option<u64>,
    /// Every table that it wrote or found up to date, in that order.
    pub tables: Vec<TableReport>,
    /// The checks that its commit evaluated. The Pond's history keeps only those that warned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckReport>,
    /// After a project's run, the Pond's tables that are still behind their sources.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub behind: Vec<Behind>,
    /// The Delta tables that a project published after its commit. The Pond's history does not keep them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub published: Vec<Published>,
}

/// A table that lacks some change to its sources.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Behind {
    /// The table's name within its Pond.
    pub table: String,
    /// Each `pond.table` that has changed since the table read it, or that is behind its own sources.
    pub sources: Vec<String>,
}

impl Report {
    /// The entry of the table called `name` in any letter case.
    pub fn table(&self, name: &str) -> Option<&TableReport> {
        self.tables.iter().find(|table| ripple_storage::names::same(&table.table, name))
    }

    /// The report as the Pond's history keeps it. Every manifest holds one, so it leaves out what is long or quotes rows.
    pub(crate) fn for_history(&self) -> serde_json::Value {
        let warned = self.checks.iter().filter(|check| check.result == CheckResult::Failed);
        let brief = |check: &CheckReport| CheckReport {
            first_rows: Vec::new(),
            reads: Vec::new(),
            work: None,
            ..check.clone()
        };
        let kept = Self { checks: warned.map(brief).collect(), behind: Vec::new(), ..self.clone() };
        serde_json::to_value(kept).unwrap_or_default()
    }
}

/// What a run did to one table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TableReport {
    /// The table's name within its Pond.
    pub table: String,
    /// How it takes changes.
    pub mode: Mode,
    /// How it was brought up to date.
    pub strategy: Strategy,
    /// Why it was recomputed in full, if it was.
    pub reason: Option<Reason>,
    /// The source or operator that caused the `reason`, in words. Without a reason, it names any maintenance that made
    /// the run read more than its change: compacting the table's log, or rebuilding its key index.
    pub detail: Option<String>,
    /// The rows that it gained. An update counts here and in `removed`.
    pub added: u64,
    /// The rows that it lost.
    pub removed: u64,
    /// The rows that it has now.
    pub rows: u64,
    /// The bytes of data and state that were read for it, including compaction.
    pub bytes_read: u64,
    /// The time spent on it, without the commit.
    pub elapsed_ms: f64,
    /// The time that threads worked on it, added up. Unlike `elapsed_ms`, it leaves out waiting for a free thread.
    #[serde(default)]
    pub work_ms: f64,
    /// If it reads the clock, the earliest time at which a run may change it even though no source has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub valid_until: Option<DateTime<Utc>>,
    /// The operator that read the most from its indexes, if any read something.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub most_read: Option<OperatorWork>,
    /// The operator that gave the most rows, if any gave one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub most_rows: Option<OperatorWork>,
    /// With a [cluster](crate::CatchmentOptions::cluster), where it was recomputed in full, if it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,
    /// Under [`Purpose::Explain`](crate::Purpose::Explain), the operators that maintain it.
    #[serde(skip_deserializing, skip_serializing_if = "Vec::is_empty")]
    pub operators: Vec<OperatorInfo>,
    /// Under [`Purpose::Verify`](crate::Purpose::Verify), how it compares with a recompute.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
}

/// What one operator did in a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OperatorWork {
    /// Its number, as `explain` gives it.
    pub id: usize,
    /// What it computes.
    pub label: String,
    /// The rows that it added or removed.
    pub rows: u64,
    /// The bytes that were read from its indexes.
    pub bytes_read: u64,
}

impl TableReport {
    /// The report for a table that the run did not change.
    pub(crate) fn unchanged(table: &str, mode: manifest::Mode, rows: u64) -> Self {
        let table = table.to_owned();
        let mode = mode_of(mode);
        let strategy = Strategy::Unchanged;
        let operators = Vec::new();
        let (reason, detail, added, removed, bytes_read, elapsed_ms, placement, verdict) = Default::default();
        Self {
            table,
            mode,
            strategy,
            reason,
            detail,
            added,
            removed,
            rows,
            bytes_read,
            work_ms: 0.0,
            valid_until: None,
            most_read: None,
            most_rows: None,
            elapsed_ms,
            placement,
            operators,
            verdict,
        }
    }

    /// Records the row counts of a write.
    pub(crate) fn count(&mut self, written: &Written) {
        self.added = written.tally.added;
        self.removed = written.tally.removed;
        if written.reindexed {
            self.add_upkeep("its key index was rebuilt from all of its rows");
        }
    }

    /// Adds a note on maintenance to `detail`. A full recompute keeps its own explanation.
    pub(crate) fn add_upkeep(&mut self, what: &str) {
        if self.reason.is_none() {
            self.detail = Some(self.detail.take().map_or_else(|| what.to_owned(), |first| format!("{first}; {what}")));
        }
    }
}

/// The mode that users see for a table that is stored in the mode `stored`.
pub(crate) fn mode_of(stored: manifest::Mode) -> Mode {
    match stored {
        manifest::Mode::Merge => Mode::Merge,
        manifest::Mode::Append | manifest::Mode::Ledger => Mode::Append,
        manifest::Mode::Plain => Mode::Overwrite,
    }
}

/// How a table was brought up to date.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Strategy {
    /// From the change alone.
    Incremental,
    /// By recomputing it and writing the difference.
    Full,
    /// There was nothing to do.
    Unchanged,
}

/// Why an output was recomputed in full. Of several, the first in this order is reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// Rows were erased from it, or from one of its sources.
    Erased,
    /// It had never been built.
    FirstRun,
    /// Its terminal, or the run, has `ivm` off.
    IvmOff,
    /// Its definition was edited.
    DefinitionChanged,
    /// A source's columns or pk changed.
    SchemaChanged,
    /// Its query calls a function such as `random()`.
    NotDeterministic,
    /// Its query cannot be maintained.
    NotIncremental,
    /// It was restored, and its log cannot take that back.
    Restored,
    /// A source no longer has all of the changes since it was last read.
    BehindRetention,
    /// A plain source was republished.
    PlainSource,
    /// More than `p` of a source's rows changed.
    Threshold,
    /// Following the change turned out to cost more than a rebuild, and was given up.
    CostlierThanRebuild,
    /// Its operators' state is missing, damaged or of another version.
    StateLost,
}

/// Where an output was recomputed in full.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "on")]
#[non_exhaustive]
pub enum Placement {
    /// On the cluster's executors.
    #[non_exhaustive]
    Cluster {
        /// How many tasks they ran, not counting repeats.
        tasks: u64,
    },
    /// In this process, because it cannot be sent to the cluster.
    #[non_exhaustive]
    Local {
        /// The reason that it could not be recomputed.
        why: String,
    },
}

/// How a stored output compares with a recompute from the source versions that it last read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "result")]
#[non_exhaustive]
pub enum Verdict {
    /// They hold exactly the same rows.
    Matches,
    /// They differ.
    #[non_exhaustive]
    Differs {
        /// How many rows the stored table lacks.
        missing: u64,
        /// How many it has that the recompute does not.
        extra: u64,
        /// The first few, each as `missing: id = 7, ...` or `extra: ...`.
        sample: Vec<String>,
    },
    /// It could not be recomputed.
    #[non_exhaustive]
    Skipped {
        /// The reason that it cannot be sent.
        why: String,
    },
}

/// Implements `Display` with the same word that the JSON uses.
macro_rules! display_as_json {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_as_json!(Strategy, Reason);

/// Converts a stored stamp, in microseconds, to a time.
pub(crate) fn time_of(stamp: Stamp) -> DateTime<Utc> {
    DateTime::from_timestamp_micros(stamp).unwrap_or_default()
}
