//! Writing rows to a file or an object in a bucket, all or nothing.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    path::Path,
};

use flate2::{Compression, write::GzEncoder};
use ripple_engine::{
    Error, ErrorKind, Result, Rows,
    internal::{Temporary, create_object},
};

use super::OutputStyle;

pub fn is_gzip(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

/// Writes `rows` to `path` and gives their number. A failure leaves the file as it was.
pub async fn save(rows: Rows, path: &Path, style: OutputStyle) -> Result<u64> {
    let fail = |error| write_error(path, &error);
    if is_url(path) {
        let mut upload = create_object(&path.to_string_lossy())?;
        let count = write(rows, &mut upload, path, style).await?;
        upload.finish().map_err(fail)?;
        return Ok(count);
    }
    // A pipe or a device is written to, not replaced.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return write(rows, File::create(path).map_err(fail)?, path, style).await;
    }
    let target = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(fail)?;
    let folder = target.parent().unwrap_or(&target);
    let draft = Temporary::file_in(folder).map_err(fail)?;
    let file = File::options().write(true).open(draft.path()).map_err(fail)?;
    let count = write(rows, &file, path, style).await?;
    publish(&file, draft.path(), &target, folder).map_err(fail)?;
    Ok(count)
}

fn is_url(path: &Path) -> bool {
    path.to_string_lossy().contains("://")
}

/// Renames the complete `file` from `draft` to `target`. After a power cut, the old file or the new one is there whole.
fn publish(file: &File, draft: &Path, target: &Path, folder: &Path) -> io::Result<()> {
    let permissions =
        target.metadata().map(|replaced| replaced.permissions()).or_else(|_| new_file_permissions(folder))?;
    file.sync_all()?;
    // Some file systems have no permissions to set.
    if file.metadata()?.permissions() != permissions {
        file.set_permissions(permissions)?;
    }
    fs::rename(draft, target)?;
    // The file is in place now, and not every system can sync a folder.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

/// The permissions that an ordinary new file in `folder` gets.
fn new_file_permissions(folder: &Path) -> io::Result<Permissions> {
    let probe = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    Ok(probe.as_file().metadata()?.permissions())
}

/// Writes `rows` to `file`, gzipped if `path` ends in `.gz`, and returns their number.
async fn write(rows: Rows, mut file: impl Write, path: &Path, style: OutputStyle) -> Result<u64> {
    let fail = |error| write_error(path, &error);
    if !is_gzip(path) {
        return style.stream(rows, |bytes| file.write_all(bytes).map_err(fail)).await;
    }
    let mut packed = GzEncoder::new(file, Compression::default());
    let count = style.stream(rows, |bytes| packed.write_all(bytes).map_err(fail)).await?;
    packed.finish().map_err(fail)?;
    Ok(count)
}

/// The error for a file or folder outside the Catchment that cannot be written.
pub fn write_error(path: &Path, error: &io::Error) -> Error {
    if is_url(path) {
        let message = format!("cannot write {}: {error}; check the URL and the credentials", path.display());
        return Error::new(ErrorKind::Storage, message);
    }
    let advice = "check that its folder exists, may be written to and has room";
    Error::new(ErrorKind::Storage, format!("cannot write {}: {}; {advice}", path.display(), error.kind()))
}
