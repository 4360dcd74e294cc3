//! Calls of aggregate functions.

use datafusion::logical_expr::{Expr, Operator, SortExpr, expr::AggregateFunction};
use sqlparser::ast::OrderByOptions;

use super::{
    Binder, Clause, Context,
    call::{Syntax, no_such_function},
    context::Feature,
    order::{sort_key, tie_breakers, total_order},
    unsupported,
};
use crate::{
    Result,
    dialect::{
        Call, Value,
        aggregates::{self, Group, Ordered, Reduction},
        logic::connect,
        types::{BIGINT, list_of},
    },
    error::invalid,
};

/// An aggregate's arguments, with its `FILTER` and its own `ORDER BY`.
pub(super) struct Arguments {
    pub call: Call,
    pub filter: Option<Value>,
    pub order: Vec<SortExpr>,
    /// Whether a quantile counts from the greatest value.
    pub descending: bool,
}

impl Arguments {
    /// A call with no `FILTER` or `ORDER BY`.
    pub fn of(call: Call) -> Self {
        Self { call, filter: None, order: vec![], descending: false }
    }

    /// Rewrites `arg_min(value, by ORDER BY …)` and `arg_max` as `first(value ORDER BY by, …)`.
    fn with_ties_ordered(mut self) -> Result<Self> {
        let name = self.call.name.as_str();
        let is_max = ["arg_max", "argmax", "max_by", "arg_max_null"].contains(&name);
        let is_min = ["arg_min", "argmin", "min_by", "arg_min_null"].contains(&name);
        if self.order.is_empty() || self.call.args.len() != 2 || !(is_min || is_max) {
            return Ok(self);
        }
        let [value, by] = self.call.exactly()?;
        let mut conditions = Vec::from_iter(self.filter.take());
        conditions.push(by.is_not_null());
        if !name.ends_with("_null") {
            conditions.push(value.is_not_null());
        }
        self.order.insert(0, sort_key(by, OrderByOptions { asc: Some(is_min), nulls_first: None }));
        let filter = Some(connect(Operator::And, conditions)?);
        Ok(Self { call: Call::new("first", [value]), filter, ..self })
    }

    /// All expressions in the arguments, the filter and the order.
    fn exprs(&mut self) -> Vec<&mut Expr> {
        let values = self.call.args.iter_mut().chain(&mut self.filter).map(|value| &mut value.expr);
        values.chain(self.order.iter_mut().map(|key| &mut key.expr)).collect()
    }

    /// Binds the aggregate. It is built from basic reductions, and `compute` supplies the value of each.
    pub fn apply(&self, distinct: bool, compute: &mut dyn FnMut(Reduction) -> Result<Value>) -> Result<Value> {
        let bind = aggregates::find(&self.call.name).ok_or_else(|| no_such_function(&self.call.name, &[]))?;
        bind(self.call.clone(), &mut Group { distinct, descending: self.descending, compute })
    }
}

