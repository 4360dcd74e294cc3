//! Writes rows as a table for people to read, or as CSV, JSON or Parquet.

mod csv;
mod file;
mod formula;
mod json;
mod parquet;
pub mod table;
pub mod text;

use std::path::Path;

use arrow::{array::RecordBatch, datatypes::SchemaRef, error::ArrowError};
use futures::TryStreamExt;
use ripple_engine::{Error, ErrorKind, Result, Rows};

pub use self::{
    file::{save, write_error},
    formula::Formulas,
};
use crate::choice::Choice;

/// As text, a value takes far more memory than in a batch, so a wide batch is encoded in slices of this many values.
const MAX_SLICE_VALUES: usize = 1 << 18;

/// A way to write rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutputFormat {
    Table,
    Csv,
    Tsv,
    Json,
    Jsonl,
    Parquet,
}

impl Choice for OutputFormat {
    const NAMES: &[(Self, &[&str])] = &[
        (Self::Table, &["table"]),
        (Self::Csv, &["csv"]),
        (Self::Tsv, &["tsv"]),
        (Self::Json, &["json"]),
        (Self::Jsonl, &["jsonl", "ndjson"]),
        (Self::Parquet, &["parquet"]),
    ];
}

impl OutputFormat {
    /// The format that a file's name asks for, under any `.gz`.
    pub fn of(path: &Path) -> Option<Self> {
        let path = if file::is_gzip(path) { &path.with_extension("") } else { path };
        Self::from_name(path.extension()?.to_str()?)
    }
}

/// A format and its settings.
#[derive(Debug, Clone, Copy)]
pub struct OutputStyle {
    pub format: OutputFormat,
    pub formulas: Formulas,
    /// How much of a table to show.
    pub max_size: table::TableSize,
}

impl From<OutputFormat> for OutputStyle {
    fn from(format: OutputFormat) -> Self {
        Self { format, formulas: Formulas::default(), max_size: table::TableSize::default() }
    }
}

/// Turns batches into bytes. Text comes in whole characters.
trait Encoder: Send {
    /// Takes a batch, and returns the bytes that are ready to write.
    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>, ArrowError>;

    /// Whatever is left to write.
    fn finish(&mut self) -> Result<Vec<u8>, ArrowError>;
}

impl OutputStyle {
    /// Creates the encoder for rows of `schema`.
    fn encoder(self, schema: SchemaRef) -> Result<Box<dyn Encoder>, ArrowError> {
        Ok(match self.format {
            OutputFormat::Table => Box::new(table::TableEncoder::new(schema, self.max_size)),
            OutputFormat::Csv => Box::new(csv::CsvEncoder::new(schema, ',', self.formulas)?),
            OutputFormat::Tsv => Box::new(csv::CsvEncoder::new(schema, '\t', self.formulas)?),
            OutputFormat::Json => Box::new(json::JsonEncoder::array()),
            OutputFormat::Jsonl => Box::new(json::JsonEncoder::lines()),
            OutputFormat::Parquet => Box::new(parquet::ParquetEncoder::new(schema)),
        })
    }

    /// Hands `rows` to `write` piece by piece, and gives their number.
    pub async fn stream<E: From<Error>>(
        self,
        mut rows: Rows,
        mut write: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<u64, E> {
        let mut encoder = self.encoder(rows.schema()).map_err(format_error)?;
        let mut count = 0;
        while let Some(batch) = rows.try_next().await? {
            count += batch.num_rows() as u64;
            let slice_rows = (MAX_SLICE_VALUES / batch.num_columns().max(1)).max(1);
            for start in (0..batch.num_rows()).step_by(slice_rows) {
                let slice = batch.slice(start, slice_rows.min(batch.num_rows() - start));
                write(&encoder.encode(&slice).map_err(format_error)?)?;
            }
        }
        write(&encoder.finish().map_err(format_error)?)?;
        Ok(count)
    }
}

/// The error for values that a format has no way to write.
pub fn format_error(error: ArrowError) -> Error {
    if let ArrowError::ExternalError(cause) = &error
        && let Some(ours) = cause.downcast_ref::<Error>()
    {
        return ours.clone();
    }
    Error::new(ErrorKind::Query, format!("cannot write the rows in this format ({error}); cast the column to VARCHAR"))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Float64Array, Int64Builder, ListArray, MapBuilder, StringArray};
    use arrow::datatypes::Int64Type;

    use super::*;

    fn written(style: impl Into<OutputStyle>, columns: Vec<(&str, ArrayRef)>) -> String {
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let mut encoder = style.into().encoder(batch.schema()).unwrap();
        String::from_utf8([encoder.encode(&batch).unwrap(), encoder.finish().unwrap()].concat()).unwrap()
    }

    fn texts(values: &[Option<&str>]) -> ArrayRef {
        Arc::new(StringArray::from(values.to_vec()))
    }

