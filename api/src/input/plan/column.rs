//! Chooses the type of one column of the table, as the files are added one after another.

use arrow::datatypes::{DataType, Field, TimeUnit};
use ripple_engine::{
    Error, Result,
    internal::{common_type, duckdb_type_name},
};

use super::{
    growth::{ColumnValues, GrowthError},
    memory::ColumnMemory,
};
use crate::input::{
    cast::cuts_nanoseconds,
    columns::name_key,
    file::InputFile,
    notices::Notices,
    options::ReadOptions,
    text::{number::CURRENCY_SIGNS, ranges::NumberRange, tally::Example},
    types::UUID,
};

/// A column of the table, with what the files so far have shown about it.
pub struct PlannedColumn {
    pub name: String,
    /// Its name in the form in which names are compared.
    pub key: String,
    /// `DataType::Null` while it has no values.
    pub data_type: DataType,
    pub memory: ColumnMemory,
    /// Whether the table has it.
    pub is_stored: bool,
    /// Whether it is text in the table, or would be by some file alone.
    pub may_be_text: bool,
    /// Whether this load's options name its type.
    is_given: bool,
    /// Whether the table, a flag or a typed file gave it a type. It can then still grow, but cannot become text.
    is_type_final: bool,
    /// Whether the table holds it as text only because earlier files had nothing but `""`, `NA` and the like.
    has_stored_blanks: bool,
    /// The last file of this load that had values for it.
    filled_by: Option<InputFile>,
    /// The numbers in this load's text files.
    numbers: NumberRange,
    /// The first value such as `-` or `#REF!`.
    placeholder: Option<Example>,
    /// The first reason to refuse the files. It does not count if the column turns out to be text.
    deferred_error: Option<Error>,
    /// What to tell the user if the column turns out to be text: about spaces around values, and about why it is text.
    remarks: [Option<String>; 2],
}

impl PlannedColumn {
    /// A column that the table does not have yet.
    pub fn new(name: &str, options: &ReadOptions) -> Self {
        let key = name_key(name);
        let given = options.declared_types().filter(|(column, _)| name_key(column) == key).last();
        let data_type = given.map_or(DataType::Null, |(_, data_type)| data_type.clone());
        Self {
            name: name.to_owned(),
            key,
            may_be_text: data_type.is_string(),
            data_type,
            memory: ColumnMemory { fixed: given.is_some(), ..ColumnMemory::default() },
            is_stored: false,
            is_given: given.is_some(),
            is_type_final: given.is_some(),
            has_stored_blanks: false,
            filled_by: None,
            numbers: NumberRange::default(),
            placeholder: None,
            deferred_error: None,
            remarks: [None, None],
        }
    }

    /// A column that the table has. `memory` is `None` if this reader did not write it.
    pub fn stored(field: &Field, memory: Option<ColumnMemory>, options: &ReadOptions) -> Self {
        let mut column = Self { is_stored: true, ..Self::new(field.name(), options) };
        let has_unknown_spellings = field.data_type().is_numeric();
        let memory = memory.unwrap_or(ColumnMemory { has_unknown_spellings, ..ColumnMemory::default() });
        if column.is_given {
            column.memory = ColumnMemory { fixed: true, only_blanks: false, ..memory };
        } else if memory.only_blanks && field.data_type().is_string() {
            column.memory = memory;
            column.has_stored_blanks = true;
        } else {
            column.memory = ColumnMemory { only_blanks: false, ..memory };
            column.data_type = field.data_type().clone();
            column.is_type_final = column.data_type != DataType::Null;
            column.may_be_text = column.data_type.is_string();
        }
        column
    }

    /// Keeps `error` until [`Self::finish`], unless there is an earlier one.
    pub fn defer_error(&mut self, error: Error) {
        self.deferred_error.get_or_insert(error);
    }

    /// Whether text files may not change its type. The first release did not record which types the user gave. But it
    /// never chose a narrow number type by itself, so such a type counts as given.
    fn is_fixed_for_text(&self) -> bool {
        let is_inferable =
            matches!(self.data_type, DataType::Int64 | DataType::Float64 | DataType::Decimal128(38, 1..));
        self.memory.fixed || (self.memory.has_unknown_spellings && !is_inferable)
    }

    /// Adds the column of a Parquet or Arrow file, whose type there is `own`.
    pub fn add_typed(&mut self, file: &InputFile, own: &DataType, is_empty: bool) -> Result<()> {
        let name = &self.name;
        let old = &self.data_type;
        if !self.memory.fixed {
            // A UUID is stored as the column stores the others.
            let takes_uuid = *own == UUID && (old.is_string() || *old == DataType::Binary);
            self.data_type = match (common_type(old, own), &self.filled_by) {
                (Some(common), _) => common,
                _ if takes_uuid || (is_empty && *old != DataType::Null) || (*old == UUID && own.is_string()) => {
                    old.clone()
                }
                // The table refuses this type, unless the column has had no values.
                (None, None) => own.clone(),
                (None, Some(other)) => {
                    let here = duckdb_type_name(own);
                    let there = duckdb_type_name(old);
                    return Err(file.error(format!(
                        "column `{name}` is {here} here, but {there} in {other}; choose one with --types {name}=TYPE"
                    )));
                }
            };
        }
        if cuts_nanoseconds(own, &self.data_type) && !self.is_given {
            return Err(file.error(self.too_fine("times")));
        }
        self.is_type_final |= self.data_type != DataType::Null;
        if !is_empty {
            self.filled_by = Some(file.clone());
        }
        Ok(())
    }

