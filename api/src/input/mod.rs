//! Users' files, as one stream of Arrow batches.
//!
//! Day by day or all at once, the same files give the same table, or an `input` error that names the line and the flag
//! that settles it. A read has three steps:
//!
//! 1. Each file is opened as a `part`, which reports what its columns hold. For text that is a `text::survey`.
//! 2. The `plan` turns those reports, and what the table remembers, into types and spellings.
//! 3. Each part gives its rows as the plan says, and the `reader` joins them.

mod bucket;
mod cast;
mod columnar;
mod columns;
mod csv;
mod file;
mod json;
mod listing;
mod notices;
mod observed;
pub mod options;
mod part;
mod paths;
mod plan;
mod reader;
mod source;
#[cfg(test)]
mod tests;
mod text;
mod text_file;
pub mod types;
mod workbook;
mod workers;

use arrow::array::RecordBatch;
use ripple_engine::Result;

pub use self::{
    cast::cast_as_asked,
    file::InputFile,
    listing::{Listed, Stamp, list},
    observed::{guess_input, observed_rows, open_input},
    paths::{expand, resolve},
    plan::Target,
    reader::{Depth, Input},
    text::moment::parse_instant,
};

const BATCH_ROWS: usize = 8192;

/// Rows that are read as they are pulled, which blocks.
pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;
