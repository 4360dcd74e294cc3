//! Indexes as a manifest names them, and how a change is added to one.

use std::{
    collections::HashMap,
    io::{ErrorKind, Write},
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{
    INDEX_FORMAT, ZSet,
    merge::merge,
    run::{Place, Run, Tree, seed_of},
    run_writer::RunWriter,
};
use crate::{Env, Error, Result, compact::policy, manifest::MOST, staging::Staging, store::Folder};

/// Runs up to this size share one file, so that a small change syncs few.
const SHARED_FILE_RUN_BYTES: u64 = 1 << 20;
/// The format of an index that no release can read.
const NO_FORMAT: u32 = 0;

/// A stored index.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Found")]
pub struct Index {
    format: u32,
    /// Oldest first.
    runs: Vec<StoredRun>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct StoredRun {
    file: String,
    tree: Tree,
}

/// Whatever a manifest has in an index's place. Another release may have put anything there.
#[derive(Deserialize)]
#[serde(untagged)]
enum Found {
    Familiar { format: u32, runs: Vec<StoredRun> },
    Strange(IgnoredAny),
}

impl From<Found> for Index {
    fn from(found: Found) -> Self {
        match found {
            Found::Familiar { format: INDEX_FORMAT, runs } => Self { format: INDEX_FORMAT, runs },
            // Under its own number, the release that wrote it would take what is left of it for the whole.
            _ => Self::lost(),
        }
    }
}

impl Default for Index {
    fn default() -> Self {
        Self { format: INDEX_FORMAT, runs: Vec::new() }
    }
}

impl Index {
    /// An index with no files, which whoever needs it next has to rebuild.
    fn lost() -> Self {
        Self { format: NO_FORMAT, runs: Vec::new() }
    }

    /// Its entries. Files are opened only when a cursor needs them.
    pub fn open(&self, env: &Env, folder: &Folder) -> Result<ZSet> {
        if self.format != INDEX_FORMAT {
            return Err(Error::StateLost("an index was lost, or is in the format of another release".into()));
        }
        if let Some(run) = self.runs.iter().find(|run| run.tree.entries.max(run.tree.bytes) >= MOST) {
            return Err(Error::StateLost(format!("the index {} has an impossible size", folder.locate(&run.file))));
        }
        let open = |StoredRun { file, tree }: &StoredRun| {
            let env = env.clone();
            let folder = folder.clone();
            let file = file.clone();
            let place = Place::Stored { env, folder, file, blob: OnceLock::new() };
            Arc::new(Run { tree: *tree, place, samples: Vec::new() })
        };
        Ok(ZSet { runs: self.runs.iter().map(open).collect() })
    }

    /// Reads every block against its checksum.
    pub fn check(&self, env: &Env, folder: &Folder) -> Result<()> {
        let mut cursor = self.open(env, folder)?.cursor();
        while cursor.advance()? {}
        Ok(())
    }

    /// The files that hold it.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.runs.iter().map(|run| run.file.as_str())
    }

    /// Its size on disk.
    pub fn bytes(&self) -> u64 {
        self.runs.iter().fold(0, |bytes, run| bytes.saturating_add(run.tree.bytes))
    }
}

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
        let sizes: Vec<u64> = index.open(self.env, self.staging.folder())?.runs.iter().map(|run| run.bytes()).collect();
        self.merge(index, policy::index_runs_kept(&sizes, change.bytes()), change)
    }

    /// Makes each of `indexes` one run, in a file that holds nothing dead. They must be all that share their files.
    ///
    /// A run that was merged away stays in a shared file, with its deleted rows, for as long as another run there is in
    /// use. So such a neighbour is written again, even though it needs no merge.
    pub fn compact(&self, indexes: Vec<&mut Index>) -> Result<()> {
        let mut live_bytes = HashMap::<String, u64>::new();
        for index in indexes.iter().filter(|index| index.runs.len() == 1) {
            let bytes = live_bytes.entry(index.runs[0].file.clone()).or_default();
            *bytes = bytes.saturating_add(index.bytes());
        }
        for index in indexes {
            let is_compact = match &index.runs[..] {
                [] => true,
                [only] => self.file_size(&only.file)? == Some(live_bytes[&only.file]),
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
        let merged = ZSet { runs: index.open(self.env, folder)?.runs.split_off(kept) }.plus(change);
        let (file, tree) = if merged.bytes() <= SHARED_FILE_RUN_BYTES {
            // A thread that waited for others would take on more work meanwhile, and that might want this lock.
            let mut shared = self.shared.lock();
            let env = self.env.single_threaded();
            let offset = shared.len() as u64;
            (self.shared_name.clone(), self.write(&env, &merged, &mut *shared, &self.shared_name, offset)?)
        } else {
            let file = self.staging.index_name();
            let mut upload = self.staging.create(&file)?;
            let tree = self.write(self.env, &merged, &mut upload, &file, 0)?;
            upload.finish().map_err(|error| Error::io("write", &folder.locate(&file), error))?;
            (file, tree)
        };
        let runs = index.runs[..kept].iter().cloned().chain(tree.map(|tree| StoredRun { file, tree }));
        Ok(Index { format: INDEX_FORMAT, runs: runs.collect() })
    }

    /// Writes `entries` as one run at `offset` of `file`.
    fn write(
        &self,
        env: &Env,
        entries: &ZSet,
        out: impl Write + Send,
        file: &str,
        offset: u64,
    ) -> Result<Option<Tree>> {
        let failed = |error| Error::io("write", &self.staging.folder().locate(file), error);
        merge(env, entries, RunWriter::new(out, seed_of(file), offset), failed)
    }

    /// Writes the shared file.
    pub fn finish(self) -> Result<()> {
        let bytes = self.shared.into_inner();
        if bytes.is_empty() { Ok(()) } else { self.staging.write(&self.shared_name, &bytes) }
    }
}
