//! Writes a published table's checkpoints, and deletes its old versions.
//!
//! The *horizon* is the version that was the latest when the grace period began. No reader that started since then needs
//! anything older. So the horizon gets a checkpoint, and the log and the data files before it are deleted.

use std::{collections::HashSet, io::ErrorKind as IoErrorKind, sync::Arc, time::Duration};

use delta_kernel::{KernelError, checkpoint::LastCheckpointHintStats, engine::arrow_data::EngineDataArrowExt};
use parquet::arrow::ArrowWriter;
use ripple_engine::Result;
use ripple_storage::{Stamp, store::Listed};

use super::writer::{parquet_options, version_of_file};
use crate::delta::{
    log::{CHECKPOINT_HINT, Commit, LOG_FOLDER, commit_version, hinted_checkpoint, split_version},
    place::Place,
    reader::Reader,
};

/// A checkpoint is written, and old versions are deleted, after this many commits.
const COMMITS_PER_CHECKPOINT: u64 = 10;

/// The files that were deleted from a Delta table's folder.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeletedFiles {
    /// How many there were.
    pub files: u64,
    /// Their total size.
    pub bytes: u64,
}

/// A published table's log, and the rules for how much of it to keep.
pub struct History<'a> {
    pub place: &'a Arc<Place>,
    pub now: Stamp,
    pub grace: Duration,
    /// The versions before this one go at once, whatever their age.
    pub history_from: u64,
}

impl History<'_> {
    /// Writes a checkpoint and deletes old versions, if either is due. With `at_once`, deleting does not wait until it
    /// is worth a checkpoint.
    pub fn tidy(&self, at_once: bool) -> Result<DeletedFiles> {
        let log = self.list(LOG_FOLDER)?;
        let commits = log.iter().filter_map(|file| Some((commit_version(&file.name)?, file.modified)));
        let (Some((oldest, oldest_time)), Some((latest, _))) = (commits.clone().min(), commits.clone().max()) else {
            return Ok(DeletedFiles::default());
        };
        if latest >= hinted_checkpoint(self.place)?.unwrap_or(0) + COMMITS_PER_CHECKPOINT {
            self.checkpoint(latest)?;
        }

        // A bucket's clock may be ahead of ours, which must not keep anything when there is no grace period.
        let is_older =
            |time: Stamp, age: Duration| age.is_zero() || i128::from(self.now - time) >= age.as_micros() as i128;
        let expired = commits.filter(|(_, time)| is_older(*time, self.grace)).map(|(version, _)| version);
        let has_erased_rows = log.iter().any(|file| is_before(file, self.history_from));
        let Some(horizon) = expired.max().max(has_erased_rows.then_some(self.history_from)) else {
            return Ok(DeletedFiles::default());
        };
        let is_overdue = horizon > oldest && is_older(oldest_time, self.grace.saturating_mul(2));
        if at_once || has_erased_rows || is_overdue || horizon >= oldest + COMMITS_PER_CHECKPOINT {
            return self.delete_before(horizon, latest, log);
        }
        Ok(DeletedFiles::default())
    }

    /// Deletes all that only the versions before `horizon` need. The log goes last, so that a kill leaves this due.
    fn delete_before(&self, horizon: u64, latest: u64, mut log: Vec<Listed>) -> Result<DeletedFiles> {
        log.retain(|file| is_before(file, horizon));
        if !log.is_empty() {
            self.checkpoint(horizon)?;
        }
        // Another tool's `RESTORE` can bring back a file that the horizon lacks.
        let mut needed = HashSet::new();
        for version in HashSet::from([horizon, latest]) {
            needed.extend(Reader::open(self.place, version)?.files()?.into_iter().map(|file| file.path));
        }
        let mut data = self.list("")?;
        data.retain(|file| file.name.ends_with(".parquet") && !needed.contains(&file.name));

        // A file that another tool wrote, as `OPTIMIZE` does, is deleted only if the log says that it left the table.
        let mut left = HashSet::new();
        if data.iter().any(|file| version_of_file(&file.name).is_none()) {
            for version in log.iter().filter_map(|file| commit_version(&file.name)).chain([horizon]) {
                let removed = Commit::read(self.place, version)?.into_iter().flat_map(|commit| commit.removed);
                left.extend(removed.map(|file| file.path));
            }
        }
        data.retain(|file| version_of_file(&file.name).map_or_else(|| left.contains(&file.name), |at| at <= horizon));

        for (folder, files) in [(String::new(), &data), (format!("{LOG_FOLDER}/"), &log)] {
            let paths: Vec<_> = files.iter().map(|file| format!("{folder}{}", file.name)).collect();
            self.place.store.delete_all(&paths).map_err(|(_, error)| self.place.write_error(&error))?;
        }
        let deleted = data.iter().chain(&log);
        Ok(DeletedFiles { files: deleted.clone().count() as u64, bytes: deleted.map(|file| file.bytes).sum() })
    }

    /// Makes sure that `version` has a checkpoint, and that readers start from it or from a later one.
    fn checkpoint(&self, version: u64) -> Result<()> {
        let place = self.place;
        let failed = |error: KernelError| place.kernel_error(&error);
        let checkpoint = place.snapshot(version)?.create_checkpoint_writer(place.engine()).map_err(failed)?;
        let actions = checkpoint.checkpoint_data(place.engine()).map_err(failed)?;
        let counts = actions.state();
        let batches =
            actions.map(|batch| batch.and_then(|batch| batch.apply_selection_vector()).try_into_record_batch());
        let batches = batches.collect::<Result<Vec<_>, _>>().map_err(failed)?;
        let encode = || -> Result<Vec<u8>, KernelError> {
            let schema = batches.first().ok_or(KernelError::MissingMetadata)?.schema();
            let mut parquet = ArrowWriter::try_new_with_options(Vec::new(), schema, parquet_options())?;
            batches.iter().try_for_each(|batch| parquet.write(batch))?;
            Ok(parquet.into_inner()?)
        };
        let bytes = encode().map_err(failed)?;
        // The kernel's own writer would not make the file durable before the commits that it replaces are deleted.
        match place.store.create_new(&format!("{LOG_FOLDER}/{version:020}.checkpoint.parquet"), &bytes) {
            Err(error) if error.kind() != IoErrorKind::AlreadyExists => return Err(place.write_error(&error)),
            _ if hinted_checkpoint(place)? >= Some(version) => return Ok(()),
            _ => {}
        }
        let counts = Arc::into_inner(counts).expect("the only other holder was the iterator");
        let hint = LastCheckpointHintStats::from_reconciliation_state(counts, bytes.len() as u64, 0);
        hint.and_then(|hint| checkpoint.finalize(place.engine(), &hint)).map_err(failed)?;
        place.store.sync(&[CHECKPOINT_HINT.to_owned()]).map_err(|error| place.write_error(&error))
    }

    /// The files in `folder`.
    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let found = self.place.store.list(folder).map_err(|error| self.place.read_error(&error))?;
        Ok(found.into_iter().filter(|found| !found.is_folder).collect())
    }
}

/// Whether the log's `file` belongs to a version before `version`, or is left from a killed attempt to commit that one.
fn is_before(file: &Listed, version: u64) -> bool {
    let is_draft = |rest: &str| rest.starts_with(".json.") && rest.ends_with(".tmp");
    split_version(&file.name).is_some_and(|(at, rest)| at < version || at == version && is_draft(rest))
}
