//! Fetches blocks from a remote store before they are needed. Otherwise a cursor would wait for one request after
//! another.

use super::{ZSet, block::BlockRef, run::SortedRun};
use crate::Result;

/// With more keys than this, a cursor reads nearly every block in order, and the store's own read-ahead is just as
/// fast.
const MAX_KEYS: usize = 1 << 15;
/// Keys are cut to this length, which is nearly always enough to find their block.
const KEY_BYTES: usize = 256;

impl ZSet {
    /// Fetches the blocks that seeks to the keys of `change` will need, with many requests at once. `key_of` returns an
    /// entry's key. It does nothing unless the store is remote.
    pub fn prefetch(&self, change: &Self, key_of: impl Fn(&[u8]) -> &[u8]) -> Result<()> {
        let mut remote = self.runs.iter().filter(|run| run.is_remote()).peekable();
        if remote.peek().is_none() {
            return Ok(());
        }
        let mut cursor = change.cursor();
        let mut keys = Vec::new();
        let mut key = None;
        cursor.next_key(&mut key, &key_of)?;
        while let Some(found) = &key {
            if keys.len() == MAX_KEYS {
                return Ok(());
            }
            keys.push(found[..found.len().min(KEY_BYTES)].to_vec());
            cursor.next_key(&mut key, &key_of)?;
        }
        remote.filter(|_| !keys.is_empty()).try_for_each(|run| prefetch_paths(run, &keys))
    }
}

/// Fetches the blocks on the paths from the root to `keys`, one level at a time. The keys must be in ascending order.
fn prefetch_paths(run: &SortedRun, keys: &[Vec<u8>]) -> Result<()> {
    let mut level: Vec<(BlockRef, &[Vec<u8>])> = vec![(run.tree.root, keys)];
    for _ in 0..run.tree.height {
        for (at, keys) in std::mem::take(&mut level) {
            let branch = run.branch(at)?;
            let under_one_child = keys.chunk_by(|a, b| branch.find(a) == branch.find(b));
            level.extend(under_one_child.map(|keys| (branch.child(branch.find(&keys[0])), keys)));
        }
        run.prefetch(&Vec::from_iter(level.iter().map(|(at, _)| *at)))?;
    }
    Ok(())
}
