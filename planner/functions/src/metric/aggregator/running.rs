//! One running metric over rows in order. The circuit and DataFusion both compute through this.

use arrow::array::ArrayRef;
use datafusion::error::Result;

use super::Aggregator;

/// Consecutive rows of one group. A batch can hold many of these, so that short groups do not each cost a call.
#[derive(Debug)]
pub struct Segment<'a> {
    /// Where the state before its first row comes from.
    pub start: Start<'a>,
    /// How many rows it has.
    pub rows: usize,
    /// If this is `Some`, each metric appends to it the state after the last row.
    pub saved: Option<Vec<u8>>,
}

/// Where a [`Segment`] takes its state from.
#[derive(Debug, Clone, Copy)]
pub enum Start<'a> {
    /// The rows begin a new group.
    Empty,
    /// The rows continue the previous segment, which may be in the previous batch.
    Carried,
    /// The rows continue from the bytes of a [`Segment::saved`]. Each metric reads its own part, and moves past it.
    Saved(&'a [u8]),
}

/// A running metric and the state that it carries between batches.
pub trait Running: Send {
    /// The metric's value for each row of `args`. `segments` divide those rows into groups, in order.
    fn run(&mut self, args: &[ArrayRef], segments: &mut [Segment<'_>]) -> Result<ArrayRef>;
}

/// The running form of `aggregator`.
pub(in crate::metric) fn running<A: Aggregator>(aggregator: A) -> Box<dyn Running> {
    Box::new(RunningState { aggregator, state: None })
}

/// A metric's arithmetic, and the state of the group that it is in.
struct RunningState<A: Aggregator> {
    aggregator: A,
    state: Option<A::State>,
}

impl<A: Aggregator> Running for RunningState<A> {
    fn run(&mut self, args: &[ArrayRef], segments: &mut [Segment<'_>]) -> Result<ArrayRef> {
        let aggregator = &self.aggregator;
        let input = aggregator.input(args)?;
        let rows_to_add = aggregator.rows_to_add(args);
        let mut output = aggregator.output();
        let mut first = 0;
        for segment in segments {
            if !matches!(segment.start, Start::Carried) {
                self.state = None;
            }
            let state = self.state.get_or_insert_with(|| aggregator.init());
            if let Start::Saved(bytes) = &mut segment.start {
                aggregator.load(state, bytes)?;
            }
            for row in first..first + segment.rows {
                if rows_to_add.as_ref().is_none_or(|rows_to_add| rows_to_add.is_valid(row)) {
                    aggregator.add(state, &input, row, 1)?;
                }
                aggregator.emit(state, &mut output)?;
            }
            first += segment.rows;
            if let Some(out) = &mut segment.saved {
                aggregator.save(state, out)?;
            }
        }
        aggregator.finish(output)
    }
}
