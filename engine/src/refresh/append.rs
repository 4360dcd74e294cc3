//! The `append` terminal.
//!
//! A table that only gains rows drifts from the result that feeds it, by the rows that were dropped or seeded. That
//! difference, `result - table`, is kept in a hidden ledger, the *offset*. A recompute adds it to the table to get the
//! last result, and subtracts that from the new one. From there it is handled as the same change that the incremental
//! path would have seen, so both append, drop and refuse the same rows.

use std::sync::Arc;

use ripple_planner::circuit::Circuit;
use ripple_storage::{
    Draft, Env, Part, TableView, Target, ZBatch,
    index::{Cursor, Sorted, Sorter},
    manifest::{Mode, Output},
    names::{DROPLOG_SUFFIX, OFFSET_SUFFIX},
    repeated_key,
    row::Layout,
};

use super::{Computed, Refresh, accumulated::WithHistory, feed::SourceFeed};
use crate::{
    Reason, Result,
    operator::{Sink, State},
};

type StorageResult<T> = ripple_storage::Result<T>;

/// What becomes of a change to the result.
pub(super) struct Outcome {
    pub appended: Sorted,
    dropped: Sorted,
    /// The change less the appended rows.
    drift: Sorted,
}

impl Refresh<'_> {
    pub(super) fn append(
        &self,
        circuit: Option<&Circuit>,
        state: &State,
        feed: &SourceFeed,
        recompute: Option<Reason>,
    ) -> Result<Computed> {
        let mut draft = self.draft()?;
        if let Some(circuit) = circuit
            && let Some(path) = self.enrich_once(circuit)
        {
            if recompute.is_some() {
                self.stay_local("an append that drops conflicts unlogged takes a second step over its joins' state");
            }
            return path.run(self, circuit, draft, state, feed);
        }
        let (table, layout) = (draft.view().clone(), draft.layout().clone());
        let starts_over =
            recompute == Some(Reason::FirstRun) || table.table().created == self.run.txn.staging().stamp();
        let unkept = if circuit.is_none() { self.unkept_accumulation()? } else { None };
        let producer = circuit.or(unkept);
        let accumulated = producer.and_then(Circuit::appended_accumulation);
        let history = accumulated.as_ref().filter(|_| recompute.is_some() && !starts_over);
        let feed =
            WithHistory { feed, appended: history.map_or_else(Vec::new, |columns| self.history(&table, columns)) };
        let prepared = match (recompute, history) {
            (None, _) => None,
            (Some(_), None) => self.delegate(&table, draft.needs(), state)?,
            (Some(_), Some(_)) => {
                self.stay_local("its running values follow the order in which its stored rows were appended");
                None
            }
        };
        let result = match prepared {
            Some(prepared) => draft.take(prepared),
            None => self.collect(&draft, |sink| self.produce(producer, state, &feed, sink))?,
        };
        let mut offset = self.ledger(&table, OFFSET_SUFFIX, starts_over)?;

        // `shift` corrects the offset without counting as a change to the result.
        let (change, shift) = match recompute {
            None => (result, Sorted::default()),
            // The stored rows are no earlier result, so those that this one lacks are not conflicts.
            Some(_) if starts_over => {
                (result, Part::sort(self.env, table.scan(self.env, &table.all_columns()).current(), &layout, -1)?)
            }
            Some(_) => {
                let drift =
                    Part::sort(self.env, offset.view().scan(self.env, &table.all_columns()).log(i64::MIN), &layout, 1)?;
                let last = table.sorted_rows(self.env)?.plus(&drift);
                let added_columns =
                    table.schema().fields().len() - self.stored.map_or(0, |stored| stored.schema().fields().len());
                let shift = match self.last_result_in_this_release(&draft, producer, &feed.appended)? {
                    Some(corrected) => difference(self.env, &last, &corrected)?,
                    None => fill_new_columns(self.env, &layout, added_columns, &last, &result)?,
                };
                (difference(self.env, &last.plus(&shift), &result)?, shift)
            }
        };
        // Running values go on from the rows before them, so none of those may be dropped, unless by an edit.
        let was_edited = matches!(recompute, Some(Reason::DefinitionChanged | Reason::SchemaChanged));
        let may_drop = accumulated.is_none() || was_edited;
        let fail_on_conflict = self.request.fail_on_conflict || !may_drop;
        let judge = Judge { env: self.env, table: &table, layout: &layout, fail_on_conflict, may_drop };
        let outcome = if table.pk().is_empty() {
            offset.with_rows(|offset| judge.without_pk(&offset.plus(&shift), &change))
        } else {
            draft.with_rows(|stored| judge.with_pk(stored, &change))
        }?;

        let (keeps_state, drift) = (self.request.ivm, outcome.drift.plus(&shift));
        let mut ledgers = Vec::new();
        if !drift.is_empty() || self.has_ledger(&table, OFFSET_SUFFIX) {
            ledgers.push(offset.log(&drift, keeps_state && table.pk().is_empty())?.view);
        }
        if self.request.log_drops && (!outcome.dropped.is_empty() || self.has_ledger(&table, DROPLOG_SUFFIX)) {
            ledgers.push(self.ledger(&table, DROPLOG_SUFFIX, false)?.log(&outcome.dropped, false)?.view);
        }
        let append = || draft.log(&outcome.appended, keeps_state && !table.pk().is_empty());
        let (written, indexes) = self.env.both(state.is_large(), append, || self.save(circuit, state));
        Ok(Computed { written: written?, ledgers, indexes: indexes? })
    }

    /// What this release makes of the source versions that another release last read, if they can still be read. Taking
    /// that as the last result keeps a corrected value from counting as a conflict, or as a new row.
    fn last_result_in_this_release(
        &self,
        draft: &Draft,
        producer: Option<&Circuit>,
        appended: &[Part],
    ) -> Result<Option<Sorted>> {
        let is_repeatable =
            |previous: &&Output| previous.definition == self.definition && self.bound.plan.volatile.is_none();
        let Some(previous) = self.previous.filter(|_| self.was_computed_differently()).filter(is_repeatable) else {
            return Ok(None);
        };
        let Ok(bound) = self.over_last_versions(previous)? else { return Ok(None) };
        let feed = WithHistory { feed: &SourceFeed::everything(self.env, &bound)?, appended: appended.to_vec() };
        let state = State::new(self.env, self.run.txn.staging().folder(), None);
        self.collect(draft, |sink| self.produce_from(&bound, producer, &state, &feed, sink)).map(Some)
    }

    /// What `produce` gives, as entries of the table.
    pub(super) fn collect(&self, draft: &Draft, produce: impl FnOnce(&Sink) -> Result<()>) -> Result<Sorted> {
        let sorter = Sorter::new(self.env);
        produce(&|batch: ZBatch| Ok(sorter.push(&draft.layout().encode(&batch.conform(draft.view().schema())?)?)?))?;
        Ok(sorter.finish()?)
    }

    fn has_ledger(&self, table: &TableView, suffix: &str) -> bool {
        self.run.txn.snapshot().manifest().tables.contains_key(&format!("{}{suffix}", table.name()))
    }

    /// The ledger beside `table`, with its columns and pk. The drop log follows its retention too.
    fn ledger(&self, table: &TableView, suffix: &str, afresh: bool) -> Result<Draft<'_>> {
        let name = format!("{}{suffix}", table.name());
        let stored = self.run.txn.snapshot().manifest().tables.get(&name).filter(|_| !afresh).cloned();
        let stored = stored.map(|ledger| TableView::new(table.folder().clone(), &name, ledger));
        let mut target = Target::new(&name, Mode::Ledger, Arc::clone(table.schema()));
        (target.pk, target.on_mismatch) = (Some(table.table().pk.clone()), self.target.on_mismatch);
        if suffix == DROPLOG_SUFFIX {
            (target.retain_runs, target.retain_micros) = (self.target.retain_runs, self.target.retain_micros);
        }
        Ok(Draft::open(self.env, self.run.txn.staging(), stored.as_ref(), &target, false)?)
    }
}

