//! `range` and `generate_series`, of integers or timestamps.
//!
//! A series that is only unnested is never built as a list. The plan carries a struct of its bounds instead, and
//! `unnest` produces the elements one batch at a time.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, StructArray},
    compute::cast,
    datatypes::{DataType, Field, Fields, IntervalMonthDayNano, IntervalMonthDayNanoType},
};
use datafusion::{
    common::{ExprSchema, Result as DataFusionResult, exec_err},
    logical_expr::{Expr, ExprSchemable},
};

use super::{Function, list::integer, time::timestamp_type};
use crate::{
    Result,
    kernel::{Call, Role, Value, lists::lists_of},
    types::{BIGINT, BOOLEAN, INTERVAL, calendar, list_of},
};

/// The most items that the lists of one batch of rows may hold.
const MAX_LISTED: usize = 1 << 26;

pub(super) const FUNCTIONS: &[Function] =
    &[("range", |call| list(call, false)), ("generate_series", |call| list(call, true))];

/// An iterator over the elements of a series. Timestamps are in microseconds.
#[derive(Debug)]
pub struct Series {
    next: i64,
    step: Increment,
    remaining: usize,
}

/// The distance from one element of a series to the next.
#[derive(Debug, Clone, Copy)]
enum Increment {
    Number(i64),
    Interval(IntervalMonthDayNano),
}

impl Increment {
    /// The element after `value`, or `None` if it overflows.
    fn after(self, value: i64) -> Option<i64> {
        match self {
            Self::Number(step) => value.checked_add(step),
            Self::Interval(step) => calendar::add(value, step),
        }
    }
}

impl Series {
    /// The series from `start` towards `stop`, which is part of it only if `inclusive`. A step of 0 gives no element.
    fn of_integers(start: i64, stop: i64, step: i64, inclusive: bool) -> Self {
        let distance = (i128::from(stop) - i128::from(start)) * i128::from(step.signum()) - i128::from(!inclusive);
        let length = if step == 0 || distance < 0 { 0 } else { distance / i128::from(step).abs() + 1 };
        Self { next: start, step: Increment::Number(step), remaining: length.try_into().unwrap_or(usize::MAX) }
    }

    /// The same for timestamps.
    fn of_times(start: i64, stop: i64, step: IntervalMonthDayNano, inclusive: bool) -> DataFusionResult<Self> {
        if calendar::finite(start).and(calendar::finite(stop)).is_none() {
            return exec_err!("a series cannot start or stop at infinity");
        }
        let signs = <[i64; 3]>::from(calendar::fields(step)).map(i64::signum);
        if signs.contains(&1) && signs.contains(&-1) {
            return exec_err!("the parts of a series' step must all have the same sign");
        }
        if let Some(micros) = calendar::add(0, step).filter(|_| step.months == 0) {
            return Ok(Self::of_integers(start, stop, micros, inclusive));
        }
        // Months differ in length, so the only way to count the elements is to step through them.
        let direction = signs.iter().sum::<i64>().cmp(&0);
        let step = Increment::Interval(step);
        let is_within = |value: &i64| stop.cmp(value) == direction || inclusive && stop == *value;
        let remaining = std::iter::successors(Some(start), |value| step.after(*value)).take_while(is_within).count();
        Ok(Self { next: start, step, remaining })
    }

    /// The series of each row of `columns`: a start, a stop and a step. `None` where one of them is NULL.
    fn of_columns(columns: &[ArrayRef], is_inclusive: impl Fn(usize) -> bool) -> DataFusionResult<Vec<Option<Self>>> {
        let starts = cast(&columns[0], &BIGINT)?;
        let stops = cast(&columns[1], &BIGINT)?;
        let steps = &columns[2];
        let series = |row| {
            let (start, stop) = integer(&starts, row).zip(integer(&stops, row)).filter(|_| steps.is_valid(row))?;
            Some(match steps.as_primitive_opt::<IntervalMonthDayNanoType>() {
                Some(steps) => Self::of_times(start, stop, steps.value(row), is_inclusive(row)),
                None => Ok(Self::of_integers(start, stop, integer(steps, row)?, is_inclusive(row))),
            })
        };
        (0..starts.len()).map(|row| series(row).transpose()).collect()
    }

    /// The series of each row of a column that [`bounds`] made.
    pub fn of_bounds(bounds: &StructArray) -> DataFusionResult<Vec<Option<Self>>> {
        let inclusive = bounds.column(3).as_boolean();
        Self::of_columns(bounds.columns(), |row| inclusive.value(row))
    }
}

