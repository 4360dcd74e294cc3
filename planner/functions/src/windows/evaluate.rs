//! Computes a window function for slices of partitions.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, BooleanArray, UInt64Array},
    buffer::NullBuffer,
    compute::{SortColumn, SortOptions, lexsort_to_indices, take},
    datatypes::DataType,
};
use datafusion::error::Result;

use super::{
    function::{FrameFunction, Function},
    pick::pick,
    sort_keys::SortKeys,
};
use crate::{
    aggregates::Place,
    compare::comparable_array,
    kernel::lists::lists_of,
    metric::{
        FrameRows, Slice, for_each_difference,
        state::{put_int, take_int},
    },
};

/// The columns that a window function reads.
pub struct FrameInput<'a> {
    /// Its arguments.
    pub args: &'a [ArrayRef],
    /// Its `FILTER`.
    pub filter: Option<&'a BooleanArray>,
    /// The window's `ORDER BY`.
    pub keys: &'a SortKeys,
}

impl FrameFunction {
    /// Computes the function's value for each wanted row of `slices`.
    pub fn evaluate(&self, input: &FrameInput, slices: &mut [Slice]) -> Result<ArrayRef> {
        if matches!(self.function, Function::RowNumber | Function::Rank | Function::DenseRank) {
            return rankings(self.function, input.keys, slices);
        }
        let frames = self.frame.rows_of(input.keys, slices)?;
        let is_running = self.rows_in_state(&types(input.args)).is_some();
        over_frames(self.function, input.args, input.filter, slices, &frames, is_running)
    }
}

/// Evaluates `function` over each of `frames`, which belong to the wanted rows of `slices`. If `is_running`, the frames
/// only grow, and the function reads and saves the slices' states.
pub(super) fn over_frames(
    function: Function,
    args: &[ArrayRef],
    filter: Option<&BooleanArray>,
    slices: &mut [Slice],
    frames: &[FrameRows],
    is_running: bool,
) -> Result<ArrayRef> {
    let passes = filter.and_then(|filter| NullBuffer::union(Some(&filter.values().clone().into()), filter.nulls()));
    let with_value = || NullBuffer::union(passes.as_ref(), args[0].logical_nulls().as_ref());
    match function {
        Function::Aggregate { function, distinct } => {
            let accumulators = function.accumulators_for(&types(args), distinct, !is_running)?;
            accumulators.slide(args, passes.as_ref(), slices, frames, is_running)
        }
        Function::Pick(which) => {
            let counted = if which.skip_nulls { with_value() } else { passes.clone() };
            pick(which, args, counted.as_ref(), slices, frames, is_running)
        }
        Function::OrderStatistic(place) => order_statistics(place, &args[0], with_value().as_ref(), frames),
        Function::List => lists(&args[0], passes.as_ref(), frames),
        Function::RowNumber | Function::Rank | Function::DenseRank => unreachable!("a ranking has no frame"),
    }
}

fn types(args: &[ArrayRef]) -> Vec<DataType> {
    args.iter().map(|arg| arg.data_type().clone()).collect()
}

/// Computes `row_number`, `rank` or `dense_rank`. The running state is the number of rows, or of groups, before the
/// slice. A slice starts with a group.
fn rankings(function: Function, keys: &SortKeys, slices: &mut [Slice]) -> Result<ArrayRef> {
    let mut results = Vec::with_capacity(keys.len());
    for slice in slices {
        let carried: u64 = slice.state.as_mut().map_or(Ok(0), take_int)?;
        let first = slice.rows.start;
        let count_before = |end: usize| match function {
            Function::DenseRank if end > first => carried + (keys.groups()[end - 1] - keys.groups()[first]) as u64 + 1,
            _ => carried + (end - first) as u64,
        };
        results.extend(slice.wanted.clone().map(|row| match function {
            Function::Rank => count_before(keys.peers(row).start.max(first)) + 1,
            _ => count_before(row + 1),
        }));
        slice.saved.iter_mut().for_each(|(position, out)| put_int(out, count_before(*position)));
    }
    Ok(Arc::new(UInt64Array::from(results)))
}

/// Collects the values of each frame that pass the filter into a list. A frame with no such value yields NULL.
fn lists(values: &ArrayRef, passes: Option<&NullBuffer>, frames: &[FrameRows]) -> Result<ArrayRef> {
    let is_counted = |row: &usize| passes.is_none_or(|passes| passes.is_valid(*row));
    let rows = |frame: &FrameRows| frame.clone().into_iter().flatten().filter(is_counted);
    let lengths: Vec<_> = frames.iter().map(|frame| Some(rows(frame).count()).filter(|count| *count > 0)).collect();
    let picked = UInt64Array::from_iter_values(frames.iter().flat_map(rows).map(|row| row as u64));
    lists_of(take(values, &picked, None)?, &lengths)
}

/// Finds the value at `place` in each frame. The batch is sorted once. A frame is then a set of positions in that
/// order, which a [`CountTree`] searches.
fn order_statistics(
    place: Place,
    values: &ArrayRef,
    counted: Option<&NullBuffer>,
    frames: &[FrameRows],
) -> Result<ArrayRef> {
    let options = Some(SortOptions::new(false, false));
    let keys = [comparable_array(values), values.clone()].map(|values| SortColumn { values, options });
    let sorted_rows = lexsort_to_indices(&keys, None)?;
    let mut ranks = vec![0; values.len()];
    for (rank, row) in sorted_rows.values().iter().enumerate() {
        ranks[*row as usize] = rank;
    }
    let mut tree = CountTree { sums: vec![0; values.len() + 1], total: 0 };
    let mut held = &FrameRows::default();
    let mut picked = Vec::with_capacity(frames.len());
    for frame in frames {
        for_each_difference(held, frame, |row, weight| {
            if counted.is_none_or(|counted| counted.is_valid(row)) {
                tree.add(ranks[row], weight);
            }
            Ok(())
        })?;
        picked.push(place.index(tree.total).map(|index| u64::from(sorted_rows.value(tree.nth(index)))));
        held = frame;
    }
    Ok(take(values, &UInt64Array::from(picked), None)?)
}

/// A multiset of small numbers, as a Fenwick tree of their counts.
struct CountTree {
    sums: Vec<i64>,
    total: i64,
}

impl CountTree {
    fn add(&mut self, number: usize, weight: i64) {
        self.total += weight;
        let mut node = number + 1;
        while node < self.sums.len() {
            self.sums[node] += weight;
            node += 1 << node.trailing_zeros();
        }
    }

    /// The number at `index` in ascending order, counted from 0.
    fn nth(&self, mut index: i64) -> usize {
        let mut number = 0;
        for step in (0..=self.sums.len().ilog2()).rev().map(|bit| 1 << bit) {
            if let Some(count) = self.sums.get(number + step).filter(|count| **count <= index) {
                index -= count;
                number += step;
            }
        }
        number
    }
}
