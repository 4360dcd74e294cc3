//! The aggregates whose result is one of the group's values: extremes and quantiles.
//!
//! Each keeps a *bookmark* in the group's state, which says where its result is in the group's sorted values. A change
//! moves the bookmark, and only the values that it passes are read.

use std::cmp::Ordering;

use arrow::array::{ArrayRef, new_null_array};
use ripple_planner::{
    circuit::Place,
    metric::state::{put_int, take_int},
};
use ripple_storage::{
    ZBatch,
    index::{BackCursor, Cursor, ZSet},
    row::{Decoder, Layout},
};

use super::values::ValueIndex;
use crate::{Error, Result};

/// Which value to select from one index of values.
pub struct Selection<'a> {
    pub index: &'a ValueIndex<'a>,
    pub wanted: Wanted,
}

/// A position among a group's sorted values.
#[derive(Clone, Copy)]
pub enum Wanted {
    First,
    /// The first of the values that rank last. An `arg_max` may have several of one rank.
    Last,
    Quantile(Place),
}

/// Evaluates one [`Selection`] for groups that arrive in key order, and collects the old and the new results as two
/// columns.
pub struct Selector {
    wanted: Wanted,
    layout: Layout,
    /// How many of a value's fields, from the start, are its rank.
    rank_fields: usize,
    changes: Cursor,
    changes_backwards: BackCursor,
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
    pub fn new(Selection { index, wanted }: &Selection) -> Result<Self> {
        let ValueIndex { layout, before, change, .. } = index;
        let nulls = layout.schema().fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect();
        let null = layout.encode(&ZBatch::new(layout.schema().clone(), nulls, vec![1].into())?)?.get(0).to_vec();
        Ok(Self {
            wanted: *wanted,
            layout: layout.clone(),
            rank_fields: index.values.operands.order.len().max(1),
            changes: change.cursor(),
            changes_backwards: BackCursor::new(&ZSet::default(), change),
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
        match self.wanted {
            Wanted::First => self.move_first(key, old)?,
            Wanted::Last => self.move_last(key, old)?,
            Wanted::Quantile(place) => self.move_quantile(key, Bookmark::read(old)?, place)?,
        }
        for (results, bookmark) in self.results.iter_mut().zip([old, &self.bookmark]) {
            let value =
                if matches!(self.wanted, Wanted::Quantile(_)) { Bookmark::read(bookmark)?.value } else { bookmark };
            results.push(if value.is_empty() { &self.null } else { value }, 1)?;
        }
        Ok(&self.bookmark)
    }

    /// Finds the new first value. The stored index is read only if the count of the old one changed, and then from that
    /// value on.
    fn move_first(&mut self, key: &[u8], old: &[u8]) -> Result<()> {
        self.changes.seek(key)?;
        match self.changes.advance()?.then(|| &self.changes.entry()[key.len()..]) {
            Some(changed) if old.is_empty() || changed < old => self.bookmark.extend_from_slice(changed),
            Some(changed) if changed == old => {
                self.values.seek_from(self.changes.entry(), key.len())?;
                self.take_next_value(key)?;
            }
            _ => self.bookmark.extend_from_slice(old),
        }
        Ok(())
    }

    /// As [`move_first`](Self::move_first), from the other end.
    fn move_last(&mut self, key: &[u8], old: &[u8]) -> Result<()> {
        // Only a NULL starts with this byte, and it has no other. So this is past all entries that start with `prefix`.
        let end_of = |prefix: &[&[u8]]| {
            let mut end = prefix.concat();
            end.resize(end.len() + self.layout.fields() + 1, u8::MAX);
            end
        };
        self.changes_backwards.seek_before(&end_of(&[key]), key.len())?;
        let changed = self.changes_backwards.step_back()?.then(|| &self.changes_backwards.entry()[key.len()..]);
        let [changed_rank, old_rank] =
            [changed.unwrap_or_default(), old].map(|value| self.layout.prefix(value, self.rank_fields));
        match changed_rank.cmp(old_rank) {
            Ordering::Greater => {
                self.changes.seek(&[key, changed_rank].concat())?;
                if self.changes.advance()? {
                    self.bookmark.extend_from_slice(&self.changes.entry()[key.len()..]);
                }
            }
            Ordering::Equal if !old.is_empty() => {
                self.values_backwards.seek_before(&end_of(&[key, old_rank]), key.len())?;
                while self.values_backwards.step_back()? {
                    if self.values_backwards.after() > 0 {
                        let rank = self.layout.prefix(&self.values_backwards.entry()[key.len()..], self.rank_fields);
                        self.values.seek(&[key, rank].concat())?;
                        return self.take_next_value(key);
                    }
                }
            }
            _ => old.clone_into(&mut self.bookmark),
        }
        Ok(())
    }

    /// Sets the empty bookmark to the next value that the group `key` still has, if there is one.
    fn take_next_value(&mut self, key: &[u8]) -> Result<()> {
        while self.bookmark.is_empty() && self.values.advance()? {
            if self.values.after() > 0 {
                self.bookmark.extend_from_slice(&self.values.entry()[key.len()..]);
            }
        }
        Ok(())
    }

    /// Finds the new quantile. It updates `total` and `below` from the change, and then moves the bookmark value by
    /// value until it reaches the wanted position.
    fn move_quantile(&mut self, key: &[u8], old: Bookmark, place: Place) -> Result<()> {
        let Bookmark { mut total, mut below, value: old_value } = old;
        self.changes.seek(key)?;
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
