//! ENUM types.
//!
//! An Arrow type cannot list an enum's labels, so within a plan an enum is a struct of one field. The field's name holds
//! the labels, and its value is the label's position. Sorts, groups and joins then follow the enum's order with no code
//! of their own. Results and tables have VARCHAR in its place.

use arrow::datatypes::{DataType, Field};

/// The start of the field's name. The labels follow as a JSON array.
const PREFIX: &str = "\u{1}enum";

/// The enum with these labels, in this order.
pub(crate) fn enum_of(labels: &[&str]) -> DataType {
    let name = format!("{PREFIX}{}", serde_json::Value::from(labels));
    DataType::Struct(vec![Field::new(name, DataType::UInt32, true)].into())
}

/// Whether `ty` is an enum.
pub fn is_enum(ty: &DataType) -> bool {
    let DataType::Struct(fields) = ty else { return false };
    matches!(&fields[..], [code] if code.name().starts_with(PREFIX) && *code.data_type() == DataType::UInt32)
}

/// The labels of `ty`, in order. There are none unless it is an enum.
pub(crate) fn labels(ty: &DataType) -> Vec<String> {
    match ty {
        DataType::Struct(fields) if is_enum(ty) => {
            serde_json::from_str(&fields[0].name()[PREFIX.len()..]).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}
