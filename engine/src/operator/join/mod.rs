//! Joins on equal keys. The state is each side's rows, indexed by key.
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
mod merge;
mod output;

use arrow::datatypes::SchemaRef;
use ripple_planner::{
    circuit::{Equality, Join},
    recipe::How,
};
use ripple_storage::row::Layout;

use super::{CircuitStep, Sink, layout_of};
use crate::Result;

/// An index into the arrays that hold something for each side.
const LEFT: usize = 0;
const RIGHT: usize = 1;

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

impl OutputRules<'_> {
    /// Whether `key` can match at all. It cannot if a column that is compared with `=` is NULL.
    fn can_match(&self, layout: &Layout, key: &[u8]) -> bool {
        let mut columns = self.spec.keys.iter().enumerate();
        !columns.any(|(field, column)| column.equality == Equality::Equal && layout.is_null(key, field))
    }
}

/// Sends the change of the join to `sink`. A first build uses a hash join if the smaller side fits in memory.
pub fn step(step: &CircuitStep, spec: &Join, schema: &SchemaRef, sink: &Sink) -> Result<()> {
    let (pairs, kept_if_matched) = match spec.how {
        How::Left => (true, [Some(false), None]),
        How::Right => (true, [None, Some(false)]),
        How::Full => (true, [Some(false), Some(false)]),
        How::Semi => (false, [Some(true), None]),
        How::Anti => (false, [Some(false), None]),
        _ => (true, [None, None]),
    };
    let rules = OutputRules { spec, schema, pairs, kept_if_matched };
    let indexes = spec.indexes();
    let arrange = |side: usize| step.arrange(&indexes[side]);
    if step.is_first {
        let small = if step.size(spec.left) < step.size(spec.right) { LEFT } else { RIGHT };
        let built = arrange(small)?;
        let streamed = &indexes[1 - small];
        if !step.is_arranged(streamed)
            && let Some(table) = hash::HashTable::build(step.env, &rules, small, &built)?
        {
            let layout = layout_of(step.circuit, streamed)?;
            step.arrange_watching(streamed, &|batch, entries| table.probe(&layout, batch, entries, sink))?;
            return table.finish(layout.schema(), sink);
        }
    }
    merge::join(step, &rules, [&arrange(LEFT)?, &arrange(RIGHT)?], sink)
}
