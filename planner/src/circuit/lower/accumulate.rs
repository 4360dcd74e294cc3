//! Lowers the running metrics of `accumulate`.

use datafusion::logical_expr::Expr;

use super::Input;
use crate::{Result, circuit::Operator};

/// The operator that gives each input row and then `calls`, or `None` if a call is not a running metric.
pub(super) fn lower(_input: &Input, _calls: &[Expr]) -> Result<Option<Operator>> {
    Ok(None)
}
