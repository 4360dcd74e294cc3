//! Lists the files that paths, globs, folders and URLs name. Nothing here reads a file, but every call blocks.

use std::{
    collections::HashSet,
    fs,
    io::ErrorKind as IoErrorKind,
    path::{Path, PathBuf},
};

use ripple_engine::{Error, ErrorKind, Result, internal::did_you_mean};

use super::{
    bucket::{Buckets, RemoteObject},
    folders::{DELTA_LOG, Partition, is_job_marker, may_belong_to_delta, partitions},
    paths::{anchor, as_url, name_order, path_text, real_path, relative_path, resolve},
    pattern::{FolderEntry, GLOB_MARKS, Pattern},
    stamp::{FileStamp, Inode},
};
use crate::credentials::hide_in_error;

/// The path that stands for standard input.
pub const STANDARD_INPUT: &str = "-";

/// A file, a pipe or an object.
#[derive(Debug, Clone)]
pub struct ListedFile {
    /// Its path as its pattern spells it, or its URL.
    pub path: PathBuf,
    /// Its absolute path with no links, which is the same however a pattern spells it.
    pub real_path: PathBuf,
    /// The position of the pattern that found it.
    pub pattern: usize,
    /// Its path from the folder that the pattern starts with.
    pub name: String,
    /// `None` for a pipe.
    pub stamp: Option<FileStamp>,
    pub inode: Option<Inode>,
    pub partitions: Vec<Partition>,
    pub(super) remote: Option<RemoteObject>,
}

impl ListedFile {
    /// Reads the stamp and the inode of a local file again.
    pub(super) fn refresh(&mut self) {
        self.stamp = FileStamp::of(&self.path);
        self.inode = Inode::of(&self.path);
    }
}

/// The files that some patterns name, and the patterns that name none.
pub struct Listing {
    /// Each file once: pattern by pattern, and in order of name.
    pub files: Vec<ListedFile>,
    pub unmatched: Vec<UnmatchedPattern>,
}

/// A pattern that names no file.
pub struct UnmatchedPattern {
    pub pattern: usize,
    /// Whether it is a plain path with nothing there, rather than a glob or a folder with no file yet.
    pub is_missing: bool,
    pub error: Error,
}

impl Listing {
    /// Lists the files that `patterns` name from the folder `base`.
    pub fn new(base: &Path, patterns: &[PathBuf]) -> Result<Self> {
        let mut lister =
            Lister { base, real_base: real_path(base), buckets: Buckets::default(), plain: HashSet::new() };
        let mut listing = Self { files: Vec::new(), unmatched: Vec::new() };
        for (index, pattern) in patterns.iter().enumerate() {
            if patterns.len() > 1 && pattern.file_name().and_then(|name| name.to_str()).is_some_and(is_job_marker) {
                continue;
            }
            let mut files = match as_url(pattern) {
                Some(url) => lister.objects(index, url)?,
                None => lister.files(index, pattern)?,
            };
            if files.is_empty() {
                listing.unmatched.push(unmatched(index, base, pattern));
            }
            files.sort_by_cached_key(|file| name_order(&file.name));
            listing.files.extend(files);
        }
        listing.remove_repeats();
        Ok(listing)
    }

    /// Keeps each file once. If a link such as `latest.csv` and its target are both listed, the target is kept, because
    /// its name decides its place in the order.
    fn remove_repeats(&mut self) {
        let is_link = |file: &ListedFile| file.remote.is_none() && file.path.is_symlink();
        let direct: HashSet<_> =
            self.files.iter().filter(|file| !is_link(file)).map(|file| file.real_path.clone()).collect();
        let mut seen = HashSet::new();
        self.files
            .retain(|file| !(is_link(file) && direct.contains(&file.real_path)) && seen.insert(file.real_path.clone()));
    }

    /// The files, provided that each pattern names some.
    pub fn complete(self) -> Result<Vec<ListedFile>> {
        self.unmatched.into_iter().next().map_or(Ok(self.files), |unmatched| Err(unmatched.error))
    }
}

/// The files that `patterns` name from the folder `base`, if any.
pub fn list(base: &Path, patterns: &[PathBuf]) -> Result<Vec<ListedFile>> {
    Ok(Listing::new(base, patterns)?.files)
}

/// Expands patterns, and remembers the buckets and folders that it has seen.
struct Lister<'a> {
    base: &'a Path,
    real_base: PathBuf,
    buckets: Buckets,
    /// The local folders that are known to be no Delta tables.
    plain: HashSet<PathBuf>,
}

