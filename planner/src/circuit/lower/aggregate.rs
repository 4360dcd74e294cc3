//! Lowers aggregates.
//!
//! Most keep a state for each group, in one [`Aggregate`] operator. `mode` is the value with the highest count. If some
//! call needs all values of its group, as `list` does, all are [recomputed](Recompute) for each changed group.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::{
    logical_expr::{
        Expr, ExprSchemable, SortExpr, execution_props::ExecutionProps, expr::AggregateFunction, lit,
        physical_planning_context::PhysicalPlanningContext,
    },
    physical_expr::aggregate::LoweredAggregateBuilder,
};

use super::{
    graph::{Graph, NewOperator, NodeRef},
    partitioned::partitioned,
};
use crate::{
    Result,
    circuit::{
        Aggregate, AggregateCall, Aggregation, Functions, Operands, Operator, Recompute,
        algebra::{Col, ColSet, JoinKind, columns_of, row_rank},
    },
    dialect::{Value, aggregates::Ordered, compare::packed, describe},
    metric::AggFunction,
};

impl Graph {
    /// One row for each value of `by`, with the results of `calls`.
    pub(super) fn aggregate(&mut self, rows: &NodeRef, by: &[Col], calls: Vec<(Col, Expr)>) -> Result<NodeRef> {
        let described: Vec<_> = calls.iter().map(|(_, call)| describe(&self.local(rows, call.clone()))).collect();
        let label = match (described.join(", "), self.names(rows, by)?) {
            (_, by) if calls.is_empty() => format!("distinct {by}"),
            (calls, _) if by.is_empty() => format!("aggregate {calls}"),
            (calls, by) => format!("aggregate {calls} by {by}"),
        };
        let mut modes = Vec::new();
        let mut with_state = Vec::new();
        for (column, call) in &calls {
            let Expr::AggregateFunction(call) = call.clone() else {
                return self.whole_groups(rows, by, calls, label);
            };
            match (AggFunction::of_udaf(&call.func), Ordered::of(&call.func)) {
                (Some(function), _) => with_state.push((*column, Aggregation::Metric(function), call)),
                (_, Some(Ordered::Nth(place))) => with_state.push((*column, Aggregation::OrderStatistic(place), call)),
                (_, Some(Ordered::First)) => with_state.push((*column, Aggregation::First, call)),
                (_, Some(Ordered::Last)) => with_state.push((*column, Aggregation::Last, call)),
                (_, Some(Ordered::Mode)) => modes.push((*column, call)),
                _ => return self.whole_groups(rows, by, calls, label),
            }
        }
        let mut groups = self.group_states(rows, by, with_state, label)?;
        for (column, call) in modes {
            let mode = self.mode(rows, by, column, call)?;
            let all = &groups.columns() | &[column].into();
            groups = self.join_on_identical(&groups, &mode, by, JoinKind::Left, &all)?;
        }
        Ok(groups)
    }

    /// Adds the [`Aggregate`] operator for the calls that keep a state for each group.
    fn group_states(
        &mut self,
        rows: &NodeRef,
        by: &[Col],
        mut calls: Vec<(Col, Aggregation, AggregateFunction)>,
        label: String,
    ) -> Result<NodeRef> {
        let mut computed = Vec::new();
        let mut kept: ColSet = by.iter().copied().collect();
        for (_, function, AggregateFunction { params, .. }) in &mut calls {
            let order = std::mem::take(&mut params.order_by);
            self.hoist_operands(&mut params.args, params.filter.as_deref_mut(), &mut computed)?;
            if matches!(function, Aggregation::First | Aggregation::Last) {
                params.order_by = self.keys_up_to(&params.args[0], order, by, &mut computed)?;
            }
            let keys = params.order_by.iter().map(|key| &key.expr);
            kept.extend(columns_of(params.args.iter().chain(params.filter.as_deref()).chain(keys)));
        }
        let rows = if computed.is_empty() { rows.clone() } else { self.project(rows, &kept, computed)? };
        let mut aggregate = Aggregate { input: rows.node, by: rows.positions(by)?, calls: Vec::new() };
        let mut columns = by.to_vec();
        let mut exprs = Vec::new();
        for (column, function, call) in calls {
            // Duplicates do not change a minimum or maximum.
            let distinct = call.params.distinct && function.ranking().is_none();
            let key = |key: &SortExpr| (key.expr.clone(), SortOptions::new(!key.asc, key.nulls_first));
            let (keys, order): (Vec<_>, Vec<_>) = call.params.order_by.iter().map(key).unzip();
            let args = if keys.is_empty() { &call.params.args } else { &keys };
            let operands = self.operands(&rows, args, call.params.filter.as_deref())?;
            aggregate.calls.push(AggregateCall { function, operands: Operands { distinct, order, ..operands } });
            columns.push(column);
            exprs.push(self.local(&rows, Expr::AggregateFunction(call)));
        }
        Ok(self.add(NewOperator::new(label, Operator::Aggregate(aggregate)).with_exprs(exprs), columns))
    }