impl Binder<'_> {
    /// Binds the arguments, `FILTER` and `ORDER BY` or `WITHIN GROUP` of an aggregate call.
    pub(super) fn aggregate_arguments(&mut self, syntax: &Syntax, cx: &mut Context) -> Result<Arguments> {
        let mut call = self.arguments(syntax, cx)?;
        let is_percentile = ["percentile_cont", "percentile_disc"].contains(&call.name.as_str());
        let keys = match &syntax.function.within_group[..] {
            [] => syntax.order_by,
            keys @ [_] if (is_percentile || call.name == "mode") && syntax.order_by.is_empty() => {
                call.name = call.name.replace("percentile", "quantile");
                keys
            }
            _ => return Err(unsupported(syntax.function)),
        };
        let is_quantile = ["quantile_cont", "quantile_disc"].contains(&call.name.as_str());
        let mut descending = false;
        // As in DuckDB, a single sort key supplies the value if that argument is missing. `DESC` reverses a quantile,
        // except over a window.
        if let [key] = keys
            && (is_quantile || call.name == "mode")
            && (syntax.function.over.is_none() || syntax.order_by.is_empty())
        {
            descending = key.options.asc == Some(false);
            if call.args.len() == usize::from(is_quantile) {
                call.args.insert(0, self.expr(&key.expr, cx)?);
            } else if syntax.order_by.is_empty() {
                return Err(call.mismatch("its values from WITHIN GROUP"));
            }
        }
        let filter = syntax.function.filter.as_ref().map(|filter| self.expr(filter, cx)?.condition()).transpose()?;
        Arguments { call, filter, order: self.sort_keys(keys, cx)?, descending }.with_ties_ordered()
    }

    /// Binds an aggregate call that has no `OVER` clause.
    pub(super) fn aggregate(&mut self, syntax: &Syntax, cx: &mut Context) -> Result<Value> {
        if self.enclosing.is_empty() {
            cx.allow(Feature::Aggregate)?;
        }
        if syntax.ignore_nulls {
            return Err(invalid!(
                "IGNORE NULLS is for window functions; use `any_value`, or FILTER (WHERE … IS NOT NULL)"
            ));
        }
        let arguments = cx.within(Clause::Row("an aggregate"), |cx| self.aggregate_arguments(syntax, cx))?;
        self.in_owning_query(arguments, Arguments::exprs, cx, |binder, arguments, cx| {
            binder.add_aggregate(arguments, syntax.distinct, cx)
        })
    }

    /// Adds an aggregate to those that the query of `cx` computes, and returns its result.
    pub(super) fn add_aggregate(&mut self, arguments: Arguments, distinct: bool, cx: &mut Context) -> Result<Value> {
        arguments.apply(distinct, &mut |reduction| {
            let mut conditions = Vec::from_iter(cx.aggregate_only.iter().chain(&arguments.filter).cloned());
            let order = match &reduction {
                Reduction::Unordered { .. } => vec![],
                Reduction::Sorted { value, .. } | Reduction::OrderStatistic { value, .. } => {
                    total_order(vec![], tie_breakers([value].into_iter()))
                }
                _ => total_order(arguments.order.clone(), cx.input.ties()),
            };
            if let Reduction::First { value, skip_nulls: true }
            | Reduction::Last { value, skip_nulls: true }
            | Reduction::Sorted { value, .. }
            | Reduction::OrderStatistic { value, .. }
            | Reduction::Mode { value } = &reduction
            {
                conditions.push(value.is_not_null());
            }
            let (function, returns, args, distinct) = match reduction {
                Reduction::Unordered { function, args, returns, distinct } => (function, returns, args, distinct),
                Reduction::First { value, .. } => (Ordered::First.udaf(), value.ty.clone(), vec![value], false),
                Reduction::Last { value, .. } => (Ordered::Last.udaf(), value.ty.clone(), vec![value], false),
                Reduction::OrderStatistic { value, place } => {
                    (Ordered::Nth(place).udaf(), value.ty.clone(), vec![value], false)
                }
                Reduction::Mode { value } => (Ordered::Mode.udaf(), value.ty.clone(), vec![value], false),
                Reduction::List { value, distinct } | Reduction::Sorted { value, distinct } => {
                    (Ordered::List.udaf(), list_of(value.ty.clone()), vec![value], distinct)
                }
            };
            let filter = (!conditions.is_empty()).then(|| connect(Operator::And, conditions)).transpose()?;
            let args = args.into_iter().map(|arg| arg.expr).collect();
            let filter = filter.map(|filter| Box::new(filter.expr));
            let call =
                Expr::AggregateFunction(AggregateFunction::new_udf(function, args, distinct, filter, order, None));
            let column = self.column_for(call, &arguments.call.name, &mut cx.aggregates);
            Ok(self.promised(column, returns))
        })
    }

    /// `grouping(a, b)`: a bit for each argument, set where the row's grouping set lacks it.
    pub(super) fn grouping(&mut self, syntax: &Syntax, cx: &mut Context) -> Result<Value> {
        let call = cx.within(Clause::Row("`grouping`"), |cx| self.arguments(syntax, cx))?;
        if !(1..64).contains(&call.args.len()) {
            return Err(call.mismatch("1 to 63 of the grouped expressions"));
        }
        let keys: Vec<_> = call.args.into_iter().map(|arg| arg.expr).collect();
        self.in_owning_query(
            keys,
            |keys| keys.iter_mut().collect(),
            cx,
            |binder, keys, cx| {
                let column = binder.column_for(keys, "grouping", &mut cx.groupings);
                Ok(binder.promised(column, BIGINT))
            },
        )
    }
}
