//! Tables for people to read.

use arrow::{array::RecordBatch, datatypes::SchemaRef, error::ArrowError};
use comfy_table::{CellAlignment, Table, presets};
use ripple_engine::internal::duckdb_type_name;

use super::{
    Encoder,
    text::{self, counted, number, printable},
};

/// Lines around the table, under its header and between its columns.
const BOXED: &str = "││──├─┼┤│    ┬┴┌┐└┘";
/// The longest value shown in a table that must fit a width.
const LONGEST_VALUE: usize = 48;

/// The most rows and the greatest width that a printed table may have. The default has no limit.
#[derive(Debug, Clone, Copy, Default)]
pub struct TableSize {
    pub rows: Option<usize>,
    pub width: Option<u16>,
}

/// A list with no lines, like the output of `ls -l`. A heading that starts with `>` aligns its column to the right.
pub fn list(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(headings.iter().map(|heading| heading.trim_start_matches('>')));
    for row in rows {
        table.add_row(row.iter().map(|value| printable(value, &[])));
    }
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// Keeps the rows that fit the table's size, and only counts the rest.
pub struct TableEncoder {
    schema: SchemaRef,
    max_size: TableSize,
    shown: Vec<Vec<String>>,
    total: usize,
}

impl TableEncoder {
    pub fn new(schema: SchemaRef, max_size: TableSize) -> Self {
        Self { schema, max_size, shown: Vec::new(), total: 0 }
    }

    /// Makes `value` safe to print, and shortens it if the width is limited.
    fn cell(&self, value: &str) -> String {
        let value = printable(value, &[]);
        match value.char_indices().nth(LONGEST_VALUE) {
            Some((end, _)) if self.max_size.width.is_some() && self.schema.fields().len() > 1 => {
                format!("{}…", &value[..end])
            }
            _ => value.into_owned(),
        }
    }

    /// The table of the first `columns` columns.
    fn table(&self, columns: usize) -> Table {
        let fields = &self.schema.fields()[..columns];
        let mut table = Table::new();
        table.load_preset(BOXED).set_header(fields.iter().map(|field| {
            format!("{}\n{}", self.cell(field.name()), self.cell(&duckdb_type_name(field.data_type()).to_lowercase()))
        }));
        table.add_rows(self.shown.iter().map(|row| row[..columns].iter().map(|value| self.cell(value))));
        for (column, _) in table.column_iter_mut().zip(fields).filter(|(_, field)| field.data_type().is_numeric()) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        table
    }

    /// How many of the first columns fit the width. It is at least one.
    fn columns_that_fit(&self) -> usize {
        let all = self.schema.fields().len();
        let Some(width) = self.max_size.width else { return all };
        let mut used = 1;
        let fitting = self.table(all).column_max_content_widths().into_iter().take_while(|&column| {
            used += usize::from(column) + " │ ".chars().count();
            used <= width.into()
        });
        fitting.count().max(1).min(all)
    }
}

impl Encoder for TableEncoder {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
        let room = self.max_size.rows.unwrap_or(usize::MAX) - self.shown.len();
        self.shown.extend(text::rows(&batch.slice(0, room.min(batch.num_rows())))?);
        self.total += batch.num_rows();
        Ok(Vec::new())
    }

    fn finish(&mut self) -> Result<Vec<u8>, ArrowError> {
        let columns = self.columns_that_fit();
        let all = self.schema.fields().len();
        let mut footer = counted(self.total as u64, "row");
        if self.shown.len() < self.total {
            footer += &format!(" ({} shown)", number(self.shown.len() as u64));
        }
        if columns < all {
            footer += &format!(", {all} columns ({columns} shown)");
        }
        Ok(format!("{}\n{footer}\n", self.table(columns)).into_bytes())
    }
}
