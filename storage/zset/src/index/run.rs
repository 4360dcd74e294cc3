//! One sorted run: a B-tree that is written once, and where its blocks are.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::{
    block::{self, BlockRef, Branch, Child},
    packed::PackedLeaf,
};
use crate::{
    Env, Error, Reservation, Result,
    blob::{Blob, BlobFolder, read_checked},
};

/// The metadata needed to read a sorted run from its bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree {
    pub root: BlockRef,
    /// The number of levels of branches.
    pub height: u8,
    pub entries: u64,
    pub bytes: u64,
    /// The directory of its [key filters](super::filter), if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filters: Option<BlockRef>,
}

/// A run may span several files. The bits of a block's offset from this one up are the number of its file.
pub const FILE_NUMBER_SHIFT: u32 = 44;

/// An immutable B-tree of weighted entries. An index is the sum of its sorted runs.
#[derive(Debug)]
pub struct SortedRun {
    pub tree: Tree,
    pub place: RunLocation,
    /// Some of its entries, if it came from a sorter.
    pub samples: Vec<Vec<u8>>,
}

/// Where the bytes of a sorted run are.
#[derive(Debug)]
pub enum RunLocation {
    /// In reserved memory, or in a temporary file from offset `start`.
    Temporary { blob: Arc<dyn Blob>, start: u64, _reserved: Option<Reservation> },
    /// In stored files.
    Stored { env: Env, folder: Arc<dyn BlobFolder>, files: Vec<RunFile> },
}

/// One file of a stored run. It is opened on the first read, so that an unused index costs nothing.
#[derive(Debug)]
pub struct RunFile {
    name: String,
    seed: u32,
    /// What identifies it in the block cache.
    cache_key: OnceLock<u128>,
    blob: OnceLock<Result<Arc<dyn Blob>>>,
}

impl RunFile {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), seed: seed_of(name), cache_key: OnceLock::new(), blob: OnceLock::new() }
    }

    fn blob(&self, folder: &dyn BlobFolder) -> Result<&dyn Blob> {
        let open = || folder.open(&self.name).map_err(|error| self.unreadable(folder, error));
        self.blob.get_or_init(open).as_deref().map_err(Error::clone)
    }

    fn read(&self, folder: &dyn BlobFolder, BlockRef(offset, len): BlockRef) -> Result<Bytes> {
        let unseal = |block| block::unseal(block, self.seed, offset);
        let body = read_checked(self.blob(folder)?, within_file(offset), len as usize, unseal);
        body.map_err(|error| self.unreadable(folder, error))?.ok_or_else(|| self.lost(folder, "is damaged"))
    }

    fn unreadable(&self, folder: &dyn BlobFolder, error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::NotFound => self.lost(folder, "is missing"),
            io::ErrorKind::UnexpectedEof => self.lost(folder, "is cut short"),
            _ => Error::io("read", &folder.locate(&self.name), error),
        }
    }

    /// The error that causes a recompute.
    fn lost(&self, folder: &dyn BlobFolder, how: &str) -> Error {
        Error::StateLost(format!("the index {} {how}", folder.locate(&self.name)))
    }
}

fn file_number(offset: u64) -> usize {
    (offset >> FILE_NUMBER_SHIFT) as usize
}

fn within_file(offset: u64) -> u64 {
    offset & ((1 << FILE_NUMBER_SHIFT) - 1)
}

/// The checksum seed of a file, so that a block copied from another file fails its check.
pub fn seed_of(file: &str) -> u32 {
    crc32fast::hash(file.as_bytes())
}

impl SortedRun {
    pub fn entries(&self) -> u64 {
        self.tree.entries
    }

    pub fn bytes(&self) -> u64 {
        self.tree.bytes
    }

    pub fn samples(&self) -> impl Iterator<Item = &[u8]> {
        self.samples.iter().map(Vec::as_slice)
    }

    /// Reads a block, checks its checksum, and returns its body.
    pub fn read(&self, at: BlockRef) -> Result<Bytes> {
        self.read_block(at, false)
    }

