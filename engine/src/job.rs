//! Runs blocking work as futures. The work runs on the engine's own threads, so it needs no async runtime and never
//! blocks the caller's.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use futures::channel::oneshot;
use parking_lot::{Condvar, Mutex};
use ripple_storage::STACK_BYTES;

use crate::{Error, ErrorKind, Result};

/// How long an idle thread waits for more work. Threads are reused because their large stacks are slow to set up.
const KEEP_ALIVE: Duration = Duration::from_secs(2);

type Job = Box<dyn FnOnce() + Send>;

/// The number of idle threads, and the jobs handed to them. There are never more jobs than threads.
struct IdleThreads {
    threads: usize,
    jobs: VecDeque<Job>,
}

static IDLE: Mutex<IdleThreads> = Mutex::new(IdleThreads { threads: 0, jobs: VecDeque::new() });
/// Wakes an idle thread when a job is handed to it.
static JOB_QUEUED: Condvar = Condvar::new();

/// Starts `work` at once, in the current `tracing` span. One job may wait for another, so a job never waits for a free
/// thread: that could deadlock.
pub fn detach(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let span = tracing::Span::current();
    let job: Job = Box::new(move || span.in_scope(work));
    {
        let mut idle = IDLE.lock();
        if idle.jobs.len() < idle.threads {
            idle.jobs.push_back(job);
            JOB_QUEUED.notify_one();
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
    let mut idle = IDLE.lock();
    idle.threads += 1;
    JOB_QUEUED.wait_while_for(&mut idle, |idle| idle.jobs.is_empty(), KEEP_ALIVE);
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
