//! Lowers the running metrics of `accumulate`.

use arrow::compute::SortOptions;
use datafusion::logical_expr::{Expr, SortExpr};

use super::CallInput;
use crate::{
    Result,
    circuit::{Accumulate, Operator, Partitioned},
    metric::RunningCall,
};

/// The operator that outputs each input row followed by `calls`, or `None` if a call is not a running metric.
pub(super) fn lower(input: &CallInput, calls: &[Expr]) -> Result<Option<Operator>> {
    let mut lowered = Vec::new();
    let mut over = None;
    for call in calls {
        let Some((call, window)) = RunningCall::of(call) else { return Ok(None) };
        over = Some((window, call.appends()));
        lowered.push((call.clone(), input.operands(&window.args)?));
    }
    let Some((over, appends)) = over else { return Ok(None) };
    let partition = over.partition_by.iter().map(|column| input.position(column)).collect::<Result<_>>()?;
    let key = |key: &SortExpr| Ok((input.position(&key.expr)?, SortOptions::new(!key.asc, key.nulls_first)));
    let order = over.order_by.iter().map(key).collect::<Result<_>>()?;
    let rows = Partitioned { input: input.node, partition, order };
    Ok(Some(Operator::Accumulate(Accumulate { rows, calls: lowered, appends })))
}
