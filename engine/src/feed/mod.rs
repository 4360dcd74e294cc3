//! Writes whose rows come from files that may later be corrected or removed.
//!
//! The table is a function of the rows of its files. Those rows are kept in a hidden table, each tagged with its file
//! and its position there. So one file's rows can be withdrawn without reading any other file, even an archived one.

mod amend;
mod edits;
mod file_rows;
mod latest;
mod union;
mod upsert;

use arrow::array::RecordBatch;
use ripple_storage::{Env, Staging, TableView, Target, Write as Kind, Written};

pub use self::edits::{Edit, EditLog, Edits};
pub(crate) use self::file_rows::{KIND_COLUMN, RowKind, TAG_COLUMNS};
pub use self::file_rows::{tag_rows, tagged_schema};
use crate::Result;

/// The tagged rows to write.
type Batches<'a> = &'a mut dyn Iterator<Item = Result<RecordBatch>>;

/// The number that stands for a file in the tags of its rows.
pub type FileId = i64;

/// How the rows of files make a table. The rows must have been [tagged](tag_rows).
#[derive(Debug, Clone)]
pub enum Feed {
    /// The table is all rows of its files, and these rows are those of all files.
    AllFiles,
    /// The table is all rows of its files. These rows are added, and the rows of the `withdrawn` files are removed.
    SomeFiles {
        /// The files that have changed or are gone.
        withdrawn: Vec<FileId>,
    },
    /// The table has the latest row of each pk, unless that row is a delete.
    Upsert {
        /// The column whose greatest value is the latest. Among equals, and without one, the last row is the latest.
        order_by: Option<String>,
        /// `None` for rows that will never be withdrawn. They come after all earlier rows.
        files: Option<Files>,
    },
    /// The table is an append Trickle. It gains these rows, and loses those that are tagged as deletes.
    Amend,
    /// The table follows the log of another database. The write has these edits, and no rows.
    Edits(Edits),
}

/// The files of an upsert feed.
#[derive(Debug, Clone)]
pub struct Files {
    /// All that were ever taken, with their names, from first to last.
    pub in_order: Vec<(FileId, String)>,
    /// Those whose earlier rows no longer count.
    pub withdrawn: Vec<FileId>,
    /// Whether the rows of this write come after all rows that were taken before.
    pub are_newest: bool,
    /// Whether the rules have changed, so that the latest row of every pk must be found again.
    pub has_new_rules: bool,
}

/// The table that a feed writes to, and the resources for that write.
pub(crate) struct FeedWrite<'a> {
    pub env: &'a Env,
    pub staging: &'a Staging,
    pub target: &'a Target,
    pub stored: Option<&'a TableView>,
    /// The hidden table of its files' rows.
    pub file_rows: Option<&'a TableView>,
}

impl Feed {
    /// The kind of write that the table sees.
    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::AllFiles => Kind::Replace,
            Self::SomeFiles { .. } => Kind::Change,
            Self::Upsert { .. } | Self::Edits(_) => Kind::Upsert,
            Self::Amend => Kind::Append,
        }
    }

    /// Writes `batches`. Returns the table after the write, and its hidden table if that changed too.
    pub(crate) fn write(&self, write: &FeedWrite<'_>, batches: Batches<'_>) -> Result<(Written, Option<TableView>)> {
        match self {
            Self::AllFiles => union::write(write, None, batches),
            Self::SomeFiles { withdrawn } => union::write(write, Some(withdrawn), batches),
            Self::Upsert { order_by, files } => upsert::write(write, order_by.as_deref(), files.as_ref(), batches),
            Self::Edits(edits) => Ok((edits.write(write)?, None)),
            Self::Amend => Ok((amend::write(write, batches)?, None)),
        }
    }
}
