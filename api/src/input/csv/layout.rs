//! Where the table is in a CSV file, and how it is written.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
};

use ripple_engine::Result;

use super::{
    CHUNK_BYTES,
    header::{count_titles, is_data, unusual_delimiter},
    sample::{CsvSample, SampleRow, Sampler},
    split::{Dialect, Splitter},
};
use crate::input::{
    columns::{column_name, name_key},
    file::InputFile,
    options::{EmptyRows, InputFormat, ReadOptions},
    text::window::TextWindow,
    unpacked::UnpackedFile,
};

/// The dialect and the header of a CSV file, and where its rows start and end.
#[derive(Debug)]
pub struct CsvLayout {
    pub(super) dialect: Dialect,
    /// The header of each column, which may be empty.
    pub names: Arc<[String]>,
    /// The offset of the first row in the decoded text.
    pub(super) body: usize,
    /// The line on which the footer starts.
    pub(super) footer: u64,
    /// The width of the first row, which may differ from the header's by empty fields at the end.
    pub(super) row_width: usize,
    /// Whether the header has quotes around every name. Such a file has no way to tell `""` from NULL.
    pub quotes_everything: bool,
    /// Whether a row that starts with a quote may be the header again.
    pub(super) quotes_first_name: bool,
    /// Whether the file may be tab-separated text with no quoting, whose quotes are part of its values.
    pub(super) may_be_unquoted: bool,
    /// What to do with rows that have no values, if that is known.
    pub(super) empty_rows: Option<EmptyRows>,
    /// Whether it has the line ends, the byte-order mark or the titles of a saved spreadsheet.
    pub(super) is_like_spreadsheet: bool,
    /// Whether to refuse a last row that looks like a total.
    pub(super) checks_total: bool,
}

impl CsvLayout {
    /// Finds the layout from the start of the file. `sheet_width` is given for the CSV copy of a workbook's sheet.
    pub fn detect(
        unpacked: &UnpackedFile,
        format: InputFormat,
        sheet_width: Option<usize>,
        options: &ReadOptions,
    ) -> Result<Self> {
        let file = &unpacked.file;
        let mut window = TextWindow::open(unpacked)?;
        window.grow()?;
        let has_returns = window.rest().split('\n').next().is_some_and(|line| line.contains('\r'));
        let announced = announced_delimiter(window.rest()).filter(|_| sheet_width.is_none());
        let skip = options.skip.map_or(announced.is_some().into(), u64::from);
        window.skip_lines(skip)?;

        let mut sampler = Sampler { file, window: &mut window, options };
        let implied = announced.or((format == InputFormat::Tsv).then_some(b'\t'));
        let given = options.delimiter.map(|given| given.0).or(implied.map(Some));
        let sample = match (sheet_width, given) {
            (Some(_), _) => {
                let delimiter = Some(b',');
                let quote = Some(b'"');
                sampler.with_dialect(Dialect { delimiter, quote, escape: None, is_padded: false, sheet_width })?
            }
            (None, Some(delimiter)) => sampler.with_delimiter(delimiter)?,
            (None, None) => sampler.with_best_delimiter()?,
        };
        if let Some(mark) = unusual_delimiter(&sample).filter(|_| given.is_none() && sheet_width.is_none()) {
            return Err(window.place(0).error(format!(
                "this is one column, unless {mark:?} separates the fields; pass that as --delimiter, or --delimiter none"
            )));
        }

        let is_stated = options.skip.is_some() || !options.columns.is_empty();
        let titles = if is_stated { 0 } else { count_titles(&sample) };
        let dialect = Dialect { is_padded: sample.is_padded(titles), ..sample.dialect };
        let header = sample.rows.get(titles).filter(|_| options.columns.is_empty());
        let names: Vec<String> = match header {
            Some(header) => header.cells.iter().map(|name| Vec::from_iter(name.split_whitespace()).join(" ")).collect(),
            None if options.columns.is_empty() => {
                // Reading on finds a malformed header, which gets a more exact error than the one below.
                find_footer(file, &mut window, dialect, 0)?;
                return Err(file.at(skip + 1).error("there is no header here; check --skip, or pass --columns"));
            }
            None => options.columns.clone(),
        };
        if let Some(header) = header.filter(|_| !is_stated) {
            check_header(unpacked, &sample, header, titles)?;
        }
        check_names(&names, header.map_or(skip + 1, |header| header.line), file)?;

        window.consume(header.map_or(0, |header| header.end));
        for _ in 0..options.skip_after_header.unwrap_or(0) {
            if window.skip_while(|c| c == '\n' || c == '\r')?.is_none() {
                break;
            }
            let length = dialect.chunk_length(&mut window, 0)?;
            window.consume(length);
        }
        let above_rows = titles + usize::from(header.is_some());
        let first_row = sample.rows.get(above_rows.saturating_add(options.skip_after_header.unwrap_or(0) as usize));
        Ok(Self {
            dialect,
            body: window.offset(),
            footer: match options.skip_footer {
                None | Some(0) => u64::MAX,
                Some(rows) => find_footer(file, &mut window, dialect, rows)?,
            },
            row_width: first_row.map_or(names.len(), SampleRow::width),
            names: names.into(),
            quotes_everything: header.is_some_and(|header| header.is_all_quoted && header.width() > 1),
            quotes_first_name: header.is_none_or(|header| header.starts_with_quote),
            may_be_unquoted: dialect.delimiter == Some(b'\t') && options.quote.is_none(),
            empty_rows: options.empty_rows.or(sheet_width.map(|_| EmptyRows::Skip)),
            is_like_spreadsheet: has_returns || titles > 0 || unpacked.has_byte_order_mark,
            checks_total: options.skip_footer.is_none(),
        })
    }

