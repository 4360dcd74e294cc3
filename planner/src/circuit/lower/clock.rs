//! Lowers `now()` and `current_date`.
//!
//! The clock is one more source, with one row. The parts of an expression that depend on it alone are computed from
//! that row, which is then joined to the others. So `day > current_date - 30` is a range join, and reads only the rows
//! that enter or leave the result.
//!
//! Such a comparison may also stand inside an expression, as in `CASE WHEN day > current_date - 30`. It then becomes a
//! [threshold](super::threshold).

use arrow::datatypes::DataType;
use datafusion::{
    common::tree_node::{Transformed, TreeNode, TreeNodeRecursion},
    logical_expr::{Expr, ExprSchemable, cast},
};

use super::{
    graph::{Graph, NewOperator, NodeRef},
    threshold::{Limits, Partners, Threshold},
};
use crate::{
    Error, Result,
    circuit::{
        Operator,
        algebra::{
            Col, ColSet, JoinKind, columns_of,
            ranges::{Sides, fails_only_by_overflow},
        },
    },
    dialect::{Kernel, Role, can_fail, is_clock, reads_clock, types::timestamp},
    logical::{for_each_part, operands_of},
};

impl Graph {
    /// The rows that pass `predicates`, which may read the clock.
    pub(super) fn filter_with_clock(&mut self, rows: NodeRef, predicates: &[Expr], needed: &ColSet) -> Result<NodeRef> {
        let mut pending = predicates.to_vec();
        // A predicate that can fail keeps its place, since an earlier one may guard it.
        let first_timed = pending.iter().position(reads_clock).unwrap_or(pending.len());
        let mut early: Vec<_> = pending.drain(..first_timed).collect();
        early.extend(pending.extract_if(.., |predicate| !reads_clock(predicate) && !can_fail(predicate)));
        let mut rows = self.filter(rows, early)?;
        let nested: Vec<_> = pending
            .iter()
            .flat_map(|predicate| comparisons(predicate).filter(move |test| *test != predicate))
            .cloned()
            .collect();
        let carried = needed | &columns_of(&pending);
        rows = self.decide(rows, nested, &mut pending.iter_mut().collect::<Vec<_>>(), &carried)?;
        while let Some(first) = pending.iter().find(|predicate| reads_clock(predicate)) {
            // The two ends of a range go into one join.
            let read = columns_of([first]);
            let mut on: Vec<_> =
                pending.extract_if(.., |other| reads_clock(other) && columns_of([&*other]) == read).collect();
            let clock = self.clock_values(on.iter_mut())?;
            rows = self.join(rows, clock, JoinKind::Inner, &on, &(needed | &columns_of(&pending)))?;
        }
        self.filter(rows, pending)
    }

