//! One named transformation, written in Rust or in `pond.toml`.

use std::{fmt, panic::AssertUnwindSafe, path::PathBuf, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use ripple_connectors::delta::{DeltaSource, DeltaTarget};
use ripple_engine::{Error, ErrorKind, IntoNames, Pond, Result};

use crate::manifest::{DeltaEntry, Description, Location, RippleEntry, RippleWork};

/// Any error that a user's function may return.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A user's async function from `A` to `T`.
pub struct Function<A, T>(Arc<dyn Fn(A) -> BoxFuture<'static, Result<T, BoxError>> + Send + Sync>);

impl<A, T> Function<A, T> {
    pub fn new<F, E>(function: impl Fn(A) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self(Arc::new(move |argument| function(argument).map(|result| result.map_err(Into::into)).boxed()))
    }

    /// Calls the function, and catches a panic. The engine's errors keep their kind, also as the cause of another
    /// error. Any other error, and a panic, becomes a `build` error.
    pub async fn call(&self, argument: A) -> Result<T> {
        match AssertUnwindSafe(async { (self.0)(argument).await }).catch_unwind().await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error)) => Err(match error.downcast::<Error>() {
                Ok(ours) => *ours,
                Err(other) => {
                    let mut sources = std::iter::successors(other.source(), |source| source.source());
                    let kind = sources.find_map(|source| source.downcast_ref().map(Error::kind));
                    Error::wrap(kind.unwrap_or(ErrorKind::Build), other)
                }
            }),
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                Err(Error::new(ErrorKind::Build, format!("the function panicked: {}", text.unwrap_or("no message"))))
            }
        }
    }
}

impl<A, T> Clone for Function<A, T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<A, T> fmt::Debug for Function<A, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Function")
    }
}

/// What a Ripple runs: a Rust function, or an entry of `pond.toml`.
#[derive(Debug, Clone)]
pub enum RippleBody {
    Function(Function<Pond, ()>),
    Manifest(Box<RippleWork>),
}

/// A Ripple written as a function.
///
/// What a function reads cannot be seen from outside, so say which of the Pond's own tables it [`reads`](Self::reads):
/// it then runs after the Ripples that write them.
#[derive(Debug, Clone)]
pub struct Ripple {
    pub(crate) name: String,
    pub(crate) reads: Vec<String>,
    pub(crate) writes: Vec<String>,
    pub(crate) parents: Vec<String>,
    pub(crate) body: RippleBody,
    pub(crate) location: Option<Location>,
    pub(crate) description: Option<Description>,
    pub(crate) publish: Option<DeltaTarget>,
}

impl Ripple {
    /// The Ripple `name`, which calls `function` with the Pond in each run.
    ///
    /// A run that loses a race calls it again, and so do `explain` and `verify`, so it should have no effect outside the
    /// Pond. An error of your own fails the run, and comes back through [`Error::get_ref`].
    pub fn new<F, E>(name: impl Into<String>, function: impl Fn(Pond) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self::with_body(name.into(), RippleBody::Function(Function::new(function)))
    }

    /// The Ripple `name`, whose table follows a Delta table, as with `delta` in `pond.toml`.
    pub fn delta(name: impl Into<String>, source: DeltaSource) -> Self {
        let name = name.into();
        let entry = DeltaEntry { table: name.clone(), source, options: Default::default() };
        Self::with_body(name, RippleBody::Manifest(Box::new(RippleWork::Delta(entry.into()))))
    }

    /// The Ripple `name`, which writes the table of that name.
    pub(super) fn with_body(name: String, body: RippleBody) -> Self {
        Self {
            writes: vec![name.clone()],
            name,
            reads: Vec::new(),
            parents: Vec::new(),
            body,
            location: None,
            description: None,
            publish: None,
        }
    }

    /// The tables that it reads: `pond.table`, or the bare name of one of the Pond's own.
    #[must_use]
    pub fn reads(self, tables: impl IntoNames) -> Self {
        Self { reads: tables.into_names(), ..self }
    }

    /// The tables that it writes. The default is the one of its own name.
    #[must_use]
    pub fn writes(self, tables: impl IntoNames) -> Self {
        Self { writes: tables.into_names(), ..self }
    }

    /// Ripples that must finish first, besides those that write what it reads.
    #[must_use]
    pub fn parents(self, ripples: impl IntoNames) -> Self {
        Self { parents: ripples.into_names(), ..self }
    }

    /// Publishes its table as a Delta table after each run, in the folder `location` or at `s3://bucket/prefix`. Of
    /// several tables, that is the one that has the Ripple's name, or else the last. Local runs and tests do not publish.
    #[must_use]
    pub fn publish_delta(self, location: impl Into<PathBuf>) -> Self {
        Self { publish: Some(DeltaTarget::new(location)), ..self }
    }

    /// A `build` error about this Ripple, at its place in `pond.toml` if it has one.
    pub(crate) fn error(&self, message: String) -> Error {
        match &self.location {
            Some(location) => location.error(message),
            None => Error::new(ErrorKind::Build, message),
        }
    }

    /// Whether it is a function, of which only a run shows what it reads and writes.
    pub(crate) fn is_function(&self) -> bool {
        matches!(self.body, RippleBody::Function(_))
    }

    /// Whether it is certain to have written nothing when it fails.
    pub(crate) fn is_atomic(&self) -> bool {
        let RippleBody::Manifest(work) = &self.body else { return false };
        // A wrong column in a description is found after the write.
        let describes_columns = self.description.as_ref().is_some_and(|description| !description.columns.is_empty());
        self.writes.len() == 1 && !describes_columns && !matches!(**work, RippleWork::Load(_) | RippleWork::Postgres(_))
    }

    pub(crate) fn from_manifest(entry: RippleEntry) -> Self {
        let writes = entry.writes();
        let RippleEntry { name, location, parents, reads, work, description, publish, .. } = entry;
        let body = RippleBody::Manifest(Box::new(work));
        Self { name, reads, writes, parents, body, location: Some(location), description: Some(description), publish }
    }
}
