//! Collects a Pond's garbage after a commit.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use ripple_storage::{
    Snapshot,
    compact::{collect_garbage, is_collection_due},
};

use super::Shared;

/// After this many commits, a collection has so many files to list and delete that no run should wait for it. The process
/// that made them is also likely to outlive the collection. If it does not, the next one deletes the rest.
const BUSY_COMMITS: u64 = 256;

/// For each Pond, how many commits this process has made since it last collected that Pond's garbage.
#[derive(Debug, Default)]
pub(crate) struct UncollectedCommits(Mutex<HashMap<String, u64>>);

impl UncollectedCommits {
    /// Counts a commit to `pond`, and returns the count. It starts again if this commit `collects`.
    fn count(&self, pond: &str, collects: bool) -> u64 {
        let mut counts = self.0.lock();
        let count = counts.entry(pond.to_owned()).or_default();
        *count += 1;
        if collects { std::mem::take(count) } else { *count }
    }
}

impl Shared {
    /// Collects garbage if that is due after the commit from `previous` to `head`. A failure does not undo the commit, so
    /// it is only a warning.
    pub fn collect_if_due(self: &Arc<Self>, previous: &Snapshot, head: Snapshot) {
        let is_due = is_collection_due(previous, &head, self.grace).inspect_err(|error| self.warn_of_garbage(error));
        let is_due = is_due.unwrap_or(false);
        let commits = self.uncollected.count(head.folder().pond(), is_due);
        if !is_due {
            return;
        }
        let shared = self.clone();
        let collect = move || {
            _ = collect_garbage(&shared.env, &head, shared.grace).inspect_err(|error| shared.warn_of_garbage(error));
        };
        if commits < BUSY_COMMITS {
            collect();
        } else if let Err(error) = std::thread::Builder::new().name("ripple-garbage".into()).spawn(collect) {
            self.warn_of_garbage(&error);
        }
    }

    fn warn_of_garbage(&self, error: &dyn std::error::Error) {
        self.warnings.warn(&format!("the run has committed, but its Pond's garbage stays: {error}"));
    }
}
