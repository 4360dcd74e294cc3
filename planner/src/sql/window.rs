//! Window functions.
//!
//! Where the order of rows shows in a result, tie-breakers are added to the window's `ORDER BY`. A frame made of peers
//! (`RANGE` or `GROUPS`) would change if they were, so there the rows are numbered first and picked by their numbers.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::{
    common::{Column, ScalarValue},
    functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number},
    logical_expr::{
        Expr, LogicalPlan, SortExpr, Window, WindowFrameBound as Bound, WindowFrameUnits as Units,
        WindowFunctionDefinition,
        expr::{NullTreatment, WindowFunction},
    },
};

use super::{
    Binder, Clause, Context, Relation, aggregate::Operands, call::Syntax, context::Feature, order::total_order,
    over::Over,
};
use crate::{
    Result,
    dialect::{
        Call, Value,
        aggregates::Fold,
        functions::{call, list},
        logic,
        types::{BIGINT, DOUBLE},
    },
    error::invalid,
};

/// The functions that exist only over a window.
pub(super) const NAMES: &[&str] = &[
    "row_number",
    "rank",
    "dense_rank",
    "rank_dense",
    "percent_rank",
    "cume_dist",
    "ntile",
    "lag",
    "lead",
    "first_value",
    "last_value",
    "nth_value",
];

/// A call that a `Window` node will compute.
pub(super) struct WindowCall {
    pub expr: Expr,
    pub column: Column,
    /// Whether tie-breakers are to follow its `ORDER BY`, once the input's columns are known.
    breaks_ties: bool,
}

