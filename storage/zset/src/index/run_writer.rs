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
const FLUSH_BYTES: usize = 2 << 20;
/// After a full leaf fails to compress, this many are written without trying.
const UNCOMPRESSED_LEAVES: u32 = 64;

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
pub struct Section {
    entries: u64,
    /// Leaves that are not in the file yet.
    leaves: PendingBlocks,
    /// The branches over those that are.
    branches: Vec<Child>,
}

/// Blocks that lack their checksums, since those depend on where they land.
#[derive(Default)]
struct PendingBlocks {
    bytes: Vec<u8>,
    /// The fence and the end of each.
    blocks: Vec<(Vec<u8>, usize)>,
}

impl PendingBlocks {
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
    pub fn section(&self, start: &[u8]) -> SectionWriter<'_, W> {
        let (section, leaf, previous) = Default::default();
        SectionWriter { run: self, section, leaf, fence: start.to_vec(), previous, uncompressed_leaves_left: 0 }
    }

    /// The output, with the tree over `sections` unless they are empty. They come in order.
    pub fn finish(self, mut sections: Vec<Section>) -> io::Result<(W, Option<Tree>)> {
        let entries = sections.iter().map(|section| section.entries).sum();
        let mut level = Vec::new();
        let mut height = 1;
        match &mut sections[..] {
            [only] if only.is_one_leaf() => (level, height) = (self.append(&mut only.leaves)?, 0),
            sections => {
                for section in sections {
                    self.flush(section)?;
                    level.append(&mut section.branches);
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

    fn flush(&self, section: &mut Section) -> io::Result<()> {
        let leaves = self.append(&mut section.leaves)?;
        section.branches.extend(self.branches_over(&leaves)?);
        Ok(())
    }

    fn branches_over(&self, children: &[Child]) -> io::Result<Vec<Child>> {
        let mut branches = PendingBlocks::default();
        for children in children.chunks(FAN_OUT) {
            branches.push(children[0].0.clone(), &block::write_branch(children), false);
        }
        self.append(&mut branches)
    }

    /// Moves the blocks of `extent` to the end of the file.
    fn append(&self, extent: &mut PendingBlocks) -> io::Result<Vec<Child>> {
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

impl Section {
    fn is_one_leaf(&self) -> bool {
        self.branches.is_empty() && self.leaves.blocks.len() == 1
    }
}

/// Takes entries in strictly ascending order.
pub struct SectionWriter<'a, W> {
    run: &'a RunWriter<W>,
    section: Section,
    leaf: Padded,
    fence: Vec<u8>,
    previous: Padded,
    /// How many more leaves to leave uncompressed.
    uncompressed_leaves_left: u32,
}

impl<W: Write> SectionWriter<'_, W> {
    #[inline(always)]
    pub fn push(&mut self, entry: Span, weight: i64) -> io::Result<()> {
        debug_assert!(self.section.entries == 0 || *self.previous < *entry.bytes());
        if self.section.entries == 0 {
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
        self.section.entries += 1;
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
        let compressed =
            self.section.leaves.push(fence, body, self.run.compresses && self.uncompressed_leaves_left == 0);
        let failed = !compressed && body.len() >= LEAF_BYTES;
        self.uncompressed_leaves_left =
            self.uncompressed_leaves_left.checked_sub(1).unwrap_or(if failed { UNCOMPRESSED_LEAVES } else { 0 });
        if self.section.leaves.bytes.len() >= FLUSH_BYTES { self.run.flush(&mut self.section) } else { Ok(()) }
    }

    pub fn finish(mut self) -> io::Result<Section> {
        if !self.leaf.is_empty() {
            self.close_leaf(&[])?;
        }
        // A run of one leaf needs no branch, and only the end shows whether this is one.
        if !self.section.is_one_leaf() {
            self.run.flush(&mut self.section)?;
            self.section.leaves = PendingBlocks::default();
        }
        Ok(self.section)
    }
}
