//! The settings of one run.

use super::{Pond, Run};
use crate::{
    Catchment, Columns, Result,
    job::{self, awaitable},
};

/// A run that begins when awaited, and gives its [`Pond`]. Made by [`Catchment::begin`].
#[derive(Debug)]
#[must_use = "a run does not begin until it is awaited"]
pub struct Begin {
    catchment: Catchment,
    pond: String,
    settings: Settings,
}

awaitable!(Begin => Pond);

/// What a run is for. The same Ripples serve each purpose.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// To bring the Pond's tables up to date.
    #[default]
    Write,
    /// To report each output's operators, and what a run would do to it and why. Nothing is written.
    Explain,
    /// To recompute each output from the source versions that it last read, and compare. Nothing is written.
    Verify,
}

#[derive(Debug)]
pub(crate) struct Settings {
    pub sources: Option<Vec<String>>,
    pub sources_from: Option<Catchment>,
    pub ivm: bool,
    pub thresholds: bool,
    pub require_incremental: bool,
    pub purpose: Purpose,
}

impl Begin {
    pub(crate) fn new(catchment: Catchment, pond: String) -> Self {
        let (sources, sources_from, require_incremental, purpose) = Default::default();
        let settings = Settings { sources, sources_from, ivm: true, thresholds: true, require_incremental, purpose };
        Self { catchment, pond, settings }
    }

    /// Declares the Ponds that the run may read. By default it may read any.
    pub fn sources(mut self, ponds: impl Columns) -> Self {
        self.settings.sources = Some(ponds.into_names());
        self
    }

    /// Reads other Ponds from `catchment`, such as a folder of Puddles, in place of the one that the run writes to.
    pub fn read_sources_from(mut self, catchment: &Catchment) -> Self {
        self.settings.sources_from = Some(catchment.clone());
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

    async fn run(self) -> Result<Pond> {
        job::run(move || Run::begin(self.catchment.shared, &self.pond, self.settings).map(Pond::new)).await
    }
}
