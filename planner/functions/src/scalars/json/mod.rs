//! Functions of JSON, which is held as text. This file has those that read it.

pub(crate) mod build;
pub(super) mod edit;
mod path;
mod walk;

use arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;

use self::path::Path;
pub use self::walk::nodes;
use super::Function;
use crate::{
    Error, Result,
    error::{RowResult, invalid},
    kernel::{Call, Value, rows::RowValue},
    logic, scalars,
    types::{BIGINT, BOOLEAN, JSON, TEXT, is_whole, json::Json, list_of},
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("json json_extract json_extract_path", |call| {
        for_each_path(call, |call| read_as_text(call, JSON, |json| Ok(Some(json.minified()))))
    }),
    ("json_extract_string json_extract_path_text", |call| {
        for_each_path(call, |call| read_as_text(call, TEXT, |json| json.unquoted()))
    }),
    ("json_value", |call| {
        for_each_path(call, |call| {
            read_as_text(call, TEXT, |json| {
                Ok((!matches!(json.kind(), "OBJECT" | "ARRAY" | "NULL")).then(|| json.minified()))
            })
        })
    }),
    ("json_type", |call| for_each_path(call, |call| read_as_text(call, TEXT, |json| Ok(Some(json.kind().to_owned()))))),
    ("json_array_length", |call| {
        for_each_path(call, |call| read_one(with_path(call)?, BIGINT, |json| Ok(Some(json.items()?.len() as i64))))
    }),
    ("json_keys", |call| {
        for_each_path(call, |call| {
            read_one(with_path(call)?, list_of(TEXT), |json| {
                Ok(Some(json.members()?.into_iter().map(|(key, _)| Some(key)).collect::<Vec<_>>()))
            })
        })
    }),
    ("json_exists", |call| {
        for_each_path(call, |call| {
            let known = call.exactly::<2>()?.iter().map(Value::is_not_null).collect();
            let found = read_one(with_path(call)?, BOOLEAN, |_| Ok(Some(true)))?;
            logic::case(vec![(logic::connect(Operator::And, known)?, found.is_not_null())], None)
        })
    }),
    ("json_valid", |call| call.of(&[TEXT])?.map(BOOLEAN, |row| Json::is_valid(row.text(0)))),
    ("json_contains", |call| {
        call.of(&[TEXT, TEXT])?
            .try_map(BOOLEAN, |row| contains(Json::parse_shallow(row.text(0))?, Json::parse_shallow(row.text(1))?))
    }),
];

/// Computes a function's result from the JSON value at its path.
type Read<T> = fn(Json) -> RowResult<Option<T>>;

/// Binds a function of a text and a path. A constant list of paths gives a list of its results.
fn for_each_path(call: Call, bind: super::Bind) -> Result<Value> {
    let (Some(paths), [text, _]) = (call.args.get(1).and_then(Value::as_texts), &call.args[..]) else {
        return bind(call);
    };
    let results = paths.iter().map(|path| bind(Call::new(&call.name, [text.clone(), Value::constant(path.as_str())])));
    logic::case(vec![(text.is_not_null(), scalars::call("list_value", results.collect::<Result<Vec<_>>>()?)?)], None)
}

/// Checks that the arguments are a text and an optional path or array index. A constant path is parsed now.
fn with_path(call: Call) -> Result<(Call, Option<Path>)> {
    let mut call = call.or_default(1, Value::constant("$"));
    if is_whole(call.ty(1)) {
        call.args[1] = scalars::call("||", [Value::constant("$["), call.args[1].clone(), Value::constant("]")])?;
    }
    let call = call.of(&[TEXT, TEXT])?;
    let path = call.args[1].as_text().map(parse_path).transpose().map_err(Error::Invalid)?;
    Ok((call, path))
}

fn parse_path(text: &str) -> RowResult<Path> {
    Path::parse(text).ok_or_else(|| format!("'{text}' is not a JSON path such as '$.a[0]' or '$.a[*]'"))
}

/// Binds a function that gives text or JSON for the value at a path. If the path has a wildcard, it gives a list of texts.
fn read_as_text(call: Call, returns: DataType, read: Read<String>) -> Result<Value> {
    match with_path(call)? {
        (call, Some(path)) if path.has_wildcard() => call.try_map(list_of(returns), move |row| {
            path.follow(row.text(0))?.into_iter().map(read).collect::<RowResult<Vec<_>>>()
        }),
        single => read_one(single, returns, read),
    }
}

/// Binds a function of the single value at a path. The result is NULL if there is no value there.
fn read_one<T: RowValue>((call, path): (Call, Option<Path>), returns: DataType, read: Read<T>) -> Result<Value> {
    if path.as_ref().is_some_and(Path::has_wildcard) {
        return Err(invalid!("the path of `{}` cannot have a wildcard; unnest what `->` gives for it", call.name));
    }
    call.rows(returns, true, move |row| {
        let mut found = match &path {
            Some(path) => path.follow(row.text(0))?,
            None => match parse_path(row.text(1))? {
                path if path.has_wildcard() => return Err("a JSON path with a wildcard must be a constant".into()),
                path => path.follow(row.text(0))?,
            },
        };
        found.pop().map_or(Ok(None), read)
    })
}

/// `json_contains`: whether `whole`, or a value at any depth in it, [covers] `part`.
fn contains(whole: Json, part: Json) -> RowResult<bool> {
    let mut inner = whole.items()?.into_iter().chain(whole.members()?.into_iter().map(|(_, value)| value));
    inner.try_fold(covers(whole, part)?, |found, inner| Ok(found || contains(inner, part)?))
}

/// Whether `whole` equals `part`, except that its arrays and objects may have more in them.
fn covers(whole: Json, part: Json) -> RowResult<bool> {
    let any = |candidates: Vec<Json>, wanted: Json| -> RowResult<bool> {
        candidates.into_iter().try_fold(false, |found, own| Ok(found || covers(own, wanted)?))
    };
    match (whole.kind(), part.kind()) {
        ("ARRAY", "ARRAY") => {
            part.items()?.into_iter().try_fold(true, |all, item| Ok(all && any(whole.items()?, item)?))
        }
        ("OBJECT", "OBJECT") => part.members()?.into_iter().try_fold(true, |all, (key, value)| {
            let own = whole.members()?.into_iter().find(|(own, _)| *own == key).map(|(_, own)| own);
            Ok(all && any(Vec::from_iter(own), value)?)
        }),
        _ => Ok(whole.minified() == part.minified()),
    }
}
