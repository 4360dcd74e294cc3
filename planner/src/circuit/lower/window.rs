//! Lowers window functions, so that a change costs only the rows near it.
//!
//! | Frame | Becomes |
//! |---|---|
//! | Bounded, or from the partition's start | A [`Window`] operator |
//! | To the partition's end | The same operator, over the rows in the opposite order |
//! | The whole partition | A join with an aggregate by partition |
//!
//! If some function fits none of these, all are [recomputed](Recompute) for each changed partition.

use std::ops::Not;

use arrow::compute::SortOptions;
use datafusion::{
    logical_expr::{
        Expr, ExprSchemable, SortExpr, execution_props::ExecutionProps, lit,
        physical_planning_context::PhysicalPlanningContext, utils::conjunction,
    },
    physical_planner::create_window_expr,
};

use super::{
    accumulate,
    graph::{Graph, NewOperator, NodeRef},
    partitioned::partitioned,
};
use crate::{
    Error, Result,
    circuit::{
        Functions, Operator, Recompute, Window, WindowCall,
        algebra::{Col, ColSet, JoinKind, SortCol, aggregate_call, sort_exprs, windowed},
    },
    dialect::{
        Value,
        aggregates::Ordered,
        windows::{Frame, FrameCall, FrameFunction, Function, Pick, Reach},
    },
};

/// Reading this many rows from a checkpoint costs about as much as reading the checkpoint.
const MIN_CHECKPOINT_ROWS: u64 = 64;
/// The number of rows between checkpoints for each value in the state, so that the checkpoints stay smaller than the
/// rows.
const CHECKPOINT_ROWS_PER_VALUE: u64 = 8;

/// The `PARTITION BY` and `ORDER BY` that some calls share.
#[derive(Clone, Copy)]
pub(super) struct WindowKeys<'a> {
    pub partition: &'a [Col],
    pub order: &'a [SortCol],
    /// Whether the partition and order columns together are unique.
    pub is_unique: bool,
}

/// The calls that one [`Window`] operator computes.
struct Pass {
    /// Whether it takes the rows in the opposite order. Its calls have been reversed to match.
    is_reversed: bool,
    /// The keys on which peers agree, in the window's own direction.
    peers: Option<Vec<SortExpr>>,
    calls: Vec<(Col, FrameCall)>,
}

impl Graph {
    /// Adds the results of `calls` to `rows`. `needed` are the columns that later nodes read.
    pub(super) fn window(
        &mut self,
        rows: &NodeRef,
        over: WindowKeys,
        calls: Vec<(Col, Expr)>,
        needed: &ColSet,
    ) -> Result<NodeRef> {
        let in_window = |(column, call)| (column, windowed(call, over.partition, over.order));
        let calls: Vec<_> = calls.into_iter().map(in_window).collect();
        let known = calls.iter().map(|(column, call)| Some((*column, FrameCall::of(call)?)));
        let Some(known) = known.collect::<Option<Vec<_>>>() else { return self.whole_window(rows, over, calls) };
        let mut totals = Vec::new();
        let mut framed = Vec::new();
        for (column, call) in known {
            match as_total(&call, over) {
                Some(total) => totals.push((column, total)),
                None => framed.push((column, with_nearer_end(call))),
            }
        }
        let Some(passes) = self.passes(framed, over) else { return self.whole_window(rows, over, calls) };
        let mut result = rows.clone();
        for pass in passes {
            result = self.pass(&result, over, pass)?;
        }
        if totals.is_empty() {
            return Ok(result);
        }
        // The join comes last, so that a new total does not change the windows' indexes.
        let (totals, by) = self.totals(rows, over.partition, totals)?;
        self.join_on_identical(&result, &totals, &by, JoinKind::Inner, needed)
    }

    /// Aggregates `rows` by `partition`. Returns the result with its group columns.
    pub(super) fn totals(
        &mut self,
        rows: &NodeRef,
        partition: &[Col],
        totals: Vec<(Col, Expr)>,
    ) -> Result<(NodeRef, Vec<Col>)> {
        let mut by = partition.to_vec();
        by.sort_by_key(|column| rows.position(*column).ok());
        by.dedup_by_key(|column| rows.position(*column).ok());
        Ok((self.aggregate(rows, &by, totals)?, by))
    }

