//! The sum of many changes within one run.

use ripple_storage::{Env, index::ZSet};

use crate::Result;

/// This many changes are kept as they are. A cursor over so few sorted runs is still quick.
const UNMERGED_PARTS: usize = 4;
/// A part with this many times the entries of all earlier parts is not merged with them yet.
const DOMINANT_FACTOR: u64 = 3;

/// Adds up Z-sets. It merges parts of similar size, so that a recursion of many rounds does not slow every seek.
#[derive(Debug, Clone, Default)]
pub struct RunningSum {
    parts: Vec<ZSet>,
}

impl RunningSum {
    pub fn add(&mut self, env: &Env, change: &ZSet) -> Result<()> {
        if change.is_empty() {
            return Ok(());
        }
        // The new change is merged only by the next call, since it is often the last and the largest.
        let mut last = self.parts.pop().unwrap_or_default();
        // Such a merge would copy much to save little, and the sum can grow that fast only a few times.
        let is_dominant = last.entries() > DOMINANT_FACTOR * self.parts.iter().map(ZSet::entries).sum::<u64>();
        while self.parts.len() > UNMERGED_PARTS
            && !is_dominant
            && let Some(previous) = self.parts.pop_if(|previous| previous.entries() <= 2 * last.entries())
        {
            last = previous.plus(&last).reweighed(env, |_, weight| -> Result<i64> { Ok(weight) })?;
        }
        self.parts.extend([last, change.clone()].into_iter().filter(|part| !part.is_empty()));
        Ok(())
    }

    /// The sum of all changes so far.
    pub fn total(&self) -> ZSet {
        self.parts.iter().fold(ZSet::default(), |sum, part| sum.plus(part))
    }
}