    /// The keys of `order` that decide which `value` is the first or last of a group, as columns. They end with `value`.
    fn keys_up_to(
        &mut self,
        value: &Expr,
        order: Vec<SortExpr>,
        by: &[Col],
        computed: &mut Vec<(Col, Expr)>,
    ) -> Result<Vec<SortExpr>> {
        let mut keys = Vec::new();
        for key in order {
            let column = self.hoist(key.expr.clone(), computed)?;
            // Rows that tie up to here have the same value, so the later keys cannot change the result.
            if column.expr() == *value {
                return Ok([keys, vec![key.with_expr(column.expr())]].concat());
            } else if !by.contains(&column) {
                keys.push(key.with_expr(column.expr()));
            }
        }
        Ok([keys, vec![value.clone().sort(true, false)]].concat())
    }

    /// The most frequent value of each group that has any, as the column `result`. If several are equally frequent, the
    /// one with the earliest row wins.
    fn mode(&mut self, rows: &NodeRef, by: &[Col], result: Col, call: AggregateFunction) -> Result<NodeRef> {
        let params = call.params;
        let rows = self.filter(rows.clone(), params.filter.into_iter().map(|filter| *filter).collect())?;
        let value = params.args[0].clone();
        let key = Value::new(value.clone(), value.get_type(&self.columns)?).comparable().expr;
        let is_exact = key == value;
        let key = self.columns.define("value", key)?;
        let rank = self.columns.define("rank", row_rank(&params.order_by))?;
        let mut kept: ColSet = by.iter().copied().collect();
        kept.extend(columns_of([&value]).into_iter().filter(|_| !is_exact));
        let rows = self.project(&rows, &kept, vec![key.clone(), rank.clone()])?;

        let count = self.columns.define("rows", AggFunction::Count.udaf().call(vec![lit(1_i64)]))?;
        let earliest = self.columns.define("earliest", AggFunction::Min.udaf().call(vec![rank.0.expr()]))?;
        let merit = packed(vec![count.0.expr().sort(false, false), earliest.0.expr().sort(true, false)]).expr;
        let mut calls = vec![count, earliest];
        // Of values that are equal but not identical, such as -0.0 and 0.0, the one in the earliest row is returned.
        let mut spelled = key.0;
        if !is_exact {
            calls.push(self.columns.define("value", AggFunction::ArgMin.udaf().call(vec![value, rank.0.expr()]))?);
            spelled = calls[2].0;
        }
        let counts = self.aggregate(&rows, &[by, &[key.0]].concat(), calls)?;
        self.aggregate(&counts, by, vec![(result, AggFunction::ArgMin.udaf().call(vec![spelled.expr(), merit]))])
    }

    /// Adds an operator that recomputes `calls` from all rows of each changed group.
    fn whole_groups(&mut self, rows: &NodeRef, by: &[Col], calls: Vec<(Col, Expr)>, label: String) -> Result<NodeRef> {
        let (results, calls): (Vec<Col>, Vec<_>) =
            calls.into_iter().map(|(column, call)| (column, self.local(rows, call))).unzip();
        let schema = self.input(rows)?.schema;
        let properties = ExecutionProps::new();
        let context = PhysicalPlanningContext::default();
        let functions = calls.iter().map(|call| {
            Ok(Arc::new(LoweredAggregateBuilder::new(call, &schema, schema.as_arrow(), &properties, &context).build()?))
        });
        let functions = Functions::Aggregate(functions.collect::<Result<_>>()?);
        let operator = Operator::Recompute(Recompute { rows: partitioned(rows, by, &[])?, functions });
        Ok(self.add(NewOperator::new(label, operator).with_exprs(calls), [by, &results].concat()))
    }
}
