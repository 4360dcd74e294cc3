//! One run's writes, and the commit that publishes all of them or none.

use std::{
    cell::LazyCell,
    io::{self, ErrorKind},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    Env, Error, Result, Snapshot, Staging,
    chain::{HeadHint, manifest_file, manifest_identity, read_manifest, versions_after, was_written_by},
    manifest::Manifest,
    names, reserve,
    snapshot::find_folder,
    staging::WRITING,
    store::{Folder, LockAttempt, Store, is_disk_full, overlapped},
};

/// The file that writers on one machine lock.
const LOCK: &str = "LOCK";
/// How often a commit is tried again while another writer's attempt at the same version is undecided.
const PUBLISH_RETRIES: u32 = 20;

/// Builds the next version of a Pond. If it is dropped without a commit, its files are deleted.
#[derive(Debug)]
pub struct Transaction {
    env: Env,
    base: Snapshot,
    /// The manifest with this run's writes so far.
    next: Mutex<Arc<Manifest>>,
    staging: Staging,
    /// The random ID of this commit.
    writer: u64,
    /// The lock saves writers on one machine from a wasted run. Commits are safe without it.
    lock: Option<LockAttempt>,
}

impl Transaction {
    /// Starts from the newest version, after waiting up to `wait` for the Pond's lock. With `None`, it does not try to
    /// lock.
    pub fn begin(env: &Env, store: &Arc<dyn Store>, pond: &str, wait: Option<Duration>) -> Result<Self> {
        Self::begin_knowing(env, store, pond, wait, None)
    }

    /// As [`begin`](Self::begin), but the manifest is not read again if `known` is still the newest version.
    pub fn begin_knowing(
        env: &Env,
        store: &Arc<dyn Store>,
        pond: &str,
        wait: Option<Duration>,
        known: Option<Snapshot>,
    ) -> Result<Self> {
        if store.is_remote() {
            // A bucket has no locks, so the attempt only checks the store, and the read need not wait for it.
            names::check("Pond", pond)?;
            let lock = || wait.map(|wait| wait_for_lock(&Folder::new(store.clone(), pond), wait)).transpose();
            let (lock, base) = overlapped(&**store, lock, || Snapshot::latest(store, pond));
            return Ok(Self::after(env, base?, lock?));
        }
        let (folder, hint) = find_folder(store, pond)?;
        let lock = wait.map(|wait| wait_for_lock(&folder, wait)).transpose()?;
        let mut base = match known {
            Some(known) if known.folder.pond() == folder.pond() && known.is_certainly_newest()? => {
                known.without_open_files()
            }
            _ => Snapshot::newest_in(folder.clone(), hint)?,
        };
        if matches!(lock, Some(LockAttempt::Acquired(_))) && folder.store().stat(&folder.path(WRITING)).is_ok() {
            if let Err(error) = Self::remove_killed_run(env, &base) {
                tracing::warn!(%error, "the files of a killed run stay until a later run");
            }
            base = Snapshot::newest_in(folder, hint)?;
        }
        Ok(Self::after(env, base, lock))
    }

    /// A transaction for the version after `base`.
    fn after(env: &Env, base: Snapshot, lock: Option<LockAttempt>) -> Self {
        // JSON readers hold integers exactly only up to 2^53.
        let writer = env.clock().random() >> 11;
        let stamp = env.clock().now().max(base.manifest.stamp + 1);
        let staging = Staging::new(base.folder.clone(), base.manifest.version + 1, writer, stamp)
            .holding_lock(matches!(lock, Some(LockAttempt::Acquired(_))));
        Self { env: env.clone(), next: Mutex::new(base.manifest.clone()), base, staging, writer, lock }
    }

