//! Opens a Catchment with given options.

use std::{path::Path, sync::Arc};

use object_store::ObjectStore;
use ripple_storage::{
    Clock, SystemClock,
    store::{RemoteStore, Store},
};

use super::Catchment;
use crate::{CatchmentOptions, Error, ErrorKind, Result, job, shared::Shared};

impl CatchmentOptions {
    /// Opens the Catchment at `root`, as [`Catchment::open`] does.
    ///
    /// # Errors
    /// As [`Catchment::open`].
    pub async fn open(self, root: impl AsRef<Path>) -> Result<Catchment> {
        let root = root.as_ref().to_owned();
        job::run(move || self.clone().open_store(self.store_at(&root)?, Arc::new(SystemClock))).await
    }

    /// Opens the Catchment under `prefix` in any object store that supports `PutMode::Create`. A store without it is
    /// refused before the first write.
    ///
    /// # Errors
    /// If the threads that talk to the store cannot be started. No request is sent yet.
    pub async fn open_object_store(
        self,
        objects: Arc<dyn ObjectStore>,
        prefix: impl Into<object_store::path::Path>,
    ) -> Result<Catchment> {
        let prefix = prefix.into();
        job::run(move || {
            let url = format!("{objects}/{prefix}").trim_end_matches('/').to_owned();
            let store = RemoteStore::new(objects, prefix, url, Vec::new(), self.cache());
            let store = store
                .map_err(|error| Error::new(ErrorKind::Storage, format!("cannot open the object store: {error}")))?;
            self.open_store(Arc::new(store), Arc::new(SystemClock))
        })
        .await
    }

    /// Opens a Catchment over `store`, with `clock` as its source of time and random numbers.
    pub(crate) fn open_store(self, store: Arc<dyn Store>, clock: Arc<dyn Clock>) -> Result<Catchment> {
        let functions = self.functions.iter().map(|function| function.0.clone()).collect();
        Ok(Catchment { shared: Arc::new(Shared::new(self, store, clock)?), functions })
    }
}
