//! `hash`, which gives the values that DuckDB's does, so that a query keeps its buckets and samples.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, UInt64Array},
    compute::cast,
    datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type},
};
use datafusion::error::Result as DataFusionResult;

use super::Function;
use crate::{
    Result,
    kernel::{Call, Value},
    types::{BIGINT, BLOB, HUGEINT, INTEGER, INTERVAL, UUID, WIDEST_DECIMAL},
};

const MULTIPLIER: u64 = 0xd6e8_feb8_6659_fd93;
const OF_NULL: u64 = 0xbf58_476d_1ce4_e5b9;

pub(super) const FUNCTIONS: &[Function] = &[("hash", hash)];

fn hash(mut call: Call) -> Result<Value> {
    if call.args.is_empty() || call.args.iter().any(|arg| arg.ty.is_nested() || matches!(arg.ty, INTERVAL | UUID)) {
        return Err(call.mismatch("numbers, booleans, text, blobs, dates or times"));
    }
    // Arithmetic can give a decimal more digits than DuckDB does, and above 18 that would change its hash.
    if call.args.iter().any(|arg| matches!(arg.ty, DataType::Decimal128(19.., _))) {
        return Err(call.mismatch("decimals of at most 18 digits"));
    }
    call.args = call.args.into_iter().map(Value::canonical).collect();
    call.batches(DataType::UInt64, false, |operands| {
        let mut hashes = of_values(&operands.array(0)?)?;
        for operand in 1..operands.arrays.len() {
            for (hash, next) in hashes.iter_mut().zip(of_values(&operands.array(operand)?)?) {
                *hash = (*hash ^ (*hash >> 32)).wrapping_mul(MULTIPLIER) ^ next;
            }
        }
        Ok(Arc::new(UInt64Array::from(hashes)))
    })
}

/// The hash of each value. It is that of the bits in which DuckDB holds the value, so it depends on the type's width.
fn of_values(values: &ArrayRef) -> DataFusionResult<Vec<u64>> {
    fn each<T>(values: impl IntoIterator<Item = Option<T>>, hash: impl Fn(T) -> u64) -> Vec<u64> {
        values.into_iter().map(|value| value.map_or(OF_NULL, &hash)).collect()
    }
    let narrow = |value: i32| mix(value.cast_unsigned().into());
    let wide = |value: i128| mix(value as u64) ^ mix((value >> 64) as u64);
    Ok(match values.data_type() {
        DataType::Null => vec![OF_NULL; values.len()],
        DataType::Float32 => each(values.as_primitive::<Float32Type>(), |value| mix(value.to_bits().into())),
        DataType::Float64 => each(values.as_primitive::<Float64Type>(), |value| mix(value.to_bits())),
        DataType::Decimal128(..=9, _) => each(values.as_primitive::<Decimal128Type>(), |value| narrow(value as i32)),
        DataType::Decimal128(..=18, _) => each(values.as_primitive::<Decimal128Type>(), |value| mix(value as u64)),
        DataType::Decimal128(..) => each(values.as_primitive::<Decimal128Type>(), wide),
        ty if *ty == HUGEINT || ty.is_unsigned_integer() => of_values(&cast(values, &WIDEST_DECIMAL)?)?,
        ty if *ty == BLOB || ty.is_string() => each(cast(values, &BLOB)?.as_binary::<i32>(), of_bytes),
        ty if ty.primitive_width() == Some(8) => {
            each(cast(values, &BIGINT)?.as_primitive::<Int64Type>(), |value| mix(value.cast_unsigned()))
        }
        _ => each(cast(values, &INTEGER)?.as_primitive::<Int32Type>(), narrow),
    })
}

fn of_bytes(bytes: &[u8]) -> u64 {
    let start = 0xe17a_1465 ^ (bytes.len() as u64).wrapping_mul(0xc6a4_a793_5bd1_e995);
    let little_endian = |chunk: &[u8]| chunk.iter().rev().fold(0, |word, byte| (word << 8) | u64::from(*byte));
    mix(bytes.chunks(8).fold(start, |hash, chunk| (hash ^ little_endian(chunk)).wrapping_mul(MULTIPLIER)))
}

/// Spreads each bit of `word` over the whole result.
fn mix(word: u64) -> u64 {
    let fold = |word: u64| word ^ (word >> 32);
    fold(fold(fold(word).wrapping_mul(MULTIPLIER)).wrapping_mul(MULTIPLIER))
}
