//! The `product` metric.

use arrow::{array::ArrayRef, datatypes::DataType};
use datafusion::error::Result;

use super::Aggregator;
use crate::metric::{
    exact::{LogProduct, Number, Numbers, floats, scale},
    state::{put_int, take_int},
};

/// The product of a column. It is kept as a sum of logarithms, so that a factor can be removed again. Zeros, infinities
/// and NaNs have no finite logarithm, and are only counted.
pub struct Product {
    /// The column's decimal scale.
    scale: u32,
}

/// The state of a product.
#[derive(Clone, Default)]
pub struct Factors {
    /// The number of factors of each kind. The constants below are its indexes.
    counts: [i64; 5],
    /// The absolute value of the product of the ordinary factors.
    magnitude: LogProduct,
}

/// A factor that is finite and not zero.
const ORDINARY: usize = 0;
const ZERO: usize = 1;
const INFINITE: usize = 2;
const NAN: usize = 3;
/// A factor with a minus sign. It is also counted as one of the kinds above.
const NEGATIVE: usize = 4;

impl Product {
    pub fn new(arg: &DataType) -> Self {
        Self { scale: scale(arg) }
    }

    /// The product, or `None` if there is no factor.
    fn value(&self, Factors { counts, magnitude }: &Factors) -> Option<f64> {
        let unsigned = match counts[..NEGATIVE] {
            [0, 0, 0, 0] => return None,
            [_, 0, 0, 0] if self.scale == 0 => magnitude.to_float(),
            [ordinary, 0, 0, 0] => {
                let mut scaled = magnitude.clone();
                scaled.multiply(Number::integer(10i128.pow(self.scale)), -ordinary);
                scaled.to_float()
            }
            [_, _, 0, 0] => 0.0,
            [_, 0, _, 0] => f64::INFINITY,
            _ => f64::NAN,
        };
        Some(if counts[NEGATIVE] % 2 == 0 { unsigned } else { -unsigned })
    }
}

impl Aggregator for Product {
    type State = Factors;
    type Input = Numbers;
    type Output = Vec<Option<f64>>;

    fn init(&self) -> Factors {
        Factors::default()
    }

    fn input(&self, args: &[ArrayRef]) -> Result<Numbers> {
        Numbers::new(&args[0])
    }

    fn add(&self, factors: &mut Factors, input: &Numbers, row: usize, weight: i64) -> Result<()> {
        let factor = input.get(row);
        let class = match (factor.is_finite(), factor.mantissa) {
            (true, 0) => ZERO,
            (true, _) => ORDINARY,
            (false, 0) => NAN,
            (false, _) => INFINITE,
        };
        factors.counts[class] += weight;
        if input.is_sign_negative(row) {
            factors.counts[NEGATIVE] += weight;
        }
        if class == ORDINARY {
            factors.magnitude.multiply(factor, weight);
        }
        Ok(())
    }

    fn output(&self) -> Self::Output {
        Vec::new()
    }

    fn emit(&self, factors: &Factors, output: &mut Self::Output) -> Result<()> {
        output.push(self.value(factors));
        Ok(())
    }

    fn finish(&self, output: Self::Output) -> Result<ArrayRef> {
        Ok(floats(output))
    }

    fn save(&self, factors: &Factors, out: &mut Vec<u8>) -> Result<()> {
        factors.counts.iter().for_each(|count| put_int(out, *count));
        factors.magnitude.save(out);
        Ok(())
    }

    fn load(&self, factors: &mut Factors, bytes: &mut &[u8]) -> Result<()> {
        for count in &mut factors.counts {
            *count += take_int::<i64>(bytes)?;
        }
        factors.magnitude.load(bytes)
    }
}
