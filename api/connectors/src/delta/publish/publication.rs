//! One attempt to make a Delta table equal to the latest version of a table. Every call blocks.

use std::sync::Arc;

use ripple_engine::{
    Catchment, ErrorKind, Published, Result, Verdict,
    internal::mirror::{self, CatchmentSettings, catchment_settings, committed_table},
};
use ripple_storage::{TableView, index::ZSet, manifest::Mode};

use super::{
    columns::Columns,
    commit::{Committer, Record},
    edit::{self, Edit},
    layers::{SortedFile, due_for_merge, file_rows},
    owner::{Owner, check_folder},
    writer::FileWriter,
};
use crate::delta::{
    log::latest_version,
    place::Place,
    reader::{MissingFile, Reader, extends},
};

/// The latest version of a Delta table.
pub struct Existing {
    pub reader: Reader,
    /// What Ripple's last commit says, if the log still has it.
    pub record: Option<Record>,
    /// Whether another tool may have changed rows since.
    is_edited: bool,
}

impl Existing {
    /// The Delta table at `place`, if there is one.
    pub fn open(place: &Arc<Place>) -> Result<Option<Self>> {
        let Some(version) = latest_version(place)? else { return Ok(None) };
        let reader = Reader::open(place, version)?;
        // The whole log of someone else's table would be searched in vain.
        let is_ours = Owner::stored(reader.snapshot().metadata_configuration()).is_some();
        let found = if is_ours { Record::find(place, version)? } else { None };
        Ok(Some(Self { reader, record: found.map(|(record, _)| record), is_edited: found.is_none_or(|(_, is)| is) }))
    }

    pub fn version(&self) -> u64 {
        self.reader.snapshot().version()
    }

    /// Refuses a place that `owner` may not write to. `existing` is the Delta table there.
    pub fn check(existing: Option<&Self>, owner: &Owner, catchment: &Catchment, place: &Place) -> Result<()> {
        match existing {
            Some(existing) => owner.check_table(catchment, place, existing.reader.snapshot()),
            None => check_folder(place),
        }
    }
}

/// A table, and the Delta table that it is published as.
pub struct Publication<'a> {
    place: &'a Arc<Place>,
    settings: CatchmentSettings,
    table: TableView,
    columns: Columns,
    owner: Owner,
    existing: Option<Existing>,
}

/// The files of a commit, before it is made.
struct Draft<'a> {
    writer: FileWriter<'a>,
    edit: Edit,
    /// Why all rows were read, if they were.
    detail: Option<String>,
}

impl<'a> Publication<'a> {
    /// Opens the Delta table at `place` and the table `reference`, and checks that they belong together.
    pub fn open(place: &'a Arc<Place>, catchment: &Catchment, reference: &str) -> Result<Self> {
        // In this order, a slow publisher loses its commit to a faster one, and cannot put older rows after newer ones.
        let existing = Existing::open(place)?;
        let table = committed_table(catchment, reference)?;
        let owner = Owner::new(catchment, reference, Some(&table));
        if let Err(refusal) = Existing::check(existing.as_ref(), &owner, catchment, place) {
            // Another publisher may have made the first commit since we looked.
            let is_race = existing.is_none() && latest_version(place)?.is_some();
            return if is_race { Self::open(place, catchment, reference) } else { Err(refusal) };
        }
        let columns = Columns::of(&table)?;
        Ok(Self { place, settings: catchment_settings(catchment), table, columns, owner, existing })
    }

    /// A report that says that nothing was written.
    pub fn report(&self) -> Published {
        let mut report = Published::default();
        report.table = self.table.full_name();
        report.location = self.place.to_string();
        report.version = self.existing.as_ref().map(Existing::version);
        report
    }

    /// Commits the table's change, and returns the record that the Delta table then has. With `compare`, the change is
    /// found by comparing all rows.
    pub fn publish(&self, compare: bool) -> Result<(Published, Record)> {
        let mut report = self.report();
        let version = report.version.map_or(0, |latest| latest + 1);
        let last = self.existing.as_ref().and_then(|existing| existing.record);
        let record = Record::new(self.table.position(), last, version);
        let committer = Committer { place: self.place, env: &self.settings.env, columns: &self.columns, record };
        let reader = self.existing.as_ref().map(|existing| &existing.reader);
        let definition = committer.definition(reader, &self.owner, self.settings.grace);
        let is_edited = self.existing.as_ref().is_some_and(|existing| existing.is_edited);
        let is_current = last == Some(record) && definition.is_empty() && !is_edited;
        if is_current && !compare {
            return Ok((report, record));
        }

        let files = self.files()?;
        let Draft { writer, edit, detail } = self.draft(version, &files, compare)?;
        if is_current && edit.added.is_empty() && edit.removed.is_empty() {
            return Ok((report, record));
        }
        writer.keep()?;
        committer.commit(version, definition, &edit, true)?;
        let merged = self.merge_files(&committer, version + 1, &edit.applied_to(&files))?;

        report.version = Some(version + u64::from(merged.is_some()));
        report.added = edit.added_rows;
        report.removed = edit.removed_rows;
        report.bytes_written = merged.iter().chain([&edit]).flat_map(|edit| &edit.added).map(SortedFile::bytes).sum();
        report.detail = detail;
        Ok((report, record))
    }