    /// Adds the column of a text file, and grows the type to hold its `values`.
    pub fn add_text(&mut self, file: &InputFile, values: ColumnValues<'_>, options: &ReadOptions) -> Result<()> {
        let survey = values.survey;
        self.placeholder = self.placeholder.take().or(survey.placeholder.clone());
        self.memory.only_blanks |= survey.has_empty || !survey.is_empty();
        self.remarks[0] = self.remarks[0].take().or(survey.padded.as_ref().map(|value| {
            let place = value.place();
            let name = &self.name;
            format!("{place}: the spaces around {value} in column `{name}` are kept; pass --trim to remove them")
        }));
        if survey.first.is_none() || self.data_type.is_string() {
            return Ok(());
        }
        self.filled_by = Some(file.clone());
        let old = self.data_type.clone();
        self.numbers.merge(survey.numbers_with(values.mark));
        if !self.is_fixed_for_text() {
            self.data_type = match values.grow(&old, self.memory.wide_integers) {
                Ok(grown) => grown,
                Err(GrowthError::Digits(_)) if !self.is_type_final => {
                    self.numbers.data_type().unwrap_or(DataType::Utf8)
                }
                Err(_) if !self.is_type_final => DataType::Utf8,
                Err(GrowthError::OtherKind) => old.clone(),
                Err(GrowthError::Code(value)) => return Err(self.would_lose(&value, "its spelling", "VARCHAR")),
                Err(GrowthError::Digits(value)) => return Err(self.would_lose(&value, "digits", "DECIMAL(38,SCALE)")),
            };
        }
        self.memory.wide_integers |= self.data_type.is_integer() && self.numbers.is_wide();
        if self.data_type.is_string() {
            self.check_amounts(values)?;
            self.remarks[1] = self.why_text(values);
        } else if let Some(error) = self.check_numbers(&old, values).or_else(|| self.check_times(&old, values, options))
        {
            self.defer_error(error);
        }
        Ok(())
    }

    /// The error for a `value` that would lose `what` in the column's type.
    fn would_lose(&mut self, value: &Example, what: &str, better_type: &str) -> Error {
        let name = &self.name;
        let data_type = duckdb_type_name(&self.data_type);
        self.deferred_error.take().unwrap_or_else(|| {
            value.place().error(format!(
                "{value} would lose {what} in column `{name}`, which is {data_type}; pass --types '{name}={better_type}' \
                 --replace-schema to keep it, or --types '{name}={data_type}' to accept that"
            ))
        })
    }

    /// The message for times with nanoseconds in a column of microseconds.
    fn too_fine(&self, what: impl std::fmt::Display) -> String {
        let name = &self.name;
        let data_type = duckdb_type_name(&self.data_type);
        format!(
            "column `{name}` is {data_type}, but has {what} finer than a microsecond; pass --types '{name}={data_type}' \
             to cut them"
        )
    }

    /// Refuses to store sums of money as text, unless the user or the file's format says that they are text.
    fn check_amounts(&self, values: ColumnValues<'_>) -> Result<()> {
        let survey = values.survey;
        let name = &self.name;
        let are_amounts = |first: &&Example| survey.quantities.all_fit() && first.value().contains(CURRENCY_SIGNS);
        match survey.first.as_ref().filter(are_amounts).filter(|_| !survey.has_strings) {
Some(first) => Err(first.place().error(format!(
"the numbers in column `{name}` have a currency sign, as in {first}; pass --strip-units '{name}' to read \
                 them as numbers, or --types '{name}=VARCHAR' to keep them as text"
))),
None => Ok(()),
}
    }

    /// Returns an error if the numbers may be a spreadsheet's serial dates.
    fn check_numbers(&self, old: &DataType, values: ColumnValues<'_>) -> Option<Error> {
        let name = &self.name;
        let first = values.survey.first.as_ref()?;
        let may_be_dates = match old {
            DataType::Null => names_a_date(name),
            old => matches!(old, DataType::Date32 | DataType::Timestamp(..)) && !self.memory.fixed,
        };
        (may_be_dates && values.may_be_serial_dates()).then(|| {
            first.place().error(format!(
                "{first} in column `{name}` may be a spreadsheet's serial number for a date; pass --types {name}=DATE or \
                 {name}=TIMESTAMP if it is, or --types {name}=DOUBLE or {name}=BIGINT"
            ))
        })
    }

