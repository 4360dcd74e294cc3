//! Folds a change into one partial state for each group that it touches.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use parking_lot::Mutex;
use ripple_planner::circuit::Aggregate;
use ripple_storage::{
    Env,
    index::{Sorted, Sorter},
    row::Entries,
};

use super::states::States;
use crate::Result;

/// Hash tables that take turns with the threads, and empty into a sorter when they grow too large.
///
/// What comes out are entries of a group's key, its change in rows, and each additive call's saved state. A group may
/// have several, which add up.
pub struct Partials<'a> {
    aggregate: &'a Aggregate,
    env: &'a Env,
    idle: Mutex<Vec<Table>>,
    sorter: Sorter,
}

impl<'a> Partials<'a> {
    pub fn new(aggregate: &'a Aggregate, env: &'a Env) -> Self {
        Self { aggregate, env, idle: Mutex::default(), sorter: Sorter::new(env) }
    }

    /// Finds or adds the group of each key, and lets `update` change those groups.
    pub fn update(&self, keys: &Entries, update: impl FnOnce(&mut States, &[usize]) -> Result<()>) -> Result<()> {
        let idle = self.idle.lock().pop();
        let mut table = idle.map_or_else(|| States::new(self.aggregate).map(Table::new), Ok)?;
        let groups = table.groups(keys);
        update(&mut table.states, &groups)?;
        if table.size() > self.env.memory_limit() / 8 / self.env.threads() {
            return self.flush(&table);
        }
        self.idle.lock().push(table);
        Ok(())
    }

    pub fn finish(self) -> Result<Sorted> {
        let tables = std::mem::take(&mut *self.idle.lock());
        self.env.parallel(tables, |table| self.flush(&table))?;
        Ok(self.sorter.finish()?)
    }

    fn flush(&self, table: &Table) -> Result<()> {
        let (mut entries, mut entry) = (Entries::default(), Vec::new());
        for (group, (key, _)) in table.keys.iter().enumerate() {
            key.clone_into(&mut entry);
            table.states.save(group, &mut entry)?;
            entries.push(&entry, 1);
            self.sorter.drain_if_full(&mut entries)?;
        }
        Ok(self.sorter.push(&entries)?)
    }
}

struct Table {
    hasher: DefaultHashBuilder,
    /// Each group's number, with its key's hash so that growing and missing read no keys.
    index: HashTable<(u32, u32)>,
    keys: Entries,
    states: States,
}

impl Table {
    fn new(states: States) -> Self {
        Self { hasher: DefaultHashBuilder::default(), index: HashTable::new(), keys: Entries::default(), states }
    }

    fn groups(&mut self, keys: &Entries) -> Vec<usize> {
        let widen = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let group = |(key, _): (&[u8], i64)| {
            let hash = self.hasher.hash_one(key) as u32;
            let is_key = |&(group, other): &(u32, u32)| other == hash && self.keys.get(group as usize) == key;
            let entry = self.index.entry(widen(hash), is_key, |&(_, hash)| widen(hash));
            let slot = entry.or_insert_with(|| {
                self.keys.push(key, 1);
                (self.keys.len() as u32 - 1, hash)
            });
            slot.get().0 as usize
        };
        let groups = keys.iter().map(group).collect();
        self.states.resize(self.keys.len());
        groups
    }

    fn size(&self) -> usize {
        self.index.allocation_size() + self.keys.size() + self.states.size()
    }
}
