//! A row of a text file, before its values have types.

use std::ops::Range;

use ripple_engine::Result;

use crate::input::options::ReadOptions;

/// How a value was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// A CSV field with no quotes. An empty one is NULL.
    Bare,
    /// A CSV field in quotes.
    Quoted,
    /// A JSON string.
    String,
    /// A JSON number or boolean.
    Literal,
    /// A JSON array or object.
    Nested,
}

/// One value of a [`Record`].
#[derive(Debug, Clone, Copy)]
pub struct Cell<'a> {
    /// The position of its column in the file.
    pub column: usize,
    pub text: &'a str,
    pub syntax: Syntax,
}

impl Cell<'_> {
    /// The value for a column that is not text, unless it is one of the usual ways to write "none".
    pub fn typed(&self) -> Option<&str> {
        let text = self.text.trim();
        (!["", "NA", "N/A", "NULL"].iter().any(|null| text.eq_ignore_ascii_case(null))).then_some(text)
    }
}

/// The values of one row, at most one for each column. It is refilled for each row, to spare allocations.
#[derive(Debug, Default)]
pub struct Record {
    /// The line on which it starts.
    pub line: u64,
    text: String,
    cells: Vec<(usize, Range<usize>, Syntax)>,
}

impl Record {
    pub fn restart(&mut self, line: u64) {
        self.line = line;
        self.text.clear();
        self.cells.clear();
    }

    pub fn push(&mut self, cell: Cell<'_>) {
        let start = self.text.len();
        self.text.push_str(cell.text);
        self.cells.push((cell.column, start..self.text.len(), cell.syntax));
    }

    /// Keeps the first `width` cells.
    pub fn truncate(&mut self, width: usize) {
        self.cells.truncate(width);
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        self.cells.iter().map(|(column, range, syntax)| Cell {
            column: *column,
            text: &self.text[range.clone()],
            syntax: *syntax,
        })
    }

    /// The cells that are not NULL, after `--trim` and `--null`.
    pub fn values<'a>(&'a self, options: &'a ReadOptions) -> impl Iterator<Item = Cell<'a>> {
        self.cells()
            .map(|cell| Cell { text: if options.trim { cell.text.trim() } else { cell.text }, ..cell })
            .filter(|cell| cell.syntax != Syntax::Bare || !cell.text.is_empty())
            .filter(|cell| !options.null.iter().any(|null| null == cell.text.trim()))
    }

    /// The cells that hold more than spaces.
    pub fn filled(&self) -> impl Iterator<Item = Cell<'_>> {
        self.cells().filter(|cell| !cell.text.trim().is_empty())
    }

    /// The number of cells.
    pub fn width(&self) -> usize {
        self.cells.len()
    }

    /// The size of its values.
    pub fn bytes(&self) -> usize {
        self.text.len()
    }
}

/// One pass over the rows of a text file.
pub trait Records: Send {
    /// Fills `record` with the next row, or gives false at the end.
    fn read(&mut self, record: &mut Record) -> Result<bool>;

    /// The names of the columns met so far. A column with no name has an empty one.
    fn names(&self) -> &[String];

    /// What was passed over, once the end is reached.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}
