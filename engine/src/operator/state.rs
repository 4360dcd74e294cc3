//! One output's indexes during a run: what is stored, and what its steps add.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use ripple_planner::circuit::{Circuit, Index, NodeId, Operator};
use ripple_storage::{
    Env, Staging,
    index::{Index as StoredIndex, IndexWriter, PARALLEL_WRITE_ENTRIES, ZSet},
    row::Layout,
    store::Folder,
};

use super::{group_keys, layout_of, sum::RunningSum};
use crate::Result;

/// Indexes by name. One that was never written is empty.
pub(crate) struct State {
    env: Env,
    folder: Folder,
    stored: BTreeMap<String, StoredIndex>,
    /// Indexes that operators can read, but that are not stored.
    temporary: BTreeMap<String, ZSet>,
    changes: Mutex<Changes>,
    /// For each stored index that was opened, a handle that counts the bytes read from it.
    meters: Mutex<BTreeMap<String, Env>>,
}

/// What the steps of this run have added to each index.
#[derive(Default)]
struct Changes {
    /// Whether the state is still empty: nothing is stored, and no step has ended.
    is_fresh: bool,
    /// The changes of the steps that have ended.
    ended: BTreeMap<String, RunningSum>,
    /// The changes of the step that is running.
    current: BTreeMap<String, ZSet>,
}

impl State {
    /// Creates the state from the indexes in a manifest. `None` creates the state of a circuit that has never run.
    pub fn new(env: &Env, folder: &Folder, stored: Option<&BTreeMap<String, StoredIndex>>) -> Self {
        let changes = Mutex::new(Changes { is_fresh: stored.is_none(), ..Changes::default() });
        Self {
            env: env.clone(),
            folder: folder.clone(),
            stored: stored.cloned().unwrap_or_default(),
            temporary: BTreeMap::new(),
            changes,
            meters: Mutex::default(),
        }
    }

    pub fn is_fresh(&self) -> bool {
        self.changes.lock().is_fresh
    }

    /// Lets operators read `rows` as the contents of `index`, without storing them.
    pub fn with_temporary(mut self, index: &Index, rows: ZSet) -> Self {
        self.temporary.insert(index.name(), rows);
        self
    }

    /// `index` as it was before this step.
    pub fn before(&self, index: &Index) -> Result<ZSet> {
        let name = index.name();
        let stored = self.stored.get(&name).map(|stored| stored.open(&self.meter(index), &self.folder)).transpose()?;
        let at_start = stored.or_else(|| self.temporary.get(&name).cloned()).unwrap_or_default();
        Ok(at_start.plus(&self.ended_change(&name)))
    }

    /// The handle that counts the bytes that are read for `index`.
    pub fn meter(&self, index: &Index) -> Env {
        self.meters.lock().entry(index.name()).or_insert_with(|| self.env.metered()).clone()
    }

    /// Whether an earlier step has kept `index`. This is certain only for an index that a source may supply, since other
    /// indexes are not written while they are empty.
    pub fn holds(&self, index: &Index) -> bool {
        let name = index.name();
        self.stored.contains_key(&name) || self.changes.lock().ended.contains_key(&name)
    }

    /// What the steps that have ended added to the index of this name.
    fn ended_change(&self, name: &str) -> ZSet {
        self.changes.lock().ended.get(name).map(RunningSum::total).unwrap_or_default()
    }

    /// The bytes that operators have read from the stored `index`.
    pub fn bytes_read(&self, index: &Index) -> u64 {
        self.meters.lock().get(&index.name()).map_or(0, Env::bytes_read)
    }

    /// The state for the rounds of the recursion at `node`, whose recursive part has `indexes`.
    pub fn for_recursion(&self, node: NodeId, indexes: &[Index]) -> Result<Self> {
        let mut state = Self::new(&self.env, &self.folder, None);
        state.changes.get_mut().is_fresh = self.is_fresh();
        for index in indexes {
            state.temporary.insert(index.name(), self.before(&Index::InRecursion(node, Box::new(index.clone())))?);
        }
        Ok(state)
    }

