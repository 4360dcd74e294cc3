//! Keeps index blocks in memory, checked and uncompressed, for a process that runs many times.

use bytes::Bytes;
use quick_cache::{Weighter, sync::Cache};

/// The cache takes this fraction of the memory limit.
const LIMIT_DIVISOR: usize = 16;
/// About how much memory the cache needs for a block, besides the block's bytes.
const OVERHEAD_BYTES: u64 = 128;
/// The number of blocks that the cache expects at first. It grows as needed.
const EXPECTED_BLOCKS: usize = 4096;

/// The hash of a file's full path, and the offset of a block in that file. A file never changes once it is written.
pub type BlockKey = (u128, u64);

/// Blocks of any number of files. Those that are seldom used are dropped first.
#[derive(Debug)]
pub struct BlockCache(Cache<BlockKey, Bytes, BySize>);

#[derive(Debug, Clone)]
struct BySize;

impl Weighter<BlockKey, Bytes> for BySize {
    fn weight(&self, _: &BlockKey, block: &Bytes) -> u64 {
        block.len() as u64 + OVERHEAD_BYTES
    }
}

impl BlockCache {
    /// An empty cache for a process with this `memory_limit`.
    pub fn within(memory_limit: usize) -> Self {
        Self(Cache::with_weighter(EXPECTED_BLOCKS, (memory_limit / LIMIT_DIVISOR) as u64, BySize))
    }

    /// The block at `key`. If it is not in the cache, `read` gives it.
    pub fn get_or_read<E>(&self, key: BlockKey, read: impl FnOnce() -> Result<Bytes, E>) -> Result<Bytes, E> {
        self.0.get(&key).map_or_else(|| read().inspect(|block| self.0.insert(key, block.clone())), Ok)
    }

    pub fn clear(&self) {
        self.0.clear();
    }
}
