//! Functions that make JSON from SQL's values, and SQL's values from JSON.

use arrow::datatypes::{DataType, Field};
use sqlparser::{dialect::DuckDbDialect, parser::Parser, tokenizer::Token};

use crate::{
    Error, Result,
    cast::{
        from_json::{Misfit, from_json},
        to_json::to_json,
    },
    error::invalid,
    kernel::{BuiltInData, Call, Value},
    logic,
    scalars::{self, Function},
    types::{JSON, TEXT, from_sql, json::Json, list_of},
};

pub(in crate::scalars) const FUNCTIONS: &[Function] = &[
    ("to_json json_quote array_to_json row_to_json", |call| call.exactly().and_then(|[value]| encoded(value))),
    ("json_array", |call| enclosed("[", call.args.into_iter().map(or_null).collect::<Result<_>>()?, "]")),
    ("json_object", |call| {
        if call.args.len() % 2 == 1 || call.args.iter().step_by(2).any(|key| !key.converts_to(&TEXT)) {
            return Err(call.mismatch("keys, which are text, each followed by its value"));
        }
        let members = call.args.chunks(2).map(|pair| member(pair[0].clone(), pair[1].clone()));
        enclosed("{", members.collect::<Result<_>>()?, "}")
    }),
    ("from_json json_transform", |call| transform(call, Misfit::Null)),
    ("from_json_strict json_transform_strict", |call| transform(call, Misfit::ErrorUnlessExtra)),
];

/// `to_json(value)`.
fn encoded(value: Value) -> Result<Value> {
    // Only a date beyond the calendar's range has no text.
    let can_fail = crate::types::holds(&value.ty, DataType::is_temporal);
    Call::new("to_json", [value]).batches(JSON, can_fail, |operands| to_json(&operands.arrays[0]))
}

/// The JSON text of `value`, which is `null` for NULL.
fn or_null(value: Value) -> Result<Value> {
    logic::coalesce(vec![encoded(value)?.cast(&TEXT)?, Value::constant("null")])
}

/// The text `"key":value`. A NULL key is an error.
pub(crate) fn member(key: Value, value: Value) -> Result<Value> {
    let key = key.cast(&TEXT)?;
    let key = match key.as_text() {
        Some(_) => key,
        None => logic::refuse(key.is_null(), "the key of a JSON object cannot be NULL", key)?,
    };
    scalars::call("||", [or_null(key)?, Value::constant(":"), or_null(value)?])
}

/// The JSON that has the texts of `parts` between the brackets `open` and `close`.
pub(crate) fn enclosed(open: &str, parts: Vec<Value>, close: &str) -> Result<Value> {
    let mut pieces = vec![Value::constant(open)];
    for (at, part) in parts.into_iter().enumerate() {
        pieces.extend((at > 0).then(|| Value::constant(",")).into_iter().chain([part]));
    }
    pieces.push(Value::constant(close));
    // The text is JSON already, so it is not checked again, as a cast would.
    Call::new("as_checked_json", [scalars::call("||", pieces)?])
        .batches(JSON, false, |operands| Ok(arrow::compute::cast(&operands.arrays[0], &JSON)?))
}

/// `from_json(json, structure)`.
fn transform(call: Call, misfit: Misfit) -> Result<Value> {
    let mut call = call.reading(BuiltInData::ZoneRules).of(&[TEXT, TEXT])?;
    let ty = structure(Json::parse_shallow(&call.constant_text(1, "structure")?).map_err(Error::Invalid)?)?;
    call.args[0] = call.args[0].clone().cast(&JSON)?;
    call.batches(ty.clone(), true, move |operands| from_json(&operands.arrays[0], &ty, misfit))
}

/// The type that a structure such as `{"a": "INTEGER", "b": ["VARCHAR"]}` describes.
fn structure(json: Json) -> Result<DataType> {
    let wrong =
        || invalid!(r#"{} does not describe a type; write one such as {{"a": "INTEGER", "b": ["DATE"]}}"#, json.text());
    let (items, members) = (json.items().map_err(Error::Invalid)?, json.members().map_err(Error::Invalid)?);
    match (json.kind(), &items[..]) {
        ("ARRAY", [item]) => Ok(list_of(structure(*item)?)),
        ("OBJECT", _) if !members.is_empty() => {
            let fields = members.into_iter().map(|(name, json)| Ok(Field::new(name, structure(json)?, true)));
            Ok(DataType::Struct(fields.collect::<Result<_>>()?))
        }
        ("VARCHAR", _) => {
            let name = json.unquoted().map_err(Error::Invalid)?.filter(|name| name.matches(['[', '(']).count() < 32);
            let mut parser = Parser::new(&DuckDbDialect).try_with_sql(&name.ok_or_else(wrong)?).map_err(|_| wrong())?;
            let ty = parser.parse_data_type().ok().filter(|_| parser.peek_token().token == Token::EOF);
            from_sql(&ty.ok_or_else(wrong)?)
        }
        _ => Err(wrong()),
    }
}
