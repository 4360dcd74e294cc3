//! AND, OR and XOR of a column. For each bit they count the rows that have it set, so a row can be removed again. A
//! boolean counts as one bit.

use arrow::{
    array::{ArrayRef, Decimal128Array, Int8Array},
    compute::cast,
    datatypes::{DECIMAL128_MAX_PRECISION, DataType},
};
use datafusion::error::Result;

use super::Aggregator;
use crate::metric::{
    exact::Numbers,
    state::{put_int, take_int},
};

/// How the same bit of all rows is combined.
#[derive(Clone, Copy)]
pub enum BitRule {
    And,
    Or,
    Xor,
}

/// `bit_and`, `bit_or`, `bit_xor`, `bool_and` or `bool_or`.
pub struct Bits {
    rule: BitRule,
    data_type: DataType,
    /// The number of bits in a value.
    width: usize,
}

impl Bits {
    /// `data_type` is the type of the result, which is BOOLEAN or an integer type.
    pub fn new(rule: BitRule, data_type: DataType) -> Self {
        Self { rule, width: data_type.primitive_width().map_or(1, |bytes| (8 * bytes).min(128)), data_type }
    }

    /// The result for a group of `rows` rows, of which `counts[i]` have bit `i` set.
    fn value(&self, rows: i64, counts: &[i64]) -> i128 {
        let is_set = |count: i64| match self.rule {
            BitRule::And => count == rows,
            BitRule::Or => count != 0,
            BitRule::Xor => count % 2 != 0,
        };
        let bits = counts.iter().rev().fold(0, |high, count| high << 1 | i128::from(is_set(*count)));
        let unused = if self.data_type.is_signed_integer() { 128 - self.width } else { 0 };
        bits << unused >> unused
    }
}

impl Aggregator for Bits {
    /// A count for each bit, then the number of rows.
    type State = Box<[i64]>;
    type Input = Numbers;
    type Output = Vec<Option<i128>>;

    fn init(&self) -> Self::State {
        vec![0; self.width + 1].into()
    }

    fn input(&self, args: &[ArrayRef]) -> Result<Numbers> {
        Numbers::new(&args[0])
    }

    fn add(&self, counts: &mut Self::State, input: &Numbers, row: usize, weight: i64) -> Result<()> {
        let mut bits = input.get(row).mantissa as u128 & u128::MAX >> (128 - self.width);
        while bits != 0 {
            counts[bits.trailing_zeros() as usize] += weight;
            bits &= bits - 1;
        }
        counts[self.width] += weight;
        Ok(())
    }

    fn output(&self) -> Self::Output {
        Vec::new()
    }

    fn emit(&self, counts: &Self::State, output: &mut Self::Output) -> Result<()> {
        let rows = counts[self.width];
        output.push((rows != 0).then(|| self.value(rows, &counts[..self.width])));
        Ok(())
    }

    fn finish(&self, output: Self::Output) -> Result<ArrayRef> {
        Ok(if self.data_type == DataType::Boolean {
            cast(&output.into_iter().map(|bit| bit.map(|bit| bit as i8)).collect::<Int8Array>(), &self.data_type)?
        } else {
            cast(
                &Decimal128Array::from(output).with_precision_and_scale(DECIMAL128_MAX_PRECISION, 0)?,
                &self.data_type,
            )?
        })
    }

    fn save(&self, counts: &Self::State, out: &mut Vec<u8>) -> Result<()> {
        counts.iter().for_each(|count| put_int(out, *count));
        Ok(())
    }

    fn load(&self, counts: &mut Self::State, bytes: &mut &[u8]) -> Result<()> {
        for count in counts {
            *count += take_int::<i64>(bytes)?;
        }
        Ok(())
    }

    fn heap_size(&self, counts: &Self::State) -> usize {
        size_of_val(&**counts)
    }
}
