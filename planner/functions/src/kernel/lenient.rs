//! Expressions that give NULL for a row in place of an error.

use arrow::{
    array::{Array, ArrayRef, new_null_array},
    compute::concat,
};
use datafusion::{
    common::tree_node::{Transformed, TreeNode},
    error::Result,
    logical_expr::{Expr, expr::ScalarFunction},
};

use super::{Kernel, Operands, Role, failure::is_faulty_function};

/// `expr`, with each of our kernels giving NULL for the rows on which it would fail.
pub fn lenient(expr: Expr) -> Expr {
    let replace = |part| {
        let Expr::ScalarFunction(call) = part else { return Ok(Transformed::no(part)) };
        let Some(kernel) = Kernel::of(&call).filter(|kernel| kernel.can_fail) else {
            return Ok(Transformed::no(Expr::ScalarFunction(call)));
        };
        let strict = ScalarFunction::new_udf(call.func.clone(), Vec::new());
        let run = move |operands: &Operands| run_leniently(Kernel::of(&strict).expect("it is a kernel"), operands);
        let properties = super::Properties { role: Role::Other, ..kernel.properties.clone() };
        let kernel =
            Kernel::new(format!("try {}", kernel.name), properties, kernel.returns.clone(), false, Box::new(run));
        Ok(Transformed::yes(kernel.call(call.args)))
    };
    expr.transform_up(replace).expect("the rewriter cannot fail").data
}

/// A batch that fails is split in two, until the rows that fail are alone.
fn run_leniently(kernel: &Kernel, operands: &Operands) -> Result<ArrayRef> {
    let rows = operands.rows;
    match (kernel.run)(operands) {
        Ok(results) if results.len() == rows => return Ok(results),
        Err(error) if is_faulty_function(&error) => return Err(error),
        _ if rows <= 1 => return Ok(new_null_array(&kernel.returns, rows)),
        _ => {}
    }
    let part = |rows| run_leniently(kernel, &operands.slice(rows));
    Ok(concat(&[&part(0..rows / 2)?, &part(rows / 2..rows)?])?)
}
