//! Splitting CSV text into records and fields.
//!
//! No CSV crate says whether a field was quoted, which tells `""` from NULL, or reports a quote that is never closed.

use ripple_engine::Result;

use crate::{
    input::{
        file::InputFile,
        text::{
            block::{Span, Syntax},
            window::{TextWindow, check_length, line_ends},
        },
    },
    limits,
};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The characters that separate and quote fields.
#[derive(Debug, Clone, Copy)]
pub struct Dialect {
    /// `None` in a file of one column.
    pub delimiter: Option<u8>,
    pub quote: Option<u8>,
    /// `None` where a quote inside a field is doubled.
    pub escape: Option<u8>,
    /// Whether spaces around unquoted fields are only for alignment, as in `a, b, c`.
    pub is_padded: bool,
    /// For a workbook's sheet, its number of columns. There, text is quoted and nothing else is, and rows may end early.
    pub sheet_width: Option<usize>,
}

impl Dialect {
    /// Whether `byte` may stand between the start of a field and its opening quote.
    fn is_space(self, byte: u8) -> bool {
        byte == b' ' && self.delimiter != Some(b' ') && self.quote != Some(b' ')
    }

    /// Whether a quote that follows `before` opens a field. Elsewhere it is part of a value.
    fn starts_field(self, before: &[u8]) -> bool {
        let spaces = before.iter().rev().take_while(|&&byte| self.is_space(byte)).count();
        let before = &before[..before.len() - spaces];
        let last = before.strip_suffix(BYTE_ORDER_MARK).unwrap_or(before).last();
        last.is_none_or(|&byte| matches!(byte, b'\n' | b'\r')) || before.last().copied() == self.delimiter
    }

    /// The position of the quote that closes the one at `opening`, and whether there are escapes between them.
    fn closing_quote(self, bytes: &[u8], opening: usize) -> Option<(usize, bool)> {
        let quote = bytes[opening];
        let mut at = opening + 1;
        let mut has_escapes = false;
        loop {
            at += find_any(bytes.get(at..)?, [quote, self.escape.unwrap_or(quote), quote])?;
            if bytes[at] == quote && bytes.get(at + 1) != Some(&quote) {
                return Some((at, has_escapes));
            }
            has_escapes = true;
            at += 2;
        }
    }

    /// The end of the record that holds the byte at `target`. If `bytes` end first, the error is where the unfinished
    /// part starts. This looks only at quotes, so it is much faster than splitting.
    fn record_end(self, bytes: &[u8], target: usize) -> Result<usize, usize> {
        let mut at = 0;
        let mut line_end = 0;
        loop {
            if line_end <= at {
                let from = at.max(target).min(bytes.len());
                line_end = from + memchr::memchr2(b'\n', b'\r', &bytes[from..]).ok_or(from)?;
            }
            let Some(distance) = self.quote.and_then(|quote| find_any(&bytes[at..line_end], [quote; 3])) else {
                return match bytes[line_end..] {
                    [b'\r'] => Err(line_end),
                    [b'\r', b'\n', ..] => Ok(line_end + 2),
                    _ => Ok(line_end + 1),
                };
            };
            at += distance;
            if self.starts_field(&bytes[..at]) {
                at = self.closing_quote(bytes, at).ok_or(at)?.0;
            }
            at += 1;
        }
    }

    /// The length of the next chunk: whole records up to the first that ends after `target` bytes, or the rest of the
    /// file.
    pub fn chunk_length(self, window: &mut TextWindow, target: usize) -> Result<usize> {
        window.fill(target + (1 << 12))?;
        loop {
            match self.record_end(window.rest().as_bytes(), target) {
                Ok(length) => return Ok(length),
                Err(_) if window.at_end() => return Ok(window.rest().len()),
                Err(start) => check_length(window.rest().len() - start - 1, || window.place(start))?,
            }
            window.grow()?;
        }
    }
}

/// The position of the first of three bytes. Most fields are short, so their first bytes are compared eight at a time
/// in place, which costs less than a call to `memchr`.
#[inline]
fn find_any(bytes: &[u8], [a, b, c]: [u8; 3]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let mut at = 0;
    while at < 32
        && let Some(word) = bytes[at..].first_chunk()
    {
        // The lowest set bit is in the first byte that equals `byte`.
        let matches = |byte: u8| {
            let difference = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
            difference.wrapping_sub(ONES) & !difference & (ONES << 7)
        };
        let found = matches(a) | matches(b) | matches(c);
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    memchr::memchr3(a, b, c, &bytes[at..]).map(|distance| at + distance)
}

/// One record, before it is split.
pub struct RawRecord<'a> {
    pub line: u64,
    /// As it was written, without its line end.
    pub text: &'a str,
}

/// Reads whole records of any width. An empty line is a record of one NULL.
pub struct Splitter<'a> {
    file: &'a InputFile,
    text: &'a str,
    dialect: Dialect,
    /// The offset and the line of the next record.
    pub offset: usize,
    pub line: u64,
    /// The fields of the last record. They point into `text` followed by `unescaped`.
    pub fields: Vec<Span>,
    pub unescaped: String,
}

