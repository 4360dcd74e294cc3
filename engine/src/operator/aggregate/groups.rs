//! Applies partial states to the stored groups, and gives the rows that change.

use arrow::{array::ArrayRef, datatypes::SchemaRef};
use ripple_planner::{
    circuit::{Aggregate, ValueSet},
    metric::state::{put_bytes, take_bytes},
};
use ripple_storage::{
    ZBatch,
    index::{Cursor, KeyRange, Sorter, ZSet, too_many_copies},
    row::{Decoder, Entries, Layout},
};

use super::{
    MAX_ROWS,
    states::States,
    values::{ValueIndex, Winners},
};
use crate::{Error, Result, operator::Sink};

/// One step's work on the groups' index. An entry there is a group's key, its [`States`], and its winning values.
pub struct Groups<'a> {
    pub aggregate: &'a Aggregate,
    pub keys: Layout,
    pub output: &'a SchemaRef,
    pub extremes: Vec<ValueIndex<'a>>,
    pub before: ZSet,
    pub partials: ZSet,
    pub change: Sorter,
}

/// Changed groups that wait to be evaluated together. Each pair is before and after.
struct Pending {
    keys: Decoder,
    states: [States; 2],
    /// -1 before and 1 after, where the group gives a row; otherwise 0.
    weights: [Vec<i64>; 2],
    winners: Vec<Winners>,
    entries: Entries,
}

impl Groups<'_> {
    pub fn apply(&self, range: KeyRange, sink: &Sink) -> Result<()> {
        let mut partials = self.partials.cursor().within(range);
        let mut stored = self.before.cursor();
        let mut pending = Pending {
            keys: self.keys.decoder(),
            states: [States::new(self.aggregate)?, States::new(self.aggregate)?],
            weights: Default::default(),
            winners: self.extremes.iter().map(Winners::new).collect::<Result<_>>()?,
            entries: Entries::default(),
        };
        let mut key = Vec::new();
        let mut entry = Vec::new();
        let mut more = partials.advance()?;
        while more {
            self.keys.key(partials.entry()).clone_into(&mut key);
            let group = pending.keys.len();
            pending.keys.push(&key, 1)?;
            pending.states.iter_mut().for_each(|states| states.resize(group + 1));
            while more && partials.entry().starts_with(&key) {
                for _ in 0..partials.change() {
                    pending.states[1].load(group, &partials.entry()[key.len()..])?;
                }
                more = partials.advance()?;
            }
            self.update(&key, &mut stored, &mut pending, &mut entry)?;
            if !more || pending.keys.is_full() || pending.winners.iter().any(Winners::is_full) {
                self.flush(&mut pending, sink)?;
            }
        }
        Ok(())
    }

    /// Adds the stored state of the last pending group to its partial one, and replaces its entry.
    fn update(&self, key: &[u8], stored: &mut Cursor, pending: &mut Pending, entry: &mut Vec<u8>) -> Result<()> {
        let group = pending.keys.len() - 1;
        stored.seek(key)?;
        let old = stored.advance()?.then(|| stored.entry());
        let mut old_winners: &[u8] = &[];
        if let Some(old) = old {
            for states in &mut pending.states {
                old_winners = states.load(group, &old[key.len()..])?;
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
        for winners in &mut pending.winners {
            let old_winner = if old.is_some() { take_bytes(&mut old_winners)? } else { &[] };
            put_bytes(entry, winners.next(key, old_winner)?);
        }
        let new = (rows > 0 || self.aggregate.by.is_empty()).then_some(entry.as_slice());
        for ((version, weight), weights) in [(old, -1), (new, 1)].into_iter().zip(&mut pending.weights) {
            let version = version.filter(|_| old != new);
            weights.push(version.map_or(0, |_| weight));
            version.inspect(|version| pending.entries.push(version, weight));
        }
        Ok(())
    }

    fn flush(&self, pending: &mut Pending, sink: &Sink) -> Result<()> {
        self.change.push(&pending.entries)?;
        pending.entries.clear();
        let keys = pending.keys.finish()?;
        let winners = pending.winners.iter_mut().map(Winners::finish).collect::<Result<Vec<_>>>()?;
        let mut sides = Vec::new();
        for (side, (states, weights)) in pending.states.iter_mut().zip(&mut pending.weights).enumerate() {
            let weights = std::mem::take(weights);
            if weights.iter().any(|weight| *weight != 0) {
                let results = self.aggregate.calls.iter().zip(&states.calls).map(|(call, states)| match states {
                    Some(states) => Ok(states.evaluate(0..keys.len())?),
                    None => Ok(winners[self.extreme(call.value_set())][side].clone()),
                });
                let columns =
                    keys.rows.columns().iter().cloned().map(Ok).chain(results).collect::<Result<Vec<ArrayRef>>>()?;
                sides.push(ZBatch::new(self.output.clone(), columns, weights.into())?);
            }
            states.resize(0);
        }
        if let [old, new] = &mut sides[..] {
            cancel_equal(old, new)?;
        }
        sides.into_iter().try_for_each(|side| sink(side.without_zeros()?))
    }

    fn extreme(&self, values: Option<ValueSet>) -> usize {
        self.extremes.iter().position(|index| Some(index.values) == values).expect("every extreme has an index")
    }
}

/// A state can change and its result stay, as a maximum mostly does. Operators above should not hear of that.
fn cancel_equal(old: &mut ZBatch, new: &mut ZBatch) -> Result<()> {
    let layout = Layout::whole_row(old.rows.schema())?;
    let (before, after) = (layout.encode(old)?, layout.encode(new)?);
    let weights = before.iter().zip(after.iter()).map(|((before, removed), (after, added))| {
        if removed + added == 0 && before == after { (0, 0) } else { (removed, added) }
    });
    let (removed, added): (Vec<_>, Vec<_>) = weights.unzip();
    old.weights = removed.into();
    new.weights = added.into();
    Ok(())
}
