//! Which rows of a change are appended, which are stored already, and which conflict with the table.

use ripple_storage::{
    Env, Error, Result, TableView,
    index::{Sorter, ZSet},
    repeated_key,
    row::Layout,
};

/// A change to the result, split by what the append table does with each row.
pub struct ClassifiedChange {
    pub appended: ZSet,
    /// The rows that conflict.
    pub dropped: ZSet,
    /// The change minus the appended rows. It is added to the offset.
    pub drift: ZSet,
}

/// Splits a change to the result into rows to append, rows that are already stored, and conflicts.
pub struct ConflictRules<'a> {
    pub env: &'a Env,
    pub table: &'a TableView,
    pub layout: &'a Layout,
    pub fail_on_conflict: bool,
    /// Whether `fail_on_conflict = false` would help, so that the error can suggest it.
    pub may_drop: bool,
}

impl ConflictRules<'_> {
    /// Classifies `change` for a table with a pk. A new row conflicts if a different row of `stored` has its key.
    pub fn with_pk(&self, stored: &ZSet, change: &ZSet) -> Result<ClassifiedChange> {
        let mut stored = stored.cursor();
        let mut added_key = Vec::new();
        self.classify(change, |entry, weight| {
            let key = self.layout.key(entry);
            if std::mem::replace(&mut added_key, key.to_vec()) == key {
                return Err(repeated_key(self.table, self.layout, entry));
            }
            stored.seek(key)?;
            Ok(match stored.advance()? {
                false => (1, 0),
                true if stored.entry() == entry => (0, 0),
                true => (0, weight),
            })
        })
    }

    /// Classifies `change` for a table without a pk. Copies of a row count as already stored if the table has more of
    /// them than the last result had, which `offset` shows as a negative weight.
    pub fn without_pk(&self, offset: &ZSet, change: &ZSet) -> Result<ClassifiedChange> {
        let mut offset = offset.cursor();
        self.classify(change, |entry, weight| {
            offset.seek(entry)?;
            let spare = if offset.advance()? { -offset.change() } else { 0 };
            Ok((weight - spare.clamp(0, weight), 0))
        })
    }

    /// For each added row, `take` returns how many copies to append and how many conflict. Every removed row conflicts.
    fn classify(
        &self,
        change: &ZSet,
        mut take: impl FnMut(&[u8], i64) -> Result<(i64, i64)>,
    ) -> Result<ClassifiedChange> {
        let sorters = [(); 3].map(|()| Sorter::new(self.env));
        let mut change = change.cursor();
        let [mut appended, mut dropped, mut drift] = sorters.each_ref().map(Sorter::collector);
        while change.advance()? {
            let entry = change.entry();
            let weight = change.change();
            let (taken, conflicting) = if weight > 0 { take(entry, weight)? } else { (0, weight) };
            if conflicting != 0 && self.fail_on_conflict {
                return Err(self.conflict(entry, weight));
            }
            appended.push(entry, taken)?;
            dropped.push(entry, conflicting)?;
            drift.push(entry, weight - taken)?;
        }
        drop((appended, dropped, drift));
        let [appended, dropped, drift] = sorters.map(Sorter::finish);
        Ok(ClassifiedChange { appended: appended?, dropped: dropped?, drift: drift? })
    }

    /// The error for a conflicting row.
    fn conflict(&self, entry: &[u8], weight: i64) -> Error {
        let name = self.table.name();
        let row = self.layout.describe_row(entry);
        let what =
            if weight < 0 { "was changed or removed in the result" } else { "has the pk of a different stored row" };
        let or_drop = if self.may_drop { ", or set fail_on_conflict = false to keep history as it is" } else { "" };
        let if_restored =
            if weight < 0 { ". If a source was restored, restore this table to the same time" } else { "" };
        Error::Delta(format!(
            "`{name}` is append-only, but the row ({row}) {what}; use `merge` for rows that change{or_drop}{if_restored}"
        ))
    }
}