    /// Deletes the files that a killed writer left for the version after `base`, so that repeated kills do not fill the
    /// disk. An empty commit takes that version first, because locks can fail and the writer may still be alive.
    fn remove_killed_run(env: &Env, base: &Snapshot) -> Result<()> {
        let folder = &base.folder;
        let orphans = Staging::list_all(folder)?.into_iter().filter(|file| file.version == base.manifest.version + 1);
        let orphans: Vec<_> = orphans.map(|file| file.path).collect();
        if !orphans.is_empty() {
            Self::after(env, base.clone(), None).commit(serde_json::Value::Null)?;
            folder.delete_all(&orphans)?;
        }
        folder.delete_all(&[WRITING.to_owned()])
    }

    /// Whether another writer held the Pond's lock when this one began, and so is known to be alive.
    pub fn has_rival(&self) -> bool {
        matches!(self.lock, Some(LockAttempt::Busy))
    }

    /// The tracker of its new files.
    pub fn staging(&self) -> &Staging {
        &self.staging
    }

    /// The version that it started from.
    pub fn base(&self) -> &Snapshot {
        &self.base
    }

    /// Looks at the Pond with this run's writes so far. Edits wait meanwhile, so `read` must not use the transaction.
    pub fn read<R>(&self, read: impl FnOnce(&Snapshot) -> R) -> R {
        let next = self.next.lock();
        let pond = self.base.with(next.clone());
        read(&pond)
    }

    /// The Pond with this run's writes so far. While it is held, the next edit has to copy the whole manifest, so work
    /// that is done for each table should use [`read`](Self::read).
    pub fn snapshot(&self) -> Snapshot {
        self.base.with(self.next.lock().clone())
    }

    /// Changes what will be committed.
    pub fn edit<R>(&self, edit: impl FnOnce(&mut Manifest) -> R) -> R {
        edit(Arc::make_mut(&mut self.next.lock()))
    }

    /// Whether there is anything to commit.
    pub fn has_changes(&self) -> bool {
        *self.next.lock() != self.base.manifest
    }

    /// Publishes the next version with `report`.
    pub fn commit(self, report: serde_json::Value) -> Result<Snapshot> {
        let folder = &self.base.folder;
        let base = &self.base.manifest;
        let mut manifest = Manifest {
            version: base.version + 1,
            stamp: self.staging.stamp(),
            committed: self.env.clock().now().max(base.committed),
            writer: self.writer,
            parent: base.writer,
            report,
            ..Manifest::clone(&self.next.lock())
        };
        manifest.share_indexes();
        manifest.drop_outdated_folds();
        let bytes = manifest.encode()?;
        let named = manifest.files();
        // The files are synced while the manifest is prepared, but before it takes its name.
        let new_files = LazyCell::new(|| self.staging.keep(|file| named.contains(file)));
        let sync_files = || new_files.as_ref().map(drop).map_err(|error| io::Error::other(error.clone()));

        let frees_space = || {
            new_files.as_ref().is_ok_and(Vec::is_empty)
                && (named.len() < base.files().len() || manifest.report.is_null())
        };
        let mut disk_was_full = false;
        let mut create = |path: &str| match folder.store().create_new_after(path, &bytes, &sync_files) {
            Err(error) if is_disk_full(&error) && frees_space() => {
                disk_was_full = true;
                reserve::release(folder).and_then(|()| folder.store().create_new(path, &bytes))
            }
            created => created,
        };
        let published = self.publish(&manifest, &mut create, PUBLISH_RETRIES);
        let new_files = new_files.clone().map_err(|error| self.overtaken().unwrap_or(error))?;
        let published = published.map_err(|error| {
            Error::Storage(format!("{error}. The run may or may not have been committed; look at the Pond's history"))
        })?;
        published.inspect_err(|_| self.staging.take_over(new_files))?;

        if disk_was_full {
            // The disk is full, so do not wait for the grace period. Files that cannot be deleted now are collected
            // later.
            let _ = folder.delete_all(&files_of_dropped_tables(base, &manifest));
        }
        // Without the hint, the next reader only has to look further.
        let hint = HeadHint::write(folder, manifest.version).ok();
        reserve::refill(folder, bytes.len());
        let file_identity = manifest_identity(folder, manifest.version);
        Ok(Snapshot { hint, file_identity, ..self.base.with(Arc::new(manifest)) })
    }