    /// Writes the files of `version` in the cheapest way that works: from the table's log, from a comparison, or all anew.
    fn draft(&self, version: u64, files: &[SortedFile], compare: bool) -> Result<Draft<'_>> {
        let env = &self.settings.env;
        let rewrite = |rows: &ZSet, detail: Option<&str>| {
            let writer = self.writer(version);
            let edit = edit::replace_all(&writer, files, rows, self.table.table().rows)?;
            Ok(Draft { writer, edit, detail: detail.map(|why| format!("{why}, so all rows were written again")) })
        };
        let Some(existing) = &self.existing else { return rewrite(&self.all_rows()?, None) };
        if !extends(&self.columns.delta, &existing.reader.snapshot().schema()) {
            return rewrite(&self.all_rows()?, Some("a column was removed or has another type"));
        }
        let apply = |change: Result<ZSet>, detail: Option<String>| {
            let writer = self.writer(version);
            match change.and_then(|change| edit::apply(&writer, &existing.reader, files, &change)) {
                Err(error) if MissingFile::caused(&error) => Ok(None),
                applied => applied.map(|edit| edit.map(|edit| Draft { writer, edit, detail })),
            }
        };

        let why = match existing.record {
            _ if compare => "ivm is off",
            Some(_) if existing.is_edited => "another tool changed the Delta table",
            Some(last) if last.position == self.table.position() => {
                return Ok(Draft { writer: self.writer(version), edit: Edit::default(), detail: None });
            }
            Some(last) if self.table.reaches(env, last.position)? => {
                let parts = self.table.changes(env, last.position.stamp)?.parts(env, &self.table.all_columns())?;
                if let Some(draft) = apply(self.columns.sorted(env, parts), None)? {
                    return Ok(draft);
                }
                "the Delta table lacks rows that it should have"
            }
            Some(_) if self.table.table().mode == Mode::Plain => "a plain table has no change log",
            Some(_) => "the table's log does not reach back to the last publication",
            None => "the Delta table's log does not say what it holds",
        };
        let rows = self.all_rows()?;
        let difference = self.published_rows(existing, files, -1).map(|published| rows.plus(&published));
        match apply(difference, Some(format!("{why}, so all rows were compared")))? {
            Some(draft) => Ok(draft),
            None => rewrite(&rows, Some("a file of the Delta table is missing")),
        }
    }

    /// Merges small files in a commit of its own, if that is due. Readers of changes know that they may skip it.
    fn merge_files(&self, committer: &Committer, version: u64, files: &[SortedFile]) -> Result<Option<Edit>> {
        let writer = self.writer(version);
        let due: Vec<_> = due_for_merge(files, writer.file_rows).into_iter().cloned().collect();
        if due.is_empty() {
            return Ok(None);
        }
        let edit = edit::merge(&writer, &Reader::open(self.place, version - 1)?, files, due)?;
        writer.keep()?;
        match committer.commit(version, Vec::new(), &edit, false) {
            // The publisher that came first merges them.
            Err(error) if error.kind() == ErrorKind::Conflict => Ok(None),
            committed => committed.map(|()| Some(edit)),
        }
    }

    /// Compares the Delta table's rows with the table's.
    pub fn verify(&self) -> Result<Verdict> {
        let Some(existing) = &self.existing else { return Ok(mirror::skipped("it has not been published")) };
        let is_behind = existing.record.is_some_and(|last| last.position != self.table.position());
        if is_behind || existing.reader.schema != *self.columns.schema() {
            return Ok(mirror::skipped("it is behind its table until the next run"));
        }
        mirror::verdict(&self.published_rows(existing, &self.files()?, 1)?, &self.all_rows()?, &self.columns.layout)
    }

    fn writer(&self, version: u64) -> FileWriter<'_> {
        FileWriter::new(self.place, &self.settings.env, &self.columns, version, file_rows(self.table.table().rows))
    }

    /// The Delta table's files.
    fn files(&self) -> Result<Vec<SortedFile>> {
        let files = self.existing.as_ref().map(|existing| existing.reader.files()).transpose()?.unwrap_or_default();
        Ok(files.into_iter().map(|file| SortedFile::from_tags(file, &self.columns.key_id)).collect())
    }

    /// The table's rows.
    fn all_rows(&self) -> Result<ZSet> {
        let env = &self.settings.env;
        self.columns.sorted(env, self.table.scan(env, &self.table.all_columns()).current())
    }

    /// The Delta table's rows, each with `weight`.
    fn published_rows(&self, existing: &Existing, files: &[SortedFile], weight: i64) -> Result<ZSet> {
        let files = files.iter().map(|sorted| sorted.file.clone()).collect();
        existing.reader.sorted(&self.settings.env, files, weight, &self.columns.layout)
    }
}
