//! Refuses a file that does not belong with the others, such as a manifest or a file that has lost its header.
//!
//! A column that a file lacks is NULL in its rows, so such a file would otherwise add rows of NULLs to the table.

use std::collections::HashSet;

use ripple_engine::Result;

use super::{ColumnContent, FileColumns, TargetTable, column::PlannedColumn};
use crate::input::columns::name_key;

/// Checks that each file shares a column with the table or an earlier file, and that it has the pk if another file does.
/// `positions` has, for each column of each file, its place in `columns`.
pub fn check_belonging(
    files: &[FileColumns],
    positions: &[Vec<Option<usize>>],
    columns: &[PlannedColumn],
    target: &TargetTable,
) -> Result<()> {
    // The expected rows of a test are not held to the table's columns here, because the test reports that difference.
    let mut known: HashSet<_> =
        (0..columns.len()).filter(|&at| columns[at].is_stored && !target.only_for_text).collect();
    let in_some_file: HashSet<_> = positions.iter().flatten().flatten().copied().collect();
    let is_key = |at: &usize| target.pk.iter().any(|name| name_key(name) == columns[*at].key);
    let key_columns: Vec<_> = (0..columns.len()).filter(|at| is_key(at) && in_some_file.contains(at)).collect();

    for (file, positions) in files.iter().zip(positions) {
        let in_file =
            file.columns.iter().zip(positions).filter(|(own, _)| !matches!(own.content, ColumnContent::Folder(_)));
        let own: Vec<_> = in_file.filter_map(|(_, position)| *position).collect();
        // JSON with no rows has no columns either.
        let Some(&first) = own.first() else { continue };
        let advice = "if it is not a part of the table, move it away or use a glob that leaves it out; if it has no \
                      header, add one";
        if !known.is_empty() && !own.iter().any(|at| known.contains(at)) {
            return Err(file.file.error(format!(
                "none of its columns, such as `{}`, is in the table or in the files before it; {advice}; if the table \
                 is to have these columns instead, pass --replace-schema",
                columns[first].name
            )));
        }
        if let Some(&at) = key_columns.iter().find(|&&at| !positions.contains(&Some(at))) {
            return Err(file
                .file
                .error(format!("it has no column `{}`, which is in the pk; {advice}", columns[at].name)));
        }
        known.extend(own);
    }
    Ok(())
}
