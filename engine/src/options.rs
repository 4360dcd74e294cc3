//! The settings of a Catchment.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use chrono::{DateTime, Utc};
use ripple_storage::{
    Clock, Env,
    store::{Cache, LocalStore, Store, open_s3},
};

use crate::{Error, ErrorKind, Function, Result};

/// Settings to open a [`Catchment`](crate::Catchment) with. They belong to this process, and are not stored.
#[derive(Debug, Clone)]
#[must_use]
pub struct CatchmentOptions {
    threads: Option<usize>,
    memory_limit: usize,
    pub(crate) grace: Duration,
    pub(crate) wait_for_turn: Duration,
    pub(crate) progress: OnProgress,
    pub(crate) warnings: OnWarning,
    cache_folder: Option<PathBuf>,
    cache_bytes: u64,
    pub(crate) cluster: Option<String>,
    pub(crate) now: Option<DateTime<Utc>>,
    pub(crate) functions: Vec<Function>,
}

/// The progress of a long write.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The table being written.
    pub table: &'a str,
    /// The number of rows computed or loaded so far.
    pub rows: u64,
}

type ProgressFn = dyn Fn(Progress<'_>) + Send + Sync;

/// The user's progress callback, if there is one.
#[derive(Clone, Default)]
pub(crate) struct OnProgress(Option<Arc<ProgressFn>>);

impl OnProgress {
    /// Returns a function that adds to the row count of `table` and reports the total. Any thread may call it.
    pub fn counter<'a>(&'a self, table: &'a str) -> impl Fn(usize) + Sync + 'a {
        let total = std::sync::atomic::AtomicU64::new(0);
        move |rows| {
            if let Some(report) = &self.0 {
                let rows = total.fetch_add(rows as u64, std::sync::atomic::Ordering::Relaxed) + rows as u64;
                report(Progress { table, rows });
            }
        }
    }
}

impl fmt::Debug for OnProgress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "Some(..)" } else { "None" })
    }
}

/// The user's callback for warnings.
#[derive(Clone)]
pub(crate) struct OnWarning(Arc<dyn Fn(&str) + Send + Sync>);

impl OnWarning {
    pub fn warn(&self, message: &str) {
        self.0(message);
    }
}

impl Default for OnWarning {
    fn default() -> Self {
        Self(Arc::new(|message| tracing::warn!("{message}")))
    }
}

impl fmt::Debug for OnWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Default for CatchmentOptions {
    fn default() -> Self {
        Self {
            threads: None,
            memory_limit: usize::try_from(4u64 << 30).unwrap_or(1 << 30),
            grace: Duration::from_secs(3600),
            wait_for_turn: Duration::from_secs(10),
            progress: OnProgress::default(),
            warnings: OnWarning::default(),
            cache_folder: None,
            cache_bytes: 8 << 30,
            cluster: None,
            now: None,
            functions: Vec::new(),
        }
    }
}

impl CatchmentOptions {
    /// How many threads large work may use. The default is one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// About how many bytes of memory to work in, 4 GiB by default. What does not fit spills to the temporary folder.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: bytes, ..self }
    }

    /// Sets the time that `now()` and `current_date` give in every query and run. By default each takes the time at which it
    /// began. [`Begin::now`](crate::Begin::now) sets it for one run.
    pub fn now(self, now: DateTime<Utc>) -> Self {
        Self { now: Some(now), ..self }
    }

    /// Lets every query and run call `function`. It replaces an earlier one of the same name.
    pub fn function(mut self, function: Function) -> Self {
        self.functions.push(function);
        self
    }

    /// How long a file is kept after the last version that needed it, an hour by default. A read that takes longer than
    /// this may fail because its files are gone.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// How long [`Catchment::begin`](crate::Catchment::begin) waits for any one other run of the same Pond to end, 10 seconds by default. After
    /// that it goes ahead, and whichever run commits second gets an [`ErrorKind::Conflict`].
    pub fn wait_for_turn(self, wait: Duration) -> Self {
        Self { wait_for_turn: wait, ..self }
    }

    /// Calls `report` as rows go into a table. It runs on the engine's threads, so keep it short.
    pub fn on_progress(self, report: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        Self { progress: OnProgress(Some(Arc::new(report))), ..self }
    }

    /// Calls `report` for problems that do not fail a run, such as unused files that the store refuses to delete. By
    /// default they are logged as `tracing` warnings.
    pub fn on_warning(self, report: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { warnings: OnWarning(Arc::new(report)), ..self }
    }

    /// Where pieces of a bucket's files are kept between runs. Processes may share the folder, and it may be deleted at
    /// any time. The default is `$RIPPLE_CACHE_DIR`, or `ripple/objects` in the user's cache folder.
    pub fn cache_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache_folder: Some(folder.into()), ..self }
    }

    /// How many bytes that folder may hold, 8 GiB by default. With 0, nothing is kept on disk.
    pub fn cache_limit(self, bytes: u64) -> Self {
        Self { cache_bytes: bytes, ..self }
    }

    /// Sends every full recompute of an output to the scheduler at `url`, such as `http://127.0.0.1:50050`, which
    /// `ripple-run cluster scheduler` starts. Incremental work and commits stay in this process, and
    /// [`TableReport::placement`](crate::TableReport::placement) says what ran where.
    ///
    /// This needs the cargo feature `cluster`. Without it, opening the Catchment fails.
    pub fn cluster(self, url: impl Into<String>) -> Self {
        Self { cluster: Some(url.into()), ..self }
    }

    /// Opens the store at `root`, which is a folder or an `s3://` URL.
    pub(crate) fn store_at(&self, root: &Path) -> Result<Arc<dyn Store>> {
        let refuse = |what: &dyn fmt::Display, why: &dyn fmt::Display| {
            Error::new(ErrorKind::Storage, format!("cannot open {what} as a Catchment: {why}"))
        };
        match root.to_string_lossy().split_once("://") {
            Some(("s3", _)) => Ok(Arc::new(open_s3(&root.to_string_lossy(), self.cache())?)),
            Some((scheme, _)) => {
                Err(refuse(&format_args!("a {scheme}:// URL"), &"give a folder or s3://bucket/prefix"))
            }
            None if root.metadata().is_ok_and(|found| !found.is_dir()) => {
                Err(refuse(&root.display(), &"it is a file; give a folder"))
            }
            // The path is made absolute because the process may change its working directory later.
            None => Ok(Arc::new(LocalStore::new(
                std::path::absolute(root).map_err(|error| refuse(&root.display(), &error))?,
            ))),
        }
    }

    /// The local cache for a bucket's files.
    pub(crate) fn cache(&self) -> Cache {
        let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let users = || variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let folder = self
            .cache_folder
            .clone()
            .or_else(|| variable("RIPPLE_CACHE_DIR"))
            .or_else(|| Some(users()?.join("ripple/objects")));
        Cache::new(folder, self.cache_bytes)
    }

    /// The storage environment for these options: the clock, the threads and the memory limit.
    pub(crate) fn env(&self, clock: Arc<dyn Clock>) -> Env {
        let threads = self.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        Env::new(clock, threads, self.memory_limit)
    }
}