    #[test]
    fn csv_tells_null_from_empty_and_quotes_what_it_must() {
        let left = texts(&[None, Some(""), Some("a,\"b\"\n"), Some(" c")]);
        let lists = [Some(vec![Some(1), None]), None, None, None];
        let right = Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists));
        let csv = written(OutputFormat::Csv, vec![("x", left), ("y,z", right)]);
        assert_eq!(csv, "x,\"y,z\"\n,\"[1,null]\"\n\"\",\n\"a,\"\"b\"\"\n\",\n\" c\",\n");
    }

    #[test]
    fn csv_marks_rows_that_a_reader_would_pass_over() {
        assert_eq!(written(OutputFormat::Csv, vec![("x", texts(&[None, Some(""), Some("x")]))]), "x\n\n\"\"\n\"x\"\n");
        let nulls = vec![("x", texts(&[None])), ("n", Arc::new(Float64Array::from(vec![None])))];
        assert_eq!(written(OutputFormat::Csv, nulls), "x,n\n,\"\"\n");
    }

    #[test]
    fn a_blob_is_written_as_duckdb_writes_it() {
        let blobs = || vec![("b", Arc::new(arrow::array::BinaryArray::from_vec(vec![b"a\0\\\xff"])) as ArrayRef)];
        assert_eq!(written(OutputFormat::Csv, blobs()), "b\na\\x00\\x5C\\xFF\n");
        assert_eq!(written(OutputFormat::Jsonl, blobs()).trim(), r#"{"b":"a\\x00\\x5C\\xFF"}"#);
    }

    #[test]
    fn a_spreadsheet_gets_no_formula_but_keeps_negative_numbers() {
        let style = OutputStyle { formulas: Formulas::Escape, ..OutputFormat::Csv.into() };
        let columns =
            vec![("=h", texts(&[Some("=1+1"), Some(" @x")])), ("n", Arc::new(Float64Array::from(vec![-1.5; 2])))];
        assert_eq!(written(style, columns), "\u{feff}\"'=h\",n\n\"'=1+1\",-1.5\n\"' @x\",-1.5\n");
    }

    #[test]
    fn json_keeps_nulls_and_numbers_that_are_not_finite() {
        let numbers = || vec![("x", Arc::new(Float64Array::from(vec![None, Some(f64::NAN), Some(0.5)])) as ArrayRef)];
        assert_eq!(written(OutputFormat::Jsonl, numbers()), "{\"x\":null}\n{\"x\":\"NaN\"}\n{\"x\":0.5}\n");
        assert_eq!(written(OutputFormat::Json, numbers()), "[\n{\"x\":null},\n{\"x\":\"NaN\"},\n{\"x\":0.5}\n]\n");
        assert_eq!(written(OutputFormat::Json, vec![("x", texts(&[]))]), "[]\n");
    }

    #[test]
    fn json_refuses_a_date_that_it_cannot_write() {
        let days = |day| vec![("d", Arc::new(arrow::array::Date32Array::from(vec![day])) as ArrayRef)];
        assert_eq!(written(OutputFormat::Jsonl, days(1)), "{\"d\":\"1970-01-02\"}\n");
        assert!(json::JsonEncoder::lines().encode(&RecordBatch::try_from_iter(days(i32::MAX - 1)).unwrap()).is_err());
    }

    #[test]
    fn infinite_dates_and_timestamps_are_written_as_words() {
        let moments = || -> Vec<(_, ArrayRef)> {
            let days = arrow::array::Date32Array::from(vec![i32::MAX]);
            let micros = arrow::array::TimestampMicrosecondArray::from(vec![-i64::MAX]).with_timezone("UTC");
            vec![("d", Arc::new(days)), ("t", Arc::new(micros))]
        };
        assert_eq!(written(OutputFormat::Csv, moments()), "d,t\ninfinity,-infinity\n");
        assert_eq!(written(OutputFormat::Jsonl, moments()), "{\"d\":\"infinity\",\"t\":\"-infinity\"}\n");
    }

    #[test]
    fn json_takes_a_map_with_keys_of_any_type() {
        let mut map = MapBuilder::new(None, Int64Builder::new(), Int64Builder::new());
        map.keys().append_value(1);
        map.values().append_value(2);
        map.append(true).unwrap();
        assert_eq!(written(OutputFormat::Jsonl, vec![("m", Arc::new(map.finish()))]), "{\"m\":{\"1\":2}}\n");
    }

    #[test]
    fn a_table_shows_control_characters_as_text() {
        let table = written(OutputFormat::Table, vec![("\x1b[2J", texts(&[Some("a\x1b[31m\u{202e}\n")]))]);
        assert!(table.contains(r"a\u{1b}[31m\u{202e}\n") && !table.contains('\x1b'), "{table}");
    }
}
