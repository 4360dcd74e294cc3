//! Calls of aggregate functions.

use datafusion::{
    functions_aggregate::{
        array_agg::array_agg_udaf,
        first_last::{first_value_udaf, last_value_udaf},
    },
    logical_expr::{Expr, Operator, SortExpr, expr::AggregateFunction},
};

use super::{
    Binder, Clause, Context,
    call::{Syntax, no_such_function},
    context::Feature,
    order::total_order,
    unsupported,
};
use crate::{
    Result,
    dialect::{
        Call, Value,
        aggregates::{self, Fold, Group},
        logic::connect,
        types::{BIGINT, list_of},
    },
    error::invalid,
};

/// An aggregate's arguments, with its `FILTER` and its own `ORDER BY`.
pub(super) struct Operands {
    pub call: Call,
    pub filter: Option<Value>,
    pub order: Vec<SortExpr>,
}

impl Operands {
    /// Has `compute` supply the folds that the aggregate is made of.
    pub fn apply(&self, distinct: bool, compute: &mut dyn FnMut(Fold) -> Result<Value>) -> Result<Value> {
        let bind = aggregates::find(&self.call.name).ok_or_else(|| no_such_function(&self.call.name))?;
        bind(self.call.clone(), &mut Group { distinct, compute })
    }
}

impl Binder<'_> {
    pub(super) fn operands(&mut self, syntax: &Syntax, cx: &mut Context) -> Result<Operands> {
        let mut call = self.arguments(syntax, cx)?;
        match &syntax.function.within_group[..] {
            [] => {}
            [key] if ["percentile_cont", "percentile_disc", "mode"].contains(&call.name.as_str()) => {
                call = aggregates::within_group(call, self.expr(&key.expr, cx)?, key.options.asc == Some(false))?;
            }
            _ => return Err(unsupported(syntax.function)),
        }
        let filter = syntax.function.filter.as_ref().map(|filter| self.expr(filter, cx)?.condition()).transpose()?;
        Ok(Operands { call, filter, order: self.sort_keys(syntax.order_by, cx)? })
    }

    pub(super) fn aggregate(&mut self, syntax: &Syntax, cx: &mut Context) -> Result<Value> {
        cx.allow(Feature::Aggregate)?;
        if syntax.ignore_nulls {
            return Err(invalid!(
                "IGNORE NULLS is for window functions; use `any_value`, or FILTER (WHERE … IS NOT NULL)"
            ));
        }
        let operands = cx.within(Clause::Row("an aggregate"), |cx| self.operands(syntax, cx))?;
        let args = || operands.call.args.iter().map(|arg| &arg.expr);
        if args().any(Expr::contains_outer) && !args().any(Expr::any_column_refs) {
            return Err(invalid!("`{}` reads only the outer query's columns; compute it in that query", syntax.name));
        }
        operands.apply(syntax.distinct, &mut |fold| {
            let mut conditions = Vec::from_iter(cx.aggregate_only.iter().chain(&operands.filter).cloned());
            let order = match fold {
                Fold::Unordered { .. } => vec![],
                _ => total_order(operands.order.clone(), cx.input.ties()),
            };
            if let Fold::First { value, skip_nulls: true } | Fold::Last { value, skip_nulls: true } = &fold {
                conditions.push(value.is_not_null());
            }
            let (function, returns, args, distinct) = match fold {
                Fold::Unordered { function, args, returns, distinct } => (function, returns, args, distinct),
                Fold::First { value, .. } => (first_value_udaf(), value.ty.clone(), vec![value], false),
                Fold::Last { value, .. } => (last_value_udaf(), value.ty.clone(), vec![value], false),
                Fold::List(value) => (array_agg_udaf(), list_of(value.ty.clone()), vec![value], false),
            };
            let filter = (!conditions.is_empty()).then(|| connect(Operator::And, conditions)).transpose()?;
            let (args, filter) =
                (args.into_iter().map(|arg| arg.expr).collect(), filter.map(|filter| Box::new(filter.expr)));
            let call =
                Expr::AggregateFunction(AggregateFunction::new_udf(function, args, distinct, filter, order, None));
            Ok(Value::column(self.column_for(call, &syntax.name, &mut cx.aggregates), returns))
        })
    }

    /// `grouping(a, b)`: a bit for each argument, set where the row's grouping set lacks it.
    pub(super) fn grouping(&mut self, syntax: &Syntax, cx: &mut Context) -> Result<Value> {
        cx.allow(Feature::Aggregate)?;
        let call = cx.within(Clause::Row("`grouping`"), |cx| self.arguments(syntax, cx))?;
        if !(1..64).contains(&call.args.len()) {
            return Err(call.mismatch("1 to 63 of the grouped expressions"));
        }
        let keys = call.args.into_iter().map(|arg| arg.expr).collect();
        Ok(Value::column(self.column_for(keys, "grouping", &mut cx.groupings), BIGINT))
    }
}
