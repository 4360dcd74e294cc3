//! From what each file holds to the table's columns, and to the way that each file's values are read.
//!
//! The files are taken in one by one, starting from the table and what it remembers. A later load goes on from where this
//! one ends, so files give the same table day by day as all at once, or else an error.

mod column;
mod growth;
mod habits;
mod memory;
mod spelling;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use ripple_engine::{Error, ErrorKind, Result, internal::did_you_mean};

use self::{column::Column, growth::Values, spelling::Answers};
pub use self::{
    habits::Origin,
    memory::{Memory, Target},
};
use super::{
    columns::{column_name, name_key},
    file::{InputFile, Place},
    notices::Notices,
    options::{DateOrder, DecimalMark, ReadOptions},
    text::{convert::Reading, moment::CENTURY_START, survey::Survey, tally::Example},
    types::UUID,
};
use crate::limits;

/// What one file holds.
#[derive(Clone)]
pub struct FileColumns {
    pub file: InputFile,
    pub origin: Origin,
    /// Whether `""` is its only way to write NULL.
    pub quotes_everything: bool,
    pub first_row: Option<Place>,
    pub columns: Vec<FileColumn>,
}

#[derive(Clone)]
pub struct FileColumn {
    /// It may be empty.
    pub header: String,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    Text(Box<Survey>),
    /// One value for the whole file, from the name of a folder such as `day=2026-01-31`.
    Folder(Box<Survey>),
    Typed {
        data_type: DataType,
        is_empty: bool,
    },
}

impl FileColumn {
    pub fn text(header: &str, survey: Survey) -> Self {
        Self { header: header.to_owned(), content: Content::Text(survey.into()) }
    }

    pub fn survey(&self) -> Option<&Survey> {
        match &self.content {
            Content::Text(survey) | Content::Folder(survey) => Some(survey),
            Content::Typed { .. } => None,
        }
    }

    /// Takes in the survey of later rows.
    pub fn merge(&mut self, later: Survey) {
        if let Content::Text(survey) = &mut self.content {
            survey.merge(later);
        }
    }
}

/// Where one column of one file goes.
#[derive(Debug, PartialEq)]
pub struct Slot {
    /// Its position in [`Plan::schema`].
    pub position: usize,
    pub reading: Reading,
    /// Whether its type was not chosen to hold a typed file's values, which may then need more than an exact cast.
    pub is_converted: bool,
}

pub struct Plan {
    pub schema: SchemaRef,
    /// For each column of each file. `None` for one that is left out.
    pub slots: Vec<Vec<Option<Slot>>>,
    /// What the table should remember once it has the rows.
    pub memory: Memory,
}

impl Plan {
    pub fn new(files: &[FileColumns], options: &ReadOptions, target: &Target, notices: &Notices) -> Result<Self> {
        let mut memory = target.memory.clone();
        if target.schema.is_none() {
            memory.decimal_marks.forget_assumptions();
            memory.date_orders.forget_assumptions();
        }
        let ignores_schema = target.only_for_text && files.iter().all(|file| file.origin == Origin::Typed);
        let stored = target.schema.iter().filter(|_| !ignores_schema).flat_map(|schema| schema.fields());
        let remembered = |field: &Field| memory.columns.get(&name_key(field.name())).copied();
        let mut columns: Vec<_> = stored.map(|field| Column::stored(field, remembered(field), options)).collect();
        let positions = match_names(files, &mut columns, options)?;

        let mut marks = Answers::gather(memory.decimal_marks, files, &positions, &columns, options)?;
        let mut orders = Answers::gather(memory.date_orders, files, &positions, &columns, options)?;
        let mut slots = Vec::new();
        for (number, (file, positions)) in files.iter().zip(&positions).enumerate() {
            check_first_row(file, positions, &columns, options)?;
            let mut of_file = Vec::new();
            for (index, &position) in positions.iter().enumerate() {
                let take = |position: usize| {
                    let column = &mut columns[position];
                    let reading = take_in(column, file, (number, index), (&mut marks, &mut orders), options)?;
                    Ok::<_, Error>(Slot { position, reading, is_converted: false })
                };
                of_file.push(position.map(take).transpose()?);
            }
            slots.push(of_file);
        }
        columns.iter_mut().try_for_each(|column| column.finish(notices))?;

        let order = output_order(files, &positions, &columns, options, notices)?;
        let mut output_positions = vec![0; columns.len()];
        order.iter().enumerate().for_each(|(output, &position)| output_positions[position] = output);
        for slot in slots.iter_mut().flatten().flatten() {
            let column = &columns[slot.position];
            slot.position = output_positions[slot.position];
            slot.is_converted = column.memory.fixed || column.data_type.is_string() || column.data_type == UUID;
            if slot.reading.data_type != DataType::Null {
                slot.reading.data_type = column.data_type.clone();
            }
        }
        let fields = order.iter().map(|&position| &columns[position]);
        let fields: Vec<_> = fields.map(|column| Field::new(&column.name, column.data_type.clone(), true)).collect();

        let remembered = columns.iter().map(|column| (column.key.clone(), column.memory)).collect();
        let mut memory = Memory { columns: remembered, decimal_marks: marks.habits, date_orders: orders.habits };
        memory.decimal_marks.retain(|key| memory.columns.contains_key(key));
        memory.date_orders.retain(|key| memory.columns.contains_key(key));
        Ok(Self { schema: Arc::new(Schema::new(fields)), slots, memory })
    }
}

