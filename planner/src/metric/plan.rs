//! The builder's `aggregate` and `accumulate` steps as logical plans.

use std::{collections::HashSet, sync::Arc};

use arrow::datatypes::DataType;
use datafusion::{
    common::{Column, DFSchema},
    logical_expr::{
        Aggregate, Expr, ExprSchemable, LogicalPlan, SortExpr, Window, WindowFrame, expr::WindowFunction, lit,
    },
};

use super::{Acc, AccFunction, AccSpec, Agg, AggFunction, AggSpec, Fold, RunningCall, Statistic};
use crate::{
    Error, Result,
    dialect::{as_comparable, holds_intervals},
    error::invalid,
    logical::projection,
    plan::{RESERVED_PREFIX, check_name},
};

/// Finds a column of the input by the name that the user gave, with or without a source's alias.
pub type Resolver<'a> = &'a dyn Fn(&str) -> Result<Expr>;

/// Whether one of `metrics` is a fold. A fold sees every column, so the input must then have exactly the builder's
/// columns.
pub fn reads_whole_rows(metrics: &[(String, Agg)]) -> bool {
    metrics.iter().any(|(_, metric)| matches!(AggSpec::of(metric), AggSpec::Reduce(_)))
}

/// Plans `aggregate`. The result has one row for each group, with the `by` columns and then the metrics.
pub fn plan_aggregate(
    input: LogicalPlan,
    by: Vec<(String, Expr)>,
    along: Option<Expr>,
    metrics: &[(String, Agg)],
    resolve: Resolver,
) -> Result<LogicalPlan> {
    if by.is_empty() {
        return Err(invalid!(
            "`aggregate` needs `by`: name the columns to group by, or use a query for one overall row"
        ));
    }
    check_names("aggregate", by.iter().map(|(name, _)| name), metrics.iter().map(|(name, _)| name))?;
    let schema = input.schema().clone();
    let keys = by.iter().map(|(_, key)| as_comparable(key.clone(), &*schema)).collect::<Result<Vec<_>, _>>()?;
    let mut calls = Vec::new();
    let mut input = input;
    for (name, metric) in metrics {
        let call = match AggSpec::of(metric) {
            AggSpec::BuiltIn(function, columns) => {
                let args = columns.iter().map(|column| resolve(column)).collect::<Result<_>>()?;
                aggregate_call(*function, args, input.schema()).map_err(|error| in_metric(name, error))?
            }
            AggSpec::Reduce(_) if metrics.len() > 1 => {
                return Err(invalid!(
                    "`reduce` must be the only metric of its `aggregate`; write the others to another table"
                ));
            }
            AggSpec::Reduce(fold) => {
                let Some(along) = along.clone() else {
                    return Err(invalid!("`reduce` folds rows in order; call `along` before `aggregate`"));
                };
                let call;
                (input, call) = plan_reduce(input, keys.clone(), along, name, fold)?;
                call
            }
        };
        calls.push(call.alias(name));
    }
    let names: Vec<_> = by.iter().map(|(name, _)| name).chain(metrics.iter().map(|(name, _)| name)).cloned().collect();
    let mut groups = Vec::new();
    for (key, (name, written)) in keys.into_iter().zip(by) {
        // 1 month and 30 days are one group. The key is their length in days, so the column that the user sees is
        // computed separately, as one of the group's own intervals.
        if holds_intervals(&written.get_type(&schema)?) {
            groups.push(key.alias(format!("{RESERVED_PREFIX}{name}")));
            calls.push(AggFunction::Min.udaf().call(vec![written]).alias(name));
        } else {
            groups.push(key.alias(name));
        }
    }
    let plan = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), groups, calls)?);
    if plan.schema().fields().len() == names.len() {
        return Ok(plan);
    }
    projection(plan, names.into_iter().map(|name| Column::new_unqualified(name).into()).collect::<Vec<Expr>>())
}

/// Plans `accumulate`. The result has the input's columns and then the metrics. `appends` says whether the terminal is
/// `append`.
pub fn plan_accumulate(
    input: LogicalPlan,
    by: Vec<Expr>,
    along: Option<Expr>,
    pk: &[String],
    appends: bool,
    metrics: &[(String, Acc)],
    resolve: Resolver,
) -> Result<LogicalPlan> {
    let Some(along) = along else {
        return Err(invalid!("`accumulate` needs an order; call `along` before it"));
    };
    let schema = input.schema();
    check_names("accumulate", schema.fields().iter().map(|field| field.name()), metrics.iter().map(|(name, _)| name))?;
    let order = RunningWindow::new(schema, by, along.clone(), pk, appends)?;
    let mut calls = Vec::new();
    for (name, metric) in metrics {
        let metric = AccSpec::of(metric);
        let mut args: Vec<Expr> = metric.columns().iter().map(|column| resolve(column)).collect::<Result<_>>()?;
        if matches!(metric.function, AccFunction::Tema(_)) {
            args.push(along.clone());
        }
        calls.push(order.call(name, metric.function.clone(), args).map_err(|error| in_metric(name, error))?);
    }
    Ok(LogicalPlan::Window(Window::try_new(calls, Arc::new(input))?))
}

/// Whether `plan` holds an accumulation that was planned for `append`.
pub fn appends_accumulation(plan: &LogicalPlan) -> bool {
    let appends = |call: &Expr| RunningCall::of(call).is_some_and(|(call, _)| call.appends);
    matches!(plan, LogicalPlan::Window(window) if window.window_expr.iter().any(appends))
        || plan.inputs().into_iter().any(appends_accumulation)
}

