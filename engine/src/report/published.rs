//! What publishing did to a Delta table.

use serde::{Deserialize, Serialize};

use super::Verdict;

/// The state of a Delta table that Ripple publishes, and what one call wrote to it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Published {
    /// The `pond.table` that is published.
    pub table: String,
    /// The Delta table's folder or URL.
    pub location: String,
    /// Its latest version, if it exists.
    pub version: Option<u64>,
    /// The rows that it gained. An update counts here and in `removed`.
    pub added: u64,
    /// The rows that it lost.
    pub removed: u64,
    /// The size of the data files that were written.
    pub bytes_written: u64,
    /// Why all rows were read, if they were.
    pub detail: Option<String>,
    /// Under `verify`, how its rows compare with the table's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
}
