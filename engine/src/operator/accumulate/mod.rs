//! Running metrics. The output is each input row, followed by the fold of its group up to that row.
//!
//! ```text
//! out = replay(rows_after(g)) - replay(rows_before(g))     for each changed group g, from its first changed row on
//! ```
//!
//! A replay starts from a saved state, so that it need not go back to the group's first row. [`merge`] takes any
//! change, and [`append`] only new rows at the end, for which it needs far less state.

mod append;
mod merge;
mod replay;

use ripple_planner::circuit::{Accumulate, Circuit, Index, NodeId};
use ripple_storage::{
    Env, Part,
    index::{Sorter, ZSet},
};

use self::{append::Arrivals, merge::Merger, replay::ReplayContext};
use super::{Arranged, CircuitStep, Sink};
use crate::Result;

/// Sends the change of the accumulation at `id` to `sink`.
pub fn step(step: &CircuitStep, id: NodeId, accumulate: &Accumulate, sink: &Sink) -> Result<()> {
    let env = step.env;
    let rows = &accumulate.rows;
    let arrivals = accumulate.appends.then(|| Arrivals::new(step.circuit, rows)).transpose()?;
    let Arranged { layout, before, change } = match &arrivals {
        Some(arrivals) => arrivals.arrange(step, id)?,
        None => step.arrange(&rows.index())?,
    };

    let saved = step.state.before(&Index::Checkpoints(id))?;
    for index in [&before, &saved] {
        index.prefetch(&change, |entry| layout.prefix(entry, rows.partition.len()))?;
    }
    let ranges =
        change.split_for_lookups(env.threads(), &before, |entry| layout.prefix(entry, rows.partition.len()))?;
    let context =
        ReplayContext { accumulate, layout, output: &step.circuit.nodes[id].schema, saved: Sorter::new(env), sink };
    env.parallel(ranges, |range| match &arrivals {
        Some(arrivals) => arrivals.extend(&context, &change, &saved, range),
        None if before.is_empty() => Merger::new(&context)?.build(&change, range),
        None => Merger::new(&context)?.update(&before, &change, &saved, range),
    })?;
    step.state.record(&Index::Checkpoints(id), context.saved.finish()?);
    Ok(())
}

/// Builds the contents of [`Index::Arrivals`]. `appended` has the table's rows as the accumulation's input, each with
/// its stamp.
pub fn arrivals(env: &Env, circuit: &Circuit, accumulate: &Accumulate, appended: Vec<Part>) -> Result<ZSet> {
    Arrivals::new(circuit, &accumulate.rows)?.history(env, appended)
}
