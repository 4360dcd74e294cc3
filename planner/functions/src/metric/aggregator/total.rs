//! Counts and sums.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, Decimal128Array, Int64Array},
    datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, DecimalType},
};
use datafusion::{common::exec_datafusion_err, error::Result};

use super::Aggregator;
use crate::metric::{
    exact::{ExactSum, Numbers, floats, scale},
    state::{put_int, take_int},
};

/// The number of rows in which no argument is NULL.
pub struct Count;

impl Aggregator for Count {
    type State = i64;
    type Input = ();
    type Output = Vec<i64>;

    fn init(&self) -> i64 {
        0
    }

    fn input(&self, _: &[ArrayRef]) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn add(&self, count: &mut i64, (): &(), _: usize, weight: i64) -> Result<()> {
        *count += weight;
        Ok(())
    }

    fn add_all(&self, count: &mut i64, (): &(), _: usize, weights: &[i64]) -> Result<()> {
        *count += weights.iter().sum::<i64>();
        Ok(())
    }

    fn output(&self) -> Vec<i64> {
        Vec::new()
    }

    fn emit(&self, count: &i64, output: &mut Vec<i64>) -> Result<()> {
        output.push(*count);
        Ok(())
    }

    fn finish(&self, output: Vec<i64>) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(output)))
    }

    fn save(&self, count: &i64, out: &mut Vec<u8>) -> Result<()> {
        put_int(out, *count);
        Ok(())
    }

    fn load(&self, count: &mut i64, bytes: &mut &[u8]) -> Result<()> {
        *count += take_int::<i64>(bytes)?;
        Ok(())
    }
}

/// The sum of one argument, or of the product of two.
pub struct Sum {
    /// The number of decimal places in the unscaled sum.
    scale: u32,
    /// Whether the result is a DOUBLE. Otherwise it is a decimal of 38 digits.
    is_float: bool,
    zero_when_empty: bool,
}

/// The results of a [`Sum`].
pub enum Sums {
    Floats(Vec<Option<f64>>),
    Decimals(Vec<Option<i128>>),
}

impl Sum {
    /// The sum for arguments of these types.
    pub fn new(args: &[DataType]) -> Self {
        let scale = args.iter().map(scale).sum();
        let is_float = args.iter().any(DataType::is_floating) || scale > DECIMAL128_MAX_PRECISION.into();
        Self { scale, is_float, zero_when_empty: false }
    }

    /// Makes the sum of no values 0 instead of NULL.
    pub fn starting_at_zero(self) -> Self {
        Self { zero_when_empty: true, ..self }
    }

    /// The type of the result.
    pub fn data_type(&self) -> DataType {
        if self.is_float { DataType::Float64 } else { DataType::Decimal128(DECIMAL128_MAX_PRECISION, self.scale as i8) }
    }

    /// The unscaled digits of `sum`, or an error if there are more than 38.
    #[inline]
    fn decimal(&self, sum: &ExactSum) -> Result<i128> {
        let fits = |sum: &i128| Decimal128Type::is_valid_decimal_precision(*sum, DECIMAL128_MAX_PRECISION);
        sum.to_integer().filter(fits).ok_or_else(|| {
            exec_datafusion_err!("overflow: a sum does not fit in DECIMAL(38,{}); cast its input to DOUBLE", self.scale)
        })
    }
}

impl Aggregator for Sum {
    /// The number of rows, and their sum.
    type State = (i64, ExactSum);
    type Input = (Numbers, Option<Numbers>);
    type Output = Sums;

    fn init(&self) -> Self::State {
        Default::default()
    }

    fn input(&self, args: &[ArrayRef]) -> Result<Self::Input> {
        Ok((Numbers::new(&args[0])?, args.get(1).map(Numbers::new).transpose()?))
    }

    #[inline]
    fn add(&self, (count, sum): &mut Self::State, (x, factor): &Self::Input, row: usize, weight: i64) -> Result<()> {
        *count += weight;
        match factor {
            None => sum.add(x.get(row), weight),
            Some(factor) => sum.add_product(x.get(row), factor.get(row), weight),
        }
        Ok(())
    }

    fn add_all(&self, state: &mut Self::State, (x, factor): &Self::Input, first: usize, weights: &[i64]) -> Result<()> {
        state.0 += weights.iter().sum::<i64>();
        state.1.add_all(x, factor.as_ref(), first, weights);
        Ok(())
    }

    fn output(&self) -> Sums {
        if self.is_float { Sums::Floats(Vec::new()) } else { Sums::Decimals(Vec::new()) }
    }

    #[inline]
    fn emit(&self, (count, sum): &Self::State, output: &mut Sums) -> Result<()> {
        let sum = (*count != 0 || self.zero_when_empty).then_some(sum);
        match output {
            Sums::Floats(sums) => sums.push(sum.map(|sum| sum.to_float(self.scale))),
            Sums::Decimals(sums) => sums.push(sum.map(|sum| self.decimal(sum)).transpose()?),
        }
        Ok(())
    }

    fn finish(&self, output: Sums) -> Result<ArrayRef> {
        Ok(match output {
            Sums::Floats(sums) => floats(sums),
            Sums::Decimals(sums) => Arc::new(Decimal128Array::from(sums).with_data_type(self.data_type())),
        })
    }

    fn save(&self, (count, sum): &Self::State, out: &mut Vec<u8>) -> Result<()> {
        put_int(out, *count);
        sum.save(out);
        Ok(())
    }

    fn load(&self, (count, sum): &mut Self::State, bytes: &mut &[u8]) -> Result<()> {
        *count += take_int::<i64>(bytes)?;
        sum.load(bytes)
    }

    fn heap_size(&self, (_, sum): &Self::State) -> usize {
        sum.heap_size()
    }
}
