//! Casts of lists, maps and structs.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, ListArray, StructArray, new_null_array},
    datatypes::{DataType, Fields},
};
use datafusion::{common::internal_err, error::Result};

use crate::{
    kernel::lists::{flattened, flattened_maps, lists_of, maps_of},
    types::{is_tuple, map_parts},
};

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
            let (items, lengths) = flattened(array.as_list())?;
            let lists = lists_of(super::convert(&items, item.data_type(), lenient)?, &lengths)?;
            let (_, offsets, items, nulls) = lists.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls)?)
        }
        (DataType::Map(..), _) if let Some((key, value)) = map_parts(to) => {
            let ([keys, values], lengths) = flattened_maps(array)?;
            maps_of(
                to,
                [super::convert(&keys, key, lenient)?, super::convert(&values, value, lenient)?],
                lengths,
                lenient,
            )?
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
