//! The errors of binding and planning. The planner uses the same type.

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;

/// The result of binding or planning.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a function computes for one row: a value, or the message of the error that fails the query.
pub(crate) type RowResult<T> = std::result::Result<T, String>;

/// A mistake in a query or in a builder's calls. The message names the cause and says how to fix it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The definition is not valid.
    #[error("{0}")]
    Invalid(String),
    /// The definition exceeds one of the documented limits.
    #[error("{0}")]
    Limit(String),
    /// Looking up a table failed. The catalog's own error is passed on unchanged.
    #[error(transparent)]
    Catalog(Box<dyn std::error::Error + Send + Sync>),
    /// Another error, together with the builder call that caused it.
    #[error("{error}")]
    InStep {
        /// The number of the call: 0 for the builder's source, and from 1 for its steps.
        step: usize,
        /// The error itself.
        error: Box<Self>,
    },
}

/// The error for text that is not a valid metric or kind of join. The message shows the correct form.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub(crate) String);

/// A [`ParseError`] with this message. It is not a method, since users of the type must not see it.
pub fn parse_error(message: String) -> ParseError {
    ParseError(message)
}

/// An [`Error::Invalid`] with a formatted message.
#[macro_export]
macro_rules! invalid {
    ($($message:tt)*) => { $crate::Error::Invalid(format!($($message)*)) };
}
pub use invalid;

impl Error {
    /// The same kind of error, with its message rewritten.
    pub fn reworded(self, reword: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Invalid(message) => Self::Invalid(reword(message)),
            Self::Limit(message) => Self::Limit(reword(message)),
            Self::InStep { step, error } => error.reworded(reword).in_step(step),
            catalog @ Self::Catalog(_) => catalog,
        }
    }

    /// Marks the error as caused by the builder call with this number. It replaces an earlier number, so an error in
    /// the right side of a join is reported at the join.
    pub fn in_step(self, step: usize) -> Self {
        match self {
            Self::InStep { error, .. } => Self::InStep { step, error },
            error => Self::InStep { step, error: Box::new(error) },
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::Invalid(error.find_root().message().into_owned())
    }
}

/// A hint to append to an error message, which names the candidate that is closest to the mistyped `name`. It is empty
/// if no candidate is close.
pub fn did_you_mean<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    // Long names are skipped, because an edit distance costs time and memory in the product of the two lengths.
    const LONGEST: usize = 256;
    let wanted = name.to_lowercase();
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().max(wanted.len()) <= LONGEST)
        .map(|candidate| (strsim::damerau_levenshtein(&wanted, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= wanted.chars().count().div_ceil(3))
        .min()
        .map_or_else(String::new, |(_, nearest)| format!("; did you mean `{nearest}`?"))
}
