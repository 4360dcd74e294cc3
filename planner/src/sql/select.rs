//! One `SELECT`: binds its clauses, and builds their plan nodes in the order that SQL evaluates them.

use datafusion::logical_expr::{Expr, Operator, SortExpr};
use sqlparser::ast::{BinaryOperator, Distinct, Expr as Sql, OrderBy, OrderByOptions, Select};

use super::{
    Binder, Clause, Context, Named, Relation, chain::chain, order::sort_key, over::Over, unnest::with_unnests,
    unsupported,
};
use crate::{
    Result,
    dialect::{Value, compare::compare, logic::connect},
    logical::columns_read,
};

/// Everything in a `SELECT` that is evaluated after its grouping.
struct AfterGrouping {
    outputs: Vec<Named>,
    having: Option<Value>,
    qualify: Option<Value>,
    order: Vec<SortExpr>,
    /// The keys of `DISTINCT ON`.
    distinct_on: Option<Vec<Expr>>,
}

impl AfterGrouping {
    /// Every expression in these clauses.
    fn exprs(&mut self) -> impl Iterator<Item = &mut Expr> {
        let values =
            self.outputs.iter_mut().map(|output| &mut output.value).chain(&mut self.having).chain(&mut self.qualify);
        (values.map(|value| &mut value.expr))
            .chain(self.order.iter_mut().map(|key| &mut key.expr))
            .chain(self.distinct_on.iter_mut().flatten())
    }

    /// Whether every sort key is one of the outputs.
    fn sorts_by_outputs(&self) -> bool {
        let keys: Vec<_> =
            self.outputs.iter().map(|output| sort_key(output.value.clone(), OrderByOptions::default()).expr).collect();
        self.order.iter().all(|key| keys.contains(&key.expr))
    }
}

impl Binder<'_> {
    /// Binds a `SELECT` together with the `ORDER BY` that follows it.
    pub(super) fn select(&mut self, select: &Select, order_by: Option<&OrderBy>) -> Result<Relation> {
        if select.into.is_some() {
            return Err(unsupported("INTO"));
        }
        let input = self.from(&select.from)?;
        let mut cx = Context::new(&input, Clause::Select);
        cx.named_windows = &select.named_window;
        let outputs = self.select_list(&select.projection, &mut cx)?;
        let mut rows = match self.clause(select.selection.as_ref(), Clause::Row("WHERE"), &mut cx)? {
            Some(condition) => input.clone().filter(condition)?,
            None => input.clone(),
        };
        let sets = cx.within(Clause::Row("GROUP BY"), |cx| self.group_by(&select.group_by, &outputs, cx))?;
        let mut results = self.results(select, order_by, outputs, &mut cx)?;

        if sets.is_some() || results.having.is_some() || cx.aggregates.len() + cx.groupings.len() > 0 {
            // An `unnest` whose items are group keys must run before the grouping.
            let keys: Vec<_> = cx.group_keys.iter().flat_map(|key| columns_read(&key.expr)).collect();
            if cx.unnests.iter().any(|(_, item)| keys.contains(&item)) {
                rows.plan = with_unnests(rows.plan, std::mem::take(&mut cx.unnests))?;
            }
            let grouped = self.group(rows.plan, &sets.unwrap_or_else(|| vec![vec![]]), &cx)?;
            let calls = cx
                .windows
                .iter_mut()
                .map(|call| &mut call.expr)
                .chain(cx.unnests.iter_mut().map(|call| &mut call.0.list));
            results.exprs().chain(calls).try_for_each(|expr| grouped.rebase(expr))?;
            rows = grouped.rows;
        }
        rows = results.having.take().into_iter().try_fold(rows, Relation::filter)?;
        rows = rows.with_windows(cx.windows)?;
        rows = results.qualify.take().into_iter().try_fold(rows, Relation::filter)?;
        if !cx.unnests.is_empty() {
            rows = Relation::of(with_unnests(rows.plan, cx.unnests)?);
        }
        self.finish(rows, results, select.distinct == Some(Distinct::Distinct))
    }

    /// Binds `HAVING`, `QUALIFY`, `ORDER BY` and `DISTINCT ON`.
    fn results(
        &mut self,
        select: &Select,
        order_by: Option<&OrderBy>,
        outputs: Vec<Named>,
        cx: &mut Context,
    ) -> Result<AfterGrouping> {
        let having = self.clause(select.having.as_ref(), Clause::Having, cx)?;
        let qualify = self.clause(select.qualify.as_ref(), Clause::Select, cx)?;
        let order = order_by.map_or(Ok(vec![]), |order_by| self.order_by(order_by, &outputs, cx))?;
        let distinct_on = match &select.distinct {
            Some(Distinct::On(keys)) => {
                let key = |sql| Ok(self.output_or_expr(sql, &outputs, cx)?.comparable().expr);
                Some(keys.iter().map(key).collect::<Result<_>>()?)
            }
            _ => None,
        };
        Ok(AfterGrouping { outputs, having, qualify, order, distinct_on })
    }

    /// Applies `DISTINCT` or `DISTINCT ON`, and projects the outputs.
    fn finish(&mut self, mut rows: Relation, mut results: AfterGrouping, distinct: bool) -> Result<Relation> {
        results.outputs.iter_mut().for_each(|output| *output = Named::new(&output.name, output.value.clone()));
        if distinct && results.sorts_by_outputs() {
            return self
                .distinct(Relation { order: results.order, ..Relation::new(rows.plan, results.outputs) }, vec![]);
        }
        if distinct {
            results.distinct_on =
                Some(results.outputs.iter().map(|output| output.value.clone().comparable().expr).collect());
            results.outputs.iter_mut().for_each(|output| output.value = output.value.clone().canonical());
        }
        if let Some(keys) = results.distinct_on {
            let mut cx = Context::new(&rows, Clause::Select);
            let number = self.row_number(&Over::in_order(keys, results.order.clone()), &mut cx)?;
            let windows = cx.windows;
            rows = rows.with_windows(windows)?.filter(compare(number, Operator::Eq, Value::literal(1))?)?;
        }
        let order = if results.order.is_empty() { rows.order } else { results.order };
        self.project(rows.plan, results.outputs, order)
    }

    /// Binds the condition of an optional `clause`.
    fn clause(&mut self, sql: Option<&Sql>, clause: Clause, cx: &mut Context) -> Result<Option<Value>> {
        sql.map(|sql| cx.within(clause, |cx| self.condition(sql, cx))).transpose()
    }

    /// Binds a condition that only filters rows. It may give false where SQL gives NULL, since both drop the row.
    pub fn condition(&mut self, sql: &Sql, cx: &mut Context) -> Result<Value> {
        let term = |term: &Sql| {
            let value = match term {
                Sql::InSubquery { expr, subquery, negated: false } => {
                    self.any_row(expr, Operator::Eq, subquery, false, cx)
                }
                _ => self.values_of(term, cx).and_then(|values| connect(Operator::And, values)),
            };
            value.map_err(|error| self.with_position(error, term))
        };
        connect(Operator::And, chain(sql, &BinaryOperator::And).into_iter().map(term).collect::<Result<_>>()?)
    }
}
