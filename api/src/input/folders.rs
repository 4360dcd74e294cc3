//! What the names in a folder mean, by the conventions of the tools that write such folders.

use std::path::Path;

use percent_encoding::percent_decode_str;

/// The folder beside a Delta table's files that says which of them are current.
pub const DELTA_LOG: &str = "_delta_log";
/// How Hive, Spark and DuckDB spell NULL in a folder's name.
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// The extensions of the files that a load of a whole folder takes.
const DATA_EXTENSIONS: &[&str] = &[
    "csv", "tsv", "tab", "psv", "json", "jsonl", "ndjson", "parquet", "pq", "arrow", "arrows", "feather", "ipc",
    "xlsx", "xlsm", "xls", "xlsb", "ods", "zip",
];
const COMPRESSION_EXTENSIONS: &[&str] = &[".gz", ".zst", ".zstd"];
/// The endings of unfinished transfers, backups, checksums, signal files and documents.
const OTHER_ENDINGS: &[&str] = &[
    ".tmp",
    ".temp",
    ".part",
    ".partial",
    ".filepart",
    ".crdownload",
    ".inprogress",
    "._copying_",
    "~",
    ".bak",
    ".swp",
    ".crc",
    ".md5",
    ".sha1",
    ".sha256",
    ".done",
    ".ok",
    ".lock",
    "_$folder$",
    ".md",
    ".pdf",
];
/// Whole names that are never data, in lower case.
const OTHER_NAMES: &[&str] = &["readme", "readme.txt", "thumbs.db", "desktop.ini", "lost+found"];
/// What Hadoop and Spark leave beside their output.
const JOB_MARKERS: &[&str] =
    &["_SUCCESS", "_temporary", "_metadata", "_common_metadata", "_spark_metadata", "_started_", "_committed_"];

/// A column that a folder's name gives, and its value.
pub type Partition = (String, Option<String>);

/// The column that a folder such as `day=2026-01-31` gives.
pub fn partition(folder: &str) -> Option<Partition> {
    let decode = |text| percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), String::from);
    let (column, value) = folder.split_once('=').filter(|(column, _)| !column.is_empty())?;
    Some((decode(column), (value != HIVE_NULL).then(|| decode(value))))
}

/// The columns that the folders above `file` give. Of two with one name, the inner one counts.
pub fn partitions(file: &Path) -> Vec<Partition> {
    let mut found: Vec<Partition> = Vec::new();
    for (column, value) in file.parent().into_iter().flatten().filter_map(|folder| partition(folder.to_str()?)) {
        found.retain(|(other, _)| !other.eq_ignore_ascii_case(&column));
        found.push((column, value));
    }
    found
}

/// Whether the name ends in the extension of a data format, perhaps followed by one for compression.
pub fn has_data_extension(name: &str) -> bool {
    let name = name.to_lowercase();
    let unpacked = COMPRESSION_EXTENSIONS.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(&name);
    unpacked.rsplit_once('.').is_some_and(|(_, extension)| DATA_EXTENSIONS.contains(&extension))
}

/// Whether the name starts like a file that a tool keeps for itself: a dot file, an Office lock, or `_SUCCESS`.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.starts_with("~$") || (name.starts_with('_') && partition(name).is_none())
}

/// Whether the name is that of an unfinished transfer, a backup, a checksum or a document.
pub fn is_unrelated(name: &str) -> bool {
    let name = name.to_lowercase();
    OTHER_ENDINGS.iter().any(|ending| name.ends_with(ending)) || OTHER_NAMES.contains(&name.as_str())
}

/// Whether Hadoop or Spark left this file beside its output. It is skipped even if a shell's glob has named it.
pub fn is_job_marker(name: &str) -> bool {
    !has_data_extension(name) && JOB_MARKERS.iter().any(|marker| name.starts_with(marker))
}

/// Whether `file` would be a part of a Delta table, if it were in one's folder.
pub fn may_belong_to_delta(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("parquet"))
        || file.iter().any(|part| part == DELTA_LOG)
}
