//! Writes rows to Parquet as they come, in one series of files for each thread.

use std::thread::ThreadId;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::{TableView, files::with_log_columns};
use crate::{
    BATCH_BYTES, Env, Result, Staging, Stamp, ZBatch, limits::ROW_GROUP_ROWS, manifest::DataFile,
    parquet_file::FileSeries, schema::log_schema,
};

/// The files of one write, whose rows are in no particular order.
pub(super) struct DirectFiles<'a> {
    env: &'a Env,
    staging: &'a Staging,
    table: String,
    schema: SchemaRef,
    /// The stamp of the rows, if the files are those of a log.
    stamp: Option<Stamp>,
    /// The first batches, for as long as they may turn out to be too few to write.
    held: Mutex<Option<Vec<ZBatch>>>,
    /// The series of each thread, unless it is being written to.
    idle: Mutex<Vec<(ThreadId, FileSeries<'a>)>>,
}

impl<'a> DirectFiles<'a> {
    /// Files for the base of `table`, or with a `stamp` for its log.
    pub fn new(env: &'a Env, staging: &'a Staging, table: &TableView, stamp: Option<Stamp>) -> Self {
        let schema = if stamp.is_some() { log_schema(table.schema()) } else { table.schema().clone() };
        let (held, idle) = Default::default();
        Self { env, staging, table: table.name().to_owned(), schema, stamp, held, idle }
    }

    /// Writes no file unless the rows fill a row group. A smaller table is as quick to write in order.
    pub fn only_if_large(self) -> Self {
        Self { held: Mutex::new(Some(Vec::new())), ..self }
    }

    pub fn push(&self, batch: ZBatch) -> Result<()> {
        let mut held = self.held.lock();
        let batches = match &mut *held {
            None => vec![batch],
            Some(batches) => {
                batches.push(batch);
                let Some(batches) = held.take_if(|batches| is_large(batches)) else { return Ok(()) };
                batches
            }
        };
        drop(held);
        let thread = std::thread::current().id();
        let files = self.idle.lock().extract_if(.., |(owner, _)| *owner == thread).next().map(|(_, files)| files);
        let mut files =
            files.unwrap_or_else(|| FileSeries::new(self.env, self.staging, &self.table, self.schema.clone()));
        for rows in batches.into_iter().flat_map(ZBatch::expand) {
            match self.stamp {
                Some(stamp) => files.write(&with_log_columns(ZBatch::uniform(rows?, 1), stamp, &self.schema)?),
                None => files.write(&rows?),
            }?;
        }
        self.idle.lock().push((thread, files));
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<DataFile>> {
        Ok(self.env.parallel(self.idle.into_inner(), |(_, files)| files.finish())?.concat())
    }
}

/// Whether `batches` fill a row group, or take too much memory to hold.
fn is_large(batches: &[ZBatch]) -> bool {
    const MAX_HELD_BATCHES: usize = 256;
    let bytes = |batch: &ZBatch| -> usize {
        batch.rows.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum()
    };
    batches.len() >= MAX_HELD_BATCHES
        || batches.iter().map(ZBatch::len).sum::<usize>() >= ROW_GROUP_ROWS
        || batches.iter().map(bytes).sum::<usize>() >= 2 * BATCH_BYTES
}
