//! Window functions.
//!
//! If a result depends on the order of rows, tie-breakers are added to the window's `ORDER BY`. They would change a
//! frame that is made of peers (`RANGE` or `GROUPS`). For such a frame, one of our own functions runs, and receives the
//! original sort keys as arguments.

use std::sync::Arc;

use arrow::{compute::SortOptions, datatypes::DataType};
use datafusion::{
    common::{Column, ScalarValue},
    functions_window::{lead_lag, nth_value, rank, row_number},
    logical_expr::{
        Expr, LogicalPlan, Operator, SortExpr, Window, WindowFrame, WindowFrameBound, WindowFrameUnits as Units,
        WindowFunctionDefinition,
        expr::{NullTreatment, WindowFunction},
    },
};

use super::{
    Binder, Clause, Context, Relation, aggregate::Arguments, call::Syntax, context::Feature, frame::ComputedFrame,
    order::total_order, over::Over,
};
use crate::{
    Result,
    dialect::{
        Call, Value,
        aggregates::{Reduction, most_frequent},
        arithmetic::Op,
        compare::compare,
        functions::{call, list},
        logic,
        types::{BIGINT, list_of},
        windows::{self, Frame, FrameFunction, Function, Pick, whole},
    },
    error::invalid,
    logical::columns_read,
    metric::{AggFunction, is_running},
};

/// The greatest offset that is left to DataFusion, whose arithmetic on them is not checked.
const MAX_NATIVE_OFFSET: i64 = i32::MAX as i64;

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
    "fill",
];

/// A call that a `Window` node will compute.
pub(super) struct WindowCall {
    pub expr: Expr,
    pub column: Column,
    /// Whether tie-breakers are to follow its `ORDER BY`, once the input's columns are known.
    breaks_ties: bool,
}

