//! The operator for `WITH RECURSIVE`.

use datafusion::error::DataFusionError;

use super::{Node, NodeId, Operator};
use crate::recipe::How;

/// Outputs the rows of `base`, and then applies `body` to each round's new rows until it derives no more.
#[derive(Debug, Clone)]
pub struct Recursion {
    /// The rows to start from.
    pub base: NodeId,
    /// The node that derives the next round's rows.
    pub body: NodeId,
    /// The nodes that depend on the last round's rows, in order. The first is the [`Operator::WorkingRows`] that
    /// outputs those rows.
    pub looped: Vec<NodeId>,
    /// The other nodes that the `looped` nodes read. They stay the same from round to round.
    pub invariants: Vec<NodeId>,
    /// Whether each row is output once, as by `UNION`, or once for each derivation, as by `UNION ALL`.
    pub is_distinct: bool,
    /// The round after which it fails.
    pub max_rounds: u64,
}

/// The round after which a recursion counts as endless. `can_drop_rows` says that its recursive part has a filter or a join.
///
/// A `LIMIT` takes the first rows of the whole result, so it cannot end a recursion as it does in some databases. A
/// recursion that keeps every row was probably written for those, so it fails sooner.
pub(crate) fn max_rounds(can_drop_rows: bool) -> u64 {
    if can_drop_rows { 2_000_000 } else { 20_000 }
}

/// The error for a recursion that is still going after `rounds`.
pub fn endless_recursion(rounds: u64) -> DataFusionError {
    DataFusionError::External(Box::new(crate::Error::Limit(format!(
        "a recursive query has not ended after {rounds} rounds; end it with a WHERE in its recursive part, \
         or with UNION if its data has cycles. A LIMIT does not end it"
    ))))
}

/// The nodes that depend on `working`, and the others that they read. `None` unless each derived row comes from exactly
/// one row of the last round, and more input can only add rows. Maintenance relies on both.
pub(super) fn loop_of(nodes: &[Node], working: NodeId, body: NodeId) -> Option<(Vec<NodeId>, Vec<NodeId>)> {
    let mut looped = vec![working];
    let mut invariants = Vec::new();
    for (id, node) in nodes.iter().enumerate().take(body + 1).skip(working + 1) {
        let (inner, outer): (Vec<_>, Vec<_>) = node.operator.inputs().into_iter().partition(|id| looped.contains(id));
        let is_linear = match &node.operator {
            _ if inner.is_empty() => continue,
            Operator::Filter { .. } | Operator::Project { .. } | Operator::Unnest(_) => true,
            Operator::Union { .. } => outer.is_empty(),
            Operator::Join(join) if join.how == How::Semi => outer == [join.right],
            Operator::Join(join) => join.how == How::Inner && outer.len() == 1,
            Operator::RangeJoin(_) => outer.len() == 1,
            _ => false,
        };
        if !is_linear {
            return None;
        }
        looped.push(id);
        invariants.extend(outer);
    }
    invariants.sort_unstable();
    invariants.dedup();
    looped.contains(&body).then_some((looped, invariants))
}
