//! Finds a Pond's tables as they were at an earlier time.
//!
//! A Trickle's log reaches back by itself. A plain table, a dropped table, and a table whose history has started again
//! are only in earlier manifests, and can be read until their files are collected.

use std::sync::Arc;

use crate::{
    Error, Result, Snapshot, Stamp, TableView,
    chain::read_manifest,
    manifest::{Mode, Table},
    table::show_time,
};

/// The versions of a Pond since some time.
#[derive(Debug)]
pub struct Past {
    time: Stamp,
    /// From the newest version back to the one that was current at `time`, or to the oldest one that is kept.
    versions: Vec<Snapshot>,
}

/// A version of a table from which its rows at an earlier time can be read.
#[derive(Debug)]
pub struct PastTable<'a> {
    /// The newest version of the Pond that has it.
    pub pond: &'a Snapshot,
    /// The table, under the name that it had in that version.
    pub view: TableView,
}

impl Snapshot {
    /// The stamp of the commit with the number `version`.
    pub fn stamp_of(&self, version: u64) -> Result<Stamp> {
        let pond = self.folder.pond();
        let newest = self.manifest.version;
        if !(1..=newest).contains(&version) {
            return Err(Error::Invalid(format!(
                "Pond `{pond}` has no version {version}: its newest is {newest}, and `history` lists them"
            )));
        }
        read_manifest(&self.folder, version)?.map(|manifest| manifest.stamp).ok_or_else(|| {
            Error::Invalid(format!(
                "Pond `{pond}` no longer has the manifest of version {version}; give \
                 the time instead"
            ))
        })
    }

    /// Reads the manifests from this one back to `time`.
    pub fn past(&self, time: Stamp) -> Result<Past> {
        let mut versions = vec![self.clone()];
        while let Some(child) = versions.last().map(Self::manifest).filter(|at| at.stamp > time && at.version > 1) {
            match read_manifest(&self.folder, child.version - 1)? {
                Some(parent) if parent.writer == child.parent => versions.push(self.with(Arc::new(parent))),
                _ => break,
            }
        }
        Ok(Past { time, versions })
    }
}

impl Past {
    /// The versions since the time, newest first.
    pub fn versions(&self) -> &[Snapshot] {
        &self.versions
    }

    /// The version that was current at the time, if its manifest is kept.
    pub fn version_then(&self) -> Option<&Snapshot> {
        self.versions.last().filter(|oldest| oldest.manifest.stamp <= self.time)
    }

    /// The stamp of the version after `pond`, which must be one of [`versions`](Self::versions) but not the newest.
    pub fn end_of(&self, pond: &Snapshot) -> Stamp {
        let later = self.versions.iter().rfind(|later| later.manifest.version > pond.manifest.version);
        later.unwrap_or(pond).manifest.stamp
    }

    /// Finds the table that is now called `name`, or that had this name when it was dropped. It is `None` if no version
    /// shows that the table existed at the time, and an error if it existed but its rows are gone.
    pub fn table(&self, name: &str) -> Result<Option<PastTable<'_>>> {
        let head = self.versions[0].manifest();
        let newest = self.versions.iter().find_map(|pond| Some(pond.manifest.table(name)?.1));
        let covers = |table: &Table| {
            let start = if table.mode == Mode::Plain { table.horizon } else { table.created };
            start <= self.time && !table.was_absent(self.time)
        };
        let found = self.versions.iter().find_map(|pond| {
            let name_then = newest.and_then(|table| table.name_at(pond.manifest.stamp)).unwrap_or(name);
            let (name_then, table) = pond.manifest.table(name_then).filter(|(_, table)| covers(table))?;
            Some(PastTable { pond, view: TableView::new(pond.folder.clone(), name_then, table.clone()) })
        });
        let Some(found) = found else { return Ok(None) };
        found.view.check_history(self.time)?;
        if found.pond.manifest.version == head.version {
            return Ok(Some(found));
        }
        let gone = |why: &str| {
            let pond = found.pond.folder.pond();
            Error::Invalid(format!("`{pond}.{name}` has no history for {}: {why}", show_time(self.time)))
        };
        if head.last_erasure(found.view.name()) > found.view.table().erased {
            return Err(gone("rows have been erased from it since, and its earlier files still hold them"));
        }
        if !found.view.has_files()? {
            return Err(gone("its files of that time were deleted after the grace period; use a backup"));
        }
        Ok(Some(found))
    }
}
