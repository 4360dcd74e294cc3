//! Collects a Pond's garbage after a commit.

use std::{collections::HashMap, sync::Arc, thread::JoinHandle};

use parking_lot::Mutex;
use ripple_storage::{
    Snapshot,
    compact::{collect_garbage, is_collection_due},
};

use super::Shared;

/// After this many commits, a collection has so many files to list and delete that no run should wait for it. The process
/// that made them is also likely to outlive the collection. If it does not, the next one deletes the rest.
const BUSY_COMMITS: u64 = 256;

/// This process's collections, by Pond.
#[derive(Debug, Default)]
pub(crate) struct Collections(Mutex<HashMap<String, LastCollection>>);

#[derive(Debug, Default)]
struct LastCollection {
    /// How many commits this process has made since it began.
    later_commits: u64,
    /// Its thread, if it had one.
    background: Option<JoinHandle<()>>,
}

impl Shared {
    /// Collects garbage if that is due after the commit from `previous` to `head`. A failure does not undo the commit, so
    /// it is only a warning.
    pub fn collect_if_due(self: &Arc<Self>, previous: &Snapshot, head: Snapshot) {
        let is_due = is_collection_due(previous, &head, self.grace).inspect_err(|error| self.warn_of_garbage(error));
        let mut collections = self.collections.0.lock();
        let last = collections.entry(head.folder().pond().to_owned()).or_default();
        last.later_commits += 1;
        // A second collection would go through the same files as the one that is still running.
        if !is_due.unwrap_or(false) || last.background.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return;
        }
        let shared = self.clone();
        let collect = move || {
            _ = collect_garbage(&shared.env, &head, shared.grace).inspect_err(|error| shared.warn_of_garbage(error));
        };
        if std::mem::take(&mut last.later_commits) < BUSY_COMMITS {
            drop(collections);
            return collect();
        }
        match std::thread::Builder::new().name("ripple-garbage".into()).spawn(collect) {
            Ok(thread) => last.background = Some(thread),
            Err(error) => {
                // A warning calls the user's code, which may commit.
                drop(collections);
                self.warn_of_garbage(&error);
            }
        }
    }

    fn warn_of_garbage(&self, error: &dyn std::error::Error) {
        self.warnings.warn(&format!("the run has committed, but its Pond's garbage stays: {error}"));
    }
}
