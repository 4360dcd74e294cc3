//! Takes tables back to their rows of an earlier time, as one more change.

use std::sync::Arc;

use ripple_planner::recipe::TableRef;
use ripple_storage::{
    Checks, Draft, Env, OnMismatch, Part, Past, PastTable, Snapshot, Stamp, TableView, TableWriter, Target, Write,
    Written,
    manifest::{Mode, Output, Table, Tally},
    names::{self, COMPANION_SUFFIXES, FILE_ROWS_SUFFIX, FILES_SUFFIX},
};

use super::{companion, own_table};
use crate::{
    AsOf, Catchment, Error, ErrorKind, Reason, Report, Result, Strategy, TableReport,
    pond::DELTA_READER,
    run::{PondRun, Settings, Update},
};

impl Catchment {
    /// Gives `target` the rows that it had at `to`. `target` is `pond.table`, or a Pond's name for all of its tables.
    ///
    /// It is a new commit, so the history stays whole, the restore can itself be undone, and consumers take it as an
    /// ordinary change. A plain table or a dropped one can be restored until its old files are deleted, after the
    /// grace period.
    ///
    /// ```
    /// # use ripple_engine::{Catchment, Wait};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # async {
    /// # let catchment = Catchment::open(&folder).await?;
    /// for stock in ["FROM range(100)", "FROM range(1)"] {
    ///     let shop = catchment.begin("shop").await?;
    ///     shop.merge_table("item", catchment.query(stock).await?).pk("range").await?;
    ///     shop.commit().await?;
    /// }
    /// let report = catchment.restore("shop.item", 1).await?;
    /// assert_eq!((report.version, report.tables[0].added), (3, 99));
    /// # Ok::<(), ripple_engine::Error>(()) }.wait().unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Build`](crate::ErrorKind::Build) if a table no longer has that history, and
    /// [`Check`](crate::ErrorKind::Check) if the restored rows fail a check. Nothing is restored then.
    pub async fn restore(&self, target: &str, to: impl Into<AsOf>) -> Result<Report> {
        let to = to.into();
        let (pond, table) = match TableRef::parse(target) {
            TableRef { pond: Some(pond), table } => (pond, Some(table.to_owned())),
            _ => (target, None),
        };
        let settings = Settings { action: Some(format!("restore to {to}")), ..Settings::default() };
        let restore = move |run: &PondRun| {
            let restore = Restore::new(run, to)?;
            table.as_deref().map_or_else(|| restore.pond(), |table| restore.named_table(table))
        };
        Ok(self.correct(pond, settings, restore).await?.1)
    }
}

/// One attempt at a restore.
struct Restore<'a> {
    run: &'a PondRun,
    /// The Pond before the restore.
    head: &'a Snapshot,
    to: AsOf,
    time: Stamp,
    past: Past,
}

impl<'a> Restore<'a> {
    fn new(run: &'a PondRun, to: AsOf) -> Result<Self> {
        let head = run.txn.base();
        let time = to.stamp(head)?;
        if time > run.txn.staging().stamp() {
            return Err(Error::build(format!("{to} is in the future; a time is in UTC unless it has an offset")));
        }
        let past = head.past(time)?;
        if past.version_then().is_none() && past.versions().last().is_some_and(|it| it.manifest().version <= 1) {
            return Err(Error::build(format!("Pond `{}` did not exist at {to}; `history` lists its runs", run.name())));
        }
        Ok(Self { run, head, to, time, past })
    }

    /// Restores the table `name`, which may have been dropped.
    fn named_table(&self, name: &str) -> Result<()> {
        let current = own_table(self.run, name);
        let is_dropped =
            current.is_err() && self.head.table(name)?.is_none() && self.head.manifest().view(name).is_none();
        let found = if is_dropped || current.is_ok() { self.past.table(name)? } else { None };
        match (found, current) {
            (Some(found), Ok(current)) => self.table(current.name(), Some(found)),
            (Some(found), _) if is_visible(name) && !is_among(self.head.manifest().tables.iter(), &found) => {
                self.table(found.view.name(), Some(PastTable { pond: found.pond, view: found.view.clone() }))
            }
            (_, Ok(current)) => Err(self.no_history(&current)),
            (_, Err(missing)) => Err(missing),
        }
    }

