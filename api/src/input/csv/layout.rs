//! Finding a CSV file's dialect and header from its first records.
//!
//! A wrong guess does not go unnoticed: every later record must have the header's width and well-formed quotes.

use std::collections::BTreeMap;

use clap::ValueEnum;
use encoding_rs::Encoding;
use ripple_engine::Result;

use super::fields::{Dialect, Splitter};
use crate::input::{
    file::InputFile,
    options::{DateOrder, DecimalMark, Format, ReadOptions, Symbol},
    text::{moment::Moment, number::Number, record::Record, window::Window},
};

const SAMPLE_RECORDS: usize = 100;
const LONGEST_PREAMBLE: usize = 30;
const SAMPLE_BYTES: usize = 1 << 20;

/// Where the table is in a CSV file, and how it is written.
#[derive(Debug, Clone)]
pub struct Layout {
    pub(super) dialect: Dialect,
    /// The lines above the header.
    pub(super) skip: u64,
}

impl Layout {
    pub fn detect(
        file: &InputFile,
        encoding: &'static Encoding,
        format: Format,
        options: &ReadOptions,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let announced = announced_delimiter(Window::open(file, encoding)?)?;
        let skip = options.skip.map_or(announced.is_some().into(), u64::from);
        let sniffer = Sniffer { file, encoding, options, skip };
        let by_format = (format == Format::Tsv).then_some(b'\t');
        let sample = match options.delimiter.or(announced.or(by_format).map(|byte| Symbol(Some(byte)))) {
            Some(given) => sniffer.sample(given.0)?,
            None => sniffer.best_sample()?,
        };
        let stated = options.skip.is_some() || !options.columns.is_empty();
        let titles = if stated { 0 } else { sample.titles() };
        let Some(header) = sample.records.get(titles) else { return Ok(Self { dialect: sample.dialect, skip }) };
        let place = file.at(header.line);
        if !stated && is_data(header, sample.records.get(titles + 1)) {
            return Err(place.error(format!(
                "this should be the header, but looks like data; if there is none, name the columns with --columns A,B; \
                 if this is it, pass --skip {}; if the fields are split wrongly, pass --delimiter",
                header.line - 1
            )));
        }
        if titles > 0 {
            warnings.push(format!("{place}: taken as the header, and the lines above it left out; --skip overrides"));
        }
        if let Some(mark) = sample.unusual_delimiter().filter(|_| options.delimiter.is_none()) {
            warnings
                .push(format!("{place}: read as one column; if {mark:?} separates the fields, pass it as --delimiter"));
        }
        let padded = header.width() > 1 && header.cells().skip(1).all(|cell| cell.text.starts_with(' '));
        let padded = padded || sample.is_padded_below(titles);
        Ok(Self { dialect: Dialect { padded, ..sample.dialect }, skip: header.line - 1 })
    }

    pub fn has_semicolons(&self) -> bool {
        self.dialect.delimiter == Some(b';')
    }
}

/// Excel's `sep=;` on the first line.
fn announced_delimiter(mut window: Window) -> Result<Option<u8>> {
    window.grow()?;
    Ok(match window.rest().trim_start_matches('"').as_bytes() {
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n' | b'"', ..] => Some(*delimiter),
        _ => None,
    })
}

struct Sniffer<'a> {
    file: &'a InputFile,
    encoding: &'static Encoding,
    options: &'a ReadOptions,
    skip: u64,
}

