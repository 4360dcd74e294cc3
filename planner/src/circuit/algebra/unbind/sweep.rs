//! A join on a range as a [`SweepNode`], which sorts both sides together and so never pairs every row with every other.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::{
    common::{DFSchema, ScalarValue},
    logical_expr::{Expr, ExprSchemable, Extension, LogicalPlan, ident, lit, utils::conjunction},
};

use super::{filter, named};
use crate::{
    Result,
    circuit::{
        algebra::{
            Col, ColSet, JoinKind, can_fail, key_pair,
            ranges::{Interval, Range, Side, Sides, ordinal_of},
        },
        sweep::{MATCHED, SWEEP_COLUMNS, SweepNode, SweepOutput, UnpairedRule},
    },
    dialect::{as_key, compare::packed},
    logical::{projection, union},
};

/// The join of two `inputs` as a sweep, with its `needed` columns. `None` if `on` has no range with two ends.
pub(super) fn sweep_join(
    inputs: [&LogicalPlan; 2],
    sides: Sides,
    kind: JoinKind,
    on: &[Expr],
    needed: &ColSet,
) -> Result<Option<LogicalPlan>> {
    let columns = sides.columns;
    // A point becomes an interval that ends before it starts, so that the sweep never keeps it. It sorts after the
    // intervals that start at the same position.
    let (intervals, later_side) = match sides.range(on, false, Side::Left)? {
        Some(Range::Overlap { left, right }) => ([left, right], Side::Right),
        Some(Range::Contains { is_closed: true, point_side, point, interval, .. }) => {
            let point = Interval { end: ordinal_of(&point, -1, None, columns)?, start: point };
            (if point_side == Side::Left { [point, interval] } else { [interval, point] }, point_side)
        }
        _ => return Ok(None),
    };
    // Every condition is tested again on each pair, so a key may be left out, and NULL keys need no special handling.
    let mut keys = [Vec::new(), Vec::new()];
    for key in on.iter().filter_map(|condition| key_pair(condition, sides.left, sides.right)) {
        if key.left.get_type(columns)? == key.right.get_type(columns)? {
            keys[0].push(as_key(key.left, columns)?.sort(true, false));
            keys[1].push(as_key(key.right, columns)?.sort(true, false));
        }
    }
    let own = inputs.map(|input| input.schema().columns().iter().filter_map(Col::named).collect::<Vec<_>>());
    let mut branches = Vec::new();
    for (number, (interval, keys)) in intervals.into_iter().zip(keys).enumerate() {
        let key = if keys.is_empty() { lit(ScalarValue::Binary(Some(Vec::new()))) } else { packed(keys).expr };
        let side = [Side::Left, Side::Right][number];
        let leading = [key, interval.start, lit(side == later_side), interval.end, lit(side == Side::Left)];
        let mut exprs: Vec<_> = leading.into_iter().zip(SWEEP_COLUMNS).map(|(expr, name)| expr.alias(name)).collect();
        for column in own.concat() {
            let null = lit(ScalarValue::try_from(columns.data_type(column))?);
            exprs.push(named(column, if own[number].contains(&column) { column.expr() } else { null }));
        }
        branches.push(projection(inputs[number].clone(), exprs)?);
    }

    let (pairs, alone) = match kind {
        JoinKind::Inner => (true, [UnpairedRule::Never, UnpairedRule::Never]),
        JoinKind::Left => (true, [UnpairedRule::IfUnmatched, UnpairedRule::Never]),
        JoinKind::Full => (true, [UnpairedRule::IfUnmatched, UnpairedRule::IfUnmatched]),
        JoinKind::Anti => (false, [UnpairedRule::IfUnmatched, UnpairedRule::Never]),
        JoinKind::Semi | JoinKind::Mark(_) => (false, [UnpairedRule::Always, UnpairedRule::Never]),
    };
    let field = |column: Col| Field::new(column.name(), columns.data_type(column).clone(), true);
    let fields = own.concat().into_iter().map(field).chain([Field::new(MATCHED, DataType::Boolean, true)]);
    let mut conditions = on.to_vec();
    conditions.sort_by_key(can_fail);
    let node = SweepNode {
        input: Arc::new(union(branches)?),
        condition: conjunction(conditions).unwrap_or(lit(true)),
        output: SweepOutput { left_columns: own[0].len(), pairs, alone },
        schema: Arc::new(DFSchema::from_unqualified_fields(fields.collect(), Default::default())?),
    };
    let swept = LogicalPlan::Extension(Extension { node: Arc::new(node) });
    let swept = filter(swept, Vec::from_iter((kind == JoinKind::Semi).then(|| ident(MATCHED))))?;
    let given = if pairs { own.concat() } else { own[0].clone() };
    let mark = if let JoinKind::Mark(mark) = kind { Some(named(mark, ident(MATCHED))) } else { None };
    projection(swept, given.into_iter().filter(|column| needed.contains(column)).map(Col::expr).chain(mark)).map(Some)
}
