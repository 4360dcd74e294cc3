//! Lets a run's work stop early.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::{Error, Result};

/// Whether a run has been aborted. Its clones share the answer.
#[derive(Debug, Clone, Default)]
pub(crate) struct Abort(Arc<AtomicBool>);

impl Abort {
    pub fn set(&self) {
        self.0.store(true, Relaxed);
    }

    /// Fails once it is set. Long work calls this for each batch.
    pub fn check(&self) -> Result<()> {
        if self.0.load(Relaxed) { Err(Error::build("this run has been aborted; begin another")) } else { Ok(()) }
    }
}
