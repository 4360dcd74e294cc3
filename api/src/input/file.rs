//! Finding input files, and telling their formats apart.

use std::{
    collections::HashSet,
    fmt,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use flate2::bufread::MultiGzDecoder;
use ripple_engine::{Error, ErrorKind, Result, did_you_mean};
use tempfile::TempPath;

use super::options::Format;

const GZIP: &[u8] = b"\x1f\x8b";

/// Signatures of files that people hand in by mistake, and what to do with each.
const FOREIGN: [(&[u8], &str); 6] = [
    (b"PK\x03\x04", "a zip archive or an Excel workbook; unpack it, or save the sheet as CSV"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it, or use gzip"),
    (b"\xfd7zXZ\0", "compressed with xz; unpack it, or use gzip"),
    (b"SQLite format 3\0", "a SQLite database; export the table as CSV"),
    (b"%PDF-", "a PDF document, not a table"),
];

/// The folder that `path` starts from, which is `base` unless it starts with `~`, and the rest of it.
fn anchor<'a>(base: &Path, path: &'a Path) -> (PathBuf, &'a Path) {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => (home, rest),
        _ => (base.to_owned(), path),
    }
}

/// `path` from `base`, or from the home folder if it starts with `~`.
pub fn resolve(base: &Path, path: &Path) -> PathBuf {
    let (base, rest) = anchor(base, path);
    base.join(rest)
}

/// The files that `pattern` names, in order of name. A path that exists is never a glob.
fn matching(base: &Path, pattern: &Path) -> Result<Vec<PathBuf>> {
    let (base, pattern) = anchor(base, pattern);
    let path = base.join(pattern);
    let glob = pattern.to_str().filter(|text| text.contains(['*', '?', '[']) && !path.exists());
    let Some(glob) = glob else { return Ok(vec![path]) };
    let escaped = Path::new(&glob::Pattern::escape(&base.to_string_lossy())).join(glob);
    // Hidden files are editors' locks and half-written uploads.
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let fail = |cause: &dyn fmt::Display| Error::new(ErrorKind::Input, format!("{}: {cause}", path.display()));
    let found = glob::glob_with(&escaped.to_string_lossy(), options).map_err(|error| fail(&error))?;
    let mut found = found.collect::<Result<Vec<_>, _>>().map_err(|error| fail(&error))?;
    found.retain(|path| !path.is_dir());
    Ok(found)
}

/// The files that any of `patterns` names, each once.
pub fn matching_any(base: &Path, patterns: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let found = patterns.iter().map(|pattern| matching(base, pattern)).collect::<Result<Vec<_>>>()?;
    let mut seen = HashSet::new();
    Ok(found.into_iter().flatten().filter(|path| seen.insert(path.clone())).collect())
}

/// As [`matching_any`], where each pattern must match something.
pub fn expand(base: &Path, patterns: &[PathBuf]) -> Result<Vec<PathBuf>> {
    match patterns.iter().find(|pattern| matching(base, pattern).is_ok_and(|found| found.is_empty())) {
        Some(pattern) => {
            let message = format!("no file matches {}; check the pattern", base.join(pattern).display());
            Err(Error::new(ErrorKind::Input, message))
        }
        None => matching_any(base, patterns),
    }
}

/// A file that can be read more than once.
#[derive(Debug, Clone)]
pub struct InputFile {
    name: Arc<str>,
    path: PathBuf,
    /// Holds what came from a pipe.
    _spool: Option<Arc<TempPath>>,
}

impl InputFile {
    /// The file at `path`; `-` is standard input.
    pub fn new(path: &Path) -> Result<Self> {
        let file = Self { name: path.display().to_string().into(), path: path.to_owned(), _spool: None };
        if path == Path::new("-") {
            return Self { name: "standard input".into(), ..file }.spooled(io::stdin());
        }
        match path.metadata() {
            Ok(found) if found.is_file() => Ok(file),
            Ok(found) if found.is_dir() => {
                Err(file.error(format!("this is a folder; name its files, as in '{}'", path.join("*.csv").display())))
            }
            Ok(_) => file.clone().spooled(file.raw()?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(file.error(format!("no such file{}", nearest_file(path))))
            }
            Err(error) => Err(file.error(error)),
        }
    }

