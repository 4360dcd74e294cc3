//! Numeric columns, read as exact binary numbers.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, Float64Array},
    buffer::ScalarBuffer,
    compute::{CastOptions, cast, cast_with_options},
    datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL128_MAX_SCALE, DataType, Decimal128Type, Float64Type, Int64Type},
};
use datafusion::error::Result;

/// One input value, as `mantissa * 2^exponent`. A value that is not finite has a special exponent. Its mantissa is then
/// 1 or -1 for an infinity, and 0 for NaN.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Number {
    pub mantissa: i128,
    pub exponent: i32,
}

impl Number {
    pub const ONE: Self = Self::integer(1);
    /// The exponent of infinities and NaN.
    const NOT_FINITE: i32 = i32::MAX;

    pub const fn integer(mantissa: i128) -> Self {
        Self { mantissa, exponent: 0 }
    }

    /// The exact value of a float.
    #[inline]
    pub fn float(value: f64) -> Self {
        let sign = if value < 0.0 { -1 } else { 1 };
        if !value.is_finite() {
            return Self { mantissa: if value.is_nan() { 0 } else { sign }, exponent: Self::NOT_FINITE };
        }
        if value == 0.0 {
            return Self::integer(0);
        }
        let bits = value.abs().to_bits();
        let biased = (bits >> 52).max(1);
        let mantissa = bits - ((biased - 1) << 52);
        // Dropping the trailing zero bits lets more sums fit in 128 bits.
        let zeros = mantissa.trailing_zeros();
        Self { mantissa: sign * i128::from(mantissa >> zeros), exponent: biased as i32 - 1075 + zeros as i32 }
    }

    #[inline]
    pub fn is_finite(self) -> bool {
        self.exponent != Self::NOT_FINITE
    }
}

/// A column of numbers. Decimals are unscaled, so the caller must divide its result by ten to the power of their
/// [`scale`].
#[derive(Debug, Clone)]
pub enum Numbers {
    Integers(ScalarBuffer<i64>),
    Decimals(ScalarBuffer<i128>),
    Floats(ScalarBuffer<f64>),
}

impl Numbers {
    /// Reads a column of any number type. Booleans are read as 0 and 1.
    pub fn new(array: &ArrayRef) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Decimal128(..) => Self::Decimals(array.as_primitive::<Decimal128Type>().values().clone()),
            other if other.is_decimal() || *other == DataType::UInt64 => {
                let wide = DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale(other) as i8);
                Self::new(&cast_with_options(array, &wide, &CastOptions { safe: false, ..Default::default() })?)?
            }
            other if other.is_floating() => {
                Self::Floats(cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().values().clone())
            }
            _ => Self::Integers(cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone()),
        })
    }

    /// The value at `row`. It is meaningless if that row is NULL.
    #[inline]
    pub fn get(&self, row: usize) -> Number {
        match self {
            Self::Integers(values) => Number::integer(values[row].into()),
            Self::Decimals(values) => Number::integer(values[row]),
            Self::Floats(values) => Number::float(values[row]),
        }
    }

    /// The value at `row`, if it is a whole number of at most 64 bits in a column that has no floats.
    #[inline]
    pub fn small(&self, row: usize) -> Option<i64> {
        match self {
            Self::Integers(values) => Some(values[row]),
            Self::Decimals(values) => values[row].try_into().ok(),
            Self::Floats(_) => None,
        }
    }

    /// Whether the value at `row` has a minus sign. This is true of -0.0, which a [`Number`] cannot tell from 0.0.
    pub fn is_sign_negative(&self, row: usize) -> bool {
        match self {
            Self::Floats(values) => values[row].is_sign_negative() && !values[row].is_nan(),
            _ => self.get(row).mantissa < 0,
        }
    }
}

/// Whether arithmetic metrics take a column of this type.
pub fn is_number(data_type: &DataType) -> bool {
    data_type.is_null() || data_type.is_numeric() && (0..=DECIMAL128_MAX_SCALE).contains(&decimal_scale(data_type))
}

/// The digits after a decimal's point; 0 for other numbers.
pub fn scale(data_type: &DataType) -> u32 {
    decimal_scale(data_type).unsigned_abs().into()
}

/// A decimal's scale, which Arrow allows to be negative. It is 0 for other types.
fn decimal_scale(data_type: &DataType) -> i8 {
    use DataType::{Decimal32, Decimal64, Decimal128, Decimal256};
    match data_type {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => *scale,
        _ => 0,
    }
}

/// A DOUBLE column of results. All NaNs get the same bits, because those differ between operations and processors.
pub fn floats(values: Vec<Option<f64>>) -> ArrayRef {
    let values = values.into_iter().map(|value| value.map(|value| if value.is_nan() { f64::NAN } else { value }));
    Arc::new(values.collect::<Float64Array>())
}
