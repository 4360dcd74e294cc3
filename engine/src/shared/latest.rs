//! The versions of Ponds that a process knows, so that it need not parse an unchanged manifest again.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use ripple_storage::{Snapshot, store::Store};

use super::Shared;
use crate::Result;

/// One version of each of some Ponds, by the Pond's name in lower case.
#[derive(Debug, Default)]
pub(crate) struct Versions(Mutex<HashMap<String, Snapshot>>);

impl Versions {
    pub fn get(&self, pond: &str) -> Option<Snapshot> {
        self.0.lock().get(&pond.to_lowercase()).cloned()
    }

    /// Adds `pond`, and returns the version that it replaces.
    pub fn insert(&self, pond: Snapshot) -> Option<Snapshot> {
        self.0.lock().insert(pond.folder().pond().to_lowercase(), pond)
    }

    /// The version of `pond` in `store`. The first call pins the latest one, so that later reads are consistent with it.
    pub fn pinned(&self, shared: &Shared, store: &Arc<dyn Store>, pond: &str) -> Result<Snapshot> {
        let mut pinned = self.0.lock();
        let key = pond.to_lowercase();
        if let Some(snapshot) = pinned.get(&key) {
            return Ok(snapshot.clone());
        }
        let latest =
            if Arc::ptr_eq(store, &shared.store) { shared.latest(pond)? } else { Snapshot::latest(store, pond)? };
        Ok(pinned.entry(key).or_insert(latest).clone())
    }
}

impl Shared {
    /// The newest version of `pond`. The store is always asked whether there is a newer one.
    pub fn latest(&self, pond: &str) -> Result<Snapshot> {
        let known = self.known.get(pond);
        let latest = known.map_or_else(|| Snapshot::latest(&self.store, pond), |known| known.refreshed(&self.store))?;
        self.remember(&latest);
        Ok(latest)
    }

    /// Keeps `pond` as the newest version that is known. If it has erased rows, the process drops its copies of them.
    pub fn remember(&self, pond: &Snapshot) {
        // Names that are no Pond are not kept, since a service may be given any number of them.
        let Some(earlier) =
            (pond.manifest().version > 0).then(|| self.known.insert(pond.without_open_files())).flatten()
        else {
            return;
        };
        if earlier.manifest().writer == pond.manifest().writer {
            return;
        }
        self.lookups.forget_erased(pond);
        let last_erasure = |pond: &Snapshot| pond.manifest().tables.values().filter_map(|table| table.erased).max();
        if last_erasure(&earlier) != last_erasure(pond) {
            self.env.clear_cache();
        }
    }
}
