//! What a service reads outside a run: one row by its pk, a table's changes since a version, and the next commit.

use std::{pin::pin, time::Duration};

use arrow::array::RecordBatch;
use futures::future::select;
use futures_timer::Delay;
use ripple_planner::recipe::TableRef;
use ripple_storage::Snapshot;

use super::Catchment;
use crate::{Delta, Error, ErrorKind, Key, Result, job, shared::Shared, source::Source};

/// How often a Pond on disk is asked whether another process has committed.
const POLL_ON_DISK: Duration = Duration::from_millis(20);
/// The same for a Pond in a bucket, where each look costs requests.
const POLL_IN_BUCKET: Duration = Duration::from_millis(500);

impl Catchment {
    /// The row of `pond.table` that has the pk `key`, as a batch of one row, if there is one. It sees every commit that
    /// ended before the call.
    ///
    /// Most outputs store no index by pk. The first call on such a table sorts it into a temporary file, and later calls
    /// add only the changes since.
    ///
    /// ```
    /// # use ripple_engine::{Catchment, Wait};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # async {
    /// # let catchment = Catchment::open(&folder).await?;
    /// let shop = catchment.begin("shop").await?;
    /// shop.upsert("product", catchment.query("SELECT 7 AS id, 'kettle' AS name").await?).pk("id").await?;
    /// shop.commit().await?;
    ///
    /// assert!(catchment.get("shop.product", 7).await?.is_some());
    /// assert!(catchment.get("shop.product", 8).await?.is_none());
    /// # Ok::<(), ripple_engine::Error>(()) }.wait().unwrap();
    /// ```
    ///
    /// # Errors
    /// [`ErrorKind::Query`] if there is no such table, it has no pk, or `key` does not fit that pk.
    pub async fn get(&self, table: &str, key: impl Into<Key>) -> Result<Option<RecordBatch>> {
        let shared = self.shared.clone();
        let table = table.to_owned();
        let key = key.into();
        job::run(move || {
            let (_, source) = latest_table(&shared, &table)?;
            let Some(key) = key.for_table(&source.view)? else { return Ok(None) };
            let found = shared.lookups.find(&shared.env, &source.view, &key)?;
            Ok((!found.is_empty()).then_some(found.rows))
        })
        .await
    }

    /// The net change to `pond.table` after the version `since` of its Pond, and the version that it leads to. Pass that
    /// version to the next call.
    ///
    /// The change [is full](Delta::is_full) if `since` is 0, or if the Pond no longer has that version's manifest or the
    /// table's log since then.
    ///
    /// ```
    /// # use ripple_engine::{Catchment, Wait};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # async {
    /// # let catchment = Catchment::open(&folder).await?;
    /// let mut seen = 0;
    /// for stock in ["FROM range(100)", "FROM range(101)"] {
    ///     let shop = catchment.begin("shop").await?;
    ///     shop.merge_table("item", catchment.query(stock).await?).pk("range").await?;
    ///     shop.commit().await?;
    ///
    ///     catchment.next_commit("shop", seen).await?;
    ///     let (delta, version) = catchment.changes("shop.item", seen).await?;
    ///     assert_eq!(delta.is_full(), seen == 0);
    ///     seen = version;
    /// }
    /// # Ok::<(), ripple_engine::Error>(()) }.wait().unwrap();
    /// ```
    ///
    /// # Errors
    /// [`ErrorKind::Query`] if there is no such table, or the Pond has not reached the version `since`.
    pub async fn changes(&self, table: &str, since: u64) -> Result<(Delta, u64)> {
        let shared = self.shared.clone();
        let table = table.to_owned();
        job::run(move || {
            let (pond, source) = latest_table(&shared, &table)?;
            let version = reached_version(&pond, since)?;
            let then = if since == version { Some(pond) } else { pond.at_version(since)? };
            // A bare file has no versions, so it is always given whole.
            let stored = then.as_ref().filter(|then| then.manifest().table(source.view.name()).is_some());
            let last = stored.map(|then| Source::find(then, source.view.name())).transpose()?.flatten();
            Ok((Delta::since(shared.env.metered(), source, last.as_ref().map(Source::position))?, version))
        })
        .await
    }

    /// The number of the newest version of `pond`. It is 0 if the Pond has never committed.
    ///
    /// # Errors
    /// If the store fails, or a manifest is damaged.
    pub async fn version(&self, pond: &str) -> Result<u64> {
        self.newest_version(pond, 0).await
    }

    /// Waits until `pond` has a version after `seen`, and returns the newest. A compaction is a version too.
    ///
    /// It returns at once after a run on this `Catchment` or a clone. It notices other writers within 20 ms on disk, and
    /// within half a second in a bucket. To give up waiting, drop the future.
    ///
    /// # Errors
    /// If the store fails, a manifest is damaged, or the Pond has not reached the version `seen`.
    pub async fn next_commit(&self, pond: &str, seen: u64) -> Result<u64> {
        let pause = if self.shared.store.is_remote() { POLL_IN_BUCKET } else { POLL_ON_DISK };
        loop {
            // This is made before the look, so that a commit in between is not missed.
            let committed = pin!(self.shared.commits.notified());
            let version = self.newest_version(pond, seen).await?;
            if version > seen {
                return Ok(version);
            }
            select(committed, Delay::new(pause)).await;
        }
    }

    /// The newest version of `pond`, which must be `at_least` that.
    async fn newest_version(&self, pond: &str, at_least: u64) -> Result<u64> {
        let shared = self.shared.clone();
        let pond = pond.to_owned();
        job::run(move || reached_version(&shared.latest(&pond)?, at_least)).await
    }
}

/// The version of `pond`. It is an error if a reader claims to have `seen` a later one.
fn reached_version(pond: &Snapshot, seen: u64) -> Result<u64> {
    let version = pond.manifest().version;
    if seen <= version {
        return Ok(version);
    }
    let name = pond.folder().pond();
    let advice = "if it was replaced or restored from a backup, start again from version 0";
    Err(Error::new(ErrorKind::Query, format!("Pond `{name}` is at version {version}, and not yet at {seen}; {advice}")))
}

/// The stored table `pond.table`, with the newest version of its Pond.
fn latest_table(shared: &Shared, reference: &str) -> Result<(Snapshot, Source)> {
    let refuse = |message: String| Error::new(ErrorKind::Query, message);
    let TableRef { pond: Some(pond), table } = TableRef::parse(reference) else {
        return Err(refuse(format!("`{reference}` does not say which Pond it is in; write `pond.{reference}`")));
    };
    let pond = shared.latest(pond)?;
    match Source::get(&shared.store, &pond, table).map_err(Error::in_query)? {
        source if source.is_rows() => Ok((pond, source)),
        _ => Err(refuse(format!("`{reference}` is a log or a history; name the table itself, or use `query`"))),
    }
}
