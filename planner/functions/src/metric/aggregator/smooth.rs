//! Exponential moving averages.

use arrow::{
    array::{Array, ArrayRef, AsArray, Float64Array},
    buffer::NullBuffer,
    compute::cast,
    datatypes::{DataType, Float64Type, TimeUnit},
};
use datafusion::error::Result;

use super::Aggregator;
use crate::metric::{
    exact::{ExactSum, Number, Numbers, floats, is_number, scale},
    state::{put_float, put_int, put_option, take_float, take_int, take_option},
};

/// `ema` or `tema`. It says what weight, called alpha, each new value has in the average.
pub enum Smoothing {
    /// The weight is always this number.
    Fixed(f64),
    /// The weight is `1 - exp(-rate * gap)`. The gap is the distance from the previous row on the axis, which is the
    /// second argument, in that column's unscaled units.
    Decaying { rate: f64 },
}

/// The state of a moving average.
#[derive(Clone, Default)]
pub struct Average {
    /// The average so far, once there has been a value.
    value: Option<f64>,
    /// The previous row's value on the axis.
    position: Option<Number>,
}

impl Smoothing {
    /// `tema` along an axis of this type. If the axis holds dates or times, the decay rate `lam` is per second.
    pub fn decaying(lam: f64, axis: &DataType) -> Self {
        Self::Decaying { rate: lam * seconds_per_tick(axis).unwrap_or(1.0) / libm::pow(10.0, scale(axis).into()) }
    }
}

impl Aggregator for Smoothing {
    type State = Average;
    type Input = (Float64Array, Option<(Numbers, Option<NullBuffer>)>);
    type Output = Vec<Option<f64>>;

    fn init(&self) -> Average {
        Average::default()
    }

    fn input(&self, args: &[ArrayRef]) -> Result<Self::Input> {
        let axis = args.get(1).map(|axis| Numbers::new(axis).map(|numbers| (numbers, axis.logical_nulls())));
        Ok((to_floats(&args[0])?, axis.transpose()?))
    }

    fn rows_to_add(&self, _: &[ArrayRef]) -> Option<NullBuffer> {
        None
    }

    fn add(&self, average: &mut Average, (values, axis): &Self::Input, row: usize, _: i64) -> Result<()> {
        let known = axis.as_ref().filter(|(_, nulls)| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
        let position = known.map(|(positions, _)| positions.get(row));
        let previous = std::mem::replace(&mut average.position, position);
        if values.is_valid(row) {
            let alpha = match *self {
                Self::Fixed(alpha) => alpha,
                Self::Decaying { rate } => -libm::expm1(-rate * gap(previous, position)),
            };
            let value = values.value(row);
            // Weights of 0 and 1 are special cases, because an infinity times a weight of 0 would give NaN.
            average.value = Some(match average.value {
                Some(before) if alpha == 0.0 => before,
                Some(before) if alpha != 1.0 => (1.0 - alpha) * before + alpha * value,
                _ => value,
            });
        }
        Ok(())
    }

    fn output(&self) -> Self::Output {
        Vec::new()
    }

    fn emit(&self, average: &Average, output: &mut Self::Output) -> Result<()> {
        output.push(average.value);
        Ok(())
    }

    fn finish(&self, output: Self::Output) -> Result<ArrayRef> {
        Ok(floats(output))
    }

    fn save(&self, average: &Average, out: &mut Vec<u8>) -> Result<()> {
        put_option(out, average.value, put_float);
        put_option(out, average.position, |out, position| {
            put_int(out, position.mantissa);
            put_int(out, position.exponent);
        });
        Ok(())
    }

    fn load(&self, average: &mut Average, bytes: &mut &[u8]) -> Result<()> {
        average.value = take_option(bytes, take_float)?;
        average.position =
            take_option(bytes, |bytes| Ok(Number { mantissa: take_int(bytes)?, exponent: take_int(bytes)? }))?;
        Ok(())
    }
}

/// The distance between two positions, or 0 if either is unknown. It subtracts exactly and then rounds, because a float
/// has too few digits to tell close timestamps apart.
fn gap(from: Option<Number>, to: Option<Number>) -> f64 {
    let Some((from, to)) = from.zip(to).filter(|(from, to)| from != to) else { return 0.0 };
    let mut gap = ExactSum::default();
    gap.add(to, 1);
    gap.add_product(from, Number::integer(-1), 1);
    gap.to_float(0)
}

/// Whether gaps can be measured along a column of this type.
pub fn is_axis(data_type: &DataType) -> bool {
    is_number(data_type) || seconds_per_tick(data_type).is_some()
}

/// For a date or time type, the length in seconds of the unit that it counts.
fn seconds_per_tick(data_type: &DataType) -> Option<f64> {
    let unit = match data_type {
        DataType::Date32 => return Some(86_400.0),
        DataType::Date64 => TimeUnit::Millisecond,
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) | DataType::Duration(unit) => {
            *unit
        }
        _ => return None,
    };
    Some(match unit {
        TimeUnit::Second => 1.0,
        TimeUnit::Millisecond => 1e-3,
        TimeUnit::Microsecond => 1e-6,
        TimeUnit::Nanosecond => 1e-9,
    })
}

/// Casts a column of numbers to DOUBLE.
pub(super) fn to_floats(array: &ArrayRef) -> Result<Float64Array> {
    Ok(cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
}
