//! The encoding of a sorted run's blocks. Reading malformed bytes returns `None`, and never panics.
//!
//! - A **block** is a body, one byte that says whether the body is LZ4-compressed, and a CRC-32 of both. The CRC starts
//!   from a value that depends on the file's name and the block's offset, so a valid block in the wrong place fails
//!   too.
//! - A **leaf** body is entries in order. Each is the length it shares with the previous one; the length of the rest,
//!   with two bits for a weight of 1, -1 or other; any other weight; and the rest. Numbers are LEB128. A leaf
//!   of integers may be [packed](super::packed) instead.
//! - A **branch** body is a count, a table of (end of fence, child offset, child length), and the fences. Every entry
//!   under a child is at least its fence, and less than the next.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    padded::{Padded, Span},
    search::partition_point,
};

/// A leaf is closed once it reaches this size. A lookup has to decompress its leaf, and to scan half of it.
pub const LEAF_BYTES: usize = 2048;
/// The maximum number of children of a branch.
pub const FAN_OUT: usize = 128;

const PLAIN: u8 = 0;
const LZ4: u8 = 1;
/// The size of one child's record in a branch's table.
const SLOT_BYTES: usize = 16;
/// The flag in an entry's header for a weight other than 1 or -1. The weight then follows the header.
const OTHER_WEIGHT: usize = 2;

/// The offset and the length of a block in its file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockRef(pub u64, pub u32);

/// A block with its *fence*, which is a lower bound on its entries.
pub type Child = (Vec<u8>, BlockRef);

fn checksum(seed: u32, offset: u64, bytes: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed ^ offset as u32);
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}

/// Appends `body` as a block that is still to be [sealed](seal). Returns whether it was compressed. Compression is kept
/// only if it saves a third of the size.
pub fn pack(body: &[u8], try_compress: bool, out: &mut Vec<u8>) -> bool {
    let packed = try_compress.then(|| lz4_flex::compress_prepend_size(body));
    let packed = packed.filter(|packed| packed.len() * 3 <= body.len() * 2);
    out.extend_from_slice(packed.as_deref().unwrap_or(body));
    out.extend_from_slice(&[if packed.is_some() { LZ4 } else { PLAIN }, 0, 0, 0, 0]);
    packed.is_some()
}

/// Fills in the checksum of the block at `offset`.
pub fn seal(block: &mut [u8], seed: u32, offset: u64) {
    if let Some((covered, crc)) = block.split_last_chunk_mut() {
        *crc = checksum(seed, offset, covered);
    }
}

/// Checks the checksum of the block at `offset`, and returns its uncompressed body.
pub fn unseal(block: Bytes, seed: u32, offset: u64) -> Option<Bytes> {
    let (covered, crc) = block.split_last_chunk::<4>()?;
    let (codec, body) = (checksum(seed, offset, covered) == *crc).then_some(covered)?.split_last()?;
    match *codec {
        PLAIN => Some(block.slice(..body.len())),
        LZ4 => {
            let (size, packed) = lz4_flex::block::uncompressed_size(body).ok()?;
            // LZ4 expands data at most 255 times, so a larger size is corrupt and must not be allocated.
            (size <= packed.len() * 255).then(|| lz4_flex::decompress(packed, size).ok())?.map(Bytes::from)
        }
        _ => None,
    }
}

/// Appends `entry` to a leaf whose previous entry shares its first `shared` bytes.
#[inline(always)]
pub fn write_entry(leaf: &mut Padded, entry: Span, shared: usize, weight: i64) {
    let suffix = entry.after(shared);
    write_number(leaf, shared as u64);
    write_weighted(leaf, suffix.room(), suffix.len(), weight);
}

/// Appends the first `len` of `bytes`, after their length and weight.
#[inline(always)]
pub fn write_weighted(out: &mut Padded, bytes: &[u8], len: usize, weight: i64) {
    if weight.unsigned_abs() == 1 {
        write_number(out, (len as u64) << 2 | u64::from(weight < 0));
    } else {
        write_number(out, (len << 2 | OTHER_WEIGHT) as u64);
        write_number(out, ((weight << 1) ^ (weight >> 63)) as u64);
    }
    out.splice_start_of(out.len(), bytes, len);
}

