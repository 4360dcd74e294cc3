//! `WITH RECURSIVE`. The recursive part is an ordinary piece of circuit, whose indexes last from run to run. Each round
//! passes the last round's change through it, until there is none.
//!
//! All removals go first, and then all additions. If they were mixed, they could cancel and leave a cycle of rows that
//! derive only each other.
//!
//! With `UNION`, a row can be left with only derivations that depend on the row itself. So a row that loses any
//! derivation is removed, with all rows derived from it. The rows that still have a derivation afterwards are then
//! added again (Gupta, Mumick and Subrahmanian, "Maintaining Views Incrementally", 1993).

use std::collections::HashMap;

use ripple_planner::circuit::{Index, NodeId, Recursion, endless_recursion};
use ripple_storage::index::{Cursor, ZSet};

use super::{CircuitStep, Sink, State, sum::RunningSum};
use crate::Result;

/// Sends `sink` the change to the recursion at `node`.
pub fn step(step: &CircuitStep, node: NodeId, recursion: &Recursion, sink: &Sink) -> Result<()> {
    let indexes: Vec<_> = recursion.looped.iter().flat_map(|looped| step.circuit.indexes(*looped)).collect();
    let mut rounds = Rounds {
        step,
        recursion,
        state: step.state.for_recursion(node, &indexes)?,
        stored_derivations: step.state.before(&Index::Derivations(node))?,
        derivations: RunningSum::default(),
        result: RunningSum::default(),
    };
    let base = step.whole_change(recursion.base)?;
    // In a first build, the first round reads a source by itself. That saves sorting all of its rows twice.
    let sorted = recursion.invariants.iter().filter(|input| !(step.is_first && step.is_plain_source(**input)));
    let invariants = sorted.map(|input| Ok((*input, step.whole_change(*input)?)));
    let invariants = invariants.collect::<Result<Vec<_>>>()?;
    for sign in [-1, 1].into_iter().skip(step.is_first.into()) {
        let part = |change: &ZSet| match step.is_first {
            true => Ok(change.clone()),
            false => change.reweighed(step.env, |_, weight| -> Result<i64> {
                Ok(if weight.signum() == sign { weight } else { 0 })
            }),
        };
        let invariants = invariants.iter().map(|(input, change)| Ok((*input, part(change)?))).collect::<Result<_>>()?;
        rounds.run(sign, &part(&base)?, invariants)?;
    }
    step.state.end_recursion(node, &rounds.state, &indexes);
    step.state.record(&Index::Derivations(node), rounds.derivations.total());
    step.push_sorted(node, &rounds.result.total(), sink)
}

/// The rounds of one step.
struct Rounds<'a> {
    step: &'a CircuitStep<'a>,
    recursion: &'a Recursion,
    /// The indexes of the recursive part.
    state: State,
    /// For `UNION`, how many derivations each row had before this step, and the change to that so far.
    stored_derivations: ZSet,
    derivations: RunningSum,
    /// The change to the result so far.
    result: RunningSum,
}

impl Rounds<'_> {
    /// Runs rounds until the changes to `base` and to the `invariants` derive no more rows. All their weights have the
    /// given `sign`. An invariant that is left out is read in the first round.
    fn run(&mut self, sign: i64, base: &ZSet, mut invariants: HashMap<NodeId, ZSet>) -> Result<()> {
        let env = self.step.env;
        let mut derived = base.clone();
        if self.recursion.is_distinct && sign > 0 {
            let mut counts = Cursor::new(&self.stored_derivations, &self.derivations.total());
            let restored = self
                .result
                .total()
                .reweighed(env, |row, _| weight_of(&mut counts, row).map(|count| (count > 0).into()))?;
            self.result.add(env, &restored)?;
            derived = self.changed_members(sign, &derived)?.plus(&restored);
        } else {
            derived = self.changed_members(sign, &derived)?;
        }
        for _ in 0..self.recursion.max_rounds {
            let is_unchanged = |input: &NodeId| invariants.get(input).is_some_and(ZSet::is_empty);
            if derived.is_empty() && self.recursion.invariants.iter().all(is_unchanged) {
                return Ok(());
            }
            let unchanged = self.recursion.invariants.iter().map(|input| (*input, ZSet::default())).collect();
            let mut given = std::mem::replace(&mut invariants, unchanged);
            given.insert(self.recursion.looped[0], derived);
            let round = self.step.round(&self.state, given);
            let next = round.whole_change(self.recursion.body)?;
            self.state.end_step()?;
            derived = self.changed_members(sign, &next)?;
        }
        Err(endless_recursion(self.recursion.max_rounds).into())
    }

    /// Returns the change to the result that follows from a change to the `derived` rows, and adds it to `self.result`.
    fn changed_members(&mut self, sign: i64, derived: &ZSet) -> Result<ZSet> {
        let env = self.step.env;
        let mut change = derived.clone();
        if self.recursion.is_distinct {
            self.derivations.add(env, derived)?;
            let mut stored = self.stored_derivations.cursor();
            let mut result = self.result.total().cursor();
            change = derived.reweighed(env, |row, _| -> Result<i64> {
                let copies = weight_of(&mut stored, row)?.min(1) + weight_of(&mut result, row)?;
                Ok(if (copies > 0) == (sign < 0) { sign } else { 0 })
            })?;
        }
        self.result.add(env, &change)?;
        Ok(change)
    }
}

/// Looks up the current weight of `row`, which is 0 if it is absent.
fn weight_of(rows: &mut Cursor, row: &[u8]) -> Result<i64> {
    rows.seek(row)?;
    Ok(if rows.advance()? { rows.after() } else { 0 })
}
