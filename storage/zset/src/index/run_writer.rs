//! Writes a sorted run, from the leaves up to the root.
//!
//! A run is written in *sections*, which are consecutive ranges of its entries. Several threads can each write one
//! section to the same file.

use std::{
    io::{self, Write},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;

use super::{
    block::{self, BlockRef, Child, FAN_OUT, LEAF_BYTES, LeafEntry},
    filter::{self, FILTER_KEYS},
    packed::{self, PackedLeaf, PendingColumns},
    padded::{Padded, Span},
    pages::Pages,
    run::{SortedRun, Tree},
};
use crate::row::Layout;

/// A section goes to the file in pieces of this size, so that a scan reads mostly consecutive bytes.
const FLUSH_BYTES: usize = 2 << 20;
/// When a full leaf does not compress well, this many more are written without trying to compress them.
const UNCOMPRESSED_LEAVES: u32 = 64;
/// A merge of fewer entries does not pack them. Its run takes little disk, and will soon be merged again.
pub const MIN_PACKED_ENTRIES: u64 = 1 << 20;

/// Writes one sorted run to a file.
pub struct RunWriter<W> {
    /// The starting value of the blocks' checksums.
    seed: u32,
    /// The offset of the run in the file.
    start: u64,
    /// How many more bytes of leaves it writes before it starts to compress them.
    uncompressed_bytes: AtomicU64,
    /// Whether entries that are pushed one by one are [packed] where they can be.
    packs: bool,
    /// The layout whose keys go into the run's filters, if it gets any.
    keys: Option<Layout>,
    /// The file, and the offset of its end.
    out: Mutex<(W, u64)>,
}

/// A finished section. The branches above its own are written when the whole run is finished.
#[derive(Default)]
pub struct Section {
    entries: u64,
    /// Leaves that are not in the file yet.
    leaves: PendingBlocks,
    /// The branches over the leaves that are already in the file.
    branches: Vec<Child>,
    /// The filters of its keys, which are already in the file.
    filters: Vec<Child>,
}

/// Blocks that are waiting to be written. They have no checksums yet, because a checksum depends on the block's offset.
#[derive(Default)]
struct PendingBlocks {
    bytes: Vec<u8>,
    /// The fence of each block, and where the block ends in `bytes`.
    blocks: Vec<(Vec<u8>, usize)>,
}

impl PendingBlocks {
    /// Adds a block, and returns whether it was compressed.
    fn push(&mut self, fence: Vec<u8>, body: &[u8], try_compress: bool) -> bool {
        let compressed = block::pack(body, try_compress, &mut self.bytes);
        self.blocks.push((fence, self.bytes.len()));
        compressed
    }
}

impl RunWriter<Pages> {
    /// A writer of a temporary run, which is kept in memory and not compressed.
    pub fn in_memory() -> Self {
        Self::new(Pages::default(), 0, 0).compressing_after(u64::MAX)
    }
}

impl<W: Write> RunWriter<W> {
    /// A writer of a run that starts at `offset` of the file that `out` writes.
    pub fn new(out: W, seed: u32, offset: u64) -> Self {
        let (uncompressed_bytes, out) = (AtomicU64::new(0), Mutex::new((out, offset)));
        Self { seed, start: offset, uncompressed_bytes, packs: false, keys: None, out }
    }

    /// Leaves the first leaves that it writes uncompressed, up to this many `bytes`.
    pub fn compressing_after(self, bytes: u64) -> Self {
        Self { uncompressed_bytes: AtomicU64::new(bytes), ..self }
    }

    /// Gives the run filters for the keys of this layout.
    pub fn with_filters(self, keys: Option<&Layout>) -> Self {
        Self { keys: keys.cloned(), ..self }
    }

    /// Packs the entries that are pushed as bytes, if it gets enough `entries`. That halves their size, but takes time.
    pub fn packing_if_large(self, entries: u64) -> Self {
        Self { packs: entries >= MIN_PACKED_ENTRIES, ..self }
    }

    fn has_filters(&self) -> bool {
        self.keys.is_some()
    }

    /// Starts a section. Its entries must be at least `start`, and those of earlier sections must be less.
    pub fn section(&self, start: &[u8]) -> SectionWriter<'_, W> {
        let (section, leaf, previous, filter) = Default::default();
        let columns = self.packs.then(PendingColumns::default);
        SectionWriter {
            run: self,
            section,
            leaf,
            columns,
            fence: start.to_vec(),
            previous,
            uncompressed_leaves_left: 0,
            filter,
        }
    }

    /// Writes the upper branches over `sections`, which must be in order. Returns the output, and the tree unless it is
    /// empty.
    pub fn finish(self, mut sections: Vec<Section>) -> io::Result<(W, Option<Tree>)> {
        let entries = sections.iter().map(|section| section.entries).sum();
        let filters = Vec::from_iter(sections.iter_mut().flat_map(|section| section.filters.drain(..)));
        let filters = match self.has_filters() && !filters.is_empty() {
            true => self.append_block(Vec::new(), &block::write_branch(&filters))?.map(|(_, at)| at),
            false => None,
        };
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
        let bytes = end - self.start;
        Ok((out, level.first().map(|(_, root)| Tree { root: *root, height, entries, bytes, filters })))
    }

    /// Writes one uncompressed block, and returns where it is.
    fn append_block(&self, fence: Vec<u8>, body: &[u8]) -> io::Result<Option<Child>> {
        let mut block = PendingBlocks::default();
        block.push(fence, body, false);
        Ok(self.append(&mut block)?.pop())
    }

    /// Writes the pending leaves of `section`, and the branches over them.
    fn flush(&self, section: &mut Section) -> io::Result<()> {
        let leaves = self.append(&mut section.leaves)?;
        section.branches.extend(self.branches_over(&leaves)?);
        Ok(())
    }

    /// Writes one level of branches over `children`, and returns those branches.
    fn branches_over(&self, children: &[Child]) -> io::Result<Vec<Child>> {
        let mut branches = PendingBlocks::default();
        for children in children.chunks(FAN_OUT) {
            branches.push(children[0].0.clone(), &block::write_branch(children), false);
        }
        self.append(&mut branches)
    }

    /// Moves the pending blocks to the end of the file, and returns where each one is.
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
    /// All of `run` as the first section of a longer run. It must have a branch, and its files keep their numbers.
    pub fn of_written(run: &SortedRun) -> crate::Result<Self> {
        let filters = run.tree.filters.map(|at| run.branch(at)).transpose()?;
        let filters = filters.iter().flat_map(|directory| directory.children()).collect();
        Ok(Self { entries: run.entries(), branches: run.level(1, usize::MAX)?, filters, ..Self::default() })
    }

    fn is_one_leaf(&self) -> bool {
        self.branches.is_empty() && self.leaves.blocks.len() == 1
    }
}

