//! Plans a read: from what each file holds, it chooses the table's columns and how each file's values are converted.
//!
//! The files are added one by one, starting from the table and what it remembers. A later load goes on from where this
//! one ends, so files give the same table day by day as all at once, or else an error.

mod belonging;
mod column;
mod growth;
mod history;
mod memory;
mod spelling;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use ripple_engine::{Error, ErrorKind, Result, internal::did_you_mean};

use self::{belonging::check_belonging, column::PlannedColumn, growth::ColumnValues, spelling::SpellingChooser};
pub use self::{
    history::FileKind,
    memory::{TableMemory, TargetTable},
};
use super::{
    columns::{column_name, name_key},
    file::{InputFile, Place},
    notices::Notices,
    options::{DateOrder, DecimalMark, ReadOptions},
    text::{convert::Conversion, moment::CENTURY_START, survey::ColumnSurvey, tally::Example},
    types::UUID,
};
use crate::limits;

/// What one file holds.
#[derive(Clone)]
pub struct FileColumns {
    pub file: InputFile,
    pub file_kind: FileKind,
    /// Whether `""` is its only way to write NULL.
    pub quotes_everything: bool,
    pub first_row: Option<Place>,
    pub columns: Vec<FileColumn>,
}

/// One column of one file.
#[derive(Clone)]
pub struct FileColumn {
    /// Its name in the file, which may be empty.
    pub header: String,
    pub content: ColumnContent,
}

/// What is known of a column's values.
#[derive(Clone)]
pub enum ColumnContent {
    /// Values of a text file, which have no type yet.
    Text(Box<ColumnSurvey>),
    /// One value for the whole file, from the name of a folder such as `day=2026-01-31`.
    Folder(Box<ColumnSurvey>),
    /// Values of a Parquet or Arrow file.
    Typed { data_type: DataType, is_empty: bool },
}

impl FileColumn {
    /// A column of a text file.
    pub fn text(header: &str, survey: ColumnSurvey) -> Self {
        Self { header: header.to_owned(), content: ColumnContent::Text(survey.into()) }
    }

    /// The survey of its values, unless they have a type already.
    pub fn survey(&self) -> Option<&ColumnSurvey> {
        match &self.content {
            ColumnContent::Text(survey) | ColumnContent::Folder(survey) => Some(survey),
            ColumnContent::Typed { .. } => None,
        }
    }

    /// Takes in the survey of later rows.
    pub fn merge(&mut self, later: ColumnSurvey) {
        if let ColumnContent::Text(survey) = &mut self.content {
            survey.merge(later);
        }
    }
}

/// Which column of the table one column of one file goes to, and how it is converted.
#[derive(Debug, PartialEq)]
pub struct ColumnMapping {
    /// Its position in [`ReadPlan::schema`].
    pub position: usize,
    pub conversion: Conversion,
    /// Whether a typed file's values may need parsing or formatting, because the table's type was not chosen to hold
    /// them exactly.
    pub is_converted: bool,
}

/// The columns of the rows, and how to read each file into them.
pub struct ReadPlan {
    pub schema: SchemaRef,
    /// For each column of each file. `None` for one that is left out.
    pub mappings: Vec<Vec<Option<ColumnMapping>>>,
    /// What the table should remember once it has the rows.
    pub memory: TableMemory,
}

impl ReadPlan {
    /// Plans the read of `files` into `target`, or fails on what is ambiguous.
    pub fn new(files: &[FileColumns], options: &ReadOptions, target: &TargetTable, notices: &Notices) -> Result<Self> {
        let mut memory = target.memory.clone();
        if target.schema.is_none() {
            memory.decimal_marks.forget_assumptions();
            memory.date_orders.forget_assumptions();
        }
        let ignores_schema = target.only_for_text && files.iter().all(|file| file.file_kind == FileKind::Typed);
        let stored = target.schema.iter().filter(|_| !ignores_schema).flat_map(|schema| schema.fields());
        let remembered = |field: &Field| memory.columns.get(&name_key(field.name())).copied();
        let mut columns: Vec<_> =
            stored.map(|field| PlannedColumn::stored(field, remembered(field), options)).collect();
        let positions = match_names(files, &mut columns, options)?;
        check_belonging(files, &positions, &columns, target)?;

        let mut marks = SpellingChooser::gather(memory.decimal_marks, files, &positions, &columns, options)?;
        let mut orders = SpellingChooser::gather(memory.date_orders, files, &positions, &columns, options)?;
        let mut mappings = Vec::new();
        for (number, (file, positions)) in files.iter().zip(&positions).enumerate() {
            check_first_row(file, positions, &columns, options)?;
            let mut of_file = Vec::new();
            for (index, &position) in positions.iter().enumerate() {
                let take = |position: usize| {
                    let column = &mut columns[position];
                    let conversion =
                        add_file_column(column, file, (number, index), (&mut marks, &mut orders), options)?;
                    Ok::<_, Error>(ColumnMapping { position, conversion, is_converted: false })
                };
                of_file.push(position.map(take).transpose()?);
            }
            mappings.push(of_file);
        }
        columns.iter_mut().try_for_each(|column| column.finish(notices))?;

        let order = output_order(files, &positions, &columns, options, notices)?;
        let mut output_positions = vec![0; columns.len()];
        order.iter().enumerate().for_each(|(output, &position)| output_positions[position] = output);
        for mapping in mappings.iter_mut().flatten().flatten() {
            let column = &columns[mapping.position];
            mapping.position = output_positions[mapping.position];
            mapping.is_converted = column.memory.fixed || column.data_type.is_string() || column.data_type == UUID;
            if mapping.conversion.data_type != DataType::Null {
                mapping.conversion.data_type = column.data_type.clone();
            }
        }
        let fields = order.iter().map(|&position| &columns[position]);
        let fields: Vec<_> = fields.map(|column| Field::new(&column.name, column.data_type.clone(), true)).collect();

        let remembered = columns.iter().map(|column| (column.key.clone(), column.memory)).collect();
        let mut memory = TableMemory { columns: remembered, decimal_marks: marks.history, date_orders: orders.history };
        memory.decimal_marks.retain(|key| memory.columns.contains_key(key));
        memory.date_orders.retain(|key| memory.columns.contains_key(key));
        Ok(Self { schema: Arc::new(Schema::new(fields)), mappings, memory })
    }
}

