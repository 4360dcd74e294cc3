//! Casts between numbers. When a half is rounded, a float goes to the even integer, and a decimal goes away from zero.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array},
    compute::cast,
    datatypes::{DataType, Decimal128Type, Decimal256Type, Float32Type, Float64Type, Int64Type, i256},
    error::ArrowError,
};

use crate::{
    kernel::rows::as_hugeints,
    types::{BOOLEAN, DOUBLE, HUGEINT, WIDEST_DECIMAL, digits},
};

/// Casts between booleans, integers, decimals and floats. A value that does not fit becomes NULL.
pub(super) fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    match (array.data_type(), to) {
        (&HUGEINT, _) => {
            let decimals: Decimal128Array = array.as_primitive::<Decimal256Type>().unary(i256::as_i128);
            let decimals: ArrayRef = Arc::new(decimals.with_data_type(WIDEST_DECIMAL));
            if *to == WIDEST_DECIMAL { Ok(decimals) } else { convert(&decimals, to) }
        }
        (&WIDEST_DECIMAL, &HUGEINT) => Ok(as_hugeints(array.as_primitive())),
        (from, &HUGEINT) if from.is_floating() => {
            let whole =
                cast(array, &DOUBLE)?.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even);
            Ok(as_hugeints(convert(&(Arc::new(whole) as ArrayRef), &WIDEST_DECIMAL)?.as_primitive()))
        }
        (_, &HUGEINT) => Ok(as_hugeints(convert(array, &WIDEST_DECIMAL)?.as_primitive())),
        (DataType::Decimal128(_, scale), _) => from_decimal(array.as_primitive(), scale.cast_unsigned(), to),
        (&BOOLEAN, DataType::Decimal128(..)) => convert(&cast(array, &DataType::Int8)?, to),
        (DataType::Float32, _) if digits(to).is_some() => convert(&cast(array, &DOUBLE)?, to),
        (&DOUBLE, DataType::Float32) => Ok(Arc::new(
            (array.as_primitive::<Float64Type>())
                .unary_opt::<_, Float32Type>(|x| Some(x as f32).filter(|narrow| narrow.is_finite() == x.is_finite())),
        )),
        (&DOUBLE, DataType::Decimal128(precision, scale)) => {
            let factor = power_of_ten(scale.cast_unsigned()) as f64;
            let limit = power_of_ten(*precision) as f64;
            let scaled = |x: f64| Some((x * factor).round()).filter(|x| x.abs() < limit).map(|x| x as i128);
            let decimals: Decimal128Array = array.as_primitive::<Float64Type>().unary_opt(scaled);
            Ok(Arc::new(decimals.with_data_type(to.clone())))
        }
        (&DOUBLE, _) if to.is_integer() => {
            cast(&array.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even), to)
        }
        // This is the common case in arithmetic. The decimal can hold every integer of the type, so no check is needed.
        (from, DataType::Decimal128(precision, scale))
            if from.is_signed_integer()
                && digits(from).is_some_and(|(digits, _)| digits + scale.cast_unsigned() <= *precision) =>
        {
            let integers = cast(array, &DataType::Int64)?;
            let factor = power_of_ten(scale.cast_unsigned());
            let decimals: Decimal128Array = integers.as_primitive::<Int64Type>().unary(|x| i128::from(x) * factor);
            Ok(Arc::new(decimals.with_data_type(to.clone())))
        }
        (_, DataType::Decimal128(..)) => from_decimal(cast(array, &WIDEST_DECIMAL)?.as_primitive(), 0, to),
        _ => cast(array, to),
    }
}

/// Casts decimals with `scale` digits after the point to any number type. A value that does not fit becomes NULL.
fn from_decimal(array: &Decimal128Array, scale: u8, to: &DataType) -> Result<ArrayRef, ArrowError> {
    // If a float holds both the digits and the power of ten exactly, one division gives the correctly rounded result.
    // Otherwise the number is written as text and parsed, which also rounds correctly.
    macro_rules! to_float {
        ($arrow:ty, $float:ty) => {{
            let one = power_of_ten(scale) as $float;
            let is_exact = |n: i128| n.unsigned_abs() >> <$float>::MANTISSA_DIGITS == 0;
            let exact_divisor = is_exact(5_i128.pow(scale.into()));
            Arc::new(array.unary::<_, $arrow>(|value| match value {
                _ if exact_divisor && is_exact(value) => value as i64 as $float / one,
                _ if scale == 0 => value as $float,
                _ => format!("{value}e-{scale}").parse().expect("this is the text of a float"),
            }))
        }};
    }
    Ok(match *to {
        BOOLEAN => Arc::new(BooleanArray::from_unary(array, |value| value != 0)),
        DOUBLE => to_float!(Float64Type, f64),
        DataType::Float32 => to_float!(Float32Type, f32),
        DataType::Decimal128(precision, to_scale) => {
            let limit = power_of_ten(precision);
            if to_scale.cast_unsigned() == scale
                && array.values().iter().all(|value| (1 - limit..limit).contains(value))
            {
                return Ok(Arc::new(array.clone().with_data_type(to.clone())));
            }
            let convert = rescale(i32::from(to_scale) - i32::from(scale));
            let values =
                array.unary_opt::<_, Decimal128Type>(|value| convert(value).filter(|value| value.abs() < limit));
            Arc::new(values.with_data_type(to.clone()))
        }
        _ => cast(&from_decimal(array, scale, &WIDEST_DECIMAL)?, to)?,
    })
}

fn power_of_ten(exponent: u8) -> i128 {
    10_i128.pow(exponent.into())
}

/// A function that multiplies by ten to the power of `shift`, rounding half away from zero.
pub(crate) fn rescale(shift: i32) -> impl Fn(i128) -> Option<i128> {
    let factor = 10_i128.checked_pow(shift.unsigned_abs());
    move |value| match factor {
        _ if shift == 0 || value == 0 => Some(value),
        Some(factor) if shift > 0 => value.checked_mul(factor),
        Some(factor) => Some(value.checked_add(value.signum() * (factor / 2))? / factor),
        None => (shift < 0).then_some(0),
    }
}
