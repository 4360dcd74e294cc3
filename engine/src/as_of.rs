//! A point in a Pond's history.

use std::fmt;

use chrono::{DateTime, Utc};
use ripple_storage::{Snapshot, Stamp};

use crate::Result;

/// A point in a Pond's history. A `u64` converts to a version, and a `DateTime<Utc>` to a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum AsOf {
    /// Just after the commit with this number, which must be among those that [`history`](crate::Catchment::history)
    /// still lists.
    Version(u64),
    /// Just after the last run that began at or before this time.
    Time(DateTime<Utc>),
}

impl AsOf {
    /// Its time in the history of `pond`.
    pub(crate) fn stamp(self, pond: &Snapshot) -> Result<Stamp> {
        match self {
            Self::Version(version) => Ok(pond.stamp_of(version)?),
            Self::Time(time) => Ok(time.timestamp_micros()),
        }
    }
}

impl From<u64> for AsOf {
    fn from(version: u64) -> Self {
        Self::Version(version)
    }
}

impl From<DateTime<Utc>> for AsOf {
    fn from(time: DateTime<Utc>) -> Self {
        Self::Time(time)
    }
}

impl fmt::Display for AsOf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version(version) => write!(f, "version {version}"),
            Self::Time(time) => time.fmt(f),
        }
    }
}
