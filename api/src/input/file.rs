//! Opening input files.

use std::{
    fmt,
    fs::File,
    io::{self, BufReader, Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use ripple_engine::{Error, ErrorKind, Result, internal::blocking};

use super::{
    bucket::map_concurrently,
    contents::{Contents, Spool},
    folders::Partition,
    listing::{ListedFile, Listing, STANDARD_INPUT},
    stamp::FileStamp,
    writers::{PartialFileRisk, still_being_written, wait_for_writers},
};

/// One version of a file, which can be read more than once.
#[derive(Debug, Clone)]
pub struct InputFile {
    name: Arc<str>,
    backing: Backing,
    partitions: Arc<[Partition]>,
    /// Shared by the files of one load.
    spool: Arc<Spool>,
}

/// Where a file's bytes are.
#[derive(Debug, Clone)]
enum Backing {
    /// The first `size` bytes of a local file. It is opened only while it is read, since there may be thousands.
    Local { path: PathBuf, stamp: FileStamp, size: u64 },
    /// What came from a pipe or a bucket.
    Copy(Contents),
}

impl InputFile {
    /// Opens the one file at `path`.
    pub fn new(path: &Path) -> Result<Self> {
        let files = Self::fetch(&Listing::new(Path::new(""), &[path.to_owned()])?.complete()?)?;
        let several = |_| Error::new(ErrorKind::Input, format!("{} is not one file", path.display()));
        <[Self; 1]>::try_from(files).map(|[file]| file).map_err(several)
    }

    /// Opens the files that `patterns` name from the folder `base`, after waiting for their writers. Each pattern must
    /// match.
    pub async fn find(base: &Path, patterns: &[PathBuf], risk: PartialFileRisk) -> Result<Vec<Self>> {
        let base = base.to_owned();
        let patterns = patterns.to_vec();
        blocking(move || {
            let mut files = Listing::new(&base, &patterns)?.complete()?;
            match wait_for_writers(&mut files, risk).first() {
                Some(unfinished) => Err(still_being_written(&files[*unfinished])),
                None => Self::fetch(&files),
            }
        })
        .await
    }

    /// Opens the listed versions of `files`. Pipes are copied, and objects are downloaded concurrently. It blocks.
    pub fn fetch(files: &[ListedFile]) -> Result<Vec<Self>> {
        let spool = Arc::default();
        if files.iter().any(|file| file.remote.is_some()) {
            return map_concurrently(files, |file| Self::fetch_one(file, &spool));
        }
        files.iter().map(|file| Self::fetch_one(file, &spool)).collect()
    }

    /// Opens one file, and copies it to `spool` if it is not a regular local file.
    fn fetch_one(listed: &ListedFile, spool: &Arc<Spool>) -> Result<Self> {
        let is_stdin = listed.path == Path::new(STANDARD_INPUT);
        let name = if is_stdin { "standard input".to_owned() } else { listed.path.display().to_string() };
        let failed = |error| Error::new(ErrorKind::Input, format!("{name}: {error}"));
        let copy = |pipe: &mut dyn Read| spool.copy(|out| io::copy(pipe, out).map(drop)).map_err(failed);
        let backing = match (&listed.remote, listed.stamp) {
            (Some(remote), _) => Backing::Copy(remote.download(spool)?.ok_or_else(|| changed_while_read(&name))?),
            _ if is_stdin => Backing::Copy(copy(&mut io::stdin())?),
            (None, Some(stamp)) => Backing::Local { path: listed.path.clone(), stamp, size: stamp.bytes() },
            (None, None) => Backing::Copy(copy(&mut File::open(&listed.path).map_err(failed)?)?),
        };
        Ok(Self { name: name.into(), backing, partitions: listed.partitions.as_slice().into(), spool: spool.clone() })
    }

    /// Its bytes as they are stored.
    pub fn raw(&self) -> Result<Contents> {
        match &self.backing {
            Backing::Local { path, size, .. } => {
                Ok(Contents::new(Arc::new(File::open(path).map_err(|error| self.error(error))?), 0..*size))
            }
            Backing::Copy(contents) => Ok(contents.clone()),
        }
    }

    pub fn size(&self) -> u64 {
        match &self.backing {
            Backing::Local { size, .. } => *size,
            Backing::Copy(contents) => contents.size(),
        }
    }

    /// The columns that its folders' names give.
    pub fn partitions(&self) -> &[Partition] {
        &self.partitions
    }

    /// The same file, cut to its first `size` bytes.
    pub fn prefix(&self, size: u64) -> Self {
        let size = size.min(self.size());
        let backing = match self.backing.clone() {
            Backing::Local { path, stamp, .. } => Backing::Local { path, stamp, size },
            Backing::Copy(contents) => Backing::Copy(contents.prefix(size)),
        };
        Self { backing, ..self.clone() }
    }

    /// A file of the same name that holds what `reader` gives.
    pub fn spooled(self, mut reader: impl Read) -> Result<Self> {
        self.rewritten(|out| io::copy(&mut reader, out).map(drop))
    }

    /// A file of the same name that holds what `fill` writes.
    pub(super) fn rewritten(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<Self> {
        let contents = self.spool.copy(fill).map_err(|error| self.error(error))?;
        Ok(Self { backing: Backing::Copy(contents), ..self.clone() })
    }

    /// The CRC-32 of its bytes.
    pub fn checksum(&self) -> Result<u32> {
        let mut sum = flate2::CrcWriter::new(io::sink());
        let mut bytes = BufReader::with_capacity(1 << 16, self.raw()?);
        io::copy(&mut bytes, &mut sum).map_err(|error| self.unreadable(error))?;
        Ok(sum.crc().sum())
    }

    /// Fails if the file has changed since it was listed, because the rows that were read may then mix two versions.
    pub fn check_unchanged(&self) -> Result<()> {
        match &self.backing {
            Backing::Local { path, stamp, .. } if FileStamp::of(path) != Some(*stamp) => {
                Err(changed_while_read(&self.name))
            }
            _ => Ok(()),
        }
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

/// The error for a file that changed during the load.
fn changed_while_read(name: &str) -> Error {
    let advice = "load it again once it is complete";
    Error::new(ErrorKind::Input, format!("{name}: it changed while it was read, so nothing was loaded; {advice}"))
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
