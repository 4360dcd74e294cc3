//! One sorted run: a B-tree written once, from the leaves up.

use std::{
    io::{self, Write},
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::block::{self, BlockRef, FAN_OUT, LEAF_BYTES};
use crate::{
    Env, Error, Reservation, Result,
    row::Entries,
    store::{Blob, Folder},
};

/// A run remembers one entry in this many, to be split by.
const SAMPLE_EVERY: u64 = 1024;
/// After a leaf fails to compress, this many are written without trying.
const COMPRESSION_PAUSE: u32 = 64;

/// What it takes to read a run from its bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tree {
    pub root: BlockRef,
    /// The number of levels of branches.
    pub height: u8,
    pub entries: u64,
    pub bytes: u64,
}

#[derive(Debug)]
pub struct Run {
    pub tree: Tree,
    pub place: Place,
    pub samples: Entries,
}

#[derive(Debug)]
pub enum Place {
    Memory {
        bytes: Bytes,
        _reserved: Option<Reservation>,
    },
    Spilled {
        file: Arc<dyn Blob>,
        start: u64,
    },
    /// Opened when first read, so that an index that is not consulted costs nothing.
    Stored {
        env: Env,
        folder: Folder,
        file: String,
        blob: OnceLock<Result<Arc<dyn Blob>>>,
    },
}

/// Ties a stored block's checksum to its file.
pub fn seed_of(file: &str) -> u32 {
    crc32fast::hash(file.as_bytes())
}

impl Run {
    pub fn entries(&self) -> u64 {
        self.tree.entries
    }

    pub fn bytes(&self) -> u64 {
        self.tree.bytes
    }

    pub fn samples(&self) -> impl Iterator<Item = &[u8]> {
        self.samples.iter().map(|(entry, _)| entry)
    }

    /// The checked body of a block.
    pub fn read(&self, BlockRef(offset, len): BlockRef) -> Result<Bytes> {
        let (block, seed) = match &self.place {
            Place::Memory { bytes, .. } => (bytes.slice(offset as usize..offset as usize + len as usize), 0),
            Place::Spilled { file, start } => {
                (file.read(start + offset, len as usize).map_err(|e| Error::io("read", "a temporary file", e))?, 0)
            }
            Place::Stored { env, folder, file, blob } => {
                let failed = |error: io::Error| match error.kind() {
                    io::ErrorKind::NotFound => self.lost("is missing"),
                    io::ErrorKind::UnexpectedEof => self.lost("is cut short"),
                    _ => Error::io("read", &folder.locate(file), error),
                };
                let blob = blob.get_or_init(|| folder.open(file).map_err(failed)).as_ref().map_err(Error::clone)?;
                env.count_read(len as usize);
                (blob.read(offset, len as usize).map_err(failed)?, seed_of(file))
            }
        };
        block::unseal(block, seed, offset).ok_or_else(|| self.damaged())
    }

    #[cold]
    pub fn damaged(&self) -> Error {
        self.lost("is damaged")
    }

    fn lost(&self, how: &str) -> Error {
        match &self.place {
            Place::Stored { folder, file, .. } => Error::StateLost(format!("the index {} {how}", folder.locate(file))),
            _ => Error::Storage(format!("a temporary file {how}; check the disk that holds TMPDIR")),
        }
    }
}

/// Writes entries, given in strictly ascending order, as a run.
pub struct RunWriter<W> {
    out: W,
    seed: u32,
    start: u64,
    offset: u64,
    /// How many more leaves to leave uncompressed; `None` for all.
    pause: Option<u32>,
    leaf: Vec<u8>,
    fence: Vec<u8>,
    previous: Vec<u8>,
    /// The children of the open branch at each level.
    levels: Vec<Vec<(Vec<u8>, BlockRef)>>,
    entries: u64,
    samples: Entries,
}

impl RunWriter<Vec<u8>> {
    /// A run that lives only as long as this process.
    pub fn in_memory(capacity: usize) -> Self {
        Self { pause: None, ..Self::new(Vec::with_capacity(capacity), 0, 0) }
    }
}

impl<W: Write> RunWriter<W> {
    /// A run that starts at `offset` of the file that `out` writes.
    pub fn new(out: W, seed: u32, offset: u64) -> Self {
        let (leaf, fence, previous, levels, samples) = Default::default();
        Self { out, seed, start: offset, offset, pause: Some(0), leaf, fence, previous, levels, entries: 0, samples }
    }

    #[inline]
    pub fn push(&mut self, entry: &[u8], weight: i64) -> io::Result<()> {
        debug_assert!(self.entries == 0 || *self.previous < *entry);
        let shared = block::shared_len(&self.previous, entry);
        if self.leaf.is_empty() {
            // The shortest string that is above the previous leaf and not above this one.
            self.fence = entry[..entry.len().min(shared + 1)].to_vec();
            block::write_entry(&mut self.leaf, entry, 0, weight);
        } else {
            block::write_entry(&mut self.leaf, entry, shared, weight);
        }
        self.previous.clear();
        self.previous.extend_from_slice(entry);
        self.entries += 1;
        if self.entries.is_multiple_of(SAMPLE_EVERY) && self.pause.is_none() {
            self.samples.push(entry, 1);
        }
        if self.leaf.len() >= LEAF_BYTES { self.close_leaf() } else { Ok(()) }
    }

    /// The bytes written so far.
    pub fn bytes(&self) -> u64 {
        self.offset - self.start
    }

    fn close_leaf(&mut self) -> io::Result<()> {
        let mut leaf = std::mem::take(&mut self.leaf);
        let compressed = block::seal(&mut leaf, self.pause == Some(0), self.seed, self.offset);
        self.pause =
            self.pause.map(|left| left.checked_sub(1).unwrap_or(if compressed { 0 } else { COMPRESSION_PAUSE }));
        let fence = std::mem::take(&mut self.fence);
        self.write_child(0, fence, &leaf)?;
        leaf.clear();
        self.leaf = leaf;
        Ok(())
    }

    fn close_branch(&mut self, level: usize) -> io::Result<()> {
        let mut children = std::mem::take(&mut self.levels[level]);
        let mut branch = block::write_branch(&children);
        block::seal(&mut branch, false, self.seed, self.offset);
        self.write_child(level + 1, children.swap_remove(0).0, &branch)
    }

    fn write_child(&mut self, level: usize, fence: Vec<u8>, block: &[u8]) -> io::Result<()> {
        let len = u32::try_from(block.len()).map_err(|_| io::Error::other("a row is larger than 4 GiB"))?;
        self.out.write_all(block)?;
        if level == self.levels.len() {
            self.levels.push(Vec::new());
        }
        self.levels[level].push((fence, BlockRef(self.offset, len)));
        self.offset += u64::from(len);
        if self.levels[level].len() == FAN_OUT { self.close_branch(level) } else { Ok(()) }
    }

    /// The output, with the run's tree and samples unless it is empty.
    pub fn finish(mut self) -> io::Result<(W, Option<(Tree, Entries)>)> {
        if !self.leaf.is_empty() {
            self.close_leaf()?;
        }
        let mut level = 0;
        while let Some(children) = self.levels.get(level) {
            if let ([(_, root)], true) = (&children[..], level + 1 == self.levels.len()) {
                let tree = Tree { root: *root, height: level as u8, entries: self.entries, bytes: self.bytes() };
                return Ok((self.out, Some((tree, self.samples))));
            }
            if !children.is_empty() {
                self.close_branch(level)?;
            }
            level += 1;
        }
        Ok((self.out, None))
    }
}
