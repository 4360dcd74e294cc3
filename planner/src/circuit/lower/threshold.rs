//! Lowers a comparison with a limit that may move, wherever the comparison stands: under an `OR`, or in a `CASE`.
//!
//! A plain join would pair every row with the new limit. Here the comparison becomes a column, through a union of range
//! joins that give none of the limit's columns. So a move reads only the rows between the old and the new value:
//!
//! ```text
//! (rows that pass, true) + (rows that pass the opposite, false) + (rows where it is NULL, NULL)
//! ```

use datafusion::{
    common::ScalarValue,
    logical_expr::{BinaryExpr, Expr, binary_expr, lit},
};

use super::graph::{Graph, NodeRef};
use crate::{
    Result,
    circuit::algebra::{
        Col, ColSet, JoinKind, KeyPair, columns_of,
        ranges::{Interval, Range, Side, Sides},
    },
    dialect::{
        can_fail,
        ordinal::{OPEN_END, OPEN_START, constant_ordinal},
    },
};

/// A comparison between a value of the rows and a limit, as ordinals.
pub(super) struct Threshold {
    point: Expr,
    /// The points for which it is true.
    passing: Interval,
    /// The points for which it is false.
    failing: Interval,
}

impl Threshold {
    /// `test` as a threshold, if it is one. The rows are the left of `sides`, and the limits are the right.
    pub fn of(test: &Expr, sides: Sides) -> Result<Option<Self>> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = test else { return Ok(None) };
        let Some(opposite) = op.negate() else { return Ok(None) };
        let range = |test: Expr| -> Result<_> {
            Ok(match sides.range(&[test], false, Side::Left)? {
                Some(Range::Contains { point_side: Side::Left, point, interval, is_closed: false, replaces }) => {
                    (!replaces.is_empty()).then_some((point, interval))
                }
                _ => None,
            })
        };
        let ranges = range(test.clone())?.zip(range(binary_expr(*left.clone(), opposite, *right.clone()))?);
        // The point is computed for every row, even where a condition guards the test.
        let ranges = ranges.filter(|((point, _), (same, _))| point == same && !can_fail(point));
        Ok(ranges.map(|((point, passing), (_, failing))| Self { point, passing, failing }))
    }

    /// The columns of the rows that it reads.
    pub fn row_columns(&self) -> ColSet {
        columns_of([&self.point])
    }
}

/// The rows that hold the limits.
pub(super) struct Limits {
    pub rows: NodeRef,
    /// The keys by which a row finds its limits.
    pub keys: Vec<KeyPair>,
    pub partners: Partners,
    pub may_be_null: bool,
}

/// How many limits a row is joined to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Partners {
    /// Exactly one.
    One,
    /// One, or none, which counts as a NULL limit.
    OneOrNull,
    /// Any number. The row is repeated for each.
    Many,
}

impl Graph {
    /// The `kept` columns of the rows that pass `threshold`.
    pub(super) fn passing(
        &mut self,
        rows: &NodeRef,
        limits: &Limits,
        threshold: &Threshold,
        kept: &ColSet,
    ) -> Result<NodeRef> {
        let Threshold { point, passing, .. } = threshold;
        self.points_in_intervals([rows, &limits.rows], &limits.keys, Side::Left, point.clone(), passing.clone(), kept)
    }

    /// The `kept` columns of all rows, and the new column `result` with the result of `threshold`.
    pub(super) fn with_result(
        &mut self,
        rows: &NodeRef,
        limits: &Limits,
        threshold: &Threshold,
        kept: &ColSet,
        result: Col,
    ) -> Result<NodeRef> {
        let Threshold { point, passing, failing } = threshold;
        let within = |graph: &mut Self, limit_rows: &NodeRef, interval: Interval| {
            graph.points_in_intervals([rows, limit_rows], &limits.keys, Side::Left, point.clone(), interval, kept)
        };
        let mut parts = vec![
            (within(self, &limits.rows, passing.clone())?, Some(true)),
            (within(self, &limits.rows, failing.clone())?, Some(false)),
        ];
        if limits.may_be_null {
            // A range join with no ends shares its index with the two above.
            let is_null = passing.start.clone().is_null().or(passing.end.clone().is_null());
            let null_limits = self.filter(limits.rows.clone(), vec![is_null])?;
            let everything =
                Interval { start: constant_ordinal(OPEN_START).expr, end: constant_ordinal(OPEN_END).expr };
            parts.push((within(self, &null_limits, everything)?, None));
        }
        let no_columns = ColSet::new();
        let mut null_points = self.filter(rows.clone(), vec![point.clone().is_null()])?;
        if limits.partners == Partners::Many {
            null_points =
                self.on_keys((&null_points, kept), (&limits.rows, &no_columns), JoinKind::Inner, &limits.keys)?;
        }
        parts.push((null_points, None));
        if limits.partners == Partners::OneOrNull {
            let points = self.filter(rows.clone(), vec![point.clone().is_not_null()])?;
            parts.push((
                self.on_keys((&points, kept), (&limits.rows, &no_columns), JoinKind::Anti, &limits.keys)?,
                None,
            ));
        }

        let columns = rows.among(kept);
        let with_constant = |(part, result): (NodeRef, Option<bool>)| {
            (part, columns.iter().map(|column| column.expr()).chain([lit(ScalarValue::Boolean(result))]).collect())
        };
        let parts = parts.into_iter().map(with_constant).collect();
        self.union(parts, [columns, vec![result]].concat())
    }
}