/// The place in `columns` of each column of each file. New names are added.
fn match_names(
    files: &[FileColumns],
    columns: &mut Vec<PlannedColumn>,
    options: &ReadOptions,
) -> Result<Vec<Vec<Option<usize>>>> {
    let mut by_key: HashMap<_, _> = columns.iter().enumerate().map(|(at, column)| (column.key.clone(), at)).collect();
    let mut all_positions = Vec::new();
    for file in files {
        let names: Vec<_> = file.columns.iter().enumerate().map(|(at, own)| column_name(&own.header, at)).collect();
        let mut keys = HashSet::new();
        if let Some(name) = names.iter().find(|name| !keys.insert(name_key(name))) {
            return Err(file.file.error(format!("two columns are named `{name}`; rename one")));
        }
        let mut positions = Vec::new();
        for (own, name) in file.columns.iter().zip(&names) {
            // A header may have spaces for a column's underscores.
            let key = name_key(name);
            let underscored = Some(key.replace(' ', "_")).filter(|other| !keys.contains(other));
            let known = by_key.get(&key).or_else(|| by_key.get(&underscored?)).copied();
            // A column with neither a name nor values is left out. Spreadsheets save such columns.
            if known.is_none() && own.header.is_empty() && own.survey().is_some_and(ColumnSurvey::is_empty) {
                positions.push(None);
                continue;
            }
            let position = known.unwrap_or_else(|| {
                by_key.insert(key, columns.len());
                columns.push(PlannedColumn::new(name, options));
                columns.len() - 1
            });
            let column = &mut columns[position];
            column.may_be_text |= column.data_type == DataType::Null && own.survey().is_some_and(ColumnSurvey::is_text);
            positions.push(Some(position));
        }
        limits::check_columns(columns.len(), &file.file)?;
        all_positions.push(positions);
    }
    Ok(all_positions)
}

/// Adds one column of `file` to `column`, and returns how to convert it. `at` is the position of the file and of the
/// column in it.
///
/// The conversion has the type Null if the column is NULL throughout this file. Otherwise it gets its type after the
/// last file.
fn add_file_column(
    column: &mut PlannedColumn,
    file: &FileColumns,
    at: (usize, usize),
    (marks, orders): (&mut SpellingChooser<DecimalMark>, &mut SpellingChooser<DateOrder>),
    options: &ReadOptions,
) -> Result<Conversion> {
    let mut conversion = Conversion {
        name: column.name.clone(),
        data_type: DataType::Utf8,
        mark: DecimalMark::Point,
        order: DateOrder::Ymd,
        century_start: options.century_start.map_or(CENTURY_START, i32::from),
        has_serial_dates: false,
    };
    let content = &file.columns[at.1].content;
    let survey = match content {
        ColumnContent::Typed { data_type, is_empty } => {
            return column.add_typed(&file.file, data_type, *is_empty).map(|()| conversion);
        }
        ColumnContent::Text(survey) | ColumnContent::Folder(survey) => survey,
    };
    if file.quotes_everything && survey.is_empty() && column.data_type == DataType::Null {
        return Ok(Conversion { data_type: DataType::Null, ..conversion });
    }
    match marks.choose(at, file.file_kind, survey, column) {
        Ok(mark) => conversion.mark = mark,
        Err(error) => column.defer_error(error),
    }
    match orders.choose(at, file.file_kind, survey, column) {
        Ok(order) => conversion.order = order,
        Err(error) => column.defer_error(error),
    }
    if column.data_type == DataType::Null && options.decimal.is_none() {
        check_lone_comma(column, survey, marks.shown_in(at.0));
    }
    let is_calendar = ["month", "day", "week", "hour", "minute"].contains(&column.key.as_str());
    let is_zero_padded = is_calendar && matches!(content, ColumnContent::Folder(_));
    let values = ColumnValues { survey, mark: conversion.mark, order: conversion.order, is_zero_padded };
    conversion.has_serial_dates = column.memory.fixed && column.data_type.is_temporal() && values.may_be_serial_dates();
    column.add_text(&file.file, values, options)?;
    Ok(conversion)
}

