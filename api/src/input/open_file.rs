//! Opens one file of an input, and reads its rows as the plan says.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array},
    compute::take,
    datatypes::{DataType, SchemaRef},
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
    csv::FileEnd,
    file::InputFile,
    notices::Notices,
    options::{InputFormat, ReadOptions},
    plan::{ColumnContent, ColumnMapping, FileColumn, FileColumns, TargetTable},
    text::{
        block::{Block, Span, Syntax},
        survey::ColumnSurvey,
    },
    text_file::{Processed, TextFile},
    unpacked::UnpackedFile,
    workers::Workers,
};

/// Keeps a batch of a very wide table small.
const MAX_BATCH_CELLS: usize = 1 << 20;

/// A file whose format and columns are known.
pub struct OpenFile {
    body: FileBody,
    /// One row of the values that the file's folders give.
    folders: Block,
    /// `None` if the file does not tell, or only its start was surveyed.
    pub rows: Option<u64>,
}

/// The reader for the file's format.
enum FileBody {
    Columnar(Box<ColumnarFile>),
    Text(Arc<TextFile>),
}

/// The part of the read plan that concerns one file.
pub struct FilePlan {
    pub columns: FileColumns,
    pub mappings: Vec<Option<ColumnMapping>>,
    pub schema: SchemaRef,
}

/// Surveys of the rows that the first survey did not reach, by the position of their column in the file.
pub type LateSurveys = Vec<(usize, ColumnSurvey)>;

impl OpenFile {
    /// Opens `file`, and surveys at most `max_chunks` chunks of it if it is text.
    pub fn open(
        file: &InputFile,
        options: &Arc<ReadOptions>,
        target: &TargetTable,
        notices: &Notices,
        workers: &Workers,
        max_chunks: usize,
    ) -> Result<(Self, FileColumns)> {
        let (unpacked, format) = UnpackedFile::open(file, options, notices)?;
        let (body, mut found, rows) = if matches!(format, InputFormat::Parquet | InputFormat::Arrow) {
            let (columnar, found, rows) = ColumnarFile::open(unpacked, format, options)?;
            (FileBody::Columnar(columnar.into()), found, rows)
        } else {
            let stored = || target.schema.iter().flat_map(|schema| schema.fields());
            let is_column = |key: &str| stored().any(|field| name_key(field.name()) == name_key(key));
            let text = Arc::new(TextFile::open(unpacked, format, options, is_column)?);
            let (found, rows) = text.survey(workers, max_chunks)?;
            (FileBody::Text(text), found, rows)
        };
        let folders = folder_values(&found);
        for (index, header) in folders.names.iter().enumerate() {
            let content = ColumnContent::Folder(ColumnSurvey::of(&folders, index).into());
            found.columns.push(FileColumn { header: header.clone(), content });
        }
        Ok((Self { body, folders, rows }, found))
    }

    /// Whether only the first rows of the file were surveyed.
    pub fn is_sampled(&self) -> bool {
        matches!(self.body, FileBody::Text(_)) && self.rows.is_none()
    }