    fn spooled(self, mut pipe: impl Read) -> Result<Self> {
        let mut spool = tempfile::NamedTempFile::new().map_err(|error| self.error(error))?;
        io::copy(&mut pipe, &mut spool).map_err(|error| self.error(error))?;
        let spool = spool.into_temp_path();
        Ok(Self { name: self.name, path: spool.to_path_buf(), _spool: Some(Arc::new(spool)) })
    }

    /// The file as it is stored.
    pub fn raw(&self) -> Result<File> {
        File::open(&self.path).map_err(|error| self.error(error))
    }

    /// The file's contents, unpacked if it is gzipped.
    pub fn bytes(&self) -> Result<Box<dyn BufRead + Send>> {
        let mut file = BufReader::with_capacity(1 << 16, self.raw()?);
        if file.fill_buf().map_err(|error| self.error(error))?.starts_with(GZIP) {
            return Ok(Box::new(BufReader::with_capacity(1 << 16, MultiGzDecoder::new(file))));
        }
        Ok(Box::new(file))
    }

    /// The first bytes of [`Self::bytes`].
    pub fn head(&self) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        self.bytes()?.take(1024).read_to_end(&mut head).map_err(|error| self.unreadable(error))?;
        Ok(head)
    }

    /// The format that the contents show or, failing that, the name.
    pub fn format(&self) -> Result<Format> {
        let head = self.head()?;
        if let Some((_, what)) = FOREIGN.iter().find(|(signature, _)| head.starts_with(signature)) {
            return Err(self.error(format!("this is {what}")));
        }
        let name = self.name.to_lowercase();
        let extension = name.trim_end_matches(".gz").rsplit('.').next().unwrap_or_default();
        let mut marks = head.iter().filter(|byte| byte.is_ascii_graphic());
        let looks_like_json =
            matches!((marks.next(), marks.next()), (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'{')));
        Ok(match extension {
            _ if head.starts_with(b"PAR1\x15") => Format::Parquet,
            _ if head.starts_with(b"ARROW1\0\0") || head.starts_with(&[0xff; 4]) => Format::Arrow,
            "parquet" | "pq" => Format::Parquet,
            "arrow" | "arrows" | "feather" | "ipc" => Format::Arrow,
            "json" | "jsonl" | "ndjson" => Format::Json,
            _ if looks_like_json => Format::Json,
            _ => Format::Csv,
        })
    }

    /// A line of this file.
    pub fn at(&self, line: u64) -> Place {
        Place { file: self.name.clone(), line }
    }

    /// An `input` error about the file as a whole.
    pub fn error(&self, cause: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Input, format!("{self}: {cause}"))
    }

    /// The error for a read that failed part of the way through.
    pub fn unreadable(&self, cause: impl fmt::Display) -> Error {
        self.error(format!("cannot be read to its end ({cause}); if it is damaged or cut short, fetch it again"))
    }
}

impl fmt::Display for InputFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// A suggestion among the neighbours of a missing file.
fn nearest_file(path: &Path) -> String {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let wanted = path.file_name().unwrap_or_default().to_string_lossy();
    Some(did_you_mean(&wanted, names.iter().map(String::as_str)))
        .filter(|nearest| !nearest.is_empty())
        .unwrap_or_else(|| "; check the path".into())
}

/// A line of an input file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    file: Arc<str>,
    line: u64,
}

impl Place {
    /// An `input` error about this line.
    pub fn error(&self, cause: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Input, format!("{self}: {cause}"))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, line {}", self.file, self.line)
    }
}
