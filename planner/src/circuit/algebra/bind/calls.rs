//! Binds aggregates and windows.

use datafusion::logical_expr::{Aggregate, Expr, Window, lit};

use super::{Binder, BoundRel, PendingColumns};
use crate::{
    Error, Result,
    circuit::algebra::{Col, ColSet, Rel, constant, decorrelate::OuterRows, windowed},
};

impl<'a> Binder<'a> {
    /// Defines a column for each aggregate or window call, after making each operand a column of `rows` or a literal.
    fn calls(&mut self, rows: &mut OuterRows, calls: Vec<(Expr, &str)>) -> Result<Vec<(Col, Expr)>> {
        let mut computed = PendingColumns::over(rows);
        let mut defined = vec![];
        for (mut call, name) in calls {
            let (arguments, others) = operands(&mut call);
            let arguments = arguments.iter_mut().map(|argument| (constant(argument), argument));
            for (value, operand) in arguments.chain(others.into_iter().map(|other| (None, other))) {
                *operand = match value {
                    Some(value) => lit(value),
                    None => computed.column(&mut self.columns, "argument", operand.clone())?.expr(),
                };
            }
            defined.push(self.columns.define(name, call)?);
        }
        computed.add_to(rows);
        Ok(defined)
    }

    pub(super) fn aggregate(&mut self, aggregate: &'a Aggregate) -> Result<BoundRel> {
        self.over(&aggregate.input, |binder, rows, bound| {
            let mut names = aggregate.schema.fields().iter().map(|field| field.name().as_str());
            let by = aggregate
                .group_expr
                .iter()
                .zip(&mut names)
                .map(|(key, name)| Ok((binder.expr(rows, key)?, name.to_owned())));
            let by = by.collect::<Result<_>>()?;
            let by = binder.group_keys(rows, by)?;
            let calls = aggregate.aggr_expr.iter().zip(names).map(|(call, name)| Ok((binder.expr(rows, call)?, name)));
            let calls = calls.collect::<Result<_>>()?;
            let calls = binder.calls(rows, calls)?;
            bound.output = by.iter().chain(calls.iter().map(|(column, _)| column)).copied().collect();
            bound.order.clear();
            rows.rel = grouped(rows.rel.take(), &by, calls);
            Ok(())
        })
    }

    pub(super) fn window(&mut self, window: &'a Window) -> Result<BoundRel> {
        self.over(&window.input, |binder, rows, bound| {
            let names = window.schema.fields().iter().skip(bound.output.len()).map(|field| field.name().as_str());
            let mut pending = vec![];
            for (position, (mut call, name)) in window.window_expr.iter().zip(names).enumerate() {
                while let Expr::Alias(alias) = call {
                    call = &alias.expr;
                }
                let Expr::WindowFunction(function) = call else {
                    return Err(Error::Invalid(format!("`{call}` is not a window function")));
                };
                pending.push((position, (&function.params.partition_by, &function.params.order_by), call, name));
            }
            let mut results = vec![];
            while let Some(&(_, over, ..)) = pending.first() {
                let partition = binder.compute(rows, over.0.iter().map(|expr| (expr, "partition")))?;
                let order = binder.sort_keys(rows, over.1)?;
                let mut positions = vec![];
                let mut calls = vec![];
                for (position, _, call, name) in pending.extract_if(.., |(_, other, ..)| *other == over) {
                    positions.push(position);
                    calls.push((windowed(binder.expr(rows, call)?, &[], &[]), name));
                }
                let calls = binder.calls(rows, calls)?;
                results.extend(positions.into_iter().zip(calls.iter().map(|(column, _)| *column)));
                rows.rel = Rel::Window { input: Box::new(rows.rel.take()), partition, order, calls };
            }
            results.sort();
            bound.output.extend(results.into_iter().map(|(_, column)| column));
            Ok(())
        })
    }
}

/// A call's arguments, and the expressions of its FILTER and ORDER BY.
fn operands(call: &mut Expr) -> (&mut [Expr], Vec<&mut Expr>) {
    let (arguments, filter, order) = match call {
        Expr::AggregateFunction(call) => (&mut call.params.args, &mut call.params.filter, &mut call.params.order_by),
        Expr::WindowFunction(call) => (&mut call.params.args, &mut call.params.filter, &mut call.params.order_by),
        _ => return (&mut [], vec![]),
    };
    (arguments, filter.as_deref_mut().into_iter().chain(order.iter_mut().map(|key| &mut key.expr)).collect())
}

/// An aggregate of `input` by the columns of `by`, without repeats.
pub(super) fn grouped(input: Rel, by: &[Col], calls: Vec<(Col, Expr)>) -> Rel {
    let mut seen = ColSet::new();
    let by = by.iter().copied().filter(|column| seen.insert(*column)).collect();
    Rel::Aggregate { input: Box::new(input), by, calls }
}
