//! The options of an upsert that say which row is the latest, and which rows are deletes.

use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray},
    compute::{cast, is_not_null},
    datatypes::DataType,
};
use serde::Serialize;

/// The values that mark a delete, unless the user names others.
const DELETES: &[&str] = &["true", "t", "yes", "y", "x", "1", "d", "del", "delete", "deleted", "remove", "removed"];
/// The values that are known not to mark a delete. A value in neither list is an error.
const OTHERS: &[&str] = &[
    "", "false", "f", "no", "n", "0", "c", "i", "u", "r", "create", "created", "insert", "inserted", "update",
    "updated", "upsert", "modify", "read", "snapshot",
];

/// How to read rows as changes. `pond.toml` takes the same names, with `_` for `-`.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct ChangeOptions {
    /// Of the rows of one pk, the one with the greatest value here wins. Default: the last row.
    pub order_by: Option<String>,
    /// A column that marks the rows whose pk is to be removed, with true, 1, D, delete or a time.
    pub delete_column: Option<String>,
    /// The value in that column that marks a delete.
    pub delete_value: Vec<String>,
}

impl ChangeOptions {
    /// Says which of the `marks` in the delete column are deletes. The caller puts the file's name before an error.
    pub(super) fn deletes(&self, marks: &ArrayRef) -> Result<BooleanArray, String> {
        let column = self.delete_column.as_deref().unwrap_or_default();
        let unreadable = |error| format!("the values of `{column}` cannot mark deletes ({error})");
        // A column such as `deleted_at` is empty for the rows that stay.
        if self.delete_value.is_empty() && marks.data_type().is_temporal() {
            return is_not_null(marks).map_err(unreadable);
        }
        let is_among = |mark: &str, words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(mark));
        let given: Vec<_> = self.delete_value.iter().map(|value| value.trim()).collect();
        let is_delete = |mark: Option<&str>| {
            let mark = mark.unwrap_or_default().trim();
            // A column of numbers may have been read as DOUBLE.
            let whole = mark.strip_suffix(".0").filter(|_| marks.data_type().is_floating());
            match () {
                () if !given.is_empty() => {
                    Ok(is_among(mark, &given) || whole.is_some_and(|mark| is_among(mark, &given)))
                }
                () if is_among(whole.unwrap_or(mark), DELETES) => Ok(true),
                () if is_among(whole.unwrap_or(mark), OTHERS) => Ok(false),
                () => Err(format!(
                    "it is unclear whether `{mark}` in `{column}` marks a delete; name the value that does with --delete-value"
                )),
            }
        };
        let text = cast(marks, &DataType::Utf8).map_err(unreadable)?;
        text.as_string::<i32>().iter().map(|mark| is_delete(mark).map(Some)).collect()
    }
}
