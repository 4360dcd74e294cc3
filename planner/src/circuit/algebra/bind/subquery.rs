//! Turns each kind of subquery expression into joins.

use std::{ops::Not, rc::Rc};

use arrow::datatypes::DataType;
use datafusion::{
    common::{ScalarValue, tree_node::TreeNode},
    logical_expr::{Expr, Operator, Subquery, binary_expr, expr::SetQuantifier, lit, when},
};

use super::{Binder, BoundRel};
use crate::{
    Error, Result,
    circuit::algebra::{
        Col, JoinKind, Rel, columns_of, decorrelate::OuterRows, only_row::only_row, renamed, scalar::not_distinct,
    },
    logical::subquery_of,
    metric::AggFunction,
};

/// The maximum size of a rewritten plan. A subquery's rewrite can read its own rows, or the outer ones, several times,
/// and nested subqueries multiply this.
const MAX_NODES: usize = 10_000;

/// Fails if there are more than [`MAX_NODES`] nodes.
pub(super) fn check_size<'a>(mut nodes: impl Iterator<Item = &'a Rel>) -> Result<()> {
    match nodes.nth(MAX_NODES) {
        None => Ok(()),
        Some(_) => Err(Error::Limit(format!(
            "the subqueries of this query expand to over {MAX_NODES} steps; write some of them to tables of their own"
        ))),
    }
}

fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(subquery_of(expr).is_some())).unwrap_or(true)
}

/// `EXISTS`, or a comparison with `ANY` row, or the negation of either. `IN` and `ALL` are such comparisons.
struct SubqueryTest<'a> {
    subquery: &'a Subquery,
    comparison: Option<(&'a Expr, Operator)>,
    negated: bool,
}

impl<'a> SubqueryTest<'a> {
    fn of(expr: &'a Expr) -> Option<Self> {
        let (subquery, comparison, negated) = match expr {
            Expr::Exists(exists) => (&exists.subquery, None, exists.negated),
            Expr::InSubquery(test) => (&test.subquery, Some((&*test.expr, Operator::Eq)), test.negated),
            Expr::SetComparison(test) => match test.quantifier {
                SetQuantifier::Any => (&test.subquery, Some((&*test.expr, test.op)), false),
                SetQuantifier::All => (&test.subquery, Some((&*test.expr, test.op.negate()?)), true),
            },
            Expr::Not(inner) => return Self::of(inner).map(|test| Self { negated: !test.negated, ..test }),
            _ => return None,
        };
        Some(Self { subquery, comparison, negated })
    }
}

/// The rows of a subquery, and the conditions under which one of them matches an outer row.
type Probe = (Rel, Vec<Expr>);

impl<'a> Binder<'a> {
    /// Keeps the rows for which every condition is true.
    pub(super) fn restrict(&mut self, rows: &mut OuterRows, conditions: Vec<&'a Expr>) -> Result<()> {
        let (with_subquery, plain): (Vec<_>, Vec<_>) = conditions.into_iter().partition(|expr| has_subquery(expr));
        let plain = plain.into_iter().map(|condition| self.expr(rows, condition)).collect::<Result<_>>()?;
        rows.rel = rows.rel.take().filter(plain);
        for condition in with_subquery {
            let Some(test) = SubqueryTest::of(condition) else {
                let predicate = self.expr(rows, condition)?;
                rows.rel = rows.rel.take().filter(vec![predicate]);
                continue;
            };
            // A filter drops NULL as it drops false, so only a negated test must tell them apart.
            let (found, unknown) = self.probes(rows, &test, test.negated)?;
            let kind = if test.negated { JoinKind::Anti } else { JoinKind::Semi };
            for (rel, on) in [found].into_iter().chain(unknown) {
                self.attach_test(rows, rel, kind, on)?;
            }
        }
        Ok(())
    }

    /// Joins a subquery to `rows`, unless it is joined already, and returns the expression for its value.
    pub(super) fn subquery(&mut self, rows: &mut OuterRows, expr: &'a Expr) -> Result<Expr> {
        if let Some((_, value)) = rows.joined.iter().find(|(known, _)| known == expr) {
            return Ok(value.clone());
        }
        let value = self.join_subquery(rows, expr)?;
        rows.joined.push((expr.clone(), value.clone()));
        Ok(value)
    }

