//! CSV and TSV. One thread cuts a file into chunks of whole records, and any thread can split a chunk.

mod header;
mod layout;
mod sample;
mod split;
mod total;

use ripple_engine::Result;

use self::split::{RawRecord, Splitter};
pub use self::{layout::CsvLayout, total::is_total_label};
use super::{
    file::InputFile,
    options::EmptyRows,
    text::{
        block::{Block, Span, Syntax},
        window::TextWindow,
    },
    unpacked::UnpackedFile,
};

/// Small enough that a chunk and its cells stay in a core's cache.
const CHUNK_BYTES: usize = 1 << 18;

/// A piece of the file that holds whole records, and starts on `line`.
pub struct Chunk {
    pub text: String,
    line: u64,
    is_whole_file: bool,
}

/// The empty rows and the possible total in a chunk. They mean something else if they are at the end of the file, and
/// only the later chunks can tell that.
#[derive(Default)]
pub struct ChunkEnd {
    /// The line of the first row with no values that other rows follow.
    first_empty: Option<u64>,
    /// The rows with no values after the last row, which are not in the block, and the line of the first.
    trailing_empty: Option<(usize, u64)>,
    /// The line of a row at the end that looks like a total, and the number of rows from there on.
    total: Option<(u64, usize)>,
}

impl CsvLayout {
    /// The next chunk of the rows in `window`.
    pub fn next_chunk(&self, window: &mut TextWindow) -> Result<Option<Chunk>> {
        window.skip_to(self.body)?;
        let is_first = window.offset() == self.body;
        let line = window.line();
        let length = self.dialect.chunk_length(window, CHUNK_BYTES)?;
        let text = window.rest()[..length].to_owned();
        window.consume(length);
        let is_whole_file = is_first && window.at_end() && window.rest().is_empty();
        Ok((length > 0).then_some(Chunk { text, line, is_whole_file }))
    }

    /// Splits a chunk into cells, and checks the width of each record.
    pub fn split(&self, file: &InputFile, chunk: Chunk) -> Result<(Block, ChunkEnd)> {
        let width = self.names.len();
        let expected_rows = memchr::memchr_iter(b'\n', chunk.text.as_bytes()).count().min(CHUNK_BYTES / width) + 1;
        let mut columns: Vec<Vec<Span>> = (0..width).map(|_| Vec::with_capacity(expected_rows)).collect();
        let mut lines = Vec::with_capacity(expected_rows);
        let mut chunk_end = ChunkEnd::default();
        let mut splitter = Splitter::new(file, &chunk.text, chunk.line, self.dialect);
        while let Some(record) = splitter.next_record()?.filter(|record| record.line < self.footer) {
            if self.is_empty(&splitter) {
                // A blank line in a file of several columns is never a row.
                if splitter.fields.len() == width && self.empty_rows != Some(EmptyRows::Skip) {
                    chunk_end.trailing_empty.get_or_insert((0, record.line)).0 += 1;
                }
                continue;
            }
            if self.is_header(&splitter) {
                continue;
            }
            if splitter.fields.len() != width {
                self.check_width(file, &record, &splitter)?;
                splitter.fields.resize(width, Span::NULL);
            }
            if self.may_be_unquoted && splitter.line > record.line + 1 {
                self.check_joined_rows(file, &record)?;
            }
            if let Some((count, line)) = chunk_end.trailing_empty.take() {
                chunk_end.first_empty.get_or_insert(line);
                lines.resize(lines.len() + count, line);
                columns.iter_mut().for_each(|column| column.resize(lines.len(), Span::NULL));
            }
            lines.push(record.line);
            columns.iter_mut().zip(&splitter.fields).for_each(|(column, &field)| column.push(field));
        }
        let unescaped = splitter.unescaped;
        let block =
            Block { file: file.clone(), names: self.names.clone(), text: chunk.text + &unescaped, lines, columns };
        if self.checks_total {
            let row =
                total::find_total(&block, chunk.is_whole_file).filter(|&row| !self.is_marked_as_data(&block, row));
            chunk_end.total = row.map(|row| (block.lines[row], block.rows() - row));
        }
        Ok((block, chunk_end))
    }

    /// Whether `row` has a word for a total in quotes, in a file that quotes only where it must. `export` marks data so.
    fn is_marked_as_data(&self, block: &Block, row: usize) -> bool {
        let mut cells = (0..block.columns.len()).map(|column| block.cell(column, row));
        !self.quotes_first_name && cells.any(|cell| cell.syntax == Syntax::Quoted && is_total_label(cell.text))
    }

    /// Whether the last record has no values. `""` is a value, unless every field is quoted anyway.
    fn is_empty(&self, splitter: &Splitter<'_>) -> bool {
        let is_blank = |&field: &Span| {
            splitter.field_text(field).trim_start().is_empty()
                && (field.syntax != Syntax::Quoted || self.quotes_everything)
        };
        splitter.fields.iter().all(is_blank)
    }

