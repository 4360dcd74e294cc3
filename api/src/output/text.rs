//! Values and quantities as text.

use std::borrow::Cow;

use arrow::{
    array::{Array, AsArray, RecordBatch, make_array},
    compute::cast,
    datatypes::{DataType, Int64Type},
    error::ArrowError,
    util::display::{ArrayFormatter, FormatOptions},
};
use ripple_engine::internal::spell_out;

/// How values are written as text, which follows DuckDB.
const STYLE: FormatOptions<'static> = FormatOptions::new()
    .with_display_error(false)
    .with_null("NULL")
    .with_quoted_strings(false)
    .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
    .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));

/// The values of a column, `None` for NULL.
pub fn column(array: &dyn Array) -> Result<Vec<Option<String>>, ArrowError> {
    if is_blob(array.data_type()) {
        let blobs = cast(array, &DataType::LargeBinary)?;
        return Ok(blobs.as_binary::<i64>().iter().map(|blob| blob.map(blob_text)).collect());
    }
    styled(array, &STYLE)
}

pub fn is_blob(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Binary | DataType::LargeBinary | DataType::BinaryView)
}

/// A BLOB as a cast to VARCHAR writes it, so that a cast back gives the same bytes.
fn blob_text(blob: &[u8]) -> String {
    let mut text = String::with_capacity(blob.len());
    for &byte in blob {
        match byte {
            b' '..=b'~' if !b"\\'\"".contains(&byte) => text.push(byte.into()),
            _ => text.push_str(&format!("\\x{byte:02X}")),
        }
    }
    text
}

/// As [`column()`], in another style.
pub fn styled(array: &dyn Array, style: &FormatOptions<'_>) -> Result<Vec<Option<String>>, ArrowError> {
    let spelled = spell_out(&make_array(array.to_data()))?;
    let array = spelled.as_ref();
    let formatter = ArrayFormatter::try_new(array, style)?;
    let nulls = array.logical_nulls();
    let infinity = match array.data_type() {
        DataType::Date32 => Some(i32::MAX.into()),
        DataType::Timestamp(..) => Some(i64::MAX),
        _ => None,
    };
    let counts = infinity.map(|_| cast(array, &DataType::Int64)).transpose()?;
    // As in DuckDB's files, the largest count of days or microseconds and its negative stand for the infinities.
    let text = |row| match counts.as_ref().map(|counts| counts.as_primitive::<Int64Type>().value(row)) {
        Some(count) if count.checked_abs() == infinity => Ok(if count > 0 { "infinity" } else { "-infinity" }.into()),
        _ => formatter.value(row).try_to_string(),
    };
    let value = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| text(row));
    (0..array.len()).map(|row| value(row).transpose()).collect()
}

/// The rows of a batch, with `NULL` spelled out.
pub fn rows(batch: &RecordBatch) -> Result<Vec<Vec<String>>, ArrowError> {
    let mut rows = vec![Vec::new(); batch.num_rows()];
    for array in batch.columns() {
        for (row, value) in rows.iter_mut().zip(column(array)?) {
            row.push(value.unwrap_or_else(|| "NULL".into()));
        }
    }
    Ok(rows)
}

/// `text` with the characters that a terminal would act on written as escapes, except those in `kept`.
pub fn printable<'a>(text: &'a str, kept: &[char]) -> Cow<'a, str> {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let acts = |c: char| (c.is_control() || reorders(c)) && !kept.contains(&c);
    if !text.contains(acts) {
        return text.into();
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// Formats a count, as in `1,234,567`.
pub fn number(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// Formats a count with its noun, as in `1 row` or `1,234 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}
