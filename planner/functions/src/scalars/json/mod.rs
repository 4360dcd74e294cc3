//! Functions that read JSON, which is held as text.

mod path;

use arrow::datatypes::DataType;

use self::path::Path;
use super::Function;
use crate::{
    Result,
    error::{RowResult, invalid},
    kernel::{Call, Value, rows::RowValue},
    logic,
    types::{BIGINT, BOOLEAN, JSON, TEXT, json::Json, list_of},
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("json json_extract json_extract_path", |call| read_as_text(call, JSON, |json| Ok(Some(json.minified())))),
    ("json_extract_string json_extract_path_text", |call| read_as_text(call, TEXT, |json| json.unquoted())),
    ("json_type", |call| read_as_text(call, TEXT, |json| Ok(Some(json.kind().to_owned())))),
    ("json_array_length", |call| read_one(with_path(call)?, BIGINT, |json| Ok(Some(json.items()?.len() as i64)))),
    ("json_keys", |call| {
        read_one(with_path(call)?, list_of(TEXT), |json| {
            Ok(Some(json.members()?.into_iter().map(|(key, _)| Some(key)).collect::<Vec<_>>()))
        })
    }),
    ("json_exists", |call| {
        let text = call.exactly::<2>()?[0].clone();
        let found = read_one(with_path(call)?, BOOLEAN, |_| Ok(Some(true)))?;
        logic::case(vec![(text.is_not_null(), found.is_not_null())], None)
    }),
    ("json_valid", |call| call.of(&[TEXT])?.map(BOOLEAN, |row| Json::is_valid(row.text(0)))),
];

/// Computes a function's result from the JSON value at its path.
type Read<T> = fn(Json) -> RowResult<Option<T>>;

/// Checks that the arguments are a text and an optional constant path or array index, and parses the path.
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

/// Binds a function that gives text or JSON for the value at a path. If the path has a wildcard, it gives a list of texts.
fn read_as_text(call: Call, returns: DataType, read: Read<String>) -> Result<Value> {
    match with_path(call)? {
        (call, path) if path.has_wildcard() => call.try_map(list_of(returns), move |row| {
            path.follow(row.text(0))?.into_iter().map(read).collect::<RowResult<Vec<_>>>()
        }),
        single => read_one(single, returns, read),
    }
}

/// Binds a function of the single value at a path. The result is NULL if there is no value there.
fn read_one<T: RowValue>((call, path): (Call, Path), returns: DataType, read: Read<T>) -> Result<Value> {
    if path.has_wildcard() {
        return Err(invalid!("the path of `{}` cannot have a wildcard; unnest what `->` gives for it", call.name));
    }
    call.rows(returns, true, move |row| path.follow(row.text(0))?.pop().map_or(Ok(None), read))
}
