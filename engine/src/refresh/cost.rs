//! Compares the cost of following a change with that of a rebuild, for sources that have no `p` of their own.
//!
//! A change that is large beside all sources together is not tried. Any other is, and is given up once its operators have
//! given more rows than those of a rebuild would. So no run costs much more than twice the better way.

use ripple_planner::circuit::{Circuit, Index, Operator};
use ripple_storage::{Changes, manifest::BuildWork};

use crate::{
    OperatorWork,
    operator::{State, Work},
    source::Source,
};

/// The share of a source's rows from which a rebuild is usually cheaper.
pub const DEFAULT_P: f64 = 0.3;
/// Even so, a change to less than this share of all sources' rows is tried. It may be that of one small table.
const TRIED_SHARE: f64 = 0.1;
/// Work of fewer rows than this takes too little time to be worth giving up.
const MIN_BUDGET: u64 = 200_000;

/// How many rows of `source` changed. An update counts once, also in a table with no pk.
pub fn changed_rows(source: &Source, change: Option<&Changes>) -> u64 {
    let Some(tally) = change.map(Changes::tally) else { return 0 };
    if source.view.table().pk.is_empty() { tally.added.max(tally.removed) } else { tally.touched }
}

/// Whether `changed` rows, among all of the `sources`, are too many to try.
pub fn is_large_change(changed: u64, sources: &[&Source]) -> bool {
    changed as f64 > TRIED_SHARE * source_rows(sources) as f64
}

pub fn source_rows(sources: &[&Source]) -> u64 {
    sources.iter().map(|source| source.size()).sum()
}

/// The rows that the operators would give in a rebuild now, judging by the `last` one.
pub fn rebuild_rows(last: BuildWork, sources: &[&Source]) -> u64 {
    let growth = source_rows(sources) as f64 / last.source_rows.max(1) as f64;
    ((last.operator_rows as f64 * growth) as u64).max(MIN_BUDGET)
}

/// What the operators did in one attempt to refresh an output.
#[derive(Debug, Default)]
pub struct Effort {
    pub most_read: Option<OperatorWork>,
    pub most_rows: Option<OperatorWork>,
    /// The rows that all operators gave, if a circuit ran.
    pub rows: Option<u64>,
    pub was_given_up: bool,
}

/// The effort of a step of `circuit`.
pub fn effort(circuit: &Circuit, state: &State, work: &Work) -> Effort {
    let recursion_of = |id: usize| {
        let contains = |operator: &Operator| matches!(operator, Operator::Recursion(spec) if spec.looped.contains(&id));
        circuit.nodes.iter().position(|node| contains(&node.operator))
    };
    let bytes_read = |id: usize| -> u64 {
        let stored = |index| match recursion_of(id) {
            Some(recursion) => Index::InRecursion(recursion, Box::new(index)),
            None => index,
        };
        circuit.indexes(id).into_iter().map(|index| state.bytes_read(&stored(index))).sum()
    };
    let busiest = |measure: &dyn Fn(usize) -> u64| {
        // Among equals the first is named, since the later ones only pass its rows on.
        let id = (0..circuit.nodes.len()).rev().max_by_key(|id| measure(*id)).filter(|id| measure(*id) > 0)?;
        Some(OperatorWork {
            id,
            label: circuit.nodes[id].label.clone(),
            rows: work.rows_of(id),
            bytes_read: bytes_read(id),
        })
    };
    Effort {
        most_read: busiest(&bytes_read),
        most_rows: busiest(&|id| work.rows_of(id)),
        rows: Some(work.total()),
        was_given_up: work.is_over_budget(),
    }
}
