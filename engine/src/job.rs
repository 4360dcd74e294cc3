//! Blocking work as futures. It runs on threads of our own, so it needs no runtime and never stalls the caller's.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use futures::channel::oneshot;
use parking_lot::{Condvar, Mutex};
use ripple_storage::STACK_BYTES;

use crate::{Error, ErrorKind, Result};

/// How long a thread waits for more work. A stack this large is mapped and faulted in anew for every thread.
const KEEP_ALIVE: Duration = Duration::from_secs(2);

type Job = Box<dyn FnOnce() + Send>;

/// The threads that wait for work, and the jobs promised to them, of which there are never more.
struct IdleThreads {
    threads: usize,
    jobs: VecDeque<Job>,
}

static IDLE: Mutex<IdleThreads> = Mutex::new(IdleThreads { threads: 0, jobs: VecDeque::new() });
static JOB_QUEUED: Condvar = Condvar::new();

/// Starts `work` at once, in the current `tracing` span. Jobs wait for each other, so none may queue for a thread.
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

fn next_job() -> Option<Job> {
    let mut idle = IDLE.lock();
    idle.threads += 1;
    JOB_QUEUED.wait_while_for(&mut idle, |idle| idle.jobs.is_empty(), KEEP_ALIVE);
    idle.threads -= 1;
    idle.jobs.pop_front()
}

/// The result of `work`, with a panic as an error.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(Error::panicked(&*payload)))
}

/// The result of `work`, done on one of our threads. Once polled, it runs to its end even if the future is dropped.
///
/// # Errors
/// That of `work`, or if it panics or no thread can be started.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (sender, receiver) = oneshot::channel();
    detach(move || drop(sender.send(catch_panic(work))))?;
    receiver.await.unwrap_or_else(|_| Err(Error::panicked(&"a thread ended early")))
}

/// Makes a call with options awaitable. Its `run` method, or the one named, does the work.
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
