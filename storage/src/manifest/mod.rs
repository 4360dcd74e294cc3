//! The manifest: everything that a Pond holds at one version. `docs/format.md` describes its JSON.
//!
//! The names and fields of these types are the stored format. A manifest with a field that this release does not know
//! is refused, because the next commit would drop that field.

mod check;
mod declared;
mod fold;
mod lineage;
mod sharing;
mod upgrade;

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use self::declared::{Check, Description, View};
pub use self::fold::Fold;
pub use self::lineage::Rename;
use crate::{Error, Result, Stamp, index::Index, names, schema::Column};

/// The version of the manifests and data files that this release writes. It reads all earlier ones too.
pub const FORMAT: u32 = 2;

/// A Pond at one version.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// The number of this commit, counting from 1. A Pond with no commits is at 0.
    pub version: u64,
    /// The run's stamp, taken when it began.
    pub stamp: Stamp,
    /// The time of the commit. The grace period of the files that it replaced starts then.
    pub committed: Stamp,
    /// A random ID, which tells this commit from another writer's attempt at the same version.
    pub writer: u64,
    /// The `writer` of the version before.
    pub parent: u64,
    /// The tables, by name.
    pub tables: BTreeMap<String, Arc<Table>>,
    /// The definition and state of each table that is an output, by table name.
    pub outputs: BTreeMap<String, Arc<Output>>,
    /// The owner of each table, by table name. A table that is only written directly has none.
    #[serde(default)]
    pub owners: BTreeMap<String, Owner>,
    /// The views, by name. No view has the name of a table.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub views: BTreeMap<String, View>,
    /// The checks, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub checks: BTreeMap<String, Check>,
    /// The descriptions of tables and views, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub descriptions: BTreeMap<String, Description>,
    /// The folds that are under way, by table name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub folds: BTreeMap<String, Fold>,
    /// How far each named reader has read each `pond.table`.
    pub readers: BTreeMap<String, BTreeMap<String, Position>>,
    /// When rows were last erased from each table that has since been dropped, by its name in lower case.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub erasures: BTreeMap<String, Stamp>,
    /// The manifests before this version may hold erased values, so they are deleted after the grace period.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_from: Option<u64>,
    /// Small values that callers commit with their runs.
    pub notes: BTreeMap<String, String>,
    /// The run's report, which is shown in the Pond's history.
    pub report: serde_json::Value,
}

/// The kind of a stored table. [`Write`](crate::Write) says which kind each write needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// It is replaced as a whole, and has no log.
    Plain,
    /// It only gains rows, unless a restore takes some back.
    Append,
    /// It takes any change, and logs it.
    Merge,
    /// It has a log and no base, and its weights may be negative. Append outputs keep their dropped rows and offsets
    /// so.
    Ledger,
}

impl std::fmt::Display for Mode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Plain => "a plain table",
            Self::Append => "an append Trickle",
            Self::Merge => "a merge Trickle",
            Self::Ledger => "a log",
        })
    }
}

/// A table as the manifest records it. Its current rows are `base` plus the segments of `log` from `folded` on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    /// Its kind, which decides the writes that it takes.
    pub mode: Mode,
    /// Its columns. An older file may lack some, or hold them in a narrower type.
    pub columns: Vec<Column>,
    /// The names of its pk columns, if it has any.
    pub pk: Vec<String>,
    /// The number of its current rows. For a ledger, the number of rows in its log.
    pub rows: u64,
    /// The stamp of its first write.
    pub created: Stamp,
    /// Where its history starts. Every later change is in the log. An earlier one may still be there, but has expired.
    pub horizon: Stamp,
    /// The rows as of the last fold.
    pub base: Vec<DataFile>,
    /// The order of `base`, if it has one. A clustering with no columns means by pk.
    pub base_order: Option<Clustering>,
    /// The changes, oldest first.
    pub log: Vec<Segment>,
    /// How many of the oldest segments `base` already includes.
    pub folded: usize,
    /// How much history to keep.
    pub retention: Retention,
    /// The order that compaction gives `base`.
    pub clustering: Clustering,
    /// An index of its current rows by key, for writes that look rows up. It can be rebuilt from the table.
    pub key_index: Option<Index>,
    /// Whether it only holds starting rows for a test. The next write then gives it a mode and a pk.
    pub seed: bool,
    /// The names of its DECIMAL(38,0) columns that hold integers, such as their sums, and that SQL reads as HUGEINT.
    #[serde(default)]
    pub hugeint_columns: Vec<String>,
    /// Whether the last direct write that changed it gave all of its rows, and not only changes. Format 1 does not say.
    #[serde(default)]
    pub whole_state: bool,
    /// What the reader of input files has learned about how this table's files are spelled.
    #[serde(default)]
    pub input_memory: serde_json::Value,
    /// The stamp of the last run that erased rows from it. Its log does not show that change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erased: Option<Stamp>,
    /// The changes of its name, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub renames: Vec<Rename>,
    /// The periods for which it was dropped or replaced, each until a restore brought it back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub absences: Vec<Range<Stamp>>,
}

