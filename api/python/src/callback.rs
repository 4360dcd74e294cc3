//! Calls Python from the engine's threads.
//!
//! Python kills any thread that is running its code when it shuts down, and that aborts the process if the thread is
//! ours. So the exit first waits for the calls in progress, and refuses new ones.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    time::{Duration, Instant},
};

use pyo3::prelude::*;

use crate::error::Raised;

/// How long the exit waits for the calls in progress.
const MAX_EXIT_WAIT: Duration = Duration::from_millis(500);

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static CALLS_IN_PROGRESS: AtomicUsize = AtomicUsize::new(0);

/// Any error of a fold or function.
pub type CallbackError = Box<dyn std::error::Error + Send + Sync>;

/// Runs `work` with the GIL.
pub fn call<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T, CallbackError> {
    CALLS_IN_PROGRESS.fetch_add(1, SeqCst);
    let attached = || Python::try_attach(|py| work(py).map_err(|exception| Raised::in_callback(py, exception).into()));
    let result = if is_exiting() { None } else { attached() };
    CALLS_IN_PROGRESS.fetch_sub(1, SeqCst);
    result.unwrap_or_else(|| Err("Python is exiting".into()))
}

/// Whether the exit is waiting, so that a long call should end early.
#[pyfunction]
pub fn is_exiting() -> bool {
    IS_EXITING.load(SeqCst)
}

/// Refuses new calls, and waits a moment for those in progress. The caller must not hold the GIL.
pub fn stop_for_exit() {
    IS_EXITING.store(true, SeqCst);
    let start = Instant::now();
    while CALLS_IN_PROGRESS.load(SeqCst) > 0 && start.elapsed() < MAX_EXIT_WAIT {
        std::thread::sleep(Duration::from_millis(1));
    }
}
