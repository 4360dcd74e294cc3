//! Finds the rows of an append output that came from erased rows. Its other rows stay as they were appended.
//!
//! The table may hold rows that its sources no longer give, so a recompute is not enough. A row is erased in two cases:
//!
//! - It is *gone*: the last result had it, but the same versions of the sources no longer give it.
//! - It had left the result before, and no earlier version of the sources gives it any more.
//!
//! If a row had left the result and is older than the sources' history, nothing shows where it came from. It stays, and
//! the run warns of it.

use arrow::{
    array::{AsArray, BooleanArray},
    datatypes::TimestampMicrosecondType,
};
use ripple_planner::circuit::Circuit;
use ripple_storage::{
    Draft, Erasure, Part, Stamp, TableView, ZBatch,
    index::{Cursor, Sorter, ZSet},
    manifest::Output,
    names::{DROPLOG_SUFFIX, OFFSET_SUFFIX},
    schema::Conform,
};

use super::Cleaned;
use crate::{
    Result,
    refresh::{Refresh, append::difference, feed::SourceFeed},
};

type StorageResult<T> = ripple_storage::Result<T>;

/// What the sources still give, as entries of the table's layout.
struct Evidence {
    /// The last result without the erased rows, or else the present result.
    result: ZSet,
    /// The rows that the erasure took out of the last result.
    gone: ZSet,
    /// The stored or dropped rows that are not in `result`, but that an earlier version of the sources gives.
    given_earlier: ZSet,
    /// The stored rows that were appended too early to be traced.
    untraceable: ZSet,
}

