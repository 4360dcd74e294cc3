//! One file of an input: opening it, and reading its rows as the plan says.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array},
    compute::take,
    datatypes::SchemaRef,
};
use ripple_engine::{
    Result,
    internal::{cast_exactly, duckdb_type_name},
};

use super::{
    BATCH_ROWS, Batches,
    cast::cast_as_asked,
    columnar::ColumnarFile,
    columns::name_key,
    csv::Ending,
    file::InputFile,
    notices::Notices,
    options::{Format, ReadOptions},
    plan::{Content, FileColumn, FileColumns, Slot, Target},
    source::Source,
    text::{
        block::{Block, Span, Syntax},
        survey::Survey,
    },
    text_file::{Processed, TextFile},
    workers::Workers,
};

/// Keeps a batch of a very wide table small.
const MAX_BATCH_CELLS: usize = 1 << 20;

pub struct Part {
    body: Body,
    /// One row of the values that the file's folders give.
    folders: Block,
    /// `None` if the file does not tell, or only its start was surveyed.
    pub rows: Option<u64>,
}

enum Body {
    Columnar(Box<ColumnarFile>),
    Text(Arc<TextFile>),
}

/// What a part needs in order to give rows.
pub struct Assignment {
    pub columns: FileColumns,
    pub slots: Vec<Option<Slot>>,
    pub schema: SchemaRef,
}

/// Surveys of the rows that the first survey did not reach, by the position of their column in the file.
pub type Findings = Vec<(usize, Survey)>;

impl Part {
    /// Opens `file`, and surveys at most `max_chunks` chunks of it if it is text.
    pub fn open(
        file: &InputFile,
        options: &Arc<ReadOptions>,
        target: &Target,
        notices: &Notices,
        workers: &Workers,
        max_chunks: usize,
    ) -> Result<(Self, FileColumns)> {
        let (source, format) = Source::open(file, options, notices)?;
        let (body, mut found, rows) = if matches!(format, Format::Parquet | Format::Arrow) {
            let (columnar, found, rows) = ColumnarFile::open(source, format, options)?;
            (Body::Columnar(columnar.into()), found, rows)
        } else {
            let stored = || target.schema.iter().flat_map(|schema| schema.fields());
            let is_column = |key: &str| stored().any(|field| name_key(field.name()) == name_key(key));
            let text = Arc::new(TextFile::open(source, format, options, is_column)?);
            let (found, rows) = text.survey(workers, max_chunks)?;
            (Body::Text(text), found, rows)
        };
        let folders = folder_values(&found);
        for (index, header) in folders.names.iter().enumerate() {
            let content = Content::Folder(Survey::of(&folders, index).into());
            found.columns.push(FileColumn { header: header.clone(), content });
        }
        Ok((Self { body, folders, rows }, found))
    }

    /// Whether its columns were settled by only some of its rows.
    pub fn is_sampled(&self) -> bool {
        matches!(self.body, Body::Text(_)) && self.rows.is_none()
    }

    /// The rows. If the file was sampled, `report` is told what the rest of it shows.
    pub fn batches(
        &self,
        assignment: &Arc<Assignment>,
        workers: &Workers,
        report: impl FnMut(Findings) + Send + 'static,
    ) -> Result<Batches> {
        let first_folder = assignment.slots.len() - self.folders.names.len();
        let mut constants = Vec::new();
        for index in 0..self.folders.names.len() {
            constants.extend(assignment.convert(&self.folders, index, first_folder + index)?.map(|(values, _)| values));
        }
        let assembler = Assembler { file: self.folders.file.clone(), schema: assignment.schema.clone(), constants };
        let pieces = match &self.body {
            Body::Columnar(columnar) => {
                let assignment = assignment.clone();
                Box::new(columnar.batches()?.map(move |batch| assignment.cast(&batch?)))
            }
            Body::Text(text) => read_text(text, assignment, workers, self.is_sampled(), report)?,
        };
        Ok(Box::new(pieces.flat_map(move |piece| -> Batches {
            match piece {
                Ok(piece) => Box::new(assembler.clone().assemble(piece)),
                Err(error) => Box::new(std::iter::once(Err(error))),
            }
        })))
    }
}

/// The values that a file's folders give, except for the columns that the file has itself.
fn folder_values(found: &FileColumns) -> Block {
    let mut block =
        Block { file: found.file.clone(), names: [].into(), text: String::new(), lines: vec![1], columns: Vec::new() };
    let is_new = |name: &str| found.columns.iter().all(|column| name_key(&column.header) != name_key(name));
    let mut names = Vec::new();
    for (name, value) in found.file.partitions().iter().filter(|(name, _)| is_new(name)) {
        let start = block.text.len();
        block.text.extend(value.as_deref());
        let span = if value.is_some() { Span::new(start..block.text.len(), Syntax::Literal) } else { Span::NULL };
        block.columns.push(vec![span]);
        names.push(name.clone());
    }
    Block { names: names.into(), ..block }
}

