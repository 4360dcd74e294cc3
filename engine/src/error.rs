//! The engine's error type. Its kinds are chosen by what the caller should do next.

use std::{fmt, sync::Arc};

use arrow::error::ArrowError;
use chrono::{DateTime, Utc};
use datafusion::error::DataFusionError;
use ripple_planner::{Culprit, FailedCall, PivotChanged, UserFailure};

use crate::CheckReport;

/// The result of a call on the engine.
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = dyn std::error::Error + Send + Sync;

/// A failure. Its message names the cause and what to do about it. The call that failed changed nothing.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    wrapped: Option<Arc<Cause>>,
    step: Option<usize>,
    failed_checks: Arc<[CheckReport]>,
    /// Whether operator state is missing or wrong. The engine then recomputes the output instead of failing.
    state_lost: bool,
    /// The calls in an expression that it came out of, until their row has been looked for.
    failed_calls: Option<Arc<[FailedCall]>>,
}

/// What kind of thing went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A `BuildError`: a definition or call is wrong. Fix the code.
    #[doc(alias = "BuildError")]
    Build,
    /// A `DeltaError`: a change does not fit its table, such as a repeated pk or a missing column. Fix the data.
    #[doc(alias = "DeltaError")]
    Delta,
    /// The caller's input, such as a file or a stream of rows, could not be read.
    Input,
    /// A query is wrong, or an expression failed on some row.
    Query,
    /// A [`Check`](crate::Check) found rows. Fix the data.
    Check,
    /// Another writer committed first. Run again.
    Conflict,
    /// The store or the cluster failed, or a stored file is damaged.
    Storage,
    /// A documented limit was exceeded.
    Limit,
}

/// A run that failed.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct FailedRun {
    /// When it began.
    pub stamp: DateTime<Utc>,
    /// What kind of thing went wrong.
    pub kind: ErrorKind,
    /// The error's message. A very long one is cut.
    pub message: String,
}

impl Error {
    /// An error of your own, for instance to fail a Ripple or a stream of [`Rows`](crate::Rows).
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            wrapped: None,
            step: None,
            failed_checks: Arc::default(),
            state_lost: false,
            failed_calls: None,
        }
    }

    /// Wraps an error of your own. You can get it back with [`get_ref`](Self::get_ref). Its
    /// message is that of `error` and of all its sources.
    ///
    /// ```
    /// use ripple_engine::{Error, ErrorKind};
    ///
    /// let error = Error::wrap(ErrorKind::Input, std::io::Error::other("the feed closed")).context("orders");
    /// assert_eq!(error.to_string(), "orders: the feed closed");
    /// assert!(error.get_ref().is_some_and(|own| own.is::<std::io::Error>()));
    /// ```
    pub fn wrap(kind: ErrorKind, error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let error = error.into();
        let mut message = error.to_string();
        for source in std::iter::successors(error.source(), |source| source.source()).map(ToString::to_string) {
            if !message.contains(&source) {
                message.extend([": ", &source]);
            }
        }
        Self { wrapped: Some(error.into()), ..Self::new(kind, message) }
    }

    /// The error that was given to [`wrap`](Self::wrap) or that a [`Function`](crate::Function) returned, or `None` if this
    /// error was made in another way.
    pub fn get_ref(&self) -> Option<&(dyn std::error::Error + Send + Sync + 'static)> {
        self.wrapped.as_deref()
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The number of the builder call that caused the error, if one did. The source is 0, and calls that add a step,
    /// such as `alias`, `join` and `filter`, count from 1. A builder that a terminal returned starts at 0 again.
    pub fn step(&self) -> Option<usize> {
        self.step
    }

    /// The checks that made a commit fail, if that is what this error is.
    pub fn failed_checks(&self) -> &[CheckReport] {
        &self.failed_checks
    }

    /// The error for a commit that `checks` forbid.
    pub(crate) fn checks_failed(kind: ErrorKind, checks: Vec<CheckReport>) -> Self {
        let mut message = checks.iter().filter_map(CheckReport::failure).collect::<Vec<_>>().join("\n");
        if kind == ErrorKind::Check {
            message += "\nhelp: correct the data, or give the check the severity `warn` to commit such rows";
        }
        Self { failed_checks: checks.into(), ..Self::new(kind, message) }
    }

    /// The same error, with the message `message`.
    pub(crate) fn reworded(self, message: String) -> Self {
        Self { message, ..self }
    }

    /// The same error, with `place` and a colon in front of its message.
    #[must_use]
    pub fn context(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// The same error with another message. It keeps what [`get_ref`](Self::get_ref) gives.
    #[must_use]
    pub fn with_message(self, message: impl Into<String>) -> Self {
        Self { message: message.into(), ..self }
    }

    /// Takes out the calls that failed, if it came from an expression.
    pub(crate) fn take_failed_calls(&mut self) -> Option<Arc<[FailedCall]>> {
        self.failed_calls.take()
    }

    /// The error of the row that was found to be at fault, with that row's description.
    pub(crate) fn blaming(self, Culprit { error, description }: Culprit) -> Self {
        let error = error.map_or(self, Self::from);
        Self { message: format!("{} ({description})", error.message), failed_calls: None, ..error }
    }

    pub(crate) fn build(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Build, message)
    }

    pub(crate) fn delta(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Delta, message)
    }

    /// An error that makes the engine recompute the output in full.
    pub(crate) fn state_lost(message: impl Into<String>) -> Self {
        Self { state_lost: true, ..Self::new(ErrorKind::Storage, message) }
    }

    pub(crate) fn is_state_lost(&self) -> bool {
        self.state_lost
    }

    /// Turns a `Build` error into a `Query` error. An ad hoc query has no definition that could be wrong.
    pub(crate) fn in_query(self) -> Self {
        if self.kind == ErrorKind::Build { Self { kind: ErrorKind::Query, ..self } } else { self }
    }

    /// Converts a panic in a user's function or in a library, so that it does not unwind into the host program.
    pub(crate) fn panicked(payload: &(dyn std::any::Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref().copied());
        let text = text.unwrap_or("no message");
        Self::new(
            ErrorKind::Query,
            format!("the work panicked ({text}); if that was not in your own function, please report it"),
        )
    }
}

