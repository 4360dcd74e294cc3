//! Writes and reads the parts of an accumulator's saved state. Equal states give equal bytes.

use datafusion::{common::internal_datafusion_err, error::Result};

/// Appends an integer as a zigzag varint, which is short for values near zero.
#[inline]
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
#[inline(always)]
pub fn take_int<T: TryFrom<i128>>(bytes: &mut &[u8]) -> Result<T> {
    // Most take one or two bytes.
    let (zigzag, len) = match **bytes {
        [only @ ..0x80, ..] => (u128::from(only), 1),
        [low, high @ ..0x80, ..] => (u128::from(high) << 7 | u128::from(low & 0x7f), 2),
        _ => read_varint(bytes).ok_or_else(malformed)?,
    };
    *bytes = &bytes[len..];
    T::try_from((zigzag >> 1) as i128 ^ -((zigzag & 1) as i128)).map_err(|_| malformed())
}

/// The varint that `bytes` start with, and its length.
fn read_varint(bytes: &[u8]) -> Option<(u128, usize)> {
    let len = 1 + bytes.iter().take(19).position(|byte| byte & 0x80 == 0)?;
    Some((bytes[..len].iter().rev().fold(0, |high, byte| high << 7 | u128::from(byte & 0x7f)), len))
}

/// Appends the length of `value`, and then its bytes.
pub fn put_bytes(out: &mut Vec<u8>, value: &[u8]) {
    put_int(out, value.len() as u64);
    out.extend_from_slice(value);
}

/// Reads what [`put_bytes`] wrote, and moves past it.
#[inline(always)]
pub fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = take_int(bytes)?;
    take(bytes, length)
}

/// Appends the eight bytes of a float.
pub(super) fn put_float(out: &mut Vec<u8>, value: f64) {
    out.extend_from_slice(&value.to_le_bytes());
}

/// Reads what [`put_float`] wrote, and moves past it.
pub(super) fn take_float(bytes: &mut &[u8]) -> Result<f64> {
    let (value, rest) = bytes.split_first_chunk().ok_or_else(malformed)?;
    *bytes = rest;
    Ok(f64::from_le_bytes(*value))
}

/// Appends whether there is a value, and then the value through `put`.
pub(super) fn put_option<T>(out: &mut Vec<u8>, value: Option<T>, put: impl FnOnce(&mut Vec<u8>, T)) {
    put_int(out, value.is_some());
    if let Some(value) = value {
        put(out, value);
    }
}

/// Reads what [`put_option`] wrote, and moves past it.
pub(super) fn take_option<T>(bytes: &mut &[u8], take: impl FnOnce(&mut &[u8]) -> Result<T>) -> Result<Option<T>> {
    (take_int::<u8>(bytes)? != 0).then(|| take(bytes)).transpose()
}

/// Removes the first `length` bytes, and returns them.
#[inline(always)]
fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    bytes.split_off(..length).ok_or_else(malformed)
}

/// The error for bytes that are not a saved state.
#[cold]
fn malformed() -> datafusion::error::DataFusionError {
    internal_datafusion_err!("a metric's saved state is malformed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_come_back_on_both_sides_of_each_length() {
        for value in
            (0..127).flat_map(|bits| [-1, 0].map(|less| (1i128 << bits) + less)).flat_map(|value| [value, !value])
        {
            let mut bytes = Vec::new();
            put_int(&mut bytes, value);
            assert_eq!(bytes.len() == 1, (-64..64).contains(&value));
            assert!(take_int::<i128>(&mut &bytes[..bytes.len() - 1]).is_err());
            bytes.push(0x80);
            let mut rest = &bytes[..];
            assert_eq!((take_int::<i128>(&mut rest).unwrap(), rest), (value, &[0x80][..]));
        }
    }
}