    /// Whether the last record repeats the header, as in files that were joined.
    fn is_header(&self, splitter: &Splitter<'_>) -> bool {
        self.names.len() > 1
            && splitter.fields.iter().map(|&field| splitter.field_text(field).trim()).eq(self.names.iter())
            && (self.quotes_first_name || splitter.fields[0].syntax != Syntax::Quoted)
    }

    /// Refuses a record that is not as wide as the header, unless all rows differ from it only by empty fields at the end.
    fn check_width(&self, file: &InputFile, record: &RawRecord<'_>, splitter: &Splitter<'_>) -> Result<()> {
        let width = splitter.fields.len();
        let named = self.names.len();
        if width == self.row_width
            && self.names.iter().skip(width).all(String::is_empty)
            && splitter.fields.iter().skip(named).all(|&field| splitter.field_text(field).trim().is_empty())
        {
            return Ok(());
        }
        let advice = if width < named {
            "the file may be cut short; if this is a footer, pass --skip-footer 1; if the header is not the first line, \
             pass --skip"
        } else {
            "put quotes around values that hold the separator, or pass --delimiter, --skip or --skip-footer"
        };
        let fields = if width == 1 { "field" } else { "fields" };
        Err(file.at(record.line).error(format!("{width} {fields} where the header has {named}; {advice}")))
    }

    /// Refuses a record of several lines, each of which would be a good row if quotes were ordinary characters.
    fn check_joined_rows(&self, file: &InputFile, record: &RawRecord<'_>) -> Result<()> {
        let kinds = |line: &str| -> Vec<_> {
            line.split('\t').map(|cell| (!cell.is_empty()).then(|| header::kind(cell.trim_matches('"')))).collect()
        };
        let rows: Vec<_> = record.text.split(['\n', '\r']).filter(|line| !line.is_empty()).map(kinds).collect();
        let is_like_first = |row: &Vec<Option<_>>| {
            row.len() == self.names.len() && row.iter().zip(&rows[0]).all(|(a, b)| a.is_none() || b.is_none() || a == b)
        };
        if self.names.len() == 1 || !rows.iter().all(is_like_first) {
            return Ok(());
        }
        Err(file.at(record.line).error(format!(
            "a quote here joins {} lines into one row, though each looks like a row; pass --quote none if quotes are \
             part of the values, or --quote '\"' if this is one row",
            rows.len()
        )))
    }
}

/// Combines the [`ChunkEnd`]s of a file in order, to decide about rows with no values and about a last row of totals.
#[derive(Default)]
pub struct FileEnd(ChunkEnd);

impl FileEnd {
    /// Adds the end of the next chunk, whose block has `rows` rows. Returns the number of all-NULL rows before that
    /// block.
    pub fn advance(&mut self, chunk_end: ChunkEnd, rows: usize) -> usize {
        let Self(so_far) = self;
        if rows == 0 {
            if let Some((count, line)) = chunk_end.trailing_empty {
                so_far.trailing_empty.get_or_insert((0, line)).0 += count;
            }
            return 0;
        }
        let first_empty = so_far.first_empty.or(so_far.trailing_empty.map(|(_, line)| line)).or(chunk_end.first_empty);
        std::mem::replace(so_far, ChunkEnd { first_empty, ..chunk_end }).trailing_empty.map_or(0, |(count, _)| count)
    }

    /// Checks the end of the file, and returns the number of all-NULL rows there. `is_all_text` says whether every
    /// column is text.
    pub fn finish(&self, layout: &CsvLayout, unpacked: &UnpackedFile, is_all_text: bool) -> Result<usize> {
        let Self(end) = self;
        let file = &unpacked.file;
        if let Some((line, rows)) = end.total {
            return Err(file.at(line).error(format!(
                "this row at the end looks like a total or a remark; pass --skip-footer {rows} to leave it out, or \
                 --skip-footer 0 to keep it"
            )));
        }
        let (count, line) = end.trailing_empty.unwrap_or_default();
        if layout.empty_rows == Some(EmptyRows::Keep) {
            return Ok(count);
        }
        // Several empty rows at the end are padding, and so is a last blank line. But a program that writes only text
        // columns has no other way to write a row of NULLs, because `""` is a value there.
        let has_columns = layout.names.len() > 1;
        let are_rows = (count == 1 && has_columns) || (count > 0 && is_all_text && !layout.is_like_spreadsheet);
        if count > 1 && has_columns && !are_rows {
            let place = file.at(line);
            unpacked
                .notices
                .add(format!("{place}: the empty rows from here on are left out; --empty-rows keep overrides"));
        }
        match end.first_empty.or(are_rows.then_some(line)) {
            Some(line) if layout.is_like_spreadsheet => Err(file.at(line).error(
                "this row has no values; pass --empty-rows skip if it is only a gap, or --empty-rows keep for a row of NULLs",
            )),
            _ => Ok(if are_rows { count } else { 0 }),
        }
    }
}
