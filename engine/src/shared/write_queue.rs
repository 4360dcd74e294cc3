//! Coordinates the writers of one Pond. Writers in this process wait in a queue, and a writer whose commit conflicts
//! with another process tries again.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::future::{Either, select};
use futures_timer::Delay;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use crate::{ErrorKind, Result, job};

/// How often a write is tried. Writers on different machines share no queue, so one can lose several times in a row.
const MAX_ATTEMPTS: u32 = 20;
/// The longest pause between two attempts.
const MAX_PAUSE_MS: u64 = 3000;
/// Longer waits are cut to this, so that adding one to the current time cannot overflow.
const MAX_WAIT: Duration = Duration::from_secs(365 * 86_400);

/// One queue of writers for each Pond. Waiting here blocks no thread, and only the first writer in a queue takes the
/// store's lock.
#[derive(Debug, Default)]
pub(crate) struct WriteQueues(Mutex<HashMap<String, Weak<Queue>>>);

/// The writers that wait for one Pond. `served` counts those that have reached the head, to show that the queue moves.
#[derive(Debug, Default)]
struct Queue {
    head: Arc<tokio::sync::Mutex<()>>,
    served: AtomicU64,
}

/// Permission for one writer to start. If it holds the head of the queue, the next writer waits until it is dropped.
#[derive(Debug)]
pub(crate) struct WritePermit {
    /// How long to wait for the writers of other processes.
    pub wait: Duration,
    _head: Option<(OwnedMutexGuard<()>, Arc<Queue>)>,
}

impl WriteQueues {
    /// Waits until the caller is first in the queue of `pond`. If the queue does not move for `wait`, the caller gets a
    /// permit anyway, and may then meet a conflict when it commits.
    pub async fn enter(&self, pond: &str, wait: Duration) -> WritePermit {
        let queue = self.queue(pond);
        let mut head = pin!(queue.head.clone().lock_owned());
        loop {
            let served = queue.served.load(Relaxed);
            // The `async` block delays creating the timer, and its thread, until we really have to wait.
            match select(head.as_mut(), pin!(async { Delay::new(wait.min(MAX_WAIT)).await })).await {
                Either::Left((head, _)) => {
                    queue.served.fetch_add(1, Relaxed);
                    return WritePermit { wait, _head: Some((head, queue)) };
                }
                Either::Right(_) if queue.served.load(Relaxed) == served => {
                    return WritePermit { wait: Duration::ZERO, _head: None };
                }
                Either::Right(_) => {}
            }
        }
    }

    /// The queue of `pond`, which is created if nobody is in it.
    fn queue(&self, pond: &str) -> Arc<Queue> {
        let mut queues = self.0.lock();
        let key = pond.to_lowercase();
        queues.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::default();
            queues.retain(|_, other| other.strong_count() > 0);
            queues.insert(key, Arc::downgrade(&queue));
            queue
        })
    }
}

/// Counts the attempts of one writer.
#[derive(Default)]
pub(crate) struct Retries(u32);

impl Retries {
    /// Returns `result` if it is final. After a conflict that may be retried, it pauses for a random time and returns
    /// `None`.
    pub async fn finish_or_pause<T>(&mut self, result: Result<T>) -> Option<Result<T>> {
        self.0 += 1;
        if self.0 == MAX_ATTEMPTS || !result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict) {
            return Some(result);
        }
        let most = MAX_PAUSE_MS.min(20 << self.0);
        // The child of a `fork` has lost the thread behind `Delay`, and would draw the same numbers as its siblings here.
        let pause = move || {
            std::thread::sleep(Duration::from_millis(rand::random_range(1..most)));
            Ok(())
        };
        _ = job::run(pause).await;
        None
    }
}
