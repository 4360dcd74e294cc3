//! Lists the Ponds, tables and past runs of a Catchment. Only manifests are read.

use ripple_planner::recipe::TableRef;
use ripple_storage::{Snapshot, failures};

use super::Catchment;
use crate::{Behind, Error, FailedRun, Report, Result, TableInfo, freshness::Freshness, job, shared::Versions};

impl Catchment {
    /// The names of the Ponds that have tables or views, in order.
    ///
    /// # Errors
    /// If the store fails, or a manifest is damaged.
    pub async fn ponds(&self) -> Result<Vec<String>> {
        let store = self.shared.store.clone();
        // A run that never committed can leave an empty folder, which does not count as a Pond.
        let has_tables = |store: &_, name: String| {
            let pond = Snapshot::latest(store, &name)?;
            Ok((!pond.manifest().views.is_empty() || !pond.table_names()?.is_empty()).then_some(name))
        };
        job::run(move || {
            Snapshot::ponds(&store)?.into_iter().filter_map(|pond| has_tables(&store, pond).transpose()).collect()
        })
        .await
    }

    /// The tables and views of `pond`, in order of name. A Pond that does not exist has none.
    ///
    /// # Errors
    /// If the store fails, or a manifest is damaged.
    pub async fn tables(&self, pond: &str) -> Result<Vec<TableInfo>> {
        self.with_pond(pond, TableInfo::all).await
    }

    /// The tables and views of `pond` that lack a change to one of their sources, or to a table further upstream.
    ///
    /// # Errors
    /// If the store fails, or the Pond's manifest is damaged.
    pub async fn behind(&self, pond: &str) -> Result<Vec<Behind>> {
        let shared = self.shared.clone();
        let pond = pond.to_owned();
        job::run(move || {
            let versions = Versions::default();
            let snapshot_of = |pond: &str| versions.pinned(&shared, &shared.store, pond).ok();
            Ok(Freshness::new(&snapshot_of).of_pond(&versions.pinned(&shared, &shared.store, &pond)?))
        })
        .await
    }

    /// The table or view called `pond.table`, if there is one.
    ///
    /// # Errors
    /// If `reference` names no Pond, the store fails, or a manifest is damaged.
    pub async fn table_info(&self, reference: &str) -> Result<Option<TableInfo>> {
        let TableRef { pond: Some(pond), table } = TableRef::parse(reference) else {
            return Err(Error::build(format!(
                "`{reference}` does not say which Pond it is in; write `pond.{reference}`"
            )));
        };
        let table = table.to_owned();
        self.with_pond(pond, move |pond| TableInfo::find(pond, &table)).await
    }

    /// The reports of the runs of `pond`, oldest first: the last 100, and any others within the grace period.
    ///
    /// # Errors
    /// If the store fails, or a manifest is damaged.
    pub async fn history(&self, pond: &str) -> Result<Vec<Report>> {
        // A compaction also commits a version, but it has no report and is skipped here.
        let reports = |pond: &Snapshot| {
            Ok(pond.history()?.into_iter().filter_map(|run| serde_json::from_value(run.report).ok()).collect())
        };
        self.with_pond(pond, reports).await
    }

    /// The last 100 runs of `pond` that failed in [`Begin::run`](crate::Begin::run), oldest first.
    ///
    /// # Errors
    /// If the store fails, or a manifest is damaged.
    pub async fn failed_runs(&self, pond: &str) -> Result<Vec<FailedRun>> {
        self.with_pond(pond, |pond| Ok(failures::read(pond.folder())?)).await
    }

    /// Calls `read` with the latest version of `pond`, on one of the engine's threads.
    pub(super) async fn with_pond<T: Send + 'static>(
        &self,
        pond: &str,
        read: impl FnOnce(&Snapshot) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.shared.store.clone();
        let pond = pond.to_owned();
        job::run(move || read(&Snapshot::latest(&store, &pond)?)).await
    }
}
