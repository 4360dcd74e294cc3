//! Repeats rows for the elements of their lists, a batch at a time. Both executors unnest through this.

use std::{cmp::Ordering, fmt, ops::Range, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, Int64Builder, RecordBatch, UInt64Array, UInt64Builder},
    compute::{cast, take},
    datatypes::DataType,
};
use datafusion::{
    common::{DFSchemaRef, NullHandling, exec_err},
    error::Result,
    logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore},
};

use crate::dialect::functions::series::Series;

/// About how many bytes of repeated columns one batch may hold.
const MAX_BATCH_BYTES: usize = 4 << 20;

/// Unnests several lists in parallel, and pads the shorter ones with NULLs. It outputs the kept columns, then the
/// elements.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Expansion {
    /// The columns repeated beside each element.
    pub kept: Vec<usize>,
    /// The columns to unnest. Each holds lists, or the bounds of series, whose elements are made only as they are
    /// needed.
    pub lists: Vec<usize>,
    /// Whether a NULL or empty list produces a row.
    pub nulls: NullHandling,
}

impl Expansion {
    /// The result for `rows`, at most `max_rows` at a time: the position in `rows` of each row's origin, and the
    /// columns.
    pub fn apply(
        &self,
        rows: &RecordBatch,
        max_rows: usize,
    ) -> Result<impl Iterator<Item = Result<(UInt64Array, Vec<ArrayRef>)>> + Send + use<>> {
        let kept: Vec<_> = self.kept.iter().map(|&column| rows.column(column).clone()).collect();
        let mut kept_bytes = 0;
        for column in &kept {
            kept_bytes += column.to_data().get_slice_memory_size()?;
        }
        let row_bytes = kept_bytes.div_ceil(rows.num_rows().max(1)).max(1);
        let max_rows = (MAX_BATCH_BYTES / row_bytes).clamp(1, max_rows);

        let mut lists =
            self.lists.iter().map(|&column| ListColumn::of(rows.column(column))).collect::<Result<Vec<_>>>()?;
        let length = |row| lists.iter().map(|lists| lists.output_row_count(row, self.nulls)).max().unwrap_or(0);
        let lengths: Vec<_> = (0..rows.num_rows()).map(length).collect();
        let mut position = OutputPosition { lengths, row: 0, place: 0 };
        Ok(std::iter::from_fn(move || {
            let pieces = position.advance(max_rows);
            (!pieces.is_empty()).then(|| {
                let origins = pieces.iter().flat_map(|(row, places)| std::iter::repeat_n(*row as u64, places.len()));
                let origins = UInt64Array::from(origins.collect::<Vec<_>>());
                let repeated = kept.iter().map(|column| Ok(take(column, &origins, None)?));
                let columns =
                    repeated.chain(lists.iter_mut().map(|lists| lists.take(&pieces))).collect::<Result<_>>()?;
                Ok((origins, columns))
            })
        }))
    }
}

/// An input row, and a range of positions among the output rows that it produces.
type Piece = (usize, Range<usize>);

/// The position of the next output row.
struct OutputPosition {
    /// How many rows each input row produces.
    lengths: Vec<usize>,
    row: usize,
    /// How many output rows `row` has already produced.
    place: usize,
}

impl OutputPosition {
    /// The next `count` rows of the output, or all that are left.
    fn advance(&mut self, mut count: usize) -> Vec<Piece> {
        let mut pieces = Vec::new();
        while let Some(&length) = self.lengths.get(self.row).filter(|_| count > 0) {
            let taken = count.min(length - self.place);
            if taken > 0 {
                pieces.push((self.row, self.place..self.place + taken));
            }
            count -= taken;
            self.place += taken;
            if self.place == length {
                self.row += 1;
                self.place = 0;
            }
        }
        pieces
    }
}

/// A column to unnest. `None` stands for a NULL list.
enum ListColumn {
    Stored { elements: ArrayRef, ranges: Vec<Option<Range<usize>>> },
    Generated { series: Vec<Option<Series>>, element_type: DataType },
}

impl ListColumn {
    fn of(column: &ArrayRef) -> Result<Self> {
        match column.data_type() {
            DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
                let lists = cast(column, &DataType::LargeList(element.clone()))?;
                let lists = lists.as_list::<i64>();
                let ends = lists.offsets().windows(2).enumerate();
                let ranges = ends.map(|(row, ends)| lists.is_valid(row).then(|| ends[0] as usize..ends[1] as usize));
                Ok(Self::Stored { elements: lists.values().clone(), ranges: ranges.collect() })
            }
            DataType::Struct(bounds) => Ok(Self::Generated {
                series: Series::of_bounds(column.as_struct())?,
                element_type: bounds[0].data_type().clone(),
            }),
            other => exec_err!("UNNEST takes a list, not {other}"),
        }
    }

    fn output_row_count(&self, row: usize, nulls: NullHandling) -> usize {
        let length = match self {
            Self::Stored { ranges, .. } => ranges[row].as_ref().map(Range::len),
            Self::Generated { series, .. } => series[row].as_ref().map(Series::len),
        };
        match length {
            None => usize::from(nulls != NullHandling::Drop),
            Some(length) => length.max(usize::from(nulls == NullHandling::PreserveAndExpandEmpty)),
        }
    }

    /// The elements at `pieces`, which must follow those of the last call.
    fn take(&mut self, pieces: &[Piece]) -> Result<ArrayRef> {
        let count = pieces.iter().map(|(_, places)| places.len()).sum();
        match self {
            Self::Stored { elements, ranges } => {
                let mut positions = UInt64Builder::with_capacity(count);
                for (row, places) in pieces {
                    let own = ranges[*row].clone().unwrap_or_default().skip(places.start).take(places.len());
                    let padding = places.len() - own.len();
                    own.for_each(|position| positions.append_value(position as u64));
                    positions.append_nulls(padding);
                }
                Ok(take(elements, &positions.finish(), None)?)
            }
            Self::Generated { series, element_type } => {
                let mut values = Int64Builder::with_capacity(count);
                for (row, places) in pieces {
                    let own: Vec<_> = series[*row].iter_mut().flatten().take(places.len()).collect();
                    values.append_slice(&own);
                    values.append_nulls(places.len() - own.len());
                }
                Ok(cast(&values.finish(), element_type)?)
            }
        }
    }
}

/// An [`Expansion`] in a logical plan. DataFusion's own node takes only lists that are in memory.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct UnnestNode {
    pub input: Arc<LogicalPlan>,
    pub expansion: Expansion,
    pub schema: DFSchemaRef,
}

impl PartialOrd for UnnestNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for UnnestNode {
    fn name(&self) -> &str {
        "Unnest"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Unnest: {:?}", self.expansion)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let input = Arc::new(inputs.swap_remove(0));
        Ok(Self { input, expansion: self.expansion.clone(), schema: self.schema.clone() })
    }
}
