//! Casts to and from JSON, which is held as text.

use arrow::datatypes::DataType;

use crate::{
    Result,
    error::invalid,
    kernel::{Call, Value},
    types::{BOOLEAN, TEXT, is_whole, json::Json},
};

/// `CAST(value AS JSON)`, or if `lenient`, `TRY_CAST`.
pub fn cast(value: Value, lenient: bool) -> Result<Value> {
    if !(matches!(value.ty, TEXT | BOOLEAN | DataType::Null) || value.ty.is_integer()) {
        return Err(invalid!("{} cannot be cast to JSON, which can only be read from text", value.type_name()));
    }
    let name = if lenient { "try_json_text" } else { "json_text" };
    let text = Call::new(name, [value.cast(&TEXT)?]).rows(TEXT, !lenient, move |r| match r.text(0) {
        text if Json::is_valid(text) => Ok(Some(text.to_owned())),
        _ if lenient => Ok(None),
        text => Json::parse(text).map(|_| None),
    })?;
    Ok(Value { is_json: true, ..text })
}

/// The first half of a cast from JSON to `to`: it gives text, which is then cast as usual. `"5"` becomes 5, `true`
/// becomes 1, and `null` becomes NULL. For an integer type, `2.5` is rounded as a float is.
pub(crate) fn scalar_text(json: Value, to: &DataType) -> Result<Value> {
    let whole = is_whole(to);
    let boolean = *to == BOOLEAN;
    let name = if whole {
        "json_whole"
    } else if boolean {
        "json_boolean"
    } else {
        "json_scalar"
    };
    Call::new(name, [json]).rows(TEXT, true, move |r| {
        let json = Json::parse(r.text(0))?;
        let Some(text) = json.unquoted()? else { return Ok(None) };
        Ok(Some(match (json.kind(), text.parse::<f64>()) {
            ("BOOLEAN", _) => u8::from(text == "true").to_string(),
            // DuckDB does not round a number in a JSON string. Keeping the quotes makes the cast fail, as it does
            // there.
            ("VARCHAR", _) if whole && text.contains(['.', 'e']) => json.minified(),
            ("VARCHAR", _) => text,
            (_, Ok(number)) if boolean => (number != 0.0).to_string(),
            (_, Ok(number)) if whole && text.contains('.') => number.round_ties_even().to_string(),
            _ => text,
        }))
    })
}
