//! The window functions that DataFusion lacks: offsets that vary by row, and frames with a part left out.
//!
//! Each is given a whole partition, in a total order.

use std::{
    fmt,
    hash::{Hash, Hasher},
    ops::Range,
    sync::Arc,
};

use arrow::{
    array::{Array, ArrayRef, AsArray, Int64Array, UInt64Array, make_comparator, new_empty_array, new_null_array},
    compute::{SortOptions, concat, filter, interleave, take},
    datatypes::{DataType, Field, FieldRef, Int64Type},
};
use datafusion::{
    common::{Result, exec_err},
    logical_expr::{
        PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl,
        function::{PartitionEvaluatorArgs, WindowUDFFieldArgs},
    },
};

use crate::{
    kernel::{
        Call, Value,
        lists::{items_of, lists_of},
    },
    metric::AggFunction,
    types::{BIGINT, list_of},
};

/// `lag` or `lead`, of a value, a BIGINT distance and a default.
pub fn shift(backwards: bool, skip_nulls: bool, returns: DataType) -> Arc<WindowUDF> {
    let name = if backwards { "lag" } else { "lead" };
    WindowKernel::udwf(name, if skip_nulls { "ignore nulls" } else { "" }.to_owned(), returns, move |args| {
        let values = &args[0];
        let nulls = args[0].logical_nulls().filter(|_| skip_nulls);
        let counted: Vec<_> =
            (0..values.len()).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))).collect();
        let pick = |(row, distance): (usize, Option<i64>)| {
            let Some(distance) = distance else { return (2, 0) };
            let steps = usize::try_from(distance.unsigned_abs()).unwrap_or(usize::MAX);
            let place = match (distance, (distance > 0) == backwards) {
                (0, _) => return (0, row),
                (_, true) => counted.partition_point(|&other| other < row).checked_sub(steps),
                (_, false) => counted.partition_point(|&other| other <= row).checked_add(steps - 1),
            };
            place.and_then(|place| counted.get(place)).map_or((1, row), |&found| (0, found))
        };
        let picks: Vec<_> = args[1].as_primitive::<Int64Type>().iter().enumerate().map(pick).collect();
        Ok(interleave(&[values, &args[2], &new_null_array(values.data_type(), 1)], &picks)?)
    })
}

/// `ntile`, of a BIGINT number of buckets. The first buckets take the rows that are left over.
pub fn ntile() -> Arc<WindowUDF> {
    WindowKernel::udwf("ntile", String::new(), BIGINT, |args| {
        let rows = args[0].len() as i64;
        let bucket = |(row, buckets): (i64, Option<i64>)| match buckets.map(|buckets| buckets.min(rows)) {
            None => Ok(None),
            Some(..=0) => exec_err!("`ntile` takes a number of buckets, 1 or more"),
            Some(buckets) => Ok(Some(1 + (row / (rows / buckets + 1)).max((row - rows % buckets) / (rows / buckets)))),
        };
        Ok(Arc::new((0..).zip(args[0].as_primitive::<Int64Type>()).map(bucket).collect::<Result<Int64Array>>()?))
    })
}

/// Gives the first row of a partition the list of all values that pass a filter, and the other rows NULL.
pub fn list_once(returns: DataType) -> Arc<WindowUDF> {
    WindowKernel::udwf("list_once", String::new(), returns, |args| {
        let values = filter(&args[0], args[1].as_boolean())?;
        let mut lengths = vec![None; args[0].len()];
        if !values.is_empty() {
            lengths[0] = Some(values.len());
        }
        lists_of(values, &lengths)
    })
}

/// Turns lists of pairs, each a BIGINT number and an `item`, into lists of the items in the order of their numbers.
pub fn by_number(pairs: Value, item: DataType) -> crate::Result<Value> {
    Call::new("list_by_number", [pairs]).batches(list_of(item), false, |operands| {
        let lists = operands.arrays[0].as_list::<i32>();
        let pairs = lists.values().as_struct();
        let numbers = pairs.column(0).as_primitive::<Int64Type>();
        let mut picked = Vec::new();
        let mut lengths = Vec::new();
        for items in (0..lists.len()).map(|row| items_of(lists, row)) {
            lengths.push(items.as_ref().map(Range::len));
            let start = picked.len();
            picked.extend(items.into_iter().flatten().map(|item| item as u64));
            picked[start..].sort_by_key(|item| numbers.value(*item as usize));
        }
        lists_of(take(pairs.column(1), &UInt64Array::from(picked), None)?, &lengths)
    })
}

/// What `EXCLUDE` leaves out of a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exclusion {
    /// No row is left out.
    Nothing,
    /// Only the row itself.
    CurrentRow,
    /// The row and its peers.
    Group,
    /// The row's peers, but not the row.
    Ties,
}

/// A frame that runs between two values of a key by which the rows are sorted.
#[derive(Debug, Clone, Copy)]
pub struct Extent {
    /// The direction in which the key is sorted.
    pub order: SortOptions,
    /// Whether it has a first and a last value, or reaches that end of the partition.
    pub bounded: [bool; 2],
    /// The rows to leave out of the frame.
    pub exclusion: Exclusion,
}

/// The rows of a frame: those before what it leaves out, the current row if that is put back, and those after.
type Parts = [Range<usize>; 3];

