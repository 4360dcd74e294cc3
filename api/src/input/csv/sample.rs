//! Finding a CSV file's dialect from its first records.
//!
//! A wrong guess does not go unnoticed: every later record must have the header's width and well-formed quotes.

use std::collections::BTreeMap;

use ripple_engine::Result;

use super::split::{Dialect, Splitter};
use crate::input::{
    file::InputFile,
    options::ReadOptions,
    text::{block::Syntax, window::TextWindow},
};

const SAMPLE_ROWS: usize = 100;
const SAMPLE_BYTES: usize = 1 << 17;

/// A record of the sample.
pub struct SampleRow {
    pub line: u64,
    /// The offset of the next record, from the start of the sample.
    pub end: usize,
    pub cells: Vec<String>,
    pub starts_with_quote: bool,
    pub is_all_quoted: bool,
}

impl SampleRow {
    pub fn width(&self) -> usize {
        self.cells.len()
    }

    /// The cells that hold more than spaces, with their columns.
    pub fn filled(&self) -> impl Iterator<Item = (usize, &str)> {
        self.cells.iter().map(|cell| cell.trim()).enumerate().filter(|(_, cell)| !cell.is_empty())
    }
}

/// The first records that hold anything, as one dialect reads them.
pub struct CsvSample {
    pub dialect: Dialect,
    pub rows: Vec<SampleRow>,
    is_well_formed: bool,
}

/// Takes samples from the start of a window, and consumes nothing.
pub struct Sampler<'a> {
    pub file: &'a InputFile,
    pub window: &'a mut TextWindow,
    pub options: &'a ReadOptions,
}

impl Sampler<'_> {
    /// Samples with each usual delimiter, and picks the one under which the most records have the same width.
    pub fn with_best_delimiter(&mut self) -> Result<CsvSample> {
        let mut samples = Vec::new();
        for delimiter in [b',', b';', b'|', b'\t'] {
            samples.push(self.with_delimiter(Some(delimiter))?);
        }
        // Values often hold commas and seldom hold tabs, so a tab wins a tie.
        let rank = |sample: &CsvSample| {
            let (count, width) = sample.commonest_width();
            (count, sample.dialect.delimiter == Some(b'\t'), width)
        };
        samples.retain(CsvSample::is_table);
        samples.sort_by_key(rank);
        match (samples.pop(), samples.pop()) {
            (Some(best), Some(next)) if rank(&best) == rank(&next) => {
                let [one, other] = [&next, &best].map(|sample| char::from(sample.dialect.delimiter.unwrap_or(b',')));
                let cause = format!("both `{one}` and `{other}` could separate the fields; choose with --delimiter");
                Err(self.window.place(0).error(cause))
            }
            (Some(best), _) => Ok(best),
            // The file has one column. The comma stays its delimiter, so that a later row with a comma is an error.
            (None, _) => self.with_delimiter(Some(b',')),
        }
    }

    /// Samples with `delimiter`, and detects the quoting.
    pub fn with_delimiter(&mut self, delimiter: Option<u8>) -> Result<CsvSample> {
        let quote = self.options.quote.map_or(Some(b'"'), |given| given.0);
        let quote = quote.filter(|&quote| Some(quote) != delimiter);
        let escape = self.options.escape.and_then(|given| given.0).filter(|&escape| Some(escape) != quote);
        let dialect = Dialect { delimiter, quote, escape, is_padded: false, sheet_width: None };
        let sample = self.with_dialect(dialect)?;
        let other = if !sample.is_well_formed && self.options.escape.is_none() {
            Dialect { escape: Some(b'\\'), ..dialect }
        } else if self.options.quote.is_none() && sample.has_single_quotes() {
            Dialect { quote: Some(b'\''), ..dialect }
        } else {
            return Ok(sample);
        };
        Ok(Some(self.with_dialect(other)?).filter(|other| other.is_well_formed).unwrap_or(sample))
    }

    /// Splits the first records with `dialect`.
    pub fn with_dialect(&mut self, dialect: Dialect) -> Result<CsvSample> {
        let length = dialect.chunk_length(self.window, SAMPLE_BYTES)?;
        let mut splitter = Splitter::new(self.file, &self.window.rest()[..length], self.window.line(), dialect);
        let mut sample = CsvSample { dialect, rows: Vec::new(), is_well_formed: true };
        while sample.rows.len() < SAMPLE_ROWS {
            let record = match splitter.next_record() {
                Ok(Some(record)) => record,
                Ok(None) => break,
                // The fault is reported when the file is read, if this dialect is chosen.
                Err(_) => return Ok(CsvSample { is_well_formed: false, ..sample }),
            };
            let row = SampleRow {
                line: record.line,
                end: splitter.offset,
                cells: splitter.fields.iter().map(|&field| splitter.field_text(field).to_owned()).collect(),
                starts_with_quote: splitter.fields[0].syntax == Syntax::Quoted,
                is_all_quoted: splitter.fields.iter().all(|field| field.syntax == Syntax::Quoted),
            };
            if row.filled().next().is_some() {
                sample.rows.push(row);
            }
        }
        Ok(sample)
    }
}

impl CsvSample {
    /// The number of records that have the commonest width above one, and that width.
    pub fn commonest_width(&self) -> (usize, usize) {
        let mut counts = BTreeMap::new();
        for row in self.rows.iter().filter(|row| row.width() > 1) {
            *counts.entry(row.width()).or_insert(0) += 1;
        }
        counts.into_iter().map(|(width, count)| (count, width)).max().unwrap_or((0, 1))
    }

    /// Whether the delimiter makes columns, and is not just a character in some values of a single one.
    pub fn is_table(&self) -> bool {
        let (count, _) = self.commonest_width();
        let from_first_split = self.rows.iter().skip_while(|row| row.width() == 1).count();
        count > 0 && (from_first_split == self.rows.len() || (count > 1 && count * 4 >= from_first_split * 3))
    }

    /// Whether every name in the first row is in single quotes.
    fn has_single_quotes(&self) -> bool {
        let is_wrapped = |text: &str| text.len() > 1 && text.starts_with('\'') && text.ends_with('\'');
        self.rows.first().is_some_and(|header| header.filled().all(|(_, cell)| is_wrapped(cell)))
    }

    /// Whether the row at `header`, or all the rows below it, have a space after each delimiter.
    pub fn is_padded(&self, header: usize) -> bool {
        let all_padded = |rows: &[SampleRow]| {
            let mut cells = rows.iter().flat_map(|row| &row.cells[1..]).peekable();
            cells.peek().is_some() && cells.all(|cell| cell.starts_with(' '))
        };
        self.rows.get(header..).and_then(|rows| rows.split_at_checked(1)).is_some_and(|(header, below)| {
            self.dialect.sheet_width.is_none() && (all_padded(header) || all_padded(below))
        })
    }
}
