//! Plans `aggregate` and `accumulate`. This file resolves their column names, and the metric module does the rest.

use arrow::datatypes::DataType;
use datafusion::{
    common::Column,
    logical_expr::{Expr, LogicalPlan},
};

use super::{
    RecipePlanner,
    joins::find_column,
    output::check_clashes,
    stages::{Stages, method},
};
use crate::{
    Result,
    error::invalid,
    metric::{AccSpec, AggSpec, plan_accumulate, plan_aggregate, reads_whole_rows},
    recipe::{Mode, Step, Terminal},
    sql::Relation,
};

impl RecipePlanner<'_> {
    /// Applies the recipe's `aggregate` or `accumulate` step to `rows`, if it has one.
    pub(super) fn metrics(&mut self, rows: Relation, stages: &Stages) -> Result<Relation> {
        let Some((number, step)) = stages.metrics else { return Ok(rows) };
        let hugeint_columns = integer_results(&rows, step);
        let plan = self.plan_metrics(&rows.into_storable()?, step, stages.along);
        let in_step =
            |error: crate::Error| error.reworded(|text| format!("in `{}`: {text}", method(step))).in_step(number);
        Relation::of(plan.map_err(in_step)?).with_hugeints(&hugeint_columns)
    }

    /// Resolves the columns of `step`, adds it to the fingerprint, and builds its plan.
    fn plan_metrics(&mut self, rows: &Relation, step: &Step, along: Option<&str>) -> Result<LogicalPlan> {
        let whole_rows = !matches!(step, Step::Aggregate { metrics, .. } if !reads_whole_rows(metrics));
        let input =
            if whole_rows { check_clashes(rows).and_then(|()| rows.clone().into_plan())? } else { rows.plan.clone() };
        let resolve = |name: &str| -> Result<Expr> {
            let column = &rows.columns[find_column(rows, name)?];
            match rows.visible().find(|output| output.value == column.value) {
                _ if !whole_rows => Ok(column.value.expr.clone()),
                Some(output) => Ok(Column::new_unqualified(&output.name).into()),
                None => Err(invalid!("`{name}` is not among the output's columns; add it with `mutate` or `select`")),
            }
        };
        let along = along.filter(|_| whole_rows);
        self.fingerprint.add("along", along.map(str::to_lowercase));
        let along = along.map(resolve).transpose()?;
        let (mode, pk) = match self.terminal {
            Terminal::Write { mode, pk, .. } => (Some(*mode), &pk[..]),
            Terminal::Read => (None, &[][..]),
        };
        let (Step::Aggregate { by, .. } | Step::Accumulate { by, .. }) = step else { return Ok(input) };
        self.fingerprint.add(method(step), by.iter().map(|name| name.to_lowercase()));
        let keys = by.iter().map(|name| Ok((rows.columns[find_column(rows, name)?].name.clone(), resolve(name)?)));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        match step {
            Step::Aggregate { .. } if mode == Some(Mode::Append) => {
                Err(invalid!("a group's row changes with its members, so it cannot be appended; finish with `merge`"))
            }
            Step::Aggregate { metrics, .. } => {
                self.fingerprint
                    .add("metrics", metrics.iter().flat_map(|(name, metric)| [name.clone(), metric.to_string()]));
                plan_aggregate(input, keys, along, metrics, &resolve)
            }
            Step::Accumulate { metrics, .. } => {
                self.fingerprint
                    .add("metrics", metrics.iter().flat_map(|(name, metric)| [name.clone(), metric.to_string()]));
                let keys = keys.into_iter().map(|(_, key)| key).collect();
                plan_accumulate(input, keys, along, pk, mode == Some(Mode::Append), metrics, &resolve)
            }
            _ => Ok(input),
        }
    }
}

/// The output columns of `step` that should be read as HUGEINT if their type is DECIMAL(38,0): the input's HUGEINT
/// columns, and the metrics that read no decimal column.
fn integer_results(rows: &Relation, step: &Step) -> Vec<String> {
    let metrics: Vec<_> = match step {
        Step::Aggregate { metrics, .. } => {
            metrics.iter().map(|(name, metric)| (name, AggSpec::of(metric).columns())).collect()
        }
        Step::Accumulate { metrics, .. } => {
            metrics.iter().map(|(name, metric)| (name, AccSpec::of(metric).columns())).collect()
        }
        _ => return Vec::new(),
    };
    let is_decimal = |name: &String| {
        find_column(rows, name).is_ok_and(|at| matches!(rows.columns[at].value.ty, DataType::Decimal128(..)))
    };
    let mut names = rows.hugeint_columns();
    names.retain(|name| metrics.iter().all(|(metric, _)| *metric != name));
    names.extend(metrics.iter().filter(|(_, read)| !read.iter().any(is_decimal)).map(|(name, _)| (*name).clone()));
    names
}
