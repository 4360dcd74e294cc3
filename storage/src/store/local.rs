//! A store in a folder on disk. The local store of `object_store` never syncs, so its commits would not be durable.

use std::{
    collections::BTreeSet,
    fs::{self, File, Metadata, TryLockError},
    io::{self, BufWriter, ErrorKind, Write},
    panic::resume_unwind,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread::JoinHandle,
};

use bytes::Bytes;
use chrono::{DateTime, Utc};

use super::{Blob, Listed, LockAttempt, Store, Upload, is_disk_full, unless_missing};
use crate::cleanup::check_writes_allowed;

/// How many files are synced in parallel.
const SYNC_THREADS: usize = 8;
/// When a file has grown by this much, a sync starts in the background, so that the commit has little left to wait for.
const EARLY_SYNC_BYTES: usize = 4 << 20;
/// The most files that the process keeps open for reading. This is half of the lowest common limit on open files.
const MAX_HELD_FILES: usize = 128;

type SyncFn = fn(&Path) -> io::Result<()>;

static HELD_FILES: AtomicUsize = AtomicUsize::new(0);

/// A [`Store`] in a folder, which is created on the first write.
#[derive(Debug)]
pub struct LocalStore {
    root: PathBuf,
}

impl LocalStore {
    /// The store at `root`.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// Opens a file for writing, making its folders if they are missing.
    fn writable(&self, path: &str, create_new: bool) -> io::Result<File> {
        check_writes_allowed()?;
        let path = self.root.join(path);
        let open = || File::options().write(true).create(true).truncate(false).create_new(create_new).open(&path);
        match open() {
            Err(error) if error.kind() == ErrorKind::NotFound => create_folder(parent(&path)).and_then(|()| open()),
            opened => opened,
        }
    }

    /// Writes `bytes` under a temporary name, calls `sync`, and then gives the file the name `path` unless that is taken.
    fn link_draft(&self, path: &str, bytes: &[u8], sync: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let draft = format!("{path}.{:016x}.tmp", rand::random::<u64>());
        let mut file = self.writable(&draft, true)?;
        let draft = self.root.join(draft);
        let path = self.root.join(path);
        let synced = file.write_all(bytes).and_then(|()| sync(&file));
        // Unlike a rename, a link fails if another writer has created the file.
        let linked = synced.and_then(|()| hard_link(&draft, &path));
        // A draft that stays behind is collected with the other garbage.
        let _ = fs::remove_file(draft);
        linked.and_then(|()| sync_folder(parent(&path)))
    }
}

/// A locked file. Closing it would not unlock it while the child of a `fork` has it open too.
#[derive(Debug)]
struct HeldLock(File);

impl Drop for HeldLock {
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

impl Store for LocalStore {
    fn open(&self, path: &str) -> io::Result<Arc<dyn Blob>> {
        let path = self.root.join(path);
        let file = File::open(&path)?;
        if HELD_FILES.fetch_update(Relaxed, Relaxed, |held| (held < MAX_HELD_FILES).then_some(held + 1)).is_ok() {
            return Ok(Arc::new(HeldFile(file)));
        }
        Ok(Arc::new(ReopenedFile { path, identity: identity_of(&file)? }))
    }

    fn read(&self, path: &str) -> io::Result<Bytes> {
        fs::read(self.root.join(path)).map(Bytes::from)
    }