impl Binder<'_> {
    pub(super) fn window(&mut self, syntax: &Syntax, cx: &mut Context) -> Result<Value> {
        let Some(over) = &syntax.function.over else {
            return Err(invalid!("`{}` is a window function; follow it with OVER (…)", syntax.name));
        };
        cx.allow(Feature::Window)?;
        let (operands, mut over) =
            cx.within(Clause::Window, |cx| Ok::<_, crate::Error>((self.operands(syntax, cx)?, self.over(over, cx)?)))?;
        over.filter = operands.filter.clone().map(|filter| Box::new(filter.expr));
        over.ignore_nulls = syntax.ignore_nulls;
        if NAMES.contains(&syntax.name.as_str()) {
            if syntax.distinct || over.filter.is_some() || !operands.order.is_empty() {
                return Err(invalid!("`{}` takes no DISTINCT, FILTER or ORDER BY among its arguments", syntax.name));
            }
            return self.positional(operands, &over, cx);
        }
        operands.apply(syntax.distinct, &mut |fold| self.fold(fold, &over, &operands.order, cx))
    }

    /// Has a `Window` node compute a call, and gives its column.
    fn compute_over(
        &mut self,
        function: impl Into<WindowFunctionDefinition>,
        args: Vec<Value>,
        returns: DataType,
        over: &Over,
        cx: &mut Context,
    ) -> Value {
        let mut call = WindowFunction::new(function, args.into_iter().map(|arg| arg.expr).collect());
        let (params, Over { partition, order, frame, filter, distinct, ignore_nulls, breaks_ties }) =
            (&mut call.params, over.clone());
        (params.partition_by, params.order_by, params.window_frame) = (partition, order, frame);
        (params.filter, params.distinct) = (filter, distinct);
        params.null_treatment = ignore_nulls.then_some(NullTreatment::IgnoreNulls);
        let (column, expr) = (self.fresh(call.fun.name()), Expr::from(call));
        if let Some(known) = cx.windows.iter().find(|known| known.expr == expr && known.breaks_ties == breaks_ties) {
            return Value::column(known.column.clone(), returns);
        }
        cx.windows.push(WindowCall { expr, column: column.clone(), breaks_ties });
        Value::column(column, returns)
    }

    pub(super) fn row_number(&mut self, over: &Over, cx: &mut Context) -> Result<Value> {
        self.compute_over(row_number::row_number_udwf(), vec![], DataType::UInt64, over, cx).try_cast(&BIGINT)
    }

    fn positional(&mut self, Operands { call, .. }: Operands, over: &Over, cx: &mut Context) -> Result<Value> {
        let in_order =
            Over { ignore_nulls: over.ignore_nulls, ..Over::in_order(over.partition.clone(), over.order.clone()) };
        let by_peers = Over { breaks_ties: false, ..in_order.clone() };
        let (function, returns) = match call.name.as_str() {
            "lag" | "lead" => return self.offset(call, &in_order, cx),
            "first_value" | "last_value" | "nth_value" => return self.frame_value(call, over, cx),
            "row_number" => return call.exactly::<0>().and_then(|_| self.row_number(&in_order, cx)),
            "ntile" => {
                let buckets = vec![positive_constant(&call, &call.exactly::<1>()?[0])?];
                return self
                    .compute_over(ntile::ntile_udwf(), buckets, DataType::UInt64, &in_order, cx)
                    .try_cast(&BIGINT);
            }
            "rank" => (rank::rank_udwf(), DataType::UInt64),
            "percent_rank" => (rank::percent_rank_udwf(), DOUBLE),
            "cume_dist" => (cume_dist::cume_dist_udwf(), DOUBLE),
            _ => (rank::dense_rank_udwf(), DataType::UInt64),
        };
        let rank = self.compute_over(function, call.exactly::<0>()?.into(), returns, &by_peers, cx);
        if rank.ty == DOUBLE { Ok(rank) } else { rank.try_cast(&BIGINT) }
    }

    /// `lag` or `lead`.
    pub(super) fn offset(&mut self, call: Call, over: &Over, cx: &mut Context) -> Result<Value> {
        let call = call.or_default(1, Value::constant(1_i64)).or_default(2, Value::constant(ScalarValue::Null));
        let [value, distance, default] = call.exactly()?;
        let distance = distance.as_integer().and_then(|distance| i32::try_from(distance).ok());
        let distance = distance.ok_or_else(|| invalid!("the offset of `{}` must be a constant integer", call.name))?;
        if distance == 0 || value.ty.is_null() && default.ty.is_null() {
            return Ok(value);
        }
        let function =
            if (call.name == "lag") == (distance > 0) { lead_lag::lag_udwf() } else { lead_lag::lead_udwf() };
        let distance = Value::constant(i64::from(distance).abs());
        let value = if value.ty.is_null() { value.cast(&default.ty)? } else { value };
        let default = default.cast(&value.ty)?;
        let mut shift =
            |args: Vec<Value>| self.compute_over(function.clone(), args.clone(), args[0].ty.clone(), over, cx);
        if default.as_constant().is_some() {
            return Ok(shift(vec![value, distance, default]));
        }
        // DataFusion takes only a constant default, so shift a marker too, which is NULL past the partition's edge.
        let marker = shift(vec![if over.ignore_nulls { value.clone() } else { value.is_null() }, distance.clone()]);
        logic::case(vec![(marker.is_null(), default)], Some(shift(vec![value, distance])))
    }

    /// `first_value`, `last_value` or `nth_value`.
    fn frame_value(&mut self, written: Call, over: &Over, cx: &mut Context) -> Result<Value> {
        let skip_nulls = over.ignore_nulls;
        if written.name == "nth_value" {
            let [value, position] = written.exactly()?;
            let position = positive_constant(&written, &position)?;
            if let Some(over) = over.with_ties_broken().filter(|_| !skip_nulls) {
                return Ok(self.compute_over(
                    nth_value::nth_value_udwf(),
                    vec![value.clone(), position],
                    value.ty,
                    &over,
                    cx,
                ));
            }
            let values = self.fold(Fold::List(value), over, &[], cx)?;
            return call("list_extract", [if skip_nulls { list::without_nulls(values)? } else { values }, position]);
        }
        let ([value], first) = (written.exactly()?, written.name == "first_value");
        // Every frame that runs from the start to the current row's peers begins with the same row.
        let from_start = first && over.frame.start_bound.is_unbounded() && over.frame.end_bound == Bound::CurrentRow;
        let direct = if from_start {
            Some(Over::in_order(over.partition.clone(), over.order.clone()))
        } else {
            over.with_ties_broken()
        };
        match direct.filter(|_| !skip_nulls) {
            Some(over) => {
                let function = if first { nth_value::first_value_udwf() } else { nth_value::last_value_udwf() };
                Ok(self.compute_over(function, vec![value.clone()], value.ty, &over, cx))
            }
            None => self.fold(
                if first { Fold::First { value, skip_nulls } } else { Fold::Last { value, skip_nulls } },
                over,
                &[],
                cx,
            ),
        }
    }

    /// An aggregate over each row's frame. `order` is the aggregate's own, which comes before the window's.
    fn fold(&mut self, fold: Fold, over: &Over, order: &[SortExpr], cx: &mut Context) -> Result<Value> {
        let (ignore_nulls, over) = (over.ignore_nulls, Over { ignore_nulls: false, ..over.clone() });
        if let Fold::Unordered { function, args, returns, distinct } = fold {
            let breaks_ties = over.frame.units == Units::Rows && !over.is_whole_partition();
            let over = Over { distinct, breaks_ties: breaks_ties || over.breaks_ties, ..over };
            return Ok(self.compute_over(function, args, returns, &over, cx));
        }
        if let (Fold::List(value), Some(over), []) = (&fold, over.with_ties_broken(), order) {
            return self.fold(Fold::bag(value.clone()), &over, &[], cx);
        }
        let number = self.row_number(&Over::in_order(over.partition.clone(), [order, &over.order].concat()), cx)?;
        let mut unordered = |fold| self.fold(fold, &over, &[], cx);
        let first = matches!(fold, Fold::First { .. });
        match fold {
            Fold::First { value, skip_nulls } | Fold::Last { value, skip_nulls } => {
                let name = format!(
                    "arg_{}{}",
                    if first { "min" } else { "max" },
                    if skip_nulls || ignore_nulls { "" } else { "_null" }
                );
                unordered(Fold::metric(&name, [value, number], false)?)
            }
            Fold::List(value) => list::by_rank(unordered(Fold::bag(value))?, unordered(Fold::bag(number))?),
            other @ Fold::Unordered { .. } => unordered(other),
        }
    }
}