impl Extent {
    /// `function` over each row's frame, or with none, the frame's values as a list.
    ///
    /// It takes the key, its first and last value, the number of the row's peer group, a filter, and then the
    /// function's own arguments.
    pub fn aggregate(self, function: Option<AggFunction>, distinct: bool, returns: DataType) -> Arc<WindowUDF> {
        let name = function.map_or("list", AggFunction::name);
        let empty = new_empty_array(&returns);
        WindowKernel::udwf(name, self.settings(distinct), returns, move |args| {
            let passes: Vec<_> = args[4].as_boolean().iter().map(|passes| passes == Some(true)).collect();
            match (function, self.frames(args)?) {
                (_, frames) if frames.is_empty() => Ok(empty.clone()),
                (Some(function), frames) => slide(function, distinct, &args[5..], &passes, &frames),
                (None, frames) => list(&args[5], &passes, &frames),
            }
        })
    }

    /// The text that tells this frame's kernel from that of another frame. It goes into fingerprints.
    fn settings(self, distinct: bool) -> String {
        let Self { order: SortOptions { descending, nulls_first }, bounded: [has_start, has_end], exclusion } = self;
        let excluded = match exclusion {
            Exclusion::Nothing => "nothing",
            Exclusion::CurrentRow => "current row",
            Exclusion::Group => "group",
            Exclusion::Ties => "ties",
        };
        format!("{descending} {nulls_first} {has_start} {has_end} {distinct} exclude {excluded}")
    }

    fn frames(self, args: &[ArrayRef]) -> Result<Vec<Parts>> {
        let key = &args[0];
        let groups = args[3].as_primitive::<Int64Type>().values();
        let (first, last) = (make_comparator(key, &args[1], self.order)?, make_comparator(key, &args[2], self.order)?);
        let rows: Vec<_> = (0..key.len()).collect();
        let frame = |&row: &usize| {
            let start = if self.bounded[0] { rows.partition_point(|&other| first(other, row).is_lt()) } else { 0 };
            let end =
                if self.bounded[1] { rows.partition_point(|&other| last(other, row).is_le()) } else { rows.len() };
            let gap = match self.exclusion {
                Exclusion::Nothing => end..end,
                Exclusion::CurrentRow => row..row + 1,
                Exclusion::Group | Exclusion::Ties => {
                    groups.partition_point(|group| *group < groups[row])
                        ..groups.partition_point(|group| *group <= groups[row])
                }
            };
            let own = row..row + usize::from(self.exclusion == Exclusion::Ties);
            [start..gap.start, own, gap.end..end].map(|part| {
                let from = part.start.max(start);
                from..part.end.min(end).max(from)
            })
        };
        Ok(rows.iter().map(frame).collect())
    }
}

/// Moves one accumulator from frame to frame, so each costs only the rows by which it differs from the last.
fn slide(
    function: AggFunction,
    distinct: bool,
    args: &[ArrayRef],
    passes: &[bool],
    frames: &[Parts],
) -> Result<ArrayRef> {
    let types: Vec<_> = args.iter().map(|arg| arg.data_type().clone()).collect();
    let mut accumulator = function.accumulators_for(&types, distinct, true)?;
    accumulator.resize(1);
    let mut held = &Parts::default();
    let mut results = Vec::with_capacity(frames.len());
    for frame in frames {
        // Rows enter before any leave, so no value's count is ever negative.
        for (parts, others, weight) in [(frame, held, 1), (held, frame, -1)] {
            let outside = |(part, other): (&Range<usize>, &Range<usize>)| {
                [part.start..part.end.min(other.start), part.start.max(other.end)..part.end]
            };
            for rows in parts.iter().zip(others).flat_map(outside).filter(|rows| !rows.is_empty()) {
                let args: Vec<_> = args.iter().map(|arg| arg.slice(rows.start, rows.len())).collect();
                let weights: Vec<_> = passes[rows].iter().map(|&passes| weight * i64::from(passes)).collect();
                accumulator.update(&args, &vec![0; weights.len()], &weights)?;
            }
        }
        results.push(accumulator.evaluate(0..1)?);
        held = frame;
    }
    Ok(concat(&results.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

fn list(values: &ArrayRef, passes: &[bool], frames: &[Parts]) -> Result<ArrayRef> {
    let rows = |frame: &Parts| frame.clone().into_iter().flatten().filter(|&row| passes[row]);
    let lengths: Vec<_> = frames.iter().map(|frame| Some(rows(frame).count()).filter(|count| *count > 0)).collect();
    let picked = UInt64Array::from_iter_values(frames.iter().flat_map(rows).map(|row| row as u64));
    lists_of(take(values, &picked, None)?, &lengths)
}

/// What decides the results of `function` besides its name and operands, if it is one of the functions in this module.
pub fn settings(function: &WindowUDF) -> Option<&str> {
    function.inner().downcast_ref::<WindowKernel>().map(|kernel| kernel.settings.as_str())
}

type Run = dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync;

/// A function of a partition's columns. Two are equal if their names, settings and result types are.
#[derive(Clone)]
struct WindowKernel {
    name: &'static str,
    settings: String,
    returns: DataType,
    signature: Signature,
    run: Arc<Run>,
}

impl WindowKernel {
    fn udwf(
        name: &'static str,
        settings: String,
        returns: DataType,
        run: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Arc<WindowUDF> {
        let signature = Signature::variadic_any(Volatility::Immutable);
        Arc::new(WindowUDF::new_from_impl(Self { name, settings, returns, signature, run: Arc::new(run) }))
    }
}

impl WindowUDFImpl for WindowKernel {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(args.name(), self.returns.clone(), true)))
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }
}

impl PartitionEvaluator for WindowKernel {
    fn evaluate_all(&mut self, args: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        (self.run)(args)
    }
}

impl PartialEq for WindowKernel {
    fn eq(&self, other: &Self) -> bool {
        (self.name, &self.settings, &self.returns) == (other.name, &other.settings, &other.returns)
    }
}

impl Eq for WindowKernel {}

impl Hash for WindowKernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Debug for WindowKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.settings)
    }
}
