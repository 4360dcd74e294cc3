//! From the surveys of a file's columns to the way that each is read.

use arrow::datatypes::DataType;
use ripple_engine::{Error, Result};

use super::{
    spelling::{Doubt, Tally},
    survey::Survey,
};
use crate::input::{
    file::Place,
    options::{DateOrder, DecimalMark},
    types::TIME,
};

/// How to read one column.
#[derive(Debug, Clone)]
pub struct Reading {
    pub name: String,
    pub data_type: DataType,
    pub mark: DecimalMark,
    pub order: DateOrder,
}

/// What the columns show together, which can settle what one of them leaves open.
pub struct Evidence {
    marks: Vec<DecimalMark>,
    orders: Vec<DateOrder>,
    /// Semicolons separate the fields where commas are decimal marks, so there `1.234` may be a thousand and more.
    semicolons: bool,
}

impl Evidence {
    pub fn gather<'a>(surveys: impl Iterator<Item = &'a Survey> + Clone, semicolons: bool) -> Self {
        let marks = surveys.clone().filter_map(|survey| {
            survey.numbers.proven().filter(|&mark| survey.declared.is_some() || survey.number_type(mark).is_some())
        });
        let orders = surveys.filter_map(|survey| survey.moments.proven());
        Self { marks: marks.collect(), orders: orders.collect(), semicolons }
    }

    /// How to read the column `name`, or why that cannot be told.
    pub fn decide(&self, name: &str, survey: &Survey, warnings: &mut Vec<String>) -> Result<Reading> {
        let mut reading = Reading {
            name: name.to_owned(),
            data_type: DataType::Utf8,
            mark: DecimalMark::Point,
            order: DateOrder::Ymd,
        };
        let declared = survey.declared.as_ref();
        let could_be_number = [DecimalMark::Point, DecimalMark::Comma].iter().any(|&m| survey.number_type(m).is_some());
        if declared.map_or(survey.numbers.tally.is_unanimous() && could_be_number, DataType::is_numeric) {
            reading.mark = self.mark(name, survey)?;
        }
        if declared.map_or(survey.moments.tally.is_unanimous(), DataType::is_temporal) {
            reading.order = self.order(name, survey)?;
        }
        reading.data_type = declared.cloned().or_else(|| infer(survey, reading.mark)).unwrap_or(DataType::Utf8);
        warnings.extend(caveats(&reading, survey));
        Ok(reading)
    }

    fn mark(&self, name: &str, survey: &Survey) -> Result<DecimalMark> {
        let mark = match survey.numbers.settle(&self.marks) {
            Err(Doubt::Ambiguous(value)) if !self.semicolons && !value.value().contains(',') => DecimalMark::Point,
            settled => settled.map_err(|doubt| {
                let question = "have a decimal mark or a thousands separator";
                refusal(name, &doubt, question, "--decimal point or --decimal comma")
            })?,
        };
        let at_odds =
            survey.declared.is_none() && mark == DecimalMark::Comma && self.marks.contains(&DecimalMark::Point);
        match survey.numbers.proof().filter(|_| at_odds) {
            Some(value) => Err(value.place.error(format!(
                "{value} in column `{name}` seems to have a decimal comma, but other columns have decimal points; \
                 pass --types {name}=DOUBLE if it is a number, or --types {name}=VARCHAR"
            ))),
            None => Ok(mark),
        }
    }

    fn order(&self, name: &str, survey: &Survey) -> Result<DateOrder> {
        let question = "have the day or the month first";
        let settled = survey.moments.settle(&self.orders);
        settled.map_err(|doubt| refusal(name, &doubt, question, "--date-order dmy, mdy or ymd"))
    }
}

fn refusal(name: &str, doubt: &Doubt<'_>, question: &str, flags: &str) -> Error {
    match doubt {
        Doubt::Ambiguous(value) => value.place.error(format!(
            "{value} in column `{name}` may {question}, and nothing else in the file settles it; \
             pass {flags}, or --types {name}=VARCHAR"
        )),
        Doubt::Mixed(one, other) => one.place.error(format!(
            "{one} in column `{name}` is spelled one way and {other} ({}) another; \
             mend the file, or pass --types {name}=VARCHAR",
            other.place
        )),
    }
}

/// The type, other than text, that fits every value.
fn infer(survey: &Survey, mark: DecimalMark) -> Option<DataType> {
    if !survey.shape.is_unknown() {
        survey.shape.data_type().filter(|_| !survey.has_scalar)
    } else if survey.booleans.is_unanimous() {
        Some(DataType::Boolean)
    } else if survey.numbers.tally.is_unanimous() {
        survey.number_type(mark)
    } else if survey.moments.tally.is_unanimous() {
        Some(survey.moment_type())
    } else {
        survey.times.is_unanimous().then_some(TIME)
    }
}

