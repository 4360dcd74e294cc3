//! The window functions that need a whole partition at once: those whose offsets vary by row, and those that list it.
//!
//! Each function receives its partition in a total order.

use std::{
    fmt,
    hash::{Hash, Hasher},
    ops::Range,
    sync::Arc,
};

use arrow::{
    array::{Array, ArrayRef, AsArray, UInt64Array, make_comparator, new_null_array},
    compute::{SortOptions, filter, interleave, take},
    datatypes::{DataType, Field, FieldRef, Int64Type},
};
use datafusion::{
    common::Result,
    logical_expr::{
        PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl,
        function::{PartitionEvaluatorArgs, WindowUDFFieldArgs},
    },
};

use super::{Exclusion, Function, evaluate::over_frames};
use crate::{
    kernel::{
        Call, Value,
        lists::{items_of, lists_of},
    },
    metric::{FrameRows, Slice},
    types::list_of,
};

/// `lag` or `lead` with a distance that varies by row. Its arguments are a value, a BIGINT distance and a default.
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

/// A function whose result is the list of all values that pass a filter in the first row of a partition, and NULL in
/// the other rows.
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

/// A frame whose offsets vary by row. It runs between two values of a key by which the rows are sorted.
#[derive(Debug, Clone, Copy)]
pub struct VaryingFrame {
    /// The order of that key.
    pub order: SortOptions,
    /// Whether the frame's start and its end are bounded. An unbounded side extends to that end of the partition.
    pub bounded: [bool; 2],
    /// What it leaves out between them.
    pub exclusion: Exclusion,
}

impl VaryingFrame {
    /// `function` over each row's frame.
    ///
    /// A call has the key, its first and last value, the number of the row's peer group, a filter, and then the
    /// function's own arguments.
    pub fn udwf(self, function: Function, returns: DataType) -> Arc<WindowUDF> {
        let Self { order: SortOptions { descending, nulls_first }, bounded: [has_start, has_end], exclusion } = self;
        let settings = format!("{function} {descending} {nulls_first} {has_start} {has_end} {exclusion}");
        WindowKernel::udwf(function.name(), settings, returns, move |args| {
            let slices = &mut [Slice::whole(args[0].len())];
            over_frames(function, &args[5..], Some(args[4].as_boolean()), slices, &self.frames(args)?, false)
        })
    }

    fn frames(self, args: &[ArrayRef]) -> Result<Vec<FrameRows>> {
        let key = &args[0];
        let groups = args[3].as_primitive::<Int64Type>().values();
        let (first, last) = (make_comparator(key, &args[1], self.order)?, make_comparator(key, &args[2], self.order)?);
        let rows: Vec<_> = (0..key.len()).collect();
        let frame = |&row: &usize| {
            let start = if self.bounded[0] { rows.partition_point(|&other| first(other, row).is_lt()) } else { 0 };
            let end =
                if self.bounded[1] { rows.partition_point(|&other| last(other, row).is_le()) } else { rows.len() };
            self.exclusion.apply(start..end, row, || {
                groups.partition_point(|group| *group < groups[row])
                    ..groups.partition_point(|group| *group <= groups[row])
            })
        };
        Ok(rows.iter().map(frame).collect())
    }
}

/// A function from the columns of a partition to one result for each of its rows.
type Evaluate = dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync;

/// A function of a partition's columns. Two are equal if their names, settings and result types are.
#[derive(Clone)]
pub(super) struct WindowKernel {
    name: &'static str,
    pub settings: String,
    returns: DataType,
    signature: Signature,
    run: Arc<Evaluate>,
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