    pub fn delimiter(&self) -> Option<u8> {
        self.dialect.delimiter
    }
}

/// The delimiter that a first line such as Excel's `sep=;` names.
fn announced_delimiter(text: &str) -> Option<u8> {
    match text.trim_start_matches('"').as_bytes() {
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n' | b'"', ..] if !b"\r\n".contains(delimiter) => {
            Some(*delimiter)
        }
        _ => None,
    }
}

/// Refuses a header that looks like data, and tells the user if lines above it were left out.
fn check_header(unpacked: &UnpackedFile, sample: &CsvSample, header: &SampleRow, titles: usize) -> Result<()> {
    let place = unpacked.file.at(header.line);
    if is_data(header, &sample.rows[titles + 1..]) {
        return Err(place.error(format!(
            "this should be the header, but looks like data; if there is none, name the columns with --columns A,B; \
             if this is it, pass --skip {}; if the fields are split wrongly, pass --delimiter",
            header.line - 1
        )));
    }
    if titles > 0 {
        unpacked
            .notices
            .add(format!("{place}: taken as the header, and the lines above it left out; --skip overrides"));
    }
    Ok(())
}

/// Refuses a header in which two columns have the same name.
fn check_names(names: &[String], line: u64, file: &InputFile) -> Result<()> {
    let mut seen = HashSet::new();
    let mut full_names = names.iter().enumerate().map(|(index, name)| column_name(name, index));
    match full_names.find(|name| !seen.insert(name_key(name))) {
        Some(name) => Err(file.at(line).error(format!(
            "two columns are named `{name}`; rename one, or pass --skip {line} and name them all with --columns"
        ))),
        None => Ok(()),
    }
}

/// The line of the first of the last `rows` records that hold anything. This reads the rest of the file.
fn find_footer(file: &InputFile, window: &mut TextWindow, dialect: Dialect, rows: u64) -> Result<u64> {
    let mut last_lines = VecDeque::new();
    while window.skip_while(|_| false)?.is_some() {
        let length = dialect.chunk_length(window, CHUNK_BYTES)?;
        let mut splitter = Splitter::new(file, &window.rest()[..length], window.line(), dialect);
        while let Some(record) = splitter.next_record()? {
            if splitter.fields.iter().any(|&field| !splitter.field_text(field).trim().is_empty()) {
                last_lines.push_back(record.line);
            }
            if last_lines.len() as u64 > rows {
                last_lines.pop_front();
            }
        }
        window.consume(length);
    }
    Ok(last_lines.front().copied().unwrap_or(u64::MAX))
}
