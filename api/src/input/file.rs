//! Opening input files, and telling their formats apart.

use std::{
    fmt,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use flate2::bufread::MultiGzDecoder;
use ripple_engine::{Error, ErrorKind, Result, internal::did_you_mean};
use tempfile::TempDir;

use super::{
    bucket::{self, Matches},
    options::Format,
    paths::{as_url, no_match},
};

const GZIP: &[u8] = b"\x1f\x8b";

/// A tar archive has its signature at this offset.
const TAR: (usize, &[u8]) = (257, b"ustar");
const WEB_PAGE: &str = "a web page, as a failed download leaves; fetch the table again";

/// Signatures of files that people hand in by mistake, and what to do with each.
const FOREIGN: &[(&[u8], &str)] = &[
    (b"PK\x03\x04", "a zip archive or an Excel workbook; unpack it, or save the sheet as CSV"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it, or use gzip"),
    (b"\xfd7zXZ\0", "compressed with xz; unpack it, or use gzip"),
    (b"BZh91AY", "compressed with bzip2; unpack it, or use gzip"),
    (b"Obj\x01", "an Avro file; export it as Parquet"),
    (b"<!DOCTYPE", WEB_PAGE),
    (b"<html", WEB_PAGE),
    (b"<?xml", "XML; export the table as CSV or JSON"),
    (b"version https://git-lfs", "a Git LFS pointer; fetch the file with `git lfs pull`"),
    (b"SQLite format 3\0", "a SQLite database; export the table as CSV"),
    (b"%PDF-", "a PDF document, not a table"),
];

/// A file that can be read more than once.
#[derive(Debug, Clone)]
pub struct InputFile {
    name: Arc<str>,
    path: PathBuf,
    /// Holds what came from a pipe or an object store.
    _spool: Option<Arc<TempDir>>,
}

impl InputFile {
    /// The file at `path` or, for a URL, copies of the objects that it names. Its last part may be a glob.
    pub fn all(path: &Path) -> Result<Vec<Self>> {
        let Some(url) = as_url(path) else { return Ok(vec![Self::new(path)?]) };
        let Matches { parent, store, objects } = bucket::find(url)?;
        if objects.is_empty() {
            return Err(no_match(path));
        }
        let spool = Arc::new(TempDir::new().map_err(|error| Error::wrap(ErrorKind::Input, error).context(url))?);
        let copies = objects.iter().enumerate().map(|(number, object)| {
            let path = spool.path().join(number.to_string());
            store.download(&object.name, &path)?;
            Ok(Self { name: format!("{parent}/{}", object.name).into(), path, _spool: Some(spool.clone()) })
        });
        copies.collect()
    }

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
        let spool = TempDir::new().map_err(|error| self.error(error))?;
        let path = spool.path().join("piped");
        File::create(&path).and_then(|mut copy| io::copy(&mut pipe, &mut copy)).map_err(|error| self.error(error))?;
        Ok(Self { name: self.name, path, _spool: Some(Arc::new(spool)) })
    }

    fn raw(&self) -> Result<File> {
        File::open(&self.path).map_err(|error| self.error(error))
    }

    /// The file as it is stored, for a reader that seeks.
    pub fn seekable(&self) -> Result<File> {
        let mut start = [0; GZIP.len()];
        if self.raw()?.read_exact(&mut start).is_ok() && start == GZIP {
            return Err(self.error("only text formats can be read gzipped; unpack it"));
        }
        self.raw()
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
        if let Some(what) = foreign(&head) {
            return Err(self.error(format!("this is {what}")));
        }
        let name = self.name.to_lowercase();
        let extension = name.trim_end_matches(".gz").rsplit('.').next().unwrap_or_default();
        let mut marks = head.iter().filter(|byte| byte.is_ascii_graphic());
        let looks_like_json = matches!(
            (marks.next(), marks.next()),
            (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'{' | b'[' | b']' | b'"'))
        );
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

/// What a file that starts with `head` is, if it is in no format that can be read.
fn foreign(head: &[u8]) -> Option<&'static str> {
    if head.get(TAR.0..).is_some_and(|rest| rest.starts_with(TAR.1)) && head[..TAR.0].ends_with(&[0]) {
        return Some("a tar archive; unpack it");
    }
    let start = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start();
    let is_signed =
        |signature: &[u8]| start.get(..signature.len()).is_some_and(|own| own.eq_ignore_ascii_case(signature));
    FOREIGN.iter().find(|(signature, _)| is_signed(signature)).map(|(_, what)| *what)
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
