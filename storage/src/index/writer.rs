//! Adding changes to stored indexes, and deciding which of their runs to merge.

use std::{collections::HashMap, io::ErrorKind};

use parking_lot::Mutex;

use super::{INDEX_FORMAT, Index, StoredRun, ZSet};
use crate::{Env, Error, Result, staging::Staging, tiers::index_runs_kept};

/// Runs up to this size share one file, so that a small change has few files to sync.
pub(super) const SHARED_FILE_RUN_BYTES: u64 = 1 << 20;

/// Writes changes to any number of indexes, from any number of threads. The new indexes can be read after
/// [`finish`](Self::finish).
#[derive(Debug)]
pub struct IndexWriter<'a> {
    env: &'a Env,
    staging: &'a Staging,
    /// The name of the file that small sorted runs share.
    shared_name: String,
    /// The content of that file so far.
    shared: Mutex<Vec<u8>>,
}

impl<'a> IndexWriter<'a> {
    /// A writer that creates its files in `staging`.
    pub fn new(env: &'a Env, staging: &'a Staging) -> Self {
        Self { env, staging, shared_name: staging.index_name(), shared: Mutex::default() }
    }

    /// Returns `index` plus `change`. The change becomes one new sorted run, which may be merged with the newest ones.
    pub fn add(&self, index: &Index, change: &ZSet) -> Result<Index> {
        if change.is_empty() {
            return Ok(index.clone());
        }
        index.check_readable(self.staging.folder())?;
        let sizes: Vec<u64> = index.runs.iter().map(StoredRun::bytes).collect();
        self.merge(index, index_runs_kept(&sizes, change.bytes()), change)
    }

    /// Merges each of `indexes` into one sorted run, in a file with no unused bytes. If an index shares a file with
    /// others, all of them must be in `indexes`.
    ///
    /// An old sorted run, with its deleted rows, stays in a shared file for as long as another one in that file is in
    /// use. So an index that uses such a file is written again, even if it needs no merge.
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

    /// The size of `file`, or `None` if it is missing.
    fn file_size(&self, file: &str) -> Result<Option<u64>> {
        let folder = self.staging.folder();
        match folder.store().stat(&folder.path(file)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => {
                found.map(|found| Some(found.bytes)).map_err(|error| Error::io("read", &folder.locate(file), error))
            }
        }
    }

    /// Keeps the oldest `kept` sorted runs of `index`, and merges the others with `change`.
    fn merge(&self, index: &Index, kept: usize, change: &ZSet) -> Result<Index> {
        let folder = self.staging.folder();
        let merged = index.open_from(kept, self.env, folder)?.plus(change);
        let run = if merged.bytes() <= SHARED_FILE_RUN_BYTES {
            // Merge on this thread only. A pool thread that waits for others runs other tasks meanwhile, and one of
            // those could need this lock.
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