    /// Restores every table, and the positions and notes with which programs keep track of their own writes.
    fn pond(&self) -> Result<()> {
        let warn = |message: String| self.run.shared.warnings.warn(&message);
        let head = self.head.manifest();
        for name in self.table_names()? {
            let found = match (self.past.table(&name), self.head.table(&name)?) {
                (Ok(None), Some(current)) if self.past.version_then().is_none() => Err(self.no_history(&current)),
                (Ok(None), None) => continue,
                (found, _) => found.map_err(Error::from),
            };
            let is_recomputed = |error: &Error| {
                let is_output = head.owners.get(&name).is_some_and(|owner| owner.computed && !owner.retired);
                error.kind() == ErrorKind::Build && is_output && head.tables[&name].mode != Mode::Append
            };
            match found {
                Err(error) if is_recomputed(&error) => warn(format!("{error}. It is left for its next run to update")),
                found => self.table(&name, found?)?,
            }
        }
        match self.past.version_then().map(Snapshot::manifest) {
            Some(then) => self.run.txn.edit(|manifest| {
                manifest.readers.clone_from(&then.readers);
                manifest.notes.retain(|key, _| key.starts_with(OWN_NOTES));
                manifest.notes.extend(then.notes.clone().into_iter().filter(|(key, _)| !key.starts_with(OWN_NOTES)));
            }),
            None if head.notes.is_empty() && !head.readers.keys().any(|key| key.starts_with(DELTA_READER)) => {}
            None => warn(format!("the notes and `read_delta` positions of {} are gone, so they stay", self.to)),
        }
        Ok(())
    }

    /// The names of the Pond's tables, and of those that existed at the time and have been dropped since.
    fn table_names(&self) -> Result<Vec<String>> {
        let mut tables = self.head.manifest().tables.clone();
        tables.retain(|name, _| is_visible(name));
        for pond in self.past.versions() {
            let existed =
                pond.manifest().tables.iter().filter(|(name, it)| is_visible(name) && it.created <= self.time);
            for (name, table) in existed {
                let found = PastTable { pond, view: TableView::new(pond.folder().clone(), name, table.clone()) };
                if is_among(tables.iter(), &found) || self.head.manifest().view(name).is_some() {
                    continue;
                }
                if tables.keys().any(|other| names::same(other, name)) {
                    return Err(Error::build(format!(
                        "`{}` was dropped, and another table has taken its name; rename that one first",
                        found.view.full_name()
                    )));
                }
                tables.insert(name.clone(), table.clone());
            }
        }
        Ok(tables.into_keys().collect())
    }

    fn no_history(&self, table: &TableView) -> Error {
        let what = if self.past.version_then().is_some() { "did not exist at" } else { "has no history for" };
        Error::build(format!("`{}` {what} {}; `history` lists its runs", table.full_name(), self.to))
    }

