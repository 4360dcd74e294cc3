//! Collects rows of text, and converts them a batch at a time.

use arrow::{
    array::{Array, ArrayBuilder, RecordBatch, StringArray, StringBuilder},
    datatypes::DataType,
};
use ripple_engine::{Error, ErrorKind, Result, internal::duckdb_type_name};

use super::{Columns, values::convert};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 2 << 20;
/// How much of a value a message shows.
const SHOWN_BYTES: usize = 80;

/// Rows of one table that have not been converted yet.
pub struct TextRows {
    pub columns: Columns,
    texts: Vec<StringBuilder>,
    bytes: usize,
}

impl TextRows {
    pub fn new(columns: Columns) -> Self {
        let texts = columns.schema.fields().iter().map(|_| StringBuilder::with_capacity(0, 0)).collect();
        Self { columns, texts, bytes: 0 }
    }

    /// Adds a value to a column. A row needs one in each.
    pub fn push(&mut self, column: usize, text: Option<&str>) {
        if let Some(texts) = self.texts.get_mut(column) {
            texts.append_option(text);
            self.bytes += size_of::<u64>() + text.map_or(0, str::len);
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES || self.texts.first().is_some_and(|texts| texts.len() >= BATCH_ROWS)
    }

    /// Converts the rows, and starts again with none.
    pub fn finish(&mut self) -> Result<RecordBatch> {
        self.bytes = 0;
        let texts: Vec<_> = self.texts.iter_mut().map(StringBuilder::finish).collect();
        let Columns { schema, is_chosen, .. } = &self.columns;
        let array = |at: usize| {
            convert(&texts[at], schema.field(at).data_type(), is_chosen[at]).ok_or_else(|| self.misfit(&texts, at))
        };
        Ok(RecordBatch::try_new(schema.clone(), (0..texts.len()).map(array).collect::<Result<_>>()?)?)
    }

    /// The error for the first value of `column` that does not fit its type.
    fn misfit(&self, texts: &[StringArray], column: usize) -> Error {
        let Columns { source, schema, key, is_chosen } = &self.columns;
        let field = schema.field(column);
        let fits = |row: &usize| convert(&texts[column].slice(*row, 1), field.data_type(), is_chosen[column]).is_some();
        let row = (0..texts[column].len()).find(|row| !fits(row)).unwrap_or(0);
        let shown = |column: usize| {
            let text = texts[column].value(row);
            let start = &text[..text.floor_char_boundary(SHOWN_BYTES)];
            format!("{} = {start}{}", schema.field(column).name(), if start == text { "" } else { "..." })
        };
        let key: Vec<_> = key.iter().map(|column| shown(*column)).collect();
        let other = if matches!(field.data_type(), DataType::Decimal128(..)) { "DOUBLE" } else { "VARCHAR" };
        let message = format!(
            "in {source}, the row with {} has {}, which {} cannot hold\n\
             help: correct the row, or store the column as another type: types = {{ {:?} = \"{other}\" }}",
            key.join(", "),
            shown(column),
            duckdb_type_name(field.data_type()),
            field.name(),
        );
        Error::new(ErrorKind::Delta, message)
    }
}
