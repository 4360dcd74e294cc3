//! Runs blocking work as futures. The work runs on the engine's own threads, so it needs no async runtime and never
//! blocks the caller's.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Condvar, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use futures::channel::oneshot;
use ripple_storage::STACK_BYTES;

use crate::{Error, ErrorKind, Result};

/// How long an idle thread waits for more work. Threads are reused because their large stacks are slow to set up.
const KEEP_ALIVE: Duration = Duration::from_secs(2);

type Job = Box<dyn FnOnce() + Send>;

/// The threads of one process that wait for work.
///
/// Its locks are the standard library's. Those of `parking_lot` list their waiting threads in a global table, and in the
/// child of a `fork` that table would point at threads that are gone.
#[derive(Default)]
struct Pool {
    process: u32,
    idle: Mutex<IdleThreads>,
    /// Wakes an idle thread when a job is handed to it.
    job_queued: Condvar,
    /// The pool that takes this one's place in the child of a `fork`.
    after_fork: OnceLock<Box<Pool>>,
}

/// The number of idle threads, and the jobs handed to them. There are never more jobs than threads.
#[derive(Default)]
struct IdleThreads {
    threads: usize,
    jobs: VecDeque<Job>,
}

/// The pool of this process.
fn pool() -> &'static Pool {
    static FIRST: OnceLock<Box<Pool>> = OnceLock::new();
    let process = std::process::id();
    let new = || Box::new(Pool { process, ..Pool::default() });
    let mut pool = FIRST.get_or_init(new);
    while pool.process != process {
        pool = pool.after_fork.get_or_init(new);
    }
    pool
}

/// Starts `work` at once, in the current `tracing` span. One job may wait for another, so a job never waits for a free
/// thread: that could deadlock.
pub fn detach(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let span = tracing::Span::current();
    let job: Job = Box::new(move || span.in_scope(work));
    {
        let pool = pool();
        let mut idle = pool.idle.lock().unwrap_or_else(PoisonError::into_inner);
        if idle.jobs.len() < idle.threads {
            idle.jobs.push_back(job);
            pool.job_queued.notify_one();
            return Ok(());
        }
    }
    let thread = std::thread::Builder::new().name("ripple".into()).stack_size(STACK_BYTES);
    let refused =
        |error| Error::new(ErrorKind::Limit, format!("cannot start a thread: {error}; run fewer jobs at once"));
    let serve = move || std::iter::once(job).chain(std::iter::from_fn(next_job)).for_each(|job| job());
    thread.spawn(serve).map(drop).map_err(refused)
}

/// Waits for another job. Returns `None` after [`KEEP_ALIVE`], and the thread then ends.
fn next_job() -> Option<Job> {
    let pool = pool();
    let mut idle = pool.idle.lock().unwrap_or_else(PoisonError::into_inner);
    idle.threads += 1;
    let woken = pool.job_queued.wait_timeout_while(idle, KEEP_ALIVE, |idle| idle.jobs.is_empty());
    let (mut idle, _) = woken.unwrap_or_else(PoisonError::into_inner);
    idle.threads -= 1;
    idle.jobs.pop_front()
}

/// Calls `work`, and turns a panic into an error.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(Error::panicked(&*payload)))
}

/// Runs `work` on one of the engine's threads. Once polled, it runs to the end even if the future is dropped.
///
/// # Errors
/// If `work` fails or panics, or no thread can be started.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (sender, receiver) = oneshot::channel();
    detach(move || drop(sender.send(catch_panic(work))))?;
    receiver.await.unwrap_or_else(|_| Err(Error::panicked(&"a thread ended early")))
}

/// Implements `IntoFuture` for a type that collects a call's options. Awaiting it calls its `run` method, or the method
/// that is named.
macro_rules! awaitable {
    ($call:ty => $output:ty) => {
        awaitable!($call => $output, run);
    };
    ($call:ty => $output:ty, $method:ident) => {
        impl std::future::IntoFuture for $call {
            type Output = $crate::Result<$output>;
            type IntoFuture = futures::future::BoxFuture<'static, Self::Output>;

            fn into_future(self) -> Self::IntoFuture {
                Box::pin(self.$method())
            }
        }
    };
}
pub(crate) use awaitable;

/// Blocking use of the engine, for programs with no async runtime.
///
/// ```
/// use ripple_engine::{Catchment, Wait};
/// # let folder = tempfile::tempdir().unwrap();
///
/// let catchment = Catchment::open(&folder).wait()?;
/// let rows = catchment.query("SELECT 6 * 7 AS answer").wait()?.collect().wait()?;
/// assert_eq!(rows[0].num_rows(), 1);
/// # Ok::<(), ripple_engine::Error>(())
/// ```
pub trait Wait: IntoFuture + Sized {
    /// Blocks this thread until the call is done. In async code, use `.await` instead.
    fn wait(self) -> Self::Output {
        pollster::block_on(self.into_future())
    }
}

impl<T: IntoFuture> Wait for T {}
