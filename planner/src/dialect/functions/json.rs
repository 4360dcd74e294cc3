//! Reading JSON that is held as text.

use serde_json::Value as Json;

use super::Function;
use crate::{
    Result,
    dialect::{
        Call, Value,
        rows::{Outcome, Output},
        types::{BIGINT, TEXT, list_of},
    },
    error::invalid,
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("json json_extract json_extract_path", |c| at_path(c, TEXT, |json| Some(json.to_string()))),
    ("json_extract_string json_extract_path_text", |c| {
        at_path(c, TEXT, |json| match json {
            Json::Null => None,
            Json::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        })
    }),
    ("json_array_length", |c| at_path(c, BIGINT, |json| Some(json.as_array().map_or(0, Vec::len) as i64))),
    ("json_keys", |c| {
        at_path(c, list_of(TEXT), |json| {
            Some(json.as_object().into_iter().flatten().map(|(key, _)| Some(key.clone())).collect::<Vec<_>>())
        })
    }),
];

enum Step {
    Key(String),
    /// Counted from the end if negative.
    Index(i64),
    Pointer(String),
}

impl Step {
    fn follow<'a>(&self, json: &'a Json) -> Option<&'a Json> {
        match self {
            Self::Key(key) => json.get(key),
            Self::Index(index @ 0..) => json.get(*index as usize),
            Self::Index(back) => json.get(json.as_array()?.len().checked_sub(back.unsigned_abs() as usize)?),
            Self::Pointer(pointer) => json.pointer(pointer),
        }
    }
}

/// `$.a[0]."b c"`, `/a/0`, or one key.
fn steps(path: &str) -> Option<Vec<Step>> {
    let Some(mut rest) = path.strip_prefix('$') else {
        return Some(vec![if path.starts_with('/') { Step::Pointer(path.into()) } else { Step::Key(path.into()) }]);
    };
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let step;
        (step, rest) = if let Some(quoted) = rest.strip_prefix(".\"") {
            quoted.split_once('"').map(|(key, rest)| (Step::Key(key.into()), rest))?
        } else if let Some(plain) = rest.strip_prefix('.') {
            let (key, rest) = plain.split_at(plain.find(['.', '[']).unwrap_or(plain.len()));
            (!key.is_empty() && !key.starts_with('*')).then(|| (Step::Key(key.into()), rest))?
        } else {
            let (index, rest) = rest.strip_prefix('[')?.split_once(']')?;
            (Step::Index(index.trim_start_matches('#').parse().ok()?), rest)
        };
        steps.push(step);
    }
    Some(steps)
}

fn at_path<T: Output>(call: Call, returns: arrow::datatypes::DataType, read: fn(&Json) -> Option<T>) -> Result<Value> {
    let mut call = call.or_default(1, Value::constant("$"));
    if let Some(index) = call.args.get(1).and_then(Value::as_integer) {
        call.args[1] = Value::constant(format!("$[{index}]").as_str());
    }
    let call = call.of(&[TEXT, TEXT])?;
    let path = call.constant_text(1, "path")?;
    let steps = steps(&path)
        .ok_or_else(|| invalid!("'{path}' is not a JSON path such as '$.a[0]'; wildcards are not supported"))?;
    call.rows(returns, true, move |row| {
        Ok(steps.iter().try_fold(&parse(row.text(0))?, |json, step| step.follow(json)).and_then(read))
    })
}

fn parse(text: &str) -> Outcome<Json> {
    serde_json::from_str(text).map_err(|error| format!("malformed JSON: {error}; wrap the call in try(…) to get NULL"))
}