/// A part of a table's log: the changes of one run, or of several consecutive runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Segment {
    /// The earliest stamp.
    pub first: Stamp,
    /// The latest stamp.
    pub last: Stamp,
    /// How many runs it holds.
    pub runs: u64,
    /// The size of its change. Rows of different runs may be counted even though they cancel each other.
    pub tally: Tally,
    /// Its files. They have the table's columns, a weight and a stamp.
    pub files: Vec<DataFile>,
}

/// The size of a change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tally {
    /// The sum of its positive weights.
    pub added: u64,
    /// The sum of its negative weights, without the sign.
    pub removed: u64,
    /// The number of rows that it adds, removes or updates. An update counts once.
    pub touched: u64,
}

impl Tally {
    /// Counts a row of this `weight`. Unless it `is_new_key`, it is the second half of an update.
    #[inline]
    pub(crate) fn count(&mut self, weight: i64, is_new_key: bool) {
        self.added = self.added.saturating_add(weight.max(0).unsigned_abs());
        self.removed = self.removed.saturating_add(weight.min(0).unsigned_abs());
        self.touched = self.touched.saturating_add(weight.unsigned_abs() * u64::from(is_new_key));
    }
}

/// An immutable Parquet file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DataFile {
    /// Its path under the Pond's folder.
    pub path: String,
    /// The number of its rows.
    pub rows: u64,
    /// The number of its row groups.
    pub row_groups: usize,
    /// Its size in bytes.
    pub bytes: u64,
    /// The offset of its *tail*: the last part of the file, which includes the footer. The footer holds the checksums
    /// of all bytes before the tail.
    pub tail: u64,
    /// The CRC-32 of its tail. A bare file, which another tool wrote, has none.
    pub crc: Option<u32>,
}

/// How much history a table keeps. If both limits are set, the stricter one applies. With neither, it keeps everything.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retention {
    /// Keep the changes of this many of the newest runs that changed the table.
    pub runs: Option<u64>,
    /// Keep the changes that are at most this many microseconds old.
    pub micros: Option<i64>,
}

/// The order of a compacted base.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Clustering {
    /// The columns to order by. If there are none, the order is by pk.
    pub columns: Vec<String>,
    /// Whether several columns are interleaved into a Z-order, and not sorted one after the other.
    pub interleave: bool,
    /// The number of bits in a Z-order key, over all columns. By default it depends on the table's size.
    pub bits: Option<u32>,
}

