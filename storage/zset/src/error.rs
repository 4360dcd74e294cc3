//! The errors of this crate and of `ripple-storage`. There is one variant for each way that a caller may react.

use arrow::error::ArrowError;

/// A result whose error is an [`Error`] by default.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A storage failure. Each message names the cause and the way forward.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The request itself is wrong: a name, a pk or an option.
    #[error("{0}")]
    Invalid(String),
    /// The rows do not fit the table's columns.
    #[error("{0}")]
    Schema(String),
    /// The change does not fit the table's rows.
    #[error("{0}")]
    Delta(String),
    /// The change removes a row that the table does not hold.
    #[error("{0}")]
    UnmatchedRemoval(String),
    /// A table's log removes a row that the table did not hold, so its files do not add up to its rows.
    #[error("{0}")]
    Inconsistent(String),
    /// A documented limit was passed.
    #[error("{0}")]
    Limit(String),
    /// Another writer committed first. Run again.
    #[error("{0}")]
    Conflict(String),
    /// An index is missing, damaged or of another format. It can be rebuilt from the tables.
    #[error("{0}")]
    StateLost(String),
    /// The store failed, or a manifest or data file is damaged.
    #[error("{0}")]
    Storage(String),
}

impl Error {
    /// The error for a failed file operation. `action` is a verb such as "read", and `place` names the file.
    pub fn io(action: &str, place: &str, cause: impl std::fmt::Display) -> Self {
        Self::Storage(format!("cannot {action} {place}: {cause}"))
    }

    /// The error for a file whose content is wrong, and that cannot be rebuilt.
    pub fn damaged(place: &str, cause: impl std::fmt::Display) -> Self {
        Self::Storage(format!("{place} is damaged ({cause}); restore it from a backup"))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::Schema(error.to_string())
    }
}
