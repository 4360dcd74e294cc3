//! `min`, `max`, `arg_min` and `arg_max`.

use std::marker::PhantomData;

use arrow::{array::ArrayRef, buffer::NullBuffer, compute::SortOptions, datatypes::DataType, row::Rows};
use datafusion::error::Result;

use super::{Aggregator, Multiset, complete_rows, values::ValueCodec};
use crate::{
    compare::{comparable_array, holds_intervals, with_one_nan},
    metric::state::{put_bytes, take_bytes},
};

/// The order in which `min`, `max`, `arg_min` or `arg_max` sorts its rows. The first row gives the result.
///
/// Rows are sorted by their last argument, and then by their first argument, ascending. The first argument is the
/// result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ranking {
    /// Whether the greatest value comes first.
    pub descending: bool,
    /// Whether a row takes part even if its first argument is NULL.
    pub keeps_null_results: bool,
}

impl Ranking {
    /// The columns to sort by: the last argument in its comparable form, and then the result if that can differ from
    /// it.
    pub fn columns(self, args: &[ArrayRef]) -> Vec<ArrayRef> {
        let ranked = comparable_array(&args[args.len() - 1]);
        let result = Self::has_result_column(args.len(), args[0].data_type()).then(|| with_one_nan(&args[0]));
        [ranked].into_iter().chain(result).collect()
    }

    /// The types of [`columns`](Self::columns).
    pub fn column_types(self, args: &[DataType]) -> Vec<DataType> {
        let result = Self::has_result_column(args.len(), &args[0]).then(|| args[0].clone());
        [args[args.len() - 1].clone()].into_iter().chain(result).collect()
    }

    /// How the first of those columns sorts. A NULL inside a list or struct is greater than every value.
    pub fn order(self, ranked: &DataType) -> SortOptions {
        SortOptions::new(self.descending, self.descending && ranked.is_nested())
    }

    /// Whether the result needs a column of its own. That is so for two arguments, and for an interval, which is sorted
    /// by its length but returned with its original fields.
    fn has_result_column(args: usize, result: &DataType) -> bool {
        args > 1 || holds_intervals(result)
    }

    /// A mask of the rows that take part, or `None` for all rows.
    pub fn competing(self, args: &[ArrayRef]) -> Option<NullBuffer> {
        complete_rows(&args[usize::from(self.keeps_null_results)..])
    }
}

/// The encoded rows that an [`Extreme`] keeps for one group, because they may give its result.
pub trait Candidates: Clone + Default + Send + Sync + 'static {
    /// Adds `weight` copies of a row.
    fn add(&mut self, row: &[u8], weight: i64);
    /// The row that sorts first. It is empty if there is no row.
    fn winner(&self) -> &[u8];
    /// Appends the rows as bytes.
    fn save(&self, out: &mut Vec<u8>);
    /// Reads saved rows, and adds them.
    fn load(&mut self, bytes: &mut &[u8]) -> Result<()>;
    /// The bytes that it has allocated.
    fn heap_size(&self) -> usize;
}

/// Keeps only the row that sorts first. That is enough if no row is ever removed.
#[derive(Clone, Default)]
pub struct BestOnly(Vec<u8>);

impl Candidates for BestOnly {
    #[inline]
    fn add(&mut self, row: &[u8], _: i64) {
        if self.0.is_empty() || row < self.0.as_slice() {
            row.clone_into(&mut self.0);
        }
    }

    fn winner(&self) -> &[u8] {
        &self.0
    }

    fn save(&self, out: &mut Vec<u8>) {
        put_bytes(out, &self.0);
    }

    fn load(&mut self, bytes: &mut &[u8]) -> Result<()> {
        let row = take_bytes(bytes)?;
        if !row.is_empty() {
            self.add(row, 1);
        }
        Ok(())
    }

    fn heap_size(&self) -> usize {
        self.0.capacity()
    }
}

/// Keeps every row, so that rows can be removed, as in a sliding window.
impl Candidates for Multiset {
    fn add(&mut self, row: &[u8], weight: i64) {
        self.add(row, weight);
    }

    fn winner(&self) -> &[u8] {
        self.first().unwrap_or_default()
    }

    fn save(&self, out: &mut Vec<u8>) {
        self.save(out);
    }

    fn load(&mut self, bytes: &mut &[u8]) -> Result<()> {
        self.load(bytes, |_| {})
    }

    fn heap_size(&self) -> usize {
        self.heap_size()
    }
}

/// Gives the result of the row that sorts first in a [`Ranking`]. `C` decides which rows are kept.
pub struct Extreme<C> {
    ranking: Ranking,
    codec: ValueCodec,
    candidates: PhantomData<C>,
}

impl<C: Candidates> Extreme<C> {
    pub fn new(ranking: Ranking, args: &[DataType]) -> Result<Self> {
        let types = ranking.column_types(args);
        let codec = ValueCodec::ordered(&types, ranking.order(&types[0]))?;
        Ok(Self { ranking, codec, candidates: PhantomData })
    }
}

impl<C: Candidates> Aggregator for Extreme<C> {
    type State = C;
    type Input = Rows;
    type Output = Rows;

    fn init(&self) -> C {
        C::default()
    }

    fn input(&self, args: &[ArrayRef]) -> Result<Rows> {
        self.codec.encode(&self.ranking.columns(args))
    }

    fn rows_to_add(&self, args: &[ArrayRef]) -> Option<NullBuffer> {
        self.ranking.competing(args)
    }

    #[inline]
    fn add(&self, candidates: &mut C, input: &Rows, row: usize, weight: i64) -> Result<()> {
        candidates.add(input.row(row).data(), weight);
        Ok(())
    }

    fn output(&self) -> Rows {
        self.codec.empty()
    }

    fn emit(&self, candidates: &C, output: &mut Rows) -> Result<()> {
        self.codec.push(output, candidates.winner());
        Ok(())
    }

    fn finish(&self, output: Rows) -> Result<ArrayRef> {
        self.codec.decode_last(&output)
    }

    fn save(&self, candidates: &C, out: &mut Vec<u8>) -> Result<()> {
        candidates.save(out);
        Ok(())
    }

    fn load(&self, candidates: &mut C, bytes: &mut &[u8]) -> Result<()> {
        candidates.load(bytes)
    }

    fn heap_size(&self, candidates: &C) -> usize {
        candidates.heap_size()
    }
}
