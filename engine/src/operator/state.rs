//! One output's indexes during a run: what is stored, and what its steps add.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use ripple_planner::circuit::Index;
use ripple_storage::{
    Env, Staging,
    index::{Index as StoredIndex, IndexWriter, PARALLEL_ENTRIES, ZSet},
    store::Folder,
};

use crate::Result;

/// Indexes by name. One that was never written is empty.
pub(crate) struct State {
    env: Env,
    folder: Folder,
    stored: BTreeMap<String, StoredIndex>,
    temporary: BTreeMap<String, ZSet>,
    changes: Mutex<Changes>,
}

#[derive(Default)]
struct Changes {
    is_fresh: bool,
    /// From the steps that have ended.
    ended: BTreeMap<String, ZSet>,
    current: BTreeMap<String, ZSet>,
}

impl State {
    /// The state that a manifest names or, with `None`, that of a circuit which has never run.
    pub fn new(env: &Env, folder: &Folder, stored: Option<&BTreeMap<String, StoredIndex>>) -> Self {
        let changes = Mutex::new(Changes { is_fresh: stored.is_none(), ..Changes::default() });
        Self {
            env: env.clone(),
            folder: folder.clone(),
            stored: stored.cloned().unwrap_or_default(),
            temporary: BTreeMap::new(),
            changes,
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
        let stored = self.stored.get(&name).map(|index| index.open(&self.env, &self.folder)).transpose()?;
        let at_start = stored.or_else(|| self.temporary.get(&name).cloned()).unwrap_or_default();
        Ok(at_start.plus(&self.changes.lock().ended.get(&name).cloned().unwrap_or_default()))
    }

    /// Adds `change` to `index`.
    pub fn record(&self, index: &Index, change: ZSet) {
        add(&mut self.changes.lock().current, index.name(), &change);
    }

    /// What this step has recorded for `index`, if it has.
    pub fn recorded(&self, index: &Index) -> Option<ZSet> {
        self.changes.lock().current.get(&index.name()).cloned()
    }

    /// Takes the indexes, by name, of a first step that ran elsewhere.
    pub fn adopt(&self, indexes: BTreeMap<String, ZSet>) {
        self.changes.lock().current = indexes;
        self.end_step();
    }

    pub fn end_step(&self) {
        let changes = &mut *self.changes.lock();
        changes.is_fresh = false;
        std::mem::take(&mut changes.current)
            .into_iter()
            .for_each(|(name, change)| add(&mut changes.ended, name, &change));
    }

    /// Whether writing it is worth a thread.
    pub fn is_large(&self) -> bool {
        self.changes.lock().ended.values().map(ZSet::entries).sum::<u64>() >= PARALLEL_ENTRIES
    }

    /// Writes the changes of the steps that have ended, and returns every index.
    pub fn write(&self, staging: &Staging) -> Result<BTreeMap<String, StoredIndex>> {
        let writer = IndexWriter::new(&self.env, staging);
        let mut changes: Vec<_> =
            self.changes.lock().ended.clone().into_iter().filter(|(_, change)| !change.is_empty()).collect();
        changes.sort_by_key(|(_, change)| std::cmp::Reverse(change.entries()));
        let add = |(name, change): (String, ZSet)| {
            writer.add(self.stored.get(&name).unwrap_or(&StoredIndex::default()), &change).map(|index| (name, index))
        };
        let written: Vec<_> =
            if self.is_large() { self.env.parallel(changes, add) } else { changes.into_iter().map(add).collect() }?;
        writer.finish()?;
        Ok(self.stored.clone().into_iter().chain(written).collect())
    }
}

fn add(changes: &mut BTreeMap<String, ZSet>, name: String, change: &ZSet) {
    let sum = changes.entry(name).or_default();
    *sum = sum.plus(change);
}
