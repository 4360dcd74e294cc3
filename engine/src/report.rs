//! What a run did, table by table.

use std::fmt;

use chrono::{DateTime, Utc};
use ripple_planner::{circuit::OperatorInfo, recipe::Mode};
use ripple_storage::{Stamp, Written, manifest};
use serde::{Deserialize, Serialize};

/// What a run did. It serialises to the JSON that `ripple-run run --json` prints for a Pond.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The Pond.
    pub pond: String,
    /// Its version after the run. A run that had nothing to write leaves it as it was.
    pub version: u64,
    /// When the run began: the `_duckstring_f` of its changes.
    pub stamp: DateTime<Utc>,
    /// Whether it called [`Pond::skip`](crate::Pond::skip) and changed no table.
    #[serde(default)]
    pub skipped: bool,
    /// In an object store, the requests made between its start and its commit, by all work on the same `Catchment`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requests: Option<u64>,
    /// Every table that it wrote or found up to date, in that order.
    pub tables: Vec<TableReport>,
}

impl Report {
    /// The entry of the table called `name` in any letter case.
    pub fn table(&self, name: &str) -> Option<&TableReport> {
        self.tables.iter().find(|table| ripple_storage::names::same(&table.table, name))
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
    /// The source or operator behind the reason, in words. Without a reason, any upkeep that made the run read more than
    /// its change: a fold of the table's log, or a rebuild of its key index.
    pub detail: Option<String>,
    /// The rows that it gained. An update counts here and in `removed`.
    pub added: u64,
    /// The rows that it lost.
    pub removed: u64,
    /// The rows that it has now.
    pub rows: u64,
    /// All data and state read for it, compaction included.
    pub bytes_read: u64,
    /// The time spent on it, without the commit.
    pub elapsed_ms: f64,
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

impl TableReport {
    /// A table with which nothing was done.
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
            elapsed_ms,
            placement,
            operators,
            verdict,
        }
    }

    /// Takes in what a write did.
    pub(crate) fn count(&mut self, written: &Written) {
        self.added = written.tally.added;
        self.removed = written.tally.removed;
        if written.reindexed {
            self.add_upkeep("its key index was rebuilt from all of its rows");
        }
    }

    /// Says why more than the change was read, unless a full recompute explains that already.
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
    /// It had never been built.
    FirstRun,
    /// Its terminal, or the run, has `ivm` off.
    IvmOff,
    /// Its definition was edited.
    DefinitionChanged,
    /// A source's columns or pk changed.
    SchemaChanged,
    /// Its query calls a function such as `now()`.
    NotDeterministic,
    /// Its query cannot be maintained.
    NotIncremental,
    /// A source no longer has all of the changes since it was last read.
    BehindRetention,
    /// A plain source was republished.
    PlainSource,
    /// More than `p` of a source's rows changed.
    Threshold,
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
    /// In this process, since it cannot travel.
    #[non_exhaustive]
    Local {
        /// Why not.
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
        /// Why not.
        why: String,
    },
}

/// Displays each as the word in its JSON.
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

pub(crate) fn time_of(stamp: Stamp) -> DateTime<Utc> {
    DateTime::from_timestamp_micros(stamp).unwrap_or_default()
}
