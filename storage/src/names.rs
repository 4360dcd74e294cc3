//! The names of Ponds and tables, which become folder names, and how all names match.

use crate::{Error, Result};

/// The longest name of a Pond or a table.
const MAX_NAME_BYTES: usize = 128;

/// The start of the column names that Ripple keeps for itself.
pub const RESERVED_PREFIX: &str = "_duckstring_";
/// A change log's weight column.
pub const WEIGHT_COLUMN: &str = "_duckstring_d";
/// A change log's stamp column.
pub const STAMP_COLUMN: &str = "_duckstring_f";

/// Ends the name under which a table's change log is read.
pub const CHANGELOG_SUFFIX: &str = "__changelog";
/// Ends the name of the rows that an append output dropped.
pub const DROPLOG_SUFFIX: &str = "__droplog";
/// Ends the name of the hidden difference between an append output's result and its table.
pub const OFFSET_SUFFIX: &str = "__offset";
/// Ends the name of the hidden record of the files that a table has taken. No user's table has a dot in its name.
pub const FILES_SUFFIX: &str = ".files";
/// Ends the name of the hidden copies of those files' rows.
pub const FILE_ROWS_SUFFIX: &str = ".rows";
pub(crate) const HIDDEN_SUFFIXES: [&str; 3] = [OFFSET_SUFFIX, FILES_SUFFIX, FILE_ROWS_SUFFIX];

/// Whether only Ripple itself reads the table `name`.
pub fn is_hidden(name: &str) -> bool {
    HIDDEN_SUFFIXES.iter().any(|suffix| strip_suffix(name, suffix).is_some())
}

/// The key of the note in which format 1 recorded the files of `table`.
pub fn load_note(table: &str) -> String {
    format!("_ripple/load/{}", table.to_lowercase())
}

/// Whether two names are the same in any letter case.
pub fn same(a: &str, b: &str) -> bool {
    a == b || folded(a).eq(folded(b))
}

/// What is left of `name` when its letter case is ignored.
pub(crate) fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_lowercase)
}

/// `name` without `suffix`, in any letter case.
pub fn strip_suffix<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    let (stem, end) = name.split_at_checked(name.len().checked_sub(suffix.len())?)?;
    end.eq_ignore_ascii_case(suffix).then_some(stem)
}

/// Whether `c` is a letter, a digit, `_`, or one of the marks that scripts such as Hindi and Thai write words with.
fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || unicode_ident::is_xid_continue(c)
}

/// Refuses a name that could not be one folder's name. `what` is "Pond" or "table".
pub fn check(what: &str, name: &str) -> Result<()> {
    if name.len() > MAX_NAME_BYTES {
        let start: String = name.chars().take(24).collect();
        let len = name.len();
        return Err(Error::Limit(format!(
            "the {what} name {start:?}... has {len} bytes, and the limit is {MAX_NAME_BYTES}; choose a shorter one"
        )));
    }
    if name.is_empty() || !name.chars().all(|c| is_word_character(c) || c == '-') {
        return Err(Error::Invalid(format!("{name:?} cannot name a {what}; use only letters, digits, `_` and `-`")));
    }
    Ok(())
}

/// As [`check`], for a table that a user writes.
pub fn check_writable(table: &str) -> Result<()> {
    check("table", table)?;
    match [CHANGELOG_SUFFIX, DROPLOG_SUFFIX, OFFSET_SUFFIX].iter().find(|end| strip_suffix(table, end).is_some()) {
        Some(end) => Err(Error::Invalid(format!(
            "cannot write `{table}`: names ending in {end} are Ripple's own; choose another"
        ))),
        None => Ok(()),
    }
}

/// Names as a message lists them.
pub fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}