/// What an output needs in order to be updated from its sources' changes alone.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Output {
    /// The fingerprint of its definition.
    pub definition: String,
    /// The fingerprint of the plan that the definition was bound to. Format 1 has none.
    #[serde(default)]
    pub plan: Option<String>,
    /// The fingerprint of everything else that decided its values, such as time zone rules. Format 1 has none.
    #[serde(default)]
    pub semantics: Option<String>,
    /// The fingerprint of the circuit that `indexes` belong to, if it keeps state.
    pub circuit: Option<String>,
    /// The version of each `pond.table` that it last read.
    pub sources: BTreeMap<String, Position>,
    /// The clock for which it was computed, if it reads the clock.
    #[serde(default)]
    pub clock: Option<Stamp>,
    /// The work of its last full build, if that was counted.
    #[serde(default)]
    pub build: Option<BuildWork>,
    /// For each `PIVOT` that does not list its values, the values that it had.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pivots: Vec<Vec<String>>,
    /// The stamp of its first run with this definition. Format 1 has none.
    #[serde(default)]
    pub defined: Option<Stamp>,
    /// If a restore or an erasure has changed the table since its last run, the table's position after that run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edited: Option<Position>,
    /// The state of its operators, by index name. It can be rebuilt from the sources.
    pub indexes: BTreeMap<String, Index>,
    /// For each of `indexes` that other outputs may share, a fingerprint of its entries.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub index_contents: BTreeMap<String, String>,
}

/// How much work a full build of an output was.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BuildWork {
    /// The rows that its sources had.
    pub source_rows: u64,
    /// The rows that all of its operators gave.
    pub operator_rows: u64,
}

/// The Ripple or builder that keeps a table up to date.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Owner {
    /// The name of a project's Ripple, or `None` for a builder that a program calls by itself.
    pub ripple: Option<String>,
    /// Whether a builder computes the rows from other tables, so that nothing is lost when they are replaced.
    pub computed: bool,
    /// Whether the Ripple has left the Pond's definition, so that nothing updates the table any more.
    pub retired: bool,
}

/// Identifies one version of a table's rows and columns. A reader records it to know how far it has read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Position {
    /// The stamp of its latest change.
    pub stamp: Stamp,
    /// Differs between a table and a later one of the same name, and between the versions of a bare file.
    pub identity: u64,
    /// A hash of its columns and pk.
    pub schema: u64,
    /// The table's [`erased`](Table::erased).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erased: Option<Stamp>,
    /// For a reader of its history, the table's horizon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub horizon: Option<Stamp>,
}

/// The one field of a manifest file that every format has.
#[derive(Deserialize)]
struct Header {
    format: u32,
}

/// A manifest file: the format, and the manifest's JSON with its checksum.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope<'a> {
    format: u32,
    crc: u32,
    #[serde(borrow)]
    pond: &'a RawValue,
}

impl Manifest {
    /// The content of its file.
    pub(crate) fn encode(&self) -> Result<Vec<u8>> {
        // A manifest that cannot be read back would make the whole Pond unreadable.
        check::manifest(self).map_err(|flaw| Error::Storage(format!("cannot write a manifest: {flaw}")))?;
        let failed = |error| Error::Storage(format!("cannot encode a manifest: {error}"));
        let pond = serde_json::value::to_raw_value(self).map_err(failed)?;
        let crc = crc32fast::hash(pond.get().as_bytes());
        serde_json::to_vec(&Envelope { format: FORMAT, crc, pond: &pond }).map_err(failed)
    }

    /// Parses and checks a manifest file that should hold `version`. `place` names the file in errors.
    pub(crate) fn decode(bytes: &[u8], version: u64, place: &str) -> Result<Self> {
        let damaged = |error: serde_json::Error| Error::damaged(place, error);
        let Header { format } = serde_json::from_slice(bytes).map_err(damaged)?;
        if !(1..=FORMAT).contains(&format) {
            return Err(Error::Storage(format!(
                "{place} has format {format}, and this release reads up to format {FORMAT}; upgrade Ripple to open it"
            )));
        }
        let Envelope { crc, pond, .. } = serde_json::from_slice(bytes).map_err(damaged)?;
        if crc32fast::hash(pond.get().as_bytes()) != crc {
            return Err(Error::damaged(place, "its checksum does not match"));
        }
        let mut manifest: Self = serde_json::from_str(pond.get()).map_err(|error| {
            Error::Storage(format!(
                "{place} is not of format {format} ({error}); upgrade Ripple if a later release wrote it, or else restore it from a backup"
            ))
        })?;
        if manifest.version != version {
            return Err(Error::damaged(place, format_args!("it holds version {}", manifest.version)));
        }
        check::manifest(&manifest).map_err(|flaw| Error::damaged(place, flaw))?;
        if format == 1 {
            upgrade::from_format_1(&mut manifest);
        }
        Ok(manifest)
    }

