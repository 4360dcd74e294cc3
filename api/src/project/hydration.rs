//! Where a Puddle's function gets its rows.

use std::path::{Path, PathBuf};

use futures::future::BoxFuture;
use ripple_engine::{Catchment, CatchmentOptions, Purpose, Query, Result, Rows};

use crate::{
    input::{self, InputFile, PartialFileRisk, TargetTable, observed_rows, open_input, options::ReadOptions},
    names::TableRef,
    observer::SharedObserver,
};

/// What a Puddle's function can make its rows from. Any other [`Rows`], such as an Arrow batch, will do as well.
#[derive(Debug, Clone)]
pub struct Hydration {
    pub(crate) target: String,
    pub(crate) dir: PathBuf,
    pub(crate) puddles: Catchment,
    pub(crate) options: CatchmentOptions,
    pub(crate) observer: SharedObserver,
}

impl Hydration {
    /// The result of a query, which may read the Puddles defined before this one.
    pub fn query(&self, sql: impl Into<String>) -> Query {
        self.puddles.query(sql)
    }

    /// The rows of a file or a glob, in any format that `load` reads. The path is relative to the Pond's folder.
    ///
    /// # Errors
    /// [`Input`](ripple_engine::ErrorKind::Input) if there is no such file, or it is damaged or ambiguous.
    pub async fn file(&self, path: impl AsRef<Path>) -> Result<Rows> {
        self.files(&[path.as_ref().to_owned()], &ReadOptions::default()).await
    }

    /// The rows of the files that `patterns` name, read with these options.
    pub(super) async fn files(&self, patterns: &[PathBuf], read: &ReadOptions) -> Result<Rows> {
        let files = InputFile::find(&self.dir, patterns, PartialFileRisk::LateRows).await?;
        let input = open_input(files, read, TargetTable::default(), &self.observer).await?;
        Ok(observed_rows(&input, &self.target, &self.observer))
    }

    /// The rows of the real table, in the Catchment at `root`: a folder, relative to the Pond's, or an `s3://` URL.
    ///
    /// # Errors
    /// If that Catchment cannot be read or lacks the table, or if a filter is wrong.
    pub fn sample(&self, root: impl AsRef<Path>) -> Sample {
        let root = input::resolve(&self.dir, root.as_ref());
        Sample { target: self.target.clone(), options: self.options.clone(), root, filters: Vec::new(), limit: None }
    }
}

/// A read of a Puddle's real table that starts when awaited, and gives its [`Rows`]. Made by [`Hydration::sample`].
#[derive(Debug, Clone)]
#[must_use = "a sample is not taken until it is awaited"]
pub struct Sample {
    target: String,
    options: CatchmentOptions,
    root: PathBuf,
    filters: Vec<String>,
    limit: Option<u64>,
}

impl Sample {
    /// Keeps only the rows for which the SQL `predicate` is true.
    pub fn filter(mut self, predicate: impl Into<String>) -> Self {
        self.filters.push(predicate.into());
        self
    }

    /// Keeps at most this many rows, of those that pass the filters.
    pub fn limit(self, rows: u64) -> Self {
        Self { limit: Some(rows), ..self }
    }

    /// Reads the sample.
    async fn take(self) -> Result<Rows> {
        let TableRef { pond, table } = TableRef::parse(&self.target);
        let pond = pond.unwrap_or_default();
        // A builder needs a run. A run for `Explain` writes nothing, and does not wait for the Pond's writers.
        let reader = self.options.clone().open(&self.root).await?.begin(pond).purpose(Purpose::Explain).await?;
        let rows = self.filters.iter().fold(reader.trickle(table).alias(table), |rows, filter| rows.filter(filter));
        let limited = |limit| format!("{} LIMIT {limit}", TableRef { pond: None, table }.select_all());
        self.limit.iter().fold(rows, |rows, limit| rows.sql(limited(limit))).rows().await
    }
}

impl IntoFuture for Sample {
    type Output = Result<Rows>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.take())
    }
}
