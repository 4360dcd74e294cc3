//! The record of the files that a table has taken. It commits with the run, so a run that fails takes no file.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
};

use chrono::{DateTime, Utc};
use ripple_engine::{
    Error, ErrorKind, Pond, Result, TableInfo,
    internal::loads::{FileId, load_note, read_record, write_record},
};
use serde::{Deserialize, Serialize};

use crate::{
    input::{FileStamp, Inode, Partition, path_text, real_path, relative_path},
    write::Mode,
};

/// The files that a table has taken. It is stored as lines of JSON, so every later release must read it. See `docs/format.md`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FileRecord {
    /// How the files were written. `None` before the first.
    pub mode: Option<Mode>,
    /// The Ripple's keys when the files were last read. If they differ now, the files are read again.
    pub settings: String,
    /// When the files last changed the table. A later change came from something else.
    pub changed_at: Option<DateTime<Utc>>,
    /// Whether the engine keeps each file's rows, so that it can withdraw them.
    pub keeps_file_rows: bool,
    /// The files, from the earliest to the latest. Each is stored on a line of its own, after that of the other fields.
    #[serde(skip)]
    pub files: Vec<TakenFile>,
}

/// A file that was taken. It may since have been archived.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TakenFile {
    pub id: FileId,
    /// Its absolute path with no links, or its URL.
    pub path: String,
    /// Its path from the Pond's folder, which stays right if the two move together.
    pub relative_path: String,
    /// The pattern that found it.
    pub pattern: String,
    /// Its path from the folder that the pattern starts with.
    pub name: String,
    pub partitions: Vec<Partition>,
    pub stamp: FileStamp,
    pub inode: Option<Inode>,
    /// The CRC-32 of its bytes. Format 1 has none for objects.
    pub checksum: Option<u32>,
}

/// The note in which format 1 kept the record.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Format1Note {
    /// Each file's stamp and checksum, by its path as its pattern spelled it.
    files: BTreeMap<String, (FileStamp, Option<u32>)>,
}

impl FileRecord {
    /// The record of the table `stored`, whose patterns start from the folder `dir`.
    pub async fn read(pond: &Pond, stored: &TableInfo, dir: &Path) -> Result<Self> {
        let lines = read_record(pond, &stored.name).await?;
        let parsed = match (lines.split_first(), pond.note(&load_note(&stored.name))) {
            (Some((first, files)), _) => Self::from_lines(first, files),
            // Other modes can read their files again, but an append must know which it has.
            (None, Some(note)) if Mode::from(stored.mode) == Mode::Append => Self::from_note(&note, dir),
            (None, _) => Ok(Self::default()),
        };
        // An unreadable record is an error, because an empty one would append every file again.
        parsed.map_err(|error| {
            let advice = "use the version of Ripple that wrote it, or drop the table";
            let message = format!("cannot read the record of the files loaded so far ({error}); {advice}");
            Error::new(ErrorKind::Storage, message)
        })
    }

    fn from_lines(first: &str, files: &[String]) -> serde_json::Result<Self> {
        let files = files.iter().map(|line| serde_json::from_str(line)).collect::<Result<_, _>>()?;
        Ok(Self { files, ..serde_json::from_str(first)? })
    }

    /// Converts the note of format 1.
    fn from_note(note: &str, dir: &Path) -> serde_json::Result<Self> {
        let real_dir = real_path(dir);
        let taken = |(id, (key, (stamp, checksum))): (FileId, (String, (FileStamp, Option<u32>)))| {
            let spelled = Path::new(&key);
            let path = real_path(&if key.contains("://") { spelled.to_owned() } else { dir.join(spelled) });
            TakenFile {
                id,
                path: path_text(&path),
                relative_path: path_text(&relative_path(&real_dir, &path)),
                pattern: pattern_text(spelled),
                name: path_text(Path::new(spelled.file_name().unwrap_or_default())),
                partitions: crate::input::partitions(spelled),
                stamp,
                inode: None,
                checksum,
            }
        };
        let files = (0..).zip(serde_json::from_str::<Format1Note>(note)?.files).map(taken).collect();
        Ok(Self { mode: Some(Mode::Append), files, ..Self::default() })
    }

    /// Stores the record as a part of the run.
    pub async fn write(&self, pond: &Pond, table: &str) -> Result<()> {
        let lines = [serde_json::to_string(self)].into_iter().chain(self.files.iter().map(serde_json::to_string));
        write_record(pond, table, lines.collect::<Result<_, _>>().expect("a record has only text and numbers")).await
    }

    /// An id that no file of the record has.
    pub fn next_id(&self) -> FileId {
        self.files.iter().map(|file| file.id + 1).max().unwrap_or(0)
    }
}

/// `pattern` as the record spells it.
pub fn pattern_text(pattern: &Path) -> String {
    path_text(&pattern.components().filter(|part| *part != Component::CurDir).collect::<PathBuf>())
}
