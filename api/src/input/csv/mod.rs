//! CSV and TSV: the header, and the rows that belong to the table.

mod fields;
mod layout;

use std::collections::{HashSet, VecDeque};

use ripple_engine::Result;

use self::fields::Splitter;
pub use self::layout::Layout;
use super::{
    file::InputFile,
    name_key,
    options::ReadOptions,
    text::{
        record::{Record, Records, Syntax},
        window::Window,
    },
};

/// One pass over a CSV file's rows.
pub struct Reader {
    file: InputFile,
    splitter: Splitter,
    names: Vec<String>,
    /// The width of the first row, which may differ from the header's by empty fields at the end.
    row_width: Option<usize>,
    /// The rows read ahead, so that the last ones are known for what they are.
    ahead: VecDeque<Record>,
    footer: Option<u64>,
    last_line: u64,
    /// The first line left out that could have been a row of NULLs.
    first_hollow: Option<u64>,
    first_repeated_header: Option<u64>,
}

impl Reader {
    pub fn new(file: &InputFile, mut window: Window, layout: &Layout, options: &ReadOptions) -> Result<Self> {
        window.skip_lines(layout.skip)?;
        let mut splitter = Splitter::new(window, layout.dialect);
        let (mut record, mut names) = (Record::default(), options.columns.clone());
        if names.is_empty() {
            if !splitter.read(&mut record)? || record.filled().next().is_none() {
                return Err(file.at(layout.skip + 1).error("there is no header here; check --skip, or pass --columns"));
            }
            names = record.cells().map(|cell| cell.text.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        }
        let mut seen = HashSet::new();
        let keys = names.iter().enumerate().map(|(index, name)| super::text::column_name(name, index));
        if let Some(name) = keys.into_iter().find(|name| !seen.insert(name_key(name))) {
            return Err(file.at(layout.skip + 1).error(format!(
                "two columns are named `{name}`; rename one, or pass --skip {} and name them all with --columns",
                layout.skip + 1
            )));
        }
        for _ in 0..options.skip_after_header.unwrap_or(0) {
            if !splitter.read(&mut record)? {
                break;
            }
        }
        Ok(Self {
            file: file.clone(),
            splitter,
            names,
            row_width: None,
            ahead: VecDeque::new(),
            footer: options.skip_footer,
            last_line: record.line,
            first_hollow: None,
            first_repeated_header: None,
        })
    }

    /// Reads the next record that is neither blank nor the header again.
    fn read_row(&mut self, record: &mut Record) -> Result<bool> {
        while self.splitter.read(record)? {
            let single = self.names.len() == 1;
            let after_blank = record.line > std::mem::replace(&mut self.last_line, record.line) + 1;
            if single && after_blank {
                self.first_hollow.get_or_insert(record.line - 1);
            }
            let is_value = |syntax| syntax == Syntax::Quoted && single;
            if record.cells().all(|cell| cell.text.trim().is_empty() && !is_value(cell.syntax)) {
                self.first_hollow = self.first_hollow.or((record.width() > 1).then_some(record.line));
            } else if !single && record.cells().map(|cell| cell.text.trim()).eq(&self.names) {
                self.first_repeated_header.get_or_insert(record.line);
            } else {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn check_width(&mut self, record: &mut Record) -> Result<()> {
        let (width, named) = (record.width(), self.names.len());
        let usual = *self.row_width.get_or_insert(width);
        let differs_by_padding =
            || self.names.iter().skip(width).all(String::is_empty) && record.filled().all(|cell| cell.column < named);
        if width == named || (width == usual && differs_by_padding()) {
            record.truncate(named);
            return Ok(());
        }
        let advice = if self.ahead.is_empty() && width < named {
            "the file may be cut short; if this is a footer, pass --skip-footer 1"
        } else {
            "put quotes around values that hold the separator, or pass --delimiter, --skip or --skip-footer"
        };
        let fields = if width == 1 { "field" } else { "fields" };
        Err(self.file.at(record.line).error(format!("{width} {fields} where the header has {named}; {advice}")))
    }
}

impl Records for Reader {
    fn read(&mut self, record: &mut Record) -> Result<bool> {
        let footer = self.footer.unwrap_or(0);
        while self.ahead.len() as u64 <= footer.saturating_add(1) && self.read_row(record)? {
            self.ahead.push_back(std::mem::take(record));
        }
        let in_table = self.ahead.len() as u64 > footer;
        let Some(next) = self.ahead.pop_front_if(|_| in_table) else { return Ok(false) };
        *record = next;
        if self.footer.is_none() && self.ahead.is_empty() && self.row_width.is_some() && is_total(record) {
            return Err(self.file.at(record.line).error(
                "the last row looks like a total; pass --skip-footer 1 to leave it out, or --skip-footer 0 to keep it",
            ));
        }
        self.check_width(record)?;
        Ok(true)
    }

    fn names(&self) -> &[String] {
        &self.names
    }

    fn warnings(&self) -> Vec<String> {
        [(self.first_hollow, "rows with no values"), (self.first_repeated_header, "repeats of the header")]
            .into_iter()
            .filter_map(|(line, what)| Some(format!("{}: {what}, such as this one, are left out", self.file.at(line?))))
            .collect()
    }
}

/// Whether a row is labelled as a total, and otherwise holds only figures.
fn is_total(record: &Record) -> bool {
    const LABELS: [&str; 8] = ["total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal"];
    let (labels, figures): (Vec<_>, Vec<_>) =
        record.filled().partition(|cell| !cell.text.contains(|c: char| c.is_ascii_digit()));
    let is_label = |text: &str| LABELS.contains(&text.trim().trim_end_matches(':').to_lowercase().as_str());
    !figures.is_empty() && matches!(labels.as_slice(), [label] if is_label(label.text))
}
