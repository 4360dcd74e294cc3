//! The `append` terminal.
//!
//! An append table can differ from its query's result, because of dropped conflicts and seed rows. That difference,
//! `result - table`, is kept in a hidden table called the *offset*. A full recompute adds the offset to the table to
//! get the last result, and subtracts that from the new result. This gives the same change that an incremental run
//! would have seen, so both append, drop and refuse the same rows.
//!
//! The offset and the drop log are *ledgers*: tables that log weighted rows beside the append table.

mod conflicts;
mod enrich_once;

use std::sync::Arc;

use ripple_planner::{
    circuit::{Circuit, Index},
    metric::appends_accumulation,
};
use ripple_storage::{
    Draft, Env, Part, TableView, Target, ZBatch,
    index::{Cursor, Sorter, ZSet},
    manifest::Mode,
    names::{self, DROPLOG_SUFFIX, OFFSET_SUFFIX},
    row::Layout,
    schema::Conform,
};

use self::conflicts::{ClassifiedChange, ConflictRules};
use super::{Computed, Refresh, feed::SourceFeed};
use crate::{
    Reason, Result,
    operator::{Sink, State, arrivals},
};

type StorageResult<T> = ripple_storage::Result<T>;

/// How the result has changed since the last run.
struct ResultChange {
    change: ZSet,
    /// A correction of the offset that does not count as a change to the result.
    shift: ZSet,
}

