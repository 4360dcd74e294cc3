//! Waits for the engine without the GIL, and without missing Ctrl-C.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::error::to_python;

/// How often Python gets to run its signal handlers.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// Warnings from the engine's threads, which the next call to end raises on its own thread.
static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Wakes the thread that waits for a future.
struct Wakeup {
    thread: Thread,
    /// Waits can nest on one thread, and the inner one may take the `unpark` that was meant for the outer.
    is_due: AtomicBool,
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.is_due.store(true, SeqCst);
        self.thread.unpark();
    }
}

/// Runs `work` to its end on this thread. If a signal handler raises, as on Ctrl-C, `work` is dropped.
pub fn wait<T: Send>(py: Python<'_>, work: impl IntoFuture<Output = ripple_engine::Result<T>> + Send) -> PyResult<T> {
    let outcome = py.detach(|| {
        let wakeup = Arc::new(Wakeup { thread: thread::current(), is_due: AtomicBool::new(false) });
        let waker = Waker::from(wakeup.clone());
        let mut work = pin!(work.into_future());
        let mut checked = Instant::now();
        loop {
            if let Poll::Ready(result) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Ok::<_, PyErr>(result);
            }
            if !wakeup.is_due.swap(false, SeqCst) {
                thread::park_timeout(SIGNAL_INTERVAL);
            }
            if checked.elapsed() >= SIGNAL_INTERVAL {
                Python::attach(|py| py.check_signals())?;
                checked = Instant::now();
            }
        }
    })?;
    let warnings = std::mem::take(&mut *WARNINGS.lock());
    for warning in warnings {
        py.import("ripple_engine.errors")?.call_method1("warn", (warning,))?;
    }
    outcome.map_err(|error| to_python(py, &error))
}

/// Keeps `message` for Python's `warnings`. Any thread may call it.
pub fn warn(message: &str) {
    WARNINGS.lock().push(message.to_owned());
}
