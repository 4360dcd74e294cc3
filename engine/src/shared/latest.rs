//! The newest known version of each Pond, so that a reader need not parse an unchanged manifest again.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use ripple_storage::{Snapshot, store::Store};

use crate::Result;

/// The version of each Pond that was last read, by the Pond's name in lower case.
#[derive(Debug, Default)]
pub(crate) struct LatestVersions(Mutex<HashMap<String, Snapshot>>);

impl LatestVersions {
    /// The newest version of `pond`. The store is always asked whether there is a newer one.
    pub fn get(&self, store: &Arc<dyn Store>, pond: &str) -> Result<Snapshot> {
        let key = pond.to_lowercase();
        let known = self.0.lock().get(&key).cloned();
        let latest = known.map_or_else(|| Snapshot::latest(store, pond), |known| known.refreshed(store))?;
        // Names that are no Pond are not kept, since a service may be given any number of them.
        if latest.manifest().version > 0 {
            self.0.lock().insert(key, latest.clone());
        }
        Ok(latest)
    }
}
