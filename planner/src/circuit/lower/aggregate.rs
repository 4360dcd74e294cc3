//! Lowers the aggregates that keep a state for each group.

use datafusion::logical_expr::Expr;

use super::Input;
use crate::{Result, circuit::Operator};

/// The operator that gives `by` and then `calls`, or `None` if a call needs its whole group.
pub(super) fn lower(_input: &Input, _by: &[usize], _calls: &[Expr]) -> Result<Option<Operator>> {
    Ok(None)
}