fn kinds(survey: &Survey) -> [(&'static str, &Tally); 4] {
    let Survey { numbers, moments, booleans, times, .. } = survey;
    [("numbers", &numbers.tally), ("dates", &moments.tally), ("booleans", booleans), ("times", times)]
}

/// What the user may not expect of a reading.
fn caveats(reading: &Reading, survey: &Survey) -> Vec<String> {
    let name = &reading.name;
    let mut caveats = Vec::new();
    if reading.data_type.is_temporal() {
        caveats.extend(survey.short_year.iter().map(|value| {
            format!("{}: two-digit years, as in {value} in column `{name}`, are read as 1969 to 2068", value.place)
        }));
        caveats.extend(
            survey.too_fine.iter().map(|value| {
                format!("{}: times such as {value} in column `{name}` are cut to microseconds", value.place)
            }),
        );
        caveats.extend(offset_caveat(reading, survey));
    }
    if reading.data_type.is_floating() && survey.is_past_double(reading.mark) {
        caveats.push(format!(
            "column `{name}` has numbers with more digits than a float keeps, so they are rounded; a DECIMAL keeps them"
        ));
    }
    if survey.declared.is_none()
        && reading.data_type.is_numeric()
        && survey.could_be_serial_dates(reading.mark)
        && names_a_date(name)
    {
        caveats.push(format!(
            "column `{name}` is read as numbers; if they are a spreadsheet's serial numbers for dates, format them as dates there"
        ));
    }
    if reading.data_type != DataType::Utf8 {
        return caveats;
    }
    caveats.extend(survey.padded.iter().map(|value| {
        format!("{}: the spaces around {value} in column `{name}` are kept; pass --trim to remove them", value.place)
    }));
    let spoiled = kinds(survey).into_iter().find_map(|(kind, tally)| Some((kind, tally.spoiler()?)));
    if let Some((kind, value)) = spoiled {
        caveats.push(format!(
            "{}: column `{name}` holds mostly {kind}, but is read as text because of {value}; \
             pass --null if that means no value, or --types {name}=VARCHAR",
            value.place
        ));
    } else if survey.quantities.is_unanimous() {
        caveats.push(format!("column `{name}` is read as text, because its numbers carry a unit or a currency sign"));
    } else if survey.strings_of_numbers.is_unanimous() {
        caveats.push(format!(
            "column `{name}` has numbers in strings, so it is read as text; --types {name}=DOUBLE converts them"
        ));
    } else if !survey.filled && survey.declared.is_none() {
        caveats.push(format!("column `{name}` has no values, so it is read as text; --types gives it another type"));
    }
    caveats
}

/// Where local times meet values or a type that have no offset, and so are taken to be in UTC.
fn offset_caveat(reading: &Reading, survey: &Survey) -> Option<String> {
    let (name, shifted) = (&reading.name, survey.shifted.as_ref()?);
    if let DataType::Timestamp(_, Some(_)) = reading.data_type {
        let value = survey.without_offset.as_ref()?;
        return Some(format!(
            "{}: {value} in column `{name}` has no offset, unlike {shifted}, and is read as UTC",
            value.place
        ));
    }
    Some(format!("{}: column `{name}` keeps no offset, so times such as {shifted} are moved to UTC", shifted.place))
}

fn names_a_date(name: &str) -> bool {
    let name = name.to_lowercase();
    let mut words = name.split(|c: char| !c.is_alphabetic());
    words.any(|word| {
        word.ends_with("date") || ["day", "at", "on", "time", "timestamp", "datetime", "datum"].contains(&word)
    })
}

/// Refuses a first row that alone keeps several columns from having a type: it holds units, or more of the header.
pub fn check_first_row<'a>(surveys: impl Iterator<Item = &'a Survey>, first_row: &Place) -> Result<()> {
    let spoiled = surveys.filter(|survey| {
        kinds(survey).iter().any(|(_, tally)| tally.sole_spoiler().is_some_and(|value| value.place == *first_row))
    });
    if spoiled.count() < 2 {
        return Ok(());
    }
    Err(first_row.error(
        "this row has text where the others have numbers or dates, like a row of units or a second header; \
         pass --skip-after-header 1 to leave it out, --skip to move the header down, or --skip-after-header 0 to keep it",
    ))
}
