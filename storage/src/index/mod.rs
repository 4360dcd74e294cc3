//! Stored indexes. An [`Index`] is a [`ZSet`] whose runs are in a Pond's files, and an [`IndexWriter`] adds changes to it.

#[cfg(test)]
mod tests;
mod writer;

use std::{ops::Range, sync::Arc};

use ripple_zset::blob::BlobFolder;
pub use ripple_zset::index::*;
use serde::{Deserialize, Serialize, de::IgnoredAny};

pub use self::writer::IndexWriter;
use crate::{Env, Error, Result, file_names, limits::MAX_COUNT, store::Folder};

/// From this many entries on, an index is written at the same time as the data files.
pub const PARALLEL_WRITE_ENTRIES: u64 = 1024;
/// The format number that marks an index as lost. No release reads it.
const NO_FORMAT: u32 = 0;

/// An index as a manifest records it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "IndexJson")]
pub struct Index {
    format: u32,
    /// Its sorted runs, oldest first.
    runs: Vec<StoredRun>,
    /// The merges that are under way, oldest first. They have no run in common.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    merges: Vec<Merge>,
}

/// A merge that is too large for one commit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Merge {
    /// The positions of its inputs among the index's runs.
    runs: Range<usize>,
    progress: PartialMerge,
}

/// The JSON that a manifest has for an index. Another release may have written it in any form.
#[derive(Deserialize)]
#[serde(untagged)]
enum IndexJson {
    Known {
        format: u32,
        runs: Vec<StoredRun>,
        #[serde(default)]
        merges: Vec<Merge>,
    },
    Unknown(IgnoredAny),
}

impl From<IndexJson> for Index {
    fn from(found: IndexJson) -> Self {
        match found {
            IndexJson::Known { format: INDEX_FORMAT, runs, merges }
                if merges
                    .iter()
                    .flat_map(|merge| [merge.runs.start, merge.runs.end])
                    .chain([runs.len()])
                    .is_sorted() =>
            {
                Self { format: INDEX_FORMAT, runs, merges }
            }
            // Its format number is dropped with its runs. Otherwise the release that wrote it would see a valid, empty
            // index.
            _ => Self::lost(),
        }
    }
}

impl Default for Index {
    fn default() -> Self {
        Self { format: INDEX_FORMAT, runs: Vec::new(), merges: Vec::new() }
    }
}

impl Index {
    /// A lost index. It has no files, and its next user has to rebuild it.
    fn lost() -> Self {
        Self { format: NO_FORMAT, runs: Vec::new(), merges: Vec::new() }
    }

    /// Opens its entries for reading. Each file is opened only when a cursor needs it.
    pub fn open(&self, env: &Env, folder: &Folder) -> Result<ZSet> {
        self.open_runs(0..self.runs.len(), env, folder)
    }

    /// As [`open`](Self::open), for only some of its runs.
    fn open_runs(&self, runs: Range<usize>, env: &Env, folder: &Folder) -> Result<ZSet> {
        self.check_readable(folder)?;
        let folder: Arc<dyn BlobFolder> = Arc::new(folder.clone());
        Ok(ZSet::open(env, &folder, &self.runs[runs]))
    }

    /// Fails if the index is lost, or if the manifest gives it an impossible size.
    fn check_readable(&self, folder: &Folder) -> Result<()> {
        if self.format != INDEX_FORMAT {
            return Err(Error::StateLost("an index was lost, or is in the format of another release".into()));
        }
        match self.runs.iter().find(|run| run.entries().max(run.bytes()) >= MAX_COUNT) {
            Some(run) => {
                Err(Error::StateLost(format!("the index {} has an impossible size", folder.locate(run.file()))))
            }
            None => Ok(()),
        }
    }

    /// Reads every block, and verifies its checksum.
    pub fn check(&self, env: &Env, folder: &Folder) -> Result<()> {
        let mut cursor = self.open(&env.uncached(), folder)?.cursor();
        while cursor.advance()? {}
        Ok(())
    }

    /// The files that hold it, and those of its merges so far.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.runs.iter().flat_map(StoredRun::files).chain(self.merges.iter().flat_map(|merge| merge.progress.files()))
    }

    pub(crate) fn newest_run(&self) -> Option<&StoredRun> {
        self.runs.last()
    }

    /// Whether a merge of some of its runs is under way.
    pub fn is_merging(&self) -> bool {
        !self.merges.is_empty()
    }

    /// The version for which its oldest run was written. It is `None` if the index is empty or lost.
    pub(crate) fn written_whole_at(&self) -> Option<u64> {
        file_names::version(self.runs.first()?.file().rsplit('/').next()?)
    }

    /// Whether it is large enough to have a file of its own. A smaller one shares a file with the other indexes of its
    /// output, so sharing it with another output would free nothing.
    pub fn is_worth_sharing(&self) -> bool {
        self.bytes() > writer::SHARED_FILE_RUN_BYTES
    }

    /// Its size on disk.
    pub fn bytes(&self) -> u64 {
        self.runs.iter().fold(0, |bytes, run| bytes.saturating_add(run.bytes()))
    }
}
