//! Functions of enums.

use std::sync::Arc;

use arrow::{array::UInt32Array, datatypes::DataType};

use super::Function;
use crate::{
    Result,
    cast::enums::codes,
    kernel::{Call, Value},
    scalars,
    types::enums::labels,
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("enum_range", |call| scalars::call("list_value", labels_of(&call)?)),
    ("enum_first", |call| Ok(labels_of(&call)?.swap_remove(0))),
    ("enum_last", |call| scalars::call("list_last", [scalars::call("list_value", labels_of(&call)?)?])),
    ("enum_code", |call| {
        let ty = match labels_of(&call)?.len() {
            ..256 => DataType::UInt8,
            256..65_536 => DataType::UInt16,
            _ => DataType::UInt32,
        };
        call.batches(DataType::UInt32, false, |operands| {
            Ok(Arc::new(codes(&operands.arrays[0]).collect::<UInt32Array>()))
        })?
        .try_cast(&ty)
    }),
];

/// The labels of the call's only argument. There is at least one.
fn labels_of(call: &Call) -> Result<Vec<Value>> {
    let [value] = call.exactly()?;
    match labels(&value.ty) {
        none if none.is_empty() => Err(call.mismatch("an enum")),
        labels => Ok(labels.iter().map(|label| Value::constant(label.as_str())).collect()),
    }
}