/// The place in `columns` of each column of each file. New names are added.
fn match_names(
    files: &[FileColumns],
    columns: &mut Vec<Column>,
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
            // A column with neither a name nor values is a spreadsheet's padding.
            if known.is_none() && own.header.is_empty() && own.survey().is_some_and(Survey::is_empty) {
                positions.push(None);
                continue;
            }
            let position = known.unwrap_or_else(|| {
                by_key.insert(key, columns.len());
                columns.push(Column::new(name, options));
                columns.len() - 1
            });
            let column = &mut columns[position];
            column.may_be_text |= column.data_type == DataType::Null && own.survey().is_some_and(Survey::is_text);
            positions.push(Some(position));
        }
        limits::check_columns(columns.len(), &file.file)?;
        all_positions.push(positions);
    }
    Ok(all_positions)
}

/// Adds one column of `file` to `column`. `at` is the number of the file and the position in it.
///
/// The reading has the type Null if the column is to be NULL in this file, and otherwise gets its type at the end.
fn take_in(
    column: &mut Column,
    file: &FileColumns,
    at: (usize, usize),
    (marks, orders): (&mut Answers<DecimalMark>, &mut Answers<DateOrder>),
    options: &ReadOptions,
) -> Result<Reading> {
    let mut reading = Reading {
        name: column.name.clone(),
        data_type: DataType::Utf8,
        mark: DecimalMark::Point,
        order: DateOrder::Ymd,
        century_start: options.century_start.map_or(CENTURY_START, i32::from),
        has_serial_dates: false,
    };
    let content = &file.columns[at.1].content;
    let survey = match content {
        Content::Typed { data_type, is_empty } => {
            return column.take_typed(&file.file, data_type, *is_empty).map(|()| reading);
        }
        Content::Text(survey) | Content::Folder(survey) => survey,
    };
    if file.quotes_everything && survey.is_empty() && column.data_type == DataType::Null {
        return Ok(Reading { data_type: DataType::Null, ..reading });
    }
    match marks.choose(at, file.origin, survey, column) {
        Ok(mark) => reading.mark = mark,
        Err(error) => column.doubt(error),
    }
    match orders.choose(at, file.origin, survey, column) {
        Ok(order) => reading.order = order,
        Err(error) => column.doubt(error),
    }
    if column.data_type == DataType::Null && options.decimal.is_none() {
        check_lone_comma(column, survey, marks.shown_in(at.0));
    }
    let is_calendar = ["month", "day", "week", "hour", "minute"].contains(&column.key.as_str());
    let is_zero_padded = is_calendar && matches!(content, Content::Folder(_));
    let values = Values { survey, mark: reading.mark, order: reading.order, is_zero_padded };
    reading.has_serial_dates = column.memory.fixed && column.data_type.is_temporal() && values.may_be_serial_dates();
    column.take_text(&file.file, values, options)?;
    Ok(reading)
}

/// Doubts a new column such as `1,2` in a file whose other columns have decimal points. It may hold lists.
fn check_lone_comma(column: &mut Column, survey: &Survey, shown: &[Option<DecimalMark>]) {
    let proof = survey.numbers.against(DecimalMark::Point).filter(|_| survey.numbers.proven().is_some());
    if let Some(value) = proof.filter(|_| shown.contains(&Some(DecimalMark::Point))) {
        let name = &column.name;
        column.doubt(value.place().error(format!(
            "{value} in column `{name}` seems to have a decimal comma, but other columns have decimal points; pass \
             --types {name}=DOUBLE if it is a number, or --types {name}=VARCHAR"
        )));
    }
}

/// Refuses a first row that alone keeps columns from having a type: it holds units, or more of the header.
fn check_first_row(
    file: &FileColumns,
    positions: &[Option<usize>],
    columns: &[Column],
    options: &ReadOptions,
) -> Result<()> {
    let is_checked = file.origin != Origin::Json && options.skip_after_header.is_none();
    let Some(first_row) = file.first_row.as_ref().filter(|_| is_checked) else { return Ok(()) };
    let is_in_row = |value: Option<&Example>| value.is_some_and(|value| value.place() == first_row);
    let mut filled = 0;
    let mut spoiled = 0;
    for (own, position) in file.columns.iter().zip(positions) {
        let (Content::Text(survey), Some(position)) = (&own.content, position) else { continue };
        let is_sign =
            is_in_row(survey.placeholder.as_ref().filter(|value| value.value().contains(['$', '€', '£', '%'])));
        let is_outlier = is_in_row(survey.spoiled_kind().and_then(|(_, tally)| tally.sole_outlier()));
        filled += usize::from(is_sign || is_in_row(survey.first.as_ref()));
        spoiled += usize::from((is_sign || is_outlier) && !columns[*position].data_type.is_string());
    }
    if spoiled < 2 && !(spoiled == 1 && filled == 1 && file.columns.len() > 1) {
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
    columns: &[Column],
    options: &ReadOptions,
    notices: &Notices,
) -> Result<Vec<usize>> {
    let mut seen = HashSet::new();
    let mut order: Vec<_> = positions.iter().flatten().flatten().copied().filter(|&at| seen.insert(at)).collect();
    // JSON leaves out the keys that have no values. A file with none of the table's keys is more likely the wrong file.
    let is_for_table = order.is_empty() || order.iter().any(|&at| columns[at].is_stored);
    if is_for_table && files.iter().all(|file| file.origin == Origin::Json) {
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
    for (file, positions) in files.iter().zip(positions).filter(|(file, _)| file.origin != Origin::Json) {
        let present: HashSet<_> = positions.iter().flatten().collect();
        for &at in order.iter().filter(|&at| !present.contains(at) && lacking.insert(*at)) {
            let name = &columns[at].name;
            notices.add(format!("{}: there is no column `{name}`, so it is NULL in the rows of such files", file.file));
        }
    }
    Ok(order)
}
