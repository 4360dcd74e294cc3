//! Running metrics that remember particular rows: the first, or the last few.

use std::{collections::VecDeque, slice};

use arrow::{
    array::{ArrayRef, Float64Array},
    buffer::NullBuffer,
    datatypes::DataType,
    row::Rows,
};
use datafusion::error::Result;

use super::{Aggregator, smooth::to_floats, values::ValueCodec};
use crate::metric::{
    exact::floats,
    state::{put_bytes, put_float, put_int, take_bytes, take_float, take_int},
};

/// `lag` and `first`: the value `n` rows earlier, or the first value of the group.
pub struct EarlierValue {
    /// How many rows to look back. `None` stands for the first value that is not NULL.
    n: Option<usize>,
    codec: ValueCodec,
}

impl EarlierValue {
    pub fn new(n: Option<usize>, arg: &DataType) -> Result<Self> {
        Ok(Self { n, codec: ValueCodec::new(slice::from_ref(arg))? })
    }
}

impl Aggregator for EarlierValue {
    /// The last `n + 1` encoded values, oldest first. For `first`, only the first value.
    type State = VecDeque<Vec<u8>>;
    type Input = Rows;
    type Output = Rows;

    fn init(&self) -> Self::State {
        VecDeque::new()
    }

    fn input(&self, args: &[ArrayRef]) -> Result<Rows> {
        self.codec.encode(args)
    }

    fn rows_to_add(&self, args: &[ArrayRef]) -> Option<NullBuffer> {
        if self.n.is_some() { None } else { super::complete_rows(args) }
    }

    fn add(&self, values: &mut Self::State, input: &Rows, row: usize, _: i64) -> Result<()> {
        let spare = match self.n {
            None if !values.is_empty() => return Ok(()),
            Some(n) if values.len() > n => values.pop_front(),
            _ => None,
        };
        let mut value = spare.unwrap_or_default();
        input.row(row).data().clone_into(&mut value);
        values.push_back(value);
        Ok(())
    }

    fn output(&self) -> Rows {
        self.codec.empty()
    }

    fn emit(&self, values: &Self::State, output: &mut Rows) -> Result<()> {
        self.codec.push(output, if values.len() > self.n.unwrap_or(0) { &values[0] } else { &[] });
        Ok(())
    }

    fn finish(&self, output: Rows) -> Result<ArrayRef> {
        self.codec.decode_last(&output)
    }

    fn save(&self, values: &Self::State, out: &mut Vec<u8>) -> Result<()> {
        put_int(out, values.len() as u64);
        values.iter().for_each(|value| put_bytes(out, value));
        Ok(())
    }

    fn load(&self, values: &mut Self::State, bytes: &mut &[u8]) -> Result<()> {
        *values = (0..take_int::<usize>(bytes)?).map(|_| Ok(take_bytes(bytes)?.to_vec())).collect::<Result<_>>()?;
        Ok(())
    }
}

/// The sum of the latest values times these factors. The first factor is for the oldest value.
pub struct Convolution(pub Vec<f64>);

impl Aggregator for Convolution {
    type State = VecDeque<f64>;
    type Input = Float64Array;
    type Output = Vec<Option<f64>>;

    fn init(&self) -> Self::State {
        VecDeque::new()
    }

    fn input(&self, args: &[ArrayRef]) -> Result<Float64Array> {
        Ok(to_floats(&args[0])?.iter().map(Option::unwrap_or_default).collect())
    }

    fn rows_to_add(&self, _: &[ArrayRef]) -> Option<NullBuffer> {
        None
    }

    fn add(&self, window: &mut Self::State, input: &Float64Array, row: usize, _: i64) -> Result<()> {
        if window.len() == self.0.len() {
            window.pop_front();
        }
        window.push_back(input.value(row));
        Ok(())
    }

    fn output(&self) -> Self::Output {
        Vec::new()
    }

    fn emit(&self, window: &Self::State, output: &mut Self::Output) -> Result<()> {
        let total = || window.iter().zip(&self.0).fold(0.0, |total, (value, factor)| total + value * factor);
        output.push((window.len() == self.0.len()).then(total));
        Ok(())
    }

    fn finish(&self, output: Self::Output) -> Result<ArrayRef> {
        Ok(floats(output))
    }

    fn save(&self, window: &Self::State, out: &mut Vec<u8>) -> Result<()> {
        put_int(out, window.len() as u64);
        window.iter().for_each(|value| put_float(out, *value));
        Ok(())
    }

    fn load(&self, window: &mut Self::State, bytes: &mut &[u8]) -> Result<()> {
        *window = (0..take_int::<usize>(bytes)?).map(|_| take_float(bytes)).collect::<Result<_>>()?;
        Ok(())
    }
}