fn positive_constant(call: &Call, value: &Value) -> Result<Value> {
    let count = value.as_integer().filter(|count| *count > 0);
    count.map(Value::constant).ok_or_else(|| invalid!("`{}` takes a constant integer, 1 or more", call.name))
}

impl Relation {
    /// Adds the results of window calls. One that reads another's result goes in a later node.
    pub(super) fn with_windows(mut self, mut calls: Vec<WindowCall>) -> Result<Self> {
        let ties = if calls.iter().any(|call| call.breaks_ties) { self.ties() } else { vec![] };
        while !calls.is_empty() {
            let pending: Vec<_> = calls.iter().map(|call| call.column.clone()).collect();
            let is_ready = |call: &mut WindowCall| !call.expr.column_refs().iter().any(|used| pending.contains(used));
            let ready = calls.extract_if(.., is_ready).map(|WindowCall { mut expr, column, breaks_ties }| {
                if let (Expr::WindowFunction(call), true) = (&mut expr, breaks_ties) {
                    call.params.order_by = total_order(std::mem::take(&mut call.params.order_by), ties.clone());
                }
                expr.alias(column.name)
            });
            self.plan = LogicalPlan::Window(Window::try_new(ready.collect(), Arc::new(self.plan))?);
        }
        Ok(self)
    }
}
