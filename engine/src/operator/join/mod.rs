//! Joins on equal keys. The state is each side's rows, indexed by key, unless they can be [found elsewhere](lookup).
//!
//! For a left row `l` and a right row `r` of one key, the change to their pair is
//!
//! ```text
//! after(l) * after(r) - before(l) * before(r)
//! ```
//!
//! That is `Δleft ⋈ right_before + left_after ⋈ Δright` with its terms already added up, so a new row is never paired
//! with an old one in a pair that would then be retracted. A row that is kept for having no match (in an outer or anti
//! join) or for having one (in a semi join) changes by
//!
//! ```text
//! after(row) * [it is kept afterwards] - before(row) * [it was kept]
//! ```

mod hash;
mod key_table;
mod lookup;
mod merge;
mod output;
mod partners;
mod probe;

use arrow::datatypes::SchemaRef;
use ripple_planner::{
    circuit::{Equality, Join, NodeId, RowIndex},
    recipe::How,
};
use ripple_storage::{
    ZBatch,
    row::{Entries, Layout},
};

use self::lookup::StartIndexes;
pub use self::lookup::take_over_indexes;
use super::{Arranged, BatchObserver, CircuitStep, Sink, layout_of};
use crate::Result;

/// An index into the arrays that hold something for each side.
const LEFT: usize = 0;
const RIGHT: usize = 1;
/// The states of this many groups no longer fit in the processor's cache.
const MANY_GROUPS: u64 = 1 << 14;

/// Which rows a join outputs.
struct OutputRules<'a> {
    spec: &'a Join,
    schema: &'a SchemaRef,
    /// Whether the join outputs the pairs that match.
    pairs: bool,
    /// For each side: `Some(true)` outputs a row without a partner while it has a match, and `Some(false)` while it has
    /// none.
    kept_if_matched: [Option<bool>; 2],
}

impl<'a> OutputRules<'a> {
    fn new(spec: &'a Join, schema: &'a SchemaRef) -> Self {
        let (pairs, kept_if_matched) = match spec.how {
            How::Left => (true, [Some(false), None]),
            How::Right => (true, [None, Some(false)]),
            How::Full => (true, [Some(false), Some(false)]),
            How::Semi => (false, [Some(true), None]),
            How::Anti => (false, [Some(false), None]),
            _ => (true, [None, None]),
        };
        Self { spec, schema, pairs, kept_if_matched }
    }

    /// Whether `key` can match at all. It cannot if a column that is compared with `=` is NULL.
    fn can_match(&self, layout: &Layout, key: &[u8]) -> bool {
        let mut columns = self.spec.keys.iter().enumerate();
        !columns.any(|(field, column)| column.equality == Equality::Equal && layout.is_null(key, field))
    }
}

/// Sends the change of the join at `node` to `sink`. A first build uses a hash join if the smaller side fits in memory.
/// An update first lets a [probe] take the keys that it can.
pub fn step(step: &CircuitStep, node: NodeId, spec: &Join, sink: &Sink) -> Result<()> {
    let rules = OutputRules::new(spec, &step.circuit.nodes[node].schema);
    let indexes = spec.indexes();
    let arrange = |side: usize| arrange_side(step, node, side, &indexes[side], &|_, _| Ok(()));
    if step.is_first {
        let small = if step.size(spec.left) < step.size(spec.right) { LEFT } else { RIGHT };
        let built = arrange(small)?;
        let streamed = &indexes[1 - small];
        if !step.is_arranged(streamed)
            && let Some(table) = hash::HashTable::build(step.env, &rules, small, &built)?
        {
            let layout = layout_of(step.circuit, streamed)?;
            let probe = |batch: &ZBatch, entries: Option<&Entries>| table.probe(&layout, batch, entries, sink);
            if !step.is_stored(streamed) {
                let starts = StartIndexes::new(step, node, 1 - small, streamed)?;
                step.push(streamed.node, &|batch| starts.push(&batch).and_then(|()| probe(&batch, None)))?;
                starts.record(step)?;
            } else if built.change.entries() >= MANY_GROUPS && step.circuit.is_grouped_by_key(node) {
                // Sorted, each key's rows come together, which saves an aggregate of many groups its cache misses.
                arrange(1 - small)?.push_change(step.env, &|batch| probe(&batch, None))?;
            } else {
                arrange_side(step, node, 1 - small, streamed, &probe)?;
            }
            return table.finish(layout.schema(), sink);
        }
    }
    let mut inputs = match probe::probing_side(step, &rules, &indexes) {
        None => [arrange(LEFT)?, arrange(RIGHT)?],
        Some(side) => {
            let other = arrange(1 - side)?;
            let rest = probe::join(step, node, &rules, side, &other, sink)?;
            if side == LEFT { [rest, other] } else { [other, rest] }
        }
    };
    for side in [LEFT, RIGHT].into_iter().filter(|side| !step.is_stored(&indexes[*side])) {
        let mut changes = inputs[1 - side].change.clone();
        // This side's own change may give a row of the other side its first partner, or take its last.
        if rules.kept_if_matched[1 - side].is_some() {
            changes = changes.plus(&inputs[side].change);
        }
        inputs[side].before = lookup::partners_before(step, &rules, &indexes[side], &changes)?;
    }
    merge::join(step, &rules, inputs.each_ref(), sink)
}

/// Arranges `rows`, which are one `side` of the join at `node`, and fills the other indexes on them in the same pass.
fn arrange_side(
    step: &CircuitStep,
    node: NodeId,
    side: usize,
    rows: &RowIndex,
    watch: &BatchObserver,
) -> Result<Arranged> {
    let starts = StartIndexes::new(step, node, side, rows)?;
    let was_arranged = step.is_arranged(rows);
    let arranged =
        step.arrange_watching(rows, &|batch, entries| starts.push(batch).and_then(|()| watch(batch, entries)))?;
    if was_arranged {
        starts.push_arranged(step, &arranged)?;
    }
    starts.record(step)?;
    Ok(arranged)
}
