//! Writing a run, from the leaves up. Several threads can each write a stretch of its entries into the one file.

use std::io::{self, Write};

use parking_lot::Mutex;

use super::{
    block::{self, BlockRef, Child, FAN_OUT, LEAF_BYTES},
    padded::{Padded, Span},
    pages::Pages,
    run::Tree,
};

/// A stretch goes to the file in pieces of this size, so that scanning it mostly reads straight on.
const EXTENT_BYTES: usize = 2 << 20;
/// After a full leaf fails to compress, this many are written without trying.
const COMPRESSION_PAUSE: u32 = 64;

/// One run on its way into a file.
pub struct RunWriter<W> {
    seed: u32,
    start: u64,
    compresses: bool,
    /// The file, and the offset of its end.
    out: Mutex<(W, u64)>,
}

/// Neighbouring entries of a run, written but for the upper branches.
#[derive(Default)]
pub struct Stretch {
    entries: u64,
    /// Leaves that are not in the file yet.
    leaves: Extent,
    /// The branches over those that are.
    branches: Vec<Child>,
}

/// Blocks that lack their checksums, since those depend on where they land.
#[derive(Default)]
struct Extent {
    bytes: Vec<u8>,
    /// The fence and the end of each.
    blocks: Vec<(Vec<u8>, usize)>,
}

impl Extent {
    /// Returns whether the block was compressed.
    fn push(&mut self, fence: Vec<u8>, body: &[u8], try_compress: bool) -> bool {
        let compressed = block::pack(body, try_compress, &mut self.bytes);
        self.blocks.push((fence, self.bytes.len()));
        compressed
    }
}

impl RunWriter<Pages> {
    /// A run that lives only as long as this process.
    pub fn in_memory() -> Self {
        Self { compresses: false, ..Self::new(Pages::default(), 0, 0) }
    }
}

impl<W: Write> RunWriter<W> {
    /// A run that starts at `offset` of the file that `out` writes.
    pub fn new(out: W, seed: u32, offset: u64) -> Self {
        Self { seed, start: offset, compresses: true, out: Mutex::new((out, offset)) }
    }

    /// Starts a stretch. Its entries are at least `start`, and those of earlier stretches are less.
    pub fn stretch(&self, start: &[u8]) -> StretchWriter<'_, W> {
        let (stretch, leaf, previous) = Default::default();
        StretchWriter { run: self, stretch, leaf, fence: start.to_vec(), previous, pause: 0 }
    }

    /// The output, with the tree over `stretches` unless they are empty. They come in order.
    pub fn finish(self, mut stretches: Vec<Stretch>) -> io::Result<(W, Option<Tree>)> {
        let entries = stretches.iter().map(|stretch| stretch.entries).sum();
        let mut level = Vec::new();
        let mut height = 1;
        match &mut stretches[..] {
            [only] if only.is_one_leaf() => (level, height) = (self.append(&mut only.leaves)?, 0),
            stretches => {
                for stretch in stretches {
                    self.flush(stretch)?;
                    level.append(&mut stretch.branches);
                }
            }
        }
        while level.len() > 1 {
            level = self.branches_over(&level)?;
            height += 1;
        }
        let (out, end) = self.out.into_inner();
        Ok((out, level.first().map(|(_, root)| Tree { root: *root, height, entries, bytes: end - self.start })))
    }

    fn flush(&self, stretch: &mut Stretch) -> io::Result<()> {
        let leaves = self.append(&mut stretch.leaves)?;
        stretch.branches.extend(self.branches_over(&leaves)?);
        Ok(())
    }

    fn branches_over(&self, children: &[Child]) -> io::Result<Vec<Child>> {
        let mut branches = Extent::default();
        for children in children.chunks(FAN_OUT) {
            branches.push(children[0].0.clone(), &block::write_branch(children), false);
        }
        self.append(&mut branches)
    }

    /// Moves the blocks of `extent` to the end of the file.
    fn append(&self, extent: &mut Extent) -> io::Result<Vec<Child>> {
        let (out, offset) = &mut *self.out.lock();
        let mut children = Vec::with_capacity(extent.blocks.len());
        let mut start = 0;
        for (fence, end) in extent.blocks.drain(..) {
            let len = u32::try_from(end - start).map_err(|_| io::Error::other("a row is larger than 4 GiB"))?;
            block::seal(&mut extent.bytes[start..end], self.seed, *offset);
            children.push((fence, BlockRef(*offset, len)));
            (start, *offset) = (end, *offset + u64::from(len));
        }
        out.write_all(&extent.bytes)?;
        extent.bytes.clear();
        Ok(children)
    }
}

