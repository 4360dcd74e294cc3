//! How the input of a stateful operator may be split between machines.

use ripple_planner::circuit::{
    Accumulate, Aggregate, Circuit, IndexColumn, NodeId, Operator, Recompute, RowIndex, TopK, Window,
};
use ripple_storage::row::Layout;

use super::{group_keys, layout_of};
use crate::Result;

/// How one input of an operator is split. The operator never combines rows with different keys. So a first build can be
/// split by key, and the outputs and states of the parts add up to those of the whole.
#[derive(Debug, Clone)]
pub struct Route {
    /// The input's node, and the key that its rows are split by.
    pub rows: RowIndex,
    /// The operator, if it takes a [`Digest`](super::Digest) in place of the rows.
    pub digested_for: Option<Aggregate>,
}

impl Route {
    /// The layout that finds the key of each entry that takes this route.
    pub fn layout(&self, circuit: &Circuit) -> Result<Layout> {
        match &self.digested_for {
            Some(aggregate) => group_keys(circuit, aggregate),
            None => layout_of(circuit, &self.rows),
        }
    }
}

/// A route for each input of `operator`, if it has state.
pub fn routes(operator: &Operator) -> Vec<Route> {
    let by = |node: NodeId, columns: &[usize], digested_for: Option<Aggregate>| {
        let key = columns.iter().copied().map(IndexColumn::ascending).collect();
        vec![Route { rows: RowIndex { node, key }, digested_for }]
    };
    match operator {
        Operator::Join(spec) => spec.indexes().map(|rows| Route { rows, digested_for: None }).into(),
        Operator::RangeJoin(spec) => {
            let equal = spec.equal_columns();
            [by(spec.points, &spec.point_key[..equal], None), by(spec.intervals, &spec.interval_key[..equal], None)].concat()
        }
        Operator::Aggregate(spec) => by(spec.input, &spec.by, Some(spec.clone())),
        Operator::Accumulate(Accumulate { rows, .. })
        | Operator::Window(Window { rows, .. })
        | Operator::Recompute(Recompute { rows, .. })
        | Operator::TopK(TopK { rows, .. }) => by(rows.input, &rows.partition, None),
        Operator::Source { .. }
        | Operator::Values(_)
        // A circuit with one of these three never goes to a cluster.
        | Operator::Clock
        | Operator::Recursion(_)
        | Operator::WorkingRows { .. }
        | Operator::Filter { .. }
        | Operator::Project { .. }
        | Operator::Union { .. }
        | Operator::Unnest(_) => Vec::new(),
    }
}
