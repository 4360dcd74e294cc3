//! Products.

use arrow::{array::ArrayRef, datatypes::DataType};
use datafusion::error::Result;

use super::Kernel;
use crate::metric::{
    exact::{LogProduct, Number, Numbers, floats, scale},
    state::{put_int, take_int},
};

/// The product of a column. Factors that have no logarithm are counted instead.
pub struct Product {
    scale: u32,
}

#[derive(Clone, Default)]
pub struct Factors {
    /// Indexed by the constants below.
    counts: [i64; 5],
    magnitude: LogProduct,
}

const ORDINARY: usize = 0;
const ZERO: usize = 1;
const INFINITE: usize = 2;
const NAN: usize = 3;
const NEGATIVE: usize = 4;

impl Product {
    pub fn new(arg: &DataType) -> Self {
        Self { scale: scale(arg) }
    }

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

impl Kernel for Product {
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
