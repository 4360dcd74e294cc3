//! Writing rows to a file, all or nothing.

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
};

use flate2::{Compression, write::GzEncoder};
use ripple_engine::{Error, ErrorKind, Result, Rows};

use super::Style;

pub fn is_gzip(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

/// Writes `rows` to `path` and gives their number. A failure leaves the file as it was.
pub async fn save(rows: Rows, path: &Path, style: Style) -> Result<u64> {
    let fail = |error| unwritable(path, &error);
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    // A pipe or a device is written to, not replaced.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return write(rows, File::create(path).map_err(fail)?, path, style).await;
    }
    let folder = target.parent().unwrap_or(Path::new(""));
    let draft = tempfile::Builder::new().make_in(folder, |path| File::create_new(path)).map_err(fail)?;
    if let Ok(replaced) = target.metadata() {
        draft.as_file().set_permissions(replaced.permissions()).map_err(fail)?;
    }
    let count = write(rows, draft.as_file(), path, style).await?;
    draft.persist(target).map_err(|error| fail(error.error))?;
    Ok(count)
}

async fn write(rows: Rows, mut file: impl Write, path: &Path, style: Style) -> Result<u64> {
    let fail = |error| unwritable(path, &error);
    if !is_gzip(path) {
        return style.stream(rows, |bytes| file.write_all(bytes).map_err(fail)).await;
    }
    let mut packed = GzEncoder::new(file, Compression::default());
    let count = style.stream(rows, |bytes| packed.write_all(bytes).map_err(fail)).await?;
    packed.finish().map_err(fail)?;
    Ok(count)
}

/// The error for a file or folder outside the Catchment that cannot be written.
pub fn unwritable(path: &Path, error: &io::Error) -> Error {
    let advice = "check that its folder exists, may be written to and has room";
    Error::new(ErrorKind::Storage, format!("cannot write {}: {}; {advice}", path.display(), error.kind()))
}
