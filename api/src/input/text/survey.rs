//! The first pass over a column: what its values show about its type and spelling.

use std::net::Ipv4Addr;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use chrono::Timelike;
use clap::ValueEnum;

use super::{
    moment::{Moment, parse_time},
    number::{Number, is_not_finite},
    record::{Cell, Syntax},
    spelling::{Spellings, Tally, Witness},
};
use crate::input::{
    json::Shape,
    options::{DateOrder, DecimalMark, ReadOptions},
    types::timestamp,
};

/// What has been seen in one column.
#[derive(Debug)]
pub struct Survey {
    /// Whether it holds anything but NULL.
    pub filled: bool,
    /// The first unquoted value with spaces around it.
    pub padded: Option<Witness>,
    pub booleans: Tally,
    pub numbers: Spellings<DecimalMark>,
    /// Numbers with a currency sign or a unit.
    pub quantities: Tally,
    /// IPv4 addresses, which may pass for numbers with thousands points.
    addresses: Tally,
    /// Numbers inside JSON strings.
    pub strings_of_numbers: Tally,
    pub moments: Spellings<DateOrder>,
    pub times: Tally,
    /// The first date whose century was assumed.
    pub short_year: Option<Witness>,
    /// The first time that is finer than a microsecond.
    pub too_fine: Option<Witness>,
    /// The first date with no offset.
    pub without_offset: Option<Witness>,
    /// The first date whose offset is not that of UTC.
    pub shifted: Option<Witness>,
    /// The shape of its JSON arrays and objects.
    pub shape: Shape,
    /// Whether it holds a value that is not an array or object.
    pub has_scalar: bool,
    /// The type that `--types` or the table gives it.
    pub declared: Option<DataType>,
    /// One for each decimal mark.
    ranges: [NumberRange; 2],
    has_time: bool,
    has_offset: bool,
    scratch: String,
}

impl Survey {
    pub fn new(declared: Option<DataType>, options: &ReadOptions) -> Self {
        Self {
            filled: false,
            padded: None,
            booleans: Tally::default(),
            numbers: Spellings::new(options.decimal, DecimalMark::value_variants()),
            quantities: Tally::default(),
            addresses: Tally::default(),
            strings_of_numbers: Tally::default(),
            moments: Spellings::new(options.date_order, DateOrder::value_variants()),
            times: Tally::default(),
            short_year: None,
            too_fine: None,
            without_offset: None,
            shifted: None,
            shape: Shape::Unknown,
            has_scalar: false,
            declared,
            ranges: Default::default(),
            has_time: false,
            has_offset: false,
            scratch: String::new(),
        }
    }

    /// Takes in a value that is not NULL.
    pub fn observe(&mut self, cell: Cell<'_>, witness: &impl Fn() -> Witness) {
        self.filled |= !cell.text.is_empty();
        if cell.syntax == Syntax::Bare && cell.text.trim().len() < cell.text.len() {
            self.padded.get_or_insert_with(witness);
        }
        let Some(text) = cell.typed() else { return };
        match &self.declared {
            Some(declared) if declared.is_numeric() => self.observe_number(text, cell.syntax, witness),
            Some(DataType::Time64(_)) => self.observe_time(text, witness),
            Some(declared) if declared.is_temporal() => self.observe_moment(text, witness),
            Some(_) => {}
            None if cell.syntax == Syntax::Nested => self.shape.observe(text),
            None => self.observe_unknown(text, cell.syntax, witness),
        }
    }

    fn observe_unknown(&mut self, text: &str, syntax: Syntax, witness: &impl Fn() -> Witness) {
        self.has_scalar = true;
        // JSON has numbers and booleans of its own, so its strings are neither, but it has no other way to write NaN.
        let is_string = syntax == Syntax::String;
        if self.booleans.is_open() {
            let fits = text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false");
            self.booleans.count(fits && !is_string, witness);
        }
        if is_string && !is_not_finite(text.trim_start_matches('-')) {
            self.numbers.tally.count(false, witness);
        } else if self.numbers.tally.is_open() {
            self.observe_number(text, syntax, witness);
        }
        if self.strings_of_numbers.is_open() {
            let number = Number::parse(text, DecimalMark::Point, &mut self.scratch).filter(|_| is_string);
            self.strings_of_numbers.count(number.is_some_and(|number| !number.code), witness);
        }
        if self.addresses.is_open() {
            self.addresses.count(text.parse::<Ipv4Addr>().is_ok(), witness);
        }
        if self.quantities.is_open() {
            let fits = is_quantity(text, &mut self.scratch);
            self.quantities.count(fits, witness);
        }
        if self.moments.tally.is_open() {
            self.observe_moment(text, witness);
        }
        if self.times.is_open() {
            self.observe_time(text, witness);
        }
    }

    fn observe_time(&mut self, text: &str, witness: &impl Fn() -> Witness) {
        let time = parse_time(text);
        self.times.count(time.is_some(), witness);
        if time.is_some_and(is_too_fine) {
            self.too_fine.get_or_insert_with(witness);
        }
    }

