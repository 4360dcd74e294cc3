//! How the writers of one Pond get along: those of this process queue, and one that loses a race tries again.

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

use crate::{ErrorKind, Result};

/// Writers on different machines do not take turns, and each race has only one winner.
const MAX_ATTEMPTS: u32 = 20;
const MAX_PAUSE_MS: u64 = 3000;
/// As good as for ever, and still safe to add to the time.
const MAX_WAIT: Duration = Duration::from_secs(365 * 86_400);

/// A queue for each Pond. Writers wait here in order and hold no thread, so only the first meets the store's lock.
#[derive(Debug, Default)]
pub(crate) struct WriteQueues(Mutex<HashMap<String, Weak<Queue>>>);

#[derive(Debug, Default)]
struct Queue {
    head: Arc<tokio::sync::Mutex<()>>,
    served: AtomicU64,
}

/// A writer's leave to go ahead. If it is at the head of its queue, it stays there until this is dropped.
#[derive(Debug)]
pub(crate) struct WritePermit {
    /// How long to wait for the writers of other processes.
    pub wait: Duration,
    _head: Option<(OwnedMutexGuard<()>, Arc<Queue>)>,
}

impl WriteQueues {
    /// Waits for the head of the queue of `pond`, however long the queue is, unless it stands still for `wait`.
    pub async fn enter(&self, pond: &str, wait: Duration) -> WritePermit {
        let queue = self.queue(pond);
        let mut head = pin!(queue.head.clone().lock_owned());
        loop {
            let served = queue.served.load(Relaxed);
            // The timer is made, and its thread started, only if there is someone to wait for.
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

/// Counts the races that one writer has lost.
#[derive(Default)]
pub(crate) struct Retries(u32);

impl Retries {
    /// `result`, unless it is a lost race that is worth another attempt, which it first waits a random while for.
    pub async fn finish_or_pause<T>(&mut self, result: Result<T>) -> Option<Result<T>> {
        self.0 += 1;
        if self.0 == MAX_ATTEMPTS || !result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict) {
            return Some(result);
        }
        Delay::new(Duration::from_millis(rand::random_range(1..MAX_PAUSE_MS.min(20 << self.0)))).await;
        None
    }
}
