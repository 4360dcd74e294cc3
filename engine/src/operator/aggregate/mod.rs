//! Aggregates.
//!
//! ```text
//! state_after(g) = state_before(g) + fold(Δrows of g)
//! out            = result(state_after(g)) - result(state_before(g))     for each group g that Δ touches
//! ```
//!
//! Counts, sums and bits are exact, so their states add and subtract. The other aggregates keep an index of values by
//! group. An extreme or a quantile [selects](selection) its result from there. `DISTINCT` uses that index to find the
//! values that were added or removed, and folds only those.

mod digest;
mod groups;
mod keys;
mod partial;
mod selection;
mod states;
mod values;

use ripple_planner::circuit::{Aggregate, Aggregation, Circuit, Index, NodeId};
use ripple_storage::{
    Env,
    index::{KeyRange, Sorter},
    row::{Entries, Layout},
};

pub use self::digest::{Digest, digest};
use self::{
    groups::Groups,
    partial::Partials,
    selection::{Selection, Wanted},
    values::{ValueIndex, value_layout},
};
use super::{CircuitStep, Sink, State, group_keys};
use crate::Result;

/// The maximum number of rows in a group, and in a change. With both below this, no count in an accumulator can
/// overflow.
const MAX_ROWS: i64 = 1 << 61;

/// Sends the change of the aggregate at `id` to `sink`.
pub fn step(step: &CircuitStep, id: NodeId, aggregate: &Aggregate, sink: &Sink) -> Result<()> {
    let keys = group_keys(step.circuit, aggregate)?;
    let digest = digest(step.env, aggregate, &keys, 1, |sink| step.push(aggregate.input, sink))?;
    apply_digest(step.env, step.circuit, step.state, id, aggregate, digest, sink)
}

/// The second half of a step: adds `digest` to the state of the aggregate at `id`, and emits the groups that change.
pub fn apply_digest(
    env: &Env,
    circuit: &Circuit,
    state: &State,
    id: NodeId,
    aggregate: &Aggregate,
    digest: Digest,
    sink: &Sink,
) -> Result<()> {
    let output = &circuit.nodes[id].schema;
    let keys = group_keys(circuit, aggregate)?;
    let mut digest = digest.into_iter();
    let digested = digest.next().unwrap_or_default();
    let partials = Partials::new(aggregate, env);
    if state.is_fresh() && aggregate.by.is_empty() {
        let mut only_group = Entries::default();
        only_group.push(&[], 1);
        partials.update(&only_group, |_, _| Ok(()))?;
    }

    let mut ranked = Vec::new();
    for (set, values) in aggregate.value_sets().into_iter().enumerate() {
        let stored = Index::GroupValues { node: id, set };
        let change = digest.next().unwrap_or_default();
        let index = ValueIndex { values, layout: value_layout(values)?, before: state.before(&stored)?, change };
        state.record(&stored, index.change.clone());
        if index.values.ranking.is_some() {
            ranked.push(index);
        } else {
            index.before.prefetch(&index.change, |entry| entry)?;
            let ranges = index.change.split_for_lookups(env.threads(), &index.before, |entry| entry)?;
            env.parallel(ranges, |range| push_distinct(aggregate, &keys, &index, range, &partials))?;
        }
    }

    let before = state.before(&Index::Groups(id))?;
    let partials = digested.plus(&partials.finish()?);
    before.prefetch(&partials, |entry| keys.key(entry))?;
    let selections = aggregate.calls.iter().filter_map(|call| {
        let index = ranked.iter().find(|index| Some(index.values) == aggregate.value_set(call))?;
        let wanted = match call.function {
            Aggregation::OrderStatistic(place) => Wanted::Quantile(place),
            _ if aggregate.reads_from_end(call) => Wanted::Last,
            _ => Wanted::First,
        };
        Some(Selection { index, wanted })
    });
    let selections = selections.collect();
    let groups = Groups { aggregate, keys, output, selections, before, partials, change: Sorter::new(env) };
    // A few groups may have many changed values each.
    let changes = ranked.iter().map(|index| &index.change).chain([&groups.partials]);
    let largest = changes.max_by_key(|change| change.entries()).unwrap_or(&groups.partials);
    let ranges = largest.split_for_lookups(env.threads(), &groups.before, |entry| groups.keys.key(entry))?;
    env.parallel(ranges, |range| groups.apply(range, sink))?;
    state.record(&Index::Groups(id), groups.change.finish()?);
    Ok(())
}

/// Folds each value in `range` that is new to its group, or whose last copy was removed.
fn push_distinct(
    aggregate: &Aggregate,
    layout: &Layout,
    index: &ValueIndex,
    range: KeyRange,
    partials: &Partials,
) -> Result<()> {
    let mut changes = index.change.cursor().within(range);
    let mut stored = index.before.cursor();
    let mut keys = Entries::default();
    let mut values = index.layout.decoder();
    let mut more = changes.advance()?;
    while more {
        stored.seek(changes.entry())?;
        let before = if stored.advance()? { stored.change() } else { 0 };
        let weight = i64::from(before + changes.change() > 0) - i64::from(before > 0);
        if weight != 0 {
            let key = layout.key(changes.entry());
            keys.push(key, 1);
            values.push(&changes.entry()[key.len()..], weight)?;
        }
        more = changes.advance()?;
        if values.is_full() || !more {
            let batch = values.finish()?;
            partials.update(&keys, |states, groups| {
                let calls = aggregate.calls.iter().zip(&mut states.calls);
                let mut served = calls
                    .filter(|(call, _)| aggregate.value_set(call) == Some(index.values))
                    .flat_map(|(_, states)| states);
                Ok(served.try_for_each(|states| states.update(batch.rows.columns(), groups, &batch.weights))?)
            })?;
            keys.clear();
        }
    }
    Ok(())
}
