//! Compares two tables as multisets of rows.

use std::collections::HashMap;

use arrow::{
    array::RecordBatch,
    error::ArrowError,
    row::{RowConverter, SortField},
};
use ripple_engine::internal::duckdb_type_name;

use crate::{
    input::cast_as_asked,
    names::same,
    output::{
        table::list,
        text::{self, counted},
    },
};

/// The greatest number of differing rows to list.
const SHOWN: usize = 10;

/// The rows that `got` lacks or has too many of, in words and as a list; `None` if it is the same as `expected`.
/// Columns match by name, and values exactly.
pub fn difference(got: &RecordBatch, expected: &RecordBatch) -> Result<Option<String>, ArrowError> {
    let names = |batch: &RecordBatch| batch.schema_ref().fields().iter().map(|f| f.name().clone()).collect::<Vec<_>>();
    let ours = names(got);
    let theirs = names(expected);
    let order = ours.iter().map(|name| theirs.iter().position(|other| same(name, other))).collect::<Option<Vec<_>>>();
    let Some(order) = order.filter(|_| ours.len() == theirs.len()) else {
        return Ok(Some(format!("the columns are ({}), not ({})", ours.join(", "), theirs.join(", "))));
    };
    let expected = expected.project(&order)?;
    let mut aligned = Vec::new();
    for (column, field) in expected.columns().iter().zip(got.schema_ref().fields()) {
        match cast_as_asked(column, field.data_type()) {
            Ok(column) => aligned.push(column),
            Err(cause) => {
                let name = field.name();
                let data_type = duckdb_type_name(field.data_type());
                return Ok(Some(format!("`{name}` is {data_type}, which cannot hold what is expected ({cause})")));
            }
        }
    }

    let converter = RowConverter::new(got.columns().iter().map(|c| SortField::new(c.data_type().clone())).collect())?;
    let sides =
        [("-", &expected, converter.convert_columns(&aligned)?), ("+", got, converter.convert_columns(got.columns())?)];
    // For each distinct row, the copies that have no partner yet, as (side, index). They are all on one side.
    let mut unmatched: HashMap<_, Vec<(usize, usize)>> = HashMap::new();
    for (side, (_, _, rows)) in sides.iter().enumerate() {
        for (index, row) in rows.iter().enumerate() {
            let copies = unmatched.entry(row).or_default();
            if copies.pop_if(|(other, _)| *other != side).is_none() {
                copies.push((side, index));
            }
        }
    }
    let mut differing: Vec<_> =
        unmatched.iter().flat_map(|(row, copies)| copies.iter().map(move |copy| (row, *copy))).collect();
    if differing.is_empty() {
        return Ok(None);
    }
    differing.sort_unstable();

    let mut shown = Vec::new();
    for &(_, (side, index)) in differing.iter().take(SHOWN) {
        let (sign, batch, _) = &sides[side];
        shown.push([vec![(*sign).to_owned()], text::rows(&batch.slice(index, 1))?.concat()].concat());
    }
    let missing = differing.iter().filter(|(_, (side, _))| *side == 0).count();
    let (missing, extra) = (counted(missing as u64, "row"), counted((differing.len() - missing) as u64, "row"));
    let headings: Vec<_> = std::iter::once("").chain(ours.iter().map(String::as_str)).collect();
    Ok(Some(format!("{missing} missing (-), {extra} unexpected (+)\n{}", list(&headings, shown))))
}
