//! Writing a [`ZSet`] to a file, and opening it again.

use std::{
    io::Write,
    sync::{Arc, OnceLock},
};

use serde::{Deserialize, Serialize};

use super::{
    ZSet,
    merge::merge,
    run::{RunLocation, SortedRun, Tree, seed_of},
    run_writer::RunWriter,
    spill_failed,
};
use crate::{Env, Error, Result, blob::BlobFolder};

/// Says where a sorted run is stored. Several runs may share one file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredRun {
    file: String,
    tree: Tree,
}

impl StoredRun {
    /// The path of its file, relative to the folder.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// The number of its entries.
    pub fn entries(&self) -> u64 {
        self.tree.entries
    }

    /// How many bytes of the file it takes.
    pub fn bytes(&self) -> u64 {
        self.tree.bytes
    }
}

impl ZSet {
    /// The sum of `runs`, whose files are in `folder`. A file is opened only when a cursor first needs it.
    pub fn open(env: &Env, folder: &Arc<dyn BlobFolder>, runs: &[StoredRun]) -> Self {
        let open = |StoredRun { file, tree }: &StoredRun| {
            let place = RunLocation::Stored {
                env: env.clone(),
                folder: folder.clone(),
                file: file.clone(),
                blob: OnceLock::new(),
            };
            Arc::new(SortedRun { tree: *tree, place, samples: Vec::new() })
        };
        Self { runs: runs.iter().map(open).collect() }
    }

    /// The same entries as one run in a temporary file, so that keeping them takes no memory.
    pub fn spilled(&self, env: &Env) -> Result<Self> {
        let file = Arc::new(tempfile::tempfile().map_err(spill_failed)?);
        let tree = merge(env, self, RunWriter::new(&*file, 0, 0), spill_failed)?;
        let place = RunLocation::Temporary { blob: file, start: 0, _reserved: None };
        Ok(Self { runs: Vec::from_iter(tree.map(|tree| Arc::new(SortedRun { tree, place, samples: Vec::new() }))) })
    }

    /// Merges its runs into one, and writes that to `out`, which is at `offset` of `file` in `folder`. Returns `None` if
    /// all weights cancel.
    pub fn write(
        &self,
        env: &Env,
        out: &mut (dyn Write + Send),
        folder: &dyn BlobFolder,
        file: &str,
        offset: u64,
    ) -> Result<Option<StoredRun>> {
        let failed = |error| Error::io("write", &folder.locate(file), error);
        let tree = merge(env, self, RunWriter::new(out, seed_of(file), offset), failed)?;
        Ok(tree.map(|tree| StoredRun { file: file.to_owned(), tree }))
    }
}
