//! The Catchment: the folder or bucket that holds Ponds, and the entry point of the public API.

mod follow;
mod inspect;
mod maintain;
mod open;
mod query;
pub(crate) mod readers;
mod undo;

use std::{path::Path, sync::Arc};

use ripple_planner::UserFunction;

pub use self::{
    maintain::{Compact, Compacted, FileCheck},
    query::{FileTable, Query},
    undo::{Consumer, Erase, Erased},
};
use crate::{Begin, CatchmentOptions, Function, Result, shared::Shared};

/// A folder or bucket that holds Ponds' published tables. It is not a server: any number of processes may open the same one.
///
/// Clones are cheap and share their threads and their memory limit, so keep one for the life of a service.
#[derive(Debug, Clone)]
pub struct Catchment {
    pub(crate) shared: Arc<Shared>,
    pub(crate) functions: Arc<[UserFunction]>,
}

impl Catchment {
    /// Opens the Catchment at `root` with the default [options](Self::options). `root` is a folder, which the first run
    /// makes, or `s3://bucket/prefix`, with settings from the usual `AWS_*` variables.
    ///
    /// # Errors
    /// If `root` is a file or another kind of URL, or if there are no credentials for its bucket.
    pub async fn open(root: impl AsRef<Path>) -> Result<Self> {
        Self::options().open(root).await
    }

    /// Settings to open a Catchment with.
    pub fn options() -> CatchmentOptions {
        CatchmentOptions::default()
    }

    /// A clone whose queries and runs can also call `function`. It replaces an earlier one of the same name.
    #[must_use]
    pub fn with_function(&self, function: Function) -> Self {
        let others = self.functions.iter().filter(|other| other.name != function.0.name).cloned();
        Self { shared: self.shared.clone(), functions: others.chain([function.0.clone()]).collect() }
    }

    /// Begins one run of the Pond called `pond`, which need not exist yet. Await the result to get the
    /// [`Pond`](crate::Pond), or use [`Begin::run`], which also commits and retries.
    ///
    /// # Errors
    /// [`Build`](crate::ErrorKind::Build) if the name is not valid for a Pond, and
    /// [`Storage`](crate::ErrorKind::Storage) if the store fails.
    pub fn begin(&self, pond: impl Into<String>) -> Begin {
        let mut begin = Begin::new(self.shared.clone(), pond.into());
        begin.settings.functions = self.functions.clone();
        begin
    }

    /// Runs one read-only query over `pond.table`, `pond.table__history`, `pond.table__changelog` and
    /// `pond.table__droplog`. It sees one whole version of each Pond.
    ///
    /// ```
    /// # use ripple_engine::{Catchment, Wait};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # async {
    /// # let catchment = Catchment::open(&folder).await?;
    /// let mut rows = catchment.query("FROM range(100) WHERE range < $1").param(3).await?;
    /// let mut count = 0;
    /// while let Some(batch) = rows.next_batch().await? {
    ///     count += batch.num_rows();
    /// }
    /// assert_eq!(count, 3);
    /// # Ok::<(), ripple_engine::Error>(()) }.wait().unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Query`](crate::ErrorKind::Query) if it is wrong or names no table. If an expression fails on some row, the
    /// stream yields the error.
    pub fn query(&self, sql: impl Into<String>) -> Query {
        Query::new(self.clone(), sql.into())
    }
}
