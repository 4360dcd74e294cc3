//! Splitting CSV text into records.
//!
//! `csv_core` finds the fields. It never fails, so an unclosed quote would swallow the rest of the file; and it does
//! not say whether a field was quoted, which tells `""` from NULL. Both are read here from the bytes that it consumed.

use csv_core::{ReadFieldResult, ReaderBuilder};
use ripple_engine::Result;

use crate::{
    input::text::{
        record::{Cell, Record, Syntax},
        window::Window,
    },
    limits,
};

/// How fields are set apart.
#[derive(Debug, Clone, Copy)]
pub struct Dialect {
    /// `None` in a file of one column.
    pub delimiter: Option<u8>,
    pub quote: Option<u8>,
    /// `None` where a quote inside a field is doubled.
    pub escape: Option<u8>,
    /// Whether spaces around unquoted fields are layout, as in `a, b, c`.
    pub padded: bool,
}

/// Reads records of any width, and passes over empty lines.
pub struct Splitter {
    window: Window,
    dialect: Dialect,
    parser: csv_core::Reader,
    unquoted: Vec<u8>,
}

impl Splitter {
    pub fn new(window: Window, dialect: Dialect) -> Self {
        let parser = ReaderBuilder::new()
            // No UTF-8 text holds this byte.
            .delimiter(dialect.delimiter.unwrap_or(0xff))
            .quoting(dialect.quote.is_some())
            .quote(dialect.quote.unwrap_or(b'"'))
            .escape(dialect.escape)
            .build();
        Self { window, dialect, parser, unquoted: Vec::new() }
    }

    /// Fills `record`, or gives false at the end of the file.
    pub fn read(&mut self, record: &mut Record) -> Result<bool> {
        if self.window.skip_while(|c| matches!(c, '\n' | '\r' | '\u{feff}'))?.is_none() {
            return Ok(false);
        }
        loop {
            if let Some(length) = self.split(record)? {
                self.window.check_length(length)?;
                self.window.consume(length);
                return Ok(true);
            }
            self.window.grow()?;
            self.parser.reset();
        }
    }

    /// Splits the record at the start of the window and gives its length, or `None` if the window cuts it off.
    fn split(&mut self, record: &mut Record) -> Result<Option<usize>> {
        let Self { window, dialect, parser, unquoted } = self;
        let input = window.rest().as_bytes();
        unquoted.resize(unquoted.len().max(input.len() + 1), 0);
        record.restart(window.line());
        let mut start = 0;
        loop {
            let spaces = input[start..].iter().take_while(|&&byte| byte == b' ' && dialect.delimiter != Some(b' '));
            let opening = start + spaces.count();
            let quoted = dialect.quote.is_some() && input.get(opening).copied() == dialect.quote;
            start = if quoted { opening } else { start };
            if start == input.len() && !window.at_end() {
                return Ok(None);
            }
            let (result, read, mut written) = parser.read_field(&input[start..], unquoted);
            let (end, last) = match result {
                ReadFieldResult::Field { record_end } => (start + read.saturating_sub(1), record_end),
                _ if window.at_end() => (input.len(), true),
                _ => return Ok(None),
            };
            if quoted {
                let field = input[start..end].trim_ascii_end();
                if !is_closed(field, dialect.escape) {
                    return Err(window.place(start).error(
                        "a quoted field is not closed, or has text after its closing quote; double the quotes inside \
                         it, or pass --escape '\\', --quote none or --delimiter",
                    ));
                }
                written = match dialect.escape {
                    Some(escape) => unescape(field, escape, unquoted),
                    None => written - (end - start - field.len()),
                };
            }
            let text = str::from_utf8(&unquoted[..written]).map_err(|error| window.place(start).error(error))?;
            let syntax = if quoted { Syntax::Quoted } else { Syntax::Bare };
            let text = if dialect.padded && !quoted { text.trim() } else { text };
            record.push(Cell { column: record.width(), text, syntax });
            if last {
                return Ok(Some(end));
            }
            if record.width() == limits::COLUMNS {
                limits::check_columns(record.width() + 1, window.place(0))?;
            }
            start += read;
        }
    }
}

/// Copies the inside of a closed `field` to `text`, and gives its length. `csv_core` drops every escape, which would turn
/// `C:\temp` into `C:temp`; here it acts only on a quote or on itself.
fn unescape(field: &[u8], escape: u8, text: &mut [u8]) -> usize {
    let (quote, mut length) = (field[0], 0);
    let mut bytes = field[1..field.len() - 1].iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        let escaped = bytes
            .next_if(|&next| (byte == escape && next == escape) || ([escape, quote].contains(&byte) && next == quote));
        text[length] = escaped.unwrap_or(byte);
        length += 1;
    }
    length
}

/// Whether the quote that `field` starts with is closed by its last byte, and no sooner.
fn is_closed(field: &[u8], escape: Option<u8>) -> bool {
    let quote = field[0];
    let mut rest = &field[1..];
    while let Some(at) = memchr::memchr2(quote, escape.unwrap_or(quote), rest) {
        if rest[at] == quote && rest.get(at + 1) != Some(&quote) {
            return at + 1 == rest.len();
        }
        rest = rest.get(at + 2..).unwrap_or_default();
    }
    false
}
