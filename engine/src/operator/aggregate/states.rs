//! The part of some groups' state that can be added and subtracted.

use ripple_planner::{
    circuit::{Aggregate, Aggregation},
    metric::{
        Accumulators,
        state::{put_int, take_int},
    },
};

use crate::Result;

/// The row count and the accumulators of some groups, which are numbered from 0.
pub struct States {
    pub rows: Vec<i64>,
    /// One for each call; `None` for an extreme or a quantile.
    pub calls: Vec<Option<Box<dyn Accumulators>>>,
}

impl States {
    pub fn new(aggregate: &Aggregate) -> Result<Self> {
        let calls = aggregate.calls.iter().map(|call| match call.function {
            Aggregation::Metric(function) if function.ranking().is_none() => {
                function.accumulators(&call.operands.types).map(Some)
            }
            _ => Ok(None),
        });
        Ok(Self { rows: Vec::new(), calls: calls.collect::<Result<_, _>>()? })
    }

    pub fn resize(&mut self, groups: usize) {
        self.rows.resize(groups, 0);
        self.calls.iter_mut().flatten().for_each(|call| call.resize(groups));
    }

    /// Appends the encoded state of `group` to `out`.
    pub fn save(&self, group: usize, out: &mut Vec<u8>) -> Result<()> {
        put_int(out, self.rows[group]);
        Ok(self.calls.iter().flatten().try_for_each(|call| call.save(group, out))?)
    }

    /// Adds a saved state to a group, and returns the bytes that follow it.
    pub fn load<'a>(&mut self, group: usize, mut bytes: &'a [u8]) -> Result<&'a [u8]> {
        self.rows[group] += take_int::<i64>(&mut bytes)?;
        self.calls.iter_mut().flatten().try_for_each(|call| call.load(group, &mut bytes))?;
        Ok(bytes)
    }

    /// The memory in use, in bytes.
    pub fn size(&self) -> usize {
        size_of_val(self.rows.as_slice()) + self.calls.iter().flatten().map(|call| call.size()).sum::<usize>()
    }
}