/// Checks the types of a metric's columns, and gives the call of its function.
fn aggregate_call(function: AggFunction, mut args: Vec<Expr>, schema: &DFSchema) -> Result<Expr> {
    match function {
        AggFunction::Count => args.push(lit(1i64)),
        // The builder's metrics take x first, but SQL's functions take y first.
        AggFunction::Statistic(Statistic::Slope | Statistic::Intercept) => args.reverse(),
        _ => {}
    }
    function.data_type(function.metric_name(), &types(&args, schema)?)?;
    Ok(function.udaf().call(args))
}

/// Plans `reduce` as a running fold. Returns the plan that adds the fold's output to each row, and the aggregate call
/// that picks that output from each group's last row.
fn plan_reduce(input: LogicalPlan, by: Vec<Expr>, along: Expr, name: &str, fold: &Fold) -> Result<(LogicalPlan, Expr)> {
    let order = RunningWindow::new(input.schema(), by, along, &[], false)?;
    let names = ["output", "position"].map(|name| format!("{RESERVED_PREFIX}{name}"));
    let output = order.call(name, AccFunction::Fold(fold.clone()), Vec::new())?.unalias().alias(&names[0]);
    let position = order.call(&names[1], AccFunction::Aggregate(AggFunction::Count), Vec::new())?;
    let folded = LogicalPlan::Window(Window::try_new(vec![output, position], Arc::new(input))?);
    Ok((folded, AggFunction::ArgMaxNull.udaf().call(names.map(|name| Column::new_unqualified(name).into()).into())))
}

/// The window of a running metric: its groups, and an order within each group that leaves no ties.
struct RunningWindow<'a> {
    schema: &'a DFSchema,
    partition_by: Vec<Expr>,
    order_by: Vec<SortExpr>,
    appends: bool,
}

impl<'a> RunningWindow<'a> {
    /// The window that groups rows by `by`, and sorts them by `along` and then by `pk`.
    fn new(schema: &'a DFSchema, by: Vec<Expr>, along: Expr, pk: &[String], appends: bool) -> Result<Self> {
        if appends && types(&[&by[..], std::slice::from_ref(&along)].concat(), schema)?.iter().any(holds_intervals) {
            return Err(invalid!("with `append`, `accumulate` cannot group or order by an INTERVAL; use its epoch(…)"));
        }
        let columns = schema.columns();
        let named = |name: &String| columns.iter().find(|column| column.name.to_lowercase() == name.to_lowercase());
        let mut keys: Vec<Expr> =
            [along].into_iter().chain(pk.iter().filter_map(named).cloned().map(Expr::from)).collect();
        // If there is no pk, or it includes a metric, all columns break the ties. They are added twice: first in
        // comparable form, and last as they are, which separates -0.0 from 0.0.
        let is_total = !pk.is_empty() && keys.len() > pk.len();
        let rest = columns.iter().filter(|_| !is_total).cloned().map(Expr::from);
        keys.extend(rest.clone());
        // Only the circuit runs `append`. It already compares floats correctly, and it needs the keys exactly as they
        // are stored.
        let prepare = |key| -> Result<Expr> { if appends { Ok(key) } else { Ok(as_comparable(key, schema)?) } };
        let mut order_by = Vec::new();
        for key in keys.into_iter().map(prepare).chain(rest.map(Ok)) {
            let key = key?.sort(true, false);
            if !order_by.contains(&key) {
                order_by.push(key);
            }
        }
        Ok(Self { schema, partition_by: by.into_iter().map(prepare).collect::<Result<_>>()?, order_by, appends })
    }

    /// The window call that computes `function` as the column `name`.
    fn call(&self, name: &str, function: AccFunction, mut args: Vec<Expr>) -> Result<Expr> {
        match function {
            AccFunction::Fold(_) => args = self.schema.columns().into_iter().map(Expr::from).collect(),
            AccFunction::Aggregate(AggFunction::Count) => args.push(lit(1i64)),
            _ => {}
        }
        function.data_type(&types(&args, self.schema)?)?;
        let columns = self.schema.fields().iter().map(|field| field.name().clone()).collect();
        let call = RunningCall { function, metric: name.to_owned(), columns, appends: self.appends };
        let mut window = WindowFunction::new(call.udwf(), args);
        window.params.partition_by.clone_from(&self.partition_by);
        window.params.order_by.clone_from(&self.order_by);
        window.params.window_frame = WindowFrame::new(Some(true));
        Ok(Expr::from(window).alias(name))
    }
}

/// Checks that a step has a metric, and that the names of its metrics are allowed and differ from each other and from
/// the `kept` columns.
fn check_names<'a>(
    step: &str,
    kept: impl Iterator<Item = &'a String>,
    metrics: impl ExactSizeIterator<Item = &'a String> + Clone,
) -> Result<()> {
    if metrics.len() == 0 {
        return Err(invalid!("`{step}` needs at least one metric, such as `count()`"));
    }
    metrics.clone().try_for_each(|name| check_name(name))?;
    let mut seen = HashSet::new();
    match kept.chain(metrics).find(|name| !seen.insert(name.to_lowercase())) {
        Some(name) => Err(invalid!("`{step}` would give two columns named `{name}`; rename one of them")),
        None => Ok(()),
    }
}

/// The type of each of `args`.
fn types(args: &[Expr], schema: &DFSchema) -> Result<Vec<DataType>> {
    args.iter().map(|arg| Ok(arg.get_type(schema)?)).collect()
}

/// Puts the metric's name in front of an error's message.
fn in_metric(name: &str, error: Error) -> Error {
    error.reworded(|text| format!("the metric `{name}`: {text}"))
}
