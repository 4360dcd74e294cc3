//! How two tables differ, as bags of rows.

use std::collections::HashMap;

use arrow::{
    array::RecordBatch,
    compute::cast,
    error::ArrowError,
    row::{RowConverter, SortField},
};

use crate::{
    names::same,
    output::{
        table::list,
        text::{self, counted},
    },
};

const SHOWN: usize = 10;

/// The rows that `got` lacks or has too many of, in words and as a list; `None` if it is the same as `expected`.
/// Columns match by name, and values exactly.
pub fn difference(got: &RecordBatch, expected: &RecordBatch) -> Result<Option<String>, ArrowError> {
    let names = |batch: &RecordBatch| batch.schema_ref().fields().iter().map(|f| f.name().clone()).collect::<Vec<_>>();
    let (ours, theirs) = (names(got), names(expected));
    let order = ours.iter().map(|name| theirs.iter().position(|other| same(name, other))).collect::<Option<Vec<_>>>();
    let Some(order) = order.filter(|_| ours.len() == theirs.len()) else {
        return Ok(Some(format!("the columns are ({}), not ({})", ours.join(", "), theirs.join(", "))));
    };
    let expected = expected.project(&order)?;
    let aligned = expected.columns().iter().zip(got.columns()).map(|(column, like)| cast(column, like.data_type()));
    let aligned = aligned.collect::<Result<Vec<_>, _>>()?;

    let converter = RowConverter::new(got.columns().iter().map(|c| SortField::new(c.data_type().clone())).collect())?;
    let sides =
        [("-", &expected, converter.convert_columns(&aligned)?), ("+", got, converter.convert_columns(got.columns())?)];
    // Each distinct row's unmatched copies, which are all of one side.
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
