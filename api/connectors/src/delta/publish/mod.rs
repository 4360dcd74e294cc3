//! Keeps a Delta table equal to a Ripple table.

mod columns;
mod commit;
mod edit;
mod history;
mod layers;
mod owner;
mod publication;
mod stats;
mod writer;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ripple_engine::{
    Catchment, ErrorKind, Published, Result,
    internal::{
        blocking,
        mirror::{catchment_settings, committed_table, warn},
    },
};

pub use self::history::DeletedFiles;
use self::{
    history::History,
    owner::Owner,
    publication::{Existing, Publication},
};
use super::place::Place;

/// How often publishing is tried if other writers commit first.
const ATTEMPTS: usize = 10;

/// A Delta table that Ripple creates, and keeps equal to one of its own tables.
#[derive(Debug, Clone)]
pub struct DeltaTarget {
    location: PathBuf,
    ivm: bool,
}

impl DeltaTarget {
    /// The Delta table in the folder `location`, or at `s3://bucket/prefix`.
    pub fn new(location: impl Into<PathBuf>) -> Self {
        Self { location: location.into(), ivm: true }
    }

    /// With `false`, [`publish`](Self::publish) compares all rows. That mends a Delta table whose files were damaged.
    #[must_use]
    pub fn ivm(self, ivm: bool) -> Self {
        Self { ivm, ..self }
    }

    /// Its folder or URL.
    pub fn location(&self) -> &Path {
        &self.location
    }

    /// Makes the Delta table equal to the latest committed version of `pond.table`, in one Delta commit.
    ///
    /// Call it after each commit. It writes all that has changed since the last call that succeeded, so a call may be
    /// lost, repeated, or made by several processes at once.
    ///
    /// # Errors
    /// [`ErrorKind::Build`] if there is no such table, if Delta cannot hold one of its values, or if the location holds
    /// anything that was not published from it. [`ErrorKind::Storage`] if a store fails.
    pub async fn publish(&self, catchment: &Catchment, reference: &str) -> Result<Published> {
        let compare = !self.ivm;
        self.with_place(catchment, reference, move |place, catchment, reference| {
            let mut attempts = 1..=ATTEMPTS;
            let (report, record) = loop {
                match Publication::open(place, catchment, reference)?.publish(compare) {
                    Err(error) if error.kind() == ErrorKind::Conflict && attempts.next().is_some() => {}
                    published => break published?,
                }
            };
            let settings = catchment_settings(catchment);
            let now = settings.env.clock().now();
            let history = History { place, now, grace: settings.grace, history_from: record.history_from };
            if let Err(error) = history.tidy(false) {
                warn(catchment, &format!("`{reference}` is published, but its old Delta versions stay: {error}"));
            }
            Ok(report)
        })
        .await
    }

    /// Checks that `pond.table`, which need not exist yet, may be published here. Nothing is written.
    ///
    /// # Errors
    /// As [`publish`](Self::publish).
    pub async fn check(&self, catchment: &Catchment, reference: &str) -> Result<Published> {
        self.with_place(catchment, reference, |place, catchment, reference| {
            let existing = open_checked(place, catchment, reference)?;
            let mut report = Published::default();
            report.table = reference.to_owned();
            report.location = place.to_string();
            report.version = existing.as_ref().map(Existing::version);
            Ok(report)
        })
        .await
    }

    /// Reads the whole Delta table and compares it with `pond.table`. The result is in [`Published::verdict`].
    ///
    /// # Errors
    /// As [`publish`](Self::publish).
    pub async fn verify(&self, catchment: &Catchment, reference: &str) -> Result<Published> {
        self.with_place(catchment, reference, |place, catchment, reference| {
            let publication = Publication::open(place, catchment, reference)?;
            let mut report = publication.report();
            report.verdict = Some(publication.verify()?);
            Ok(report)
        })
        .await
    }

    /// Deletes the Delta table's versions that were replaced more than `grace` ago. [`publish`](Self::publish) does the
    /// same from time to time, with the Catchment's grace period.
    ///
    /// # Errors
    /// As [`publish`](Self::publish).
    pub async fn vacuum(&self, catchment: &Catchment, reference: &str, grace: Duration) -> Result<DeletedFiles> {
        self.with_place(catchment, reference, move |place, catchment, reference| {
            let record = open_checked(place, catchment, reference)?.and_then(|existing| existing.record);
            let now = catchment_settings(catchment).env.clock().now();
            History { place, now, grace, history_from: record.map_or(0, |record| record.history_from) }.tidy(true)
        })
        .await
    }

    /// Opens the location, and calls `work` on one of the engine's threads.
    async fn with_place<T: Send + 'static>(
        &self,
        catchment: &Catchment,
        reference: &str,
        work: impl FnOnce(&Arc<Place>, &Catchment, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let location = self.location.clone();
        let catchment = catchment.clone();
        let reference = reference.to_owned();
        blocking(move || work(&Arc::new(Place::open(&location)?), &catchment, &reference)).await
    }
}

/// The Delta table at `place`, if there is one. It fails if the table `reference` may not be published there.
fn open_checked(place: &Arc<Place>, catchment: &Catchment, reference: &str) -> Result<Option<Existing>> {
    let existing = Existing::open(place)?;
    let table = match committed_table(catchment, reference) {
        Err(missing) if missing.kind() == ErrorKind::Build => None,
        found => Some(found?),
    };
    Existing::check(existing.as_ref(), &Owner::new(catchment, reference, table.as_ref()), catchment, place)?;
    Ok(existing)
}