    /// As [`read`](Self::read), for a block that later runs are likely to need too. It goes through the block cache.
    pub fn read_hot(&self, at: BlockRef) -> Result<Bytes> {
        self.read_block(at, true)
    }

    fn read_block(&self, at @ BlockRef(offset, len): BlockRef, is_hot: bool) -> Result<Bytes> {
        if u64::from(len) > self.tree.bytes {
            return Err(self.damaged());
        }
        match &self.place {
            RunLocation::Temporary { blob, start, .. } => {
                match read_checked(&**blob, start + offset, len as usize, |block| block::unseal(block, 0, offset)) {
                    Ok(Some(body)) => Ok(body),
                    Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                        Err(Error::io("read", "a temporary file", error))
                    }
                    _ => Err(self.damaged()),
                }
            }
            RunLocation::Stored { env, folder, files } => {
                let file = files.get(file_number(offset)).ok_or_else(|| self.damaged())?;
                // A cached block counts too, so that a report does not depend on the runs before it.
                env.count_read(len as usize);
                let read = || file.read(&**folder, at);
                let Some(cache) = env.block_cache().filter(|_| is_hot) else { return read() };
                let key = file.cache_key.get_or_init(|| XxHash3_128::oneshot(folder.locate(&file.name).as_bytes()));
                // A block from a bucket is a part of a larger chunk, all of which it would keep in memory.
                let owned = |block: Bytes| if folder.is_remote() { Bytes::copy_from_slice(&block) } else { block };
                cache.get_or_read((*key, offset), || read().map(owned))
            }
        }
    }

    pub fn is_temporary(&self) -> bool {
        matches!(self.place, RunLocation::Temporary { .. })
    }

    pub fn is_remote(&self) -> bool {
        matches!(&self.place, RunLocation::Stored { folder, .. } if folder.is_remote())
    }

    /// Tells the run's files that `blocks` will be read soon.
    pub fn prefetch(&self, blocks: &[BlockRef]) -> Result<()> {
        let RunLocation::Stored { folder, files, .. } = &self.place else { return Ok(()) };
        for blocks in blocks.chunk_by(|a, b| file_number(a.0) == file_number(b.0)) {
            let file = files.get(file_number(blocks[0].0)).ok_or_else(|| self.damaged())?;
            let range = |BlockRef(offset, len): &BlockRef| within_file(*offset)..within_file(*offset) + u64::from(*len);
            let fetched = file.blob(&**folder)?.prefetch(&Vec::from_iter(blocks.iter().map(range)));
            fetched.map_err(|error| file.unreadable(&**folder, error))?;
        }
        Ok(())
    }

    pub fn branch(&self, at: BlockRef) -> Result<Branch> {
        Branch::parse(&self.read_hot(at)?).ok_or_else(|| self.damaged())
    }

    /// The columns of a leaf with this `body`, if it is packed.
    pub fn packed_leaf(&self, body: &[u8]) -> Result<Option<PackedLeaf>> {
        PackedLeaf::is_packed(body).then(|| PackedLeaf::parse(body).ok_or_else(|| self.damaged())).transpose()
    }

    /// Returns the blocks of one level in order, with their fences. It descends from the root until a level has
    /// `enough` blocks, or is at `height`.
    pub fn level(&self, height: u8, enough: usize) -> Result<Vec<Child>> {
        let mut level = vec![(Vec::new(), self.tree.root)];
        for _ in height..self.tree.height {
            if level.len() >= enough {
                break;
            }
            for (_, at) in std::mem::take(&mut level) {
                level.extend(self.branch(at)?.children());
            }
        }
        Ok(level)
    }

    /// The error for a block with wrong content. For a stored run it causes a recompute.
    #[cold]
    pub fn damaged(&self) -> Error {
        match &self.place {
            RunLocation::Stored { folder, files, .. } => files[files.len() - 1].lost(&**folder, "is damaged"),
            RunLocation::Temporary { .. } => {
                Error::Storage("a temporary file is damaged; check the disk that holds TMPDIR".into())
            }
        }
    }
}
