//! Functions that give changed JSON.

use crate::{
    Result,
    error::RowResult,
    kernel::{Call, Value},
    logic,
    scalars::Function,
    types::{
        JSON, TEXT,
        json::{Json, string},
    },
};

pub(in crate::scalars) const FUNCTIONS: &[Function] = &[
    ("json_merge_patch", merge_all),
    ("json_strip_nulls", |call| {
        call.of(&[TEXT])?.try_map(JSON, |row| without_nulls(Json::parse_shallow(row.text(0))?))
    }),
    ("json_pretty", |call| call.of(&[TEXT])?.try_map(TEXT, |row| pretty(Json::parse_shallow(row.text(0))?))),
];

/// `json_merge_patch`: applies each argument to the result of those before it. A NULL patch gives NULL, and a patch to
/// NULL gives that patch.
fn merge_all(call: Call) -> Result<Value> {
    let count = call.args.len().max(2);
    let mut args = call.of(&vec![TEXT; count])?.args;
    let first = args.remove(0);
    args.into_iter().try_fold(first, |target, patch| {
        // Empty text is not JSON, so it can stand for NULL, for which the kernel would not be called.
        let target = logic::coalesce(vec![target.cast(&JSON)?.cast(&TEXT)?, Value::constant("")])?;
        Call::new("json_merge_patch", [target, patch]).try_map(JSON, |row| {
            match (row.text(0), Json::parse_shallow(row.text(1))?) {
                ("", patch) => Ok(patch.minified()),
                (target, patch) => merged(Some(Json::parse(target)?), patch),
            }
        })
    })
}

/// Applies a merge patch (RFC 7386). The members that it does not name come first.
fn merged(target: Option<Json>, patch: Json) -> RowResult<String> {
    if patch.kind() != "OBJECT" {
        return Ok(patch.minified());
    }
    let (old, new) = (target.map_or(Ok(vec![]), Json::members)?, patch.members()?);
    let kept = old.iter().filter(|(key, _)| new.iter().all(|(named, _)| named != key));
    let patched = new
        .iter()
        .filter(|(_, value)| value.kind() != "NULL")
        .map(|(key, value)| Ok((key, merged(old.iter().find(|(own, _)| own == key).map(|(_, own)| *own), *value)?)));
    object(kept.map(|(key, value)| Ok((key, value.minified()))).chain(patched))
}

/// `json` without the members, at any depth, whose value is `null`.
fn without_nulls(json: Json) -> RowResult<String> {
    match json.kind() {
        "ARRAY" => {
            Ok(format!("[{}]", json.items()?.into_iter().map(without_nulls).collect::<RowResult<Vec<_>>>()?.join(",")))
        }
        "OBJECT" => {
            let members = json.members()?;
            object(
                members
                    .iter()
                    .filter(|(_, value)| value.kind() != "NULL")
                    .map(|(key, value)| Ok((key, without_nulls(*value)?))),
            )
        }
        _ => Ok(json.minified()),
    }
}

/// The object of these keys and JSON texts.
fn object<'a>(members: impl Iterator<Item = RowResult<(&'a String, String)>>) -> RowResult<String> {
    let members = members.map(|member| member.map(|(key, value)| format!("{}:{value}", string(key))));
    Ok(format!("{{{}}}", members.collect::<RowResult<Vec<_>>>()?.join(",")))
}

/// `json` with a line for each item and member, indented by four spaces for each level.
fn pretty(json: Json) -> RowResult<String> {
    let minified = json.minified();
    let mut text = String::new();
    let mut depth = 0;
    let mut last = "";
    for token in Json::parse(&minified)?.tokens().map(|token| token.as_str()) {
        let (follows_bracket, closes) = (matches!(last, "[" | "{"), matches!(token, "]" | "}"));
        depth = depth + usize::from(follows_bracket) - usize::from(closes);
        if last == "," || follows_bracket != closes {
            text.extend(["\n", &"    ".repeat(depth)]);
        }
        text += if token == ":" { ": " } else { token };
        last = token;
    }
    Ok(text)
}
