//! Formats entries for error messages.

use arrow::{
    array::{AsArray, RecordBatch},
    util::display::{ArrayFormatter, FormatOptions},
};

use super::Layout;

impl Layout {
    /// The key of `entry` for a message, such as `id = 7, tag = 'x'`.
    pub fn describe_key(&self, entry: &[u8]) -> String {
        self.describe_columns(entry, self.fields[..self.key_fields].iter().map(|field| field.order.column))
    }

    /// The whole row of `entry` for a message.
    pub fn describe_row(&self, entry: &[u8]) -> String {
        self.describe_columns(entry, 0..self.schema.fields().len())
    }

    /// Some columns of `entry` for a message.
    pub fn describe_columns(&self, entry: &[u8], columns: impl Iterator<Item = usize>) -> String {
        let mut decoder = self.decoder();
        let Ok(row) = decoder.push(entry, 1).and_then(|()| decoder.finish()) else {
            return "an unreadable row".into();
        };
        columns.map(|column| describe_value(&row.rows, column)).collect::<Vec<_>>().join(", ")
    }
}

/// `name = value` for one column of a batch of one row. A long value is shortened.
fn describe_value(row: &RecordBatch, column: usize) -> String {
    const MAX_CHARS: usize = 80;
    let array = row.column(column);
    let name = row.schema_ref().field(column).name();
    let bytes = array.as_fixed_size_binary_opt().and_then(|values| values.iter().next()?);
    if let Some(uuid) = bytes.and_then(|bytes| uuid::Uuid::from_slice(bytes).ok()) {
        return format!("{name} = '{uuid}'");
    }
    let text = ArrayFormatter::try_new(array, &FormatOptions::new().with_null("NULL"))
        .map_or_else(|_| "?".into(), |formatter| formatter.value(0).to_string());
    let more = if text.chars().count() > MAX_CHARS { "..." } else { "" };
    let text: String = text.chars().take(MAX_CHARS).collect();
    let quote = if array.data_type().is_string() && array.is_valid(0) { "'" } else { "" };
    format!("{name} = {quote}{text}{more}{quote}")
}
