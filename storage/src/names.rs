//! Rules for the names of Ponds and tables, which become folder names, and for comparing names.

use crate::{Error, Result};

/// The longest name of a Pond or a table.
const MAX_NAME_BYTES: usize = 128;

/// Column names with this prefix are reserved for Ripple.
pub const RESERVED_PREFIX: &str = "_duckstring_";
/// A change log's weight column.
pub const WEIGHT_COLUMN: &str = "_duckstring_d";
/// A change log's stamp column.
pub const STAMP_COLUMN: &str = "_duckstring_f";

/// The suffix of the name under which a table's change log is read.
pub const CHANGELOG_SUFFIX: &str = "__changelog";
/// The suffix of the name under which the versions of a table's rows are read, unless a table has that very name.
pub const HISTORY_SUFFIX: &str = "__history";
/// The suffix of the table that holds the rows that an append output dropped.
pub const DROPLOG_SUFFIX: &str = "__droplog";
/// The suffix of the hidden table that holds the difference between an append output's result and its rows.
pub const OFFSET_SUFFIX: &str = "__offset";
/// The suffix of the hidden table that records which files were loaded. A user's table cannot have a dot in its name.
pub const FILES_SUFFIX: &str = ".files";
/// The suffix of the hidden table that holds copies of the rows of loaded files.
pub const FILE_ROWS_SUFFIX: &str = ".rows";
/// The suffix of the hidden table that holds the rows that a check finds.
pub const CHECK_SUFFIX: &str = ".check";
pub(crate) const HIDDEN_SUFFIXES: [&str; 4] = [OFFSET_SUFFIX, FILES_SUFFIX, FILE_ROWS_SUFFIX, CHECK_SUFFIX];

/// The hidden table of the check `name`. It is named by a hash, because a check's name may be any text.
pub fn check_table(name: &str) -> String {
    format!("{:016x}{CHECK_SUFFIX}", twox_hash::XxHash3_64::oneshot(name.as_bytes()))
}

/// The suffixes of the tables that belong to a table, and that are dropped, renamed and restored with it.
pub const COMPANION_SUFFIXES: [&str; 4] = [DROPLOG_SUFFIX, OFFSET_SUFFIX, FILES_SUFFIX, FILE_ROWS_SUFFIX];

/// Whether only Ripple itself reads the table `name`.
pub fn is_hidden(name: &str) -> bool {
    HIDDEN_SUFFIXES.iter().any(|suffix| strip_suffix(name, suffix).is_some())
}

/// The key of the note in which format 1 recorded the files of `table`.
pub fn load_note(table: &str) -> String {
    format!("_ripple/load/{}", table.to_lowercase())
}

/// Whether two names are the same when letter case is ignored.
pub fn same(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() { a.eq_ignore_ascii_case(b) } else { folded(a).eq(folded(b)) }
}

/// A text that is equal for all names that are the [`same`].
pub fn key(name: &str) -> String {
    folded(name).collect()
}

/// The characters of `name` in lower case.
pub(crate) fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_lowercase)
}

/// `name` without `suffix`, or `None` if it does not end so. Letter case is ignored.
pub fn strip_suffix<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    let (stem, end) = name.split_at_checked(name.len().checked_sub(suffix.len())?)?;
    end.eq_ignore_ascii_case(suffix).then_some(stem)
}

/// Whether `c` is a letter, a digit, `_`, or one of the marks that scripts such as Hindi and Thai write words with.
fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || unicode_ident::is_xid_continue(c)
}

/// Refuses a name that is not safe as a folder's name. `what` is "Pond" or "table", for the message.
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

/// As [`check`], for a table that a user writes. It also refuses the suffixes that Ripple reserves.
pub fn check_writable(table: &str) -> Result<()> {
    check("table", table)?;
    match [CHANGELOG_SUFFIX, DROPLOG_SUFFIX, OFFSET_SUFFIX].iter().find(|end| strip_suffix(table, end).is_some()) {
        Some(end) => Err(Error::Invalid(format!(
            "cannot write `{table}`: names ending in {end} are Ripple's own; choose another"
        ))),
        None => Ok(()),
    }
}

/// Formats names for a message: each in backticks, with commas between.
pub fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}
