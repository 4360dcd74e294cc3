//! The aggregates whose result is one of the group's values: extremes and quantiles.
//!
//! Each keeps a *bookmark* in the group's state, which says where its result is in the group's sorted values. A change
//! moves the bookmark, and only the values that it passes are read.

use arrow::array::{ArrayRef, new_null_array};
use ripple_planner::{
    circuit::Place,
    metric::state::{put_int, take_int},
};
use ripple_storage::{
    ZBatch,
    index::{BackCursor, Cursor},
    row::Decoder,
};

use super::values::ValueIndex;
use crate::{Error, Result};

/// Which value to select from one index of values.
pub struct Selection<'a> {
    pub index: &'a ValueIndex<'a>,
    /// The position of a quantile, or `None` for the first value, which is the extreme.
    pub place: Option<Place>,
}

/// Evaluates one [`Selection`] for groups that arrive in key order, and collects the old and the new results as two
/// columns.
pub struct Selector {
    place: Option<Place>,
    changes: Cursor,
    values: Cursor,
    values_backwards: BackCursor,
    /// The result of a group that has no value.
    null: Vec<u8>,
    /// The new bookmark of the current group.
    bookmark: Vec<u8>,
    /// The old and the new result of each group so far.
    results: [Decoder; 2],
}

/// The bookmark of a quantile. The bookmark of an extreme is only the value. Both are empty if the group has no value.
#[derive(Default)]
struct Bookmark<'a> {
    /// How many values the group has.
    total: i64,
    /// How many of them are less than `value`.
    below: i64,
    value: &'a [u8],
}

impl<'a> Bookmark<'a> {
    fn read(mut bytes: &'a [u8]) -> Result<Self> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        Ok(Self { total: take_int(&mut bytes)?, below: take_int(&mut bytes)?, value: bytes })
    }

    fn write(&self, out: &mut Vec<u8>) {
        put_int(out, self.total);
        put_int(out, self.below);
        out.extend_from_slice(self.value);
    }
}

impl Selector {
    pub fn new(Selection { index, place }: &Selection) -> Result<Self> {
        let ValueIndex { layout, before, change, .. } = index;
        let nulls = layout.schema().fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect();
        let null = layout.encode(&ZBatch::new(layout.schema().clone(), nulls, vec![1].into())?)?.get(0).to_vec();
        Ok(Self {
            place: *place,
            changes: change.cursor(),
            values: Cursor::new(before, change),
            values_backwards: BackCursor::new(before, change),
            null,
            bookmark: Vec::new(),
            results: [layout.decoder(), layout.decoder()],
        })
    }

    /// Returns the new bookmark of the group `key`, given its `old` one, and records both results.
    pub fn next(&mut self, key: &[u8], old: &[u8]) -> Result<&[u8]> {
        self.bookmark.clear();
        self.changes.seek(key)?;
        match self.place {
            None => self.move_extreme(key, old)?,
            Some(place) => self.move_quantile(key, Bookmark::read(old)?, place)?,
        }
        for (results, bookmark) in self.results.iter_mut().zip([old, &self.bookmark]) {
            let value = if self.place.is_some() { Bookmark::read(bookmark)?.value } else { bookmark };
            results.push(if value.is_empty() { &self.null } else { value }, 1)?;
        }
        Ok(&self.bookmark)
    }

    /// Finds the new extreme. The stored index is read only if the count of the old extreme changed, and then from that
    /// value on.
    fn move_extreme(&mut self, key: &[u8], old: &[u8]) -> Result<()> {
        match self.changes.advance()?.then(|| &self.changes.entry()[key.len()..]) {
            Some(changed) if old.is_empty() || changed < old => self.bookmark.extend_from_slice(changed),
            Some(changed) if changed == old => {
                self.values.seek_from(self.changes.entry(), key.len())?;
                while self.bookmark.is_empty() && self.values.advance()? {
                    if self.values.after() > 0 {
                        self.bookmark.extend_from_slice(&self.values.entry()[key.len()..]);
                    }
                }
            }
            _ => self.bookmark.extend_from_slice(old),
        }
        Ok(())
    }

    /// Finds the new quantile. It updates `total` and `below` from the change, and then moves the bookmark value by
    /// value until it reaches the wanted position.
    fn move_quantile(&mut self, key: &[u8], old: Bookmark, place: Place) -> Result<()> {
        let Bookmark { mut total, mut below, value: old_value } = old;
        while self.changes.advance()? {
            total += self.changes.change();
            if self.changes.entry()[key.len()..] < *old_value {
                below += self.changes.change();
            }
        }
        let Some(wanted) = place.index(total) else { return Ok(()) };
        let lost = || Error::state_lost("a group has fewer values than its state says");
        let from = [key, old_value].concat();
        let entry = if wanted < below {
            let values = &mut self.values_backwards;
            values.seek_before(&from, key.len())?;
            while wanted < below {
                below -= values.step_back()?.then(|| values.after()).ok_or_else(lost)?;
            }
            values.entry()
        } else {
            self.values.seek_from(&from, key.len())?;
            loop {
                let copies = self.values.advance()?.then(|| self.values.after()).ok_or_else(lost)?;
                if wanted < below + copies {
                    break self.values.entry();
                }
                below += copies;
            }
        };
        Bookmark { total, below, value: &entry[key.len()..] }.write(&mut self.bookmark);
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.results.iter().any(Decoder::is_full)
    }

    /// Takes the old and the new results of the groups so far.
    pub fn finish(&mut self) -> Result<[ArrayRef; 2]> {
        let last_column =
            |rows: &mut Decoder| rows.finish().map(|batch| batch.rows.column(batch.rows.num_columns() - 1).clone());
        Ok([last_column(&mut self.results[0])?, last_column(&mut self.results[1])?])
    }
}
