//! Checks the values in a manifest when it is read or written, so that other code can rely on them.

use super::{DataFile, Manifest, Segment, Table};
use crate::{
    Stamp,
    limits::{MAX_CLUSTER_BITS, MAX_COUNT, ROW_GROUP_ROWS},
    names, schema,
};

/// Parquet numbers a file's row groups in 15 bits.
const MAX_ROW_GROUPS: usize = 1 << 15;
/// The format's limit on the rows of a row group. A release may write smaller groups, but must still read this size.
const MAX_GROUP_ROWS: u64 = 1 << 17;
const _: () = assert!(ROW_GROUP_ROWS as u64 <= MAX_GROUP_ROWS);

/// Checks `manifest`. The error describes the first wrong value, as part of a sentence.
pub fn manifest(manifest: &Manifest) -> Result<(), String> {
    if manifest.version >= MAX_COUNT || ![manifest.stamp, manifest.committed].into_iter().all(is_valid_time) {
        return Err("its version or time is impossible".into());
    }
    for (name, entry) in &manifest.tables {
        table(name, entry).map_err(|part| format!("the {part} of the table {name:?} cannot be right"))?;
    }
    for (name, view) in &manifest.views {
        if names::check_writable(name).is_err() || !are_valid_columns(&view.columns) || !is_valid_time(view.changed) {
            return Err(format!("the view {name:?} cannot be right"));
        }
    }
    if let Some((name, _)) = manifest.folds.iter().find(|(_, fold)| !fold.base.iter().all(is_valid_file)) {
        return Err(format!("the fold of the table {name:?} cannot be right"));
    }
    let is_inside = |file: &&str| file.split('/').all(|part| !matches!(part, "" | "..") && !part.contains('\\'));
    match manifest.files().into_iter().find(|file| !is_inside(file)) {
        Some(file) => Err(format!("it names {file:?}, which is outside the Pond")),
        None => Ok(()),
    }
}

/// Checks `table`. The error names the part that is wrong.
fn table(name: &str, table: &Table) -> Result<(), &'static str> {
    let Table { columns, pk, clustering, log, .. } = table;
    let are_columns = |names: &[String]| names.iter().all(|name| columns.iter().any(|column| column.name == *name));
    let stem =
        names::HIDDEN_SUFFIXES.iter().chain([&names::DROPLOG_SUFFIX]).find_map(|end| names::strip_suffix(name, end));
    let bits_fit = clustering.bits.is_none_or(|bits| bits <= MAX_CLUSTER_BITS);
    let in_order = log.iter().flat_map(|segment| [segment.first, segment.last]).is_sorted();
    let checks = [
        ("name", names::check("table", stem.unwrap_or(name)).is_ok()),
        ("columns", are_valid_columns(columns)),
        ("pk", are_columns(pk)),
        ("clustering", are_columns(&clustering.columns) && bits_fit),
        ("times", [table.created, table.horizon].into_iter().chain(table.erased).all(is_valid_time)),
        ("log", table.folded <= log.len() && in_order && log.iter().all(is_valid_segment)),
        ("files", table.files().all(is_valid_file)),
    ];
    checks.into_iter().try_for_each(|(part, is_valid)| if is_valid { Ok(()) } else { Err(part) })
}

fn are_valid_columns(columns: &[schema::Column]) -> bool {
    schema::columns_of(&schema::arrow_schema(columns)).is_ok_and(|again| again == columns)
}

/// Whether `stamp` is small enough that adding or subtracting two such stamps cannot overflow.
fn is_valid_time(stamp: Stamp) -> bool {
    stamp.unsigned_abs() < 1 << 61
}

fn is_valid_segment(segment: &Segment) -> bool {
    is_valid_time(segment.first)
        && is_valid_time(segment.last)
        && (1..MAX_COUNT).contains(&segment.runs)
        && !segment.files.is_empty()
}

fn is_valid_file(file: &DataFile) -> bool {
    let fits = file.bytes < MAX_COUNT && file.row_groups <= MAX_ROW_GROUPS;
    let groups = file.row_groups as u64;
    fits && file.tail <= file.bytes && (groups..=groups * MAX_GROUP_ROWS).contains(&file.rows)
}
