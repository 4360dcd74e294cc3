//! Clean-up that also happens when the process ends before its threads do.
//!
//! Worker threads cannot be interrupted, so after Ctrl-C their destructors would never run. A program therefore calls
//! [`stop_writes`] when it gets a signal, and [`run_pending`] before it exits.

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;

/// A clean-up action. It is locked while it runs, so that the process does not exit while another thread is running it.
type Action = Arc<Mutex<Option<Box<dyn FnOnce() + Send>>>>;

/// The actions of all [`Cleanup`]s that exist, by ID.
static PENDING: Mutex<BTreeMap<u64, Action>> = Mutex::new(BTreeMap::new());
static NEXT_ID: AtomicU64 = AtomicU64::new(0);
static WRITES_ARE_STOPPED: AtomicBool = AtomicBool::new(false);

/// An action that runs once: when this is dropped, or in [`run_pending`].
#[derive(Debug)]
pub(crate) struct Cleanup {
    id: u64,
}

impl Cleanup {
    pub fn new(action: impl FnOnce() + Send + 'static) -> Self {
        let id = NEXT_ID.fetch_add(1, SeqCst);
        PENDING.lock().insert(id, Arc::new(Mutex::new(Some(Box::new(action)))));
        Self { id }
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        let action = PENDING.lock().get(&self.id).cloned();
        action.iter().for_each(run);
        PENDING.lock().remove(&self.id);
    }
}

fn run(action: &Action) {
    let mut action = action.lock();
    if let Some(action) = action.take() {
        action();
    }
}

/// Makes every later attempt to create a file or to commit fail, so that nothing appears after the clean-up.
pub fn stop_writes() {
    WRITES_ARE_STOPPED.store(true, SeqCst);
}

/// Fails once [`stop_writes`] has been called.
pub(crate) fn check_writes_allowed() -> io::Result<()> {
    if WRITES_ARE_STOPPED.load(SeqCst) { Err(io::Error::other("the process is stopping")) } else { Ok(()) }
}

/// Removes all temporary files of the process, and the files of its runs that have not committed.
pub fn run_pending() {
    let actions: Vec<Action> = PENDING.lock().values().cloned().collect();
    // Each action gets a thread, so that a store that does not answer cannot delay the other actions.
    std::thread::scope(|scope| {
        for action in &actions {
            if std::thread::Builder::new().spawn_scoped(scope, || run(action)).is_err() {
                run(action);
            }
        }
    });
}