impl Refresh<'_> {
    /// Appends what the change adds to the result or, for a `recompute`, what the whole result has gained.
    pub(super) fn append(
        &self,
        circuit: Option<&Circuit>,
        state: State,
        feed: &SourceFeed,
        recompute: Option<Reason>,
    ) -> Result<Computed> {
        let mut draft = self.draft()?;
        if let Some(circuit) = circuit
            && let Some(path) = self.enrich_once_path(circuit)
        {
            if recompute.is_some() {
                self.report_local_recompute(
                    "an append that drops conflicts unlogged takes a second step over its joins' state",
                );
            }
            return self.enrich_once(&path, circuit, draft, &state, feed);
        }
        let table = draft.view().clone();
        let layout = draft.layout().clone();
        let previous = self.previous.filter(|_| table.table().created != self.run.txn.staging().stamp());
        // After a restore or an erasure, the table and its offset no longer add up to the last result.
        let is_first_result = previous.is_none_or(|previous| previous.edited.is_some());
        let producer = if circuit.is_some() { circuit } else { self.stateless_accumulation()? };
        let is_accumulation = producer.and_then(Circuit::appended_accumulation).is_some();

        let repeats_order = is_accumulation && recompute.is_some() && previous.is_some();
        let state = if repeats_order { self.with_arrivals(state, producer, &table)? } else { state };
        let prepared = match recompute {
            None => None,
            Some(_) if repeats_order => {
                self.report_local_recompute(
                    "its running values follow the order in which its stored rows were appended",
                );
                None
            }
            Some(_) => self.recompute_on_cluster(&table, draft.needs(), &state)?,
        };
        let result = match prepared {
            Some(prepared) => draft.take(prepared),
            None => self.collect(&draft, |sink| self.produce(producer, &state, feed, sink))?,
        };

        let mut offset = self.ledger(&table, OFFSET_SUFFIX, is_first_result)?;
        let ResultChange { change, shift } = match recompute {
            None => ResultChange { change: result, shift: ZSet::default() },
            // The stored rows did not come from an earlier result, so it is no conflict if this result lacks some of
            // them.
            Some(_) if is_first_result => {
                let stored = table.scan(self.env, &table.all_columns()).current();
                ResultChange { change: result, shift: Part::sort(self.env, stored, &layout, -1)? }
            }
            Some(_) => self.change_since_last_result(&draft, offset.view(), producer, &result)?,
        };

        // A running value depends on all earlier rows, so conflicts cannot be dropped unless the definition was edited.
        let was_edited = matches!(recompute, Some(Reason::DefinitionChanged | Reason::SchemaChanged));
        let may_drop = !is_accumulation || was_edited;
        let fail_on_conflict = self.request.fail_on_conflict || !may_drop;
        let rules = ConflictRules { env: self.env, table: &table, layout: &layout, fail_on_conflict, may_drop };
        let outcome = if table.pk().is_empty() {
            offset.with_rows(|offset| rules.without_pk(&offset.plus(&shift), &change))
        } else {
            draft.with_rows(|stored| rules.with_pk(stored, &change))
        }?;

        let ledgers = self.write_ledgers(&table, offset, &outcome, &shift)?;
        let append = || draft.log(&outcome.appended, self.request.ivm && !table.pk().is_empty());
        let (written, indexes) = self.env.both(state.is_large(), append, || self.save(circuit, &state));
        Ok(Computed { written: written?, ledgers, indexes: indexes? })
    }

    /// The circuit for an accumulation whose output keeps no state. DataFusion cannot compute it, because it does not
    /// know the order in which rows were appended.
    pub(super) fn stateless_accumulation(&self) -> Result<Option<&Circuit>> {
        if !appends_accumulation(&self.bound.plan.logical) {
            return Ok(None);
        }
        Ok(self.lower()?.ok())
    }

    /// If `producer` ends in an accumulation, adds to `state` the order in which the rows of `table` were appended.
    pub(super) fn with_arrivals(&self, state: State, producer: Option<&Circuit>, table: &TableView) -> Result<State> {
        let Some((circuit, last)) = producer.zip(producer.and_then(Circuit::appended_accumulation)) else {
            return Ok(state);
        };
        let fields = table.schema().fields();
        let stored_position = |column: &usize| {
            let name = self.target.schema.field(*column).name();
            fields.iter().position(|field| names::same(field.name(), name)).expect("a draft has the result's columns")
        };
        let columns: Vec<_> = last.input_columns.iter().map(stored_position).collect();
        let appended = arrivals(self.env, circuit, last.accumulate, table.rows_with_stamps(self.env, &columns)?)?;
        Ok(state.with_temporary(&Index::Arrivals(last.node), appended))
    }

    /// Compares a recomputed `result` with the last one, which is the table plus its `offset`.
    fn change_since_last_result(
        &self,
        draft: &Draft,
        offset: &TableView,
        producer: Option<&Circuit>,
        result: &ZSet,
    ) -> Result<ResultChange> {
        let table = draft.view();
        let offset =
            Part::sort(self.env, offset.scan(self.env, &table.all_columns()).log(i64::MIN), draft.layout(), 1)?;
        let last = table.sorted_rows(self.env)?.plus(&offset);
        let added_columns =
            table.schema().fields().len() - self.stored.map_or(0, |stored| stored.schema().fields().len());
        let shift = match self.last_result_in_this_release(draft, producer)? {
            Some(corrected) => difference(self.env, &last, &corrected)?,
            None => fill_new_columns(self.env, draft.layout(), added_columns, &last, result)?,
        };
        Ok(ResultChange { change: difference(self.env, &last.plus(&shift), result)?, shift })
    }

    /// Recomputes the last result with this release, if another release computed it and its source versions still
    /// exist. Without this, a value that the new release corrects would count as a conflict or as a new row.
    fn last_result_in_this_release(&self, draft: &Draft, producer: Option<&Circuit>) -> Result<Option<ZSet>> {
        let Some(previous) = self.previous.filter(|_| self.was_computed_differently()) else { return Ok(None) };
        if previous.definition != self.definition || self.bound.plan.volatile.is_some() {
            return Ok(None);
        }
        let Ok(bound) = self.plan_over_last_versions(previous)? else { return Ok(None) };
        let feed = SourceFeed::everything(self.env, &bound)?;
        let state = self.with_arrivals(self.state(None), producer, draft.view())?;
        self.collect(draft, |sink| self.produce_from(&bound, producer, &state, &feed, sink)).map(Some)
    }

    /// Adds the `outcome` to the offset and to the drop log. Neither is created until it has a row.
    fn write_ledgers(
        &self,
        table: &TableView,
        offset: Draft,
        outcome: &ClassifiedChange,
        shift: &ZSet,
    ) -> Result<Vec<TableView>> {
        let mut ledgers = Vec::new();
        let drift = outcome.drift.plus(shift);
        if !drift.is_empty() || self.has_ledger(table, OFFSET_SUFFIX) {
            ledgers.push(offset.log(&drift, self.request.ivm && table.pk().is_empty())?.view);
        }
        if self.request.log_drops && (!outcome.dropped.is_empty() || self.has_ledger(table, DROPLOG_SUFFIX)) {
            ledgers.push(self.ledger(table, DROPLOG_SUFFIX, false)?.log(&outcome.dropped, false)?.view);
        }
        Ok(ledgers)
    }

    /// Collects the rows of `produce` into a Z-set in the table's layout.
    pub(super) fn collect(&self, draft: &Draft, produce: impl FnOnce(&Sink) -> Result<()>) -> Result<ZSet> {
        let sorter = Sorter::new(self.env);
        produce(&|batch: ZBatch| Ok(sorter.push_rows(draft.layout(), &batch.conform(draft.view().schema())?)?))?;
        Ok(sorter.finish()?)
    }

    /// Whether the ledger with this `suffix` exists for `table`.
    pub(super) fn has_ledger(&self, table: &TableView, suffix: &str) -> bool {
        self.stored_ledger(table, suffix).is_some()
    }

    /// The ledger with this `suffix` of `table`, if it exists.
    pub(super) fn stored_ledger(&self, table: &TableView, suffix: &str) -> Option<TableView> {
        let cleaned = self.cleaned_ledgers.iter().find(|ledger| ledger.name().ends_with(suffix));
        cleaned.cloned().or_else(|| self.run.hidden_table(table.name(), suffix))
    }

    /// Opens the ledger with this `suffix` for writing. It has the columns and pk of `table`. The drop log also has its
    /// retention.
    pub(super) fn ledger(&self, table: &TableView, suffix: &str, start_empty: bool) -> Result<Draft<'_>> {
        let name = format!("{}{suffix}", table.name());
        let stored = self.stored_ledger(table, suffix).filter(|_| !start_empty);
        let mut target = Target::new(&name, Mode::Ledger, Arc::clone(table.schema()));
        target.pk = Some(table.table().pk.clone());
        target.on_mismatch = self.target.on_mismatch;
        if suffix == DROPLOG_SUFFIX {
            target.retain_runs = self.target.retain_runs;
            target.retain_micros = self.target.retain_micros;
        }
        Ok(Draft::open(self.env, self.run.txn.staging(), stored.as_ref(), &target, false)?)
    }
}

/// `new - old`.
pub(super) fn difference(env: &Env, old: &ZSet, new: &ZSet) -> StorageResult<ZSet> {
    let mut both = Cursor::new(old, new);
    Sorter::collect(env, |difference| {
        while both.advance()? {
            difference.push(both.entry(), both.change() - both.before())?;
        }
        Ok(())
    })
}

/// Handles `added` new columns at the end of the table. Old rows hold NULL in them, which must not count as a conflict.
/// Returns the change that gives the rows of `last` the values that `result` has in those columns.
fn fill_new_columns(env: &Env, layout: &Layout, added: usize, last: &ZSet, result: &ZSet) -> StorageResult<ZSet> {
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
