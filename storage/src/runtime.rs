//! Threads for async work of our own.

use tokio::{runtime::Handle, task::JoinHandle};

use crate::{Error, Result, STACK_BYTES};

/// A tokio runtime that, unlike tokio's own, may be dropped inside another.
#[derive(Debug)]
pub struct Runtime {
    handle: Handle,
    /// `None` only while it is dropped.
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

    /// Starts `work`, which goes on until it ends or this is dropped.
    pub fn spawn<F: Future<Output: Send> + Send + 'static>(&self, work: F) -> JoinHandle<F::Output> {
        self.handle.spawn(work)
    }

    /// Makes it the runtime on which this thread's libraries spawn their tasks, until the guard is dropped.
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
