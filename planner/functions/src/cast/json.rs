//! Casts to and from JSON.

use arrow::{array::ArrayRef, compute::cast, datatypes::DataType};
use datafusion::error::Result;

use crate::{
    kernel::{Operands, rows::map_rows},
    types::{BOOLEAN, JSON, TEXT, is_whole, json::Json},
};

/// Casts text to JSON. Text that is not valid JSON is an error, or NULL if `lenient`.
pub(super) fn from_text(texts: &ArrayRef, lenient: bool) -> Result<ArrayRef> {
    map_rows(&Operands::single(texts), &JSON, &|row| match row.text(0) {
        text if Json::is_valid(text) => Ok(Some(text.to_owned())),
        _ if lenient => Ok(None),
        text => Json::parse(text).map(|_| None),
    })
}

/// The first half of a cast from JSON to `to`: it gives text, which is then cast as usual. `"5"` becomes 5, `true`
/// becomes 1, and `null` becomes NULL. For an integer type, `2.5` is rounded as a float is.
pub(super) fn scalar_text(documents: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let to_whole = is_whole(to);
    map_rows(&Operands::single(&cast(documents, &TEXT)?), &TEXT, &|row| {
        let json = Json::parse(row.text(0))?;
        let Some(text) = json.unquoted()? else { return Ok(None) };
        Ok(Some(match (json.kind(), text.parse::<f64>()) {
            ("BOOLEAN", _) => u8::from(text == "true").to_string(),
            // DuckDB does not round a number in a JSON string. With its quotes, the cast fails here too.
            ("VARCHAR", _) if to_whole && text.contains(['.', 'e']) => json.minified(),
            ("VARCHAR", _) => text,
            // A decimal keeps the digits that a float would lose.
            ("DOUBLE", _) if matches!(to, DataType::Decimal128(..)) => json.text().to_owned(),
            (_, Ok(number)) if *to == BOOLEAN => (number != 0.0).to_string(),
            (_, Ok(number)) if to_whole && text.contains('.') => number.round_ties_even().to_string(),
            _ => text,
        }))
    })
}
