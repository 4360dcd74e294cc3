//! One run of a Pond.

mod begin;
mod declare;
mod read;
mod write;

use std::sync::Arc;

use parking_lot::RwLock;
use ripple_planner::recipe::TableRef;

pub(crate) use self::read::DELTA_READER;
pub use self::{
    begin::Begin,
    read::{Delta, ReadDelta, ReadTable},
    write::WriteTable,
};
use crate::{Error, Report, Result, TableInfo, job, refresh::evaluate_checks, run::PondRun};

/// One run of a Pond, made by [`Catchment::begin`](crate::Catchment::begin).
///
/// All of its writes land together at [`commit`](Self::commit). If it is dropped first, with all of its clones and
/// builders, it leaves no trace. It reads one pinned version of each Source, and its own writes. Clones belong to the
/// same run, and may work side by side.
///
/// Name its own tables as `table`, and those of other Ponds as `pond.table`.
///
/// ```
/// # use ripple_engine::{Catchment, Wait};
/// # let folder = tempfile::tempdir().unwrap();
/// # async {
/// # let catchment = Catchment::open(&folder).await?;
/// let shop = catchment.begin("shop").await?;
/// shop.upsert("product", catchment.query("SELECT 1 AS id, 24.90 AS price").await?).pk("id").await?;
/// shop.set_note("feed offset", "17")?;
/// assert!(catchment.table_info("shop.product").await?.is_none());
///
/// shop.commit().await?;
/// assert!(catchment.table_info("shop.product").await?.is_some());
/// assert_eq!(catchment.begin("shop").await?.note("feed offset").as_deref(), Some("17"));
/// # Ok::<(), ripple_engine::Error>(()) }.wait().unwrap();
/// ```
#[derive(Debug, Clone)]
pub struct Pond {
    name: Arc<str>,
    /// `None` once the run has ended. Each call holds a read lock, so a commit waits for the calls in
    /// progress.
    run: Arc<RwLock<Option<PondRun>>>,
    ripple: Arc<str>,
}

impl Pond {
    fn new(run: PondRun) -> Self {
        Self { name: run.name().into(), run: Arc::new(RwLock::new(Some(run))), ripple: "".into() }
    }

    /// The Pond's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The same run, as the Ripple called `name`. Each Ripple has its own position for
    /// [`read_delta`](Self::read_delta) and [`sources_changed`](Self::sources_changed).
    #[must_use]
    pub fn ripple(&self, name: &str) -> Self {
        Self { ripple: name.into(), ..self.clone() }
    }

    /// The table or view `reference` as this run sees it, if there is one.
    ///
    /// # Errors
    /// If its Pond is not a declared Source, the run has been committed, or the store fails.
    pub async fn table_info(&self, reference: &str) -> Result<Option<TableInfo>> {
        let reference = reference.to_owned();
        self.spawn_with_run(move |run, _| {
            let reference = TableRef::parse(&reference);
            run.read_pond_of(reference, |pond| TableInfo::find(pond, reference.table))?
        })
        .await
    }

    /// Whether any table that this Ripple has ever read has changed since the Ripple last read it or called this
    /// method. True the first time.
    ///
    /// # Errors
    /// If the run has been committed, or the store fails.
    pub async fn sources_changed(&self) -> Result<bool> {
        self.spawn_with_run(|run, ripple| run.sources_changed(ripple)).await
    }

    /// Marks the run as skipped in its report. This never undoes a write. It is optional: after a run that changed
    /// nothing, consumers have nothing to do anyway.
    pub fn skip(&self) {
        self.with_run(PondRun::skip);
    }

    /// The value that [`set_note`](Self::set_note) last gave `key`, in this run or a committed one.
    pub fn note(&self, key: &str) -> Option<String> {
        self.with_run(|run| run.txn.read(|pond| pond.manifest().notes.get(key).cloned()))?
    }

    /// Stores a small value with this run's commit, such as the offset of a feed that it has taken in. Every later
    /// version carries it. Keys that start with `_ripple/` are Ripple's own.
    ///
    /// # Errors
    /// If the run has been committed, so that the value would be lost.
    pub fn set_note(&self, key: impl Into<String>, value: impl Into<String>) -> Result<()> {
        let set = self.with_run(|run| run.txn.edit(|manifest| manifest.notes.insert(key.into(), value.into())));
        set.map(drop).ok_or_else(|| self.ended())
    }

    /// Removes a view, or a table with its history and state, and says whether there was one.
    ///
    /// # Errors
    /// [`ErrorKind::Build`](crate::ErrorKind::Build) if it is another Pond's, a bare Parquet file, or has been read by a
    /// builder in this run.
    pub async fn drop_table(&self, table: &str) -> Result<bool> {
        let table = table.to_owned();
        self.spawn_with_run(move |run, _| run.drop_table(&table)).await
    }

    /// Publishes everything that the run wrote, atomically and durably.
    ///
    /// # Errors
    /// [`ErrorKind::Check`](crate::ErrorKind::Check) if a [check](Self::check) finds rows.
    /// [`ErrorKind::Conflict`](crate::ErrorKind::Conflict) if another run of this Pond committed first; begin again.
    /// After a [`Storage`](crate::ErrorKind::Storage) error nothing was published, unless its message says that it may
    /// have been.
    pub async fn commit(self) -> Result<Report> {
        job::run(move || {
            let run = self.run.write().take();
            let run = run.ok_or_else(|| self.ended())?;
            run.abort.check()?;
            let checks = evaluate_checks(&run)?;
            run.commit(checks)
        })
        .await
    }

    /// Ends the run without a commit, for all of its clones. Calls in progress stop at their next batch, and the run's
    /// files are then deleted. After a commit it does nothing.
    pub fn abort(&self) {
        if self.with_run(|run| run.abort.set()).is_none() {
            return;
        }
        match self.run.try_write() {
            Some(mut run) => drop(run.take()),
            None => {
                let run = self.run.clone();
                // If no thread can be started, the run ends when its last clone is dropped.
                _ = job::detach(move || drop(run.write().take()));
            }
        }
    }

    /// Calls `work` with the run and the Ripple's name, on one of the engine's threads.
    pub(crate) async fn spawn_with_run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&PondRun, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let pond = self.clone();
        job::run(move || pond.with_run(|run| work(run, &pond.ripple)).unwrap_or_else(|| Err(pond.ended()))).await
    }

    /// Calls `look` with the run on this thread. Returns `None` if the run has ended.
    pub(crate) fn with_run<T>(&self, look: impl FnOnce(&PondRun) -> T) -> Option<T> {
        // A recursive read does not queue behind a waiting commit. That would deadlock when one call waits for another.
        self.run.read_recursive().as_ref().map(look)
    }

    pub(crate) fn is_same_run(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.run, &other.run)
    }

    /// The error for a call after the run has ended.
    pub(crate) fn ended(&self) -> Error {
        Error::build(format!("this run of Pond `{}` has been committed or aborted; begin another", self.name))
    }
}
