//! Maps values to *ordinals*: 128-bit integers that sort as the values do. A range join then compares and subtracts
//! only integers.

use arrow::{
    array::AsArray,
    datatypes::{DataType, Float32Type, TimeUnit},
};
use datafusion::{
    common::ExprSchema,
    logical_expr::{Expr, ExprSchemable},
};

use crate::{
    Result,
    error::invalid,
    kernel::{Call, Role, Value, rows::Row},
    types::{BLOB, DATE, HUGEINT, INTEGER, INTERVAL, TEXT, TIME, WIDEST_DECIMAL, is_moment},
};

/// The start of an interval that has no lower limit.
pub const OPEN_START: i128 = -i128::MAX;
/// The end of an interval that has no upper limit.
pub const OPEN_END: i128 = i128::MAX;

/// The class of the intervals that have no start. Every other class is the number of bits in an interval's length.
pub const OPEN_START_CLASS: i32 = -1;

/// The ordinals of dates and timestamps count nanoseconds.
pub const NANOS_PER_DAY: i128 = 86_400_000_000_000;
/// The ordinal of an infinite date or timestamp. It counts the days that subtracting dates counts for infinity.
const INFINITY: i128 = i32::MAX as i128 * NANOS_PER_DAY;

/// A family of types whose ordinals can be compared with each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scale {
    /// Integers, and decimals with this many places.
    Exact(i8),
    /// FLOAT and DOUBLE.
    Float,
    /// Dates and timestamps.
    Moment,
    /// Intervals and times of day.
    Duration,
    /// Text and bytes. Only the first 15 bytes count, so different values can have the same ordinal.
    Prefix,
}

impl Scale {
    /// The scale of the values of type `ty`, if they have ordinals.
    pub fn of(ty: &DataType) -> Option<Self> {
        Some(match ty {
            _ if ty.is_integer() || *ty == HUGEINT => Self::Exact(0),
            DataType::Decimal128(_, places) => Self::Exact(*places),
            DataType::Float32 | DataType::Float64 => Self::Float,
            &DATE | DataType::Timestamp(TimeUnit::Microsecond | TimeUnit::Nanosecond, _) => Self::Moment,
            &INTERVAL | &TIME => Self::Duration,
            &TEXT | &BLOB => Self::Prefix,
            _ => return None,
        })
    }
}

/// Removes the outer casts and key conversions of `expr` that do not change its ordinal.
pub fn without_conversions<'a>(mut expr: &'a Expr, schema: &dyn ExprSchema) -> &'a Expr {
    loop {
        let operand = match expr {
            Expr::Cast(cast) => &*cast.expr,
            Expr::ScalarFunction(call) if call.args.len() == 1 => &call.args[0],
            _ => return expr,
        };
        let (Ok(from), Ok(to)) = (operand.get_type(schema), expr.get_type(schema)) else { return expr };
        let keeps_value = match Scale::of(&from) {
            scale if scale != Scale::of(&to) => false,
            Some(Scale::Exact(_)) => true,
            Some(Scale::Float) => to == DataType::Float64,
            Some(Scale::Moment) => is_moment(&to) && nanos_per_tick(&to) <= nanos_per_tick(&from),
            _ => false,
        };
        let role = Role::of(expr);
        if !(matches!(role, Role::FloatKey | Role::IntervalKey) || role.is_strict_cast() && keeps_value) {
            return expr;
        }
        expr = operand;
    }
}

/// The ordinal of `value` plus `shift`. The result for NULL is `if_null`.
pub fn ordinal(value: Value, shift: i128, if_null: Option<i128>) -> Result<Value> {
    let scale = Scale::of(&value.ty).ok_or_else(|| invalid!("{} has no ordinal", value.type_name()))?;
    let value = if value.ty.is_integer() && value.ty != DataType::Int64 { value.cast(&WIDEST_DECIMAL)? } else { value };
    let ty = value.ty.clone();
    let read = move |row: &Row| match (scale, &ty) {
        (Scale::Exact(_), DataType::Int64) => row.int(0).into(),
        (Scale::Exact(_), _) => row.unscaled(0),
        (Scale::Float, DataType::Float32) => {
            let (array, index) = row.cell(0);
            float_ordinal(array.as_primitive::<Float32Type>().value(index).into())
        }
        (Scale::Float, _) => float_ordinal(row.float(0)),
        (Scale::Duration, &INTERVAL) => {
            let interval = row.interval(0);
            (30 * i128::from(interval.months) + i128::from(interval.days)) * NANOS_PER_DAY
                + i128::from(interval.nanoseconds)
        }
        (Scale::Moment | Scale::Duration, ty) => {
            let ticks = i128::from(row.int(0));
            let infinity = if *ty == DATE { i32::MAX.into() } else { i64::MAX.into() };
            if ticks.abs() >= infinity { INFINITY * ticks.signum() } else { ticks * nanos_per_tick(ty) }
        }
        (Scale::Prefix, &TEXT) => prefix_ordinal(row.text(0).as_bytes()),
        (Scale::Prefix, _) => prefix_ordinal(row.blob(0)),
    };
    let name = if shift == 0 { "ordinal".to_owned() } else { format!("ordinal{shift:+}") };
    let shifted =
        Call::new(name, [value]).map(WIDEST_DECIMAL, move |row| read(row).saturating_add(shift).max(OPEN_START))?;
    match if_null {
        Some(open) => crate::logic::coalesce(vec![shifted, constant_ordinal(open)]),
        None => Ok(shifted),
    }
}

/// An ordinal as a constant.
pub fn constant_ordinal(ordinal: i128) -> Value {
    Value::constant(datafusion::common::ScalarValue::Decimal128(Some(ordinal), 38, 0))
}

/// The class of the interval between two ordinals, or NULL if it is empty. All intervals of class c are shorter than
/// 2^c.
pub fn interval_class(start: Value, end: Value) -> Result<Value> {
    Call::new("length_class", [start, end]).map_or_null(INTEGER, |row| match (row.unscaled(0), row.unscaled(1)) {
        (start, end) if start > end => None,
        (OPEN_START, _) => Some(OPEN_START_CLASS),
        (start, end) => Some((u128::BITS - end.abs_diff(start).leading_zeros()).cast_signed()),
    })
}

/// The ordinal by which an interval is sorted within its class: its start, or its end if it has no start.
pub fn interval_anchor(start: Value, end: Value) -> Result<Value> {
    Call::new("anchor", [start, end])
        .map(WIDEST_DECIMAL, |row| row.unscaled(usize::from(row.unscaled(0) == OPEN_START)))
}

/// An integer that sorts as `value` does in SQL: -0.0 equals 0.0, and all NaNs are equal and greater than any number.
pub(crate) fn float_ordinal(value: f64) -> i128 {
    let size = i128::from(if value.is_nan() { f64::NAN } else { value }.abs().to_bits());
    if value < 0.0 { -size } else { size }
}

/// The first 15 bytes as a big-endian integer, padded with zeros.
fn prefix_ordinal(bytes: &[u8]) -> i128 {
    let mut leading = [0; 16];
    let len = bytes.len().min(15);
    leading[1..=len].copy_from_slice(&bytes[..len]);
    i128::from_be_bytes(leading)
}

fn nanos_per_tick(ty: &DataType) -> i128 {
    match ty {
        &DATE => NANOS_PER_DAY,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 1,
        _ => 1_000,
    }
}