/// `new - old`.
fn difference(env: &Env, old: &Sorted, new: &Sorted) -> StorageResult<Sorted> {
    let mut both = Cursor::new(old, new);
    Sorter::collect(env, |difference| {
        while both.advance()? {
            difference.push(both.entry(), both.change() - both.before())?;
        }
        Ok(())
    })
}

/// The change that gives the rows of the `last` result the values that `result` has in the table's `added` last columns.
/// Stored rows hold NULL there, and differing in that alone is no conflict.
fn fill_new_columns(env: &Env, layout: &Layout, added: usize, last: &Sorted, result: &Sorted) -> StorageResult<Sorted> {
    let (mut old, mut new) = (last.cursor(), result.cursor());
    Sorter::collect(env, |shift| {
        while added > 0 && old.advance()? {
            let mut unmatched = old.change();
            new.seek(layout.prefix(old.entry(), layout.fields() - added))?;
            while unmatched > 0 && new.advance()? {
                let copies = unmatched.min(new.change());
                unmatched -= copies;
                shift.push(new.entry(), copies)?;
                shift.push(old.entry(), -copies)?;
            }
        }
        Ok(())
    })
}

/// Sorts a change to the result into rows to append, rows that are there already, and conflicts.
pub(super) struct Judge<'a> {
    pub env: &'a Env,
    pub table: &'a TableView,
    pub layout: &'a Layout,
    pub fail_on_conflict: bool,
    /// Whether the user could choose to drop conflicts.
    pub may_drop: bool,
}

