//! One zero and one NaN, until the dialect provides them.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray},
    datatypes::{DataType, Float64Type},
};
use datafusion::logical_expr::{Expr, lit};

pub fn canonical(expr: Expr, data_type: &DataType) -> Expr {
    if *data_type == DataType::Float64 { expr + lit(0.0) } else { expr }
}

pub fn canonical_array(array: &ArrayRef) -> ArrayRef {
    let Some(floats) = array.as_primitive_opt::<Float64Type>() else { return array.clone() };
    Arc::new(floats.unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }))
}
