//! Ends the process on Ctrl-C or SIGTERM, and leaves no temporary file behind.
//!
//! Signals have a thread of their own, because the command may be blocked, for instance on a full pipe.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use ripple_engine::internal::cleanup;
use tokio::{sync::Notify, time::timeout};

use super::console::Console;

/// The shell's codes for a process that was ended by SIGINT and by SIGTERM.
const INTERRUPTED: i32 = 130;
#[cfg(unix)]
const TERMINATED: i32 = 143;

/// How long to wait for the command to be dropped.
const MAX_DROP_WAIT: Duration = Duration::from_millis(500);
/// How long to wait for the clean-up, which may need a bucket that does not answer.
const MAX_CLEANUP_WAIT: Duration = Duration::from_secs(8);

/// The link between the command's thread and the one that waits for a signal.
#[derive(Default)]
pub struct Signals {
    has_arrived: AtomicBool,
    arrival: Notify,
    command_ended: Notify,
}

impl Signals {
    /// Starts the thread that will end the process after a signal.
    pub fn listen(console: Arc<Console>) -> io::Result<Arc<Self>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let next_signal = {
            let _context = runtime.enter();
            next_signal()?
        };
        let signals = Arc::new(Self::default());
        let listener = signals.clone();
        let exit_on_signal = async move {
            let code = next_signal.await;
            listener.clean_up(console).await;
            std::process::exit(code)
        };
        std::thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(exit_on_signal))?;
        Ok(signals)
    }

    /// Waits for a signal.
    pub async fn arrival(&self) {
        self.arrival.notified().await;
    }

    /// Cleans up after the command. After a signal it does not return, since the other thread is ending the process.
    pub fn command_ended(&self) {
        self.command_ended.notify_one();
        while self.has_arrived.load(SeqCst) {
            std::thread::park();
        }
        cleanup::run_pending();
    }

    /// Stops the command and deletes its temporary files. Each wait has a time limit.
    async fn clean_up(&self, console: Arc<Console>) {
        self.has_arrived.store(true, SeqCst);
        cleanup::stop_writes();
        self.arrival.notify_one();
        let _ = timeout(MAX_DROP_WAIT, self.command_ended.notified()).await;
        let cleaning = tokio::task::spawn_blocking(move || {
            cleanup::run_pending();
            console.end_progress();
            console.note("interrupted; a run that had not committed changed nothing");
        });
        let _ = timeout(MAX_CLEANUP_WAIT, cleaning).await;
    }
}

/// Catches signals from now on. The future gives the exit code for the first.
#[cfg(unix)]
fn next_signal() -> io::Result<impl Future<Output = i32>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => INTERRUPTED,
            _ = terminate.recv() => TERMINATED,
        }
    })
}

#[cfg(windows)]
fn next_signal() -> io::Result<impl Future<Output = i32>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
        INTERRUPTED
    })
}
