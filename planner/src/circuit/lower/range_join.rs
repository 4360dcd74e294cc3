//! Lowers an inner join on a range.

use datafusion::logical_expr::Expr;

use super::graph::{Graph, NewOperator, NodeRef};
use crate::{
    Result,
    circuit::{
        Equality, Operator, RangeJoin,
        algebra::{
            Col, ColSet, KeyPair, columns_of,
            ranges::{Interval, Range, Side, Sides, ordinal_of},
        },
    },
    dialect::{
        Value,
        ordinal::{interval_anchor, interval_class},
        types::WIDEST_DECIMAL,
    },
};

impl Graph {
    /// The pairs of rows that have equal `keys` and satisfy `conditions`, with at least the `needed` columns. `None` if
    /// the conditions contain no range.
    pub(super) fn pairs_in_range(
        &mut self,
        inputs: [&NodeRef; 2],
        keys: &[KeyPair],
        conditions: &[Expr],
        needed: &ColSet,
    ) -> Result<Option<NodeRef>> {
        let [left, right] = inputs.map(NodeRef::columns);
        // A change to a threshold is cheap only if the threshold is the interval side and its columns are not needed.
        // So the side whose columns are needed supplies the points.
        let point_side = if left.is_disjoint(needed) && !right.is_disjoint(needed) { Side::Right } else { Side::Left };
        let sides = Sides { left: &left, right: &right, columns: &self.columns };
        let Some(range) = sides.range(conditions, !keys.is_empty(), point_side)? else { return Ok(None) };
        let mut rest = conditions.to_vec();
        if let Range::Contains { replaces, .. } = &range {
            rest = (0..).zip(rest).filter(|(at, _)| !replaces.contains(at)).map(|(_, condition)| condition).collect();
        }
        let carried = needed | &columns_of(&rest);
        let pairs = match range {
            Range::Contains { point_side, point, interval, .. } => {
                self.points_in_intervals(inputs, keys, point_side, point, interval, &carried)?
            }
            // Of two intervals that overlap, the one that starts later starts inside the other.
            Range::Overlap { left: a, right: b } => {
                let after_start = Interval { start: ordinal_of(&b.start, 1, None, &self.columns)?, end: b.end };
                let parts = [
                    self.points_in_intervals(inputs, keys, Side::Left, a.start.clone(), after_start, &carried)?,
                    self.points_in_intervals(inputs, keys, Side::Right, b.start, a, &carried)?,
                ];
                let columns = parts[0].among(&carried);
                let exprs: Vec<_> = columns.iter().map(|column| column.expr()).collect();
                self.union(parts.map(|part| (part, exprs.clone())).into(), columns)?
            }
        };
        self.filter(pairs, rest).map(Some)
    }

    /// Adds a [`RangeJoin`] of the `point` of `point_side` with the `interval` of the other side.
    pub(super) fn points_in_intervals(
        &mut self,
        inputs: [&NodeRef; 2],
        keys: &[KeyPair],
        point_side: Side,
        point: Expr,
        interval: Interval,
        carried: &ColSet,
    ) -> Result<NodeRef> {
        let mut inputs = inputs;
        let (left_keys, right_keys): (Vec<_>, Vec<_>) =
            keys.iter().map(|key| self.of_one_type(key)).collect::<Result<Vec<_>>>()?.into_iter().unzip();
        let mut key_exprs = [left_keys, right_keys];
        if point_side == Side::Right {
            inputs.reverse();
            key_exprs.reverse();
        }
        let [mut point_key, mut interval_key] = key_exprs;
        let ends = [&interval.start, &interval.end].map(|end| Value::new(end.clone(), WIDEST_DECIMAL));
        let [start, end] = ends;
        let class = interval_class(start.clone(), end.clone())?.expr;
        let label = {
            let describe = |side: usize, expr: &Expr| crate::dialect::describe(&self.local(inputs[side], expr.clone()));
            let limits = [&interval.start, &interval.end].map(|end| end.any_column_refs().then(|| describe(1, end)));
            let [start, end] = limits.map(|limit| limit.unwrap_or("any".to_owned()));
            format!("range join on {} from {start} to {end}", describe(0, &point))
        };
        point_key.push(point);
        interval_key.extend([class, interval_anchor(start, end)?.expr, interval.end]);

        let outputs_intervals = !inputs[1].columns().is_disjoint(carried);
        let (points, point_key) = self.without_null_keys(inputs[0], carried, point_key, keys)?;
        let (intervals, interval_key) = self.without_null_keys(inputs[1], carried, interval_key, keys)?;
        let join = RangeJoin {
            points: points.node,
            intervals: intervals.node,
            point_key: points.positions(&point_key)?,
            interval_key: intervals.positions(&interval_key)?,
            outputs_intervals,
        };
        let passed: &[_] = if outputs_intervals { &[&points, &intervals] } else { &[&points] };
        Ok(self.add_after(passed, NewOperator::new(label, Operator::RangeJoin(join)), vec![]))
    }

    /// Projects one side to the columns that its index stores, and returns it with its key columns. `key` starts with
    /// that side of the `equalities`. Rows that cannot match because of a NULL are removed.
    fn without_null_keys(
        &mut self,
        side: &NodeRef,
        carried: &ColSet,
        key: Vec<Expr>,
        equalities: &[KeyPair],
    ) -> Result<(NodeRef, Vec<Col>)> {
        let (rows, columns) = self.keyed(side, carried, key)?;
        let rejects_null = |at: &usize| equalities.get(*at).is_none_or(|key| key.equality == Equality::Equal);
        let tests = (0..columns.len()).filter(rejects_null).map(|at| columns[at].expr().is_not_null()).collect();
        Ok((self.filter(rows, tests)?, columns))
    }
}
