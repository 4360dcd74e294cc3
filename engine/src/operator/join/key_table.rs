//! Finds the keys of a batch among those of a hash join's table.

use arrow::{
    array::{Array, AsArray, Int64Array},
    compute::cast,
    datatypes::{DataType, Int64Type},
};
use ripple_storage::{
    ZBatch,
    row::{Entries, KeyMap, Layout},
};

use super::output::NO_ROW;
use crate::Result;

/// An array may have this many slots for each key. It is then still no larger than a hash table.
const MAX_SLOTS_PER_KEY: u64 = 8;
/// The number of a key that the table does not have. Where each key has one row, a key's number is its row's.
pub const NO_KEY: u32 = NO_ROW;

/// Gives each key a number, counting from zero.
pub enum KeyTable {
    Hashed(KeyMap),
    /// For keys that are integers close together, as most ids are. `numbers[key - first]` is the number of `key`. An
    /// array causes far fewer cache misses than a hash table, and the keys need no encoding.
    Dense {
        first: i64,
        numbers: Vec<u32>,
    },
}

impl KeyTable {
    /// The table of `keys`, which are distinct and ascending. `integers` gives them as numbers, if they are that.
    pub fn new(keys: &Entries, integers: Option<Int64Array>) -> Self {
        if let Some(integers) = integers.filter(|integers| integers.null_count() == 0)
            && let [first, .., last] = integers.values()[..]
            && last.abs_diff(first) < MAX_SLOTS_PER_KEY * keys.len() as u64
        {
            let mut numbers = vec![NO_KEY; (last - first) as usize + 1];
            integers.values().iter().zip(0..).for_each(|(key, number)| numbers[(key - first) as usize] = number);
            return Self::Dense { first, numbers };
        }
        let mut map = KeyMap::default();
        keys.iter().for_each(|(key, _)| _ = map.insert(key));
        Self::Hashed(map)
    }

    /// The number of each row's key, or [`NO_KEY`]. `entries` are the rows in `layout`, if they are already encoded.
    pub fn find_all(&self, layout: &Layout, batch: &ZBatch, entries: Option<&Entries>) -> Result<Vec<u32>> {
        let (first, numbers) = match self {
            Self::Dense { first, numbers } => (*first, numbers),
            Self::Hashed(map) => {
                let found = match entries {
                    Some(entries) => map.find_all(entries, |entry| layout.key(entry)),
                    None => map.find_all(&layout.encode_keys(batch)?, |key| key),
                };
                return Ok(found.into_iter().map(|number| number.map_or(NO_KEY, |number| number as u32)).collect());
            }
        };
        let keys = as_integers(batch.rows.column(layout.key_columns()[0]))?;
        let number_of = |key: &i64| {
            *usize::try_from(key.wrapping_sub(first)).ok().and_then(|at| numbers.get(at)).unwrap_or(&NO_KEY)
        };
        let mut found = Vec::from_iter(keys.values().iter().map(number_of));
        for (number, is_valid) in found.iter_mut().zip(keys.nulls().into_iter().flatten()) {
            *number = if is_valid { *number } else { NO_KEY };
        }
        Ok(found)
    }
}

/// The key of each row of `batch`, if the key of `layout` is one column of integers or dates.
pub fn integer_keys(layout: &Layout, batch: &ZBatch) -> Result<Option<Int64Array>> {
    let [column] = layout.key_columns()[..] else { return Ok(None) };
    let keys = batch.rows.column(column);
    let is_integer = keys.data_type().is_signed_integer() || *keys.data_type() == DataType::Date32;
    is_integer.then(|| as_integers(keys)).transpose()
}

fn as_integers(keys: &dyn Array) -> Result<Int64Array> {
    Ok(cast(keys, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}
