//! Casts of lists, maps and structs.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array},
    datatypes::{DataType, Fields},
};
use datafusion::{common::internal_err, error::Result};

use crate::types::is_tuple;

/// Whether one nested type can be cast to another.
pub(super) fn castable(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::List(from), DataType::List(to)) | (DataType::Map(from, _), DataType::Map(to, _)) => {
            super::castable(from.data_type(), to.data_type())
        }
        (DataType::Struct(from), DataType::Struct(to)) => {
            let sources = sources(from, to);
            let pairs = || sources.iter().zip(to).filter_map(|(source, to)| Some((&from[(*source)?], to)));
            pairs().next().is_some() && pairs().all(|(from, to)| super::castable(from.data_type(), to.data_type()))
        }
        _ => false,
    }
}

/// For each field of `to`, the position of the field of `from` that fills it. Fields match by name, or by position if
/// `from` is a tuple.
fn sources(from: &Fields, to: &Fields) -> Vec<Option<usize>> {
    if is_tuple(from) && from.len() == to.len() {
        return (0..to.len()).map(Some).collect();
    }
    let source = |name: &str| {
        let in_other_case = |other: &str| other.eq_ignore_ascii_case(name) && to.find(other).is_none();
        from.find(name).map(|(at, _)| at).or_else(|| from.iter().position(|field| in_other_case(field.name())))
    };
    to.iter().map(|field| source(field.name())).collect()
}

/// Casts values between nested types that are [`castable`]. A struct's field that has no source is NULL.
pub(super) fn convert(array: &ArrayRef, to: &DataType, lenient: bool) -> Result<ArrayRef> {
    Ok(match (array.data_type(), to) {
        (DataType::List(_), DataType::List(item)) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            let values = super::convert(&values, item.data_type(), lenient)?;
            Arc::new(ListArray::try_new(item.clone(), offsets, values, nulls)?)
        }
        (DataType::Map(..), DataType::Map(entry, is_sorted)) => {
            let (_, offsets, entries, nulls, _) = array.as_map().clone().into_parts();
            let entries = super::convert(&(Arc::new(entries) as ArrayRef), entry.data_type(), lenient)?;
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries.as_struct().clone(), nulls, *is_sorted)?)
        }
        (DataType::Struct(from), DataType::Struct(fields)) => {
            let columns = sources(from, fields).into_iter().zip(fields).map(|(source, field)| match source {
                Some(at) => super::convert(array.as_struct().column(at), field.data_type(), lenient),
                None => Ok(new_null_array(field.data_type(), array.len())),
            });
            Arc::new(StructArray::try_new(fields.clone(), columns.collect::<Result<_>>()?, array.nulls().cloned())?)
        }
        (from, _) => return internal_err!("{from} was bound to a cast to {to}"),
    })
}