    /// Creates the manifest file. An inner error means that the run certainly did not commit. An outer error means that
    /// we cannot tell.
    fn publish(
        &self,
        manifest: &Manifest,
        create: &mut dyn FnMut(&str) -> io::Result<()>,
        retries: u32,
    ) -> Result<Result<()>> {
        let folder = &self.base.folder;
        let file = manifest_file(manifest.version);
        let path = folder.path(&file);
        let place = folder.locate(&file);
        if let Err(error) = create(&path) {
            // The file may have been created even so, if only the reply was lost. A retry then fails with
            // `AlreadyExists`.
            match read_manifest(folder, manifest.version)? {
                Some(found) if found.writer == self.writer => {
                    folder
                        .store()
                        .sync(std::slice::from_ref(&path))
                        .map_err(|error| Error::io("sync", &place, error))?;
                }
                Some(_) => return Ok(Err(self.conflict())),
                // S3 gives this answer while another put of the same name is in progress, and that put may still fail.
                None if error.kind() == ErrorKind::AlreadyExists && retries > 0 => {
                    std::thread::sleep(Duration::from_millis(50));
                    return self.publish(manifest, create, retries - 1);
                }
                // A request that timed out may still arrive.
                None if folder.is_remote() && error.kind() != ErrorKind::PermissionDenied => {
                    return Err(Error::io("write", &place, error));
                }
                None => return Ok(Err(Error::io("write", &place, error))),
            }
        }
        if self.continues_history(manifest)? {
            return Ok(Ok(()));
        }
        folder.store().delete(&path).map_err(|error| Error::io("delete", &place, error))?;
        Ok(Err(self.conflict()))
    }

    /// Whether the version of `manifest` is new. Other writers may have used that version and collected it during this
    /// run.
    fn continues_history(&self, manifest: &Manifest) -> Result<bool> {
        let folder = &self.base.folder;
        let is_new = if folder.is_remote() || manifest.version == 1 {
            versions_after(folder, manifest.version)?.is_empty()
        } else {
            // On disk, manifests are collected oldest first. If our version had been collected, its parent would be
            // gone too.
            was_written_by(folder, manifest.version - 1, manifest.parent)?
        };
        if is_new || read_manifest(folder, manifest.version + 1)?.is_some_and(|next| next.parent == self.writer) {
            return Ok(true);
        }
        match read_manifest(folder, manifest.version)? {
            Some(_) => Ok(false),
            None => Err(Error::Storage("this run's manifest was collected before it could be confirmed".into())),
        }
    }

    /// The conflict error, if another writer has committed since this began. That writer may have deleted this run's
    /// files.
    pub fn overtaken(&self) -> Option<Error> {
        let later = versions_after(&self.base.folder, self.base.manifest.version).ok()?;
        (!later.is_empty()).then(|| self.conflict())
    }

    fn conflict(&self) -> Error {
        let pond = self.base.folder.pond();
        Error::Conflict(format!(
            "another writer committed to Pond `{pond}` during this run, which wrote nothing; run it again"
        ))
    }
}

/// The data and index files of the tables that `before` has and `after` lacks under any name.
fn files_of_dropped_tables(before: &Manifest, after: &Manifest) -> Vec<String> {
    let mut dropped = before.clone();
    dropped.tables.retain(|name, _| !after.tables.contains_key(name));
    dropped.outputs.retain(|name, _| !after.tables.contains_key(name));
    dropped.files().difference(&after.files()).map(|file| (*file).to_owned()).collect()
}

/// Tries to lock the Pond until `wait` has passed, and returns the last attempt.
fn wait_for_lock(folder: &Folder, wait: Duration) -> Result<LockAttempt> {
    let start = Instant::now();
    let mut pause = Duration::from_micros(200);
    loop {
        let lock =
            folder.store().try_lock(&folder.path(LOCK)).map_err(|e| Error::io("write to", &folder.locate(""), e))?;
        if !matches!(lock, LockAttempt::Busy) || start.elapsed() >= wait {
            return Ok(lock);
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(10));
    }
}
