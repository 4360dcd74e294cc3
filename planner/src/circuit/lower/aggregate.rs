//! Lowers the aggregates that keep a state for each group.

use std::sync::Arc;

use datafusion::{
    logical_expr::{Expr, ExprSchemable},
    physical_expr::{
        PhysicalExpr,
        expressions::{Column, Literal},
    },
};

use super::Input;
use crate::{
    Result,
    circuit::{Aggregate, AggregateCall, Operands, Operator},
    metric::AggFunction,
};

/// The operator that gives `by` and then `calls`, or `None` if a call needs its whole group.
pub(super) fn lower(input: &Input, by: &[usize], calls: &[Expr]) -> Result<Option<Operator>> {
    let mut lowered = Vec::new();
    for call in calls {
        let Expr::AggregateFunction(call) = call else { return Ok(None) };
        let Some(function) = AggFunction::of_udaf(&call.func) else { return Ok(None) };
        let operands = Operands {
            // Repeats make no difference to an extreme.
            distinct: call.params.distinct && function.ranking().is_none(),
            filter: call.params.filter.as_deref().map(|filter| input.position(filter)).transpose()?,
            ..operands(input, &call.params.args)?
        };
        lowered.push(AggregateCall { function, operands });
    }
    Ok(Some(Operator::Aggregate(Aggregate { input: input.node, by: by.to_vec(), calls: lowered })))
}

/// `args` in every row.
pub(super) fn operands(input: &Input, args: &[Expr]) -> Result<Operands> {
    let compile = |arg: &Expr| -> Result<Arc<dyn PhysicalExpr>> {
        Ok(match arg {
            Expr::Literal(value, _) => Arc::new(Literal::new(value.clone())),
            column => {
                let position = input.position(column)?;
                Arc::new(Column::new(input.schema.field(position).name(), position))
            }
        })
    };
    Ok(Operands {
        args: args.iter().map(compile).collect::<Result<_>>()?,
        types: args.iter().map(|arg| arg.get_type(&input.schema)).collect::<Result<_, _>>()?,
        distinct: false,
        filter: None,
    })
}
