//! A row for each element of some lists. It is linear and keeps no state: each element takes its row's weight.

use std::ops::Range;

use arrow::{
    array::{Array, ArrayRef, AsArray, UInt64Array},
    compute::{cast, take},
    datatypes::{DataType, SchemaRef},
};
use datafusion::common::NullHandling;
use ripple_planner::circuit::Unnest;
use ripple_storage::{BATCH_ROWS, ZBatch};

use super::Sink;
use crate::{Error, Result};

pub fn unnest(batch: &ZBatch, spec: &Unnest, schema: &SchemaRef, sink: &Sink) -> Result<()> {
    let lists = spec.lists.iter().map(|&column| Lists::of(batch.rows.column(column))).collect::<Result<Vec<_>>>()?;
    let length = |row| lists.iter().map(|lists| lists.rows_given(row, spec.nulls)).max().unwrap_or(0);
    let mut places = (0..batch.len()).flat_map(|row| (0..length(row)).map(move |place| (row, place))).peekable();
    while places.peek().is_some() {
        let places: Vec<_> = places.by_ref().take(BATCH_ROWS).collect();
        let rows = UInt64Array::from_iter_values(places.iter().map(|(row, _)| *row as u64));
        let kept = spec.kept.iter().map(|&column| take(batch.rows.column(column), &rows, None));
        let elements = lists.iter().map(|lists| {
            let positions = places.iter().map(|&(row, place)| Some(lists.ranges[row].clone()?.nth(place)? as u64));
            take(&lists.elements, &positions.collect::<UInt64Array>(), None)
        });
        let weights = places.iter().map(|(row, _)| batch.weights[*row]).collect();
        sink(ZBatch::new(schema.clone(), kept.chain(elements).collect::<Result<_, _>>()?, weights)?)?;
    }
    Ok(())
}

/// A column of lists.
struct Lists {
    elements: ArrayRef,
    /// Each row's elements, or `None` for a NULL list.
    ranges: Vec<Option<Range<usize>>>,
}

impl Lists {
    fn of(column: &ArrayRef) -> Result<Self> {
        let (DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _)) =
            column.data_type()
        else {
            return Err(Error::build(format!("UNNEST takes a list, not {}", column.data_type())));
        };
        let lists = cast(column, &DataType::LargeList(element.clone()))?;
        let lists = lists.as_list::<i64>();
        let ends = lists.offsets().windows(2).enumerate();
        let ranges = ends.map(|(row, ends)| lists.is_valid(row).then(|| ends[0] as usize..ends[1] as usize));
        Ok(Self { elements: lists.values().clone(), ranges: ranges.collect() })
    }

    fn rows_given(&self, row: usize, nulls: NullHandling) -> usize {
        match &self.ranges[row] {
            None => usize::from(nulls != NullHandling::Drop),
            Some(range) => range.len().max(usize::from(nulls == NullHandling::PreserveAndExpandEmpty)),
        }
    }
}
