//! Accumulation that accepts inserts, updates and deletes anywhere in a group.
//!
//! The rows are indexed by group and order. A changed group is replayed twice, with its old rows and with its new rows,
//! from the last checkpoint before its first change. Checkpoints are saved at regular intervals and at the group's end,
//! so new rows at the end replay nothing. A short group has none, since reading its rows costs less than keeping one.

use ripple_planner::metric::state::{put_bytes, put_int, take_bytes, take_int};
use ripple_storage::index::{Collector, Cursor, KeyRange, ZSet};

use super::replay::{Replay, ReplayContext};
use crate::{Error, Result};

/// A group of fewer rows has no checkpoint.
const SHORT_GROUP: i64 = 32;
/// The least number of rows between regular checkpoints.
const STRIDE: usize = 1024;

/// The state after a group's first `position` rows. It is stored after the group's key, latest first.
#[derive(Default)]
struct Checkpoint<'a> {
    position: i64,
    /// Whether this checkpoint only marks the end of the group, and is not one of the regular ones.
    is_tail: bool,
    /// The entry of the last of those rows, without the group's key.
    last_row: &'a [u8],
    state: &'a [u8],
}

impl<'a> Checkpoint<'a> {
    fn read(bytes: &'a [u8]) -> Result<Self> {
        let (position, mut rest) = bytes.split_first_chunk().unwrap_or((&[0; 8], &[]));
        let is_tail = take_int::<u8>(&mut rest)? != 0;
        Ok(Self { position: !i64::from_be_bytes(*position), is_tail, last_row: take_bytes(&mut rest)?, state: rest })
    }

    /// Encodes the checkpoint as an index entry. The position is inverted, so that later checkpoints sort first.
    fn entry(&self, group: &[u8]) -> Vec<u8> {
        let mut entry = [group, &(!self.position).to_be_bytes()].concat();
        put_int(&mut entry, self.is_tail);
        put_bytes(&mut entry, self.last_row);
        entry.extend_from_slice(self.state);
        entry
    }
}

/// Brings the groups in one range of keys up to date.
pub struct Merger<'a> {
    context: &'a ReplayContext<'a>,
    /// Replays the rows from before the change, to retract their results.
    old: Replay<'a>,
    /// Replays the rows from after the change.
    new: Replay<'a>,
    /// The number of rows between checkpoints, or `None` if the state cannot be saved.
    stride: Option<i64>,
    /// The key of the current group.
    group: Vec<u8>,
    /// How many of the group's current rows have been folded. `last_row` is the last of them.
    position: i64,
    last_row: Vec<u8>,
    /// The position of the latest checkpoint that stays.
    saved_at: i64,
}

impl<'a> Merger<'a> {
    pub fn new(context: &'a ReplayContext<'a>) -> Result<Self> {
        let held: Option<Vec<_>> = context.accumulate.calls.iter().map(|(call, _)| call.rows_in_state()).collect();
        // A state that holds many rows gets a longer stride, so that the checkpoints stay smaller than the rows.
        let stride = held.map(|held| held.into_iter().fold(STRIDE, |stride, rows| stride.max(rows.saturating_mul(8))));
        Ok(Self {
            context,
            old: Replay::new(context)?,
            new: Replay::new(context)?,
            stride: stride.map(|stride| i64::try_from(stride).unwrap_or(i64::MAX)),
            group: Vec::new(),
            position: 0,
            last_row: Vec::new(),
            saved_at: 0,
        })
    }

    /// Builds the groups in `range` when no rows are stored yet. That takes one pass over the change.
    pub fn build(mut self, change: &ZSet, range: KeyRange) -> Result<()> {
        let mut rows = change.cursor().within(range);
        let mut more = rows.advance()?;
        while more {
            self.enter(rows.entry());
            self.resume(&Checkpoint::default())?;
            while more && rows.entry().starts_with(&self.group) {
                self.fold(&rows, 1)?;
                more = rows.advance()?;
            }
            self.leave();
        }
        self.new.flush()
    }

    /// Replays each changed group in `range`, from its last checkpoint before the first change.
    pub fn update(mut self, before: &ZSet, change: &ZSet, checkpoints: &ZSet, range: KeyRange) -> Result<()> {
        let mut changes = change.cursor().within(range);
        let mut rows = Cursor::new(before, change);
        let mut checkpoints = checkpoints.cursor();
        let mut dropped = self.context.saved.collector();
        let mut more = changes.advance()?;
        while more {
            self.enter(changes.entry());
            let from = self.rewind(&mut checkpoints, &changes.entry()[self.group.len()..], &mut dropped)?;
            rows.seek_from(&from, self.group.len())?;
            let mut weight = 0;
            while rows.advance()? {
                if rows.change() != 0 {
                    weight = 1;
                }
                self.old.push(rows.entry(), rows.before(), -weight)?;
                self.fold(&rows, weight)?;
            }
            self.leave();
            while more && changes.entry().starts_with(&self.group) {
                more = changes.advance()?;
            }
        }
        self.old.flush()?;
        self.new.flush()
    }

    /// Makes the group of `entry` the current one.
    fn enter(&mut self, entry: &[u8]) {
        self.context.layout.prefix(entry, self.context.accumulate.rows.partition.len()).clone_into(&mut self.group);
    }

    /// Drops the checkpoints that `first_change` invalidates, and resumes from the latest valid one. Returns the key
    /// from which to read rows.
    fn rewind(&mut self, checkpoints: &mut Cursor, first_change: &[u8], dropped: &mut Collector) -> Result<Vec<u8>> {
        checkpoints.seek(&self.group)?;
        while checkpoints.advance()? {
            let checkpoint = Checkpoint::read(&checkpoints.entry()[self.group.len()..])?;
            let is_valid = checkpoint.last_row < first_change;
            if !is_valid || checkpoint.is_tail {
                dropped.push(checkpoints.entry(), -1)?;
            }
            if is_valid {
                self.resume(&checkpoint)?;
                return Ok([&self.group, checkpoint.last_row, &[0]].concat());
            }
        }
        self.resume(&Checkpoint::default())?;
        Ok(self.group.clone())
    }

    fn resume(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.position = checkpoint.position;
        self.saved_at = if checkpoint.is_tail { 0 } else { checkpoint.position };
        checkpoint.last_row.clone_into(&mut self.last_row);
        self.old.begin(checkpoint.state)?;
        self.new.begin(checkpoint.state)
    }

    /// Folds the current copies of `row` into the new state, and saves a checkpoint if one is due.
    #[inline]
    fn fold(&mut self, row: &Cursor, weight: i64) -> Result<()> {
        let copies = row.after();
        if copies < 0 {
            return Err(Error::state_lost("a row was removed that an index lacks"));
        }
        self.new.push(row.entry(), copies, weight)?;
        self.position += copies;
        if let Some(stride) = self.stride.filter(|_| copies > 0 && self.position >= SHORT_GROUP) {
            row.entry()[self.group.len()..].clone_into(&mut self.last_row);
            if self.position % stride < copies {
                self.save(false);
            }
        }
        Ok(())
    }

    /// Ends the current group, and saves its tail checkpoint if it needs one.
    fn leave(&mut self) {
        if self.stride.is_some() && self.position >= SHORT_GROUP && self.position != self.saved_at {
            self.save(true);
        }
    }

    fn save(&mut self, is_tail: bool) {
        let checkpoint = Checkpoint { position: self.position, is_tail, last_row: &self.last_row, state: &[] };
        self.new.save(checkpoint.entry(&self.group));
        self.saved_at = self.position;
    }
}
