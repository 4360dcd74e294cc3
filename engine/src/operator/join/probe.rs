//! Joins a change to a source by that source's pk, a batch at a time. This is the usual join of facts to a dimension.
//!
//! Where the source has no change for a key, a changed row of the other side has at most one partner, which is the same
//! before and after the step. One lookup in the source's key index finds it. The rows of the other keys are left to the
//! [merge join](super::merge).

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::BooleanArray;
use ripple_planner::circuit::{Access, NodeId, RowIndex};
use ripple_storage::{
    Reservation, ZBatch, batch_rows,
    index::{Gathered, HeldBatches, Holder, KeyRange, PARALLEL_ENTRIES, Sorter, ZSet, max_held_bytes},
    row::{Entries, Layout},
};

use super::{
    LEFT, OutputRules, RIGHT, arrange_side,
    key_table::KeyTable,
    lookup::{SourceRows, StartIndexes},
    output::{NO_ROW, OutputRows},
    partners::{CHANGED, PartnerFinder, Partners},
};
use crate::{
    Result,
    operator::{Arranged, CircuitStep, Sink, layout_of},
};

/// The side whose change can probe the other side, if there is one.
pub fn probing_side(step: &CircuitStep, rules: &OutputRules, indexes: &[RowIndex; 2]) -> Option<usize> {
    let can_be_probed = |side: usize| {
        let index = &indexes[side];
        let Access::SourceKey { source, pk_fields, .. } = step.circuit.access(index) else { return false };
        let has_key_order = pk_fields.is_sorted() && !step.is_stored(index) && step.key_index_of(*source).is_some();
        // A row that is kept without a partner depends on all rows of its key on the other side.
        has_key_order && rules.kept_if_matched[side].is_none()
    };
    let sides = [RIGHT, LEFT].into_iter().filter(|side| step.key_filter && !step.is_first && can_be_probed(1 - side));
    sides.max_by_key(|side| step.size(indexes[*side].node))
}

/// Joins the change to `side` and sends the result to `sink`, but only for the keys that `other` has no change for.
/// Returns `side` with the rest of its change.
pub fn join(
    step: &CircuitStep,
    node: NodeId,
    rules: &OutputRules,
    side: usize,
    other: &Arranged,
    sink: &Sink,
) -> Result<Arranged> {
    let indexes = rules.spec.indexes();
    let index = &indexes[side];
    let (layout, source) = (layout_of(step.circuit, index)?, SourceRows::open(step, &indexes[1 - side])?);
    let probe = Probe { step, rules, side, layout, source, other, rest: Sorter::new(step.env), sink };

    // Nothing else reads the change to a rejoined side, so it need not be sorted.
    let before = if matches!(step.circuit.access(index), Access::Rejoined { .. }) && !step.is_arranged(index) {
        let (starts, holder) = (StartIndexes::new(step, node, side, index)?, Holder::new(step.env, &probe.layout));
        step.push(index.node, &|batch| starts.push(&batch).and_then(|()| Ok(holder.push(batch)?)))?;
        starts.record(step)?;
        match holder.finish()? {
            Gathered::Held(held) => probe.join_held(held),
            Gathered::Sorted(change) => probe.join_sorted(&change),
        }?;
        ZSet::default()
    } else {
        let arranged = arrange_side(step, node, side, index, &|_, _| Ok(()))?;
        probe.join_sorted(&arranged.change)?;
        arranged.before
    };
    Ok(Arranged { layout: probe.layout, before, change: probe.rest.finish()? })
}

/// One step's work on one join.
struct Probe<'a> {
    step: &'a CircuitStep<'a>,
    rules: &'a OutputRules<'a>,
    /// The side whose change probes, and its layout.
    side: usize,
    layout: Layout,
    /// The rows of the other side, and the change to them.
    source: SourceRows<'a>,
    other: &'a Arranged,
    /// Takes the rows whose key has a change in `other`.
    rest: Sorter,
    sink: &'a Sink<'a>,
}

