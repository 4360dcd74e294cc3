//! Where warnings and progress go. The command line shows them; a program that links this crate gets `tracing` events.

use std::{path::PathBuf, sync::Arc};

use arrow::datatypes::SchemaRef;
use ripple_engine::{Error, ErrorKind, Result, Rows};

use crate::input::{Input, options::ReadOptions};

pub trait Observer: Send + Sync {
    fn warn(&self, message: &str);

    /// Work begins on `task`, which has `rows` rows if that is known.
    fn start(&self, _task: &str, _rows: Option<u64>) {}
}

pub type SharedObserver = Arc<dyn Observer>;

/// Sends warnings to `tracing`.
pub struct Traced;

impl Observer for Traced {
    fn warn(&self, message: &str) {
        tracing::warn!("{message}");
    }
}

/// Does `read` on a thread that may block.
pub async fn blocking<T: Send + 'static>(read: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let finished = tokio::task::spawn_blocking(read).await;
    finished.map_err(|error| Error::new(ErrorKind::Input, format!("reading failed: {error}")))?
}

/// [`Input::open`], off the runtime's threads and with its warnings passed on.
pub async fn open_input(
    paths: Vec<PathBuf>,
    options: &ReadOptions,
    table: Option<SchemaRef>,
    observer: &SharedObserver,
) -> Result<Input> {
    observer.start("checking the files", None);
    let options = options.clone();
    let input = blocking(move || Input::open(&paths, &options, table.as_deref())).await?;
    input.warnings.iter().for_each(|warning| observer.warn(warning));
    Ok(input)
}

/// The rows of `input`, announced as the load of `table`.
pub fn observed_rows(input: &Input, table: &str, observer: &SharedObserver) -> Rows {
    observer.start(&format!("loading {table}"), input.rows);
    Rows::from_iter(input.schema.clone(), input.batches())
}
