//! Temporary files and folders that need a name.
//!
//! Only their owner can read them. They are removed when they are dropped or the process [cleans up](crate::cleanup).
//! Each is locked while it is in use, so the next process can remove those that a killed one left behind.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Once,
};

use crate::cleanup::{Cleanup, check_writes_allowed};

const PREFIX: &str = ".ripple-temporary-";

/// A private temporary file or folder.
#[derive(Debug)]
pub struct Temporary {
    path: PathBuf,
    _cleanup: Cleanup,
    _lock: Option<File>,
}

impl Temporary {
    /// An empty folder in the system's temporary folder.
    pub fn folder() -> io::Result<Self> {
        static REMOVE_ABANDONED: Once = Once::new();
        let parent = std::env::temp_dir();
        REMOVE_ABANDONED.call_once(|| remove_abandoned(&parent));
        Self::create(&parent, |path| private_folders().create(path))
    }

    /// An empty file in `parent`. To keep it, rename it.
    pub fn file_in(parent: &Path) -> io::Result<Self> {
        remove_abandoned(parent);
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        Self::create(parent, |path| options.write(true).create_new(true).open(path).map(drop))
    }

    /// Its absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Calls `create` with a new path in `parent`, and locks what it made.
    fn create(parent: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<Self> {
        let path = std::path::absolute(parent.join(format!("{PREFIX}{:032x}", rand::random::<u128>())))?;
        // It gets its final name only after it is locked. Otherwise another process could remove it as abandoned.
        let unlocked = path.with_extension("new");
        let names = [unlocked.clone(), path.clone()];
        let cleanup = Cleanup::new(move || names.iter().for_each(|name| remove(name)));
        check_writes_allowed()?;
        create(&unlocked)?;
        // Only on Unix does a lock leave the file free for writing through another handle.
        let lock = File::open(&unlocked).ok().filter(|file| cfg!(unix) && file.try_lock().is_ok());
        if lock.is_none() {
            return Ok(Self { path: unlocked, _cleanup: cleanup, _lock: None });
        }
        fs::rename(&unlocked, &path)?;
        Ok(Self { path, _cleanup: cleanup, _lock: lock })
    }
}

/// A builder of folders that only their owner can enter.
pub(crate) fn private_folders() -> fs::DirBuilder {
    #[cfg_attr(not(unix), expect(unused_mut, reason = "only Unix has modes"))]
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
}

fn remove(path: &Path) {
    // Try several times, because another thread may add a file while the folder is being emptied.
    for _ in 0..3 {
        let Ok(found) = path.symlink_metadata() else { return };
        let _ = if found.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    }
}

/// Removes the temporary files and folders in `parent` that no process has locked.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let path = entry.path();
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && path.extension().is_none()
            && entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_file());
        if is_ours && File::open(&path).is_ok_and(|file| file.try_lock().is_ok()) {
            remove(&path);
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn they_are_private_and_go_when_dropped() {
        let folder = Temporary::folder().unwrap();
        let file = Temporary::file_in(folder.path()).unwrap();
        for temporary in [file, folder] {
            let path = temporary.path().to_owned();
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
            drop(temporary);
            assert!(!path.exists());
        }
    }

    #[test]
    fn those_of_a_killed_process_are_removed_and_those_in_use_are_not() {
        let parent = tempfile::tempdir().unwrap();
        let in_use = Temporary::file_in(parent.path()).unwrap();
        let abandoned = parent.path().join(format!("{PREFIX}0123"));
        let unrelated = parent.path().join("report.csv");
        fs::create_dir_all(abandoned.join("inner")).unwrap();
        fs::write(&unrelated, "").unwrap();
        Temporary::file_in(parent.path()).unwrap();
        assert!(in_use.path().exists() && unrelated.exists() && !abandoned.exists());
    }
}
