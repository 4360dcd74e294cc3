//! Finding the files below a folder that a glob matches. Local folders and buckets share this walk.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    path::{Path, PathBuf},
};

use ripple_engine::Result;

use super::folders::{has_data_extension, is_hidden, is_unrelated, partition};

/// The characters that make a path a glob.
pub const GLOB_MARKS: [char; 3] = ['*', '?', '['];

/// A file or a folder in a listing. `T` is whatever else the listing tells of it.
pub struct FolderEntry<T> {
    pub name: OsString,
    pub is_folder: bool,
    pub details: T,
}

/// What a path below a folder must look like.
#[derive(Debug)]
pub struct Pattern {
    /// The glob's own segments, followed by two that match every data file below a folder.
    segments: Vec<Segment>,
    /// How many of the segments are the glob's own.
    glob_segments: usize,
    /// Whether the glob ends in `/`.
    names_folders: bool,
}

/// What one level of a path must match.
#[derive(Debug)]
enum Segment {
    /// `**`, which matches any number of folders.
    AnyDepth,
    Name(glob::Pattern),
    /// Any file with the extension of a data format.
    DataFile,
}

impl Pattern {
    /// The pattern for every data file below a folder, at any depth.
    pub fn whole_folder() -> Self {
        Self { segments: vec![Segment::AnyDepth, Segment::DataFile], glob_segments: 0, names_folders: true }
    }

    /// Splits `glob` into the folder that it starts with, and the pattern for the rest.
    pub fn parse(glob: &str) -> Result<(&str, Self), glob::PatternError> {
        let first_mark = glob.find(GLOB_MARKS).unwrap_or(glob.len());
        let (folder, rest) = glob.split_at(glob[..first_mark].rfind(std::path::is_separator).map_or(0, |at| at + 1));
        let segment =
            |text| if text == "**" { Ok(Segment::AnyDepth) } else { glob::Pattern::new(text).map(Segment::Name) };
        let texts = rest.split(std::path::is_separator).filter(|text| !matches!(*text, "" | "."));
        let mut segments = texts.map(segment).collect::<Result<Vec<_>, _>>()?;
        let glob_segments = segments.len();
        segments.extend(Self::whole_folder().segments);
        Ok((folder, Self { segments, glob_segments, names_folders: rest.ends_with(std::path::is_separator) }))
    }

    /// The files that match, by their paths from the start. `list` gives the entries of several folders at once.
    pub fn walk<T>(
        &self,
        mut list: impl FnMut(&[&Path]) -> Result<Vec<Vec<FolderEntry<T>>>>,
    ) -> Result<Vec<(PathBuf, T)>> {
        let mut files = Vec::new();
        // Each folder is paired with the segments that its entries may match.
        let mut level = vec![(PathBuf::new(), self.reachable([0]))];
        while !level.is_empty() {
            let listings = list(&level.iter().map(|(folder, _)| folder.as_path()).collect::<Vec<_>>())?;
            for ((folder, segments), entries) in std::mem::take(&mut level).into_iter().zip(listings) {
                for entry in entries {
                    let name = entry.name.to_string_lossy();
                    if entry.is_folder {
                        let next = self.reachable(segments.iter().filter_map(|segment| self.enter(*segment, &name)));
                        level.extend((!next.is_empty()).then(|| (folder.join(&entry.name), next)));
                    } else if segments.iter().any(|segment| self.takes_file(*segment, &name)) {
                        files.push((folder.join(&entry.name), entry.details));
                    }
                }
            }
        }
        Ok(files)
    }

    /// `segments`, and the segment after each `**` among them, because `**` may match no folder at all.
    fn reachable(&self, segments: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
        let skip = |segment: &usize| matches!(self.segments[*segment], Segment::AnyDepth).then_some(segment + 1);
        segments.into_iter().flat_map(|segment| std::iter::successors(Some(segment), skip)).collect()
    }

    /// The segment that applies inside the folder `name`, if `segment` matches that folder.
    fn enter(&self, segment: usize, name: &str) -> Option<usize> {
        match &self.segments[segment] {
            Segment::AnyDepth => (!is_hidden(name) && !is_unrelated(name)).then_some(segment),
            Segment::Name(glob) => {
                // `drops/*` does not mean `drops/archive/`, but `sales/*` does mean `sales/day=1/`.
                let is_wanted = segment + 1 < self.glob_segments || self.names_folders || partition(name).is_some();
                (is_wanted && glob_matches(glob, name, false)).then_some(segment + 1)
            }
            Segment::DataFile => None,
        }
    }

    /// Whether the file `name` completes a match at `segment`.
    fn takes_file(&self, segment: usize, name: &str) -> bool {
        match &self.segments[segment] {
            Segment::AnyDepth => false,
            Segment::Name(glob) => {
                segment + 1 == self.glob_segments && !self.names_folders && glob_matches(glob, name, true)
            }
            Segment::DataFile => has_data_extension(name) && !is_hidden(name),
        }
    }
}

/// Whether `glob` matches `name`. A wildcard at either end does not match the files that tools leave beside their data.
fn glob_matches(glob: &glob::Pattern, name: &str, is_file: bool) -> bool {
    let text = glob.as_str();
    // A load of a whole folder skips every name that starts with `_`, as Hadoop does. But `*.csv` matches `_2026.csv`.
    let is_data = is_file && name.starts_with('_') && has_data_extension(name);
    let hides_start = text.starts_with(GLOB_MARKS) && is_hidden(name) && !is_data;
    let hides_end = text.ends_with('*') && is_unrelated(name);
    text == name || (glob.matches(name) && !hides_start && !hides_end)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: &[&str] = &[
        ".a.csv.crc",
        "README.md",
        "_2026.csv",
        "_SUCCESS",
        "_temporary/0/x.csv",
        "a.csv",
        "a.csv.part",
        "archive/old.csv",
        "b.dat",
        "day=1/p.parquet",
        "notes.txt",
        "~$a.xlsx",
    ];

    fn found(pattern: &Pattern) -> String {
        let entries = |folder: &&Path| {
            let below = FILES.iter().filter_map(|file| Path::new(file).strip_prefix(folder).ok());
            let names: BTreeSet<_> = below.map(|rest| (rest.iter().next().unwrap(), rest.iter().count() > 1)).collect();
            names
                .into_iter()
                .map(|(name, is_folder)| FolderEntry { name: name.into(), is_folder, details: () })
                .collect()
        };
        let files = pattern.walk(|folders| Ok(folders.iter().map(entries).collect())).unwrap();
        files.iter().map(|(path, ())| path.display().to_string()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn wildcards_pass_over_what_tools_leave_beside_their_data() {
        assert_eq!(found(&Pattern::whole_folder()), "a.csv archive/old.csv day=1/p.parquet");
        for (glob, expected) in [
            ("*", "_2026.csv a.csv b.dat notes.txt day=1/p.parquet"),
            ("*.csv", "_2026.csv a.csv"),
            ("a.csv*", "a.csv"),
            ("*.part", "a.csv.part"),
            ("**/*.csv", "_2026.csv a.csv archive/old.csv"),
            ("*/*/*.csv", ""),
            ("_t*/*/*.csv", "_temporary/0/x.csv"),
            ("*/", "archive/old.csv day=1/p.parquet"),
            ("**", "a.csv archive/old.csv day=1/p.parquet"),
        ] {
            assert_eq!(found(&Pattern::parse(glob).unwrap().1), expected, "{glob}");
        }
    }
}