impl Lister<'_> {
    /// Lists the objects that `url` names. `pattern` is its position among the patterns.
    fn objects(&mut self, pattern: usize, url: &str) -> Result<Vec<ListedFile>> {
        let found = self.buckets.find(url)?;
        if let Some(table) = found.delta_table {
            return Err(delta_error(&table));
        }
        let listed = |(name, remote): (PathBuf, RemoteObject)| {
            let path = PathBuf::from(remote.url());
            ListedFile {
                real_path: path.clone(),
                pattern,
                name: path_text(&name),
                stamp: Some(remote.stamp()),
                inode: None,
                partitions: partitions(&path),
                remote: Some(remote),
                path,
            }
        };
        Ok(found.objects.into_iter().map(listed).collect())
    }

    /// Lists the local files that `pattern` names. A path that exists is never taken for a glob.
    fn files(&mut self, index: usize, pattern: &Path) -> Result<Vec<ListedFile>> {
        let (start, rest) = anchor(self.base, pattern);
        let path = start.join(rest);
        let (folder, pattern) = match rest.to_str().filter(|text| text.contains(GLOB_MARKS)) {
            _ if path.is_dir() => (path, Pattern::whole_folder()),
            _ if path == Path::new(STANDARD_INPUT) || !is_absent(&path) => {
                let name = PathBuf::from(path.file_name().unwrap_or_default());
                return Ok(vec![self.file(index, path, &name)?]);
            }
            Some(glob) => {
                let (folder, pattern) = Pattern::parse(glob).map_err(|error| failure(&path, error))?;
                (start.join(folder), pattern)
            }
            None => return Ok(Vec::new()),
        };
        let found = pattern.walk(|level| level.iter().map(|below| list_folder(&folder.join(below))).collect())?;
        found.into_iter().map(|(name, ())| self.file(index, folder.join(&name), &name)).collect()
    }

    /// Describes the local file at `path`, and refuses one that is a part of a Delta table.
    fn file(&mut self, pattern: usize, path: PathBuf, name: &Path) -> Result<ListedFile> {
        let real_path = real_path(&path);
        for spelling in [&path, &real_path].into_iter().filter(|spelling| may_belong_to_delta(spelling)) {
            // The folders that a `..` leaves are not above the file.
            for folder in spelling.ancestors().skip(1).take_while(|folder| folder.file_name().is_some()) {
                if self.plain.insert(folder.to_owned()) && folder.join(DELTA_LOG).is_dir() {
                    return Err(delta_error(&folder.display().to_string()));
                }
            }
        }
        // Folders such as `day=1` give columns. Those above the project count only if the pattern names them. With a
        // link, they may be in the spelled path or in the real one, so the path with more of them is used.
        let spelled = path.strip_prefix(self.base).unwrap_or(&path);
        let spelled = if spelled.is_relative() { spelled } else { name };
        let below_dots = spelled.ancestors().find(|ancestor| ancestor.ends_with(".."));
        let spelled = below_dots.and_then(|dots| spelled.strip_prefix(dots).ok()).unwrap_or(spelled);
        let from_base = relative_path(&self.real_base, &real_path);
        let columns = std::cmp::max_by_key(partitions(&from_base), partitions(spelled), Vec::len);
        let name = path_text(name);
        let mut listed =
            ListedFile { path, real_path, pattern, name, stamp: None, inode: None, partitions: columns, remote: None };
        listed.refresh();
        Ok(listed)
    }
}

/// Whether nothing exists at `path`. Another failure, such as a refused permission, is reported when the file is read.
fn is_absent(path: &Path) -> bool {
    let kind = path.symlink_metadata().err().map(|error| error.kind());
    matches!(kind, Some(IoErrorKind::NotFound | IoErrorKind::NotADirectory | IoErrorKind::InvalidFilename))
}

/// The entries of `folder`, without the links that lead back to a folder above it.
fn list_folder(folder: &Path) -> Result<Vec<FolderEntry<()>>> {
    let entries = match fs::read_dir(Path::new(".").join(folder)) {
        Err(error) if matches!(error.kind(), IoErrorKind::NotFound | IoErrorKind::NotADirectory) => {
            return Ok(Vec::new());
        }
        entries => entries.map_err(|error| failure(folder, error))?,
    };
    let mut found = Vec::new();
    for entry in entries {
        let entry = entry.map_err(|error| failure(folder, error))?;
        let kind = entry.file_type().map_err(|error| failure(&entry.path(), error))?;
        let is_folder = kind.is_dir() || (kind.is_symlink() && entry.path().is_dir());
        let leads_back = is_folder && kind.is_symlink() && real_path(folder).starts_with(real_path(&entry.path()));
        if !leads_back {
            found.push(FolderEntry { name: entry.file_name(), is_folder, details: () });
        }
    }
    Ok(found)
}

/// Explains why `pattern` names no file.
fn unmatched(index: usize, base: &Path, pattern: &Path) -> UnmatchedPattern {
    let path = resolve(base, pattern);
    let text = pattern.to_string_lossy();
    let shown = path.display();
    let is_folder = path.is_dir() || (as_url(pattern).is_some() && text.ends_with('/'));
    let is_missing = !is_folder && !text.contains(GLOB_MARKS);
    let message = if is_folder {
        let example = path.join("*.txt");
        format!("{shown} holds no file that is named as data; name its files, as in '{}'", example.display())
    } else if is_missing {
        format!("{shown}: no such file{}", nearest_file(&path))
    } else {
        format!("no file matches {shown}; check the pattern")
    };
    UnmatchedPattern { pattern: index, is_missing, error: hide_in_error(Error::new(ErrorKind::Input, message)) }
}

/// Advice for a missing file: a similar name in the same folder, if there is one.
fn nearest_file(path: &Path) -> String {
    let folder = Path::new(".").join(path.parent().unwrap_or(Path::new("")));
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let wanted = path.file_name().unwrap_or_default().to_string_lossy();
    Some(did_you_mean(&wanted, names.iter().map(String::as_str)))
        .filter(|nearest| !nearest.is_empty())
        .unwrap_or_else(|| "; check the path".into())
}

/// The error for files that belong to the Delta table at `table`.
fn delta_error(table: &str) -> Error {
    let message = format!(
        "{table} is a Delta table: only its {DELTA_LOG} says which of its files and rows are current, so they cannot be \
         read as plain Parquet; follow it with a Ripple in pond.toml that has `delta = {table:?}`"
    );
    Error::new(ErrorKind::Input, message)
}

fn failure(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Input, format!("{}: {cause}", path.display()))
}
