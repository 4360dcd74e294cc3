//! Fetching ahead from a store that is far away, where a cursor would wait for one block after another.

use super::{ZSet, block::BlockRef, run::Run};
use crate::Result;

/// With more keys than this a cursor reads nearly every block, in order, and the store's own reading ahead does as well.
const MAX_KEYS: usize = 1 << 15;
/// This much of a key nearly always tells its block.
const KEY_BYTES: usize = 256;

impl ZSet {
    /// Fetches, many at a time, the blocks that seeks to the keys of `change` will read first. `key_of` cuts an entry's
    /// key. It does nothing unless the store is remote.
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

/// Follows all of the ascending `keys` down together, a level at a time.
fn prefetch_paths(run: &Run, keys: &[Vec<u8>]) -> Result<()> {
    let mut level: Vec<(BlockRef, &[Vec<u8>])> = vec![(run.tree.root, keys)];
    for _ in 0..run.tree.height {
        for (at, keys) in std::mem::take(&mut level) {
            let branch = run.branch(at)?;
            let under_one_child = keys.chunk_by(|a, b| branch.find(a) == branch.find(b));
            level.extend(under_one_child.map(|keys| (branch.child(branch.find(&keys[0])), keys)));
        }
        run.prefetch(level.iter().map(|(at, _)| *at))?;
    }
    Ok(())
}
