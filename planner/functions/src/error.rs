//! Why a definition could not be planned.

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;

/// A planning result.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A row's result, or why it has none.
pub(crate) type Outcome<T> = std::result::Result<T, String>;

/// A fault in a definition. The message names the cause and the way forward.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The definition is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The definition is past one of the documented limits.
    #[error("{0}")]
    Limit(String),
    /// The catalog failed, and its error passes through unchanged.
    #[error(transparent)]
    Catalog(Box<dyn std::error::Error + Send + Sync>),
    /// One of the above, caused by a builder's call.
    #[error("{error}")]
    InStep {
        /// The number of the call: 0 for the builder's source, and from 1 for its steps.
        step: usize,
        /// What is wrong with it.
        error: Box<Self>,
    },
}

/// Why text is not a metric or a kind of join. The message shows how to write it.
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

    /// The same error, as caused by the call with this number. An error in the right side of a join is that join's.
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

/// `"; did you mean `x`?"` for the candidate nearest to a mistyped `name`, or nothing if none is near.
pub fn did_you_mean<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    // A distance takes the product of the two lengths, in time and in memory.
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
