//! The documented limits on users' files and definitions.

use ripple_engine::{Error, ErrorKind, Result};

/// The largest size of `pond.toml` or a SQL file.
pub const DEFINITION_BYTES: usize = 4 << 20;
/// The greatest depth of arrays and objects in a JSON record, the record included.
pub const NESTING: usize = 128;
/// The greatest number of columns in one input.
pub const COLUMNS: usize = 4096;
/// The largest size of one CSV or JSON record.
pub const RECORD_BYTES: usize = 64 << 20;

/// Refuses an input, described by `place`, that has too many columns.
pub fn check_columns(count: usize, place: impl std::fmt::Display) -> Result<()> {
    if count <= COLUMNS {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Limit, format!("{place}: more than {COLUMNS} columns; split the table")))
}
