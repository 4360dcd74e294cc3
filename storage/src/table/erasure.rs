//! Which rows to erase from a table and from all of its history.
//!
//! Rows are chosen only by their values, so a row's additions and removals go together. What is left of the log then
//! still adds up to the rows that are left, at every time.

use arrow::{
    array::{AsArray, BooleanArray},
    datatypes::TimestampMicrosecondType,
};

use super::{Part, TableView};
use crate::{
    Env, Result, Stamp, ZBatch,
    index::{Cursor, Sorter, ZSet},
    manifest::{Mode, Table},
    row::Layout,
    schema::Conform,
};

/// The rows to erase, as entries of a table's layout. It also applies to that table's hidden tables.
#[derive(Debug, Clone)]
pub struct Erasure {
    /// The table that the entries belong to.
    pub table: TableView,
    /// Whole rows, and keys that stand for all of their rows. Every copy of them is erased.
    pub entries: ZSet,
    /// Rows of which only as many copies as their weight are erased.
    pub copies: ZSet,
}

impl Erasure {
    /// The erasure of the rows in `matches`. If the latest version of a pk is among them, all of its versions go too.
    pub fn of_matches(env: &Env, table: &TableView, matches: &ZSet) -> Result<Self> {
        let mut erasure = Self { table: table.clone(), entries: matches.clone(), copies: ZSet::default() };
        if table.pk.is_empty() || matches.is_empty() {
            return Ok(erasure);
        }
        let layout = table.layout()?;
        let mut versions = versions_by_age(env, table, matches)?.cursor();
        let mut matched_keys = matches.cursor();
        let mut matched = matches.cursor();
        let keys = Sorter::collect(env, |keys| {
            let mut next = None;
            matched_keys.next_key(&mut next, |entry| layout.key(entry))?;
            while let Some(key) = &next {
                let mut latest = None;
                versions.seek(key)?;
                while versions.advance()? {
                    latest = Some(versions.entry()[key.len() + AGE_BYTES..].to_vec());
                }
                // A key with no version in the table was matched in one of its hidden tables.
                if latest.map_or(Ok(true), |latest| has_prefix(&mut matched, &latest))? {
                    keys.push(key, 1)?;
                }
                matched_keys.next_key(&mut next, |entry| layout.key(entry))?;
            }
            Ok(())
        })?;
        erasure.entries = erasure.entries.plus(&keys);
        Ok(erasure)
    }

    /// Which of `rows` are erased with all of their copies. `rows` has the table's columns by name, and maybe others.
    pub fn covers(&self, rows: &ZBatch) -> Result<BooleanArray> {
        let layout = self.table.layout()?;
        let mut erased = self.entries.cursor();
        let mut is_erased = |entry: &[u8]| -> Result<bool> {
            let key = layout.key(entry);
            // A key sorts before its rows, so it is the first entry that starts with it.
            Ok(has_prefix(&mut erased, key)? && (erased.entry() == key || has_prefix(&mut erased, entry)?))
        };
        let entries = layout.encode(&rows.clone().conform(layout.schema())?)?;
        Ok(entries.iter().map(|(entry, _)| is_erased(entry)).collect::<Result<Vec<_>>>()?.into())
    }

    /// The rows of `parts` that it [covers](Self::covers) and whose weight has the sign `sign`, with positive weights.
    pub fn among(&self, env: &Env, parts: Vec<Part>, sign: i64) -> Result<ZSet> {
        let layout = self.table.layout()?;
        let found = Sorter::new(env);
        let push = |batch: ZBatch| {
            let batch = batch.filter(&self.covers(&batch)?)?.conform(layout.schema())?;
            let weights = batch.weights.iter().map(|weight| (weight * sign).max(0)).collect();
            found.push_rows(&layout, &ZBatch { weights, ..batch })
        };
        env.parallel(parts, |part| part.read().try_for_each(|batch| push(batch?)))?;
        found.finish()
    }
}

/// Whether `set` has an entry that starts with `prefix`. If so, it stays at the first one.
pub(super) fn has_prefix(set: &mut Cursor, prefix: &[u8]) -> Result<bool> {
    set.seek(prefix)?;
    set.advance()
}

/// The size of the part that orders the versions of one key: a stamp, and a byte that puts removals first.
const AGE_BYTES: usize = 9;

/// Each stored row of the keys in `matches`, as its key, its age and its whole entry.
fn versions_by_age(env: &Env, table: &TableView, matches: &ZSet) -> Result<ZSet> {
    let layout: Layout = table.layout()?;
    let scan_of = |view: &TableView| view.scan(env, &[table.all_columns(), vec![table.stamp_column()]].concat());
    let base = table.with(Table { log: Vec::new(), folded: 0, ..Table::clone(&table.table) });
    let versions = Sorter::new(env);
    // Any logged change of a key is at least as late as its row in the base.
    for (parts, is_logged) in [(scan_of(&base).current(), false), (scan_of(table).log(Stamp::MIN), true)] {
        env.parallel(parts, |part| -> Result<()> {
            let mut versions = versions.collector();
            let mut matches = matches.cursor();
            for batch in part.read() {
                let batch = batch?;
                let keys = layout.encode_keys(&batch)?;
                let is_matched = keys.iter().map(|(key, _)| has_prefix(&mut matches, key));
                let batch = batch.filter(&is_matched.collect::<Result<Vec<_>>>()?.into())?;
                let stamps = batch.rows.column(table.schema.fields().len()).as_primitive::<TimestampMicrosecondType>();
                for ((entry, weight), stamp) in layout.encode(&batch)?.iter().zip(stamps.values()) {
                    let age = if is_logged { stamp.abs_diff(Stamp::MIN) } else { 0 }.to_be_bytes();
                    versions.push(&[layout.key(entry), &age, &[u8::from(weight > 0)], entry].concat(), 1)?;
                }
            }
            Ok(())
        })?;
    }
    versions.finish()
}

impl TableView {
    /// A plain table of every row in its files, whether that is current, added, removed or expired.
    pub fn stored_rows(&self) -> Self {
        let base: Vec<_> = self.table.files().cloned().collect();
        let plain = Table::empty(Mode::Plain, self.table.columns.clone(), self.table.created);
        let hugeint_columns = self.table.hugeint_columns.clone();
        self.with(Table { rows: base.iter().map(|file| file.rows).sum(), base, hugeint_columns, ..plain })
    }
}
