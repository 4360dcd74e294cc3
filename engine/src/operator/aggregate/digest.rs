//! The first half of an aggregate's step: it summarises the change, and reads no stored state.

use std::{
    borrow::Cow,
    sync::atomic::{AtomicI64, Ordering::Relaxed},
};

use arrow::array::AsArray;
use ripple_planner::circuit::{Aggregate, Operands};
use ripple_storage::{
    Env, ZBatch,
    index::{ZSet, too_many_copies},
    row::Layout,
};

use super::{MAX_ROWS, keys::GroupKeys, partial::Partials, values::ValueSorter};
use crate::{Result, operator::Sink};

/// A summary of a change that has all that an aggregate needs: the [partial states](Partials), and then the change to
/// the index of each value set. Every entry starts with its group's key. If a change is split into pieces, the digests
/// of the pieces add up to the digest of the whole.
pub type Digest = Vec<ZSet>;

/// Computes the digest of the batches that `produce` sends. They are one piece of a change that has at most `pieces`
/// pieces.
pub fn digest(
    env: &Env,
    aggregate: &Aggregate,
    keys: &Layout,
    pieces: i64,
    produce: impl FnOnce(&Sink) -> Result<()>,
) -> Result<Digest> {
    let partials = Partials::new(aggregate, env);
    let rows_seen = AtomicI64::new(0);
    let sorters = aggregate.value_sets().into_iter().map(|values| ValueSorter::new(values, env));
    let sorters: Vec<ValueSorter> = sorters.collect::<Result<_>>()?;
    produce(&|batch| {
        let rows = batch.weights.iter().fold(0i64, |rows, weight| rows.saturating_add(weight.saturating_abs()));
        let within_limit = |seen: i64| seen.checked_add(rows).filter(|seen| *seen <= MAX_ROWS / pieces);
        rows_seen.fetch_update(Relaxed, Relaxed, within_limit).map_err(|_| too_many_copies())?;

        let groups = batch.project(&aggregate.by)?;
        let keys = GroupKeys::new(keys, &groups)?;
        for sorter in &sorters {
            let operands = sorter.values.operands;
            sorter.push(&keys, operands.evaluate(&batch.rows)?, &weights(operands, &batch))?;
        }
        partials.update(&keys.of_stretches, |states, groups| {
            let groups = &keys.for_each_row(groups);
            groups.iter().zip(&batch.weights).for_each(|(group, weight)| states.rows[*group] += weight);
            for (call, states) in aggregate.calls.iter().zip(&mut states.calls) {
                if let Some(states) = states.as_mut().filter(|_| !call.operands.distinct) {
                    states.update(&call.operands.evaluate(&batch.rows)?, groups, &weights(&call.operands, &batch))?;
                }
            }
            Ok(())
        })
    })?;
    [partials.finish()].into_iter().chain(sorters.into_iter().map(ValueSorter::finish)).collect()
}

/// The batch's weights, with 0 for the rows that a `FILTER` leaves out.
fn weights<'a>(operands: &Operands, batch: &'a ZBatch) -> Cow<'a, [i64]> {
    let Some(filter) = operands.filter else { return Cow::Borrowed(&batch.weights) };
    let passes = batch.rows.column(filter).as_boolean().iter();
    passes.zip(&batch.weights).map(|(passes, weight)| if passes == Some(true) { *weight } else { 0 }).collect()
}
