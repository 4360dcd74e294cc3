//! Developing a Pond against Puddles, with no Catchment of its own.
//!
//! `puddles/` in the Pond's folder is a Catchment root that holds the Sources' stand-ins. A local run is an ordinary
//! run in a scratch Catchment that reads its Sources from there.

mod hydrate;

mod run;
mod test;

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

/// What local work needs from its caller.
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
    pub async fn open(&self, root: &Path) -> Result<Catchment> {
        self.options.clone().open(root).await
    }

    async fn scratch(&self) -> Result<ScratchCatchment> {
        let folder = Temporary::folder().map_err(|error| write_error(&std::env::temp_dir(), &error))?;
        Ok(ScratchCatchment { catchment: self.open(folder.path()).await?, folder })
    }
}

/// A Catchment that is deleted when dropped.
pub struct ScratchCatchment {
    pub catchment: Catchment,
    folder: Temporary,
}

pub fn puddles_root(definition: &Definition) -> PathBuf {
    definition.dir.join("puddles")
}

pub fn outputs_folder(definition: &Definition) -> PathBuf {
    puddles_root(definition).join("out")
}

/// Where a plain table written by any tool lies under a root.
fn bare_file(root: &Path, pond: &str, table: &str) -> PathBuf {
    root.join("ponds").join(pond).join("data").join(format!("{table}.parquet"))
}
