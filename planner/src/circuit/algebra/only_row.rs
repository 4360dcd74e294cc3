//! The check that a scalar subquery returned at most one row.

use arrow::{array::AsArray, datatypes::DataType, datatypes::Int64Type};
use datafusion::{
    common::{exec_err, utils::take_function_args},
    error::Result,
    logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility},
};

/// `value`, or an error where `count` is above one.
pub(super) fn only_row(value: Expr, count: Expr) -> Expr {
    ScalarUDF::new_from_impl(OnlyRow(Signature::any(2, Volatility::Immutable))).call(vec![value, count])
}

/// Whether `expr` is such a check.
pub(super) fn is_only_row(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.func.inner().downcast_ref::<OnlyRow>().is_some())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct OnlyRow(Signature);

impl ScalarUDFImpl for OnlyRow {
    fn name(&self) -> &str {
        "only_row"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let [value, _] = take_function_args(self.name(), arguments)?;
        Ok(value.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [value, counts] = take_function_args(self.name(), call.args)?;
        let counts = counts.into_array(call.number_rows)?;
        match counts.as_primitive::<Int64Type>().iter().flatten().find(|count| *count > 1) {
            Some(count) => exec_err!(
                "a subquery used as a value gave {count} rows; aggregate them, or pick one with ORDER BY and LIMIT 1"
            ),
            None => Ok(value),
        }
    }
}
