//! One output's indexes during a run: what is stored, and what its steps add.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use ripple_storage::{
    Env, Staging,
    index::{Index, IndexWriter, PARALLEL_ENTRIES, Sorted},
    store::Folder,
};

use crate::Result;

/// Indexes by name. One that was never written is empty.
pub(crate) struct State {
    env: Env,
    folder: Folder,
    stored: BTreeMap<String, Index>,
    changes: Mutex<Changes>,
}

#[derive(Default)]
struct Changes {
    is_fresh: bool,
    /// From the steps that have ended.
    ended: BTreeMap<String, Sorted>,
    current: BTreeMap<String, Sorted>,
}

impl State {
    /// The state that a manifest names or, with `None`, that of a circuit which has never run.
    pub fn new(env: &Env, folder: &Folder, stored: Option<&BTreeMap<String, Index>>) -> Self {
        let changes = Mutex::new(Changes { is_fresh: stored.is_none(), ..Changes::default() });
        Self { env: env.clone(), folder: folder.clone(), stored: stored.cloned().unwrap_or_default(), changes }
    }

    pub fn is_fresh(&self) -> bool {
        self.changes.lock().is_fresh
    }

    /// The index `name` as it was before this step.
    pub fn before(&self, name: &str) -> Result<Sorted> {
        let stored = self.stored.get(name).map(|index| index.open(&self.env, &self.folder)).transpose()?;
        Ok(stored.unwrap_or_default().plus(&self.changes.lock().ended.get(name).cloned().unwrap_or_default()))
    }

    /// Adds `change` to the index `name`.
    pub fn record(&self, name: &str, change: Sorted) {
        add(&mut self.changes.lock().current, name.to_owned(), &change);
    }

    /// What this step has recorded for `name`, if it has.
    pub fn recorded(&self, name: &str) -> Option<Sorted> {
        self.changes.lock().current.get(name).cloned()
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
        self.changes.lock().ended.values().map(Sorted::entries).sum::<u64>() >= PARALLEL_ENTRIES
    }

    /// Writes the changes of the steps that have ended, and returns every index.
    pub fn write(&self, staging: &Staging) -> Result<BTreeMap<String, Index>> {
        let writer = IndexWriter::new(&self.env, staging);
        let mut changes: Vec<_> =
            self.changes.lock().ended.clone().into_iter().filter(|(_, change)| !change.is_empty()).collect();
        changes.sort_by_key(|(_, change)| std::cmp::Reverse(change.entries()));
        let add = |(name, change): (String, Sorted)| {
            writer.add(self.stored.get(&name).unwrap_or(&Index::default()), &change).map(|index| (name, index))
        };
        let written: Vec<_> =
            if self.is_large() { self.env.parallel(changes, add) } else { changes.into_iter().map(add).collect() }?;
        writer.finish()?;
        Ok(self.stored.clone().into_iter().chain(written).collect())
    }
}

fn add(changes: &mut BTreeMap<String, Sorted>, name: String, change: &Sorted) {
    let sum = changes.entry(name).or_default();
    *sum = sum.plus(change);
}