impl Binder<'_> {
    /// Binds a call that has an `OVER` clause.
    pub(super) fn window(&mut self, syntax: &Syntax, cx: &mut Context) -> Result<Value> {
        let Some(over) = &syntax.function.over else {
            return Err(invalid!("`{}` is a window function; follow it with OVER (…)", syntax.name));
        };
        cx.allow(Feature::Window)?;
        let (arguments, mut over) = cx.within(Clause::Window, |cx| {
            Ok::<_, crate::Error>((self.aggregate_arguments(syntax, cx)?, self.over(over, cx)?))
        })?;
        over.filter = arguments.filter.clone();
        over.ignore_nulls = syntax.ignore_nulls;
        if NAMES.contains(&syntax.name.as_str()) {
            let picks_from_frame = syntax.name.ends_with("_value");
            if syntax.distinct || over.filter.is_some() || !(arguments.order.is_empty() || picks_from_frame) {
                return Err(invalid!("`{}` takes no DISTINCT, FILTER or ORDER BY among its arguments", syntax.name));
            }
            return self.positional(arguments, &over, cx);
        }
        self.aggregate_over(&arguments, syntax.distinct, over, cx)
    }

    /// An aggregate over each row's frame.
    ///
    /// One that is computed from a list, such as `string_agg`, would take quadratic time and memory if every row had
    /// its own list of a whole partition. So one row gets the list, and its result is then copied to the others.
    fn aggregate_over(&mut self, arguments: &Arguments, distinct: bool, over: Over, cx: &mut Context) -> Result<Value> {
        let over = Over { lists_once: over.is_whole_partition(), ..over };
        let mut shared_list = None;
        let result = arguments.apply(distinct, &mut |reduction| {
            let is_list =
                matches!(reduction, Reduction::List { .. } | Reduction::Sorted { .. } | Reduction::Mode { .. });
            let value = self.reduce_over(reduction, &over, &arguments.order, cx)?;
            if is_list && over.lists_once {
                shared_list = Some(value.clone());
            }
            Ok(value)
        })?;
        let Some(list) = shared_list else { return Ok(result) };
        let holder = Over { filter: Some(list.is_not_null()), order: vec![], frame: WindowFrame::new(None), ..over };
        let copy = Reduction::metric("arg_min_null", [result, Value::constant(0_i64)], false)?;
        let copied = self.reduce_over(copy, &holder, &[], cx)?;
        let of_no_rows = arguments.apply(distinct, &mut |_| Value::null(&list.ty))?;
        logic::coalesce(vec![copied, of_no_rows])
    }

    /// Registers a call for a `Window` node to compute, and returns its result column.
    fn compute_over(
        &mut self,
        function: impl Into<WindowFunctionDefinition>,
        args: Vec<Value>,
        returns: DataType,
        over: &Over,
        cx: &mut Context,
    ) -> Value {
        let mut call = WindowFunction::new(function, args.into_iter().map(|arg| arg.expr).collect());
        let (params, Over { partition, order, frame, filter, distinct, ignore_nulls, breaks_ties, .. }) =
            (&mut call.params, over.clone());
        params.partition_by = partition;
        params.order_by = order;
        params.window_frame = frame;
        params.filter = filter.map(|filter| Box::new(filter.expr));
        params.distinct = distinct;
        params.null_treatment = ignore_nulls.then_some(NullTreatment::IgnoreNulls);
        let column = self.fresh(call.fun.name());
        let expr = Expr::from(call);
        if let Some(known) = cx.windows.iter().find(|known| known.expr == expr && known.breaks_ties == breaks_ties) {
            return Value::column(known.column.clone(), returns);
        }
        cx.windows.push(WindowCall { expr, column: column.clone(), breaks_ties });
        self.promised(column, returns)
    }

    /// Registers one of our own functions over the frame of `over`.
    fn over_frame(
        &mut self,
        function: Function,
        args: Vec<Value>,
        returns: DataType,
        over: &Over,
        cx: &mut Context,
    ) -> Value {
        let Some(ComputedFrame { frame, columns, number }) = over.computed.clone() else {
            let frame = Frame { bounds: over.frame.clone(), exclusion: over.exclusion };
            return self.frame_function(FrameFunction { function, frame }, args, returns, over, cx);
        };
        let args = [columns, vec![over.filter.clone().unwrap_or(Value::constant(true))], args].concat();
        let by_number = Over::in_order(over.partition.clone(), vec![number.expr.sort(true, false)]);
        let by_number = Over { breaks_ties: false, ..by_number };
        self.compute_over(frame.udwf(function, returns.clone()), args, returns, &by_number, cx)
    }

    /// Registers `function` with the partitions and the order of `over`, but with the function's own frame.
    fn frame_function(
        &mut self,
        function: FrameFunction,
        mut args: Vec<Value>,
        returns: DataType,
        over: &Over,
        cx: &mut Context,
    ) -> Value {
        let peers = if function.uses_peers() { &over.order[..] } else { &[] };
        args.push(over.filter.clone().unwrap_or(Value::constant(true)));
        // Only the expressions of arguments are used from here on, so the keys need no type.
        args.extend(peers.iter().map(|key| Value::new(key.expr.clone(), DataType::Null)));
        let peer_order = peers.iter().map(|key| SortOptions::new(!key.asc, key.nulls_first)).collect();
        let breaks_ties =
            function.frame.counts_rows() || matches!(function.function, Function::Pick(_) | Function::List);
        let in_order = Over { breaks_ties, ..Over::in_order(over.partition.clone(), over.order.clone()) };
        self.compute_over(function.udwf(peer_order, returns.clone()), args, returns, &in_order, cx)
    }

    /// The number of rows in each frame of `over`.
    fn count_over(&mut self, over: &Over, cx: &mut Context) -> Result<Value> {
        self.reduce_over(Reduction::metric("count", [Value::constant(1_i64)], false)?, over, &[], cx)
    }

    pub(super) fn row_number(&mut self, over: &Over, cx: &mut Context) -> Result<Value> {
        self.compute_over(row_number::row_number_udwf(), vec![], DataType::UInt64, over, cx).try_cast(&BIGINT)
    }

    /// The number of each row's group of peers.
    pub(super) fn peer_group(&mut self, over: &Over, cx: &mut Context) -> Result<Value> {
        let by_peers = Over { breaks_ties: false, ..Over::in_order(over.partition.clone(), over.order.clone()) };
        self.compute_over(rank::dense_rank_udwf(), vec![], DataType::UInt64, &by_peers, cx).try_cast(&BIGINT)
    }

    /// Binds one of the functions in [`NAMES`].
    fn positional(&mut self, Arguments { call, order, .. }: Arguments, over: &Over, cx: &mut Context) -> Result<Value> {
        let in_order =
            Over { ignore_nulls: over.ignore_nulls, ..Over::in_order(over.partition.clone(), over.order.clone()) };
        let by_peers = Over { breaks_ties: false, ignore_nulls: false, ..in_order.clone() };
        let all_rows = Over::whole(over.partition.clone());
        match call.name.as_str() {
            "fill" => return self.fill(&call, over, cx),
            "lag" | "lead" => return self.offset(call, &in_order, cx),
            "first_value" | "last_value" | "nth_value" => return self.frame_value(call, over, &order, cx),
            "ntile" => {
                let buckets = call.of(&[BIGINT])?.args.remove(0);
                return windows::ntile(self.row_number(&in_order, cx)?, self.count_over(&all_rows, cx)?, buckets);
            }
            _ => call.exactly::<0>()?,
        };
        let mut rank =
            || self.compute_over(rank::rank_udwf(), vec![], DataType::UInt64, &by_peers, cx).try_cast(&BIGINT);
        match call.name.as_str() {
            "rank" => rank(),
            "percent_rank" => {
                let earlier = Op::Subtract.apply(rank()?, Value::literal(1))?;
                let others = Op::Subtract.apply(self.count_over(&all_rows, cx)?, Value::literal(1))?;
                Op::Divide.apply(earlier, crate::dialect::functions::call("greatest", [others, Value::literal(1)])?)
            }
            "cume_dist" => {
                let start = WindowFrameBound::Preceding(ScalarValue::UInt64(None));
                let frame = WindowFrame::new_bounds(Units::Groups, start, WindowFrameBound::CurrentRow);
                let up_to_peers = if over.order.is_empty() { all_rows.clone() } else { Over { frame, ..by_peers } };
                Op::Divide.apply(self.count_over(&up_to_peers, cx)?, self.count_over(&all_rows, cx)?)
            }
            "row_number" => self.row_number(&in_order, cx),
            _ => self.peer_group(over, cx),
        }
    }

    /// `lag` or `lead`.
    pub(super) fn offset(&mut self, call: Call, over: &Over, cx: &mut Context) -> Result<Value> {
        let call = call.or_default(1, Value::constant(1_i64)).or_default(2, Value::constant(ScalarValue::Null));
        let [value, distance, default] = call.exactly()?;
        let distance = Call::new(&call.name, [distance]).of(&[BIGINT])?.args.remove(0);
        if value.ty.is_null() && default.ty.is_null() {
            return Ok(value);
        }
        let value = if value.ty.is_null() { value.cast(&default.ty)? } else { value };
        let ty = value.ty.clone();
        let default = default.cast(&value.ty)?;
        let backwards = call.name == "lag";
        // DataFusion's own functions stream, but take only constants.
        Ok(match distance.as_integer() {
            Some(1..=MAX_NATIVE_OFFSET) if default.as_constant().is_some() => {
                let function = if backwards { lead_lag::lag_udwf() } else { lead_lag::lead_udwf() };
                self.compute_over(function, vec![value, distance, default], ty, over, cx)
            }
            Some(distance) => {
                let distance = if backwards { distance } else { distance.saturating_neg() };
                self.frame_function(
                    FrameFunction::shift(distance, over.ignore_nulls),
                    vec![value, default],
                    ty,
                    over,
                    cx,
                )
            }
            None => {
                let function = whole::shift(backwards, over.ignore_nulls, ty.clone());
                self.compute_over(
                    function,
                    vec![value, distance, default],
                    ty,
                    &Over { ignore_nulls: false, ..over.clone() },
                    cx,
                )
            }
        })
    }

    /// `first_value`, `last_value` or `nth_value`. `order` is the call's own.
    fn frame_value(&mut self, written: Call, over: &Over, order: &[SortExpr], cx: &mut Context) -> Result<Value> {
        let skip_nulls = over.ignore_nulls;
        let is_plain = !skip_nulls && order.is_empty() && over.is_native();
        if written.name == "nth_value" {
            let [value, position] = written.exactly()?;
            if let (Some(over), Some(position @ 1..=MAX_NATIVE_OFFSET), true) =
                (over.with_ties_broken(), position.as_integer(), is_plain)
            {
                let args = vec![value.clone(), Value::constant(position)];
                return Ok(self.compute_over(nth_value::nth_value_udwf(), args, value.ty, &over, cx));
            }
            if let (Some(nth @ 1..), []) = (position.as_integer().and_then(|nth| usize::try_from(nth).ok()), order) {
                let pick = Function::Pick(Pick { nth, from_end: false, skip_nulls });
                return Ok(self.over_frame(pick, vec![value.clone()], value.ty, over, cx));
            }
            let values = self.reduce_over(Reduction::List { value, distinct: false }, over, order, cx)?;
            let position =
                logic::case(vec![(compare(position.clone(), Operator::Gt, Value::literal(0))?, position)], None)?;
            return call("list_extract", [if skip_nulls { list::without_nulls(values)? } else { values }, position]);
        }
        let ([value], first) = (written.exactly()?, written.name == "first_value");
        // Every frame that runs from the start to the current row's peers begins with the same row.
        let direct = match first && is_running(&over.frame) {
            true => Some(Over::in_order(over.partition.clone(), over.order.clone())),
            false => over.with_ties_broken(),
        };
        if let Some(over) = direct.filter(|_| is_plain) {
            let function = if first { nth_value::first_value_udwf() } else { nth_value::last_value_udwf() };
            return Ok(self.compute_over(function, vec![value.clone()], value.ty, &over, cx));
        }
        self.reduce_over(
            if first { Reduction::First { value, skip_nulls } } else { Reduction::Last { value, skip_nulls } },
            over,
            order,
            cx,
        )
    }

    /// An aggregate over each row's frame. `order` is the aggregate's own, which comes before the window's.
    pub(super) fn reduce_over(
        &mut self,
        reduction: Reduction,
        over: &Over,
        order: &[SortExpr],
        cx: &mut Context,
    ) -> Result<Value> {
        let ignore_nulls = over.ignore_nulls;
        let over = Over { ignore_nulls: false, ..over.clone() };
        let in_order = Over::in_order(over.partition.clone(), [order, &over.order].concat());
        let is_first = matches!(reduction, Reduction::First { .. });
        match reduction {
            Reduction::Unordered { function, args, returns, distinct } => {
                if !over.is_native() {
                    let aggregate = |function| Function::Aggregate { function, distinct };
                    let function = AggFunction::of_udaf(&function).map_or(Function::List, aggregate);
                    return Ok(self.over_frame(function, args, returns, &over, cx));
                }
                if over.lists_once && AggFunction::of_udaf(&function).is_none() {
                    let args = [args, vec![over.filter.clone().unwrap_or(Value::constant(true))]].concat();
                    let function = whole::list_once(returns.clone());
                    return Ok(self.compute_over(function, args, returns, &Over { filter: None, ..over }, cx));
                }
                let breaks_ties = over.frame.units == Units::Rows && !over.is_whole_partition();
                let over = Over { distinct, breaks_ties: breaks_ties || over.breaks_ties, ..over };
                Ok(self.compute_over(function, args, returns, &over, cx))
            }
            Reduction::First { value, skip_nulls } | Reduction::Last { value, skip_nulls } => {
                // A frame of the whole partition is the same in any order, so the call's own can be the window's.
                if order.is_empty() || over.is_whole_partition() {
                    let pick = Pick { nth: 1, from_end: !is_first, skip_nulls: skip_nulls || ignore_nulls };
                    let over = Over { order: in_order.order, ..over };
                    return Ok(self.over_frame(Function::Pick(pick), vec![value.clone()], value.ty, &over, cx));
                }
                let end = if is_first { "min" } else { "max" };
                let name = format!("arg_{end}{}", if skip_nulls || ignore_nulls { "" } else { "_null" });
                let number = self.row_number(&in_order, cx)?;
                self.reduce_over(Reduction::metric(&name, [value, number], false)?, &over, &[], cx)
            }
            Reduction::OrderStatistic { value, place } => {
                Ok(self.over_frame(Function::OrderStatistic(place), vec![value.clone()], value.ty, &over, cx))
            }
            Reduction::Mode { value } => {
                let values = Reduction::List { value: value.clone(), distinct: false };
                most_frequent(self.reduce_over(values, &over, order, cx)?, value.ty)
            }
            Reduction::Sorted { value, distinct } => {
                let values = list::without_nulls(self.reduce_over(Reduction::bag(value), &over, &[], cx)?)?;
                call("list_sort", [if distinct { list::distinct(values)? } else { values }])
            }
            Reduction::List { value, distinct } => {
                let values = match over.with_ties_broken().filter(|_| order.is_empty()) {
                    Some(over) => self.reduce_over(Reduction::bag(value), &over, &[], cx)?,
                    None if order.is_empty() => {
                        self.over_frame(Function::List, vec![value.clone()], list_of(value.ty), &over, cx)
                    }
                    // Pair each value with its row number in one list, since two separate lists might be collected in
                    // different orders.
                    None => {
                        let numbered = call("row", [self.row_number(&in_order, cx)?, value.clone()])?;
                        whole::by_number(self.reduce_over(Reduction::bag(numbered), &over, &[], cx)?, value.ty)?
                    }
                };
                if distinct { list::distinct(values) } else { Ok(values) }
            }
        }
    }
}

impl Relation {
    /// Adds the results of window calls. One that reads another's result goes in a later node.
    pub(super) fn with_windows(mut self, mut calls: Vec<WindowCall>) -> Result<Self> {
        let ties = if calls.iter().any(|call| call.breaks_ties) { self.ties() } else { vec![] };
        while !calls.is_empty() {
            let pending: Vec<_> = calls.iter().map(|call| call.column.clone()).collect();
            let is_ready = |call: &mut WindowCall| !columns_read(&call.expr).iter().any(|used| pending.contains(used));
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