    /// Restores the table `name` from `found`. With `None`, it did not exist at the time, and loses all of its rows.
    fn table(&self, name: &str, found: Option<PastTable>) -> Result<()> {
        let current = self.head.table(name)?;
        let created = |view: &TableView| view.table().created;
        // A table that was dropped, or whose history started again, first comes back as it last was.
        let returning = found.as_ref().filter(|found| current.as_ref().map(created) != Some(created(&found.view)));
        let (home, name_there) = returning.map_or((self.head, name), |found| (found.pond, found.view.name()));
        let staging = self.run.txn.staging();
        self.run.write(name, |env, stored| {
            let mut before = match returning {
                Some(found) => {
                    let mut table = Table::clone(found.view.table());
                    table.absences.push(self.past.end_of(found.pond)..staging.stamp());
                    found.view.with(table).copied(env, staging, name)?
                }
                None => stored.expect("a table that was not found in the past is a current one").clone(),
            };
            let name_then = before.table().name_at(self.time).unwrap_or(name_there);
            let then = self.past.version_then().and_then(|pond| Some(&**pond.manifest().table(name_then)?.1));
            let written = match &found {
                Some(found) if before.table().mode == Mode::Plain && returning.is_none() => {
                    self.overwrite(env, &before, Some(&found.view))?
                }
                Some(_) if !has_same_pk(&before, then) => self.take_back_with_pk(env, &before, then)?,
                _ => self.take_back(env, &before, found.is_some())?,
            };
            let is_changed = written.tally != Tally::default() || written.view.pk() != before.pk();
            let position = before.position();
            if is_changed {
                let whole_state = then.is_some_and(|table| table.whole_state);
                before = written.view.with(Table { whole_state, ..Table::clone(written.view.table()) });
            }
            let mut output = home.manifest().outputs.get(name_there).map(|output| Output::clone(output));
            if let Some(output) = &mut output {
                output.edited = output.edited.or(is_changed.then_some(position));
                if returning.is_some() {
                    output.circuit = None;
                    output.indexes.clear();
                }
            }
            let mut tables = vec![before];
            tables.extend(self.companions(env, name, returning, found.is_some())?);
            let report = report_of(&tables[0], &written, returning.is_some());
            Ok(Update { tables, output, owner: home.manifest().owners.get(name_there).cloned(), report })
        })?;
        if let Some(found) = returning {
            self.run.txn.edit(|manifest| {
                let missing = COMPANION_SUFFIXES.iter().filter(|it| companion(found.pond, name_there, it).is_none());
                missing.for_each(|suffix| manifest.remove_table(&format!("{name}{suffix}")));
                let before = found.pond.manifest();
                let description = before.descriptions.get(name_there).cloned();
                manifest.descriptions.extend(description.map(|description| (name.to_owned(), description)));
                let note = before.notes.get(&names::load_note(name_there)).cloned();
                manifest.notes.extend(note.map(|note| (names::load_note(name), note)));
            });
        }
        Ok(())
    }

    /// Undoes the changes that `table` has logged since the time or, if it did not exist then, removes all of its rows.
    fn take_back(&self, env: &Env, table: &TableView, existed: bool) -> Result<Written> {
        if table.table().mode == Mode::Plain {
            return self.overwrite(env, table, existed.then_some(table));
        }
        let change = match existed {
            true => table.undo(env, self.time)?,
            false => Part::sort(env, table.scan(env, &table.all_columns()).current(), &table.layout()?, -1)?,
        };
        if change.is_empty() {
            return Ok(unchanged(table));
        }
        Ok(Draft::continuing(env, self.run.txn.staging(), table)?.log(&change, table.table().key_index.is_some())?)
    }

    /// As [`take_back`](Self::take_back), for a merge table whose earlier rows may repeat its present pk. It gets the pk
    /// that it had `then`. If that is no longer known, the rows are checked against the present one.
    fn take_back_with_pk(&self, env: &Env, table: &TableView, then: Option<&Table>) -> Result<Written> {
        let all = table.all_columns();
        let (write, parts) = match then {
            Some(_) => (Write::Replace, table.rows_as_of(env, self.time, &all)?),
            None => (Write::Change, Part::of_sorted(env, &table.undo(env, self.time)?, &table.layout()?, &all)),
        };
        let pk = then.map(|then| then.pk.clone());
        let target = Target { pk, on_mismatch: OnMismatch::Replace, ..Target::like(table) };
        let checks = if table.table().key_index.is_some() { Checks::Indexed } else { Checks::Scan };
        let writer = TableWriter::open(env, self.run.txn.staging(), Some(table), &target, write, checks)?;
        env.parallel(parts, |part| part.read().try_for_each(|batch| writer.push(batch?)))?;
        Ok(writer.finish()?)
    }