impl Stretch {
    fn is_one_leaf(&self) -> bool {
        self.branches.is_empty() && self.leaves.blocks.len() == 1
    }
}

/// Takes entries in strictly ascending order.
pub struct StretchWriter<'a, W> {
    run: &'a RunWriter<W>,
    stretch: Stretch,
    leaf: Padded,
    fence: Vec<u8>,
    previous: Padded,
    /// How many more leaves to leave uncompressed.
    pause: u32,
}

impl<W: Write> StretchWriter<'_, W> {
    #[inline(always)]
    pub fn push(&mut self, entry: Span, weight: i64) -> io::Result<()> {
        debug_assert!(self.stretch.entries == 0 || *self.previous < *entry.bytes());
        if self.stretch.entries == 0 {
            self.set_first_fence(entry.bytes());
        }
        let mut shared = self.previous.span().shared_len(entry);
        if self.leaf.len() >= LEAF_BYTES {
            // The shortest string that is above this leaf and not above the next.
            self.close_leaf(&entry.bytes()[..=shared])?;
            shared = 0;
        }
        block::write_entry(&mut self.leaf, entry, shared, weight);
        self.previous.splice(0, entry);
        self.stretch.entries += 1;
        Ok(())
    }

    /// The stretch's start may be taken from a row that has been removed, which must not live on in a fence. The
    /// shortest prefix of the first entry that is not below the start separates the stretches just as well.
    #[inline(never)]
    fn set_first_fence(&mut self, first: &[u8]) {
        if let Some(differs_at) = self.fence.iter().zip(first).position(|(a, b)| a != b) {
            self.fence = first[..=differs_at].to_vec();
        }
    }

    #[inline(never)]
    fn close_leaf(&mut self, next_fence: &[u8]) -> io::Result<()> {
        let fence = std::mem::replace(&mut self.fence, next_fence.to_vec());
        let leaf = std::mem::take(&mut self.leaf);
        self.push_leaf(fence, &leaf)?;
        self.leaf = leaf;
        self.leaf.clear();
        Ok(())
    }

    /// Adds a whole leaf. A stretch takes either leaves or entries, and counts only the latter.
    pub fn push_leaf(&mut self, fence: Vec<u8>, body: &[u8]) -> io::Result<()> {
        let compressed = self.stretch.leaves.push(fence, body, self.run.compresses && self.pause == 0);
        let failed = !compressed && body.len() >= LEAF_BYTES;
        self.pause = self.pause.checked_sub(1).unwrap_or(if failed { COMPRESSION_PAUSE } else { 0 });
        if self.stretch.leaves.bytes.len() >= EXTENT_BYTES { self.run.flush(&mut self.stretch) } else { Ok(()) }
    }

    pub fn finish(mut self) -> io::Result<Stretch> {
        if !self.leaf.is_empty() {
            self.close_leaf(&[])?;
        }
        // A run of one leaf needs no branch, and only the end shows whether this is one.
        if !self.stretch.is_one_leaf() {
            self.run.flush(&mut self.stretch)?;
            self.stretch.leaves = Extent::default();
        }
        Ok(self.stretch)
    }
}