impl Judge<'_> {
    pub fn with_pk(&self, stored: &Sorted, change: &Sorted) -> StorageResult<Outcome> {
        let (mut stored, mut added_key) = (stored.cursor(), Vec::new());
        self.judge(change, |entry, weight| {
            let key = self.layout.key(entry);
            if std::mem::replace(&mut added_key, key.to_vec()) == key {
                return Err(repeated_key(self.table, self.layout, entry));
            }
            stored.seek(key)?;
            Ok(match stored.advance()? {
                false => (1, 0),
                true if stored.entry() == entry => (0, 0),
                true => (0, weight),
            })
        })
    }

    /// A row is there already to the extent that the table has more copies than the result had.
    fn without_pk(&self, offset: &Sorted, change: &Sorted) -> StorageResult<Outcome> {
        let mut offset = offset.cursor();
        self.judge(change, |entry, weight| {
            offset.seek(entry)?;
            let spare = if offset.advance()? { -offset.change() } else { 0 };
            Ok((weight - spare.clamp(0, weight), 0))
        })
    }

    /// `take` says how many copies of an added row to append and how many conflict. Every removal conflicts.
    fn judge(
        &self,
        change: &Sorted,
        mut take: impl FnMut(&[u8], i64) -> StorageResult<(i64, i64)>,
    ) -> StorageResult<Outcome> {
        let (sorters, mut change) = ([(); 3].map(|()| Sorter::new(self.env)), change.cursor());
        let [mut appended, mut dropped, mut drift] = sorters.each_ref().map(Sorter::collector);
        while change.advance()? {
            let (entry, weight) = (change.entry(), change.change());
            let (taken, conflicting) = if weight > 0 { take(entry, weight)? } else { (0, weight) };
            if conflicting != 0 && self.fail_on_conflict {
                return Err(self.conflict(entry, weight));
            }
            appended.push(entry, taken)?;
            dropped.push(entry, conflicting)?;
            drift.push(entry, weight - taken)?;
        }
        drop((appended, dropped, drift));
        let [appended, dropped, drift] = sorters.map(Sorter::finish);
        Ok(Outcome { appended: appended?, dropped: dropped?, drift: drift? })
    }

    fn conflict(&self, entry: &[u8], weight: i64) -> ripple_storage::Error {
        let (name, row) = (self.table.name(), self.layout.describe_row(entry));
        let what =
            if weight < 0 { "was changed or removed in the result" } else { "has the pk of a different stored row" };
        let or_drop = if self.may_drop { ", or set fail_on_conflict = false to keep history as it is" } else { "" };
        ripple_storage::Error::Delta(format!(
            "`{name}` is append-only, but the row ({row}) {what}; use `merge` for rows that change{or_drop}"
        ))
    }
}
