//! Turns a change to a table's rows into files to add and files to remove. [`layers`](super::layers) has the reasons.

use std::collections::HashSet;

use ripple_engine::Result;
use ripple_storage::index::{Cursor, Sorter, ZSet};

use super::{
    layers::{FEW_ROWS, SortedFile, join_layers, layers, total_rows},
    writer::FileWriter,
};
use crate::delta::reader::Reader;

/// What one commit does to a table's files.
#[derive(Debug, Default)]
pub struct Edit {
    pub added: Vec<SortedFile>,
    pub removed: Vec<SortedFile>,
    /// The size of the change in rows. Rows that only move to another file do not count.
    pub added_rows: u64,
    pub removed_rows: u64,
}

impl Edit {
    /// The table's files after the edit, if it had `files` before.
    pub fn applied_to(&self, files: &[SortedFile]) -> Vec<SortedFile> {
        let removed: HashSet<_> = self.removed.iter().map(|gone| &gone.file.path).collect();
        files.iter().filter(|old| !removed.contains(&old.file.path)).chain(&self.added).cloned().collect()
    }

    /// Writes `rows`, which are `count` rows, as a new layer of a table that had `files` before the edit.
    fn add_layer(&mut self, writer: &FileWriter, files: &[SortedFile], rows: &ZSet, count: u64) -> Result<()> {
        let mut new = writer.write(rows, count, &format!("{:016x}", writer.env.clock().random()))?;
        join_layers(&mut new, &self.applied_to(files));
        self.added.extend(new);
        Ok(())
    }
}

/// Replaces all `files` by new ones that hold `rows`, which are `count` rows.
pub fn replace_all(writer: &FileWriter, files: &[SortedFile], rows: &ZSet, count: u64) -> Result<Edit> {
    let mut edit =
        Edit { added: Vec::new(), removed: files.to_vec(), added_rows: count, removed_rows: total_rows(files) };
    edit.add_layer(writer, files, rows, count)?;
    Ok(edit)
}

/// Replaces the files `merged`, which are among `files`, by one layer that holds the same rows.
pub fn merge(writer: &FileWriter, reader: &Reader, files: &[SortedFile], merged: Vec<SortedFile>) -> Result<Edit> {
    let listed = merged.iter().map(|sorted| sorted.file.clone()).collect();
    let rows = reader.sorted(writer.env, listed, 1, &writer.columns.layout)?;
    let count = total_rows(&merged);
    let mut edit = Edit { removed: merged, ..Edit::default() };
    edit.add_layer(writer, files, &rows, count)?;
    Ok(edit)
}

/// Applies `change` to the table that `files` hold. It returns `None` if a row to remove is in none of them.
pub fn apply(writer: &FileWriter, reader: &Reader, files: &[SortedFile], change: &ZSet) -> Result<Option<Edit>> {
    let env = writer.env;
    let mut edit = Edit::default();
    let removals = Sorter::collect(env, |removals| {
        let mut rows = change.cursor();
        while rows.advance()? {
            edit.added_rows += rows.change().max(0).unsigned_abs();
            edit.removed_rows += rows.change().min(0).unsigned_abs();
            removals.push(rows.entry(), -rows.change().min(0))?;
        }
        Ok(())
    })?;

    // Smaller layers come first. They are cheaper to read, and hold the rows that changed last.
    let mut wanted = removals.clone();
    let loose = Sorter::new(env);
    let mut loose_rows = 0;
    for layer in layers(files, writer.file_rows) {
        let search = Search { writer, reader, wanted: &wanted, found: Sorter::new(env), loose: &loose };
        for rewritten in env.parallel(layer, |file| search.take_from(file))?.into_iter().flatten() {
            edit.removed.push(rewritten.old);
            edit.added.extend(rewritten.new);
            loose_rows += rewritten.loose_rows;
        }
        wanted = wanted.plus(&search.found.finish()?);
    }
    if wanted.cursor().advance()? {
        return Ok(None);
    }
    let new_rows = change.plus(&removals).plus(&loose.finish()?);
    edit.add_layer(writer, files, &new_rows, edit.added_rows + loose_rows)?;
    Ok(Some(edit))
}

/// The search of one layer for rows to remove.
struct Search<'a> {
    writer: &'a FileWriter<'a>,
    reader: &'a Reader,
    /// The rows that are still to be removed, with positive weights.
    wanted: &'a ZSet,
    /// Receives those that are found, with negative weights.
    found: Sorter,
    /// Receives the rest of a file if it is too little for a file of its own.
    loose: &'a Sorter,
}

/// A file that lost rows.
struct Rewritten {
    old: SortedFile,
    new: Vec<SortedFile>,
    loose_rows: u64,
}

impl Search<'_> {
    /// Writes `old` again without the wanted rows, if it holds any.
    fn take_from(&self, old: &SortedFile) -> Result<Option<Rewritten>> {
        let mut first_wanted = self.wanted.cursor();
        first_wanted.seek_from(&old.range.first, 0)?;
        if !first_wanted.advance()? || !old.range.reaches(first_wanted.entry()) {
            return Ok(None);
        }
        let FileWriter { env, columns, .. } = self.writer;
        let rows = self.reader.sorted(env, vec![old.file.clone()], 1, &columns.layout)?;
        let mut kept_rows = 0;
        let taken = Sorter::collect(env, |taken| {
            let mut found = self.found.collector();
            let mut both = Cursor::new(&rows, self.wanted);
            both.seek_from(&old.range.first, 0)?;
            while both.advance()? && old.range.reaches(both.entry()) {
                let copies = both.before().min(both.change().max(0));
                kept_rows += (both.before() - copies).unsigned_abs();
                taken.push(both.entry(), -copies)?;
                found.push(both.entry(), -copies)?;
            }
            Ok(())
        })?;
        if taken.entries() == 0 {
            return Ok(None);
        }

        let kept = rows.plus(&taken);
        if kept_rows >= FEW_ROWS {
            let new = self.writer.write(&kept, kept_rows, &old.layer)?;
            return Ok(Some(Rewritten { old: old.clone(), new, loose_rows: 0 }));
        }
        let mut loose = self.loose.collector();
        let mut kept = kept.cursor();
        while kept.advance()? {
            loose.push(kept.entry(), kept.change())?;
        }
        Ok(Some(Rewritten { old: old.clone(), new: Vec::new(), loose_rows: kept_rows }))
    }
}
