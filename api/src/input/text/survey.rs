//! What the values of one column of one file show about its type and spelling.
//!
//! A survey records facts and decides nothing. Each block of a file is surveyed on its own, and the results are merged.

use std::net::Ipv4Addr;

use arrow::datatypes::DataType;

use super::{
    block::{Block, Cell, Syntax},
    moment::{Moment, parse_compact_date, parse_infinity, parse_time},
    nested::JsonShape,
    number::{Number, is_not_finite, without_unit},
    ranges::{DateRange, NumberRange, is_too_fine},
    tally::{Example, Spelling, Spellings, Tally, keep_first},
};
use crate::input::{
    options::{DateOrder, DecimalMark},
    types::TIME,
};

/// What has been seen in one column.
#[derive(Debug, Default, Clone)]
pub struct ColumnSurvey {
    /// The first value that is not NULL, blank or a placeholder. The tallies count only such values.
    pub first: Option<Example>,
    /// Whether some value is the empty string.
    pub has_empty: bool,
    /// Whether some value is a word such as `NA`, which is NULL unless the column is text.
    pub has_null_word: bool,
    /// The first value such as `-` or `#REF!`, which probably stands in for a missing one.
    pub placeholder: Option<Example>,
    /// The first unquoted value with spaces around it.
    pub padded: Option<Example>,
    /// The first value that is not a JSON array or object.
    pub scalar: Option<Example>,
    /// Whether a format that has numbers and booleans of its own wrote some value as a string.
    pub has_strings: bool,
    /// The shape of its JSON arrays and objects.
    pub shape: JsonShape,
    /// `true` and `false`, and also `yes`, `0` and the like.
    pub booleans: Tally,
    /// Whether some boolean is written otherwise than `true` or `false`.
    has_loose_boolean: bool,
    pub numbers: Spellings<DecimalMark>,
    /// The numbers as each decimal mark reads them.
    number_ranges: [NumberRange; 2],
    /// Numbers with a currency sign or a unit.
    pub quantities: Tally,
    /// IPv4 addresses, which may pass for numbers with thousands points.
    addresses: Tally,
    pub moments: Spellings<DateOrder>,
    /// The dates as each order reads them.
    date_ranges: [DateRange; 3],
    /// The character between the parts of dates whose order matters, such as `01/02/2024`.
    pub date_separator: Option<char>,
    /// Whether those dates have `01` or `1`, if any shows it.
    pub pads_dates: Option<bool>,
    pub times: Tally,
    /// The first time of day that is finer than a microsecond.
    pub too_fine_time: Option<Example>,
}

impl ColumnSurvey {
    /// Surveys one column of `block`.
    pub fn of(block: &Block, column: usize) -> Self {
        let mut survey = Self::default();
        let mut scratch = String::new();
        for (row, cell) in block.cells(column).enumerate().filter(|(_, cell)| cell.syntax != Syntax::Null) {
            survey.observe(cell, &mut scratch, &|| Example::new(block.place(row), cell.text));
        }
        survey
    }

    /// Adds one cell. A kind is no longer tried once the column is clearly not of that kind.
    fn observe(&mut self, cell: Cell<'_>, scratch: &mut String, example: &impl Fn() -> Example) {
        if cell.syntax == Syntax::Bare && cell.text.trim().len() < cell.text.len() {
            self.padded.get_or_insert_with(example);
        }
        let Some(text) = cell.typed() else {
            self.has_empty |= cell.text.is_empty();
            self.has_null_word |= !cell.text.is_empty();
            return;
        };
        if is_placeholder(text) {
            self.placeholder.get_or_insert_with(example);
            return;
        }
        self.first.get_or_insert_with(example);
        if cell.syntax == Syntax::Nested {
            return self.shape.observe(text);
        }
        self.scalar.get_or_insert_with(example);
        // JSON has no other way to write NaN.
        self.has_strings |= cell.syntax == Syntax::String && !is_not_finite(text.trim_start_matches('-'));
        if self.booleans.is_worth_counting() {
            let is_boolean = parse_boolean(text).is_some();
            self.booleans.count(is_boolean, example);
            self.has_loose_boolean |= is_boolean && text.len() < "true".len();
        }
        if self.numbers.tally.is_worth_counting() {
            self.observe_number(text, cell.syntax, scratch, example);
        }
        if self.addresses.is_worth_counting() {
            self.addresses.count(text.parse::<Ipv4Addr>().is_ok(), example);
        }
        if self.quantities.is_worth_counting() {
            self.quantities.count(without_unit(text).is_some(), example);
        }
        if self.moments.tally.is_worth_counting() {
            self.observe_moment(text, example);
        }
        if self.times.is_worth_counting() {
            let time = parse_time(text);
            self.times.count(time.is_some(), example);
            if time.is_some_and(is_too_fine) {
                self.too_fine_time.get_or_insert_with(example);
            }
        }
    }

    /// Tries `text` as a number, with each decimal mark.
    fn observe_number(&mut self, text: &str, syntax: Syntax, scratch: &mut String, example: &impl Fn() -> Example) {
        // Only a text with a point or a comma in it can be read in two ways.
        if syntax != Syntax::Literal && text.bytes().any(|byte| byte == b'.' || byte == b',') {
            return self.numbers.observe(example, |mark| {
                self.number_ranges[mark as usize].include(Number::parse(text, mark, scratch)?, syntax, example);
                Some(mark)
            });
        }
        let number = Number::parse(text, DecimalMark::Point, scratch);
        if let Some(number) = number {
            self.number_ranges.iter_mut().for_each(|range| range.include(number, syntax, example));
        }
        self.numbers.tally.count(number.is_some(), example);
    }