/// Writes one section of a run. It must be given entries in strictly ascending order.
pub struct SectionWriter<'a, W> {
    run: &'a RunWriter<W>,
    section: Section,
    leaf: Padded,
    /// Holds the current leaf in place of `leaf`, until some entry cannot be packed.
    columns: Option<PendingColumns>,
    /// The fence of the current leaf: no entry in it is less, and every entry in earlier leaves is.
    fence: Vec<u8>,
    previous: Padded,
    /// How many more leaves to leave uncompressed.
    uncompressed_leaves_left: u32,
    filter: PendingFilter,
}

/// The keys that are not in a filter yet.
#[derive(Default)]
struct PendingFilter {
    first_key: Vec<u8>,
    hashes: Vec<u64>,
    /// The length of the last entry's key.
    key_len: usize,
}

impl<W: Write> SectionWriter<'_, W> {
    #[inline(always)]
    pub fn push(&mut self, entry: Span, weight: i64) -> io::Result<()> {
        debug_assert!(self.section.entries == 0 || *self.previous < *entry.bytes());
        if self.section.entries == 0 {
            self.set_first_fence(entry.bytes());
        }
        let mut shared = self.previous.span().shared_len(entry);
        if self.run.keys.is_some() && (shared < self.filter.key_len || self.section.entries == 0) {
            self.add_key(entry.bytes())?;
        }
        // The next fence is the shortest prefix of this entry that is greater than the previous entry.
        if self.columns.is_none() || !self.try_pack(entry, weight, shared + 1)? {
            if self.leaf.len() >= LEAF_BYTES {
                self.close_leaf(&entry.bytes()[..=shared])?;
            }
            shared *= usize::from(!self.leaf.is_empty());
            block::write_entry(&mut self.leaf, entry, shared, weight);
        }
        self.previous.splice(0, entry);
        self.section.entries += 1;
        Ok(())
    }

    /// Adds `entry` to a packed leaf and returns true, or else stops packing. If it starts a leaf, its first `fence_len`
    /// bytes are the fence.
    #[inline(never)]
    fn try_pack(&mut self, entry: Span, weight: i64, fence_len: usize) -> io::Result<bool> {
        if self.columns.as_ref().is_some_and(PendingColumns::is_full) {
            self.close_leaf(&entry.bytes()[..fence_len])?;
        }
        if self.columns.as_mut().is_some_and(|columns| columns.try_push(entry, weight)) {
            return Ok(true);
        } else if self.has_open_leaf() {
            self.close_leaf(&entry.bytes()[..fence_len])?;
        }
        self.columns = None;
        Ok(false)
    }

    fn has_open_leaf(&self) -> bool {
        !self.leaf.is_empty() || self.columns.as_ref().is_some_and(|columns| !columns.weights.is_empty())
    }

    /// Adds one packed leaf with the entries in `columns`. A section that takes these takes no other entries, and has no
    /// filters.
    pub fn push_columns(&mut self, columns: &[impl AsRef<[i64]>], weights: &[i64]) -> io::Result<()> {
        packed::write_leaf(&mut self.leaf, columns, weights);
        self.section.entries += weights.len() as u64;
        self.fence = packed::entry_at(columns, 0);
        self.close_leaf(&[])
    }

    /// Adds the keys in a leaf with this `body` to the filters, if the run has any. Call it for each leaf that is copied.
    pub fn add_keys_of_leaf(&mut self, body: &[u8]) -> io::Result<()> {
        let Some(layout) = &self.run.keys else { return Ok(()) };
        let malformed = || io::Error::other("a leaf in a temporary file is damaged");
        let (mut padded, mut entry) = (Padded::with_capacity(body.len()), Padded::default());
        padded.splice_exact(0, body);
        let body = padded.span();
        if PackedLeaf::is_packed(body.bytes()) {
            let mut leaf = PackedLeaf::parse(body.bytes()).ok_or_else(malformed)?;
            leaf.fields.truncate(layout.key_columns().len());
            for row in 0..leaf.len() {
                if row == 0 || leaf.fields.iter().any(|field| field.get(body, row) != field.get(body, row - 1)) {
                    leaf.read(body, row, &mut entry);
                    self.add_key(&entry)?;
                }
            }
            return Ok(());
        }
        let mut position = 0;
        while position < body.len() {
            let next = block::read_entry(body, &mut position).filter(|next| next.shared <= entry.len());
            let LeafEntry { shared, suffix, .. } = next.ok_or_else(malformed)?;
            entry.splice(shared, suffix);
            if shared == 0 || shared < self.filter.key_len {
                self.add_key(&entry)?;
            }
        }
        Ok(())
    }

    /// Adds the key of `entry`, which is new, to the pending filter.
    #[inline(never)]
    fn add_key(&mut self, entry: &[u8]) -> io::Result<()> {
        let key = self.run.keys.as_ref().map_or(entry, |layout| layout.key(entry));
        if self.filter.hashes.len() == FILTER_KEYS {
            self.close_filter()?;
        }
        if self.filter.hashes.is_empty() {
            self.filter.first_key = key.to_vec();
        }
        self.filter.hashes.push(filter::hash(key));
        self.filter.key_len = key.len();
        Ok(())
    }

    fn close_filter(&mut self) -> io::Result<()> {
        let first_key = std::mem::take(&mut self.filter.first_key);
        self.section.filters.extend(self.run.append_block(first_key, &filter::write(&self.filter.hashes))?);
        self.filter.hashes.clear();
        Ok(())
    }

    /// Replaces the section's start by a prefix of its first entry, which separates the sections just as well. The
    /// start may come from a row that has been deleted, and the bytes of that row must not stay in the file.
    #[inline(never)]
    fn set_first_fence(&mut self, first: &[u8]) {
        if let Some(differs_at) = self.fence.iter().zip(first).position(|(a, b)| a != b) {
            self.fence = first[..=differs_at].to_vec();
        }
    }

    /// Ends the current leaf, and starts one with `next_fence`.
    #[inline(never)]
    fn close_leaf(&mut self, next_fence: &[u8]) -> io::Result<()> {
        let fence = std::mem::replace(&mut self.fence, next_fence.to_vec());
        let mut leaf = std::mem::take(&mut self.leaf);
        self.columns.iter_mut().for_each(|columns| columns.drain_into(&mut leaf));
        self.push_leaf(fence, &leaf)?;
        self.leaf = leaf;
        self.leaf.clear();
        Ok(())
    }

    /// Adds a whole leaf. Its entries are not counted, so a caller that copies leaves must count them itself.
    pub fn push_leaf(&mut self, fence: Vec<u8>, body: &[u8]) -> io::Result<()> {
        let take = |left: u64| left.checked_sub(body.len() as u64);
        let may_compress = self.run.uncompressed_bytes.fetch_update(Relaxed, Relaxed, take).is_err();
        let compressed = self.section.leaves.push(fence, body, may_compress && self.uncompressed_leaves_left == 0);
        let failed = may_compress && !compressed && (body.len() >= LEAF_BYTES || PackedLeaf::is_packed(body));
        self.uncompressed_leaves_left =
            self.uncompressed_leaves_left.checked_sub(1).unwrap_or(if failed { UNCOMPRESSED_LEAVES } else { 0 });
        if self.section.leaves.bytes.len() >= FLUSH_BYTES { self.run.flush(&mut self.section) } else { Ok(()) }
    }

    pub fn finish(mut self) -> io::Result<Section> {
        if self.has_open_leaf() {
            self.close_leaf(&[])?;
        }
        if !self.filter.hashes.is_empty() {
            self.close_filter()?;
        }
        // A run of one leaf needs no branch. Only `RunWriter::finish` knows whether there are other leaves.
        if !self.section.is_one_leaf() {
            self.run.flush(&mut self.section)?;
            self.section.leaves = PendingBlocks::default();
        }
        Ok(self.section)
    }
}