    fn observe_number(&mut self, text: &str, syntax: Syntax, witness: &impl Fn() -> Witness) {
        // A text that both marks can read has two values exactly when it holds one of them.
        let marked = syntax != Syntax::Literal && text.bytes().any(|byte| byte == b'.' || byte == b',');
        if marked {
            return self.numbers.observe(witness, |mark| {
                self.ranges[mark as usize].include(Number::parse(text, mark, &mut self.scratch)?);
                Some(mark)
            });
        }
        let number = Number::parse(text, DecimalMark::Point, &mut self.scratch);
        if let Some(number) = number {
            // In JSON, `12e3` is never an identifier.
            let number = if syntax == Syntax::Literal { number.as_amount() } else { number };
            self.ranges.iter_mut().for_each(|range| range.include(number));
        }
        self.numbers.tally.count(number.is_some(), witness);
    }

    fn observe_moment(&mut self, text: &str, witness: &impl Fn() -> Witness) {
        let year_first = text.as_bytes().get(..4).is_some_and(|start| start.iter().all(u8::is_ascii_digit));
        let mut seen = None;
        self.moments.observe(witness, |order| {
            let moment = seen.filter(|_| year_first).or_else(|| Moment::parse(text, order))?;
            seen = Some(moment);
            Some(moment.at)
        });
        let Some(moment) = seen else { return };
        self.has_time |= moment.has_time;
        self.has_offset |= moment.offset.is_some();
        match moment.offset {
            None => _ = self.without_offset.get_or_insert_with(witness),
            Some(offset) if !offset.is_zero() => _ = self.shifted.get_or_insert_with(witness),
            Some(_) => {}
        }
        if moment.short_year {
            self.short_year.get_or_insert_with(witness);
        }
        if is_too_fine(moment.at) {
            self.too_fine.get_or_insert_with(witness);
        }
    }

    /// The type that keeps all of the column's numbers when they are read with `mark`, if one does.
    pub fn number_type(&self, mark: DecimalMark) -> Option<DataType> {
        self.ranges[mark as usize].data_type().filter(|_| !self.addresses.is_unanimous())
    }

    /// Whether a double would lose a digit of some number.
    pub fn is_past_double(&self, mark: DecimalMark) -> bool {
        self.ranges[mark as usize].past_double
    }

    /// Whether every number has the five digits with which a spreadsheet counts the days of recent decades.
    pub fn could_be_serial_dates(&self, mark: DecimalMark) -> bool {
        let range = &self.ranges[mark as usize];
        range.whole_digits == 5 && range.fewest_whole_digits == Some(5)
    }

    /// The type that keeps all of the column's dates.
    pub fn moment_type(&self) -> DataType {
        if self.has_time { timestamp(self.has_offset) } else { DataType::Date32 }
    }
}

fn is_too_fine(time: impl Timelike) -> bool {
    !time.nanosecond().is_multiple_of(1000)
}

/// Whether `text` is like `$12.50`, `15%` or `3 kg`.
fn is_quantity(text: &str, scratch: &mut String) -> bool {
    let is_sign = |c: char| "$€£¥₹%°".contains(c) || c.is_whitespace();
    let unit = text.rsplit_once(' ').filter(|(_, unit)| unit.len() <= 3 && unit.chars().all(char::is_alphabetic));
    let amount = unit.map_or(text, |(amount, _)| amount).trim_matches(is_sign);
    amount.len() < text.len()
        && DecimalMark::value_variants().iter().any(|&mark| Number::parse(amount, mark, scratch).is_some())
}

/// What a type must hold to keep some numbers.
#[derive(Debug, Default)]
struct NumberRange {
    whole_digits: usize,
    fewest_whole_digits: Option<usize>,
    scale: usize,
    has_finite: bool,
    has_fraction: bool,
    has_scientific: bool,
    has_code: bool,
    past_bigint: bool,
    past_double: bool,
}

impl NumberRange {
    fn include(&mut self, number: Number<'_>) {
        self.has_code |= number.code;
        self.has_fraction |= !number.integer;
        self.has_scientific |= number.scientific;
        self.has_finite |= !number.scientific || number.to_f64().is_some_and(f64::is_finite);
        if !number.scientific {
            let (whole_digits, scale) = number.digits();
            self.whole_digits = self.whole_digits.max(whole_digits);
            self.fewest_whole_digits = Some(self.fewest_whole_digits.map_or(whole_digits, |n| n.min(whole_digits)));
            self.scale = self.scale.max(scale);
            self.past_bigint |= whole_digits > 18 && number.scaled(0).is_none_or(|value| i64::try_from(value).is_err());
            self.past_double = self.past_double || !number.survives_as_double();
        }
    }

    fn data_type(&self) -> Option<DataType> {
        if self.has_code || !self.has_finite {
            None
        } else if !self.has_fraction {
            (!self.past_bigint).then_some(DataType::Int64)
        } else if !self.past_double {
            Some(DataType::Float64)
        } else {
            let fits = !self.has_scientific && self.whole_digits + self.scale <= DECIMAL128_MAX_PRECISION.into();
            fits.then_some(DataType::Decimal128(DECIMAL128_MAX_PRECISION, self.scale as i8))
        }
    }
}
