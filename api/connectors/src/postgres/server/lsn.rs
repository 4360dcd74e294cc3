//! Positions in the write-ahead log (WAL).

use std::fmt;

use ripple_engine::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::postgres::wire::{Connection, malformed};

/// The server streams only what it has flushed. A transaction with `synchronous_commit = off` may have committed after
/// that, so then an empty message is logged, and its own commit flushes the log.
const END_OF_COMMITS: &str = "
    SELECT to_json(CASE WHEN inserted <= pg_current_wal_flush_lsn() THEN inserted
                        ELSE pg_logical_emit_message(true, 'ripple', ''::text) END)
    FROM pg_current_wal_insert_lsn() inserted";

/// A log sequence number. As a position, it covers the transactions whose commit records start before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Lsn(pub u64);

impl Lsn {
    /// A position that covers all that has committed, and that a stream is sure to reach.
    pub fn now(connection: &mut Connection) -> Result<Self> {
        connection.query_json(END_OF_COMMITS)
    }

    /// The bytes of WAL from `earlier` to here.
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl From<Lsn> for String {
    fn from(lsn: Lsn) -> Self {
        lsn.to_string()
    }
}

impl TryFrom<String> for Lsn {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let (high, low) = text.split_once('/').ok_or_else(malformed)?;
        let half = |digits| u32::from_str_radix(digits, 16).map(u64::from).map_err(|_| malformed());
        Ok(Self(half(high)? << 32 | half(low)?))
    }
}
