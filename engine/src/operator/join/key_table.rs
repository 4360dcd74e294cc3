//! Finds the keys of a batch among those of a hash join's table, or among those that a probe has looked up.

use arrow::{
    array::{Array, AsArray},
    compute::cast,
    datatypes::{DataType, Int64Type},
};
use ripple_storage::{
    ZBatch,
    row::{Entries, KeyMap, Layout, take_integer},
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
    /// The table of the keys in `lists`, which are of `layout`, distinct and ascending.
    pub fn new(layout: &Layout, lists: &[&Entries]) -> Self {
        let keys = || lists.iter().flat_map(|keys| keys.iter()).map(|(key, _)| key);
        let count = lists.iter().map(|keys| keys.len()).sum();
        let integer = |mut key: &[u8]| i64::try_from(take_integer(&mut key)?).ok();
        // A NULL sorts first or last, so there is none if both ends are numbers.
        let last = lists.iter().rfind(|keys| !keys.is_empty()).map(|keys| keys.get(keys.len() - 1));
        if has_integer_key(layout)
            && let Some((first, last)) = keys().next().and_then(integer).zip(last.and_then(integer))
            && last.abs_diff(first) < MAX_SLOTS_PER_KEY * count as u64
        {
            let mut numbers = vec![NO_KEY; (last - first) as usize + 1];
            keys().filter_map(integer).zip(0..).for_each(|(key, number)| numbers[(key - first) as usize] = number);
            return Self::Dense { first, numbers };
        }
        let mut map = KeyMap::with_capacity(count);
        keys().for_each(|key| _ = map.insert(key));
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
        let keys = cast(batch.rows.column(layout.key_columns()[0]), &DataType::Int64)?;
        let keys = keys.as_primitive::<Int64Type>();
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

/// Whether the key of `layout` is one column of integers or dates.
fn has_integer_key(layout: &Layout) -> bool {
    let [column] = layout.key_columns()[..] else { return false };
    let data_type = layout.schema().field(column).data_type();
    data_type.is_signed_integer() || *data_type == DataType::Date32
}