    /// Records what the `rounds` that came from [`for_recursion`](Self::for_recursion) added to their `indexes`.
    pub fn end_recursion(&self, node: NodeId, rounds: &Self, indexes: &[Index]) {
        for index in indexes {
            // Two operators may share one index.
            let stored = Index::InRecursion(node, Box::new(index.clone()));
            if self.recorded(&stored).is_none() {
                self.record(&stored, rounds.ended_change(&index.name()));
            }
        }
    }

    /// Gives `index`, which was not stored so far, the `rows` that it has before this step.
    pub fn start_from(&self, index: &Index, rows: &ZSet) -> Result<()> {
        self.changes.lock().ended.entry(index.name()).or_default().add(&self.env, rows)
    }

    /// Adds `change` to `index`.
    pub fn record(&self, index: &Index, change: ZSet) {
        let mut changes = self.changes.lock();
        let sum = changes.current.entry(index.name()).or_default();
        *sum = sum.plus(&change);
    }

    /// What this step has recorded for `index`, if it has.
    pub fn recorded(&self, index: &Index) -> Option<ZSet> {
        self.changes.lock().current.get(&index.name()).cloned()
    }

    /// Drops what this step has recorded for `index`, which is not to be stored.
    pub fn discard(&self, index: &Index) {
        self.changes.lock().current.remove(&index.name());
    }

    /// Adopts the indexes, by name, of a first step that ran on other machines.
    pub fn adopt(&self, indexes: BTreeMap<String, ZSet>) -> Result<()> {
        self.changes.lock().current = indexes;
        self.end_step()
    }

    /// Makes this step's changes part of what the next step reads.
    pub fn end_step(&self) -> Result<()> {
        let changes = &mut *self.changes.lock();
        changes.is_fresh = false;
        let mut current = std::mem::take(&mut changes.current).into_iter();
        current.try_for_each(|(name, change)| changes.ended.entry(name).or_default().add(&self.env, &change))
    }

    /// Whether the changes are large enough to write in parallel.
    pub fn is_large(&self) -> bool {
        self.changes.lock().ended.values().map(|sum| sum.total().entries()).sum::<u64>() >= PARALLEL_WRITE_ENTRIES
    }

    /// Writes the changes of the steps of `circuit` that have ended, and returns every index.
    pub fn write(&self, circuit: &Circuit, staging: &Staging) -> Result<BTreeMap<String, StoredIndex>> {
        let writer = IndexWriter::new(&self.env, staging);
        let mut changes: Vec<_> =
            self.changes.lock().ended.iter().map(|(name, sum)| (name.clone(), sum.total())).collect();
        let avoidable = BTreeSet::from_iter(circuit.avoidable_indexes().map(|rows| Index::Rows(rows.clone()).name()));
        changes.retain(|(name, change)| !change.is_empty() || avoidable.contains(name));
        let keys = key_layouts(circuit)?;
        changes.sort_by_key(|(_, change)| std::cmp::Reverse(change.entries()));
        let add = |(name, change): (String, ZSet)| {
            let index = writer.add(self.stored.get(&name).unwrap_or(&StoredIndex::default()), &change, keys.get(&name));
            index.map(|index| (name, index))
        };
        let written: Vec<_> =
            if self.is_large() { self.env.parallel(changes, add) } else { changes.into_iter().map(add).collect() }?;
        writer.finish()?;
        Ok(self.stored.clone().into_iter().chain(written).collect())
    }
}

/// The layouts of the indexes in which operators look up whole keys, by name.
fn key_layouts(circuit: &Circuit) -> Result<BTreeMap<String, Layout>> {
    let mut layouts = BTreeMap::new();
    for (id, node) in circuit.nodes.iter().enumerate() {
        for index in circuit.indexes(id) {
            let layout = match (&index, &node.operator) {
                (Index::Rows(rows), Operator::Join(_)) => layout_of(circuit, rows)?,
                (Index::Groups(_), Operator::Aggregate(aggregate)) => group_keys(circuit, aggregate)?,
                _ => continue,
            };
            layouts.insert(index.name(), layout);
        }
    }
    Ok(layouts)
}

impl Drop for State {
    fn drop(&mut self) {
        self.meters.get_mut().values().for_each(|meter| self.env.count_read(meter.bytes_read() as usize));
    }
}