impl Refresh<'_> {
    /// The append table and its ledgers, without what came from erased rows.
    pub(super) fn clean_appended(&self) -> Result<Cleaned> {
        let draft = self.draft()?;
        let table = draft.view();
        let Some(previous) = self.previous.filter(|previous| !self.has_new_definition(previous)) else {
            let warning = untraced_warning(table, table.table().rows);
            return Ok(Cleaned { table: Some(table.clone()), ledgers: Vec::new(), warning });
        };
        let circuit = self.kept_circuit()?;
        let producer = if circuit.is_some() { circuit } else { self.stateless_accumulation()? };
        let (result, is_of_last_run) = self.result_without_erased(&draft, producer, previous)?;
        let rows = table.sorted_rows(self.env)?;
        let has_offset = previous.edited.is_none() && circuit.and_then(|it| self.enrich_once_path(it)).is_none();
        let last = if has_offset { rows.plus(&self.logged(table, OFFSET_SUFFIX, |it| it)?) } else { ZSet::default() };
        // Without the last run's versions, an ordinary removal looks like an erasure. But it would have failed the run.
        let can_tell = is_of_last_run || self.request.fail_on_conflict;
        let gone = if can_tell { self.gone(table, &last, &result)? } else { ZSet::default() };

        let dropped = self.logged(table, DROPLOG_SUFFIX, i64::abs)?;
        let unexplained =
            self.select(&result.plus(&gone), &rows.plus(&dropped), |_, known, copies| Ok(i64::from(copies > known)))?;
        let (given_earlier, traced_from) = self.trace(table, &unexplained)?;
        let untraceable = self.appended_before(table, traced_from)?;
        let evidence = Evidence { result, gone, given_earlier, untraceable };

        let staging = self.run.txn.staging();
        let (erasure, untraced) = self.erasure_of(table, &rows, &evidence)?;
        let cleaned = table.without(self.env, staging, &erasure)?;
        let mut ledgers = Vec::new();
        let offset = if has_offset { self.offset_after(&cleaned, &last, &evidence.result)? } else { ZSet::default() };
        if !offset.is_empty() || self.has_ledger(table, OFFSET_SUFFIX) {
            let keeps_index = self.request.ivm && table.pk().is_empty();
            ledgers.push(self.ledger(table, OFFSET_SUFFIX, true)?.log(&offset, keeps_index)?.view);
        }
        if let Some(droplog) = self.stored_ledger(table, DROPLOG_SUFFIX) {
            let still_given = evidence.result.plus(&evidence.given_earlier);
            let entries = self.select(&still_given, &dropped, |_, given, _| Ok(i64::from(given == 0)))?;
            let erasure = Erasure { table: table.clone(), entries, copies: ZSet::default() };
            ledgers.push(droplog.without(self.env, staging, &erasure)?);
        }
        Ok(Cleaned { table: Some(cleaned), ledgers, warning: untraced_warning(table, untraced) })
    }

    /// The result over the source versions that were last read, and true. If one of them is gone, it is the present
    /// result, and false.
    fn result_without_erased(&self, draft: &Draft, producer: Option<&Circuit>, last: &Output) -> Result<(ZSet, bool)> {
        let mut last = last.clone();
        for (name, position) in &mut last.sources {
            position.erased = self.bound.sources.get(name).and_then(|source| source.view.table().erased);
        }
        let last_versions = self.plan_over_last_versions(&last)?.ok();
        let bound = last_versions.as_ref().unwrap_or(self.bound);
        let feed = SourceFeed::everything(self.env, bound)?;
        let state = self.with_arrivals(self.state(None), producer, draft.view())?;
        let result = self.collect(draft, |sink| self.produce_from(bound, producer, &state, &feed, sink))?;
        Ok((result, last_versions.is_some()))
    }

    /// The rows of `last` that `result` lacks.
    fn gone(&self, table: &TableView, last: &ZSet, result: &ZSet) -> Result<ZSet> {
        if self.bound.plan.volatile.is_none() {
            return self.select(result, last, |_, kept, copies| Ok((copies - kept).max(0)));
        }
        // Its values differ in every run, so only a pk shows which rows are still given.
        let layout = table.layout()?;
        let mut keys = result.cursor();
        self.select(&ZSet::default(), last, |row, _, copies| {
            Ok(if table.pk().is_empty() || weight_of(&mut keys, layout.key(row))? > 0 { 0 } else { copies })
        })
    }

    /// Those of `rows` that the sources give at some time, and the time from which that is known for all runs.
    fn trace(&self, table: &TableView, rows: &ZSet) -> Result<(ZSet, Stamp)> {
        let not_traced = Ok((ZSet::default(), Stamp::MAX));
        let (Some(start), false) = (self.sources_from(), rows.is_empty()) else { return not_traced };
        let mut every_version = vec![start];
        for source in self.bound.sources.values() {
            every_version.extend(source.view.logged_stamps(self.env)?);
        }
        // A version that no run has read may make an expression fail. The table's own runs are tried then.
        let own_runs = [vec![table.table().horizon], table.logged_stamps(self.env)?].concat();
        let layout = table.layout()?;
        for mut times in [every_version, own_runs] {
            times.retain(|time| *time >= start);
            times.sort_unstable();
            times.dedup();
            let given = Sorter::new(self.env);
            let keep_wanted = |_, change: ZBatch| {
                let mut wanted = rows.cursor();
                let mut given = given.collector();
                for (row, weight) in layout.encode(&change.conform(table.schema())?)?.iter() {
                    given.push(row, i64::from(weight > 0 && weight_of(&mut wanted, row)? > 0))?;
                }
                Ok(())
            };
            if self.replay(&times, &keep_wanted)? {
                return Ok((given.finish()?, self.traceable_from().map_or(Stamp::MAX, |from| from.max(times[0]))));
            }
        }
        not_traced
    }

    /// The rows of `table` that were appended before `time`.
    fn appended_before(&self, table: &TableView, time: Stamp) -> Result<ZSet> {
        let layout = table.layout()?;
        let early = Sorter::new(self.env);
        let columns = table.all_columns();
        let push = |batch: ZBatch| {
            let stamps = batch.rows.column(columns.len()).as_primitive::<TimestampMicrosecondType>();
            early.push_rows(&layout, &batch.filter(&BooleanArray::from_unary(stamps, |stamp| stamp < time))?)
        };
        let parts = table.rows_with_stamps(self.env, &columns)?;
        self.env.parallel(parts, |part| part.read().try_for_each(|batch| push(batch?)))?;
        Ok(early.finish()?)
    }

    /// What to erase of the table's `rows`, and how many rows stay only because they cannot be traced.
    fn erasure_of(&self, table: &TableView, rows: &ZSet, evidence: &Evidence) -> Result<(Erasure, u64)> {
        let layout = table.layout()?;
        let [mut gone, mut given_earlier, mut untraceable] =
            [&evidence.gone, &evidence.given_earlier, &evidence.untraceable].map(ZSet::cursor);
        let some_copies = Sorter::new(self.env);
        let mut partly_erased = some_copies.collector();
        let mut untraced = 0;
        let entries = self.select(&evidence.result, rows, |row, in_result, copies| {
            let gone_copies = weight_of(&mut gone, row)?;
            if gone_copies >= copies {
                return Ok(1);
            }
            if in_result == 0 && weight_of(&mut given_earlier, row)? == 0 {
                let is_earlier_version = !table.pk().is_empty() && weight_of(&mut gone, layout.key(row))? > 0;
                if is_earlier_version || weight_of(&mut untraceable, row)? == 0 {
                    return Ok(1);
                }
                untraced += (copies - gone_copies).unsigned_abs();
            }
            partly_erased.push(row, gone_copies).map(|()| 0)
        })?;
        drop(partly_erased);
        Ok((Erasure { table: table.clone(), entries, copies: some_copies.finish()? }, untraced))
    }

    /// The offset of the `cleaned` table from what is left of the `last` result. A row whose pk is no longer stored is
    /// left out of that, so that this run appends it.
    fn offset_after(&self, cleaned: &TableView, last: &ZSet, result: &ZSet) -> Result<ZSet> {
        let layout = cleaned.layout()?;
        let rows = cleaned.sorted_rows(self.env)?;
        let mut stored = rows.cursor();
        let left = self.select(result, last, |row, kept, copies| {
            Ok(if weight_of(&mut stored, layout.key(row))? > 0 { kept.min(copies) } else { 0 })
        })?;
        Ok(difference(self.env, &rows, &left)?)
    }

    /// The rows of the ledger of `table` with this `suffix`, each with the `weight` that it gives for the logged one.
    fn logged(&self, table: &TableView, suffix: &str, weight: fn(i64) -> i64) -> Result<ZSet> {
        let layout = table.layout()?;
        let rows = Sorter::new(self.env);
        let ledger = self.stored_ledger(table, suffix);
        let parts = ledger.iter().flat_map(|ledger| ledger.scan(self.env, &ledger.all_columns()).log(Stamp::MIN));
        for batch in parts.flat_map(|part: Part| part.read()) {
            let batch = batch?.conform(table.schema())?;
            rows.push(
                &layout.encode(&ZBatch { weights: batch.weights.iter().copied().map(weight).collect(), ..batch })?,
            )?;
        }
        Ok(rows.finish()?)
    }

    /// Each of `rows` with the weight that `weigh` gives for it, its weight in `other`, and its own weight.
    fn select(
        &self,
        other: &ZSet,
        rows: &ZSet,
        mut weigh: impl FnMut(&[u8], i64, i64) -> StorageResult<i64>,
    ) -> Result<ZSet> {
        let mut both = Cursor::new(other, rows);
        let selected = Sorter::collect(self.env, |selected| {
            while both.advance()? {
                if both.change() > 0 {
                    selected.push(both.entry(), weigh(both.entry(), both.before(), both.change())?)?;
                }
            }
            Ok(())
        });
        Ok(selected?)
    }
}

/// The weight of the first entry of `set` that starts with `prefix`, or 0 if there is none.
fn weight_of(set: &mut Cursor, prefix: &[u8]) -> StorageResult<i64> {
    set.seek(prefix)?;
    Ok(if set.advance()? { set.change() } else { 0 })
}

fn untraced_warning(table: &TableView, rows: u64) -> Option<String> {
    let name = table.full_name();
    (rows > 0).then(|| {
        format!(
            "{rows} of its rows cannot be traced to its sources any more, and stay; if some came from the erased rows, \
             remove them with `ripple-run erase {name} --where ...`"
        )
    })
}