impl Iterator for Series {
    type Item = i64;

    #[inline]
    fn next(&mut self) -> Option<i64> {
        self.remaining = self.remaining.checked_sub(1)?;
        let value = self.next;
        // Only the step after the last element can overflow.
        self.next = self.step.after(value).unwrap_or(value);
        Some(value)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Series {}

/// The start, stop and step of a `range` or `generate_series`, with the defaults filled in.
fn with_defaults(mut call: Call) -> Result<Call> {
    if call.args.iter().any(|arg| arg.ty.is_temporal()) {
        let ty = timestamp_type(&call.args);
        return call.of(&[ty.clone(), ty, INTERVAL]);
    }
    if call.args.len() == 1 {
        call.args.insert(0, Value::constant(0_i64));
    }
    call.or_default(2, Value::constant(1_i64)).of(&[BIGINT, BIGINT, BIGINT])
}

/// Binds a series as a function that gives a list.
fn list(call: Call, inclusive: bool) -> Result<Value> {
    let call = with_defaults(call)?.with_role(Role::Series { inclusive });
    let ty = call.ty(0).clone();
    call.batches(list_of(ty.clone()), true, move |operands| {
        let series = Series::of_columns(&operands.expanded()?, |_| inclusive)?;
        let lengths: Vec<_> = series.iter().map(|series| series.as_ref().map(Series::len)).collect();
        if lengths.iter().flatten().fold(0, |total, length| length.saturating_add(total)) > MAX_LISTED {
            return exec_err!(
                "series that are kept as lists may hold at most {MAX_LISTED} values; unnest them instead"
            );
        }
        let values = Int64Array::from_iter_values(series.into_iter().flatten().flatten().collect::<Vec<_>>());
        lists_of(cast(&values, &ty)?, &lengths)
    })
}

/// If `expr` makes a series, the name of its function, its operands, and whether it includes its stop.
fn as_series(expr: &Expr) -> Option<(&str, &[Expr], bool)> {
    match (expr, Role::of(expr)) {
        (Expr::ScalarFunction(call), Role::Series { inclusive }) => Some((call.name(), &call.args, inclusive)),
        _ => None,
    }
}

/// If `expr` is a series, a struct with its start, stop and step, and whether it includes the stop. The first field has
/// the type of the elements.
pub fn bounds(expr: &Expr, schema: &dyn ExprSchema) -> Result<Option<Expr>> {
    let Some((name, operands, inclusive)) = as_series(expr) else { return Ok(None) };
    let operands = operands.iter().map(|operand| Ok(Value::new(operand.clone(), operand.get_type(schema)?)));
    let call = Call::new(format!("{name}_bounds"), operands.collect::<Result<Vec<_>>>()?);
    let types = call.args.iter().map(|operand| operand.ty.clone()).chain([BOOLEAN]);
    let names = ["start", "stop", "step", "inclusive"];
    let fields: Fields = names.into_iter().zip(types).map(|(name, ty)| Field::new(name, ty, true)).collect();
    let bounds = call.batches(DataType::Struct(fields.clone()), false, move |operands| {
        let mut columns = operands.expanded()?;
        columns.push(Arc::new(BooleanArray::from(vec![inclusive; operands.rows])));
        Ok(Arc::new(StructArray::try_new(fields.clone(), columns, None)?))
    });
    Ok(Some(bounds?.expr))
}

/// If `list` is a series, its length, computed without its elements.
pub fn length(list: &Value) -> Result<Option<Value>> {
    let (Some((name, operands, inclusive)), DataType::List(item)) = (as_series(&list.expr), &list.ty) else {
        return Ok(None);
    };
    let item = item.data_type();
    let step = if item.is_temporal() { INTERVAL } else { BIGINT };
    let operands = operands.iter().zip([item.clone(), item.clone(), step]);
    let operands: Vec<_> = operands.map(|(operand, ty)| Value::new(operand.clone(), ty)).collect();
    let length = Call::new(format!("{name}_length"), operands).batches(BIGINT, true, move |operands| {
        let series = Series::of_columns(&operands.expanded()?, |_| inclusive)?;
        let lengths = series.into_iter().map(|series| Some(i64::try_from(series?.len()).unwrap_or(i64::MAX)));
        Ok(Arc::new(lengths.collect::<Int64Array>()))
    });
    length.map(Some)
}
