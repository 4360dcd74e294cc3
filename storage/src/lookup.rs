//! Finds a table's rows by pk, for a process that reads many times.
//!
//! A table that is written by key has a stored key index. Most outputs have none, since it would double their state. For
//! those, the process sorts the table once into a temporary file, and then adds each commit's change as another run.

use std::{collections::VecDeque, sync::Arc};

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use crate::{
    Env, Error, Result, Snapshot, Stamp, TableView, ZBatch,
    index::{Index, ZSet},
    manifest::Position,
};

/// The most tables whose rows are kept by key. Each holds a few files open.
const MAX_TABLES: usize = 32;
/// How many versions of a table are kept, for readers that began just before a commit.
const KEPT_VERSIONS: usize = 4;
/// A run below this size stays in memory.
const MAX_MEMORY_BYTES: u64 = 256 << 10;

/// The tables that a process has looked rows up in. Give it only tables that have been committed.
#[derive(Debug)]
pub struct Lookups(Cache<String, Known>);

/// A table since its last erasure.
#[derive(Debug, Clone)]
struct Known {
    erased: Option<Stamp>,
    table: Arc<Mutex<KeyedTable>>,
}

/// What is known of one table.
#[derive(Debug, Default)]
struct KeyedTable {
    /// Its stored key index, opened. The rows are `None` if that index has turned out to be damaged.
    stored: Option<(Index, Option<ZSet>)>,
    /// Without a stored index, its recent versions, oldest first. Each is the sum of its parts, which fall in size.
    versions: VecDeque<(Position, Vec<ZSet>)>,
    /// Whether a lookup has had to read the table's files.
    was_scanned: bool,
}

impl Default for Lookups {
    fn default() -> Self {
        Self(Cache::new(MAX_TABLES))
    }
}

impl Lookups {
    /// The rows of `table` whose pk is in `keys`, in order of pk. `keys` has the pk's columns, with their types.
    pub fn find(&self, env: &Env, table: &TableView, keys: &RecordBatch) -> Result<ZBatch> {
        env.start_caching();
        let known = self.known(table)?;
        let stored = known.lock().stored_rows(env, table);
        match stored.map(|rows| rows_with_keys(table, &rows, keys)) {
            Some(Err(Error::StateLost(_))) => {
                known.lock().stored = table.table().key_index.clone().map(|index| (index, None))
            }
            Some(found) => return found,
            None => {}
        }
        let rows = known.lock().sorted_rows(env, table)?;
        rows_with_keys(table, &rows, keys)
    }

    /// Whether a query should use [`find`](Self::find) rather than read the files of `table`. Sorting a table costs more
    /// than one scan, so that is done only for a second query.
    pub fn is_worthwhile(&self, table: &TableView) -> Result<bool> {
        let known = self.known(table)?;
        let mut known = known.lock();
        Ok(table.table().key_index.is_some()
            || !known.versions.is_empty()
            || std::mem::replace(&mut known.was_scanned, true))
    }

    /// Drops the copies of the tables of `pond` that may hold rows which have since been erased or dropped.
    pub fn forget_erased(&self, pond: &Snapshot) {
        let prefix = format!("{}.", pond.folder().pond());
        self.0.retain(|name, known| {
            let Some(name) = name.strip_prefix(&prefix) else { return true };
            pond.manifest().table(name).is_some_and(|(_, table)| table.erased <= known.erased)
        });
    }

    fn known(&self, table: &TableView) -> Result<Arc<Mutex<KeyedTable>>> {
        let erased = table.table().erased;
        let new = || Known { erased, table: Arc::default() };
        let known = self.0.get_or_insert_with(&table.full_name(), || Ok::<_, Error>(new()))?;
        if known.erased == erased {
            return Ok(known.table);
        }
        // A reader that began before the erasure gets a copy that is not kept.
        let fresh = new();
        if erased > known.erased {
            self.0.insert(table.full_name(), fresh.clone());
        }
        Ok(fresh.table)
    }
}

impl KeyedTable {
    /// The rows in the stored key index of `table`, if it has a usable one.
    fn stored_rows(&mut self, env: &Env, table: &TableView) -> Option<ZSet> {
        let index = table.table().key_index.as_ref()?;
        if self.stored.as_ref().is_none_or(|(opened, _)| opened != index) {
            self.stored = Some((index.clone(), index.open(env, table.folder()).ok()));
        }
        self.stored.as_ref()?.1.clone()
    }

    /// The rows of `table` by key. They come from an earlier version and the log if possible, or else from its files.
    fn sorted_rows(&mut self, env: &Env, table: &TableView) -> Result<ZSet> {
        let position = table.position();
        let sum = |parts: &[ZSet]| parts.iter().fold(ZSet::default(), |sum, part| sum.plus(part));
        if let Some((_, parts)) = self.versions.iter().find(|(known, _)| *known == position) {
            return Ok(sum(parts));
        }
        let mut parts = None;
        for (earlier, known) in self.versions.iter().rev() {
            if earlier.schema == position.schema && table.reaches(env, *earlier)? {
                parts = Some(with_change(env, known.clone(), table.changes(env, earlier.stamp)?.sorted(env)?)?);
                break;
            }
        }
        let parts = parts.map_or_else(|| with_change(env, Vec::new(), table.sorted_rows(env)?), Ok)?;
        let rows = sum(&parts);
        self.versions.push_back((position, parts));
        if self.versions.len() > KEPT_VERSIONS {
            self.versions.pop_front();
        }
        Ok(rows)
    }
}

/// `parts` with `change` added. Each part stays at least four times as large as the next, so a lookup reads few of them.
fn with_change(env: &Env, mut parts: Vec<ZSet>, mut change: ZSet) -> Result<Vec<ZSet>> {
    let count = parts.len();
    while let Some(last) = parts.pop_if(|last| last.entries() < 4 * change.entries()) {
        change = last.plus(&change);
    }
    let must_merge = parts.len() < count || change.bytes() > MAX_MEMORY_BYTES;
    let change = if must_merge { change.spilled(env)? } else { change };
    parts.extend((!change.is_empty()).then_some(change));
    Ok(parts)
}

/// Looks each of `keys` up in `rows`, which are those of `table`.
fn rows_with_keys(table: &TableView, rows: &ZSet, keys: &RecordBatch) -> Result<ZBatch> {
    let key_layout = crate::row::Layout::keyed(keys.schema(), &Vec::from_iter(0..keys.num_columns()))?;
    let entries = key_layout.encode_keys(&ZBatch::uniform(keys.clone(), 1))?;
    let mut keys: Vec<_> = entries.iter().map(|(key, _)| key).collect();
    keys.sort_unstable();
    keys.dedup();
    let mut decoder = table.layout()?.decoder();
    let mut cursor = rows.cursor();
    for key in keys {
        cursor.seek_key(key)?;
        while cursor.advance()? {
            decoder.push(cursor.entry(), cursor.change())?;
        }
    }
    decoder.finish()
}
