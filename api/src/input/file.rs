//! Opening input files.

use std::{
    fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use ripple_engine::{Error, ErrorKind, Result, internal::did_you_mean};
use tempfile::TempDir;

use super::{
    bucket::{self, Matches},
    paths::{as_url, no_match},
};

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

    pub fn spooled(self, mut pipe: impl Read) -> Result<Self> {
        let spool = TempDir::new().map_err(|error| self.error(error))?;
        let path = spool.path().join("piped");
        File::create(&path).and_then(|mut copy| io::copy(&mut pipe, &mut copy)).map_err(|error| self.error(error))?;
        Ok(Self { name: self.name, path, _spool: Some(Arc::new(spool)) })
    }

    pub fn raw(&self) -> Result<File> {
        File::open(&self.path).map_err(|error| self.error(error))
    }

    /// The columns that its folders' names give.
    pub fn partitions(&self) -> &[(String, Option<String>)] {
        &[]
    }

    /// The files at `paths`.
    pub async fn find(paths: Vec<PathBuf>) -> Result<Vec<Self>> {
        let find = move || Ok(paths.iter().map(|path| Self::all(path)).collect::<Result<Vec<_>>>()?.concat());
        ripple_engine::internal::blocking(find).await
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