    /// Returns an error if dates or times are ambiguous, or would lose precision.
    fn check_times(&mut self, old: &DataType, values: ColumnValues<'_>, options: &ReadOptions) -> Option<Error> {
        let name = &self.name;
        let too_fine = match &self.data_type {
            DataType::Time64(_) => values.survey.too_fine_time.as_ref(),
            DataType::Timestamp(TimeUnit::Microsecond, _) => values.dates()?.too_fine.as_ref(),
            DataType::Timestamp(..) | DataType::Date32 => None,
            _ => return None,
        };
        if let Some(value) = too_fine.filter(|_| !self.is_given) {
            return Some(value.place().error(self.too_fine(format_args!("times such as {value} that are"))));
        }
        let dates = values.dates()?;
        if let Some(value) = values.survey.moments.counterexample(values.order) {
            return Some(value.place().error(format!(
                "{value} in column `{name}` is not in the order that --date-order names; mend it, or leave that flag out"
            )));
        }
        if let Some(value) = dates.unclear_year.as_ref().filter(|_| options.century_start.is_none()) {
            return Some(value.place().error(format!(
                "the year of {value} in column `{name}` may be in this century or the last; pass --century-start with \
                 the earliest year that two digits may mean, such as 1930 or 2000"
            )));
        }
        let was_without_offset = matches!(old, DataType::Date32 | DataType::Timestamp(_, None));
        let is_zoned = matches!(self.data_type, DataType::Timestamp(_, Some(_)));
        self.memory.local_times |= dates.shifted.is_some();
        self.memory.times_without_offset |= is_zoned && (was_without_offset || dates.without_offset.is_some());
        let is_mixed = self.memory.local_times && (self.memory.times_without_offset || !is_zoned);
        let value =
            dates.shifted.as_ref().or(dates.without_offset.as_ref()).filter(|_| is_mixed && !self.memory.fixed)?;
        Some(value.place().error(format!(
            "column `{name}` has times with an offset and times with none, as at {value}; pass --types \
             '{name}={}' to take those with none as UTC",
            duckdb_type_name(&self.data_type)
        )))
    }

    /// Explains why a column that looks like numbers or dates is text.
    fn why_text(&self, values: ColumnValues<'_>) -> Option<String> {
        let name = &self.name;
        let survey = values.survey;
        let outlier = survey.majority_kind().and_then(|(kind, tally)| Some((kind, tally.outlier()?)));
        let misspelled =
            survey.numbers.counterexample(values.mark).filter(|_| !survey.is_text()).map(|value| ("numbers", value));
        if let Some((kind, value)) = outlier.or(misspelled) {
            Some(format!(
                "{}: column `{name}` holds mostly {kind}, but is read as text because of {value}; pass --null if that \
                 means no value, or --types {name}=VARCHAR",
                value.place()
            ))
        } else if survey.quantities.all_fit() {
            Some(format!("column `{name}` is read as text, because its numbers carry a unit; --strip-units removes it"))
        } else {
            values.numbers().filter(|numbers| survey.has_strings && numbers.code.is_none()).map(|_| {
                format!(
                    "column `{name}` has numbers in strings, so it is read as text; --types {name}=DOUBLE converts them"
                )
            })
        }
    }

    /// Fixes the type after the last file, and reports the deferred error if it still applies.
    pub fn finish(&mut self, notices: &Notices) -> Result<()> {
        let name = &self.name;
        self.memory.only_blanks &= self.data_type == DataType::Null;
        if self.memory.only_blanks {
            self.data_type = DataType::Utf8;
        }
        if self.data_type.is_string() {
            self.remarks.iter_mut().filter_map(Option::take).for_each(|remark| notices.add(remark));
            return Ok(());
        }
        if let Some(error) = self.deferred_error.take() {
            return Err(error);
        }
        let data_type = duckdb_type_name(&self.data_type);
        if let Some(value) = self.placeholder.as_ref().filter(|_| !self.is_type_final) {
            return Err(value.place().error(format!(
                "column `{name}` would be {data_type} but for {value}; pass --null '{}' if that means no value, or \
                 --types {name}=VARCHAR",
                value.value().trim()
            )));
        }
        match self.filled_by.as_ref().filter(|_| self.has_stored_blanks) {
            Some(file) => Err(file.error(format!(
                "column `{name}` is {data_type} here, but the table holds it as text, because earlier files had only \
                 \"\", NA or the like; load them all again with --replace-schema, or pass --types {name}=VARCHAR"
            ))),
            None => Ok(()),
        }
    }
}

/// Whether a column of this name probably holds dates.
fn names_a_date(name: &str) -> bool {
    let name = name.to_lowercase();
    let words: Vec<_> = name.split(|c: char| !c.is_alphabetic()).collect();
    let is_date = |word: &&str| {
        (word.ends_with("date") && !["update", "candidate"].contains(word))
            || word.ends_with("datum")
            || ["timestamp", "datetime", "birthday", "dob", "fecha"].contains(word)
    };
    // `created_at` and `order day`, but not `sales_per_day`.
    let ends_like_date = words.last().is_some_and(|word| ["day", "at", "on"].contains(word)) && !words.contains(&"per");
    ends_like_date || words.iter().any(is_date)
}
