//! Some rows of a text file, split into cells that have no types yet.

use std::{ops::Range, sync::Arc};

use super::number::without_unit;
use crate::input::{
    columns::name_key,
    file::{InputFile, Place},
    options::ReadOptions,
};

/// How a value was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// There is no value.
    Null,
    /// A CSV field with no quotes.
    Bare,
    /// A CSV field in quotes.
    Quoted,
    /// A JSON string, or a workbook's text.
    String,
    /// A value that a program wrote in the standard way, such as a JSON number. Its decimal mark is a point.
    Literal,
    /// A JSON array or object.
    Nested,
}

/// Where a cell is in the text of its [`Block`].
#[derive(Debug, Clone, Copy)]
pub struct Span {
    start: u32,
    end: u32,
    pub syntax: Syntax,
}

impl Span {
    pub const NULL: Self = Self { start: 0, end: 0, syntax: Syntax::Null };

    /// The limit on a record's size keeps every offset far below 2^32.
    pub fn new(range: Range<usize>, syntax: Syntax) -> Self {
        Self { start: range.start as u32, end: range.end as u32, syntax }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// The same cell without the spaces around it. `text` is the cell's own.
    pub fn trimmed(self, text: &str) -> Self {
        let start = self.range().start + text.len() - text.trim_start().len();
        let range = start..start + text.trim().len();
        if range.is_empty() && self.syntax == Syntax::Bare { Self::NULL } else { Self::new(range, self.syntax) }
    }
}

/// One value.
#[derive(Debug, Clone, Copy)]
pub struct Cell<'a> {
    pub text: &'a str,
    pub syntax: Syntax,
}

impl<'a> Cell<'a> {
    /// The trimmed text, to be parsed as a type other than text. `None` if it is empty or a usual word for NULL.
    pub fn typed(self) -> Option<&'a str> {
        let text = self.text.trim();
        (!["", "NA", "N/A", "NULL"].iter().any(|null| text.eq_ignore_ascii_case(null))).then_some(text)
    }
}

/// Rows, column by column. The cells point into one string, so none needs an allocation of its own.
#[derive(Debug)]
pub struct Block {
    pub file: InputFile,
    /// The header of each column, which may be empty.
    pub names: Arc<[String]>,
    /// The text from the file, and after it the values that had to be unescaped.
    pub text: String,
    /// The line on which each row starts.
    pub lines: Vec<u64>,
    pub columns: Vec<Vec<Span>>,
}

impl Block {
    pub fn rows(&self) -> usize {
        self.lines.len()
    }

    pub fn cell(&self, column: usize, row: usize) -> Cell<'_> {
        let span = self.columns[column][row];
        Cell { text: &self.text[span.range()], syntax: span.syntax }
    }

    /// The cells of one column, NULLs included.
    pub fn cells(&self, column: usize) -> impl ExactSizeIterator<Item = Cell<'_>> {
        self.columns[column].iter().map(|span| Cell { text: &self.text[span.range()], syntax: span.syntax })
    }

    /// The file and line of `row`.
    pub fn place(&self, row: usize) -> Place {
        self.file.at(self.lines[row])
    }

    /// Removes the currency signs and units from the numbers in `column`.
    fn strip_units(&mut self, column: usize) {
        for span in &mut self.columns[column] {
            if let Some(number) = without_unit(self.text[span.range()].trim()) {
                *span = Span::new(self.text.len()..self.text.len() + number.len(), Syntax::Bare);
                self.text.push_str(&number);
            }
        }
    }

    /// Strips units, trims the values and replaces those that mean NULL, as far as the options ask for it.
    pub fn clean(&mut self, options: &ReadOptions) {
        // A header may have spaces for a column's underscores.
        let key = |name: &str| name_key(name).replace(' ', "_");
        for column in 0..self.columns.len() {
            if options.strip_units.iter().any(|name| key(name) == key(&self.names[column])) {
                self.strip_units(column);
            }
        }
        if !options.trim && options.null.is_empty() {
            return;
        }
        for span in self.columns.iter_mut().flatten() {
            let text = &self.text[span.range()];
            if options.null.iter().any(|null| null == text.trim()) {
                *span = Span::NULL;
            } else if options.trim {
                *span = span.trimmed(text);
            }
        }
    }
}
