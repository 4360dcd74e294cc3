//! Applies partial states to the stored groups, and emits the rows that change.

use arrow::{
    array::{ArrayRef, make_comparator},
    compute::SortOptions,
    datatypes::SchemaRef,
};
use ripple_planner::{
    circuit::Aggregate,
    metric::state::{put_bytes, take_bytes},
};
use ripple_storage::{
    ZBatch,
    index::{Cursor, KeyRange, Sorter, ZSet, too_many_copies},
    row::{Decoder, Entries, Layout},
};

use super::{
    MAX_ROWS,
    selection::{Selection, Selector},
    states::States,
};
use crate::{Error, Result, operator::Sink};

/// Empty states are made in blocks, because making one at a time takes longer than loading it.
const GROUPS_ADDED_TOGETHER: usize = 32;
/// The states of this many groups are still in the processor's cache when they are evaluated.
const MAX_PENDING_GROUPS: usize = 2048;

/// One step's work on the groups' index. An entry there is a group's key, its [`States`], and its bookmarks.
pub struct Groups<'a> {
    pub aggregate: &'a Aggregate,
    pub keys: Layout,
    pub output: &'a SchemaRef,
    /// One for each call that has no [`States`], in the calls' order.
    pub selections: Vec<Selection<'a>>,
    /// The stored groups.
    pub before: ZSet,
    /// The partial states from this step's change.
    pub partials: ZSet,
    /// Collects the change to the stored groups.
    pub change: Sorter,
}

/// Changed groups that wait to be evaluated together. Each array holds the value before the change and the value after
/// it.
struct PendingGroups {
    keys: Decoder,
    states: [States; 2],
    /// The output weight of each group: -1 for its old row, 1 for its new row, and 0 if there is no row to emit.
    weights: [Vec<i64>; 2],
    selectors: Vec<Selector>,
    /// The change to these groups' index entries.
    entries: Entries,
}

impl Groups<'_> {
    /// Updates the changed groups in `range`, and sends their old and new rows to `sink`.
    pub fn apply(&self, range: KeyRange, sink: &Sink) -> Result<()> {
        let mut partials = self.partials.cursor().within(range);
        let mut stored = self.before.cursor();
        let mut pending = PendingGroups {
            keys: self.keys.decoder(),
            states: [States::new(self.aggregate)?, States::new(self.aggregate)?],
            weights: Default::default(),
            selectors: self.selections.iter().map(Selector::new).collect::<Result<_>>()?,
            entries: Entries::default(),
        };
        let mut key = Vec::new();
        let mut entry = Vec::new();
        let mut more = partials.advance()?;
        while more {
            self.keys.key(partials.entry()).clone_into(&mut key);
            let group = pending.keys.len();
            pending.keys.push(&key, 1)?;
            if group.is_multiple_of(GROUPS_ADDED_TOGETHER) {
                pending.states.iter_mut().for_each(|states| states.resize(group + GROUPS_ADDED_TOGETHER));
            }
            while more && partials.entry().starts_with(&key) {
                for _ in 0..partials.change() {
                    pending.states[1].load(group, &partials.entry()[key.len()..])?;
                }
                more = partials.advance()?;
            }
            self.update(&key, &mut stored, &mut pending, &mut entry)?;
            let is_full = pending.keys.is_full() || pending.selectors.iter().any(Selector::is_full);
            if !more || is_full || pending.keys.len() == MAX_PENDING_GROUPS {
                self.flush(&mut pending, sink)?;
            }
        }
        Ok(())
    }

    /// Adds the stored state of the last pending group to its partial one, and replaces its entry.
    fn update(&self, key: &[u8], stored: &mut Cursor, pending: &mut PendingGroups, entry: &mut Vec<u8>) -> Result<()> {
        let group = pending.keys.len() - 1;
        stored.seek_key(key)?;
        let old = stored.advance()?.then(|| stored.entry());
        let mut old_bookmarks: &[u8] = &[];
        if let Some(old) = old {
            for states in &mut pending.states {
                old_bookmarks = states.load(group, &old[key.len()..])?;
            }
        }
        let rows = pending.states[1].rows[group];
        if rows > MAX_ROWS {
            return Err(too_many_copies().into());
        } else if rows < 0 {
            return Err(Error::state_lost("a group has lost more rows than it had"));
        }
        key.clone_into(entry);
        pending.states[1].save(group, entry)?;
        for selector in &mut pending.selectors {
            let old_bookmark = if old.is_some() { take_bytes(&mut old_bookmarks)? } else { &[] };
            put_bytes(entry, selector.next(key, old_bookmark)?);
        }
        let new = (rows > 0 || self.aggregate.by.is_empty()).then_some(entry.as_slice());
        let mut versions = [(old, -1), (new, 1)].map(|(version, weight)| (version.filter(|_| old != new), weight));
        for ((version, weight), weights) in versions.iter().zip(&mut pending.weights) {
            weights.push(version.map_or(0, |_| *weight));
        }
        // Entries that come in order need no sort.
        versions.sort_unstable();
        for (version, weight) in versions {
            version.inspect(|version| pending.entries.push(version, weight));
        }
        Ok(())
    }

    /// Evaluates the pending groups, and sends the rows that differ to `sink`.
    fn flush(&self, pending: &mut PendingGroups, sink: &Sink) -> Result<()> {
        self.change.push(&pending.entries)?;
        pending.entries.clear();
        let keys = pending.keys.finish()?;
        let selected = pending.selectors.iter_mut().map(Selector::finish).collect::<Result<Vec<_>>>()?;
        let mut sides = Vec::new();
        for (side, (states, weights)) in pending.states.iter_mut().zip(&mut pending.weights).enumerate() {
            let weights = std::mem::take(weights);
            if weights.iter().any(|weight| *weight != 0) {
                let mut selected = selected.iter();
                let results = states.calls.iter().map(|states| match states {
                    Some(states) => Ok(states.evaluate(0..keys.len())?),
                    None => Ok(selected.next().expect("every other call is a selection")[side].clone()),
                });
                let columns =
                    keys.rows.columns().iter().cloned().map(Ok).chain(results).collect::<Result<Vec<ArrayRef>>>()?;
                sides.push(ZBatch::new(self.output.clone(), columns, weights.into())?);
            }
            states.resize(0);
        }
        if let [old, new] = &mut sides[..] {
            cancel_equal(old, new, self.aggregate.by.len())?;
        }
        sides.into_iter().try_for_each(|side| sink(side.without_zeros()?))
    }
}

/// Sets the weight to 0 for the groups whose state changed but whose result did not, as is usual for a maximum.
/// The first `keys` columns are the same on both sides.
fn cancel_equal(old: &mut ZBatch, new: &mut ZBatch, keys: usize) -> Result<()> {
    let mut equal = Vec::from_iter((0..old.len()).filter(|row| old.weights[*row] + new.weights[*row] == 0));
    for (before, after) in old.rows.columns().iter().zip(new.rows.columns()).skip(keys) {
        let compare = make_comparator(before, after, SortOptions::default())?;
        equal.retain(|row| compare(*row, *row).is_eq());
    }
    for side in [old, new].into_iter().filter(|_| !equal.is_empty()) {
        let mut weights = side.weights.to_vec();
        equal.iter().for_each(|row| weights[*row] = 0);
        side.weights = weights.into();
    }
    Ok(())
}
