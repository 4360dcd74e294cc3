//! Casts JSON to lists, maps and structs, one level at a time.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, Float64Array, LargeStringArray, StringArray, StructArray},
    datatypes::{DataType, Fields},
};
use datafusion::{
    common::exec_err,
    error::{DataFusionError, Result},
};

use super::{convert, print};
use crate::{
    error::RowResult,
    kernel::lists::{lists_of, maps_of},
    types::{JSON, TEXT, is_enum, json::Json, map_parts, name_in_plan},
};

/// What to do with JSON that does not have the wanted shape or types.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Misfit {
    /// It becomes NULL.
    Null,
    /// It is an error, but an object may have more keys than the struct has fields.
    ErrorUnlessExtra,
    /// It is an error.
    Error,
}

/// Converts an array of JSON to `to`.
pub(crate) fn from_json(documents: &ArrayRef, to: &DataType, misfit: Misfit) -> Result<ArrayRef> {
    let values = documents.as_string::<i64>().iter().map(|text| text.map(Json::parse).transpose());
    build(values.collect::<Result<_, _>>().map_err(DataFusionError::Execution)?, to, misfit)
}

fn build(mut values: Vec<Option<Json>>, to: &DataType, misfit: Misfit) -> Result<ArrayRef> {
    values.iter_mut().for_each(|value| *value = value.filter(|json| json.kind() != "NULL"));
    let lenient = misfit == Misfit::Null;
    // The value, unless it is of another kind.
    let of_kind = |value: Option<Json<'_>>, kind: &str| match value {
        Some(json) if json.kind() != kind && !lenient => {
            wrong(json, to, &format!("it is not an {}", kind.to_lowercase()))
        }
        value => Ok(value.is_some_and(|json| json.kind() == kind)),
    };
    match to {
        _ if *to == TEXT || is_enum(to) => {
            let texts = values.into_iter().map(|value| value.map_or(Ok(None), as_text));
            let texts = texts.collect::<Result<StringArray, _>>().map_err(DataFusionError::Execution)?;
            convert(&(Arc::new(texts) as ArrayRef), to, lenient)
        }
        DataType::List(item) => {
            let (mut items, mut lengths) = (Vec::new(), Vec::new());
            for value in values {
                let own = value.map_or(Ok(vec![]), Json::items).map_err(DataFusionError::Execution)?;
                lengths.push(of_kind(value, "ARRAY")?.then_some(own.len()));
                items.extend(own.into_iter().map(Some));
            }
            lists_of(build(items, item.data_type(), misfit)?, &lengths)
        }
        DataType::Struct(fields) => {
            let mut columns = vec![Vec::new(); fields.len()];
            for &value in &values {
                let members = value.map_or(Ok(vec![]), Json::members).map_err(DataFusionError::Execution)?;
                if let (true, Some(object)) = (of_kind(value, "OBJECT")?, value)
                    && let Some(why) = unfit_key(&members, fields, misfit)
                {
                    return wrong(object, to, &why);
                }
                for (column, field) in columns.iter_mut().zip(fields) {
                    column.push(members.iter().find(|(key, _)| key == field.name()).map(|(_, value)| *value));
                }
            }
            let columns =
                columns.into_iter().zip(fields).map(|(column, field)| build(column, field.data_type(), misfit));
            let nulls = values.iter().map(Option::is_some).collect();
            Ok(Arc::new(StructArray::try_new(fields.clone(), columns.collect::<Result<_>>()?, Some(nulls))?))
        }
        _ if let Some((key_type, value_type)) = map_parts(to) => {
            let (mut members, mut lengths) = (Vec::new(), Vec::new());
            for value in values {
                let own = value.map_or(Ok(vec![]), Json::members).map_err(DataFusionError::Execution)?;
                lengths.push(of_kind(value, "OBJECT")?.then_some(own.len()));
                members.extend(own);
            }
            let keys: ArrayRef = Arc::new(StringArray::from_iter_values(members.iter().map(|(key, _)| key)));
            let values = build(members.iter().map(|(_, value)| Some(*value)).collect(), value_type, misfit)?;
            maps_of(to, [convert(&keys, key_type, lenient)?, values], lengths, lenient)
        }
        _ => {
            let spell = |json: Json| if *to == JSON { json.minified() } else { json.text().to_owned() };
            let documents: LargeStringArray = values.into_iter().map(|value| value.map(spell)).collect();
            convert(&(Arc::new(documents) as ArrayRef), to, lenient)
        }
    }
}

/// The text of a value. It is that of `->>`, except that a float is written as SQL writes it.
fn as_text(json: Json) -> RowResult<Option<String>> {
    match json.text().parse::<f64>() {
        Ok(number) if number.is_finite() && json.text().contains(['.', 'e', 'E']) => {
            print(&(Arc::new(Float64Array::from(vec![number])) as ArrayRef), 0).map(Some)
        }
        _ => json.unquoted(),
    }
}

/// Why an object with these `members` does not fit a struct with these `fields`, if it does not.
fn unfit_key(members: &[(String, Json)], fields: &Fields, misfit: Misfit) -> Option<String> {
    if misfit == Misfit::Null {
        return None;
    }
    let extra = members.iter().find(|(key, _)| misfit == Misfit::Error && fields.find(key).is_none());
    let extra = extra.map(|(key, _)| format!("it has the unknown key `{}`", key.escape_debug()));
    extra.or_else(|| {
        fields.iter().map(|field| field.name()).find_map(|name| {
            match members.iter().filter(|(key, _)| key == name).count() {
                0 => Some(format!("it lacks the key `{name}`")),
                1 => None,
                _ => Some(format!("it repeats the key `{name}`")),
            }
        })
    })
}

/// The error for a value that cannot become a `to`.
fn wrong<T>(json: Json, to: &DataType, why: &str) -> Result<T> {
    let shown: String = json.minified().chars().take(80).collect();
    exec_err!("cannot cast {shown} to {}, because {why}; use TRY_CAST or `from_json` to get NULL", name_in_plan(to))
}