impl Probe<'_> {
    /// Prepares the lookups of the keys in `entries`, and calls `work` for each of some ranges of them, in parallel.
    fn for_ranges<R: Send>(
        &self,
        entries: &ZSet,
        work: impl Fn(KeyRange, PartnerFinder) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let (env, rows) = (self.step.env, &self.source.rows);
        rows.prefetch(entries, |entry| self.layout.key(entry))?;
        let ranges = entries.split_for_lookups(env.threads(), rows, |entry| self.layout.key(entry))?;
        env.parallel(ranges, |range| {
            work(range, PartnerFinder::new(self.rules, &self.source, self.other, entries.entries()))
        })
    }

    /// Joins a sorted `change`, with one batch in memory at a time.
    fn join_sorted(&self, change: &ZSet) -> Result<()> {
        let join_range = |range: KeyRange, mut finder: PartnerFinder| {
            change.batches(&self.layout, range).try_for_each(|batch| {
                let batch = batch?;
                let (keys, mut start) = (self.layout.encode_keys(&batch)?, 0);
                while start < keys.len() {
                    let (matches, partners) = finder.find((start..keys.len()).map(|row| keys.get(row)))?;
                    self.emit(&batch.slice(start..start + matches.len()), &matches, &partners)?;
                    start += matches.len();
                }
                Ok(())
            })
        };
        self.for_ranges(change, join_range).map(drop)
    }

    /// Joins a change in the order that it has. Only its keys are sorted, and their partners go into one table.
    fn join_held(&self, held: HeldBatches) -> Result<()> {
        let env = self.step.env.parallel_if(held.rows() >= PARALLEL_ENTRIES);
        let keys = Sorter::new(self.step.env);
        let push_keys = |batch: &ZBatch| {
            let batch = ZBatch::uniform(batch.rows.clone(), 1);
            let are_integers = keys.try_push_integers(&batch.weights, || self.layout.key_integers(&batch))?;
            if are_integers { Ok(()) } else { keys.push(&self.layout.encode_keys(&batch)?) }
        };
        env.parallel(held.batches.iter().collect(), push_keys)?;

        let Some(ranges) = self.find_all(&keys.finish()?)? else {
            return self.join_sorted(&held.sort(self.step.env, &self.layout)?);
        };
        let table = KeyTable::new(&self.layout, &Vec::from_iter(ranges.iter().map(|range| &range.keys)));
        let mut all = Found::default();
        ranges.into_iter().for_each(|range| all.add(range.matches, range.partners, range.memory));
        let Some(partners) = Partners::concat(all.partners)? else { return Ok(()) };
        let join_batch = |batch: ZBatch| {
            let numbers = table.find_all(&self.layout, &batch, None)?;
            let matches = numbers.into_iter().map(|key| all.matches.get(key as usize).copied().unwrap_or(NO_ROW));
            self.emit(&batch, &Vec::from_iter(matches), &partners)
        };
        env.parallel(held.batches, join_batch).map(drop)
    }

    /// Looks up all of `keys`, unless their partners do not fit in memory.
    fn find_all(&self, keys: &ZSet) -> Result<Option<Vec<Found>>> {
        let (env, total_bytes) = (self.step.env, AtomicUsize::new(0));
        let find_range = |range: KeyRange, mut finder: PartnerFinder| {
            let (mut cursor, mut found) = (keys.cursor().within(range), Found::default());
            while cursor.advance()? {
                found.keys.push(cursor.entry(), 1);
            }
            while found.matches.len() < found.keys.len() {
                let (matches, partners) =
                    finder.find((found.matches.len()..found.keys.len()).map(|key| found.keys.get(key)))?;
                // The partners are copied once more, into one batch.
                let bytes = 2 * partners.rows.get_array_memory_size();
                let fits = total_bytes.fetch_add(bytes, Relaxed) + bytes <= max_held_bytes(env);
                let Some(memory) = fits.then(|| env.reserve(bytes)).flatten() else { return Ok(None) };
                found.add(matches, vec![partners], vec![memory]);
            }
            Ok(Some(found))
        };
        Ok(self.for_ranges(keys, find_range)?.into_iter().collect())
    }

    /// Sends the output for `batch`, given what each row [matches](PartnerFinder::find) among `partners`.
    fn emit(&self, batch: &ZBatch, matches: &[u32], partners: &Partners) -> Result<()> {
        if matches.contains(&CHANGED) {
            let is_left_over = Vec::from_iter(matches.iter().map(|found| *found == CHANGED));
            self.rest.push_rows(&self.layout, &batch.filter(&BooleanArray::from(is_left_over))?)?;
        }
        let kept_if_matched = self.rules.kept_if_matched[self.side];
        let is_kept = |found: &u32| match *found {
            CHANGED => false,
            NO_ROW => kept_if_matched == Some(false),
            _ => self.rules.pairs || kept_if_matched == Some(true),
        };
        let kept = batch.filter(&BooleanArray::from(Vec::from_iter(matches.iter().map(is_kept))))?;
        let matches = Vec::from_iter(matches.iter().copied().filter(is_kept));
        let max_rows = batch_rows(partners.widest, 1);
        for (number, matches) in matches.chunks(max_rows).enumerate() {
            let ZBatch { rows, weights } = kept.slice(number * max_rows..number * max_rows + matches.len());
            let sides = if self.side == LEFT { [&rows, &partners.rows] } else { [&partners.rows, &rows] };
            (self.sink)(OutputRows::one_for_each(self.side, matches.to_vec(), &weights).finish(self.rules, sides)?)?;
        }
        Ok(())
    }
}

/// What some keys match among the rows of all `partners`.
#[derive(Default)]
struct Found {
    keys: Entries,
    matches: Vec<u32>,
    partners: Vec<Partners>,
    memory: Vec<Reservation>,
}

impl Found {
    /// Adds what the next keys match among further `partners`.
    fn add(&mut self, matches: Vec<u32>, partners: Vec<Partners>, memory: Vec<Reservation>) {
        let first_row: u32 = self.partners.iter().map(|partners| partners.rows.num_rows() as u32).sum();
        self.matches.extend(matches.into_iter().map(|found| if found < CHANGED { first_row + found } else { found }));
        self.partners.extend(partners);
        self.memory.extend(memory);
    }
}
