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

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array, RecordBatch};

    use super::*;
    use crate::{Catchment, Wait};

    #[test]
    fn an_erasure_drops_the_copies_that_lookups_keep() {
        let folder = tempfile::tempdir().unwrap();
        let catchment = Catchment::open(folder.path()).wait().unwrap();
        let pond = catchment.begin("p").wait().unwrap();
        pond.merge_table("t", catchment.query("SELECT range AS id FROM range(9)").wait().unwrap())
            .pk("id")
            .wait()
            .unwrap();
        pond.query("FROM t").merge("out").pk("id").wait().unwrap();
        pond.commit().wait().unwrap();

        let Shared { env, lookups, .. } = &*catchment.shared;
        let before = catchment.shared.latest("p").unwrap();
        let [indexed, copied] = ["t", "out"].map(|name| before.table(name).unwrap().unwrap());
        let keys = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![3])) as ArrayRef)]).unwrap();
        assert_eq!([&indexed, &copied].map(|table| lookups.find(env, table, &keys).unwrap().len()), [1, 1]);
        std::fs::remove_dir_all(folder.path().join("ponds/p/state")).unwrap();
        let index = indexed.table().key_index.as_ref().unwrap();
        let is_cached = || index.open(env, indexed.folder()).unwrap().cursor().advance().is_ok();
        assert!(is_cached() && lookups.is_worthwhile(&copied).unwrap());

        catchment.erase("p.t", "id = 3").wait().unwrap();
        let pond = catchment.begin("p").wait().unwrap();
        pond.query("FROM t").merge("out").pk("id").wait().unwrap();
        pond.commit().wait().unwrap();
        assert!(!is_cached() && !lookups.is_worthwhile(&copied).unwrap());
    }
}
