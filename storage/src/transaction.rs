//! One run's writes, and the commit that publishes all of them or none.

use std::{
    io::ErrorKind,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    Env, Error, Result, Snapshot, Staging,
    manifest::Manifest,
    snapshot::{find_folder, list_versions, manifest_file, read_manifest, write_hint},
    store::{Folder, Store, Turn},
};

const LOCK: &str = "LOCK";
const PUBLISH_RETRIES: u32 = 20;

/// The next version of a Pond, in the making. Dropped without a commit, it leaves no trace.
#[derive(Debug)]
pub struct Transaction {
    env: Env,
    base: Snapshot,
    next: Mutex<Arc<Manifest>>,
    staging: Staging,
    writer: u64,
    /// Spares writers on one machine a wasted run. Safety does not rest on it.
    turn: Option<Turn>,
}

impl Transaction {
    /// Starts from the newest version, after waiting up to `wait` for other writers. With `None` it takes no turn.
    pub fn begin(env: &Env, store: &Arc<dyn Store>, pond: &str, wait: Option<Duration>) -> Result<Self> {
        let (folder, hint) = find_folder(store, pond)?;
        let turn = wait.map(|wait| take_turn(&folder, wait)).transpose()?;
        let base = Snapshot::newest_in(folder.clone(), hint)?;
        // JSON readers hold integers exactly only up to 2^53.
        let writer = env.clock().random() >> 11;
        let stamp = env.clock().now().max(base.manifest.stamp + 1);
        let staging = Staging::new(folder, base.manifest.version + 1, writer, stamp);
        Ok(Self { env: env.clone(), next: Mutex::new(base.manifest.clone()), base, staging, writer, turn })
    }

    /// Whether it holds the Pond's turn, so that any other writer's files are most likely abandoned.
    pub fn has_turn(&self) -> bool {
        matches!(self.turn, Some(Turn::Taken(_)))
    }

    /// Where its new files go.
    pub fn staging(&self) -> &Staging {
        &self.staging
    }

    /// The version that it started from.
    pub fn base(&self) -> &Snapshot {
        &self.base
    }

    /// The Pond with this run's writes so far.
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
        let (folder, base) = (&self.base.folder, &self.base.manifest);
        let manifest = Manifest {
            version: base.version + 1,
            stamp: self.staging.stamp(),
            committed: self.env.clock().now().max(base.committed),
            writer: self.writer,
            parent: base.writer,
            report,
            ..Manifest::clone(&self.next.lock())
        };
        let named = manifest.files();
        let synced = folder.store().sync(&self.staging.paths(|file| named.contains(file)));
        let published = match synced {
            Ok(()) => self.publish(&manifest, PUBLISH_RETRIES),
            Err(error) => {
                let failed = || Error::io("sync the new files of", &folder.locate(""), error);
                Ok(Err(self.overtaken().unwrap_or_else(failed)))
            }
        };
        if !matches!(published, Ok(Err(_))) {
            self.staging.keep(|file| named.contains(file));
        }
        published.map_err(|doubt| {
            Error::Storage(format!("{doubt}. The run may or may not have been committed; look at the Pond's history"))
        })??;

        let committed = self.base.with(Arc::new(manifest));
        // Without the hint, the next reader only has to look further.
        let _ = write_hint(folder, committed.manifest.version);
        Ok(committed)
    }

    /// Creates the manifest. The inner error means that it certainly did not commit, the outer one that we cannot tell.
    fn publish(&self, manifest: &Manifest, retries: u32) -> Result<Result<()>> {
        let folder = &self.base.folder;
        let file = manifest_file(manifest.version);
        let (path, place) = (folder.path(&file), folder.locate(&file));
        if let Err(error) = folder.store().create_new(&path, &manifest.encode()?) {
            // A lost reply looks like a failure, and after a retry even like a lost race.
            match read_manifest(folder, manifest.version)? {
                Some(found) if found.writer == self.writer => {
                    folder
                        .store()
                        .sync(std::slice::from_ref(&path))
                        .map_err(|error| Error::io("sync", &place, error))?;
                }
                Some(_) => return Ok(Err(self.conflict())),
                // S3 answers so while another put of the same name is in flight, which may yet fail.
                None if error.kind() == ErrorKind::AlreadyExists && retries > 0 => {
                    std::thread::sleep(Duration::from_millis(50));
                    return self.publish(manifest, retries - 1);
                }
                // A request that timed out may still arrive.
                None => return Err(Error::io("write", &place, error)),
            }
        }
        if self.continues_history(manifest)? {
            return Ok(Ok(()));
        }
        folder.store().delete(&path).map_err(|error| Error::io("delete", &place, error))?;
        Ok(Err(self.conflict()))
    }

    /// Whether `manifest` took a new number, and not one that was used and collected while this run lasted.
    /// Manifests are collected oldest first, so in that case our base is gone too.
    fn continues_history(&self, manifest: &Manifest) -> Result<bool> {
        let folder = &self.base.folder;
        let base_stands = match self.base.manifest.version {
            0 => list_versions(folder)? == [1],
            version => read_manifest(folder, version)?.is_some_and(|base| base.writer == manifest.parent),
        };
        if base_stands || read_manifest(folder, manifest.version + 1)?.is_some_and(|next| next.parent == self.writer) {
            return Ok(true);
        }
        match read_manifest(folder, manifest.version)? {
            Some(_) => Ok(false),
            None => Err(Error::Storage("this run's manifest was collected before it could be confirmed".into())),
        }
    }

    /// The conflict, if a rival has committed since this began. That also explains any file of ours that has gone.
    pub fn overtaken(&self) -> Option<Error> {
        let newest = list_versions(&self.base.folder).ok()?.pop()?;
        (newest > self.base.manifest.version).then(|| self.conflict())
    }

    fn conflict(&self) -> Error {
        let pond = self.base.folder.pond();
        Error::Conflict(format!(
            "another writer committed to Pond `{pond}` during this run, which wrote nothing; run it again"
        ))
    }
}

fn take_turn(folder: &Folder, wait: Duration) -> Result<Turn> {
    let (start, mut pause) = (Instant::now(), Duration::from_micros(200));
    loop {
        let turn =
            folder.store().try_turn(&folder.path(LOCK)).map_err(|e| Error::io("write to", &folder.locate(""), e))?;
        if !matches!(turn, Turn::Busy) || start.elapsed() >= wait {
            return Ok(turn);
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(10));
    }
}
