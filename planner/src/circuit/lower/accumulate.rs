//! Lowers the running metrics of `accumulate`.

use arrow::compute::SortOptions;
use datafusion::logical_expr::{Expr, SortExpr};

use super::Input;
use crate::{
    Result,
    circuit::{Accumulate, Operator, Partitioned},
    metric::RunningCall,
};

/// The operator that gives each input row and then `calls`, or `None` if a call is not a running metric.
pub(super) fn lower(input: &Input, calls: &[Expr]) -> Result<Option<Operator>> {
    let positions = |columns: &[Expr]| columns.iter().map(|column| input.position(column)).collect::<Result<Vec<_>>>();
    let (mut lowered, mut over) = (Vec::new(), None);
    for call in calls {
        let Some((call, operands)) = RunningCall::of(call) else { return Ok(None) };
        lowered.push((call.clone(), positions(&operands.args)?));
        over = Some((operands, call.appends()));
    }
    let Some((over, appends)) = over else { return Ok(None) };
    let key = |key: &SortExpr| Ok((input.position(&key.expr)?, SortOptions::new(!key.asc, key.nulls_first)));
    let order = over.order_by.iter().map(key).collect::<Result<_>>()?;
    let rows = Partitioned { input: input.node, partition: positions(&over.partition_by)?, order };
    Ok(Some(Operator::Accumulate(Accumulate { rows, calls: lowered, appends })))
}
