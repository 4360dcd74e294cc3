//! What happens to the engine's objects when the process forks or exits.

use pyo3::{prelude::*, types::PyCFunction};
use ripple_engine::internal::cleanup;

use crate::{callback, error::build_error};

/// A value that only the process which made it may use.
///
/// The child of a `fork` has none of the threads behind the value, so a call would hang. And dropping a run there would
/// delete the files that the parent is about to commit.
pub struct ProcessLocal<T> {
    process: u32,
    /// This is `None` only during `drop`.
    value: Option<T>,
}

impl<T> ProcessLocal<T> {
    pub fn new(value: T) -> Self {
        Self { process: std::process::id(), value: Some(value) }
    }

    pub fn get(&self, py: Python<'_>) -> PyResult<&T> {
        let message = "this run or result belongs to the process that was forked; begin another from the Catchment";
        self.value.as_ref().filter(|_| self.process == std::process::id()).ok_or_else(|| build_error(py, message))
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.value.take());
        }
    }
}

/// Makes Python's exit stop the work that an interrupted call has left running, and delete its files.
pub fn clean_up_at_exit(py: Python<'_>) -> PyResult<()> {
    let process = std::process::id();
    let clean_up = PyCFunction::new_closure(py, None, None, move |args, _| {
        // The child of a `fork` inherits this hook, but the files are its parent's.
        if process == std::process::id() {
            args.py().detach(|| {
                callback::stop_for_exit();
                cleanup::run_pending();
            });
        }
    })?;
    py.import("atexit")?.call_method1("register", (clean_up,)).map(drop)
}