impl fmt::Display for ErrorKind {
    /// The word that `ripple-run` prints, such as `build`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[doc(hidden)]
impl From<ripple_storage::Error> for Error {
    fn from(error: ripple_storage::Error) -> Self {
        use ripple_storage::Error as E;
        match error {
            E::Invalid(message) => Self::build(message),
            E::Schema(message) | E::Delta(message) => Self::delta(message),
            // In a direct write this is the caller's mistake. In an output it means that the state is wrong, so we
            // recompute.
            E::UnmatchedRemoval(message) => Self { state_lost: true, ..Self::delta(message) },
            E::Limit(message) => Self::new(ErrorKind::Limit, message),
            E::Conflict(message) => Self::new(ErrorKind::Conflict, message),
            E::StateLost(message) => Self::state_lost(message),
            E::Storage(message) | E::Inconsistent(message) => Self::new(ErrorKind::Storage, message),
        }
    }
}

#[doc(hidden)]
impl From<ripple_planner::Error> for Error {
    fn from(error: ripple_planner::Error) -> Self {
        use ripple_planner::Error as E;
        match error {
            E::Invalid(message) => Self::build(message),
            E::Limit(message) => Self::new(ErrorKind::Limit, message),
            E::InStep { step, error } => Self { step: Some(step), ..Self::from(*error) },
            E::Catalog(ours) => ours.downcast_ref().cloned().unwrap_or_else(|| Self::build(ours.to_string())),
        }
    }
}

impl From<crate::ParseError> for Error {
    fn from(error: crate::ParseError) -> Self {
        Self::build(error.to_string())
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let converted = match error.find_root() {
            DataFusionError::External(own) if let Some(UserFailure { message, cause }) = own.downcast_ref() => {
                Self { wrapped: cause.clone(), ..Self::new(ErrorKind::Query, message) }
            }
            // No row is at fault, so none is looked for.
            DataFusionError::External(pivot) if pivot.is::<PivotChanged>() => {
                return Self::new(ErrorKind::Query, pivot.to_string());
            }
            DataFusionError::External(ours) if let Some(ours) = ours.downcast_ref::<Self>() => ours.clone(),
            DataFusionError::External(ours) if let Some(ripple_planner::Error::Limit(what)) = ours.downcast_ref() => {
                Self::new(ErrorKind::Limit, what.clone())
            }
            DataFusionError::ResourcesExhausted(what) => {
                let what = what.lines().last().unwrap_or_default();
                Self::new(
                    ErrorKind::Limit,
                    format!("the query needs more memory than it may use ({what}); raise the memory limit"),
                )
            }
            DataFusionError::ArrowError(error, _) => Self::new(ErrorKind::Query, error.to_string()),
            root => Self::new(ErrorKind::Query, root.message()),
        };
        match FailedCall::all_in(&error) {
            none if none.is_empty() => converted,
            calls => Self { failed_calls: Some(calls.into()), ..converted },
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}
