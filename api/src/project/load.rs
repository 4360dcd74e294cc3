//! `load` Ripples and `[static]` tables.
//!
//! A note that commits with the run records the files read. So a run that fails takes no file, and one that finds the
//! same files reads none.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    path::{Path, PathBuf},
};

use chrono::{DateTime, Utc};
use ripple_engine::{
    Error, ErrorKind, Pond, Result,
    internal::{PondExt, blocking},
};
use serde::{Deserialize, Serialize};

use crate::{
    input::{self, InputFile, Listed, Stamp, Target, observed_rows, open_input},
    manifest::Load,
    observer::SharedObserver,
    write::{Mode, write_rows},
};

/// What a table was last loaded from. It is stored, so every later release must read it.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Loaded {
    /// Only compared. If a release spells it differently, the files are read once more.
    settings: String,
    /// When that changed the table. A later change came from something else.
    changed_at: Option<DateTime<Utc>>,
    /// By their keys. A local file that was appended has its checksum too.
    files: BTreeMap<String, (Stamp, Option<u32>)>,
}

pub async fn run(pond: &Pond, load: &Load, dir: &Path, observer: &SharedObserver) -> Result<()> {
    let note = format!("_ripple/load/{}", load.table.to_lowercase());
    let stored = pond.table_info(&load.table).await?;
    // A note is void once its table is gone, or is to be written in another way.
    let before = pond.note(&note).filter(|_| stored.as_ref().is_some_and(|table| load.mode == table.mode.into()));
    // Starting afresh would append every file again.
    let before: Loaded = before.map_or(Ok(Loaded::default()), |json| serde_json::from_str(&json)).map_err(|error| {
        let advice = "use the version of Ripple that wrote it, or drop the table";
        Error::new(ErrorKind::Storage, format!("cannot read the record of the files loaded so far ({error}); {advice}"))
    })?;

    let (entry, dir, warner) = (load.clone(), dir.to_owned(), observer.clone());
    let changed_at = stored.as_ref().map(|table| table.changed_at);
    let (paths, mut now) = blocking(move || to_read(&entry, &dir, before, changed_at, &warner)).await?;
    if paths.is_empty() {
        pond.keep(&load.table);
    } else {
        let schema = stored.filter(|_| !load.options.replace_schema).map(|table| table.schema);
        let input =
            open_input(InputFile::find(paths).await?, &load.read, Target { schema, ..Target::default() }, observer)
                .await?;
        write_rows(pond, &load.table, load.mode, &load.options, observed_rows(&input, &load.table, observer)).await?;
        now.changed_at = pond.table_info(&load.table).await?.map(|table| table.changed_at);
    }
    pond.set_note(&note, serde_json::to_string(&now).expect("a map with string keys is JSON"))
}

/// The files to read, and the note to leave after that. `changed_at` is the table's, if it exists.
fn to_read(
    load: &Load,
    dir: &Path,
    before: Loaded,
    changed_at: Option<DateTime<Utc>>,
    observer: &SharedObserver,
) -> Result<(Vec<PathBuf>, Loaded)> {
    if load.mode == Mode::Append {
        let (new, now) = not_yet_taken(input::list(dir, &load.patterns)?, before, observer);
        // Once there is a table, a folder of drops may be emptied. Until then, reading the patterns says what is missing.
        let paths = if new.is_empty() && changed_at.is_none() { input::expand(dir, &load.patterns)? } else { new };
        return Ok((paths, now));
    }
    let (paths, listed) = (input::expand(dir, &load.patterns)?, input::list(dir, &load.patterns)?);
    let files = listed.iter().filter_map(|file| Some((file.key.clone(), (file.stamp?, None)))).collect();
    let now = Loaded { settings: format!("{load:?}"), changed_at, files };
    let is_same = now == before && listed.iter().all(|file| file.stamp.is_some());
    Ok((if is_same { Vec::new() } else { paths }, now))
}

/// Those of `listed` that `taken` lacks, and `taken` with them.
fn not_yet_taken(listed: Vec<Listed>, mut taken: Loaded, observer: &SharedObserver) -> (Vec<PathBuf>, Loaded) {
    let mut new = Vec::new();
    for Listed { path, key, stamp } in listed {
        match (taken.files.get_mut(&key), stamp) {
            (None, stamp) => {
                taken.files.extend(stamp.map(|stamp| (key, (stamp, checksum(&path)))));
                new.push(path);
            }
            (Some((then, sum)), Some(now)) if *then != now => {
                // A copy or a restore of the folder gives the same contents a new stamp.
                if then.bytes() == now.bytes() && sum.is_some() && *sum == checksum(&path) {
                    *then = now;
                } else {
                    let advice = "it is not read again; put new rows in a new file, or use write = \"merge\"";
                    observer.warn(&format!("{key} has changed since it was appended, and {advice}"));
                }
            }
            (Some(_), _) => {}
        }
    }
    (new, taken)
}

/// `None` for an object, or for a pipe, which can be read only once.
fn checksum(path: &Path) -> Option<u32> {
    let mut sum = flate2::CrcWriter::new(io::sink());
    io::copy(&mut path.is_file().then(|| File::open(path))?.ok()?, &mut sum).ok()?;
    Some(sum.crc().sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_of_the_first_release_is_read_and_written_alike() {
        let note =
            r#"{"settings":"","changed_at":"2026-03-01T12:00:00.120044Z","files":{"drops/a.csv":[[12,-34],56]}}"#;
        let loaded: Loaded = serde_json::from_str(note).unwrap();
        let (stamp, checksum) = loaded.files["drops/a.csv"];
        assert_eq!((stamp.bytes(), checksum), (12, Some(56)));
        assert_eq!(serde_json::to_string(&loaded).unwrap(), note);
    }
}
