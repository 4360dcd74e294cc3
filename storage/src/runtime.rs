//! Threads for the asynchronous work that Ripple starts itself.

use tokio::{runtime::Handle, task::JoinHandle};

use crate::{Error, Result, STACK_BYTES};

/// A tokio runtime that may be dropped inside another runtime, where tokio's own type would panic.
#[derive(Debug)]
pub struct Runtime {
    handle: Handle,
    /// This is `None` only during `drop`.
    threads: Option<tokio::runtime::Runtime>,
}

impl Runtime {
    /// Starts `threads` threads called `name`.
    pub fn start(name: &str, threads: usize) -> Result<Self> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(threads).thread_name(name).thread_stack_size(STACK_BYTES).enable_all();
        let refused = |error| Error::Limit(format!("cannot start threads: {error}; ask for fewer"));
        let threads = builder.build().map_err(refused)?;
        Ok(Self { handle: threads.handle().clone(), threads: Some(threads) })
    }

    /// Starts `work`. It runs until it ends or the runtime is dropped.
    pub fn spawn<F: Future<Output: Send> + Send + 'static>(&self, work: F) -> JoinHandle<F::Output> {
        self.handle.spawn(work)
    }

    /// Makes `tokio::spawn` on this thread use this runtime, until the guard is dropped.
    pub(crate) fn enter(&self) -> tokio::runtime::EnterGuard<'_> {
        self.handle.enter()
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        // A plain drop would block, and panic inside the caller's runtime.
        self.threads.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}