    /// Reads only the `writer` of the manifest in `bytes`, and checks nothing. That is several times as fast as decoding it.
    pub(crate) fn writer_in(bytes: &[u8]) -> Option<u64> {
        #[derive(Deserialize)]
        struct File {
            pond: Pond,
        }
        #[derive(Deserialize)]
        struct Pond {
            writer: u64,
        }
        serde_json::from_slice(bytes).ok().map(|file: File| file.pond.writer)
    }

    /// The table called `name` in any letter case, with its name as stored.
    pub fn table(&self, name: &str) -> Option<(&String, &Arc<Table>)> {
        self.tables.get_key_value(name).or_else(|| self.tables.iter().find(|(stored, _)| names::same(stored, name)))
    }

    /// Every index, of tables and of operators.
    pub fn indexes(&self) -> impl Iterator<Item = &Index> {
        let keys = self.tables.values().filter_map(|table| table.key_index.as_ref());
        keys.chain(self.outputs.values().flat_map(|output| output.indexes.values()))
    }

    /// Every data and index file that it lists.
    pub fn files(&self) -> HashSet<&str> {
        let data = self.tables.values().flat_map(|table| table.files()).map(|file| file.path.as_str());
        data.chain(self.indexes().flat_map(Index::files)).chain(self.folds.values().flat_map(Fold::files)).collect()
    }
}

impl Table {
    /// A table with no rows and no options, first written at `created`.
    pub fn empty(mode: Mode, columns: Vec<Column>, created: Stamp) -> Self {
        let (pk, base, log, retention, clustering) = Default::default();
        // A ledger logs even its first write.
        let horizon = created - Stamp::from(mode == Mode::Ledger);
        let base_order = None;
        let key_index = None;
        Self {
            mode,
            columns,
            pk,
            rows: 0,
            created,
            horizon,
            base,
            base_order,
            log,
            folded: 0,
            retention,
            clustering,
            key_index,
            seed: false,
            hugeint_columns: Vec::new(),
            whole_state: false,
            input_memory: serde_json::Value::Null,
            erased: None,
            renames: Vec::new(),
            absences: Vec::new(),
        }
    }

    /// A table with the same columns and options but no rows, whose history starts at `created`.
    pub(crate) fn emptied(&self, created: Stamp) -> Self {
        Self {
            pk: self.pk.clone(),
            retention: self.retention,
            clustering: self.clustering.clone(),
            hugeint_columns: self.hugeint_columns.clone(),
            ..Self::empty(self.mode, self.columns.clone(), created)
        }
    }

    /// The stamp of its latest change.
    pub fn changed(&self) -> Stamp {
        self.log.last().map_or(self.horizon, |segment| segment.last.max(self.horizon))
    }

    /// The segments that `base` does not yet include.
    pub fn pending(&self) -> &[Segment] {
        &self.log[self.folded..]
    }

    /// How many of the oldest segments are only history, which the current rows do not need.
    pub(crate) fn history_segments(&self) -> usize {
        if self.mode == Mode::Ledger { self.log.len() } else { self.folded }
    }

    /// The number of rows in its log's files.
    pub fn logged_rows(&self) -> u64 {
        self.log.iter().map(Segment::rows).sum()
    }

    /// Its base and log files.
    pub fn files(&self) -> impl Iterator<Item = &DataFile> {
        self.base.iter().chain(self.log.iter().flat_map(|segment| &segment.files))
    }
}

impl Segment {
    /// The segment of one run at `stamp`, or `None` if there are no files.
    pub(crate) fn of_run(stamp: Stamp, files: Vec<DataFile>, tally: Tally) -> Option<Self> {
        (!files.is_empty()).then_some(Self { first: stamp, last: stamp, runs: 1, tally, files })
    }

    /// The number of rows in its files.
    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |sum, next| Self {
            added: sum.added.saturating_add(next.added),
            removed: sum.removed.saturating_add(next.removed),
            touched: sum.touched.saturating_add(next.touched),
        })
    }
}
