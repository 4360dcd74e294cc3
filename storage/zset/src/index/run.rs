//! One sorted run: a B-tree that is written once, and where its blocks are.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::block::{self, BlockRef, Branch, Child};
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
}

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
    /// In a stored file. The file is opened on the first read, so that an unused index costs nothing.
    Stored { env: Env, folder: Arc<dyn BlobFolder>, file: String, blob: OnceLock<Result<Arc<dyn Blob>>> },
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
    pub fn read(&self, BlockRef(offset, len): BlockRef) -> Result<Bytes> {
        if u64::from(len) > self.tree.bytes {
            return Err(self.damaged());
        }
        let (start, seed) = match &self.place {
            RunLocation::Temporary { start, .. } => (*start, 0),
            RunLocation::Stored { env, file, .. } => {
                env.count_read(len as usize);
                (0, seed_of(file))
            }
        };
        let body =
            read_checked(&**self.blob()?, start + offset, len as usize, |block| block::unseal(block, seed, offset));
        body.map_err(|error| self.unreadable(error))?.ok_or_else(|| self.damaged())
    }

    pub fn is_temporary(&self) -> bool {
        matches!(self.place, RunLocation::Temporary { .. })
    }

    pub fn is_remote(&self) -> bool {
        matches!(&self.place, RunLocation::Stored { folder, .. } if folder.is_remote())
    }

    /// Tells the run's file that `blocks` will be read soon.
    pub fn prefetch(&self, blocks: impl Iterator<Item = BlockRef>) -> Result<()> {
        let ranges = blocks.map(|BlockRef(offset, len)| offset..offset.saturating_add(len.into()));
        self.blob()?.prefetch(&Vec::from_iter(ranges)).map_err(|error| self.unreadable(error))
    }

    fn blob(&self) -> Result<&Arc<dyn Blob>> {
        match &self.place {
            RunLocation::Temporary { blob, .. } => Ok(blob),
            RunLocation::Stored { folder, file, blob, .. } => {
                let open = || folder.open(file).map_err(|error| self.unreadable(error));
                blob.get_or_init(open).as_ref().map_err(Error::clone)
            }
        }
    }

    pub fn branch(&self, at: BlockRef) -> Result<Branch> {
        Branch::parse(&self.read(at)?).ok_or_else(|| self.damaged())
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
                let branch = self.branch(at)?;
                level.extend((0..branch.len()).map(|child| (branch.fence(child).to_vec(), branch.child(child))));
            }
        }
        Ok(level)
    }

    #[cold]
    pub fn damaged(&self) -> Error {
        self.lost("is damaged")
    }

    fn unreadable(&self, error: io::Error) -> Error {
        match (error.kind(), &self.place) {
            (io::ErrorKind::NotFound, _) => self.lost("is missing"),
            (io::ErrorKind::UnexpectedEof, _) => self.lost("is cut short"),
            (_, RunLocation::Stored { folder, file, .. }) => Error::io("read", &folder.locate(file), error),
            (_, RunLocation::Temporary { .. }) => Error::io("read", "a temporary file", error),
        }
    }

    /// The error for a missing or damaged run. For a stored run it is a lost-state error, which causes a recompute.
    fn lost(&self, how: &str) -> Error {
        match &self.place {
            RunLocation::Stored { folder, file, .. } => {
                Error::StateLost(format!("the index {} {how}", folder.locate(file)))
            }
            _ => Error::Storage(format!("a temporary file {how}; check the disk that holds TMPDIR")),
        }
    }
}
