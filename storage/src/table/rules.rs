//! Computes the change that each kind of write makes, from the given rows and the stored ones.

use super::{TableView, Write};
use crate::{
    Env, Error, Result,
    index::{Collector, Cursor, KeyRange, Sorter, ZSet},
    row::Layout,
};

/// The change that `write` makes to `stored` with the `given` rows. Only `Replace` reads every stored row, and it fails
/// if they are [inconsistent](TableView::inconsistent). The other kinds read only the keys in `given`. `Overwrite` has
/// no change to compute, and must not be passed.
pub(super) fn resolve(env: &Env, view: &TableView, write: Write, stored: &ZSet, given: &ZSet) -> Result<ZSet> {
    debug_assert_ne!(write, Write::Overwrite);
    if stored.is_empty() && matches!(write, Write::Replace | Write::Upsert) {
        return check_unique(env, view, given).map(|()| given.clone());
    }
    // An append skips a row that is repeated, so a repeated pk is not yet an error.
    if stored.is_empty() && write == Write::Append && check_unique(env, view, given).is_ok() {
        return Ok(given.clone());
    }
    let layout = view.layout()?;
    let sorter = Sorter::new(env);
    if write != Write::Replace {
        stored.prefetch(given, |entry| layout.key(entry))?;
    }
    let ranges = given.split_for_lookups(env.threads(), stored, |entry| layout.key(entry))?;
    let stored_rows = env.parallel(ranges, |range| {
        let mut builder = ChangeBuilder { view, layout: &layout, change: sorter.collector() };
        match write {
            Write::Replace => builder.difference(Cursor::new(stored, given).within(range)),
            _ => builder.by_key(write, stored.cursor(), given.cursor().within(range)).map(|()| 0),
        }
    })?;
    if write == Write::Replace && stored_rows.iter().sum::<u64>() != view.table().rows {
        return Err(view.inconsistent());
    }
    sorter.finish()
}

/// Fails if two of `rows` share a pk.
pub(super) fn check_unique(env: &Env, view: &TableView, rows: &ZSet) -> Result<()> {
    if view.pk().is_empty() {
        return Ok(());
    }
    let layout = view.layout()?;
    let check = |range: KeyRange| {
        let mut cursor = rows.cursor().within(range);
        let mut unique = UniqueKeyCheck::default();
        while cursor.advance()? {
            unique.check(view, &layout, cursor.entry(), cursor.change())?;
        }
        Ok(())
    };
    env.parallel(rows.split_for(env.threads(), |entry| layout.key(entry)), check).map(drop)
}

/// Finds a repeated pk in rows that come in order.
#[derive(Default)]
struct UniqueKeyCheck {
    /// The key of the previous row.
    key: Vec<u8>,
}

impl UniqueKeyCheck {
    #[inline]
    fn check(&mut self, view: &TableView, layout: &Layout, entry: &[u8], copies: i64) -> Result<()> {
        if view.pk().is_empty() || copies == 0 {
            return Ok(());
        }
        if copies > 1 || (!self.key.is_empty() && entry.starts_with(&self.key)) {
            return Err(repeated_key(view, layout, entry));
        }
        layout.key(entry).clone_into(&mut self.key);
        Ok(())
    }
}

/// The error for a second row with the pk of `entry`.
#[cold]
pub fn repeated_key(view: &TableView, layout: &Layout, entry: &[u8]) -> Error {
    let name = view.name();
    let key = layout.describe_key(entry);
    Error::Delta(format!(
        "`{name}` would hold more than one row with the pk {key}; remove the repeats, or add columns to the pk until it is unique"
    ))
}

/// Compares given and stored rows in one range of keys, and collects the change.
struct ChangeBuilder<'a> {
    view: &'a TableView,
    layout: &'a Layout,
    change: Collector<'a>,
}

impl ChangeBuilder<'_> {
    /// Collects the given rows minus the stored rows. Returns the number of stored rows that it read.
    fn difference(&mut self, mut both: Cursor) -> Result<u64> {
        let mut unique = UniqueKeyCheck::default();
        let mut stored_rows = 0;
        while both.advance()? {
            stored_rows += u64::try_from(both.before()).map_err(|_| self.view.inconsistent())?;
            unique.check(self.view, self.layout, both.entry(), both.change())?;
            self.change.push(both.entry(), both.change() - both.before())?;
        }
        Ok(stored_rows)
    }

    /// Looks up each given key in `stored`, and collects the change that `write` makes to it.
    fn by_key(&mut self, write: Write, mut stored: Cursor, mut given: Cursor) -> Result<()> {
        let view = self.view;
        let layout = self.layout;
        let mut key = None;
        let mut old = Vec::new();
        given.next_key(&mut key, |entry| layout.key(entry))?;
        while let Some(current) = &key {
            stored.seek_key(current)?;
            // With a pk there is one stored row at most; without one, the key is the row.
            let copies = if stored.advance()? { stored.change() } else { 0 };
            stored.entry().clone_into(&mut old);
            // `rows` is how many rows the key will have. `added_entry` is the row that the write gives for it, if any.
            let mut rows = copies;
            let mut added_entry = None;
            given.seek(current)?;
            while given.advance()? {
                let entry = given.entry();
                let weight = given.change();
                let stored_copies = if entry == old { copies } else { 0 };
                if weight > 0 && !view.pk().is_empty() && write != Write::Delete {
                    let repeats = weight > 1 && write != Write::Append;
                    if repeats || added_entry.replace(entry.to_vec()).is_some() {
                        return Err(repeated_key(view, layout, entry));
                    }
                }
                match write {
                    Write::Change if stored_copies.saturating_add(weight) < 0 => {
                        return Err(self.unmatched_removal(entry));
                    }
                    Write::Change => {
                        rows = rows.saturating_add(weight);
                        self.change.push(entry, weight)?;
                    }
                    Write::Delete => self.change.push(&old, -std::mem::take(&mut rows))?,
                    _ if stored_copies > 0 => {}
                    Write::Append if copies > 0 => return Err(self.append_conflict(entry, &old)),
                    _ => self.change.push(&old, -copies).and_then(|()| self.change.push(entry, 1))?,
                }
            }
            if let Some(entry) = added_entry.filter(|_| rows > 1) {
                return Err(repeated_key(view, layout, &entry));
            }
            given.next_key(&mut key, |entry| layout.key(entry))?;
        }
        Ok(())
    }

    fn unmatched_removal(&self, entry: &[u8]) -> Error {
        let name = self.view.name();
        let row = self.layout.describe_row(entry);
        Error::UnmatchedRemoval(format!(
            "the change removes a row that `{name}` does not hold ({row}); a removal must match the stored row in every column, so use `delete` to remove by key"
        ))
    }

    fn append_conflict(&self, entry: &[u8], old: &[u8]) -> Error {
        let name = self.view.name();
        let new = self.layout.describe_row(entry);
        let old = self.layout.describe_row(old);
        Error::Delta(format!(
            "`{name}` is append-only and holds ({old}), so it cannot take ({new}); use a merge Trickle for rows that change"
        ))
    }
}
