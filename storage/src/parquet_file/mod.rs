//! Reads and writes data files. They are ordinary Parquet, with checksums that cover every byte.
//!
//! Parquet's own page checksums are optional, and do not cover the footer. So the manifest holds a CRC-32 of each
//! file's *tail*, which is its last part and includes the footer. The footer holds a CRC-32 of each block before the
//! tail.

mod checked;
mod concatenate;
mod encoding;
mod prune;
mod read;
mod write;

pub(crate) use concatenate::{concatenate, have_same_columns};
pub use prune::{Bounds, Pruner, Zones};
pub(crate) use read::FileReader;
pub(crate) use write::FileSeries;

/// The size of a checksummed block.
const BLOCK_BYTES: usize = 16 << 10;
/// The footer's key for the blocks' checksums, as eight hexadecimal digits each.
const CHECKSUMS_KEY: &str = "ripple.crc32";
/// The footer's key, in the last file of a merged segment, for the stamps of the segment's runs.
const STAMPS_KEY: &str = "ripple.stamps";
