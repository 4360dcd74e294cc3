//! Compacts a Pond or checks its files when the user asks. Runs also compact automatically when it is needed.

use std::time::Duration;

use ripple_storage::{
    Env, Snapshot, Transaction,
    compact::{Collected, collect_garbage, compact_table, has_stale_orphans, trim_table},
    index::Index,
    names::COMPANION_SUFFIXES,
};
use serde::Serialize;

use super::Catchment;
use crate::{
    Error, ErrorKind, IntoNames, Result,
    job::{self, awaitable},
    shared::{Retries, WritePermit},
    source::Source,
};

/// A compaction that runs when awaited. Made by [`Catchment::compact`].
#[derive(Debug, Clone)]
#[must_use = "a compaction does nothing until it is awaited"]
pub struct Compact {
    catchment: Catchment,
    pond: String,
    tables: Option<Vec<String>>,
    grace: Duration,
}

awaitable!(Compact => Compacted);

/// What a compaction did.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Compacted {
    /// The name of the Pond.
    pub pond: String,
    /// The Pond's version after the compaction.
    pub version: u64,
    /// The number of table and index files before the compaction.
    pub files_before: u64,
    /// The number of table and index files after it.
    pub files_after: u64,
    /// How many files were deleted, because nothing had needed them for the grace period.
    pub deleted_files: u64,
    /// The total size of the deleted files.
    pub deleted_bytes: u64,
}

/// The result of reading every file of a Pond against its checksums.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FileCheck {
    /// The number of files that were checked.
    pub files: u64,
    /// How many bytes were read.
    pub bytes: u64,
    /// A description of each damaged or missing index. No data is lost: the next run that needs the index rebuilds it.
    pub lost_indexes: Vec<String>,
}

impl Catchment {
    /// Merges the change logs of `pond` into its base files, merges small files, and deletes unused ones. No table's
    /// rows or retained history change, and no consumer has to recompute. If a run commits first, the compaction starts
    /// again.
    ///
    /// # Errors
    /// If a named table does not exist, the store fails, or runs keep committing first. On a full disk it first frees
    /// all the space that it can, and fails only if some table still cannot be rewritten.
    pub fn compact(&self, pond: impl Into<String>) -> Compact {
        Compact { catchment: self.clone(), pond: pond.into(), tables: None, grace: self.shared.grace }
    }

    /// Reads every file of `pond` against its checksums. In a bucket it reads the objects themselves, never the cache.
    ///
    /// # Errors
    /// A damaged or missing manifest or data file is an [`ErrorKind::Storage`](crate::ErrorKind::Storage) that names it.
    pub async fn check_files(&self, pond: &str) -> Result<FileCheck> {
        let env = self.shared.env.metered();
        let check = move |pond: &Snapshot| {
            for name in pond.manifest().tables.keys() {
                pond.table(name)?.map_or(Ok(()), |view| view.check_files(&env))?;
            }
            let lost = |index: &Index| match index.check(&env, pond.folder()) {
                Err(ripple_storage::Error::StateLost(why)) => Ok(Some(why)),
                checked => checked.map(|()| None),
            };
            let mut lost_indexes: Vec<_> =
                env.parallel(pond.manifest().indexes().collect(), lost)?.into_iter().flatten().collect();
            lost_indexes.dedup();
            Ok(FileCheck { files: pond.manifest().files().len() as u64, bytes: env.bytes_read(), lost_indexes })
        };
        let store = self.shared.store.uncached().unwrap_or_else(|| self.shared.store.clone());
        let pond = pond.to_owned();
        job::run(move || check(&Snapshot::latest(&store, &pond)?)).await
    }
}

impl Compact {
    /// Compacts only these tables, by their bare names.
    pub fn tables(self, tables: impl IntoNames) -> Self {
        Self { tables: Some(tables.into_names()), ..self }
    }