    /// Tries `text` as a date, in each order.
    fn observe_moment(&mut self, text: &str, example: &impl Fn() -> Example) {
        let digits = text.bytes().take_while(u8::is_ascii_digit).count();
        if !(1..=2).contains(&digits) {
            // The year or the month's name comes first, so every order reads the same.
            let moment = parse_compact_date(text).or_else(|| Moment::parse(text, DateOrder::Ymd));
            if let Some(moment) = moment {
                self.date_ranges.iter_mut().for_each(|range| range.include(moment, example));
            }
            return self.moments.tally.count(moment.is_some() || parse_infinity(text).is_some(), example);
        }
        self.moments.observe(example, |order| {
            let moment = Moment::parse(text, order)?;
            self.date_ranges[order as usize].include(moment, example);
            Some(moment.at)
        });
        if let [separator @ (b'/' | b'.' | b'-'), b'0'..=b'9', ..] = text.as_bytes()[digits..] {
            self.date_separator.get_or_insert(separator.into());
            let day_and_month = || text.split(char::from(separator)).take(2);
            let is_padded = day_and_month().any(|part| part.starts_with('0')).then_some(true);
            let is_bare = day_and_month().any(|part| part.len() == 1).then_some(false);
            self.pads_dates = self.pads_dates.or(is_bare).or(is_padded);
        }
    }

    /// Takes in the survey of later rows.
    pub fn merge(&mut self, later: Self) {
        keep_first(&mut self.first, &later.first);
        keep_first(&mut self.placeholder, &later.placeholder);
        keep_first(&mut self.padded, &later.padded);
        keep_first(&mut self.scalar, &later.scalar);
        keep_first(&mut self.too_fine_time, &later.too_fine_time);
        self.has_empty |= later.has_empty;
        self.has_null_word |= later.has_null_word;
        self.has_strings |= later.has_strings;
        self.has_loose_boolean |= later.has_loose_boolean;
        self.booleans.merge(&later.booleans);
        self.numbers.merge(&later.numbers);
        self.quantities.merge(&later.quantities);
        self.addresses.merge(&later.addresses);
        self.moments.merge(&later.moments);
        self.times.merge(&later.times);
        self.number_ranges.iter_mut().zip(&later.number_ranges).for_each(|(own, later)| own.merge(later));
        self.date_ranges.iter_mut().zip(&later.date_ranges).for_each(|(own, later)| own.merge(later));
        self.date_separator = self.date_separator.or(later.date_separator);
        self.pads_dates = self.pads_dates.or(later.pads_dates);
        self.shape.merge(later.shape);
    }

    /// The range of the numbers as `mark` reads them.
    pub fn numbers_with(&self, mark: DecimalMark) -> &NumberRange {
        &self.number_ranges[mark as usize]
    }

    /// The range of the dates as `order` reads them.
    pub fn dates_with(&self, order: DateOrder) -> &DateRange {
        &self.date_ranges[order as usize]
    }

    /// Whether every cell is NULL or the empty string.
    pub fn is_empty(&self) -> bool {
        self.first.is_none() && self.placeholder.is_none() && !self.has_null_word
    }

    /// The type that a new column with these values gets. `DataType::Null` stands for no type yet.
    pub fn data_type(&self, mark: DecimalMark, order: DateOrder) -> DataType {
        let typed = if self.scalar.is_none() {
            self.shape.grow(&DataType::Null)
        } else if !self.shape.is_unknown() {
            None
        } else if self.numbers.tally.all_fit() {
            let is_text = self.has_strings || self.addresses.all_fit();
            self.numbers_with(mark).data_type().filter(|_| !is_text)
        } else if self.booleans.all_fit() {
            (!self.has_loose_boolean && !self.has_strings).then_some(DataType::Boolean)
        } else if self.moments.tally.all_fit() {
            Some(self.dates_with(order).data_type())
        } else {
            self.times.all_fit().then_some(TIME)
        };
        typed.unwrap_or(DataType::Utf8)
    }

    /// Whether a new column with these values is text, whatever their spelling.
    pub fn is_text(&self) -> bool {
        DecimalMark::ALL.iter().all(|&mark| self.data_type(mark, DateOrder::Ymd) == DataType::Utf8)
    }

    /// If the values are mostly of one kind but not all, the name of that kind and its tally.
    pub fn majority_kind(&self) -> Option<(&'static str, &Tally)> {
        let booleans = (!self.has_loose_boolean).then_some(("booleans", &self.booleans));
        let kinds = [("numbers", &self.numbers.tally), ("dates", &self.moments.tally), ("times", &self.times)];
        let mut kinds = kinds.into_iter().chain(booleans);
        let is_of_one_kind = kinds.clone().any(|(_, tally)| tally.all_fit());
        kinds.find(|(_, tally)| !is_of_one_kind && tally.outlier().is_some())
    }
}

/// Reads `true`, `t`, `yes`, `y`, `1` and their opposites, in any letter case.
pub fn parse_boolean(text: &str) -> Option<bool> {
    let among = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    let is_true = among(["true", "t", "yes", "y", "1"]);
    (is_true || among(["false", "f", "no", "n", "0"])).then_some(is_true)
}

/// Whether `text` is a spreadsheet's error, a lone sign, or another tool's word for NULL.
fn is_placeholder(text: &str) -> bool {
    (text.starts_with('#') && text.ends_with(['!', '?']))
        || text.chars().all(|c| "-–—?.*#/_$€£%".contains(c))
        || ["#N/A", "#NV", r"\N", "None", "nil", "n.a.", "<NA>", "NaT"]
            .iter()
            .any(|word| text.eq_ignore_ascii_case(word))
}
