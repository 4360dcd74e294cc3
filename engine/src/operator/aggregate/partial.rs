//! Folds a change into one partial state for each group that it touches.

use std::{
    cmp::Ordering,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;
use ripple_planner::circuit::Aggregate;
use ripple_storage::{
    BATCH_BYTES, Env,
    index::{MIN_PRESORTED_ENTRIES, Sorter, ZSet},
    row::{Entries, KeyMap},
};

use super::states::States;
use crate::Result;

/// A larger table would miss the processor's caches so often that sorting is quicker.
const MAX_BYTES: usize = 256 << 20;
/// A table goes to the sorter in batches of this size. Small ones are more often in order.
const FLUSHED_GROUPS: usize = 2048;

/// A pool of hash tables of partial states. A thread takes one table for each batch. A table that grows too large is
/// flushed into a sorter. While many groups come in order, as they do from a join on their key, they need no table.
///
/// Each entry of the result holds a group's key, the change in its row count, and the saved state of each additive
/// call. A group may have several entries, which add up.
pub struct Partials<'a> {
    aggregate: &'a Aggregate,
    env: &'a Env,
    /// The tables that no thread is using.
    idle: Mutex<Vec<GroupTable>>,
    sorter: Sorter,
    /// Whether two ordered batches have overlapped. Their groups may then come many more times, and need a table.
    has_overlap: AtomicBool,
}

impl<'a> Partials<'a> {
    pub fn new(aggregate: &'a Aggregate, env: &'a Env) -> Self {
        Self { aggregate, env, idle: Mutex::default(), sorter: Sorter::new(env), has_overlap: AtomicBool::new(false) }
    }

    /// Finds or adds the group of each key, and lets `update` change those groups.
    pub fn update(&self, keys: &Entries, update: impl FnOnce(&mut States, &[usize]) -> Result<()>) -> Result<()> {
        let may_be_ordered = keys.len() > MIN_PRESORTED_ENTRIES && !self.has_overlap.load(Relaxed);
        if let Some(ordered) = may_be_ordered.then(|| OrderedGroups::of(keys)).flatten() {
            let mut states = States::new(self.aggregate)?;
            states.resize(ordered.keys.len());
            update(&mut states, &ordered.groups)?;
            return self.flush_ordered(&ordered.keys, &states);
        }
        let idle = self.idle.lock().pop();
        let mut table = idle.map_or_else(|| States::new(self.aggregate).map(GroupTable::new), Ok)?;
        let groups = table.groups(keys);
        update(&mut table.states, &groups)?;
        if table.keys.size() + table.states.size() > MAX_BYTES.min(self.env.memory_limit() / 8 / self.env.threads()) {
            return self.flush(&table);
        }
        self.idle.lock().push(table);
        Ok(())
    }

    /// Flushes all tables, and returns the partial states sorted by group.
    pub fn finish(self) -> Result<ZSet> {
        let tables = std::mem::take(&mut *self.idle.lock());
        self.env.parallel(tables, |table| self.flush(&table))?;
        Ok(self.sorter.finish()?)
    }

    /// Flushes the `states` of the groups with these ascending `keys`.
    fn flush_ordered(&self, keys: &[&[u8]], states: &States) -> Result<()> {
        // The first and the last group may have rows in the neighbouring batches too, which must not count as an overlap.
        let (mut inner, mut ends, mut entry) = (Entries::default(), Entries::default(), Vec::new());
        for (group, key) in keys.iter().enumerate() {
            (*key).clone_into(&mut entry);
            states.save(group, &mut entry)?;
            if group == 0 || group + 1 == keys.len() { &mut ends } else { &mut inner }.push(&entry, 1);
        }
        if !self.sorter.try_push_ascending(&inner)? {
            self.has_overlap.store(true, Relaxed);
            self.sorter.push(&inner)?;
        }
        Ok(self.sorter.push(&ends)?)
    }

    fn flush(&self, table: &GroupTable) -> Result<()> {
        // Groups that arrived in order then need no sort.
        let mut entries = Entries::default();
        let mut entry = Vec::new();
        for group in 0..table.keys.len() {
            table.keys.key(group).clone_into(&mut entry);
            table.states.save(group, &mut entry)?;
            entries.push(&entry, 1);
            if entries.len() >= FLUSHED_GROUPS || entries.size() >= BATCH_BYTES {
                self.sorter.push(&entries)?;
                entries.clear();
            }
        }
        Ok(self.sorter.push(&entries)?)
    }
}

/// The groups of a batch whose keys are in order.
struct OrderedGroups<'a> {
    /// The key of each group.
    keys: Vec<&'a [u8]>,
    /// The group of each row.
    groups: Vec<usize>,
}

impl<'a> OrderedGroups<'a> {
    /// Returns `None` unless `keys` are in order, and their groups are enough for a presorted batch.
    fn of(keys: &'a Entries) -> Option<Self> {
        let mut ordered = Self { keys: Vec::new(), groups: Vec::new() };
        for (key, _) in keys.iter() {
            match ordered.keys.last().map_or(Ordering::Less, |last| (*last).cmp(key)) {
                Ordering::Less => ordered.keys.push(key),
                Ordering::Equal => {}
                Ordering::Greater => return None,
            }
            ordered.groups.push(ordered.keys.len() - 1);
        }
        (ordered.keys.len() >= MIN_PRESORTED_ENTRIES + 2).then_some(ordered)
    }
}

/// A hash table from group keys to partial states.
struct GroupTable {
    keys: KeyMap,
    states: States,
}

impl GroupTable {
    fn new(states: States) -> Self {
        Self { keys: KeyMap::default(), states }
    }

    /// Returns the group number of each key, and adds the groups that are new.
    fn groups(&mut self, keys: &Entries) -> Vec<usize> {
        let mut groups: Vec<usize> = Vec::with_capacity(keys.len());
        for (row, known) in self.keys.find_all(keys, |key| key).into_iter().enumerate() {
            // The rows of a new group often come together.
            let as_before = || groups.last().copied().filter(|_| keys.get(row - 1) == keys.get(row));
            groups.push(known.or_else(as_before).unwrap_or_else(|| self.keys.insert(keys.get(row))));
        }
        self.states.resize(self.keys.len());
        groups
    }
}