    /// Deletes the files that have been unused for `grace`. The default is the Catchment's grace period.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    async fn run(self) -> Result<Compacted> {
        let shared = &self.catchment.shared;
        let mut retries = Retries::default();
        loop {
            let compact = self.clone();
            let permit = shared.write_queues.enter(&self.pond, shared.wait_for_turn).await;
            if let Some(result) = retries.finish_or_pause(job::run(move || compact.execute(&permit)).await).await {
                return result;
            }
        }
    }

    /// Makes one attempt at the compaction. It blocks.
    fn execute(self, permit: &WritePermit) -> Result<Compacted> {
        let shared = &self.catchment.shared;
        let before = Snapshot::latest(&shared.store, &self.pond)?;
        let stored_name = |table: &String| Ok(Source::get(&shared.store, &before, table)?.view.name().to_owned());
        let tables: Vec<String> = match &self.tables {
            Some(tables) => {
                let with_companions = |name: String| {
                    [""].into_iter().chain(COMPANION_SUFFIXES).map(move |suffix| format!("{name}{suffix}"))
                };
                tables
                    .iter()
                    .map(stored_name)
                    .collect::<Result<Vec<_>>>()?
                    .into_iter()
                    .flat_map(with_companions)
                    .collect()
            }
            None => before.manifest().tables.keys().cloned().collect(),
        };
        // A folder that holds only bare Parquet files belongs to another tool, so we put no lock file in it.
        let is_ours = before.manifest().version > 0 || has_stale_orphans(&shared.env, &before, Duration::ZERO)?;
        let wait = is_ours.then_some(permit.wait);

        let (after, deleted) = match self.commit(wait, &tables, compact_table) {
            Ok(after) => {
                let deleted = collect_garbage(&shared.env, &after, self.grace)?;
                (after, deleted)
            }
            Err(error) if error.kind() == ErrorKind::Storage => self.compact_stepwise(wait, &tables)?,
            Err(error) => return Err(error),
        };
        Ok(Compacted {
            pond: after.folder().pond().to_owned(),
            version: after.manifest().version,
            files_before: before.manifest().files().len() as u64,
            files_after: after.manifest().files().len() as u64,
            deleted_files: deleted.files,
            deleted_bytes: deleted.bytes,
        })
    }

    /// Applies `action` to each of `tables`, and commits if anything changed.
    fn commit(&self, wait: Option<Duration>, tables: &[String], action: TableAction) -> Result<Snapshot> {
        let shared = &self.catchment.shared;
        let txn = Transaction::begin(&shared.env, &shared.store, &self.pond, wait)?;
        tables.iter().try_for_each(|table| action(&shared.env, &txn, table))?;
        if txn.has_changes() || (!txn.has_rival() && has_stale_orphans(&shared.env, txn.base(), self.grace)?) {
            return Ok(txn.commit(serde_json::Value::Null)?);
        }
        Ok(txn.base().clone())
    }

    /// Compacts on a disk that may be full. It first removes what can be removed without writing data. Then it compacts
    /// one table at a time, smallest first, so that each table can use the space that the earlier ones freed.
    fn compact_stepwise(&self, wait: Option<Duration>, tables: &[String]) -> Result<(Snapshot, Collected)> {
        let shared = &self.catchment.shared;
        let mut head = Snapshot::latest(&shared.store, &self.pond)?;
        let mut deleted = collect_garbage(&shared.env, &head, self.grace)?;
        let mut by_size = tables.to_vec();
        let size = |name: &String| {
            head.manifest().table(name).map(|(_, table)| table.files().map(|file| file.bytes).sum::<u64>())
        };
        by_size.sort_by_key(size);

        let compactions = by_size.chunks(1).map(|table| (table, compact_table as TableAction));
        let mut failure = None;
        for (tables, action) in [(tables, trim_table as TableAction)].into_iter().chain(compactions) {
            match self.commit(wait, tables, action) {
                Ok(after) => {
                    head = after;
                    deleted += collect_garbage(&shared.env, &head, self.grace)?;
                }
                Err(error) if error.kind() == ErrorKind::Storage => failure = failure.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        let Some(error) = failure else { return Ok((head, deleted)) };
        let message = format!(
            "Pond `{}` is not fully compacted, though {} bytes of garbage were freed: {error}. If the disk is full, a \
             shorter grace period or dropping a table frees more",
            self.pond, deleted.bytes
        );
        Err(Error::new(ErrorKind::Storage, message))
    }
}

/// What a compaction does to one table.
type TableAction = fn(&Env, &Transaction, &str) -> ripple_storage::Result<()>;
