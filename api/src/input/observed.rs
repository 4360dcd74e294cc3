//! Reading files from async code, with their warnings and progress passed on.

use ripple_engine::{Result, Rows, internal::blocking};

use super::{Input, InputFile, SurveyDepth, TargetTable, options::ReadOptions};
use crate::observer::SharedObserver;

/// Opens `files`, and chooses the types of their columns from all of their values.
pub async fn open_input(
    files: Vec<InputFile>,
    options: &ReadOptions,
    target: TargetTable,
    observer: &SharedObserver,
) -> Result<Input> {
    open(files, options, target, observer, SurveyDepth::Whole).await
}

/// Opens `files`, and guesses the types of large text files from their first rows, so that they are parsed only once.
/// If writing the rows fails, call [`Input::corrected`] to learn whether a wrong guess was the cause.
pub async fn guess_input(
    files: Vec<InputFile>,
    options: &ReadOptions,
    target: TargetTable,
    observer: &SharedObserver,
) -> Result<Input> {
    open(files, options, target, observer, SurveyDepth::Sample).await
}

/// Calls [`Input::open`] on a thread that may block.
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
    /// If this input failed and its types were only guessed, opens it again with types from all of its values.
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