    fn stat(&self, path: &str) -> io::Result<Listed> {
        listed(path.rsplit('/').next().unwrap_or(path).to_owned(), &fs::metadata(self.root.join(path))?)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<Listed>> {
        let mut found = Vec::new();
        for entry in unless_missing(fs::read_dir(self.root.join(folder)))?.into_iter().flatten() {
            let entry = entry?;
            // A file may be collected while we list, and a name that is not UTF-8 is none of ours.
            if let (Some(metadata), Ok(name)) =
                (unless_missing(fs::metadata(entry.path()))?, entry.file_name().into_string())
            {
                found.push(listed(name, &metadata)?);
            }
        }
        Ok(found)
    }

    fn names_after(&self, folder: &str, name: &str) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in unless_missing(fs::read_dir(self.root.join(folder)))?.into_iter().flatten() {
            names.extend(entry?.file_name().into_string().ok().filter(|found| found.as_str() > name));
        }
        Ok(names)
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn Upload>> {
        let file = BufWriter::with_capacity(256 << 10, self.writable(path, true)?);
        Ok(Box::new(LocalUpload { file, unsynced: 0, syncing: None }))
    }

    fn sync(&self, paths: &[String]) -> io::Result<()> {
        let paths: Vec<PathBuf> = paths.iter().map(|path| self.root.join(path)).collect();
        let folders: BTreeSet<&Path> = paths.iter().map(|path| parent(path)).collect();
        let files = paths.iter().map(|path| (path.as_path(), sync_file as SyncFn));
        let syncs: Vec<_> = files.chain(folders.into_iter().map(|folder| (folder, sync_folder as _))).collect();
        // Syncs that wait together share one journal commit and one flush of the disk's cache.
        let mut groups = syncs.chunks(syncs.len().div_ceil(SYNC_THREADS).max(1));
        let sync_group = |group: &[(&Path, SyncFn)]| group.iter().try_for_each(|(path, sync)| sync(path));
        let own = groups.next().unwrap_or_default();
        beside(groups.map(|group| move || sync_group(group)), || sync_group(own))
    }

    fn create_new(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.link_draft(path, bytes, File::sync_all)
    }

    fn create_new_after(&self, path: &str, bytes: &[u8], first: &dyn Fn() -> io::Result<()>) -> io::Result<()> {
        self.link_draft(path, bytes, |file| beside([|| file.sync_all()], first))
    }

    fn overwrite(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        // Truncating first would make ext4 flush the file on close.
        let mut file = self.writable(path, false)?;
        file.write_all(bytes)?;
        file.set_len(bytes.len() as u64)
    }

    fn delete(&self, path: &str) -> io::Result<()> {
        unless_missing(fs::remove_file(self.root.join(path))).map(drop)
    }

    fn try_lock(&self, path: &str) -> io::Result<LockAttempt> {
        let file = self.writable(path, false)?;
        Ok(match file.try_lock() {
            Ok(()) => LockAttempt::Acquired(Box::new(HeldLock(file))),
            Err(TryLockError::WouldBlock) => LockAttempt::Busy,
            Err(TryLockError::Error(_)) => LockAttempt::Unsupported,
        })
    }

    fn locate(&self, path: &str) -> String {
        self.root.join(path).display().to_string()
    }

    fn address(&self) -> Option<String> {
        self.root.to_str().map(str::to_owned)
    }
}

/// Runs `own` on this thread, while each of `others` runs on a thread of its own.
fn beside(
    others: impl IntoIterator<Item = impl FnOnce() -> io::Result<()> + Send>,
    own: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    std::thread::scope(|scope| {
        let threads = others.into_iter().map(|work| std::thread::Builder::new().spawn_scoped(scope, work));
        let threads: Vec<_> = threads.collect::<io::Result<_>>()?;
        own()?;
        threads.into_iter().try_for_each(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

/// An open file that counts towards [`MAX_HELD_FILES`].
#[derive(Debug)]
struct HeldFile(File);

impl Blob for HeldFile {
    fn read(&self, offset: u64, len: usize) -> io::Result<Bytes> {
        Blob::read(&self.0, offset, len)
    }
}

impl Drop for HeldFile {
    fn drop(&mut self) {
        HELD_FILES.fetch_sub(1, Relaxed);
    }
}

/// A file that is opened for each read, because the process holds too many others.
#[derive(Debug)]
struct ReopenedFile {
    path: PathBuf,
    identity: u64,
}

impl Blob for ReopenedFile {
    fn read(&self, offset: u64, len: usize) -> io::Result<Bytes> {
        let file = File::open(&self.path)?;
        if identity_of(&file)? != self.identity {
            return Err(io::Error::other("it was replaced while it was being read; run again"));
        }
        Blob::read(&file, offset, len)
    }
}

/// A number that changes whenever the file is replaced or written.
fn identity_of(file: &File) -> io::Result<u64> {
    Ok(listed(String::new(), &file.metadata()?)?.identity)
}

/// A file that is being written.
struct LocalUpload {
    file: BufWriter<File>,
    /// The bytes written since the last early sync began.
    unsynced: usize,
    /// The thread of the early sync that was started last.
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl LocalUpload {
    /// Waits for the early sync, and returns its error. The system reports a failed write to only one sync, so the
    /// commit's own sync would miss it.
    fn end_early_sync(&mut self) -> io::Result<()> {
        self.syncing.take().map_or(Ok(()), |thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

impl Write for LocalUpload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= EARLY_SYNC_BYTES && self.syncing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.end_early_sync()?;
            // If no file descriptor or thread is available, the commit syncs the whole file.
            let start = |file: File| std::thread::Builder::new().spawn(move || file.sync_data());
            self.unsynced = 0;
            self.syncing = self.file.get_ref().try_clone().and_then(start).ok();
        }
        self.file.write(bytes).inspect(|written| self.unsynced += written).map_err(explain_full_disk)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush().map_err(explain_full_disk)
    }
}

impl Upload for LocalUpload {
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.flush().and_then(|()| self.end_early_sync())
    }
}

/// Adds the way forward to the error for a full disk.
fn explain_full_disk(error: io::Error) -> io::Error {
    if !is_disk_full(&error) {
        return error;
    }
    io::Error::new(error.kind(), format!("{error}; free some space, or `drop` or `compact` tables, and run again"))
}

fn hard_link(original: &Path, link: &Path) -> io::Result<()> {
    fs::hard_link(original, link).map_err(explain_link_failure)
}

/// Names the likely cause of a failed link. A file was just created in the same folder, so the cause is not
/// permissions.
fn explain_link_failure(error: io::Error) -> io::Error {
    use ErrorKind::{CrossesDevices, InvalidInput, PermissionDenied, TooManyLinks, Unsupported};
    if !matches!(error.kind(), PermissionDenied | Unsupported | CrossesDevices | TooManyLinks | InvalidInput) {
        return error;
    }
    let message = format!(
        "its file system does not support hard links, which a commit needs ({error}). FAT, exFAT and some shared folders \
         have none; keep the Catchment on another disk, or in a bucket"
    );
    io::Error::new(Unsupported, message)
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// As `create_dir_all`, but each new folder's name survives a crash.
fn create_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    create_folder(parent(folder))?;
    match fs::create_dir(folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => sync_folder(parent(folder)),
    }
}

fn sync_file(path: &Path) -> io::Result<()> {
    // Only Unix syncs a file that it may not write.
    File::options().read(true).write(!cfg!(unix)).open(path)?.sync_all()
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    // Only Unix can open a folder to sync it.
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

/// Describes the file `name` for a listing.
fn listed(name: String, metadata: &Metadata) -> io::Result<Listed> {
    let modified = DateTime::<Utc>::from(metadata.modified()?);
    #[cfg_attr(not(unix), expect(unused_mut, reason = "only Unix adds to it"))]
    let mut fields = vec![metadata.len(), modified.timestamp() as u64, modified.timestamp_subsec_nanos().into()];
    // A copy that keeps the size and the modification time still has a new inode or change time.
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        fields.extend([metadata.ino(), metadata.ctime() as u64, metadata.ctime_nsec() as u64]);
    }
    let fields: Vec<u8> = fields.into_iter().flat_map(u64::to_le_bytes).collect();
    let identity = twox_hash::XxHash3_64::oneshot(&fields);
    Ok(Listed {
        name,
        is_folder: metadata.is_dir(),
        bytes: metadata.len(),
        modified: modified.timestamp_micros(),
        identity,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_link_names_the_file_system_and_a_lost_race_stays_one() {
        for kind in [ErrorKind::PermissionDenied, ErrorKind::Unsupported] {
            assert!(explain_link_failure(kind.into()).to_string().contains("does not support hard links"));
        }
        assert_eq!(explain_link_failure(ErrorKind::AlreadyExists.into()).kind(), ErrorKind::AlreadyExists);
    }

    #[test]
    fn a_new_file_appears_only_after_the_work_before_it_has_succeeded() {
        let folder = tempfile::tempdir().unwrap();
        let store = LocalStore::new(folder.path());
        assert!(store.create_new_after("a/1", b"one", &|| Err(ErrorKind::StorageFull.into())).is_err());
        assert!(store.list("a").unwrap().is_empty());
        let is_absent = || store.stat("a/1").map_or(Ok(()), |_| Err(ErrorKind::AlreadyExists.into()));
        store.create_new_after("a/1", b"one", &is_absent).unwrap();
        assert_eq!((store.read("a/1").unwrap(), store.list("a").unwrap().len()), ("one".into(), 1));
    }

    #[test]
    fn a_file_that_is_not_held_open_is_never_read_in_another_version() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("t.parquet");
        fs::write(&path, "old").unwrap();
        let file = ReopenedFile { identity: identity_of(&File::open(&path).unwrap()).unwrap(), path: path.clone() };
        assert_eq!(file.read(0, 3).unwrap(), "old");
        fs::write(&path, "newer").unwrap();
        assert!(file.read(0, 3).unwrap_err().to_string().contains("replaced"));
    }
}
