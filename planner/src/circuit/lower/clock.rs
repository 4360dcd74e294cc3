//! Lowers `now()` and `current_date`.
//!
//! The clock is one more source, with one row. The parts of an expression that depend on it alone are computed from
//! that row, which is then joined to the others. So `day > current_date - 30` is a range join, and reads only the rows
//! that enter or leave the result.

use datafusion::{
    common::tree_node::{Transformed, TreeNode, TreeNodeRecursion},
    logical_expr::{Expr, ExprSchemable, cast},
};

use super::graph::{Graph, NewOperator, NodeRef};
use crate::{
    Error, Result,
    circuit::{
        Operator,
        algebra::{Col, ColSet, JoinKind, columns_of, ranges::fails_only_by_overflow},
    },
    dialect::{can_fail, is_clock, reads_clock, types::timestamp},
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
        let timed: Vec<_> = exprs.into_iter().filter(|expr| reads_clock(expr)).collect();
        if timed.is_empty() {
            return Ok(rows);
        }
        let clock = self.clock_values(timed)?;
        let needed = needed | &clock.columns();
        self.join(rows, clock, JoinKind::Inner, &[], &needed)
    }

    /// Replaces each largest part of `exprs` that reads only the clock by a column, and returns the row that has those.
    fn clock_values<'e>(&mut self, exprs: impl IntoIterator<Item = &'e mut Expr>) -> Result<NodeRef> {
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
        let clock = self.add(NewOperator::new("read the clock".into(), Operator::Clock), vec![now]);
        self.project(&clock, &ColSet::new(), values)
    }
}
