//! What can go wrong in storage, sorted by what the caller does next.

use arrow::error::ArrowError;

/// A storage result.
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
    /// A table's log once removed a row that it did not hold, so its files do not add up to its rows.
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
    /// A failed call on the store: `action` is a verb, `place` the file.
    pub fn io(action: &str, place: &str, cause: impl std::fmt::Display) -> Self {
        Self::Storage(format!("cannot {action} {place}: {cause}"))
    }

    /// A manifest or data file that cannot be trusted.
    pub fn damaged(place: &str, cause: impl std::fmt::Display) -> Self {
        Self::Storage(format!("{place} is damaged ({cause}); restore it from a backup"))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::Schema(error.to_string())
    }
}