    /// Gives the plain `table` the rows of `earlier`, or no rows.
    fn overwrite(&self, env: &Env, table: &TableView, earlier: Option<&TableView>) -> Result<Written> {
        if earlier.is_some_and(|earlier| earlier.table() == table.table()) {
            return Ok(unchanged(table));
        }
        let staging = self.run.txn.staging();
        let writer =
            TableWriter::open(env, staging, Some(table), &Target::like(table), Write::Overwrite, Checks::None)?;
        let parts = earlier.iter().flat_map(|earlier| earlier.scan(env, &earlier.all_columns()).current());
        env.parallel(parts.collect(), |part| part.read().try_for_each(|batch| writer.push(batch?)))?;
        Ok(writer.finish()?)
    }

    /// The tables that belong to the table `name`, after the restore. Its record of files goes back with it, so that a
    /// `load` Ripple takes the later files again. Its ledgers do not: the next run starts the offset again.
    fn companions(
        &self,
        env: &Env,
        name: &str,
        returning: Option<&PastTable>,
        existed: bool,
    ) -> Result<Vec<TableView>> {
        let mut tables = Vec::new();
        for suffix in COMPANION_SUFFIXES {
            let copy = |view: TableView| view.copied(env, self.run.txn.staging(), &format!("{name}{suffix}"));
            tables.extend(match returning {
                Some(found) => companion(found.pond, found.view.name(), suffix).map(copy).transpose()?,
                None => companion(self.head, name, suffix),
            });
        }
        let is_record = |table: &TableView, suffix| names::strip_suffix(table.name(), suffix).is_some();
        // Files that were taken before there was a record must not be taken again.
        if existed && tables.iter().any(|table| is_record(table, FILES_SUFFIX) && table.table().horizon > self.time) {
            return Ok(tables);
        }
        for table in tables.iter_mut().filter(|it| is_record(it, FILES_SUFFIX) || is_record(it, FILE_ROWS_SUFFIX)) {
            let existed = existed && table.table().created <= self.time;
            if !existed || table.table().horizon <= self.time {
                *table = self.take_back(env, table, existed)?.view;
            }
        }
        Ok(tables)
    }
}

/// The prefix of the notes that are Ripple's own.
const OWN_NOTES: &str = "_ripple/";

/// Whether `name` is a table that users write, and not one that belongs to such a table or to a check.
fn is_visible(name: &str) -> bool {
    names::check_writable(name).is_ok()
}

/// Whether one of `tables` is a later version of `earlier`, perhaps under a new name.
fn is_among<'a>(mut tables: impl Iterator<Item = (&'a String, &'a Arc<Table>)>, earlier: &PastTable) -> bool {
    let stamp = earlier.pond.manifest().stamp;
    tables.any(|(name, table)| names::same(table.name_at(stamp).unwrap_or(name), earlier.view.name()))
}

/// Whether the rows that `table` had `then` are known to fit its present pk. Only a merge table can change its pk and keep
/// its history.
fn has_same_pk(table: &TableView, then: Option<&Table>) -> bool {
    let table = table.table();
    table.mode != Mode::Merge || then.map_or(table.pk.is_empty(), |then| then.pk == table.pk)
}

fn unchanged(table: &TableView) -> Written {
    Written { view: table.clone(), tally: Tally::default(), reindexed: false }
}

fn report_of(table: &TableView, written: &Written, has_returned: bool) -> TableReport {
    let mut report = TableReport::unchanged(table.name(), table.table().mode, table.table().rows);
    report.count(written);
    if has_returned {
        (report.added, report.removed) = (report.rows, 0);
    }
    if has_returned || written.tally != Tally::default() {
        let is_whole = has_returned || table.table().mode == Mode::Plain;
        report.strategy = if is_whole { Strategy::Full } else { Strategy::Incremental };
        report.reason = is_whole.then_some(Reason::Restored);
    }
    report
}