/// An entry as a leaf holds it.
pub struct LeafEntry<'a> {
    /// How many bytes it shares with the previous entry.
    pub shared: usize,
    pub suffix: Span<'a>,
    pub weight: i64,
}

/// Reads the entry at `position` of a leaf, and moves past it.
#[inline(always)]
pub fn read_entry<'a>(leaf: Span<'a>, position: &mut usize) -> Option<LeafEntry<'a>> {
    let shared = read_number(leaf.bytes(), position)? as usize;
    read_weighted(leaf, position).map(|(suffix, weight)| LeafEntry { shared, suffix, weight })
}

/// Reads what [`write_weighted`] wrote at `position`, and moves past it.
#[inline(always)]
pub fn read_weighted<'a>(from: Span<'a>, position: &mut usize) -> Option<(Span<'a>, i64)> {
    let bytes = from.bytes();
    let mut at = *position;
    let header = read_number(bytes, &mut at)? as usize;
    let weight = match header & OTHER_WEIGHT {
        0 => 1 - 2 * (header & 1) as i64,
        _ => read_number(bytes, &mut at).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))?,
    };
    let read = from.after(at).first(header >> 2)?;
    *position = at + read.len();
    Some((read, weight))
}

#[inline(always)]
pub fn write_number(out: &mut Padded, mut value: u64) {
    while value >= 0x80 {
        out.push([value as u8 | 0x80]);
        value >>= 7;
    }
    out.push([value as u8]);
}

#[inline(always)]
pub fn read_number(bytes: &[u8], position: &mut usize) -> Option<u64> {
    let mut value = 0;
    let mut shift = 0;
    loop {
        let byte = *bytes.get(*position)?;
        *position += 1;
        value |= u64::from(byte & 0x7F).checked_shl(shift)?;
        if byte < 0x80 {
            return Some(value);
        }
        shift += 7;
    }
}

/// The body of a branch over `children`, each with its fence.
pub fn write_branch(children: &[Child]) -> Vec<u8> {
    let mut body = (children.len() as u32).to_le_bytes().to_vec();
    let mut end = 0;
    for (fence, BlockRef(offset, len)) in children {
        end += fence.len() as u32;
        body.extend(end.to_le_bytes().into_iter().chain(offset.to_le_bytes()).chain(len.to_le_bytes()));
    }
    body.extend(children.iter().flat_map(|(fence, _)| fence));
    body
}

/// A branch whose table has been checked, so that reading it cannot fail.
#[derive(Debug, Clone)]
pub struct Branch {
    table: Bytes,
    fences: Bytes,
}

impl Branch {
    pub fn parse(body: &Bytes) -> Option<Self> {
        let table_end = (u32::from_le_bytes(*body.first_chunk()?) as usize).checked_mul(SLOT_BYTES)?.checked_add(4)?;
        body.get(SLOT_BYTES..table_end)?;
        let branch = Self { table: body.slice(4..table_end), fences: body.slice(table_end..) };
        let ends = (0..branch.len()).map(|child| branch.fence_end(child));
        ends.chain([branch.fences.len()]).is_sorted().then_some(branch)
    }

    pub fn len(&self) -> usize {
        self.table.len() / SLOT_BYTES
    }

    fn field<const N: usize>(&self, child: usize, at: usize) -> [u8; N] {
        let mut bytes = [0; N];
        bytes.copy_from_slice(&self.table[child * SLOT_BYTES + at..][..N]);
        bytes
    }

    fn fence_end(&self, child: usize) -> usize {
        u32::from_le_bytes(self.field(child, 0)) as usize
    }

    /// The lower bound on the entries under `child`.
    pub fn fence(&self, child: usize) -> &[u8] {
        &self.fences[child.checked_sub(1).map_or(0, |previous| self.fence_end(previous))..self.fence_end(child)]
    }

    pub fn child(&self, child: usize) -> BlockRef {
        BlockRef(u64::from_le_bytes(self.field(child, 4)), u32::from_le_bytes(self.field(child, 12)))
    }

    /// Each child with its fence.
    pub fn children(&self) -> impl Iterator<Item = Child> {
        (0..self.len()).map(|child| (self.fence(child).to_vec(), self.child(child)))
    }

    /// The child under which `target` would be.
    pub fn find(&self, target: &[u8]) -> usize {
        partition_point(1..self.len(), |child| self.fence(child) <= target) - 1
    }
}
