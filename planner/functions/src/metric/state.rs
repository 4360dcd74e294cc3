//! The pieces that saved accumulator state is made of. Equal states give equal bytes.

use datafusion::{common::internal_datafusion_err, error::Result};

/// Appends a zigzag varint.
pub fn put_int(out: &mut Vec<u8>, value: impl Into<i128>) {
    let value: i128 = value.into();
    let mut rest = ((value << 1) ^ (value >> 127)) as u128;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// Reads what [`put_int`] wrote, and moves past it.
pub fn take_int<T: TryFrom<i128>>(bytes: &mut &[u8]) -> Result<T> {
    let last = bytes.iter().take(19).position(|byte| byte & 0x80 == 0).ok_or_else(malformed)?;
    let zigzag = take(bytes, last + 1)?.iter().rev().fold(0u128, |high, byte| high << 7 | u128::from(byte & 0x7f));
    T::try_from((zigzag >> 1) as i128 ^ -((zigzag & 1) as i128)).map_err(|_| malformed())
}

/// Appends bytes after their length.
pub fn put_bytes(out: &mut Vec<u8>, value: &[u8]) {
    put_int(out, value.len() as u64);
    out.extend_from_slice(value);
}

/// Reads what [`put_bytes`] wrote, and moves past it.
pub fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = take_int(bytes)?;
    take(bytes, length)
}

pub(super) fn put_float(out: &mut Vec<u8>, value: f64) {
    out.extend_from_slice(&value.to_le_bytes());
}

pub(super) fn take_float(bytes: &mut &[u8]) -> Result<f64> {
    let (value, rest) = bytes.split_first_chunk().ok_or_else(malformed)?;
    *bytes = rest;
    Ok(f64::from_le_bytes(*value))
}

pub(super) fn put_option<T>(out: &mut Vec<u8>, value: Option<T>, put: impl FnOnce(&mut Vec<u8>, T)) {
    put_int(out, value.is_some());
    if let Some(value) = value {
        put(out, value);
    }
}

pub(super) fn take_option<T>(bytes: &mut &[u8], take: impl FnOnce(&mut &[u8]) -> Result<T>) -> Result<Option<T>> {
    (take_int::<u8>(bytes)? != 0).then(|| take(bytes)).transpose()
}

fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    bytes.split_off(..length).ok_or_else(malformed)
}

fn malformed() -> datafusion::error::DataFusionError {
    internal_datafusion_err!("a metric's saved state is malformed")
}