impl Sniffer<'_> {
    /// The sample under the delimiter that gives the most records one width.
    fn best_sample(&self) -> Result<Sample> {
        let mut samples = Vec::new();
        for delimiter in [b',', b';', b'|', b'\t'] {
            samples.push(self.sample(Some(delimiter))?);
        }
        // Values often hold commas and seldom tabs, so tabs win a draw.
        let rank = |sample: &Sample| {
            let (count, width) = sample.commonest_width();
            (count, sample.dialect.delimiter == Some(b'\t'), width)
        };
        samples.retain(Sample::is_table);
        samples.sort_by_key(rank);
        match (samples.pop(), samples.pop()) {
            (Some(best), Some(next)) if rank(&best) == rank(&next) => {
                let [one, other] = [&next, &best].map(|sample| char::from(sample.dialect.delimiter.unwrap_or(b',')));
                let cause = format!("both `{one}` and `{other}` could separate the fields; choose with --delimiter");
                Err(self.file.at(self.skip + 1).error(cause))
            }
            (Some(best), _) => Ok(best),
            // One column. A stray comma is then reported, not taken into a value.
            (None, _) => self.sample(Some(b',')),
        }
    }

    /// The sample under `delimiter`, with the quoting that reads it.
    fn sample(&self, delimiter: Option<u8>) -> Result<Sample> {
        let quote = self.options.quote.map_or(Some(b'"'), |given| given.0);
        let escape = self.options.escape.and_then(|given| given.0).filter(|&escape| Some(escape) != quote);
        let dialect = Dialect { delimiter, quote, escape, padded: false };
        let sample = self.read(dialect)?;
        let other = if !sample.well_formed && self.options.escape.is_none() {
            Dialect { escape: Some(b'\\'), ..dialect }
        } else if self.options.quote.is_none() && sample.has_single_quotes() {
            Dialect { quote: Some(b'\''), ..dialect }
        } else {
            return Ok(sample);
        };
        Ok(Some(self.read(other)?).filter(|other| other.well_formed).unwrap_or(sample))
    }

    fn read(&self, dialect: Dialect) -> Result<Sample> {
        let mut window = Window::open(self.file, self.encoding)?;
        window.skip_lines(self.skip)?;
        let (mut splitter, mut bytes) = (Splitter::new(window, dialect), 0);
        let mut sample = Sample { dialect, records: Vec::new(), well_formed: true };
        while sample.records.len() < SAMPLE_RECORDS && (bytes < SAMPLE_BYTES || sample.records.len() < 2) {
            let mut record = Record::default();
            // A fault is reported by the real pass, if this dialect is chosen.
            let read = splitter.read(&mut record);
            sample.well_formed = read.is_ok();
            if !read.unwrap_or(false) {
                break;
            }
            bytes += record.bytes();
            if record.filled().next().is_some() {
                sample.records.push(record);
            }
        }
        Ok(sample)
    }
}

/// The first records that hold anything, as one dialect reads them.
struct Sample {
    dialect: Dialect,
    records: Vec<Record>,
    well_formed: bool,
}

impl Sample {
    /// The number of records that have the commonest width above one, and that width.
    fn commonest_width(&self) -> (usize, usize) {
        let mut counts = BTreeMap::new();
        for record in self.records.iter().filter(|record| record.width() > 1) {
            *counts.entry(record.width()).or_insert(0) += 1;
        }
        counts.into_iter().map(|(width, count)| (count, width)).max().unwrap_or((0, 1))
    }

    /// Whether the delimiter makes columns, and is not just a character in some values of a single one.
    fn is_table(&self) -> bool {
        let (count, _) = self.commonest_width();
        let from_first_split = self.records.iter().skip_while(|record| record.width() == 1).count();
        count > 0 && (from_first_split == self.records.len() || (count > 1 && count * 4 >= from_first_split * 3))
    }

    /// A character that is never tried as the delimiter, but would split a single column evenly. Words are often as
    /// regular, so a space counts only where it sets off a number.
    fn unusual_delimiter(&self) -> Option<char> {
        let lines = self.records.iter().map(|record| Some(record.cells().next().filter(|_| record.width() == 1)?.text));
        let lines = lines.collect::<Option<Vec<_>>>().filter(|lines| lines.len() > 1)?;
        ['\u{1}', '\u{1f}', ':', '~', '^', ' '].into_iter().find(|&mark| {
            let parts = |line: &'_ str| line.split(mark).filter(|part| mark != ' ' || !part.is_empty()).count();
            let has_number = |line: &&str| line.split(mark).any(|part| kind(part) == Some(Kind::Number));
            parts(lines[0]) > 1
                && lines.iter().all(|line| parts(line) == parts(lines[0]))
                && (mark != ' ' || lines[1..].iter().all(has_number))
        })
    }

