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
    /// The input's node, and the key of its entries. For a join this is the index that it stores.
    pub rows: RowIndex,
    /// How many of the key's first columns the rows are split by.
    pub split_columns: usize,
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
        vec![Route { rows: RowIndex { node, key }, split_columns: columns.len(), digested_for }]
    };
    match operator {
        Operator::Join(spec) => spec.indexes().map(|rows| Route { split_columns: rows.key.len(), rows, digested_for: None }).into(),
        Operator::RangeJoin(spec) => {
            spec.indexes().map(|rows| Route { rows, split_columns: spec.equal_columns(), digested_for: None }).into()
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