    /// The operators that can compute `calls`, or `None` if some call needs its whole partition.
    fn passes(&self, calls: Vec<(Col, FrameCall)>, over: WindowKeys) -> Option<Vec<Pass>> {
        let fits = |call: &FrameCall| self.reach(&without_distinct(call.clone())).is_some();
        let reversed = |call: &FrameCall| Some(FrameCall { function: call.function.reversed()?, ..call.clone() });
        let needs_forward = calls.iter().any(|(_, call)| !reversed(call).is_some_and(|call| fits(&call)));
        let prefers_forward = needs_forward || calls.iter().all(|(_, call)| fits(call));

        let mut passes: Vec<Pass> = Vec::new();
        for (column, call) in calls {
            let is_reversed = !(prefers_forward && fits(&call));
            let call = if is_reversed { reversed(&call).filter(fits)? } else { call };
            let can_share = |pass: &&mut Pass| {
                pass.is_reversed == is_reversed
                    && (pass.peers.is_none() || call.peers.is_none() || pass.peers == call.peers)
            };
            match passes.iter_mut().find(can_share) {
                Some(pass) => {
                    pass.peers = pass.peers.take().or(call.peers.clone());
                    pass.calls.push((column, call));
                }
                None => passes.push(Pass { is_reversed, peers: call.peers.clone(), calls: vec![(column, call)] }),
            }
        }
        // Two operators would not agree on which of two equal rows is the first.
        let tell_copies_apart = |pass: &&Pass| pass.calls.iter().any(|(_, call)| call.function.tells_copies_apart());
        (over.is_unique || passes.iter().filter(tell_copies_apart).count() <= 1).then_some(passes)
    }

    /// How far `call` reads behind and ahead of a row, or `None` if that is an end of the partition.
    fn reach(&self, call: &FrameCall) -> Option<[Reach; 2]> {
        let args = call.args.iter().map(|arg| arg.get_type(&self.columns).ok()).collect::<Option<Vec<_>>>()?;
        let key = call.peers.iter().flatten().next().and_then(|key| key.expr.get_type(&self.columns).ok());
        call.function.reach(&args, key.as_ref())
    }

    /// Adds the [`Window`] operator for `pass`.
    fn pass(&mut self, rows: &NodeRef, over: WindowKeys, pass: Pass) -> Result<NodeRef> {
        let Pass { is_reversed, peers, mut calls } = pass;
        let directed = |order: SortOptions| if is_reversed { !order } else { order };
        let mut order: Vec<_> = over.order.iter().map(|(column, order)| (*column, directed(*order))).collect();
        let mut rows = rows.clone();
        for (_, call) in &mut calls {
            if without_distinct(call.clone()).function != call.function {
                rows = self.keep_first_occurrences(&rows, WindowKeys { order: &order, ..over }, call)?;
            }
        }

        let mut computed = Vec::new();
        for (_, call) in &mut calls {
            self.hoist_operands(&mut call.args, call.filter.as_mut(), &mut computed)?;
        }
        let mut peer_keys = Vec::new();
        for key in peers.iter().flatten() {
            let column = self.hoist(key.expr.clone(), &mut computed)?;
            peer_keys.push((column, directed(SortOptions::new(!key.asc, key.nulls_first))));
        }
        let rows = self.project(&rows, &rows.columns(), computed)?;
        order.splice(0..0, peer_keys.iter().copied());

        let has_range = calls.iter().any(|(_, call)| call.function.frame.uses_key_values());
        let range_key = peer_keys.first().filter(|_| has_range);
        let mut window = Window {
            rows: partitioned(&rows, over.partition, &order)?,
            peer_columns: peers
                .map(|_| partitioned(&rows, over.partition, &peer_keys))
                .transpose()?
                .map(|p| p.order.len()),
            range_key: range_key.map(|(column, order)| rows.position(*column).map(|at| (at, *order))).transpose()?,
            calls: Vec::new(),
            back: Reach::default(),
            ahead: Reach::default(),
            checkpoint_rows: None,
        };
        let mut exprs = Vec::new();
        for (_, call) in &calls {
            let [back, ahead] =
                self.reach(call).ok_or_else(|| Error::Invalid("internal error: unbounded frame".into()))?;
            let operands = self.operands(&rows, &call.args, call.filter.as_ref())?;
            let spacing = |values: usize| MIN_CHECKPOINT_ROWS.max(CHECKPOINT_ROWS_PER_VALUE * values as u64);
            window.back = window.back.max(back);
            window.ahead = window.ahead.max(ahead);
            window.checkpoint_rows =
                window.checkpoint_rows.max(call.function.rows_in_state(&operands.types).map(spacing));
            window.calls.push(WindowCall { function: call.function.clone(), operands });
            exprs.extend(call.args.iter().map(|arg| self.local(&rows, arg.clone())));
        }
        let names: Vec<_> = calls.iter().map(|(_, call)| call.name.as_str()).collect();
        let label = format!("window {}{}", names.join(", "), self.describe_order(&rows, over.partition, &order)?);
        let results = calls.iter().map(|(column, _)| *column).collect();
        Ok(self.add_after(&[&rows], NewOperator::new(label, Operator::Window(window)).with_exprs(exprs), results))
    }