    fn has_single_quotes(&self) -> bool {
        let wrapped = |text: &str| text.len() > 1 && text.starts_with('\'') && text.ends_with('\'');
        self.records.first().is_some_and(|header| header.filled().all(|cell| wrapped(cell.text.trim())))
    }

    /// Whether the rows below the header all have a space after each delimiter.
    fn is_padded_below(&self, header: usize) -> bool {
        let mut cells = self.records.iter().skip(header + 1).flat_map(|record| record.cells().skip(1)).peekable();
        cells.peek().is_some() && cells.all(|cell| cell.text.starts_with(' '))
    }

    /// The number of records above the header.
    fn titles(&self) -> usize {
        if !self.is_table() {
            return 0;
        }
        let (records, (_, width)) = (&self.records, self.commonest_width());
        let rows = records.iter().filter(|record| record.width() == width);
        let full = rows.map(|record| record.filled().count()).max().unwrap_or(0);
        let header_follows = |index: usize| records.iter().skip(index).take(3).any(|row| is_worded(row, full));

        // Comments, or details of the export with a blank line below them.
        let is_comment = |record: &&Record| {
            let start = record.cells().next().map_or("", |cell| cell.text);
            start.starts_with("# ") || (start.starts_with('#') && record.width() != width)
        };
        let comments = Some(records.iter().take_while(is_comment).count()).filter(|&count| header_follows(count));
        let is_detail = |pair: &&[Record]| pair[0].filled().count() < full || !is_worded(&pair[0], full);
        let above_gap = |(index, pair): (usize, &[Record])| (pair[1].line > pair[0].line + 1).then_some(index + 1);
        let gaps = records.windows(2).take(LONGEST_PREAMBLE).take_while(is_detail).enumerate().filter_map(above_gap);
        let preamble = gaps.filter(|&below| header_follows(below)).chain(comments).max().unwrap_or(0);

        // Titles, and the names of groups of columns. pandas leaves the name of its index empty.
        let unnamed_index = |record: &Record| full == 2 && record.filled().all(|cell| cell.column == 1);
        let is_sparse = |record: &&Record| record.filled().count() * 2 <= full && !unnamed_index(record);
        let titles = preamble + records[preamble..].iter().take_while(is_sparse).count();
        // The last of them may be a header with names missing, unless the next record is plainly the header.
        let (header, below) = (records.get(titles), records.get(titles + 1));
        let is_plain =
            header.is_some_and(|header| !is_data(header, below)) && below.is_none_or(|row| !is_worded(row, 0));
        if titles > preamble && records[titles - 1].filled().count() > 1 && !is_plain { titles - 1 } else { titles }
    }
}

/// Whether `record` could name `columns` columns, or all but an index.
fn is_worded(record: &Record, columns: usize) -> bool {
    record.filled().count() + 1 >= columns && record.filled().all(|cell| kind(cell.text).is_none())
}

#[derive(PartialEq)]
enum Kind {
    Number,
    Date,
}

/// What `text` is, if it is no likely name for a column. A year is a likely one.
fn kind(text: &str) -> Option<Kind> {
    let text = text.trim();
    let is_number = |&mark: &DecimalMark| Number::parse(text, mark, &mut String::new()).is_some();
    if text.parse().is_ok_and(|year: u16| (1900..2100).contains(&year)) || !text.contains(|c: char| c.is_ascii_digit())
    {
        None
    } else if DecimalMark::value_variants().iter().any(is_number) {
        Some(Kind::Number)
    } else {
        DateOrder::value_variants().iter().any(|&order| Moment::parse(text, order).is_some()).then_some(Kind::Date)
    }
}

/// Whether a would-be header has a number or a date, and the row below it, if any, one of the same kind there.
fn is_data(header: &Record, below: Option<&Record>) -> bool {
    let below = below.unwrap_or(header);
    header.cells().zip(below.cells()).any(|(name, value)| kind(name.text).is_some_and(|k| Some(k) == kind(value.text)))
}
