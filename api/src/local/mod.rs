//! Developing a Pond against Puddles, with no Catchment of its own.
//!
//! `puddles/` in the Pond's folder is a Catchment root that holds the Sources' stand-ins. A local run is an ordinary
//! run in a scratch Catchment that reads its Sources from there.

mod hydrate;

mod run;
mod test;
mod writers;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use ripple_engine::{Catchment, CatchmentOptions, Result, internal::Temporary};

pub use self::{
    hydrate::hydrate,
    run::{run, view},
    test::{TestOptions, TestReport, test},
};
use crate::{
    observer::{SharedObserver, Traced},
    output::write_error,
    project::Definition,
};

/// The engine's options, and the observer, for work on a developer's machine.
#[derive(Debug, Clone)]
pub struct LocalContext {
    pub options: CatchmentOptions,
    pub observer: SharedObserver,
}

impl Default for LocalContext {
    fn default() -> Self {
        Self { options: Catchment::options(), observer: Arc::new(Traced) }
    }
}

impl LocalContext {
    /// Opens the Catchment at `root`.
    pub async fn open(&self, root: &Path) -> Result<Catchment> {
        self.options.clone().open(root).await
    }

    /// Opens an empty Catchment in a temporary folder.
    pub async fn scratch(&self) -> Result<ScratchCatchment> {
        let folder = Temporary::folder().map_err(|error| write_error(&std::env::temp_dir(), &error))?;
        Ok(ScratchCatchment { catchment: self.open(folder.path()).await?, folder })
    }
}

/// A Catchment that is deleted when dropped.
pub struct ScratchCatchment {
    pub catchment: Catchment,
    folder: Temporary,
}

/// The folder that holds a Pond's hydrated Puddles.
pub fn puddles_root(definition: &Definition) -> PathBuf {
    definition.dir.join("puddles")
}

/// The folder in which a local run leaves the Pond's tables.
pub fn outputs_folder(definition: &Definition) -> PathBuf {
    puddles_root(definition).join("out")
}

/// The path under `root` of a table that is one Parquet file, with no manifest.
fn bare_file(root: &Path, pond: &str, table: &str) -> PathBuf {
    root.join("ponds").join(pond).join("data").join(format!("{table}.parquet"))
}
