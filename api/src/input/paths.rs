//! From the paths, globs and URLs that users write to the files that they mean.

use std::{
    collections::HashSet,
    fmt,
    path::{Component, Path, PathBuf},
};

use ripple_engine::{Error, ErrorKind, Result};

use crate::credentials::hide_in_error;

pub const GLOB_MARKS: [char; 3] = ['*', '?', '['];
/// Hidden files are editors' locks and half-written uploads.
pub const GLOB_OPTIONS: glob::MatchOptions =
    glob::MatchOptions { case_sensitive: true, require_literal_separator: false, require_literal_leading_dot: true };

/// `path` as a URL, if it is one.
pub fn as_url(path: &Path) -> Option<&str> {
    path.to_str().filter(|text| text.contains("://"))
}

/// The folder that `path` starts from, which is `base` unless it is a URL or starts with `~`, and the rest of it.
fn anchor<'a>(base: &Path, path: &'a Path) -> (PathBuf, &'a Path) {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => (home, rest),
        _ if as_url(path).is_some() => (PathBuf::new(), path),
        _ => (base.to_owned(), path),
    }
}

/// `path` from `base`, or from the home folder if it starts with `~`.
pub fn resolve(base: &Path, path: &Path) -> PathBuf {
    let (base, rest) = anchor(base, path);
    base.join(rest)
}

/// The files that `pattern` names, in order of name. A path that exists is never a glob, and a URL is left for
/// the reader.
pub fn matching(base: &Path, pattern: &Path) -> Result<Vec<PathBuf>> {
    let (base, pattern) = anchor(base, pattern);
    let path = base.join(pattern);
    let glob = pattern.to_str().filter(|text| text.contains(GLOB_MARKS) && as_url(&path).is_none() && !path.exists());
    let Some(glob) = glob else { return Ok(vec![path]) };
    let escaped = Path::new(&glob::Pattern::escape(&base.to_string_lossy())).join(glob);
    let fail = |cause: &dyn fmt::Display| Error::new(ErrorKind::Input, format!("{}: {cause}", path.display()));
    let found = glob::glob_with(&escaped.to_string_lossy(), GLOB_OPTIONS).map_err(|error| fail(&error))?;
    let mut found = found.collect::<Result<Vec<_>, _>>().map_err(|error| fail(&error))?;
    found.retain(|path| !path.is_dir());
    Ok(found)
}

/// The files that any of `patterns` names, each once. Each pattern must match something.
pub fn expand(base: &Path, patterns: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    for pattern in patterns {
        let found = matching(base, pattern)?;
        if found.is_empty() {
            return Err(no_match(&resolve(base, pattern)));
        }
        all.extend(found);
    }
    let mut seen = HashSet::new();
    all.retain(|path| seen.insert(without_dots(path)));
    Ok(all)
}

/// `path` without the `.` that it may start with.
pub fn without_dots(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}

pub fn no_match(pattern: &Path) -> Error {
    hide_in_error(Error::new(ErrorKind::Input, format!("no file matches {}; check the pattern", pattern.display())))
}
