//! Casts between enums and text.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, StringArray, StructArray, UInt32Array},
    datatypes::{DataType, UInt32Type},
};
use datafusion::{common::internal_err, error::Result};

use crate::types::enums::labels;

/// The position of each value among its enum's labels.
pub(crate) fn codes(values: &dyn Array) -> impl Iterator<Item = Option<u32>> {
    let codes = values.as_struct().column(0).as_primitive::<UInt32Type>();
    codes.iter().enumerate().map(|(row, code)| code.filter(|_| values.is_valid(row)))
}

/// The label of each value.
pub(super) fn to_text(values: &dyn Array) -> ArrayRef {
    let labels = labels(values.data_type());
    Arc::new(codes(values).map(|code| labels.get(code? as usize)).collect::<StringArray>())
}

/// The value of the enum `to` for each text, or NULL if it is not a label.
pub(super) fn from_text(texts: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let DataType::Struct(fields) = to else { return internal_err!("{to} is not an enum") };
    let by_label: HashMap<_, _> = labels(to).into_iter().zip(0..).collect();
    let codes: UInt32Array = texts.as_string::<i32>().iter().map(|text| by_label.get(text?).copied()).collect();
    let nulls = codes.nulls().cloned();
    Ok(Arc::new(StructArray::try_new(fields.clone(), vec![Arc::new(codes)], nulls)?))
}