    /// Makes `exprs` read the clock from new columns, and returns `rows` with those. It keeps the `needed` columns too.
    pub(super) fn with_clock<'e>(
        &mut self,
        rows: NodeRef,
        exprs: impl IntoIterator<Item = &'e mut Expr>,
        needed: &ColSet,
    ) -> Result<NodeRef> {
        let mut timed: Vec<_> = exprs.into_iter().filter(|expr| reads_clock(expr)).collect();
        let tests = timed.iter().flat_map(|expr| comparisons(expr)).cloned().collect();
        let rows = self.decide(rows, tests, &mut timed, needed)?;
        let needed = &(needed | &columns_of(timed.iter().map(|expr| &**expr)));
        timed.retain(|expr| reads_clock(expr));
        if timed.is_empty() {
            return Ok(rows);
        }
        let clock = self.clock_values(timed)?;
        let needed = needed | &clock.columns();
        self.join(rows, clock, JoinKind::Inner, &[], &needed)
    }

    /// Adds to `rows` a column for each of `tests` that is a threshold, and makes `exprs` read that column instead. It keeps
    /// the `needed` columns.
    fn decide(
        &mut self,
        mut rows: NodeRef,
        tests: Vec<Expr>,
        exprs: &mut [&mut Expr],
        needed: &ColSet,
    ) -> Result<NodeRef> {
        let mut kept = needed.clone();
        for test in tests {
            let is_pending = exprs.iter().any(|expr| comparisons(expr).any(|other| *other == test));
            let mut bound = test.clone();
            let values = self.replace_clock([&mut bound])?;
            let clock_columns = values.parts.iter().map(|(column, _)| *column).collect();
            let sides = Sides { left: &rows.columns(), right: &clock_columns, columns: &self.columns };
            let Some(threshold) = Threshold::of(&bound, sides)?.filter(|_| is_pending) else { continue };
            let may_be_null = !values.parts.iter().all(|(_, value)| is_never_null(value));
            let limits =
                Limits { rows: self.clock_row(values)?, keys: Vec::new(), partners: Partners::One, may_be_null };
            let result = self.columns.add("passes", DataType::Boolean);
            rows = self.with_result(&rows, &limits, &threshold, &kept, result)?;
            kept.insert(result);
            for expr in exprs.iter_mut() {
                let replace =
                    |part: Expr| Ok(if part == test { Transformed::yes(result.expr()) } else { Transformed::no(part) });
                **expr = expr.clone().transform_down(replace)?.data;
            }
        }
        Ok(rows)
    }

    /// Replaces each largest part of `exprs` that reads only the clock by a column, and returns the row that has those.
    fn clock_values<'e>(&mut self, exprs: impl IntoIterator<Item = &'e mut Expr>) -> Result<NodeRef> {
        let values = self.replace_clock(exprs)?;
        self.clock_row(values)
    }

    fn clock_row(&mut self, ClockValues { now, parts }: ClockValues) -> Result<NodeRef> {
        let clock = self.add(NewOperator::new("read the clock".into(), Operator::Clock), vec![now]);
        self.project(&clock, &ColSet::new(), parts)
    }

    /// The first half of [`clock_values`](Self::clock_values), which adds no node.
    fn replace_clock<'e>(&mut self, exprs: impl IntoIterator<Item = &'e mut Expr>) -> Result<ClockValues> {
        let now = self.columns.add("now", timestamp(false, true));
        let mut values: Vec<(Col, Expr)> = Vec::new();
        for expr in exprs {
            let replaced = expr.clone().transform_down(|part| {
                // A part that can fail stays in place, since a condition may guard it.
                if part.any_column_refs() || !reads_clock(&part) || !fails_only_by_overflow(&part, &self.columns) {
                    return Ok(Transformed::no(part));
                }
                let value = part.transform_up(|part| match is_clock(&part) {
                    true => Ok(Transformed::yes(cast(now.expr(), part.get_type(&self.columns)?))),
                    false => Ok(Transformed::no(part)),
                })?;
                let data_type = value.data.get_type(&self.columns)?;
                values.push((self.columns.add("clock", data_type), value.data));
                Ok(Transformed::new(values[values.len() - 1].0.expr(), true, TreeNodeRecursion::Jump))
            });
            *expr = replaced.map_err(Error::from)?.data;
        }
        Ok(ClockValues { now, parts: values })
    }
}

/// The columns to compute from the clock, whose own column is `now`.
struct ClockValues {
    now: Col,
    parts: Vec<(Col, Expr)>,
}

/// The comparisons within `expr` that read the clock.
fn comparisons(expr: &Expr) -> impl Iterator<Item = &Expr> {
    let mut found = Vec::new();
    for_each_part(expr, |part| found.extend(matches!(Role::of(part), Role::Comparison(_)).then_some(part)));
    found.into_iter().filter(|test| reads_clock(test))
}

/// Whether `value`, which reads only the clock's column, always has a value.
fn is_never_null(value: &Expr) -> bool {
    let keeps_values = match value {
        Expr::Column(_) => true,
        Expr::Literal(constant, _) => !constant.is_null(),
        Expr::ScalarFunction(call) if Kernel::of(call).is_some_and(Kernel::is_arithmetic) => true,
        _ => Role::of(value).is_strict_cast() || matches!(Role::of(value), Role::FloatKey | Role::IntervalKey),
    };
    keeps_values && operands_of(value).into_iter().all(is_never_null)
}