    /// The rows. If the file was sampled, `report` is told what the rest of it shows.
    pub fn batches(
        &self,
        file_plan: &Arc<FilePlan>,
        workers: &Workers,
        report: impl FnMut(LateSurveys) + Send + 'static,
    ) -> Result<Batches> {
        let first_folder = file_plan.mappings.len() - self.folders.names.len();
        let mut constants = Vec::new();
        for index in 0..self.folders.names.len() {
            constants.extend(file_plan.convert(&self.folders, index, first_folder + index)?.map(|(values, _)| values));
        }
        let assembler = BatchAssembler { file: self.folders.file.clone(), schema: file_plan.schema.clone(), constants };
        let partials = match &self.body {
            FileBody::Columnar(columnar) => {
                let file_plan = file_plan.clone();
                Box::new(columnar.batches(workers)?.map(move |batch| file_plan.cast(&batch?)))
            }
            FileBody::Text(text) => read_text(text, file_plan, workers, self.is_sampled(), report)?,
        };
        Ok(Box::new(partials.flat_map(move |partial| -> Batches {
            match partial {
                Ok(partial) => Box::new(assembler.clone().assemble(partial)),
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
type PlacedColumn = (usize, ArrayRef);

/// Some rows, with only the columns that their file has.
struct PartialBatch {
    rows: usize,
    columns: Vec<PlacedColumn>,
}

type PartialBatches = Box<dyn Iterator<Item = Result<PartialBatch>> + Send>;

impl FilePlan {
    /// Converts the column at `index` of `block`, which is at `position` in the file. Also says whether its values may
    /// show something that the survey has not seen.
    fn convert(&self, block: &Block, index: usize, position: usize) -> Result<Option<(PlacedColumn, bool)>> {
        let (Some(mapping), Some(survey)) = (&self.mappings[position], self.columns.columns[position].survey()) else {
            return Ok(None);
        };
        let converted = mapping.conversion.convert(block, index, survey)?;
        Ok(Some(((mapping.position, converted.values), converted.needs_survey)))
    }

    /// Converts every column of a block of text. In a sampled file, it also surveys the columns that may show something
    /// new.
    fn convert_block(&self, block: &Block, is_sampled: bool) -> Result<(Vec<PlacedColumn>, LateSurveys)> {
        let mut columns = Vec::new();
        let mut late_surveys = Vec::new();
        for index in 0..block.columns.len() {
            let changed =
                || block.file.error("the file changed while it was being read; try again once it is complete");
            let position = self.columns.position_of(block, index).ok_or_else(changed)?;
            let converted = self.convert(block, index, position)?;
            if is_sampled && converted.as_ref().is_none_or(|(_, needs_survey)| *needs_survey) {
                late_surveys.push((position, ColumnSurvey::of(block, index)));
            }
            columns.extend(converted.map(|(placed, _)| placed));
        }
        Ok((columns, late_surveys))
    }

    /// Casts a batch of a Parquet or Arrow file to the table's types.
    fn cast(&self, batch: &RecordBatch) -> Result<PartialBatch> {
        let cast = |(values, mapping): (&ArrayRef, &ColumnMapping)| {
            let name = &mapping.conversion.name;
            let data_type = &mapping.conversion.data_type;
            let cast = if mapping.is_converted { cast_as_asked } else { cast_exactly };
            cast(values, data_type).map(|values| (mapping.position, values)).map_err(|cause| {
                let wanted = duckdb_type_name(data_type);
                self.columns.file.error(format!(
                    "column `{name}` cannot be read as {wanted} ({cause}); choose another type with --types"
                ))
            })
        };
        let columns = batch.columns().iter().zip(self.mappings.iter().flatten()).map(cast).collect::<Result<_>>()?;
        Ok(PartialBatch { rows: batch.num_rows(), columns })
    }
}

/// Reads a text file, and adds the all-NULL rows that its empty lines stand for.
fn read_text(
    text: &Arc<TextFile>,
    file_plan: &Arc<FilePlan>,
    workers: &Workers,
    is_sampled: bool,
    mut report: impl FnMut(LateSurveys) + Send + 'static,
) -> Result<PartialBatches> {
    let own_columns = file_plan.columns.columns.iter().zip(&file_plan.mappings);
    let mut mappings = own_columns
        .filter(|(column, _)| matches!(column.content, ColumnContent::Text(_)))
        .flat_map(|(_, mapping)| mapping);
    let is_all_text = mappings.all(|mapping| {
        !mapping.conversion.data_type.is_primitive() && mapping.conversion.data_type != DataType::Boolean
    });
    let file_plan = file_plan.clone();
    let blocks = text.process(workers, usize::MAX, move |block| file_plan.convert_block(block, is_sampled))?;
    let text = text.clone();
    let mut file_end = FileEnd::default();
    let nulls = |rows| PartialBatch { rows, columns: Vec::new() };
    Ok(Box::new(blocks.map(Some).chain([None]).flat_map(move |processed| match processed {
        Some(Ok(Processed { result: (columns, late_surveys), rows, chunk_end })) => {
            report(late_surveys);
            vec![Ok(nulls(file_end.advance(chunk_end, rows))), Ok(PartialBatch { rows, columns })]
        }
        Some(Err(error)) => vec![Err(error)],
        None => vec![text.finish(&file_end, is_all_text).map(nulls)],
    })))
}

/// Completes partial batches with the values from folder names, and with NULLs for the columns that the file lacks.
#[derive(Clone)]
struct BatchAssembler {
    file: InputFile,
    schema: SchemaRef,
    /// The values from folder names, as arrays of one row.
    constants: Vec<PlacedColumn>,
}

impl BatchAssembler {
    /// Completes `partial`, and cuts it into batches of a bounded size.
    fn assemble(self, partial: PartialBatch) -> impl Iterator<Item = Result<RecordBatch>> {
        let max_rows = (MAX_BATCH_CELLS / self.schema.fields().len()).min(BATCH_ROWS);
        (0..partial.rows).step_by(max_rows).map(move |start| {
            let rows = max_rows.min(partial.rows - start);
            let mut columns = vec![None; self.schema.fields().len()];
            for (position, values) in partial.columns.iter().filter(|(_, values)| !values.data_type().is_null()) {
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
