//! A hash join, for a first build whose smaller side fits in memory. The larger side probes the table a batch at a time.

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use ripple_storage::{
    BATCH_BYTES, Env, Reservation, ZBatch, batch_rows,
    index::too_many_copies,
    row::{Entries, Layout},
};

use super::{
    LEFT, OutputRules,
    key_table::{KeyTable, NO_KEY},
    output::{NO_ROW, OutputRows, narrowed},
};
use crate::{
    Result,
    operator::{Arranged, Sink},
};

/// Above this size, a table's cache misses cost more than a merge join, and its text might not fit one array.
const MAX_TABLE_BYTES: usize = 512 << 20;

/// All rows of the smaller side, by key.
pub struct HashTable<'a> {
    rules: &'a OutputRules<'a>,
    /// The side that the table holds: `LEFT` or `RIGHT`.
    side: usize,
    rows: ZBatch,
    /// The keys that can match.
    keys: KeyTable,
    /// The rows of each key.
    groups: Vec<Range<u32>>,
    /// Whether any row has matched each key.
    matched: Vec<AtomicBool>,
    /// Whether some row's weight is not 1. If all are 1, the probe skips the weight lookup, which would be a cache miss
    /// for every pair.
    has_duplicates: bool,
    /// How many of the widest rows fit a batch.
    batch_rows: usize,
    _memory: Reservation,
}

impl<'a> HashTable<'a> {
    /// Builds the table from all rows of `side`. Returns `None` if they do not fit in memory.
    pub fn build(env: &Env, rules: &'a OutputRules, side: usize, input: &Arranged) -> Result<Option<Self>> {
        let layout = &input.layout;
        let per_row = 64 + 8 * layout.fields();
        let size = input.change.entries() as usize * per_row + 2 * input.change.bytes() as usize;
        let Some(memory) = (size <= MAX_TABLE_BYTES).then(|| env.reserve(size)).flatten() else { return Ok(None) };

        let mut cursor = input.change.cursor();
        let mut decoder = layout.decoder();
        let mut keys = Entries::default();
        let mut groups: Vec<Range<u32>> = Vec::new();
        let mut widest = 1;
        let mut bytes = 0;
        while cursor.advance()? {
            let entry = cursor.entry();
            let row = decoder.len() as u32;
            widest = widest.max(entry.len());
            bytes += entry.len();
            // A sorted run compresses shared prefixes, so the decoded rows can be much larger than the estimate.
            if bytes > size {
                return Ok(None);
            }
            decoder.push(entry, cursor.change())?;
            if rules.can_match(layout, entry) {
                match groups.last_mut() {
                    Some(group) if entry.starts_with(keys.get(keys.len() - 1)) => group.end += 1,
                    _ => {
                        keys.push(layout.key(entry), 1);
                        groups.push(row..row + 1);
                    }
                }
            }
        }
        let batch_rows = batch_rows(widest, 1);
        let rows = decoder.finish()?;
        let keys = KeyTable::new(layout, &[&keys]);
        let rows = ZBatch { rows: narrowed(rows.rows)?, ..rows };
        let matched = groups.iter().map(|_| AtomicBool::new(false)).collect();
        let has_duplicates = rows.weights.iter().any(|weight| *weight != 1);
        Ok(Some(Self { rules, side, rows, keys, groups, matched, has_duplicates, batch_rows, _memory: memory }))
    }

    /// Joins a batch of the other side. `entries` are its rows in `layout`, if they are already encoded.
    pub fn probe(&self, layout: &Layout, batch: &ZBatch, entries: Option<&Entries>, sink: &Sink) -> Result<()> {
        let other = 1 - self.side;
        let is_unique = self.groups.len() == self.rows.len();
        // A row with several partners is repeated, so its size is needed to keep the batches small.
        let encoded = (entries.is_none() && !is_unique).then(|| layout.encode(batch)).transpose()?;
        let entries = entries.or(encoded.as_ref());
        let sizes = entries.filter(|_| !is_unique);
        let numbers = self.keys.find_all(layout, batch, entries)?;
        if self.rules.kept_if_matched[self.side].is_some() {
            let found = numbers.iter().filter_map(|number| self.matched.get(*number as usize));
            found.filter(|matched| !matched.load(Relaxed)).for_each(|matched| matched.store(true, Relaxed));
        }
        let keeps_all = self.rules.kept_if_matched[other] == Some(false) || !numbers.contains(&NO_KEY);
        if self.rules.pairs && is_unique && !self.has_duplicates && keeps_all && batch.len() <= self.batch_rows {
            return self.emit(&mut OutputRows::one_for_each(other, numbers, &batch.weights), &batch.rows, sink);
        }
        // If all keys are unique, a row's number equals its key's number, which saves a cache miss.
        let rows_of = |key: u32| match key {
            NO_KEY => 0..0,
            _ if is_unique => key..key + 1,
            _ => self.groups[key as usize].clone(),
        };
        let partners = Vec::from_iter(numbers.into_iter().map(rows_of));
        let mut output_rows = OutputRows::with_capacity(batch.len());
        let mut bytes = 0;
        for ((row, &weight), partners) in (0..).zip(&batch.weights).zip(partners) {
            if self.rules.kept_if_matched[other] == Some(!partners.is_empty()) {
                output_rows.push(other, row, NO_ROW, weight);
            }
            for partner in partners.take_while(|_| self.rules.pairs) {
                let copies = if self.has_duplicates { self.rows.weights[partner as usize] } else { 1 };
                output_rows.push(other, row, partner, weight.checked_mul(copies).ok_or_else(too_many_copies)?);
                bytes += sizes.map_or(0, |entries| entries.get(row as usize).len());
                if output_rows.len() >= self.batch_rows || bytes >= BATCH_BYTES {
                    self.emit(&mut output_rows, &batch.rows, sink)?;
                    bytes = 0;
                }
            }
        }
        self.emit(&mut output_rows, &batch.rows, sink)
    }

    /// Emits the table's rows that the join keeps without a partner. Call it after all rows of the other side have been
    /// probed.
    pub fn finish(self, other: &SchemaRef, sink: &Sink) -> Result<()> {
        let Some(wanted) = self.rules.kept_if_matched[self.side] else { return Ok(()) };
        let mut matched = vec![false; self.rows.len()];
        for (rows, _) in self.groups.iter().zip(&self.matched).filter(|(_, matched)| matched.load(Relaxed)) {
            matched[rows.start as usize..rows.end as usize].fill(true);
        }
        let mut output_rows = OutputRows::default();
        let nothing = RecordBatch::new_empty(other.clone());
        for row in (0..self.rows.len()).filter(|row| matched[*row] == wanted) {
            output_rows.push(self.side, row as u32, NO_ROW, self.rows.weights[row]);
            if output_rows.len() >= self.batch_rows {
                self.emit(&mut output_rows, &nothing, sink)?;
            }
        }
        self.emit(&mut output_rows, &nothing, sink)
    }

    fn emit(&self, output_rows: &mut OutputRows, other: &RecordBatch, sink: &Sink) -> Result<()> {
        let sides = if self.side == LEFT { [&self.rows.rows, other] } else { [other, &self.rows.rows] };
        sink(output_rows.finish(self.rules, sides)?)
    }
}
