//! Parquet and Arrow IPC files.

mod nanoseconds;
mod parquet;
mod slices;

use std::{io::BufReader, panic::AssertUnwindSafe};

use arrow::{
    array::RecordBatchReader,
    datatypes::SchemaRef,
    ipc::reader::{FileReader, StreamReader},
};
use ripple_engine::{
    Result,
    internal::{conform, ipc_logical_types},
};

use self::parquet::ParquetFile;
use super::{
    Batches,
    file::InputFile,
    options::{InputFormat, ReadOptions},
    plan::{ColumnContent, FileColumn, FileColumns, FileKind},
    unpacked::UnpackedFile,
    workers::Workers,
};

/// A file whose columns have types of their own.
pub struct ColumnarFile {
    file: InputFile,
    container: Container,
    /// The logical types of its columns, such as UUID where the file stores 16 bytes.
    schema: SchemaRef,
}

/// The format of the file, with what is needed to read it again.
enum Container {
    Parquet(ParquetFile),
    ArrowFile(InputFile),
    ArrowStream(UnpackedFile),
}

impl ColumnarFile {
    /// Opens the file. Also returns its columns, and its number of rows if the format records that.
    pub fn open(
        unpacked: UnpackedFile,
        format: InputFormat,
        options: &ReadOptions,
    ) -> Result<(Self, FileColumns, Option<u64>)> {
        let file = unpacked.file.clone();
        catch_panics(&file, || {
            let (container, schema, facts, rows) = if format == InputFormat::Parquet {
                let (parquet, schema, facts, rows) = ParquetFile::open(unpacked.seekable()?, options)?;
                (Container::Parquet(parquet), schema, facts, rows)
            } else {
                let is_stream = unpacked.head()?.starts_with(&[0xff; 4]);
                let container = if is_stream {
                    Container::ArrowStream(unpacked)
                } else {
                    Container::ArrowFile(unpacked.seekable()?)
                };
                let reader = open_ipc(&file, &container)?;
                let schema = ipc_logical_types(&reader.schema());
                let facts = scan_ipc(&file, reader)?;
                (container, schema, facts, None)
            };
            let columns =
                schema.fields().iter().zip(facts).map(|(field, ColumnFacts { is_empty, has_nanoseconds })| {
                    // Tools such as pandas write every time in nanoseconds. Few columns need more than TIMESTAMP.
                    let data_type =
                        if has_nanoseconds { field.data_type().clone() } else { nanoseconds::with_microseconds(field) };
                    FileColumn { header: field.name().clone(), content: ColumnContent::Typed { data_type, is_empty } }
                });
            let columns = columns.collect();
            let found = FileColumns {
                file: file.clone(),
                file_kind: FileKind::Typed,
                quotes_everything: false,
                first_row: None,
                columns,
            };
            Ok((Self { file: file.clone(), container, schema }, found, rows))
        })
    }

    /// The rows, in batches of a bounded size.
    pub fn batches(&self, workers: &Workers) -> Result<Batches> {
        let file = self.file.clone();
        let schema = self.schema.clone();
        let mut batches = catch_panics(&file, || match &self.container {
            Container::Parquet(parquet) => parquet.batches(workers),
            container => Ok(with_file_errors(&file, open_ipc(&file, container)?)),
        })?;
        let reader_file = file.clone();
        let batches = std::iter::from_fn(move || catch_panics(&reader_file, || batches.next().transpose()).transpose());
        Ok(Box::new(
            batches
                .flat_map(move |batch| match batch {
                    Ok(batch) => slices::split_by_size(batch).into_iter().map(Ok).collect(),
                    Err(error) => vec![Err(error)],
                })
                .map(move |batch| conform(&batch?, &schema).map_err(|error| file.error(error))),
        ))
    }
}

/// What is known of a column's values.
#[derive(Clone, Copy)]
struct ColumnFacts {
    /// Whether it is known to hold nothing but NULLs and empty lists.
    is_empty: bool,
    /// Whether some time is finer than a microsecond.
    has_nanoseconds: bool,
}

/// Runs a decoder that can panic on damaged bytes, and turns a panic into an error about `file`.
pub fn catch_panics<T>(file: &InputFile, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err(file.unreadable("invalid contents")))
}

/// Makes the errors of `reader` name `file`.
fn with_file_errors(file: &InputFile, reader: impl RecordBatchReader + Send + 'static) -> Batches {
    let file = file.clone();
    Box::new(reader.map(move |batch| batch.map_err(|error| file.unreadable(error))))
}

/// Starts to read an Arrow IPC file or stream.
fn open_ipc(file: &InputFile, container: &Container) -> Result<Box<dyn RecordBatchReader + Send>> {
    let invalid = |error| {
        file.error(format!("not a whole Arrow IPC file ({error}); fetch it again or, if it is text, pass --format"))
    };
    Ok(match container {
        Container::ArrowStream(unpacked) => Box::new(StreamReader::try_new(unpacked.bytes()?, None).map_err(invalid)?),
        Container::ArrowFile(copy) => {
            Box::new(FileReader::try_new(BufReader::new(copy.raw()?), None).map_err(invalid)?)
        }
        Container::Parquet(_) => unreachable!("Parquet has its own reader"),
    })
}

/// Finds the facts about each column. It stops once they are certain, which is usually after one batch.
fn scan_ipc(file: &InputFile, reader: Box<dyn RecordBatchReader + Send>) -> Result<Vec<ColumnFacts>> {
    let schema = reader.schema();
    let may_be_fine: Vec<_> = schema.fields().iter().map(nanoseconds::type_has_nanoseconds).collect();
    let mut facts = vec![ColumnFacts { is_empty: true, has_nanoseconds: false }; schema.fields().len()];
    for batch in with_file_errors(file, reader) {
        for (facts, values) in facts.iter_mut().zip(batch?.columns()) {
            facts.is_empty &= nanoseconds::leaves(values).iter().all(|leaf| leaf.logical_null_count() == leaf.len());
            facts.has_nanoseconds = facts.has_nanoseconds || nanoseconds::values_have_nanoseconds(values);
        }
        if facts
            .iter()
            .zip(&may_be_fine)
            .all(|(facts, &may_be_fine)| !facts.is_empty && facts.has_nanoseconds == may_be_fine)
        {
            break;
        }
    }
    Ok(facts)
}
