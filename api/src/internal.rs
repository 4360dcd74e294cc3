//! What the Python package needs beyond the public API. It changes without notice.

#![allow(clippy::missing_errors_doc, reason = "these are not part of the documentation")]

use std::{ffi::OsString, path::PathBuf, sync::Arc};

use arrow::datatypes::DataType;
use chrono::{DateTime, Utc};
use ripple_engine::{Catchment, Error, Report, Result, internal::join_errors};

pub use crate::project::python::{Importer, PuddleTable, PythonCode, PythonPuddle, PythonRipple};
use crate::{
    cli, credentials, input,
    observer::Observer,
    project::{Definition, Project, Runner, python::Python, select_ripples},
};

/// Runs the command line with `args`, which start with the program's name, and returns its exit code.
pub fn main(args: Vec<OsString>, import: Importer) -> u8 {
    cli::run_with(args, None, Some(import))
}

/// Says which Python this process runs in, so that the dbt that is installed there can be started.
pub fn set_python(executable: PathBuf) {
    _ = crate::project::dbt::PYTHON.set(executable);
}

/// Does what `ripple-run load` does with `args`, in `catchment`.
pub async fn load_files(catchment: &Catchment, args: Vec<OsString>, warn: fn(&str)) -> Result<Report> {
    cli::load(catchment, args, Arc::new(Warnings(warn))).await
}

/// The Arrow type for a name such as `DECIMAL(10,2)`.
pub fn parse_type(name: &str) -> Result<DataType, String> {
    input::types::parse_type(name)
}

/// `message` without the credentials of any URL in it.
pub fn hide_credentials(message: &str) -> String {
    credentials::hide_in_message(message)
}

/// A run of the Pond in a folder. The fields are the flags of `ripple-run run`.
#[derive(Debug)]
pub struct ProjectRun {
    pub dir: PathBuf,
    pub selectors: Vec<String>,
    pub keep_going: bool,
    pub ivm: bool,
    pub require_incremental: bool,
    pub now: Option<DateTime<Utc>>,
}

impl ProjectRun {
    /// Returns what was committed, and with `keep_going` the error of what was not.
    pub async fn execute(
        self,
        catchment: &Catchment,
        import: Importer,
        warn: fn(&str),
    ) -> Result<(Report, Option<Error>)> {
        let Self { dir, selectors, keep_going, ivm, require_incremental, now } = self;
        let pond = Definition::without_dbt(&Project::at(dir).with_python(Some(Python { import, samples: None })))?;
        let only = select_ripples(&selectors, std::slice::from_ref(&pond))?.concat();
        let run = Runner { only, ivm, require_incremental, now, ..Runner::new(Arc::new(Warnings(warn))) };
        if !keep_going {
            let mut report = run.execute(&pond, catchment).await?;
            return join_errors(run.publish(&pond, catchment, &mut report).await).map_or(Ok((report, None)), Err);
        }
        let mut partial = run.execute_past_failures(&pond, catchment, &[]).await?;
        partial.errors.extend(run.publish(&pond, catchment, &mut partial.report).await);
        Ok((partial.report, join_errors(partial.errors)))
    }
}

/// Sends warnings to a function.
#[derive(Debug)]
struct Warnings(fn(&str));

impl Observer for Warnings {
    fn warn(&self, message: &str) {
        self.0(message);
    }
}
