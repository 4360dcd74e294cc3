//! Where warnings and progress go. The command line shows them; a program that links this crate gets `tracing` events.

use std::{fmt::Debug, sync::Arc};

/// Receives warnings and progress.
pub trait Observer: Debug + Send + Sync {
    /// Reports something that the user should know, though the work goes on.
    fn warn(&self, message: &str);

    /// Reports that `task` begins. `rows` is its number of rows, if that is known.
    fn start(&self, _task: &str, _rows: Option<u64>) {}
}

/// An observer that several threads can hold.
pub type SharedObserver = Arc<dyn Observer>;

/// Sends warnings to `tracing`.
#[derive(Debug)]
pub struct Traced;

impl Observer for Traced {
    fn warn(&self, message: &str) {
        tracing::warn!("{message}");
    }
}

/// Shows nothing. It is for work that repeats a run whose warnings have been shown.
#[derive(Debug)]
pub struct Silent;

impl Observer for Silent {
    fn warn(&self, _: &str) {}
}