impl<'a> Splitter<'a> {
    pub fn new(file: &'a InputFile, text: &'a str, line: u64, dialect: Dialect) -> Self {
        Self { file, text, dialect, offset: 0, line, fields: Vec::new(), unescaped: String::new() }
    }

    /// The text of one of [`Self::fields`].
    pub fn field_text(&self, field: Span) -> &str {
        let range = field.range();
        match range.start.checked_sub(self.text.len()) {
            Some(start) => &self.unescaped[start..start + range.len()],
            None => &self.text[range],
        }
    }

    /// Fills [`Self::fields`] with those of the next record, if there is one.
    pub fn next_record(&mut self) -> Result<Option<RawRecord<'a>>> {
        let bytes = self.text.as_bytes();
        let dialect = self.dialect;
        let line = self.line;
        // In files that were concatenated, a byte-order mark may start any record.
        let start = self.offset + if bytes[self.offset..].starts_with(BYTE_ORDER_MARK) { 3 } else { 0 };
        if start == bytes.len() {
            return Ok(None);
        }
        let field_ends = [dialect.delimiter.unwrap_or(b'\n'), b'\n', b'\r'];
        let bare = if dialect.sheet_width.is_some() { Syntax::Literal } else { Syntax::Bare };
        let mut at = start;
        let mut has_quotes = false;
        self.fields.clear();
        loop {
            let opening = at + bytes[at..].iter().take_while(|&&byte| dialect.is_space(byte)).count();
            if dialect.quote.is_some() && bytes.get(opening).copied() == dialect.quote {
                has_quotes = true;
                at = self.push_quoted(opening).ok_or_else(|| {
                    self.file.at(line + line_ends(&bytes[start..opening], false)).error(
                        "a quoted field is not closed, or has text after its closing quote; double the quotes inside \
                         it, or pass --escape '\\', --quote none or --delimiter",
                    )
                })?;
            } else {
                let end = find_any(&bytes[at..], field_ends).map_or(bytes.len(), |length| at + length);
                let field = if at == end { Span::NULL } else { Span::new(at..end, bare) };
                self.fields.push(if dialect.is_padded { field.trimmed(&self.text[at..end]) } else { field });
                at = end;
            }
            if matches!(bytes.get(at), None | Some(b'\n' | b'\r')) {
                break;
            }
            if self.fields.len() == limits::COLUMNS {
                limits::check_columns(self.fields.len() + 1, self.file.at(line))?;
            }
            at += 1;
        }
        check_length(at - start, || self.file.at(line))?;
        if let Some(width) = dialect.sheet_width {
            self.fields.resize(width, Span::NULL);
        }
        self.offset = (at + if bytes[at..].starts_with(b"\r\n") { 2 } else { 1 }).min(bytes.len());
        // The lines of a sheet are its rows.
        let may_span_lines = has_quotes && dialect.sheet_width.is_none();
        self.line += 1 + if may_span_lines { line_ends(&bytes[start..at], false) } else { 0 };
        Ok(Some(RawRecord { line, text: &self.text[start..at] }))
    }

    /// Takes the field whose quote is at `opening`, and gives its end. `None` if it is malformed.
    fn push_quoted(&mut self, opening: usize) -> Option<usize> {
        let bytes = self.text.as_bytes();
        let dialect = self.dialect;
        let (closing, has_escapes) = dialect.closing_quote(bytes, opening)?;
        let is_blank = |&&byte: &&u8| matches!(byte, b' ' | b'\t') && Some(byte) != dialect.delimiter;
        let end = closing + 1 + bytes[closing + 1..].iter().take_while(is_blank).count();
        bytes
            .get(end)
            .is_none_or(|&byte| matches!(byte, b'\n' | b'\r') || Some(byte) == dialect.delimiter)
            .then_some(())?;

        let mut range = opening + 1..closing;
        if has_escapes {
            let start = self.text.len() + self.unescaped.len();
            let quote = char::from(bytes[opening]);
            unescape(&self.text[range], quote, dialect.escape.map_or(quote, char::from), &mut self.unescaped);
            range = start..self.text.len() + self.unescaped.len();
        }
        self.fields.push(Span::new(range, if dialect.sheet_width.is_some() { Syntax::String } else { Syntax::Quoted }));
        Some(end)
    }
}

/// Appends the inside of a quoted field to `text`. An escape acts only on a quote or on itself, so `C:\temp` is kept.
fn unescape(mut field: &str, quote: char, escape: char, text: &mut String) {
    while let Some(at) = memchr::memchr2(quote as u8, escape as u8, field.as_bytes()) {
        let (mark, after) = field[at..].split_at(1);
        let escapes_next = after.starts_with(quote) || (after.starts_with(escape) && mark.starts_with(escape));
        let (kept, rest) = if escapes_next { after.split_at(1) } else { (mark, after) };
        text.extend([&field[..at], kept]);
        field = rest;
    }
    text.push_str(field);
}
