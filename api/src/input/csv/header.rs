//! Tells a header from the titles above it and from the data below it.

use super::sample::{CsvSample, SampleRow};
use crate::input::{
    options::{DateOrder, DecimalMark},
    text::{
        moment::{Moment, parse_time},
        number::Number,
        tally::Spelling,
    },
};

/// How far down to look for a blank line that ends the details of an export.
const MAX_PREAMBLE_ROWS: usize = 30;

/// A kind of value that is seldom the name of a column.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ValueKind {
    Number,
    Date,
    Time,
    Boolean,
    /// An e-mail address or a URL.
    Address,
    Uuid,
}

/// The kind of value that `text` is, or `None` for ordinary text.
pub fn kind(text: &str) -> Option<ValueKind> {
    let text = text.trim();
    let has_digit = text.contains(|c: char| c.is_ascii_digit());
    let is_mail = text.split_once('@').is_some_and(|(user, host)| !user.is_empty() && host.contains('.'));
    if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
        Some(ValueKind::Boolean)
    } else if !text.contains(' ') && (is_mail || text.contains("://")) {
        Some(ValueKind::Address)
    } else if text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) {
        Some(ValueKind::Uuid)
    } else if has_digit && DecimalMark::ALL.iter().any(|&mark| Number::parse(text, mark, &mut String::new()).is_some())
    {
        Some(ValueKind::Number)
    } else if DateOrder::ALL.iter().any(|&order| Moment::parse(text, order).is_some()) {
        Some(ValueKind::Date)
    } else {
        parse_time(text).map(|_| ValueKind::Time)
    }
}

fn is_year(text: &str) -> bool {
    text.parse().is_ok_and(|year: u16| (1900..2100).contains(&year))
}

/// Whether `row` could name `columns` columns. One name may be missing, as for an index. Years count as names.
fn could_be_header(row: &SampleRow, columns: usize) -> bool {
    row.filled().count() + 1 >= columns && row.filled().all(|(_, cell)| kind(cell).is_none() || is_year(cell))
}

/// Whether the supposed `header` is really data, because it looks like the rows `below` it.
pub fn is_data(header: &SampleRow, below: &[SampleRow]) -> bool {
    // Files that were joined repeat their header.
    let below: Vec<_> = below.iter().filter(|row| row.cells != header.cells).collect();
    let values = |column: usize| {
        let cells = below.iter().filter_map(move |row| row.cells.get(column));
        cells.map(|cell| cell.trim()).filter(|cell| !cell.is_empty())
    };
    let years = header.filled().filter(|(_, name)| is_year(name)).count();
    let is_like_its_column = |(column, name): (usize, &str)| {
        let Some(own_kind) = kind(name) else { return false };
        let Some(first) = values(column).next() else { return !is_year(name) && below.is_empty() };
        match years {
            _ if !is_year(name) => kind(first) == Some(own_kind) || is_mostly(values(column), own_kind),
            1 => kind(first) == Some(own_kind) && (column == 0 || values(column).all(|value| value.len() == 4)),
            _ => values(column).all(is_year),
        }
    };
    if header.filled().any(is_like_its_column) {
        return true;
    }
    // If all columns are text, a name that occurs again in its own column is a value.
    let has_typed_column = header.filled().any(|(column, _)| values(column).next().and_then(kind).is_some());
    !has_typed_column
        && header.width() > 1
        && header
            .filled()
            .any(|(column, name)| name.len() > 1 && values(column).any(|value| value == name) && below.len() > 1)
}

/// Whether more than half of `values` are of the `wanted` kind.
fn is_mostly<'a>(values: impl Iterator<Item = &'a str>, wanted: ValueKind) -> bool {
    values.map(|value| if kind(value) == Some(wanted) { 1 } else { -1 }).sum::<i32>() > 0
}

/// The number of rows of `sample` that are above the header.
pub fn count_titles(sample: &CsvSample) -> usize {
    if !sample.is_table() {
        return 0;
    }
    let rows = &sample.rows;
    let (_, width) = sample.commonest_width();
    let full = rows.iter().filter(|row| row.width() == width).map(|row| row.filled().count()).max().unwrap_or(0);
    let header_follows = |index: usize| rows.iter().skip(index).take(3).any(|row| could_be_header(row, full));

    // First skip comments, or details of the export that have a blank line below them.
    let is_comment = |row: &&SampleRow| {
        let first = &row.cells[0];
        let is_like_comment = first.starts_with("# ") || (first.starts_with('#') && row.width() != width);
        is_like_comment && !(row.starts_with_quote && row.filled().count() == full)
    };
    let comments = Some(rows.iter().take_while(is_comment).count()).filter(|&count| header_follows(count));
    let is_detail = |pair: &&[SampleRow]| pair[0].filled().count() < full || !could_be_header(&pair[0], full);
    let above_gap = |(index, pair): (usize, &[SampleRow])| (pair[1].line > pair[0].line + 1).then_some(index + 1);
    let gaps = rows.windows(2).take(MAX_PREAMBLE_ROWS).take_while(is_detail).enumerate().filter_map(above_gap);
    let preamble = gaps.filter(|&below| header_follows(below)).chain(comments).max().unwrap_or(0);

    // Then skip titles and the names of groups of columns. A header from pandas looks similar, because its index has no
    // name.
    let has_unnamed_index = |row: &SampleRow| full == 2 && row.filled().all(|(column, _)| column == 1);
    let is_sparse = |row: &&SampleRow| row.filled().count() * 2 <= full && !has_unnamed_index(row);
    let titles = preamble + rows[preamble..].iter().take_while(is_sparse).count();
    // The last skipped row may be a header with some names missing, unless the next row is clearly the header.
    let is_plain = rows.get(titles).is_some_and(|header| !is_data(header, &rows[titles + 1..]))
        && rows.get(titles + 1).is_none_or(|row| !could_be_header(row, 0));
    if titles > preamble && rows[titles - 1].filled().count() > 1 && !is_plain { titles - 1 } else { titles }
}

/// Finds a character that is not among the usual delimiters, but splits every line of a one-column file into the same
/// number of parts. A space counts only if each row then has a number, because names often have equally many words.
pub fn unusual_delimiter(sample: &CsvSample) -> Option<char> {
    let lines = sample.rows.iter().map(|row| (row.width() == 1 && !row.starts_with_quote).then(|| &*row.cells[0]));
    let lines = lines.collect::<Option<Vec<_>>>().filter(|lines| lines.len() > 1)?;
    ['\u{1}', '\u{1f}', ':', '~', '^', ' '].into_iter().find(|&mark| {
        let parts = |line: &'_ str| line.split(mark).filter(|part| mark != ' ' || !part.is_empty()).count();
        let has_number =
            |line: &&str| kind(line).is_none() && line.split(mark).any(|part| kind(part) == Some(ValueKind::Number));
        parts(lines[0]) > 1
            && lines.iter().all(|line| parts(line) == parts(lines[0]))
            && (mark != ' ' || lines[1..].iter().all(has_number))
    })
}
