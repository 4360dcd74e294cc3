//! Reading files from async code, with their warnings and progress passed on.

use ripple_engine::{Result, Rows, internal::blocking};

use super::{Input, InputFile, SurveyDepth, TargetTable, options::ReadOptions};
use crate::observer::SharedObserver;

/// Settles the columns of `files` by all of their values.
pub async fn open_input(
    files: Vec<InputFile>,
    options: &ReadOptions,
    target: TargetTable,
    observer: &SharedObserver,
) -> Result<Input> {
    open(files, options, target, observer, SurveyDepth::Whole).await
}

/// Settles the columns of large text files by their starts, so that they are parsed only once. If a write of the rows
/// fails, ask [`Input::corrected`] whether that was why.
pub async fn guess_input(
    files: Vec<InputFile>,
    options: &ReadOptions,
    target: TargetTable,
    observer: &SharedObserver,
) -> Result<Input> {
    open(files, options, target, observer, SurveyDepth::Sample).await
}

async fn open(
    files: Vec<InputFile>,
    options: &ReadOptions,
    target: TargetTable,
    observer: &SharedObserver,
    depth: SurveyDepth,
) -> Result<Input> {
    observer.start("checking the files", None);
    let options = options.clone();
    let observer = observer.clone();
    blocking(move || Input::open(files, &options, target, &observer, depth)).await
}

impl Input {
    /// The input to write in place of this one, if a wrong guess may be why its write failed.
    pub async fn corrected(&self, observer: &SharedObserver) -> Result<Option<Self>> {
        observer.start("checking the files", None);
        let input = self.clone();
        blocking(move || input.reopen()).await
    }
}

/// The rows of `input`, announced as the load of `table`.
pub fn observed_rows(input: &Input, table: &str, observer: &SharedObserver) -> Rows {
    observer.start(&format!("loading {table}"), input.rows);
    Rows::from_iter(input.schema.clone(), input.batches())
}
