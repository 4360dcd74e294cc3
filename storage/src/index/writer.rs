//! Adding changes to stored indexes, and deciding which of their runs to merge.

use std::{collections::HashMap, io::ErrorKind};

use parking_lot::Mutex;

use super::{INDEX_FORMAT, Index, StoredRun, ZSet};
use crate::{Env, Error, Result, staging::Staging, tiers::index_runs_kept};

/// Runs up to this size share one file, so that a small change has few files to sync.
const SHARED_FILE_RUN_BYTES: u64 = 1 << 20;

/// Writes changes to any number of indexes, from any number of threads. They can be read once it is finished.
#[derive(Debug)]
pub struct IndexWriter<'a> {
    env: &'a Env,
    staging: &'a Staging,
    shared_name: String,
    shared: Mutex<Vec<u8>>,
}

impl<'a> IndexWriter<'a> {
    /// A writer of files for the run that `staging` belongs to.
    pub fn new(env: &'a Env, staging: &'a Staging) -> Self {
        Self { env, staging, shared_name: staging.index_name(), shared: Mutex::default() }
    }

    /// `index` plus `change`, which becomes one new run, merged with as many of the newest as the policy says.
    pub fn add(&self, index: &Index, change: &ZSet) -> Result<Index> {
        if change.is_empty() {
            return Ok(index.clone());
        }
        index.check_readable(self.staging.folder())?;
        let sizes: Vec<u64> = index.runs.iter().map(StoredRun::bytes).collect();
        self.merge(index, index_runs_kept(&sizes, change.bytes()), change)
    }

    /// Makes each of `indexes` one run, in a file that holds nothing dead. They must be all that share their files.
    ///
    /// A run that was merged away stays in a shared file, with its deleted rows, for as long as another run there is in
    /// use. So such a neighbour is written again, even though it needs no merge.
    pub fn compact(&self, indexes: Vec<&mut Index>) -> Result<()> {
        let mut live_bytes = HashMap::<String, u64>::new();
        for index in indexes.iter().filter(|index| index.runs.len() == 1) {
            let bytes = live_bytes.entry(index.runs[0].file().to_owned()).or_default();
            *bytes = bytes.saturating_add(index.bytes());
        }
        for index in indexes {
            let is_compact = match &index.runs[..] {
                [] => true,
                [only] => self.file_size(only.file())? == Some(live_bytes[only.file()]),
                _ => false,
            };
            if !is_compact {
                *index = match self.merge(index, 0, &ZSet::default()) {
                    Err(Error::StateLost(_)) => Index::lost(),
                    merged => merged?,
                };
            }
        }
        Ok(())
    }

    fn file_size(&self, file: &str) -> Result<Option<u64>> {
        let folder = self.staging.folder();
        match folder.store().stat(&folder.path(file)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => {
                found.map(|found| Some(found.bytes)).map_err(|error| Error::io("read", &folder.locate(file), error))
            }
        }
    }

    fn merge(&self, index: &Index, kept: usize, change: &ZSet) -> Result<Index> {
        let folder = self.staging.folder();
        let merged = index.open_from(kept, self.env, folder)?.plus(change);
        let run = if merged.bytes() <= SHARED_FILE_RUN_BYTES {
            // A thread that waited for others would take on more work meanwhile, and that might want this lock.
            let mut shared = self.shared.lock();
            let env = self.env.single_threaded();
            let offset = shared.len() as u64;
            merged.write(&env, &mut *shared, folder, &self.shared_name, offset)?
        } else {
            let file = self.staging.index_name();
            let mut upload = self.staging.create(&file)?;
            let run = merged.write(self.env, &mut upload, folder, &file, 0)?;
            upload.finish().map_err(|error| Error::io("write", &folder.locate(&file), error))?;
            run
        };
        let runs = index.runs[..kept].iter().cloned().chain(run);
        Ok(Index { format: INDEX_FORMAT, runs: runs.collect() })
    }

    /// Writes the shared file.
    pub fn finish(self) -> Result<()> {
        let bytes = self.shared.into_inner();
        if bytes.is_empty() { Ok(()) } else { self.staging.write(&self.shared_name, &bytes) }
    }
}
