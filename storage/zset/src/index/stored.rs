//! Writing a [`ZSet`] to a file, and opening it again.

use std::{
    io::{self, Write},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    ZSet,
    merge::merge,
    run::{RunFile, RunLocation, SortedRun, Tree, seed_of},
    run_writer::RunWriter,
    spill_failed,
};
use crate::{Env, Error, Result, blob::BlobFolder, row::Layout};

/// On a local disk, this much of a run is not compressed. That costs little room, and makes lookups in a small table twice
/// as fast.
const UNCOMPRESSED_BYTES: u64 = 16 << 20;

/// Says where a sorted run is stored. Several runs may share one file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredRun {
    /// The file that holds its root.
    pub(super) file: String,
    pub(super) tree: Tree,
    /// Its other files, in order, if it was [written in pieces](super::PartialMerge).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) earlier_files: Vec<String>,
}

/// The file that a sorted run is written to.
pub struct Destination<'a> {
    /// Takes the bytes.
    pub out: &'a mut (dyn Write + Send),
    /// The folder of the file.
    pub folder: &'a Arc<dyn BlobFolder>,
    /// Its path, relative to the folder.
    pub file: &'a str,
    /// If given, the run gets filters for the keys of this layout, which [`Cursor::seek_key`](super::Cursor) uses.
    pub keys: Option<&'a Layout>,
}

impl<'a> Destination<'a> {
    /// Turns a write error into a message.
    pub(super) fn failure(&self) -> impl Fn(io::Error) -> Error + Sync + use<> {
        let place = self.folder.locate(self.file);
        move |error| Error::io("write", &place, error)
    }

    /// A writer that starts at `offset`, for a run that has `earlier_bytes` in other files.
    pub(super) fn writer(self, offset: u64, earlier_bytes: u64) -> RunWriter<&'a mut (dyn Write + Send)> {
        let uncompressed = if self.folder.is_remote() { 0 } else { UNCOMPRESSED_BYTES.saturating_sub(earlier_bytes) };
        RunWriter::new(self.out, seed_of(self.file), offset).with_filters(self.keys).compressing_after(uncompressed)
    }
}

impl StoredRun {
    /// The paths of its files, relative to the folder.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.earlier_files.iter().chain([&self.file]).map(String::as_str)
    }

    /// The path of its last file, which is usually the only one.
    pub fn file(&self) -> &str {
        &self.file
    }

    pub(super) fn open(&self, env: &Env, folder: &Arc<dyn BlobFolder>) -> SortedRun {
        let files = self.files().map(RunFile::new).collect();
        let place = RunLocation::Stored { env: env.clone(), folder: folder.clone(), files };
        SortedRun { tree: self.tree, place, samples: Vec::new() }
    }

    /// The number of its entries.
    pub fn entries(&self) -> u64 {
        self.tree.entries
    }

    /// How many bytes of its files it takes.
    pub fn bytes(&self) -> u64 {
        self.tree.bytes
    }
}

impl ZSet {
    /// The sum of `runs`, whose files are in `folder`. A file is opened only when a cursor first needs it.
    pub fn open(env: &Env, folder: &Arc<dyn BlobFolder>, runs: &[StoredRun]) -> Self {
        Self { runs: runs.iter().map(|run| Arc::new(run.open(env, folder))).collect() }
    }

    /// The same entries as one run in a temporary file, so that keeping them takes no memory.
    pub fn spilled(&self, env: &Env) -> Result<Self> {
        let file = Arc::new(tempfile::tempfile().map_err(spill_failed)?);
        let tree = merge(env, self, RunWriter::new(&*file, 0, 0), spill_failed)?;
        let place = RunLocation::Temporary { blob: file, start: 0, _reserved: None };
        Ok(Self { runs: Vec::from_iter(tree.map(|tree| Arc::new(SortedRun { tree, place, samples: Vec::new() }))) })
    }

    /// Merges its runs into one, and writes that to `to`, which has `offset` bytes so far. Returns `None` if all weights
    /// cancel.
    pub fn write(&self, env: &Env, to: Destination, offset: u64) -> Result<Option<StoredRun>> {
        let (failed, file) = (to.failure(), to.file);
        let tree = merge(env, self, to.writer(offset, 0), failed)?;
        Ok(tree.map(|tree| StoredRun { file: file.to_owned(), tree, earlier_files: Vec::new() }))
    }
}