/// A column of the table, by its position.
type Placed = (usize, ArrayRef);

/// Some rows, with only the columns that their file has.
struct Piece {
    rows: usize,
    columns: Vec<Placed>,
}

type Pieces = Box<dyn Iterator<Item = Result<Piece>> + Send>;

impl Assignment {
    /// Reads the column at `index` of `block`, which is at `position` in the file. Also says whether it needs a survey.
    fn convert(&self, block: &Block, index: usize, position: usize) -> Result<Option<(Placed, bool)>> {
        let (Some(slot), Some(survey)) = (&self.slots[position], self.columns.columns[position].survey()) else {
            return Ok(None);
        };
        let converted = slot.reading.convert(block, index, survey)?;
        Ok(Some(((slot.position, converted.values), converted.needs_survey)))
    }

    fn convert_block(&self, block: &Block, is_sampled: bool) -> Result<(Vec<Placed>, Findings)> {
        let mut columns = Vec::new();
        let mut findings = Vec::new();
        for index in 0..block.columns.len() {
            let changed =
                || block.file.error("the file changed while it was being read; try again once it is complete");
            let position = self.columns.position_of(block, index).ok_or_else(changed)?;
            let converted = self.convert(block, index, position)?;
            if is_sampled && converted.as_ref().is_none_or(|(_, needs_survey)| *needs_survey) {
                findings.push((position, Survey::of(block, index)));
            }
            columns.extend(converted.map(|(placed, _)| placed));
        }
        Ok((columns, findings))
    }

    fn cast(&self, batch: &RecordBatch) -> Result<Piece> {
        let cast = |(values, slot): (&ArrayRef, &Slot)| {
            let name = &slot.reading.name;
            let data_type = &slot.reading.data_type;
            let cast = if slot.is_converted { cast_as_asked } else { cast_exactly };
            cast(values, data_type).map(|values| (slot.position, values)).map_err(|cause| {
                let wanted = duckdb_type_name(data_type);
                self.columns.file.error(format!(
                    "column `{name}` cannot be read as {wanted} ({cause}); choose another type with --types"
                ))
            })
        };
        let columns = batch.columns().iter().zip(self.slots.iter().flatten()).map(cast).collect::<Result<_>>()?;
        Ok(Piece { rows: batch.num_rows(), columns })
    }
}

fn read_text(
    text: &Arc<TextFile>,
    assignment: &Arc<Assignment>,
    workers: &Workers,
    is_sampled: bool,
    mut report: impl FnMut(Findings) + Send + 'static,
) -> Result<Pieces> {
    let first_column = assignment.slots.first().and_then(Option::as_ref);
    let is_text = first_column.is_some_and(|slot| !slot.reading.data_type.is_primitive());
    let assignment = assignment.clone();
    let blocks = text.process(workers, usize::MAX, move |block| assignment.convert_block(block, is_sampled))?;
    let text = text.clone();
    let mut ending = Ending::default();
    let nulls = |rows| Piece { rows, columns: Vec::new() };
    Ok(Box::new(blocks.map(Some).chain([None]).flat_map(move |processed| match processed {
        Some(Ok(Processed { result: (columns, findings), rows, tail })) => {
            report(findings);
            vec![Ok(nulls(ending.advance(tail, rows))), Ok(Piece { rows, columns })]
        }
        Some(Err(error)) => vec![Err(error)],
        None => vec![text.finish(&ending, is_text).map(nulls)],
    })))
}

/// Gives pieces all the columns of the table.
#[derive(Clone)]
struct Assembler {
    file: InputFile,
    schema: SchemaRef,
    /// One row each.
    constants: Vec<Placed>,
}

impl Assembler {
    fn assemble(self, piece: Piece) -> impl Iterator<Item = Result<RecordBatch>> {
        let max_rows = (MAX_BATCH_CELLS / self.schema.fields().len()).min(BATCH_ROWS);
        (0..piece.rows).step_by(max_rows).map(move |start| {
            let rows = max_rows.min(piece.rows - start);
            let mut columns = vec![None; self.schema.fields().len()];
            for (position, values) in piece.columns.iter().filter(|(_, values)| !values.data_type().is_null()) {
                columns[*position] = Some(values.slice(start, rows));
            }
            for (position, value) in self.constants.iter().filter(|(_, value)| !value.data_type().is_null()) {
                let repeated = take(value, &UInt32Array::from(vec![0; rows]), None);
                columns[*position] = Some(repeated.map_err(|error| self.file.error(error))?);
            }
            let columns = columns.into_iter().zip(self.schema.fields());
            let columns =
                columns.map(|(values, field)| values.unwrap_or_else(|| new_null_array(field.data_type(), rows)));
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            RecordBatch::try_new_with_options(self.schema.clone(), columns.collect(), &options)
                .map_err(|error| self.file.error(error))
        })
    }
}
