//! Lowers aggregates, windows and top-k. A function with no operator of its own is recomputed by partition.

use std::sync::Arc;

use datafusion::{
    logical_expr::{Expr, execution_props::ExecutionProps, physical_planning_context::PhysicalPlanningContext},
    physical_expr::aggregate::LoweredAggregateBuilder,
    physical_planner::create_window_expr,
};

use super::{
    accumulate, aggregate,
    graph::{Draft, Graph, Wire},
};
use crate::{
    Result,
    circuit::{
        Counting, Functions, Operator, Partitioned, Recompute, TopK,
        algebra::{Col, Cut, SortCol, windowed},
    },
    dialect::describe,
};

impl Graph {
    pub(super) fn aggregate(&mut self, rows: &Wire, by: &[Col], calls: Vec<(Col, Expr)>) -> Result<Wire> {
        let (results, calls): (Vec<Col>, Vec<_>) =
            calls.into_iter().map(|(column, call)| (column, self.local(rows, call))).unzip();
        let input = self.input(rows)?;
        let keys = rows.positions(by)?;
        let operator = match aggregate::lower(&input, &keys, &calls)? {
            Some(operator) => operator,
            None => {
                let properties = ExecutionProps::new();
                let context = PhysicalPlanningContext::default();
                let functions = calls.iter().map(|call| {
                    let schema = &input.schema;
                    let physical = input.schema.as_arrow();
                    Ok(Arc::new(LoweredAggregateBuilder::new(call, schema, physical, &properties, &context).build()?))
                });
                let functions = Functions::Aggregate(functions.collect::<Result<_>>()?);
                Operator::Recompute(Recompute { rows: partitioned(rows, by, &[])?, functions })
            }
        };
        let label = match (&calls[..], by) {
            ([], _) => format!("distinct {}", self.names(rows, by)?),
            (_, []) => format!("aggregate {}", listed(&calls)),
            _ => format!("aggregate {} by {}", listed(&calls), self.names(rows, by)?),
        };
        let draft = Draft::new(label, operator).with_exprs(calls);
        Ok(self.add(draft, [by, &results].concat()))
    }

    pub(super) fn window(
        &mut self,
        rows: &Wire,
        partition: &[Col],
        order: &[SortCol],
        calls: Vec<(Col, Expr)>,
    ) -> Result<Wire> {
        let (results, bare): (Vec<Col>, Vec<_>) = calls.into_iter().unzip();
        let calls: Vec<_> = bare.into_iter().map(|call| self.local(rows, windowed(call, partition, order))).collect();
        let input = self.input(rows)?;
        let operator = match accumulate::lower(&input, &calls)? {
            Some(operator) => operator,
            None => {
                let properties = ExecutionProps::new();
                let context = PhysicalPlanningContext::default();
                let functions = calls.iter().map(|call| create_window_expr(call, &input.schema, &properties, &context));
                let functions = Functions::Window(functions.collect::<datafusion::error::Result<_>>()?);
                Operator::Recompute(Recompute { rows: partitioned(rows, partition, order)?, functions })
            }
        };
        let names: Vec<_> = calls.iter().filter_map(function_name).collect();
        let label = format!("window {}{}", names.join(", "), self.arrangement(rows, partition, order)?);
        Ok(self.add_after(&[rows], Draft::new(label, operator).with_exprs(calls), results))
    }

    pub(super) fn top_k(&mut self, rows: &Wire, partition: &[Col], order: &[SortCol], cut: Cut) -> Result<Wire> {
        let Cut { counting, skip, end } = cut;
        let top = TopK { rows: partitioned(rows, partition, order)?, counting, skip, end };
        let places = match counting {
            Counting::Rows => "rows",
            Counting::Rank => "ranks",
            Counting::DenseRank => "dense ranks",
        };
        let last = end.map_or("the last".into(), |end| end.to_string());
        let label = format!("keep {places} {} to {last}{}", skip + 1, self.arrangement(rows, partition, order)?);
        Ok(self.add_after(&[rows], Draft::new(label, Operator::TopK(top)), vec![]))
    }

    fn arrangement(&self, rows: &Wire, partition: &[Col], order: &[SortCol]) -> Result<String> {
        let keys = order.iter().map(|(column, options)| {
            let direction = if options.descending { " DESC" } else { "" };
            let nulls = if options.nulls_first { " NULLS FIRST" } else { "" };
            Ok(format!("{}{direction}{nulls}", self.names(rows, &[*column])?))
        });
        let clauses = [(" per ", self.names(rows, partition)?), (" by ", keys.collect::<Result<Vec<_>>>()?.join(", "))];
        Ok(clauses.iter().filter(|(_, list)| !list.is_empty()).flat_map(|(word, list)| [*word, list]).collect())
    }
}

/// A column that is already a key orders nothing, so it is left out.
fn partitioned(rows: &Wire, partition: &[Col], order: &[SortCol]) -> Result<Partitioned> {
    let partition = rows.positions(partition)?;
    let mut keys: Vec<(usize, _)> = vec![];
    for (column, options) in order {
        let position = rows.position(*column)?;
        if !partition.contains(&position) && keys.iter().all(|(other, _)| *other != position) {
            keys.push((position, *options));
        }
    }
    Ok(Partitioned { input: rows.node, partition, order: keys })
}

fn listed(calls: &[Expr]) -> String {
    calls.iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn function_name(call: &Expr) -> Option<&str> {
    match call {
        Expr::WindowFunction(call) => Some(call.fun.name()),
        _ => None,
    }
}
