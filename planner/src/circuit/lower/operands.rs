//! The operands of aggregate and window calls. An operator reads only columns and literals, so any other expression is
//! first computed by a projection beneath it.

use std::sync::Arc;

use datafusion::{
    logical_expr::{Expr, ExprSchemable},
    physical_expr::{
        PhysicalExpr,
        expressions::{Column, Literal},
    },
};

use super::{
    CallInput,
    graph::{Graph, NodeRef},
};
use crate::{
    Result,
    circuit::{Operands, algebra::Col},
};

impl Graph {
    /// A column that holds `expr`. If it is new, it is added to `computed`.
    pub(super) fn hoist(&mut self, expr: Expr, computed: &mut Vec<(Col, Expr)>) -> Result<Col> {
        let known =
            Col::of(&expr).or_else(|| computed.iter().find(|(_, other)| *other == expr).map(|(known, _)| *known));
        if let Some(column) = known {
            return Ok(column);
        }
        let (column, expr) = self.columns.define("operand", expr)?;
        computed.push((column, expr));
        Ok(column)
    }

    /// Makes each of `args` a column or a literal, and `filter` a column.
    pub(super) fn hoist_operands(
        &mut self,
        args: &mut [Expr],
        filter: Option<&mut Expr>,
        computed: &mut Vec<(Col, Expr)>,
    ) -> Result<()> {
        for operand in args.iter_mut().filter(|arg| arg.as_literal().is_none()).chain(filter) {
            *operand = self.hoist(operand.clone(), computed)?.expr();
        }
        Ok(())
    }

    /// Compiles `args` and `filter` over `rows`. They must have been [hoisted](Self::hoist_operands).
    pub(super) fn operands(&self, rows: &NodeRef, args: &[Expr], filter: Option<&Expr>) -> Result<Operands> {
        let input = self.input(rows)?;
        let args: Vec<_> = args.iter().map(|arg| self.local(rows, arg.clone())).collect();
        let filter = filter.map(|filter| input.position(&self.local(rows, filter.clone()))).transpose()?;
        Ok(Operands { filter, ..input.operands(&args)? })
    }
}

impl CallInput {
    /// Compiles `args`, which are columns of this input or literals, with no filter.
    pub(super) fn operands(&self, args: &[Expr]) -> Result<Operands> {
        let compile = |arg: &Expr| -> Result<Arc<dyn PhysicalExpr>> {
            Ok(match arg {
                Expr::Literal(value, _) => Arc::new(Literal::new(value.clone())),
                column => {
                    let position = self.position(column)?;
                    Arc::new(Column::new(self.schema.field(position).name(), position))
                }
            })
        };
        Ok(Operands {
            args: args.iter().map(compile).collect::<Result<_>>()?,
            types: args.iter().map(|arg| arg.get_type(&self.schema)).collect::<Result<_, _>>()?,
            distinct: false,
            filter: None,
            order: Vec::new(),
        })
    }
}
