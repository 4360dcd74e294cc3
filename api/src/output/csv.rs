//! CSV that reads back as it was. No CSV crate can write `""` for the empty string and nothing for NULL.

use arrow::{
    array::RecordBatch,
    datatypes::{DataType, Schema},
    error::ArrowError,
};

use super::{Encoder, json, text};

pub struct CsvEncoder {
    delimiter: char,
    for_spreadsheet: bool,
    /// The text not yet handed on, which at first is the header.
    pending: String,
}

impl CsvEncoder {
    pub fn new(schema: &Schema, delimiter: char, for_spreadsheet: bool) -> Self {
        // Excel takes a file for UTF-8 only if it starts with a byte-order mark.
        let pending = if for_spreadsheet { "\u{feff}" } else { "" }.to_owned();
        let mut encoder = Self { delimiter, for_spreadsheet, pending };
        encoder.push_row(schema.fields().iter().map(|field| (Some(field.name().as_str()), true)));
        encoder
    }

    /// Each value comes with whether it is free text.
    fn push_row<'a>(&mut self, values: impl ExactSizeIterator<Item = (Option<&'a str>, bool)>) {
        let alone = values.len() == 1;
        for (index, (value, is_text)) in values.enumerate() {
            if index > 0 {
                self.pending.push(self.delimiter);
            }
            // A lone NULL would be a blank line, which readers skip.
            let Some(value) = value.or(alone.then_some("")) else { continue };
            let starts_formula =
                value.starts_with(['\t', '\r']) || value.trim_start().starts_with(['=', '+', '-', '@']);
            let guard = if self.for_spreadsheet && is_text && starts_formula { "'" } else { "" };
            let special = value.contains([',', ';', '|', '\t', '"', '\n', '\r']) || value.trim() != value;
            if special || value.is_empty() || !guard.is_empty() {
                self.pending.extend(["\"", guard, &value.replace('"', "\"\""), "\""]);
            } else {
                self.pending.push_str(value);
            }
        }
        self.pending.push('\n');
    }
}

impl Encoder for CsvEncoder {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
        let mut columns = Vec::new();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let values = if field.data_type().is_nested() { json::column(field, array)? } else { text::column(array)? };
            columns.push((values, !is_figure(field.data_type())));
        }
        for row in 0..batch.num_rows() {
            self.push_row(columns.iter().map(|(values, is_text)| (values[row].as_deref(), *is_text)));
        }
        self.finish()
    }

    fn finish(&mut self) -> Result<Vec<u8>, ArrowError> {
        Ok(std::mem::take(&mut self.pending).into_bytes())
    }
}

fn is_figure(data_type: &DataType) -> bool {
    data_type.is_numeric() || data_type.is_temporal()
}
