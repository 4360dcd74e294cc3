//! Remarks about how files were read. The rows are right with or without them.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, PoisonError},
};

use crate::observer::SharedObserver;

/// Passes each remark on once, however many times a file is read.
#[derive(Debug, Clone)]
pub struct Notices {
    observer: SharedObserver,
    sent: Arc<Mutex<HashSet<String>>>,
}

impl Notices {
    pub fn new(observer: SharedObserver) -> Self {
        Self { observer, sent: Arc::default() }
    }

    /// Shows `notice` as a warning, unless it has been shown before.
    pub fn add(&self, notice: String) {
        if self.sent.lock().unwrap_or_else(PoisonError::into_inner).insert(notice.clone()) {
            self.observer.warn(&notice);
        }
    }
}
