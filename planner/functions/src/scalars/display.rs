//! Functions that show a number as text: in another base, as a size, or as a bar.

use super::Function;
use crate::{
    Result,
    error::RowResult,
    kernel::{Call, Value, rows::Row},
    types::{BIGINT, DOUBLE, TEXT},
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("format_bytes formatreadablesize", |call| size(call, 1024, ["KiB", "MiB", "GiB", "TiB", "PiB"])),
    ("formatreadabledecimalsize", |call| size(call, 1000, ["kB", "MB", "GB", "TB", "PB"])),
    ("bar", |call| call.or_default(3, Value::constant(80.0)).of(&[DOUBLE, DOUBLE, DOUBLE, DOUBLE])?.try_map(TEXT, bar)),
    ("to_base", |call| {
        call.or_default(2, Value::constant(0_i64)).of(&[BIGINT, BIGINT, BIGINT])?.try_map(TEXT, in_base)
    }),
    ("bin to_binary", |call| match call.ty(0).is_integer() {
        true => call.of(&[BIGINT])?.map(TEXT, |row| format!("{:b}", row.int(0))),
        false => {
            call.of(&[TEXT])?.map(TEXT, |row| row.text(0).bytes().map(|byte| format!("{byte:08b}")).collect::<String>())
        }
    }),
];

/// A number of bytes in the largest of `units` that it fills, with one decimal place, rounded down.
fn size(call: Call, base: u64, units: [&'static str; 5]) -> Result<Value> {
    call.of(&[BIGINT])?.map(TEXT, move |row| {
        let (sign, bytes) = (if row.int(0) < 0 { "-" } else { "" }, row.int(0).unsigned_abs());
        match bytes.checked_ilog(base).unwrap_or(0).min(5) {
            0 => format!("{sign}{bytes} byte{}", if bytes == 1 { "" } else { "s" }),
            power => {
                let in_smaller_unit = bytes / base.pow(power - 1);
                let (whole, tenths) = (in_smaller_unit / base, in_smaller_unit % base * 10 / base);
                format!("{sign}{whole}.{tenths} {}", units[power as usize - 1])
            }
        }
    })
}

/// `bar(x, min, max, width)`: block characters, in eighths, and then spaces up to the width.
fn bar(row: &Row) -> RowResult<String> {
    const PARTS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let [x, min, max, width] = [0, 1, 2, 3].map(|operand| row.float(operand));
    if !(1.0..=1000.0).contains(&width) {
        return Err("the width of `bar` must be from 1 to 1000".into());
    }
    let filled = match x {
        _ if x <= min || x.is_nan() || min.is_nan() || max.is_nan() => 0.0,
        _ if x >= max => width,
        _ => width * (x - min) / (max - min),
    };
    let eighths = (filled.min(width) * 8.0) as usize;
    Ok(format!("{:1$}", "█".repeat(eighths / 8) + PARTS[eighths % 8], width as usize))
}

/// `to_base(number, base, least_digits)`.
fn in_base(row: &Row) -> RowResult<String> {
    let (number @ 0.., base @ 2..=36, least @ 0..=64) = (row.int(0), row.int(1), row.int(2)) else {
        return Err("`to_base` takes a number of 0 or more, a base from 2 to 36, and a length up to 64".into());
    };
    let digits = num_bigint::BigInt::from(number).to_str_radix(base as u32).to_uppercase();
    Ok(format!("{digits:0>0$}", least as usize))
}
