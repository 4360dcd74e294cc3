//! Reading JSON that is held as text.

mod document;
mod path;

use arrow::datatypes::DataType;

use self::{document::Json, path::Path};
use super::Function;
use crate::{
    Result,
    dialect::{
        Call, Value, logic,
        rows::{Outcome, Output},
        types::{BIGINT, BOOLEAN, TEXT, is_whole, list_of},
    },
    error::invalid,
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("json json_extract json_extract_path", |c| {
        let found = texts(c, |json| Ok(Some(json.minified())))?;
        Ok(Value { is_json: found.ty == TEXT, ..found })
    }),
    ("json_extract_string json_extract_path_text", |c| texts(c, |json| json.unquoted())),
    ("json_type", |c| texts(c, |json| Ok(Some(json.kind().to_owned())))),
    ("json_array_length", |c| one(with_path(c)?, BIGINT, |json| Ok(Some(json.items()?.len() as i64)))),
    ("json_keys", |c| {
        one(with_path(c)?, list_of(TEXT), |json| {
            Ok(Some(json.members()?.into_iter().map(|(key, _)| Some(key)).collect::<Vec<_>>()))
        })
    }),
    ("json_exists", |c| {
        let text = c.exactly::<2>()?[0].clone();
        let found = one(with_path(c)?, BOOLEAN, |_| Ok(Some(true)))?;
        logic::case(vec![(text.is_not_null(), found.is_not_null())], None)
    }),
    ("json_valid", |c| c.of(&[TEXT])?.map(BOOLEAN, |r| Json::is_valid(r.text(0)))),
];

type Read<T> = fn(Json) -> Outcome<Option<T>>;

/// `CAST(value AS JSON)`, or if `lenient`, `TRY_CAST`.
pub(crate) fn cast(value: Value, lenient: bool) -> Result<Value> {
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

/// The text from which `json` is cast to `to`: `"5"` is 5, `true` is 1, `null` is NULL, and `2.5` rounds as a float does.
pub(in crate::dialect) fn scalar_text(json: Value, to: &DataType) -> Result<Value> {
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
            // A string is not rounded, and in its quotes it is no number.
            ("VARCHAR", _) if whole && text.contains(['.', 'e']) => json.minified(),
            ("VARCHAR", _) => text,
            (_, Ok(number)) if boolean => (number != 0.0).to_string(),
            (_, Ok(number)) if whole && text.contains('.') => number.round_ties_even().to_string(),
            _ => text,
        }))
    })
}

/// Requires a text and a constant path or index, which may be left out.
fn with_path(call: Call) -> Result<(Call, Path)> {
    let mut call = call.or_default(1, Value::constant("$"));
    if let Some(index) = call.args.get(1).and_then(Value::as_integer) {
        call.args[1] = Value::constant(format!("$[{index}]").as_str());
    }
    let call = call.of(&[TEXT, TEXT])?;
    let text = call.constant_text(1, "path")?;
    let path =
        Path::parse(&text).ok_or_else(|| invalid!("'{text}' is not a JSON path such as '$.a[0]' or '$.a[*]'"))?;
    Ok((call, path))
}

/// Reads the value at a path as text, or the values at a path with a wildcard as a list.
fn texts(call: Call, read: Read<String>) -> Result<Value> {
    match with_path(call)? {
        (call, path) if path.has_wildcard() => call.try_map(list_of(TEXT), move |row| {
            path.follow(row.text(0))?.into_iter().map(read).collect::<Outcome<Vec<_>>>()
        }),
        single => one(single, TEXT, read),
    }
}

fn one<T: Output>((call, path): (Call, Path), returns: DataType, read: Read<T>) -> Result<Value> {
    if path.has_wildcard() {
        return Err(invalid!("the path of `{}` cannot have a wildcard; unnest what `->` gives for it", call.name));
    }
    call.rows(returns, true, move |row| path.follow(row.text(0))?.pop().map_or(Ok(None), read))
}