    /// Turns a running `DISTINCT` aggregate into a plain one, by a filter that only each value's first row passes.
    fn keep_first_occurrences(&mut self, rows: &NodeRef, over: WindowKeys, call: &mut FrameCall) -> Result<NodeRef> {
        let mut computed = Vec::new();
        let mut partition = over.partition.to_vec();
        for operand in call.args.iter().chain(&call.filter) {
            let value = Value::new(operand.clone(), operand.get_type(&self.columns)?).comparable();
            partition.push(self.hoist(value.expr, &mut computed)?);
        }
        let keyed = self.project(rows, &rows.columns(), computed)?;
        let is_repeat = self.columns.add("is_repeat", arrow::datatypes::DataType::Boolean);
        let lag = FrameCall {
            name: "lag".into(),
            function: FrameFunction::shift(1, false),
            args: vec![lit(true), lit(false)],
            filter: None,
            peers: None,
        };
        let pass = Pass { is_reversed: false, peers: None, calls: vec![(is_repeat, lag)] };
        let marked = self.pass(&keyed, WindowKeys { partition: &partition, ..over }, pass)?;
        *call = without_distinct(call.clone());
        call.filter = conjunction(call.filter.take().into_iter().chain([is_repeat.expr().not()]));
        // The column stays, since it puts the first of several equal rows before the others.
        self.project(&marked, &(&rows.columns() | &[is_repeat].into()), vec![])
    }

    /// Adds one operator for calls that a [`Window`] cannot compute: the builder's running metrics, or calls that need
    /// whole partitions.
    fn whole_window(&mut self, rows: &NodeRef, over: WindowKeys, calls: Vec<(Col, Expr)>) -> Result<NodeRef> {
        let (results, calls): (Vec<Col>, Vec<_>) =
            calls.into_iter().map(|(column, call)| (column, self.local(rows, call))).unzip();
        let input = self.input(rows)?;
        let operator = match accumulate::lower(&input, &calls)? {
            Some(operator) => operator,
            None => {
                let properties = ExecutionProps::new();
                let context = PhysicalPlanningContext::default();
                let functions = calls.iter().map(|call| create_window_expr(call, &input.schema, &properties, &context));
                let functions = Functions::Window(functions.collect::<datafusion::error::Result<_>>()?);
                Operator::Recompute(Recompute { rows: partitioned(rows, over.partition, over.order)?, functions })
            }
        };
        let names = calls.iter().filter_map(|call| match call {
            Expr::WindowFunction(call) => Some(call.fun.name()),
            _ => None,
        });
        let names = names.collect::<Vec<_>>().join(", ");
        let label = format!("window {names}{}", self.describe_order(rows, over.partition, over.order)?);
        Ok(self.add_after(&[rows], NewOperator::new(label, operator).with_exprs(calls), results))
    }
}

/// The aggregates by partition that `calls` equal, if the frame of each is the whole partition.
pub(super) fn totals_only(calls: Vec<(Col, Expr)>, over: WindowKeys) -> Option<Vec<(Col, Expr)>> {
    let total =
        |(column, call)| Some((column, as_total(&FrameCall::of(&windowed(call, over.partition, over.order))?, over)?));
    calls.into_iter().map(total).collect()
}

/// The aggregate by partition that `call` equals, if its frame is the whole partition.
fn as_total(call: &FrameCall, over: WindowKeys) -> Option<Expr> {
    let FrameCall { function: FrameFunction { function, frame }, args, filter, .. } = call.clone();
    match function {
        _ if !frame.is_whole_partition() => None,
        Function::Aggregate { function, distinct } => {
            Some(aggregate_call(function.udaf(), args, distinct, filter, vec![]))
        }
        Function::OrderStatistic(place) => {
            Some(aggregate_call(Ordered::Nth(place).udaf(), args, false, filter, vec![]))
        }
        Function::Pick(Pick { nth: 1, from_end, skip_nulls }) if from_end || skip_nulls || filter.is_some() => {
            let function = if from_end { Ordered::Last } else { Ordered::First };
            let filter = conjunction(filter.into_iter().chain(skip_nulls.then(|| args[0].clone().is_not_null())));
            Some(aggregate_call(function.udaf(), args, false, filter, sort_exprs(over.order)))
        }
        _ => None,
    }
}

/// Shortens the whole-partition frame of `first_value` or `nth_value`. The partition's nth row is never more than n - 1
/// rows ahead, so a frame that ends there is enough.
fn with_nearer_end(mut call: FrameCall) -> FrameCall {
    if let Function::Pick(Pick { nth, from_end: false, skip_nulls: false }) = call.function.function
        && call.function.frame.is_whole_partition()
        && call.filter.is_none()
    {
        call.function.frame = Frame::rows(None, i64::try_from(nth - 1).ok());
    }
    call
}

/// `call` without the `DISTINCT` of a running aggregate, whose state would otherwise hold every value.
fn without_distinct(mut call: FrameCall) -> FrameCall {
    if let Function::Aggregate { distinct, .. } = &mut call.function.function {
        *distinct &= !call.function.frame.bounds.start_bound.is_unbounded();
    }
    call
}
