//! Begins a run, and repeats it if another run commits first.

use std::sync::Arc;

use super::Pond;
use crate::{
    IntoNames, Purpose, Report, Result,
    job::{self, awaitable},
    run::{PondRun, Settings, record_failure},
    shared::{Retries, Shared},
};

/// A run that begins when awaited, and gives its [`Pond`]. Made by [`Catchment::begin`](crate::Catchment::begin).
#[derive(Debug, Clone)]
#[must_use = "a run does not begin until it is awaited"]
pub struct Begin {
    shared: Arc<Shared>,
    pond: String,
    pub(crate) settings: Settings,
}

awaitable!(Begin => Pond, start);

/// Ends a run that has failed or been dropped. A clone that is still held would otherwise keep the next writer waiting.
struct AbortOnDrop(Pond);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Begin {
    pub(crate) fn new(shared: Arc<Shared>, pond: String) -> Self {
        Self { shared, pond, settings: Settings::default() }
    }

    /// Declares the Ponds that the run may read. By default it may read any.
    pub fn sources(mut self, ponds: impl IntoNames) -> Self {
        self.settings.sources = Some(ponds.into_names());
        self
    }

    /// With `false`, recomputes every output in full and rebuilds its state, so that the next run is incremental again.
    pub fn ivm(mut self, ivm: bool) -> Self {
        self.settings.ivm = ivm;
        self
    }

    /// With `false`, ignores every `p`, so that even a large change takes the incremental path.
    pub fn thresholds(mut self, thresholds: bool) -> Self {
        self.settings.thresholds = thresholds;
        self
    }

    /// Sets the time that `now()` and `current_date` give. By default that is when the run began.
    pub fn now(mut self, now: chrono::DateTime<chrono::Utc>) -> Self {
        self.settings.now = Some(now);
        self
    }

    /// With `true`, a terminal that would recompute in full, other than on its first run, fails with an
    /// [`ErrorKind::Delta`](crate::ErrorKind::Delta) instead.
    pub fn require_incremental(mut self, require: bool) -> Self {
        self.settings.require_incremental = require;
        self
    }

    /// What the run is for.
    pub fn purpose(mut self, purpose: Purpose) -> Self {
        self.settings.purpose = purpose;
        self
    }

    /// Begins the run, gives it to `work`, and commits it. If another run of the Pond commits first, all of that is done
    /// again after a pause, up to 20 times, so `work` should have no effect outside the Pond.
    ///
    /// ```
    /// # use ripple_engine::{Catchment, Wait};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # async {
    /// # let catchment = Catchment::open(&folder).await?;
    /// let report = catchment
    ///     .begin("maths")
    ///     .run(|pond| async move {
    ///         let numbers = pond.query("SELECT range AS n FROM range(10)").merge("number").pk("n").await?;
    ///         numbers.filter("n % 2 = 0").merge("even").pk("n").await
    ///     })
    ///     .await?;
    /// assert_eq!(report.table("even").map(|table| table.rows), Some(5));
    /// # Ok::<(), ripple_engine::Error>(()) }.wait().unwrap();
    /// ```
    ///
    /// # Errors
    /// The first error of `work`, after which nothing is committed, or that of the last [`Pond::commit`]. It is added
    /// to the Pond's [failed runs](crate::Catchment::failed_runs).
    pub async fn run<T, F>(self, mut work: impl FnMut(Pond) -> F) -> Result<Report>
    where
        F: IntoFuture<Output = Result<T>>,
    {
        let mut retries = Retries::default();
        loop {
            let mut began = None;
            let attempt = async {
                let pond = self.clone().await?;
                began = pond.with_run(|run| (run.txn.staging().folder().clone(), run.txn.staging().stamp()));
                let _guard = AbortOnDrop(pond.clone());
                work(pond.clone()).await?;
                pond.commit().await
            };
            let Some(result) = retries.finish_or_pause(attempt.await).await else { continue };
            if let (Err(error), Some((folder, stamp)), Purpose::Write) = (&result, began, self.settings.purpose) {
                let error = error.clone();
                let record = move || {
                    record_failure(&folder, stamp, &error);
                    Ok(())
                };
                _ = job::run(record).await;
            }
            return result;
        }
    }

    async fn start(self) -> Result<Pond> {
        let shared = self.shared;
        let permit = match self.settings.purpose {
            Purpose::Write => Some(shared.write_queues.enter(&self.pond, shared.wait_for_turn).await),
            Purpose::Explain | Purpose::Verify => None,
        };
        job::run(move || PondRun::begin(shared, &self.pond, self.settings, permit).map(Pond::new)).await
    }
}
