//! A project's checks, and which of them a run declares.

use std::path::PathBuf;

use ripple_engine::{Check, Pond, Result, internal::tables_read};

use super::Definition;
use crate::{
    manifest::{CheckEntry, Location},
    names::tables_behind,
};

/// A check of `pond.toml` or of the project's code.
#[derive(Debug, Clone)]
pub struct ProjectCheck {
    pub check: Check,
    /// The tables that it reads, as written.
    pub reads: Vec<String>,
    pub location: Option<Location>,
    /// The file that holds its query, if one does.
    pub file: Option<PathBuf>,
}

impl ProjectCheck {
    pub(super) fn new(check: Check) -> Result<Self> {
        let reads = tables_read(check.sql()).map_err(|error| error.context(format!("check `{}`", check.name())))?;
        Ok(Self { check, reads, location: None, file: None })
    }

    pub(super) fn from_manifest(CheckEntry { check, location, file }: CheckEntry) -> Result<Self> {
        Ok(Self { location: Some(location), file, ..Self::new(check)? })
    }
}

/// Declares the checks that matter once the Ripples marked in `ran` are done, except those named in `left_out`.
///
/// A check on the tables of other Ripples has nothing new to look at, and one of those tables may not exist yet.
pub(super) async fn declare(definition: &Definition, pond: &Pond, ran: &[bool], left_out: &[String]) -> Result<()> {
    for ProjectCheck { check, reads, .. } in &definition.checks {
        let written = reads.iter().filter_map(|table| Some((table, definition.writer_of(table)?)));
        let (fresh, others): (Vec<_>, Vec<_>) = written.partition(|(_, writer)| ran[*writer]);
        let mut is_due = (!fresh.is_empty() || others.is_empty()) && !left_out.iter().any(|name| name == check.name());
        for (read, _) in others {
            let mut exists = false;
            for table in Vec::from_iter(tables_behind(read)) {
                exists = exists || pond.table_info(table).await?.is_some();
            }
            is_due = is_due && exists;
        }
        if is_due {
            pond.check(check.clone())?;
        }
    }
    Ok(())
}
