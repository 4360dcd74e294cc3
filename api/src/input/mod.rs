//! Reads users' files as one stream of Arrow batches.
//!
//! Day by day or all at once, the same files give the same table, or an `input` error that names the line and the flag
//! that settles it. A read has three steps:
//!
//! 1. Each file is opened (`open_file`), and reports what its columns hold. For text, that is a `text::survey`.
//! 2. The `plan` turns those reports, and what the table remembers, into types and spellings.
//! 3. Each file gives its rows as the plan says, and the `reader` joins them.

mod bucket;
mod cast;
mod columnar;
mod columns;
mod contents;
mod csv;
pub mod debezium;
mod file;
mod folders;
mod json;
mod listing;
mod notices;
mod observed;
mod open_file;
pub mod options;
mod paths;
mod pattern;
mod plan;
mod reader;
mod stamp;
#[cfg(test)]
mod tests;
mod text;
mod text_file;
pub mod types;
mod unpacked;
mod workbook;
mod workers;
mod writers;

use arrow::array::RecordBatch;
use ripple_engine::Result;

pub use self::{
    cast::cast_as_asked,
    csv::is_total_label,
    file::InputFile,
    folders::{Partition, partitions},
    listing::{ListedFile, Listing, list},
    observed::{guess_input, observed_rows, open_input},
    paths::{name_order, path_text, real_path, relative_path, resolve, undo_shell_order},
    plan::TargetTable,
    reader::{Input, SurveyDepth},
    stamp::{FileStamp, Inode},
    text::moment::parse_instant,
    writers::{PartialFileRisk, is_line_boundary, still_being_written, wait_for_writers},
};

/// The greatest number of rows in a batch.
const BATCH_ROWS: usize = 8192;

/// Rows that are read as they are pulled, which blocks.
pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;
