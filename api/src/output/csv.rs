//! Writes CSV that loads back to the same rows. No CSV crate can write `""` for the empty string and nothing for NULL.

use arrow::{
    array::RecordBatch,
    datatypes::{DataType, SchemaRef},
    error::ArrowError,
};
use ripple_engine::{Error, ErrorKind};

use super::{
    Encoder,
    formula::{Formulas, is_formula, may_be_formula},
    json, text,
};
use crate::input::is_total_label;

/// How much of a cell an error shows.
const MAX_SHOWN_CHARS: usize = 60;

/// Writes CSV or TSV, with a header.
pub struct CsvEncoder {
    schema: SchemaRef,
    delimiter: char,
    formulas: Formulas,
    /// The number of the row being written, where the header is 0.
    row_number: u64,
    /// The text not yet handed on, which at first is the header.
    pending: String,
}

impl CsvEncoder {
    pub fn new(schema: SchemaRef, delimiter: char, formulas: Formulas) -> Result<Self, ArrowError> {
        // Excel takes a file for UTF-8 only if it starts with a byte-order mark.
        let pending = if formulas == Formulas::Escape { "\u{feff}" } else { "" }.to_owned();
        let mut encoder = Self { schema: schema.clone(), delimiter, formulas, row_number: 0, pending };
        encoder.push_row(&Vec::from_iter(schema.fields().iter().map(|field| Some(field.name().as_str()))))?;
        Ok(encoder)
    }

    /// Adds one line to the pending text. `None` is NULL.
    fn push_row(&mut self, values: &[Option<&str>]) -> Result<(), ArrowError> {
        let quoted_column = self.column_to_quote(values);
        for (column, value) in values.iter().enumerate() {
            if column > 0 {
                self.pending.push(self.delimiter);
            }
            let must_quote = quoted_column == Some(column);
            let Some(value) = value.or(must_quote.then_some("")) else { continue };
            let escape = self.escape(column, value)?;
            let is_special = value.contains([',', ';', '|', '\t', '"', '\n', '\r']) || value.trim() != value;
            // Without quotes, a reader may take these for a comment above the header, or for a row of totals.
            let is_misleading = if self.row_number == 0 {
                column == 0 && value.starts_with("# ")
            } else {
                self.schema.field(column).data_type().is_string() && is_total_label(value)
            };
            if must_quote || is_special || is_misleading || value.is_empty() || !escape.is_empty() {
                self.pending.extend(["\"", escape, &value.replace('"', "\"\""), "\""]);
            } else {
                self.pending.push_str(value);
            }
        }
        self.pending.push('\n');
        self.row_number += 1;
        Ok(())
    }

    /// The column that must be quoted so that readers do not skip this row. They may take a row of NULLs for padding,
    /// and a row that equals the header for a repeated header. In a column that is not text, `""` still means NULL.
    fn column_to_quote(&self, values: &[Option<&str>]) -> Option<usize> {
        let mut fields = self.schema.fields().iter();
        if values.iter().all(Option::is_none) {
            return fields.position(|field| !field.data_type().is_string() && !text::is_blob(field.data_type()));
        }
        let equals_header = fields.zip(values).all(|(field, value)| *value == Some(field.name()));
        (equals_header && self.row_number > 0).then_some(0)
    }

    /// What to put before `value` so that a spreadsheet does not run it.
    fn escape(&self, column: usize, value: &str) -> Result<&'static str, ArrowError> {
        let field = self.schema.field(column);
        if self.row_number > 0 && is_figure(field.data_type()) {
            return Ok("");
        }
        match self.formulas {
            Formulas::Escape if may_be_formula(value) => Ok("'"),
            Formulas::Refuse if is_formula(value) => {
                let cell = match self.row_number {
                    0 => format!("the header of column {}", column + 1),
                    row => format!("row {row}, column `{}`", field.name()),
                };
                let shown: String = value.chars().take(MAX_SHOWN_CHARS).collect();
                let message = format!(
                    "{cell} holds `{shown}`, which a spreadsheet would run as a formula; pass --for-spreadsheet to put ' \
                     before such text, or --verbatim to write it as it is"
                );
                Err(ArrowError::ExternalError(Box::new(Error::new(ErrorKind::Query, message))))
            }
            _ => Ok(""),
        }
    }
}

impl Encoder for CsvEncoder {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
        let mut columns = Vec::new();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            columns.push(if field.data_type().is_nested() {
                json::column(field, array)?
            } else {
                text::column(array)?
            });
        }
        let mut values = Vec::new();
        for row in 0..batch.num_rows() {
            values.clear();
            values.extend(columns.iter().map(|column| column[row].as_deref()));
            self.push_row(&values)?;
        }
        self.finish()
    }

    fn finish(&mut self) -> Result<Vec<u8>, ArrowError> {
        Ok(std::mem::take(&mut self.pending).into_bytes())
    }
}

/// Whether the type is a number, a date or a time, whose minus sign starts no formula.
fn is_figure(data_type: &DataType) -> bool {
    data_type.is_numeric() || data_type.is_temporal()
}
