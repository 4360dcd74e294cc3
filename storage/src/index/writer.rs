//! Adding changes to stored indexes, and deciding which of their runs to merge.

use std::{collections::HashMap, io::ErrorKind, sync::Arc};

use parking_lot::Mutex;
use ripple_zset::blob::BlobFolder;

use super::{Destination, Index, Merge, MergeProgress, PartialMerge, StoredRun, ZSet};
use crate::{Env, Error, Result, limits::piece_bytes, row::Layout, staging::Staging, tiers::index_runs_kept};

/// A smaller run is read about as quickly as its filters would be.
const MIN_FILTERED_BYTES: u64 = 64 << 10;
/// A write may merge at least this many times the size of its change.
const MIN_MERGE_FACTOR: u64 = 4;
/// Runs up to this size share one file, so that a small change has few files to sync.
pub(super) const SHARED_FILE_RUN_BYTES: u64 = 1 << 20;

/// Writes changes to any number of indexes, from any number of threads. The new indexes can be read after
/// [`finish`](Self::finish).
#[derive(Debug)]
pub struct IndexWriter<'a> {
    env: &'a Env,
    staging: &'a Staging,
    folder: Arc<dyn BlobFolder>,
    /// The name of the file that small sorted runs share.
    shared_name: String,
    /// The content of that file so far.
    shared: Mutex<Vec<u8>>,
}

impl<'a> IndexWriter<'a> {
    /// A writer that creates its files in `staging`.
    pub fn new(env: &'a Env, staging: &'a Staging) -> Self {
        let folder = Arc::new(staging.folder().clone());
        Self { env, staging, folder, shared_name: staging.index_name(), shared: Mutex::default() }
    }

    /// Returns `index` plus `change`. With `keys`, the index can skip runs when it is asked for a key of that layout.
    ///
    /// The change becomes one new sorted run, which may be merged with the newest ones. A merge that is large beside the
    /// change only begins, and each later write does one piece of it.
    pub fn add(&self, index: &Index, change: &ZSet, keys: Option<&Layout>) -> Result<Index> {
        if change.is_empty() {
            return Ok(index.clone());
        }
        index.check_readable(self.staging.folder())?;
        // If merges fall behind, the number of runs grows, and so does the work that each write does to catch up.
        let factor = MIN_MERGE_FACTOR.max(index.runs.len() as u64);
        let allowance = piece_bytes(self.env).max(change.bytes().saturating_mul(factor));
        let index = self.advance_merge(index.clone(), allowance, keys)?;

        let busy = index.merges.last().map_or(0, |merge| merge.runs.end);
        let sizes: Vec<u64> = index.runs[busy..].iter().map(StoredRun::bytes).collect();
        let kept = index_runs_kept(&sizes, change.bytes());
        if sizes[kept..].iter().sum::<u64>() <= allowance {
            return self.merge(&index, busy + kept, change, keys);
        }
        let mut index = self.merge(&index, index.runs.len(), change, keys)?;
        index.merges.push(Merge { runs: busy + kept..index.runs.len(), progress: PartialMerge::default() });
        Ok(index)
    }

    /// Returns `index` with `change` as one more run. Nothing is merged.
    pub(crate) fn append(&self, index: &Index, change: &ZSet) -> Result<Index> {
        self.merge(index, index.runs.len(), change, None)
    }

    /// Does one piece, of about `bytes`, of the newest merge of `index`. That is its smallest.
    fn advance_merge(&self, mut index: Index, bytes: u64, keys: Option<&Layout>) -> Result<Index> {
        let Some(Merge { runs, progress }) = index.merges.pop() else { return Ok(index) };
        let inputs = index.open_runs(runs.clone(), self.env, self.staging.folder())?;
        let keys = keys.filter(|_| is_worth_filtering(runs.start, &inputs));
        match self.in_new_file(keys, |to| progress.advance(self.env, &inputs, bytes, to))? {
            MergeProgress::Partial(progress) => index.merges.push(Merge { runs, progress }),
            MergeProgress::Complete(merged) => drop(index.runs.splice(runs, merged)),
        }
        Ok(index)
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
                [only] if index.merges.is_empty() => self.file_size(only.file())? == Some(live_bytes[only.file()]),
                _ => false,
            };
            if !is_compact {
                index.merges.clear();
                *index = match self.merge(index, 0, &ZSet::default(), None) {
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
    fn merge(&self, index: &Index, kept: usize, change: &ZSet, keys: Option<&Layout>) -> Result<Index> {
        let merged = index.open_runs(kept..index.runs.len(), self.env, self.staging.folder())?.plus(change);
        let keys = keys.filter(|_| is_worth_filtering(kept, &merged));
        let run = if merged.bytes() <= SHARED_FILE_RUN_BYTES {
            // Merge on this thread only. A pool thread that waits for others runs other tasks meanwhile, and one of
            // those could need this lock.
            let mut shared = self.shared.lock();
            let offset = shared.len() as u64;
            let to = Destination { out: &mut *shared, folder: &self.folder, file: &self.shared_name, keys };
            merged.write(&self.env.single_threaded(), to, offset)?
        } else {
            self.in_new_file(keys, |to| merged.write(self.env, to, 0))?
        };
        let mut index = index.clone();
        index.runs.splice(kept.., run);
        Ok(index)
    }

    /// Creates an index file, and lets `write` fill it.
    fn in_new_file<R>(&self, keys: Option<&Layout>, write: impl FnOnce(Destination) -> Result<R>) -> Result<R> {
        let file = self.staging.index_name();
        let mut upload = self.staging.create(&file)?;
        let written = write(Destination { out: &mut upload, folder: &self.folder, file: &file, keys })?;
        upload.finish().map_err(|error| Error::io("write", &self.folder.locate(&file), error))?;
        Ok(written)
    }

    /// Writes the shared file.
    pub fn finish(self) -> Result<()> {
        let bytes = self.shared.into_inner();
        if bytes.is_empty() { Ok(()) } else { self.staging.write(&self.shared_name, &bytes) }
    }
}

/// Whether a run of `entries` at `position` in its index should have filters. The oldest run holds nearly every key
/// that is looked up, so it has none.
fn is_worth_filtering(position: usize, entries: &ZSet) -> bool {
    position > 0 && entries.bytes() >= MIN_FILTERED_BYTES
}
