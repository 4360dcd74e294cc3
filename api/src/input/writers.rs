//! Waiting for files that are still being written.
//!
//! A finished file costs no wait. There are two signs of an unfinished one: a process has it open for writing, which
//! only Linux shows, or it has just changed and stops in the middle of a line.

use std::{
    collections::HashSet,
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use ripple_engine::{Error, ErrorKind};

use super::{contents::Contents, listing::ListedFile, stamp::nanoseconds};

/// The longest wait for files that keep changing.
const MAX_WAIT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A writer that has written nothing for this long is no longer waited for.
const STALLED_AFTER: Duration = Duration::from_secs(2);
/// A last line with no line break counts as whole once the file has been left alone for this long.
const LAST_LINE_DELAY: Duration = Duration::from_secs(1);
/// Looking through all processes takes some milliseconds, so it is not done for files older than this.
const MAX_WRITER_IDLE_TIME: Duration = Duration::from_secs(24 * 3600);

/// The signatures of gzip, zstd, zip, Parquet and Arrow files. Their readers notice a file that is cut short.
const SELF_CHECKING: &[&[u8]] = &[b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"PK\x03\x04", b"PAR1", b"ARROW1", &[0xff; 4]];

/// The harm of loading a file that is only partly written. The greater it is, the stricter the wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PartialFileRisk {
    /// Some rows would arrive late. A later load can repair a row that was cut short.
    LateRows,
    /// A row that was cut short would be stored permanently.
    CutRow,
    /// Stored rows would be removed, because the unfinished file lacks them.
    StoredRows,
}

/// Waits until `files` are written, and brings their stamps up to date. It returns the positions of those that are
/// still unfinished after that.
pub fn wait_for_writers(files: &mut [ListedFile], risk: PartialFileRisk) -> Vec<usize> {
    let start = Instant::now();
    let is_recent =
        |file: &ListedFile| file.remote.is_none() && idle_time(file).is_some_and(|time| time < MAX_WRITER_IDLE_TIME);
    let mut waiting: Vec<_> = (0..files.len()).filter(|index| is_recent(&files[*index])).collect();
    let mut unfinished = Vec::new();
    while !waiting.is_empty() {
        let open = open_for_writing(waiting.iter().map(|index| files[*index].real_path.as_path()).collect());
        waiting.retain(|index| {
            let file = &mut files[*index];
            file.refresh();
            let idle_time = idle_time(file).unwrap_or(Duration::MAX);
            if !open.contains(&file.real_path) {
                return risk == PartialFileRisk::CutRow && idle_time < LAST_LINE_DELAY && !looks_whole(file);
            }
            // Some programs keep a finished file open, such as a log or a temporary file.
            if idle_time >= STALLED_AFTER && (risk == PartialFileRisk::StoredRows || !looks_whole(file)) {
                unfinished.push(*index);
            }
            idle_time < STALLED_AFTER
        });
        if start.elapsed() >= MAX_WAIT {
            unfinished.append(&mut waiting);
        } else if !waiting.is_empty() {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
    unfinished.sort_unstable();
    unfinished
}

/// The error for a file whose writer has not finished.
pub fn still_being_written(file: &ListedFile) -> Error {
    let advice = "load it once its writer has closed it";
    Error::new(ErrorKind::Input, format!("{}: it is still being written; {advice}", file.path.display()))
}

/// How long ago a local file last changed. A file server's clock may be ahead of ours, so a time in the future counts
/// like one in the past.
fn idle_time(file: &ListedFile) -> Option<Duration> {
    Some(Duration::from_nanos(nanoseconds(SystemTime::now()).abs_diff(file.stamp?.changed_at())))
}

/// Whether the file ends with a whole line, or is of a format whose reader notices a missing end.
fn looks_whole(file: &ListedFile) -> bool {
    let check = || {
        let size = file.stamp.unwrap_or_default().bytes();
        let contents = Contents::new(Arc::new(File::open(&file.path)?), 0..size);
        let mut last = [0];
        contents.read_exact_at(&mut last, size.saturating_sub(1))?;
        // The JSON reader also notices a file that is cut short.
        io::Result::Ok(matches!(&last, b"}" | b"]") || is_line_boundary(&contents, size)?)
    };
    check().unwrap_or(false)
}

/// Whether the first `size` bytes of `contents` end with a whole line, or are of a format that cannot be read in part.
pub fn is_line_boundary(contents: &Contents, size: u64) -> io::Result<bool> {
    let read = |range: std::ops::Range<u64>| {
        let mut bytes = vec![0; (range.end.min(contents.size()) - range.start) as usize];
        contents.read_exact_at(&mut bytes, range.start).map(|()| bytes)
    };
    let start = read(0..8)?;
    let before = read(size.saturating_sub(2)..size)?;
    let after = read(size..size + 1)?;
    Ok(SELF_CHECKING.iter().any(|signature| start.starts_with(signature))
        // In UTF-16, a zero follows the line end.
        || matches!(before[..], [.., b'\n' | b'\r'] | [b'\n' | b'\r', 0])
        || matches!(after[..], [b'\n' | b'\r']))
}

/// Those of the real `paths` that another process has open for writing, among the processes that we may inspect.
#[cfg(target_os = "linux")]
fn open_for_writing(paths: HashSet<&Path>) -> HashSet<PathBuf> {
    use std::{fs, os::unix::fs::PermissionsExt};

    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let is_other_process = |entry: &fs::DirEntry| {
        entry.file_name().to_str().and_then(|name| name.parse::<u32>().ok()).is_some_and(|id| id != std::process::id())
    };
    let descriptors =
        entries(Path::new("/proc")).filter(is_other_process).flat_map(|id| entries(&id.path().join("fd")));
    // The permissions of a descriptor's link show the mode in which it was opened.
    let is_writable = |link: &fs::DirEntry| link.metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0);
    let written = |link: fs::DirEntry| {
        fs::read_link(link.path()).ok().filter(|target| paths.contains(target.as_path()) && is_writable(&link))
    };
    descriptors.filter_map(written).collect()
}

/// Other systems do not show which files are open.
#[cfg(not(target_os = "linux"))]
fn open_for_writing(_: HashSet<&Path>) -> HashSet<PathBuf> {
    HashSet::new()
}
