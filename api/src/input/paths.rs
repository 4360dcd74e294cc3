//! Paths as users write them, and the order of files' names.

use std::path::{Component, Path, PathBuf};

/// `path` as a URL, if it is one.
pub fn as_url(path: &Path) -> Option<&str> {
    path.to_str().filter(|text| text.contains("://"))
}

/// Splits `path` into the folder that it starts from and the rest. The folder is `base`, unless the path is a URL or
/// starts with `~`.
pub fn anchor<'a>(base: &Path, path: &'a Path) -> (PathBuf, &'a Path) {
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

/// The absolute form of `path`, with no `..` or symbolic link in the part of it that exists. A URL stays as it is.
pub fn real_path(path: &Path) -> PathBuf {
    if as_url(path).is_some() {
        return path.to_owned();
    }
    let resolve_from = |ancestor: &Path| {
        let real = Path::new(".").join(ancestor).canonicalize().ok()?;
        Some(real.components().chain(path.strip_prefix(ancestor).ok()?.components()).collect())
    };
    path.ancestors().find_map(resolve_from).unwrap_or_else(|| path.to_owned())
}

/// The relative path from the folder `base` to `path`, where both are [real](real_path). A URL stays as it is.
pub fn relative_path(base: &Path, path: &Path) -> PathBuf {
    if as_url(path).is_some() {
        return path.to_owned();
    }
    let shared = base.components().zip(path.components()).take_while(|(a, b)| a == b).count();
    base.components().skip(shared).map(|_| Component::ParentDir).chain(path.components().skip(shared)).collect()
}

/// `path` as text that differs for different paths, even for those that are not UTF-8.
pub fn path_text(path: &Path) -> String {
    path.to_str().map_or_else(|| path.as_os_str().as_encoded_bytes().escape_ascii().to_string(), str::to_owned)
}

/// A key that sorts names as people count: `day2.csv` comes before `day10.csv`, and `a.csv` before `a-fixed.csv`.
pub fn name_order(name: &str) -> Vec<u8> {
    let mut key = Vec::new();
    for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()) {
        match run {
            b"/" | b"\\" => key.push(1),
            b"." => key.push(2),
            [b'0'..=b'9', ..] => {
                let digits = &run[run.iter().take_while(|digit| **digit == b'0').count()..];
                key.extend([b'0', u8::try_from(digits.len()).unwrap_or(u8::MAX)]);
                key.extend(digits);
            }
            other => key.extend(other),
        }
    }
    // Names such as `01.csv` and `1.csv` still need an order.
    key.push(0);
    key.extend(name.as_bytes());
    key
}

/// Puts `paths` in [order of name](name_order) if they look like a glob that a shell has expanded. A shell puts
/// `day10.csv` before `day2.csv`, and the table should not depend on whether the glob was in quotes.
pub fn undo_shell_order(paths: &mut [PathBuf]) {
    let bytewise = |path: &PathBuf| path_text(path);
    let by_locale = |path: &PathBuf| path_text(path).to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    if paths.is_sorted_by_key(bytewise) || paths.is_sorted_by_key(by_locale) {
        paths.sort_by_cached_key(|path| name_order(&path_text(path)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_sort_as_people_count() {
        let names = ["a/9.csv", "a/10.csv", "a.csv", "a-fixed.csv", "day01.csv", "day1.csv", "day2.csv", "day10.csv"];
        assert!(names.is_sorted_by_key(|name| name_order(name)));
    }

    #[test]
    fn only_an_order_that_a_shell_gives_is_undone() {
        for (given, expected) in [("d1.a d10.a d2.a", "d1.a d2.a d10.a"), ("d2.a d1.a", "d2.a d1.a")] {
            let mut paths: Vec<_> = given.split(' ').map(PathBuf::from).collect();
            undo_shell_order(&mut paths);
            assert_eq!(paths, expected.split(' ').map(PathBuf::from).collect::<Vec<_>>());
        }
    }
}
