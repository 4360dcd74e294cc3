//! Looks up ascending keys in the key index of a source, for a [probe](super::probe).

use std::cmp::Ordering;

use arrow::{array::RecordBatch, compute::concat_batches};
use ripple_storage::{
    index::Cursor,
    row::{Decoder, Layout},
};

use super::{OutputRules, lookup::SourceRows, output::NO_ROW};
use crate::{Result, operator::Arranged};

/// Stands in place of a partner's position, for a key that the source has a change for.
pub const CHANGED: u32 = NO_ROW - 1;
/// A seek takes about as long as stepping over this many entries.
const MAX_STEPS: u64 = 8;

/// Some rows of the join's side that a source supplies.
pub struct Partners {
    pub rows: RecordBatch,
    /// About how many bytes the largest row has.
    pub widest: usize,
}

impl Partners {
    /// The rows of `all` in one batch, unless the list is empty.
    pub fn concat(all: Vec<Self>) -> Result<Option<Self>> {
        let Some(widest) = all.iter().map(|partners| partners.widest).max() else { return Ok(None) };
        Ok(Some(Self { rows: concat_batches(all[0].rows.schema_ref(), all.iter().map(|part| &part.rows))?, widest }))
    }
}

/// One thread's lookups.
pub struct PartnerFinder<'a> {
    rules: &'a OutputRules<'a>,
    source: &'a SourceRows<'a>,
    stored: SourceCursor,
    decoder: Decoder,
    changed_keys: ChangedKeys<'a>,
}

impl<'a> PartnerFinder<'a> {
    /// `side` is the side of the join that `source` supplies. All threads together have at most this many `keys`.
    pub fn new(rules: &'a OutputRules, source: &'a SourceRows, side: &'a Arranged, keys: u64) -> Self {
        let is_dense = source.rows.entries() <= keys.saturating_mul(MAX_STEPS / 2);
        let stored = SourceCursor { cursor: source.rows.cursor(), is_dense, has_entry: None };
        let decoder = source.layout.decoder();
        Self { rules, source, stored, decoder, changed_keys: ChangedKeys::new(side) }
    }

    /// Looks up `keys` until it has a batch of partners. Returns those, and what each key so far matches: the position of
    /// its partner, [`NO_ROW`] or [`CHANGED`]. No key may be less than the one before it, in this call or the last.
    pub fn find<'k>(&mut self, keys: impl Iterator<Item = &'k [u8]>) -> Result<(Vec<u32>, Partners)> {
        let mut matches = Vec::new();
        let (mut last_key, mut found): (&[u8], u32) = (&[], NO_ROW);
        for key in keys {
            if key != last_key {
                if self.decoder.is_full() {
                    break;
                }
                (last_key, found) = (key, self.find_one(key)?);
            }
            matches.push(found);
        }
        let partners = self.source.as_side(self.decoder.finish()?)?;
        Ok((matches, Partners { widest: partners.max_row_bytes(), rows: partners.rows }))
    }

    #[inline]
    fn find_one(&mut self, key: &[u8]) -> Result<u32> {
        if !self.rules.can_match(self.changed_keys.layout, key) {
            return Ok(NO_ROW);
        } else if self.changed_keys.contains(key)? {
            return Ok(CHANGED);
        }
        let Some(entry) = self.stored.find(key)? else { return Ok(NO_ROW) };
        if !self.rules.pairs {
            // A semi or anti join outputs nothing of the partner.
            return Ok(0);
        }
        self.decoder.push(entry, 1)?;
        Ok(self.decoder.len() as u32 - 1)
    }
}

/// Finds the entries of ascending keys, each of which has at most one.
struct SourceCursor {
    cursor: Cursor,
    /// Whether the keys are so many that the next one is usually a few entries away.
    is_dense: bool,
    /// If it is dense and has moved, whether it is at an entry and not at the end.
    has_entry: Option<bool>,
}

impl SourceCursor {
    #[inline]
    fn find(&mut self, key: &[u8]) -> Result<Option<&[u8]>> {
        if !self.is_dense {
            self.cursor.seek_key(key)?;
            return Ok(self.cursor.advance()?.then(|| self.cursor.entry()));
        }
        let mut steps = 0;
        loop {
            let entry = self.cursor.entry();
            match (self.has_entry, entry[..entry.len().min(key.len())].cmp(key)) {
                (Some(false), _) | (Some(true), Ordering::Greater) => return Ok(None),
                (Some(true), Ordering::Equal) => return Ok(Some(self.cursor.entry())),
                (Some(true), Ordering::Less) if steps < MAX_STEPS => steps += 1,
                _ => self.cursor.seek_from(key, 0)?,
            }
            self.has_entry = Some(self.cursor.advance()?);
        }
    }
}

/// The keys that one side has a change for. They must be asked for in ascending order.
struct ChangedKeys<'a> {
    layout: &'a Layout,
    cursor: Cursor,
    /// The least of them that is not below the last key asked for, if there is one. It is empty at first.
    next: Option<Vec<u8>>,
}

impl<'a> ChangedKeys<'a> {
    fn new(side: &'a Arranged) -> Self {
        Self { layout: &side.layout, cursor: side.change.cursor(), next: Some(Vec::new()) }
    }

    #[inline]
    fn contains(&mut self, key: &[u8]) -> Result<bool> {
        let Some(next) = &self.next else { return Ok(false) };
        let order = next.as_slice().cmp(key);
        if order.is_ge() {
            return Ok(order.is_eq());
        }
        self.cursor.seek_from(key, 0)?;
        self.next = self.cursor.advance()?.then(|| self.layout.key(self.cursor.entry()).to_vec());
        Ok(self.next.as_deref() == Some(key))
    }
}
