//! Decides what a `load` Ripple reads and writes in one run, from its record and the files that are there now. Every
//! call blocks.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use ripple_engine::{
    Result, TableInfo,
    internal::loads::{Feed, Files},
};

use super::{
    Load,
    record::{FileRecord, TakenFile, pattern_text},
    rows::{PendingFile, count_rows},
    scan::{PresentFile, fetch},
    write::WriteMethod,
};
use crate::{
    input::{TargetTable, is_line_boundary, name_order},
    observer::SharedObserver,
    write::{Mode, Retention},
};

/// The files to read in one run, and how to write their rows.
pub struct LoadPlan {
    /// `None` if the table is up to date.
    pub method: Option<WriteMethod>,
    pub pending_files: Vec<PendingFile>,
    /// The record to store after the run. The caller sets its `changed_at`.
    pub record: FileRecord,
}

/// Makes the [`LoadPlan`] for one table.
pub struct LoadPlanner<'a> {
    pub load: &'a Load,
    pub stored: Option<&'a TableInfo>,
    pub record: &'a FileRecord,
    /// What the reader knows of the table.
    pub target: &'a TargetTable,
    pub observer: &'a SharedObserver,
}

impl LoadPlanner<'_> {
    /// Plans the run for the files that are `present`, by the rules of the load's mode.
    pub fn plan(&self, present: Vec<PresentFile>) -> Result<LoadPlan> {
        match self.load.mode {
            Mode::Append => self.append(present),
            Mode::Upsert => self.upsert(present),
            _ => self.whole_state(present),
        }
    }

    /// Whether the Ripple's keys were edited since the last run.
    fn has_new_settings(&self) -> bool {
        self.record.settings != self.load.settings()
    }

    /// The record of `files` under the current settings.
    fn next_record(&self, files: Vec<TakenFile>, keeps_file_rows: bool) -> FileRecord {
        let changed_at = self.record.changed_at;
        FileRecord { mode: Some(self.load.mode), settings: self.load.settings(), changed_at, keeps_file_rows, files }
    }

    /// Plans `merge` and `overwrite`, where the table is the rows of the files that are there now.
    fn whole_state(&self, mut present: Vec<PresentFile>) -> Result<LoadPlan> {
        self.check_not_truncated(&present)?;
        let kept: HashSet<_> = present.iter().filter(|file| !file.has_changed).map(|file| file.entry.id).collect();
        let withdrawn: Vec<_> = self.record.files.iter().map(|file| file.id).filter(|id| !kept.contains(id)).collect();
        let is_as_recorded =
            !self.has_new_settings() && self.record.changed_at == self.stored.map(|table| table.changed_at);
        let files = present.iter().map(|file| file.entry.clone()).collect();
        if is_as_recorded && withdrawn.is_empty() && kept.len() == present.len() {
            let record = self.next_record(files, self.record.keeps_file_rows);
            return Ok(LoadPlan { method: None, pending_files: Vec::new(), record });
        }
        // Copies of the rows save reading the other files again, so one file alone needs none. With `replace_schema`,
        // the columns depend on all files, so all must be read.
        let keeps_file_rows = self.load.mode == Mode::Merge && present.len() > 1 && !self.load.options.replace_schema;
        let method = if !keeps_file_rows {
            WriteMethod::Plain(self.load.mode)
        } else if is_as_recorded && self.record.keeps_file_rows && !kept.is_empty() {
            present.retain(|file| file.has_changed);
            WriteMethod::Feed(Feed::SomeFiles { withdrawn })
        } else {
            WriteMethod::Feed(Feed::AllFiles)
        };
        Ok(LoadPlan {
            method: Some(method),
            pending_files: to_pending_files(present)?,
            record: self.next_record(files, keeps_file_rows),
        })
    }

    /// Plans `append`. The table gains the rows of each new file, and the rows added to the end of a taken file.
    fn append(&self, mut present: Vec<PresentFile>) -> Result<LoadPlan> {
        let mut files = self.record.files.clone();
        for file in &present {
            match file.known {
                Some(known) => files[known] = file.entry.clone(),
                None => files.push(file.entry.clone()),
            }
        }
        present.retain(|file| file.has_changed);
        let known: Vec<_> = present.iter().map(|file| file.known).collect();
        let mut pending_files = Vec::new();
        for (pending, known) in to_pending_files(present)?.into_iter().zip(known) {
            match known {
                Some(known) => pending_files.extend(self.continuation(pending, &self.record.files[known])?),
                None => pending_files.push(pending),
            }
        }
        let method = if pending_files.iter().any(|pending| pending.is_retracted) {
            WriteMethod::Feed(Feed::Amend)
        } else {
            WriteMethod::Plain(Mode::Append)
        };
        // New settings alone make a write of no rows, which gives the table its new options.
        let method = (!pending_files.is_empty() || self.has_new_settings()).then_some(method);
        Ok(LoadPlan { method, pending_files, record: self.next_record(files, false) })
    }

    /// The rows still to append from a file that has changed since it was taken as `before`. It fails unless the file
    /// has only grown.
    fn continuation(&self, pending: PendingFile, before: &TakenFile) -> Result<Vec<PendingFile>> {
        let file = &pending.file;
        let size = before.stamp.bytes();
        let taken_part = file.prefix(size);
        if size >= file.size() || Some(taken_part.checksum()?) != before.checksum {
            return Err(file.error(
                "it has changed since it was appended, and an append Trickle cannot take rows back. If it holds new \
                 rows, give it a new name. If it is a correction, use write = \"upsert\" or \"merge\", or drop the \
                 table to load all files again. To go on without it, move it away",
            ));
        }
        let taken_rows = count_rows(&taken_part, &self.load.read, self.target, self.observer)?;
        if taken_rows == 0 || is_line_boundary(&file.raw()?, size).map_err(|error| file.unreadable(error))? {
            return Ok(vec![PendingFile { skipped_rows: taken_rows, ..pending }]);
        }
        self.observer.warn(&format!(
            "{file} was taken when its last line was only half written; that row is replaced, and the history of `{}` starts again",
            self.load.table
        ));
        let rest = PendingFile { skipped_rows: taken_rows - 1, ..pending };
        Ok(vec![PendingFile { file: taken_part, is_retracted: true, ..rest.clone() }, rest])
    }

    /// Plans `upsert`, where the table is the latest row of each pk among all files that were ever taken.
    fn upsert(&self, mut present: Vec<PresentFile>) -> Result<LoadPlan> {
        self.check_not_truncated(&present)?;
        // A file with a new name has a new place in the order.
        for file in &mut present {
            let before = file.known.map(|known| &self.record.files[known]);
            file.has_changed |= before.is_some_and(|before| is_renamed(before, &file.entry));
        }
        let files = self.order(&present);
        let has_new_rules = self.has_new_settings() && !self.record.files.is_empty();
        if !self.has_new_settings() && present.iter().all(|file| !file.has_changed) {
            return Ok(LoadPlan { method: None, pending_files: Vec::new(), record: self.next_record(files, true) });
        }

        let options = &self.load.options;
        let has_corrections = present.iter().any(|file| file.has_changed && file.known.is_some());
        // A correction may bring back a row that retention has erased from the copies.
        let expires_rows = matches!(options.retain_n, Some(Retention::Limit(_)))
            || matches!(options.retain_t, Some(Retention::Limit(_)));
        let reads_all = has_new_rules || options.replace_schema || (has_corrections && expires_rows);
        present.retain(|file| file.has_changed || reads_all);

        let withdrawn: Vec<_> = present.iter().filter(|file| file.known.is_some()).map(|file| file.entry.id).collect();
        let new: HashSet<_> = present.iter().filter(|file| file.known.is_none()).map(|file| file.entry.id).collect();
        let mut from_first_new = files.iter().skip_while(|file| !new.contains(&file.id));
        let overtaken = from_first_new.next().zip(from_first_new.find(|file| !new.contains(&file.id)));
        if let Some((late, taken)) = overtaken.filter(|_| self.load.changes.order_by.is_none()) {
            self.observer.warn(&format!(
                "{} is new, but by its name it comes before {}, whose rows win; if it is the later file, rename it or set order_by",
                late.relative_path, taken.relative_path
            ));
        }
        let are_newest = withdrawn.is_empty() && overtaken.is_none();
        let in_order = files.iter().map(|file| (file.id, file.relative_path.clone())).collect();
        let feed = Feed::Upsert {
            order_by: self.load.changes.order_by.clone(),
            files: Some(Files { in_order, withdrawn, are_newest, has_new_rules }),
        };
        Ok(LoadPlan {
            method: Some(WriteMethod::Feed(feed)),
            pending_files: to_pending_files(present)?,
            record: self.next_record(files, true),
        })
    }

    /// Puts all files in order, archived ones too: pattern by pattern, and then by name.
    ///
    /// A file that only moves to another folder keeps its place, so that archiving changes nothing. Files of a pattern
    /// that has since been edited cannot be compared with new ones, and count as earlier.
    fn order(&self, present: &[PresentFile]) -> Vec<TakenFile> {
        let patterns: HashMap<_, _> = self.load.patterns.iter().map(|pattern| pattern_text(pattern)).zip(0..).collect();
        let place =
            |file: &TakenFile| patterns.get(&file.pattern).map(|pattern: &usize| (*pattern, name_order(&file.name)));
        let mut files: Vec<_> = self.record.files.iter().cloned().map(Some).collect();
        let mut unplaced = Vec::new();
        for file in present {
            let Some(known) = file.known else {
                unplaced.push(file.entry.clone());
                continue;
            };
            let before = &self.record.files[known];
            files[known] = if is_renamed(before, &file.entry) {
                unplaced.push(file.entry.clone());
                None
            } else if patterns.contains_key(&before.pattern) {
                Some(TakenFile { pattern: before.pattern.clone(), name: before.name.clone(), ..file.entry.clone() })
            } else {
                Some(file.entry.clone())
            };
        }
        let mut files: Vec<_> = files.into_iter().flatten().collect();
        if files.iter().all(|file| patterns.contains_key(&file.pattern)) {
            files.sort_by_key(|file| patterns[&file.pattern]);
        }
        for file in unplaced {
            let own = place(&file);
            let after = files.iter().rposition(|other| place(other) <= own);
            files.insert(after.map_or(0, |at| at + 1), file);
        }
        files
    }

    /// Refuses a file that had rows and now has no bytes. That is more likely a failed export than a correction.
    fn check_not_truncated(&self, present: &[PresentFile]) -> Result<()> {
        let had_bytes = |file: &PresentFile| file.known.is_some_and(|known| self.record.files[known].stamp.bytes() > 0);
        let mut truncated = present.iter().filter(|file| had_bytes(file)).filter_map(|file| file.file.as_ref());
        match truncated.find(|file| file.size() == 0).filter(|_| !self.load.allow_empty) {
            Some(file) => Err(file.error(
                "it is empty now, which would remove its rows; restore it or, if that is meant, set allow_empty = true",
            )),
            None => Ok(()),
        }
    }
}

/// Whether the file's own name has changed. A move to another folder does not count.
fn is_renamed(before: &TakenFile, now: &TakenFile) -> bool {
    Path::new(&before.name).file_name() != Path::new(&now.name).file_name()
}

/// Fetches the files, to be read in full.
fn to_pending_files(mut present: Vec<PresentFile>) -> Result<Vec<PendingFile>> {
    fetch(present.iter_mut())?;
    Ok(present.into_iter().filter_map(|file| Some(PendingFile::whole(file.file?, file.entry.id))).collect())
}
