//! `DISTINCT` in an aggregate's arguments.

use arrow::{array::ArrayRef, datatypes::DataType, row::Rows};
use datafusion::error::Result;

use super::{Aggregator, Multiset, values::ValueCodec};
use crate::compare::comparable_array;

/// Wraps another aggregate. It adds a value to that one when the value's first copy arrives, and removes it when the
/// last copy is removed.
pub struct Distinct<A> {
    inner: A,
    codec: ValueCodec,
}

impl<A> Distinct<A> {
    pub fn new(inner: A, args: &[DataType]) -> Result<Self> {
        Ok(Self { inner, codec: ValueCodec::new(args)? })
    }
}

impl<A: Aggregator> Aggregator for Distinct<A> {
    type State = (Multiset, A::State);
    type Input = (Rows, A::Input);
    type Output = A::Output;

    fn init(&self) -> Self::State {
        (Multiset::default(), self.inner.init())
    }

    fn input(&self, args: &[ArrayRef]) -> Result<Self::Input> {
        let args: Vec<_> = args.iter().map(comparable_array).collect();
        Ok((self.codec.encode(&args)?, self.inner.input(&args)?))
    }

    fn add(&self, (seen, state): &mut Self::State, (rows, input): &Self::Input, row: usize, weight: i64) -> Result<()> {
        match seen.add(rows.row(row).data(), weight) {
            0 => Ok(()),
            change => self.inner.add(state, input, row, change),
        }
    }

    fn output(&self) -> A::Output {
        self.inner.output()
    }

    fn emit(&self, (_, state): &Self::State, output: &mut A::Output) -> Result<()> {
        self.inner.emit(state, output)
    }

    fn finish(&self, output: A::Output) -> Result<ArrayRef> {
        self.inner.finish(output)
    }

    fn save(&self, (seen, _): &Self::State, out: &mut Vec<u8>) -> Result<()> {
        seen.save(out);
        Ok(())
    }

    fn load(&self, (seen, state): &mut Self::State, bytes: &mut &[u8]) -> Result<()> {
        let mut new = self.codec.empty();
        seen.load(bytes, |value| self.codec.push(&mut new, value))?;
        let input = self.inner.input(&self.codec.decode(&new)?)?;
        (0..new.num_rows()).try_for_each(|row| self.inner.add(state, &input, row, 1))
    }

    fn heap_size(&self, (seen, state): &Self::State) -> usize {
        seen.heap_size() + self.inner.heap_size(state)
    }
}
