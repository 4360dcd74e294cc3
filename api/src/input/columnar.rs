//! Parquet and Arrow IPC files.

use std::{io::BufReader, panic::AssertUnwindSafe};

use arrow::{
    array::RecordBatchReader,
    datatypes::SchemaRef,
    ipc::reader::{FileReader, StreamReader},
};
use parquet::{arrow::arrow_reader::ParquetRecordBatchReaderBuilder, basic::ConvertedType};
use ripple_engine::Result;

use super::{BATCH_ROWS, Batches, file::InputFile, options::Format};

type Reader = Box<dyn RecordBatchReader + Send>;

/// What a file's metadata says.
pub struct ColumnarFile {
    format: Format,
    pub schema: SchemaRef,
    pub rows: Option<u64>,
}

impl ColumnarFile {
    pub fn open(file: &InputFile, format: Format) -> Result<Self> {
        let (reader, rows) = open(file, format)?;
        Ok(Self { format, schema: reader.schema(), rows })
    }

    pub fn batches(&self, file: &InputFile) -> Result<Batches> {
        let ((mut reader, _), file) = (open(file, self.format)?, file.clone());
        let mut next = move || guarded(&file, || reader.next().transpose().map_err(|error| file.unreadable(error)));
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}

fn open(file: &InputFile, format: Format) -> Result<(Reader, Option<u64>)> {
    guarded(file, || if format == Format::Parquet { parquet(file) } else { Ok((ipc(file)?, None)) })
}

/// Both decoders can panic on damaged bytes.
fn guarded<T>(file: &InputFile, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err(file.unreadable("invalid contents")))
}

fn parquet(file: &InputFile) -> Result<(Reader, Option<u64>)> {
    let invalid = |error| {
        file.error(format!("not a whole Parquet file ({error}); fetch it again or, if it is text, pass --format"))
    };
    let builder = ParquetRecordBatchReaderBuilder::try_new(file.seekable()?).map_err(invalid)?;
    // Arrow's reader would drop the months.
    let columns = builder.parquet_schema().columns();
    if let Some(column) = columns.iter().find(|column| column.converted_type() == ConvertedType::INTERVAL) {
        return Err(file.error(format!(
            "column `{}` is an INTERVAL, which cannot be stored; export it as a number of seconds, or as text",
            column.path().string()
        )));
    }
    let rows = builder.metadata().file_metadata().num_rows().try_into().ok();
    Ok((Box::new(builder.with_batch_size(BATCH_ROWS).build().map_err(invalid)?), rows))
}

fn ipc(file: &InputFile) -> Result<Reader> {
    let invalid = |error| {
        file.error(format!("not a whole Arrow IPC file ({error}); fetch it again or, if it is text, pass --format"))
    };
    if file.head()?.starts_with(&[0xff; 4]) {
        return Ok(Box::new(StreamReader::try_new(file.bytes()?, None).map_err(invalid)?));
    }
    Ok(Box::new(FileReader::try_new(BufReader::new(file.seekable()?), None).map_err(invalid)?))
}