/// Refuses a new column with values such as `1,2` in a file whose other columns have decimal points. They may be lists.
fn check_lone_comma(column: &mut PlannedColumn, survey: &ColumnSurvey, shown: &[Option<DecimalMark>]) {
    let proof = survey.numbers.counterexample(DecimalMark::Point).filter(|_| survey.numbers.proven().is_some());
    if let Some(value) = proof.filter(|_| shown.contains(&Some(DecimalMark::Point))) {
        let name = &column.name;
        column.defer_error(value.place().error(format!(
            "{value} in column `{name}` seems to have a decimal comma, but other columns have decimal points; pass \
             --types {name}=DOUBLE if it is a number, or --types {name}=VARCHAR"
        )));
    }
}

/// Refuses a first row that has text where all other rows have numbers or dates. It probably holds units, or a second
/// header.
fn check_first_row(
    file: &FileColumns,
    positions: &[Option<usize>],
    columns: &[PlannedColumn],
    options: &ReadOptions,
) -> Result<()> {
    let is_checked = file.file_kind != FileKind::Json && options.skip_after_header.is_none();
    let Some(first_row) = file.first_row.as_ref().filter(|_| is_checked) else { return Ok(()) };
    let is_in_row = |value: Option<&Example>| value.is_some_and(|value| value.place() == first_row);
    let mut filled = 0;
    let mut outliers = 0;
    for (own, position) in file.columns.iter().zip(positions) {
        let (ColumnContent::Text(survey), Some(position)) = (&own.content, position) else { continue };
        let is_sign =
            is_in_row(survey.placeholder.as_ref().filter(|value| value.value().contains(['$', '€', '£', '%'])));
        let is_outlier = is_in_row(survey.majority_kind().and_then(|(_, tally)| tally.sole_outlier()));
        filled += usize::from(is_sign || is_in_row(survey.first.as_ref()));
        outliers += usize::from((is_sign || is_outlier) && !columns[*position].data_type.is_string());
    }
    if outliers < 2 && !(outliers == 1 && filled == 1 && file.columns.len() > 1) {
        return Ok(());
    }
    Err(first_row.error(
        "this row has text where the others have numbers or dates, like a row of units or a second header; pass \
         --skip-after-header 1 to leave it out, --skip to move the header down, or --skip-after-header 0 to keep it",
    ))
}

/// The places in `columns` of those that the rows have, in the order in which the files have them.
fn output_order(
    files: &[FileColumns],
    positions: &[Vec<Option<usize>>],
    columns: &[PlannedColumn],
    options: &ReadOptions,
    notices: &Notices,
) -> Result<Vec<usize>> {
    let mut seen = HashSet::new();
    let mut order: Vec<_> = positions.iter().flatten().flatten().copied().filter(|&at| seen.insert(at)).collect();
    // JSON leaves out the keys that have no values. A file with none of the table's keys is more likely the wrong file.
    let is_for_table = order.is_empty() || order.iter().any(|&at| columns[at].is_stored);
    if is_for_table && files.iter().all(|file| file.file_kind == FileKind::Json) {
        order.extend((0..columns.len()).filter(|at| !seen.contains(at)));
    }
    if order.is_empty() {
        return Err(Error::new(ErrorKind::Input, "the input has no columns, so it makes no table"));
    }
    let is_unknown = |name: &str| columns.iter().all(|column| column.key != name_key(name));
    if let Some((name, _)) = options.declared_types().find(|(name, _)| is_unknown(name)) {
        let nearest = did_you_mean(name, columns.iter().map(|column| column.name.as_str()));
        return Err(Error::new(ErrorKind::Input, format!("--types names `{name}`, which is not a column{nearest}")));
    }
    let mut lacking: HashSet<usize> = HashSet::new();
    for (file, positions) in files.iter().zip(positions).filter(|(file, _)| file.file_kind != FileKind::Json) {
        let present: HashSet<_> = positions.iter().flatten().collect();
        for &at in order.iter().filter(|&at| !present.contains(at) && lacking.insert(*at)) {
            let name = &columns[at].name;
            notices.add(format!("{}: there is no column `{name}`, so it is NULL in the rows of such files", file.file));
        }
    }
    Ok(order)
}