    fn join_subquery(&mut self, rows: &mut OuterRows, expr: &'a Expr) -> Result<Expr> {
        if let Expr::ScalarSubquery(subquery) = expr {
            return self.scalar(rows, subquery);
        }
        let test = SubqueryTest::of(expr).ok_or_else(|| Error::Invalid(format!("`{expr}` is not a comparison")))?;
        let (found, unknown) = self.probes(rows, &test, true)?;
        let mut mark = |(rel, on): Probe| {
            let mark = self.columns.add("found", DataType::Boolean);
            self.attach_test(rows, rel, JoinKind::Mark(mark), on).map(|()| mark.expr())
        };
        let mut value = mark(found)?;
        if let Some(unknown) = unknown {
            value = value.or(when(mark(unknown)?, lit(ScalarValue::Boolean(None))).otherwise(lit(false))?);
        }
        Ok(if test.negated { value.not() } else { value })
    }

    /// The rows that make a test true and, if asked for, those that make it NULL when none makes it true.
    ///
    /// `x = ANY (S)` is NULL when S holds a NULL, or when x is NULL and S holds anything. That is one equi-join: each
    /// row of S has the key `true`, each NULL in S also has the key `false`, and the outer row's key is `x IS NULL`.
    fn probes(
        &mut self,
        rows: &mut OuterRows,
        test: &SubqueryTest<'a>,
        with_unknown: bool,
    ) -> Result<(Probe, Option<Probe>)> {
        let BoundRel { rel, output, .. } = self.nested(rows, test.subquery)?;
        let (rel, mut on) = rows.uncorrelate(rel, &mut self.columns)?;
        let Some((operand, op)) = test.comparison else { return Ok(((rel, on), None)) };
        let operand = self.expr(rows, operand)?;
        let value = only_column(&output)?;
        let comparison = binary_expr(operand.clone(), op, value.expr());
        if !with_unknown {
            on.push(comparison);
            return Ok(((rel, on), None));
        }

        let linked = Vec::from_iter(&columns_of(&on) & &rel.columns());
        let columns = linked.iter().chain((!linked.contains(&value)).then_some(&value));
        let shared = Rel::Rename { input: Rc::new(rel), columns: columns.map(|&column| (column, column)).collect() };
        let mut offers = vec![];
        for (rel, offer) in [(shared.clone(), true), (shared.clone().filter(vec![value.expr().is_null()]), false)] {
            let offer = self.columns.define("for_null", lit(offer))?;
            let columns = linked.iter().copied().chain([offer.0]).collect();
            offers.push((rel.map(vec![offer]), columns));
        }
        let copies: Vec<_> = linked.iter().map(|&column| (column, self.columns.copy(column))).collect();
        let offer = self.columns.add("for_null", DataType::Boolean);
        let columns = copies.iter().map(|(_, copy)| *copy).chain([offer]).collect();
        let mut unknown_on = renamed(on.clone(), &copies);
        unknown_on.push(not_distinct(operand.is_null(), offer.expr()));
        on.push(comparison);
        Ok(((shared, on), Some((Rel::Union { inputs: offers, columns }, unknown_on))))
    }

    /// Binds the plan of `subquery`, and checks the size of the whole query.
    fn nested(&mut self, rows: &OuterRows, subquery: &'a Subquery) -> Result<BoundRel> {
        let bound = self.plan(&subquery.subquery)?;
        check_size(rows.rel.nodes().chain(bound.rel.nodes()))?;
        Ok(bound)
    }

    /// Joins a scalar subquery to `rows`, and returns its value.
    fn scalar(&mut self, rows: &mut OuterRows, subquery: &'a Subquery) -> Result<Expr> {
        let BoundRel { rel, output, .. } = self.nested(rows, subquery)?;
        let value = only_column(&output)?;
        if rel.is_unique(&rel.free_columns(), &self.columns) {
            rows.join(rel, JoinKind::Left, vec![], &mut self.columns)?;
            return Ok(value.expr());
        }
        // Too many rows are an error only for an outer row that asks for the value, so the check comes after the join.
        let count = self.columns.define("rows", AggFunction::Count.udaf().call(vec![lit(1_i64)]))?;
        // `min` would lose the sign of a zero.
        let least = self.columns.define("value", AggFunction::ArgMinNull.udaf().call(vec![value.expr(), lit(true)]))?;
        let checked = only_row(least.0.expr(), count.0.expr());
        let counted = Rel::Aggregate { input: Box::new(rel), by: vec![], calls: vec![count, least] };
        rows.join(counted, JoinKind::Left, vec![], &mut self.columns)?;
        Ok(checked)
    }
}

fn only_column(output: &[Col]) -> Result<Col> {
    match output {
        [column] => Ok(*column),
        _ => Err(Error::Invalid(format!("this subquery must give one column, not {}", output.len()))),
    }
}
