//! Streams of rows that go into or come out of the engine.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use arrow::{
    array::{RecordBatch, RecordBatchReader},
    datatypes::SchemaRef,
};
use futures::{
    FutureExt, Stream, StreamExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use ripple_storage::{Env, Part};
use tokio::sync::mpsc;

use crate::{Error, ErrorKind, Result, job};

/// A blocking iterator of batches.
pub(crate) type BatchIter = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// A stream of Arrow batches with a known schema. Reads give one, and writes take anything that converts into one.
#[must_use = "rows are read only as they are pulled"]
pub struct Rows {
    schema: SchemaRef,
    /// The mutex is never locked. It only makes `Rows` `Sync`, which a future that borrows them needs.
    source: Mutex<BatchSource>,
    meter: Option<Env>,
}

/// Where the batches come from.
enum BatchSource {
    /// An iterator that may block, so only the engine's threads call it.
    Blocking(BatchIter),
    Stream(BoxStream<'static, Result<RecordBatch>>),
}

impl Rows {
    /// Batches that are already in memory. There may be none.
    pub fn from_batches(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        Self::from_iter(schema, batches.into_iter().map(Ok))
    }

    /// Batches from an iterator. It is pulled on one of the engine's threads, so it may block.
    pub fn from_iter(schema: SchemaRef, batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static) -> Self {
        Self { schema, source: BatchSource::Blocking(Box::new(batches)).into(), meter: None }
    }

    /// Batches from one of Arrow's or Parquet's readers, whose errors become [`ErrorKind::Input`].
    pub fn from_reader(reader: impl RecordBatchReader + Send + 'static) -> Self {
        let failed = |error| Error::wrap(ErrorKind::Input, error).context("cannot read the rows");
        Self::from_iter(reader.schema(), reader.map(move |batch| batch.map_err(failed)))
    }

    /// Batches from a stream, which is polled by the task that awaits the write.
    pub fn from_stream(schema: SchemaRef, batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static) -> Self {
        Self { schema, source: BatchSource::Stream(batches.boxed()).into(), meter: None }
    }

    /// The rows of `parts`, each as many times as its weight says.
    pub(crate) fn from_parts(schema: SchemaRef, parts: Vec<Part>) -> Self {
        Self::from_iter(schema, expand(parts))
    }

    /// The columns of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Makes [`bytes_read`](Self::bytes_read) report the count of `env`.
    pub(crate) fn metered_by(self, env: Env) -> Self {
        Self { meter: Some(env), ..self }
    }

    /// How many bytes of stored files have been read for these rows so far.
    pub fn bytes_read(&self) -> u64 {
        self.meter.as_ref().map_or(0, Env::bytes_read)
    }

    /// The next batch, or `None` after the last.
    ///
    /// # Errors
    /// If a file cannot be read, or an expression fails on some row.
    pub async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.try_next().await
    }

    /// All remaining batches.
    ///
    /// # Errors
    /// As [`next_batch`](Self::next_batch).
    pub async fn collect(self) -> Result<Vec<RecordBatch>> {
        self.try_collect().await
    }

    /// Converts the rows to a blocking iterator for one of the engine's threads. The caller must poll the returned
    /// future, which feeds that iterator.
    pub(crate) fn into_blocking(self) -> (BatchIter, BoxFuture<'static, ()>) {
        let mut batches = match self.source.into_inner() {
            BatchSource::Blocking(batches) => return (batches, async {}.boxed()),
            BatchSource::Stream(batches) => batches,
        };
        // The end is sent as an explicit `None`. If the future is dropped, the write then fails instead of storing only
        // part of the rows.
        let (sender, mut receiver) = mpsc::channel(2);
        let pump = async move {
            loop {
                let next = batches.next().await;
                let is_end = next.is_none();
                if sender.send(next).await.is_err() || is_end {
                    return;
                }
            }
        };
        let abandoned = || Some(Err(Error::new(ErrorKind::Input, "the write was abandoned before its rows ended")));
        (Box::new(std::iter::from_fn(move || receiver.blocking_recv().unwrap_or_else(abandoned))), pump.boxed())
    }
}

/// The rows of `parts` in turn, each as many times as its weight says.
pub(crate) fn expand(parts: Vec<Part>) -> impl Iterator<Item = Result<RecordBatch>> + Send {
    parts.into_iter().flat_map(|part| part.read()).flat_map(|batch| -> BatchIter {
        match batch {
            Ok(batch) if batch.is_empty() => Box::new(std::iter::empty()),
            Ok(batch) => Box::new(batch.expand().map(|rows| Ok(rows?))),
            Err(error) => Box::new(std::iter::once(Err(error.into()))),
        }
    })
}

/// Turns a blocking iterator into a stream by reading it on another thread. The thread stops at the end, after an
/// error, or when the stream is dropped.
fn pull_on_thread(mut batches: BatchIter) -> BoxStream<'static, Result<RecordBatch>> {
    let (sender, mut receiver) = mpsc::channel(2);
    let started = job::detach(move || {
        while let Some(next) = job::catch_panic(|| batches.next().transpose()).transpose() {
            let failed = next.is_err();
            if sender.blocking_send(next).is_err() || failed {
                return;
            }
        }
    });
    stream::iter(started.err().map(Err)).chain(stream::poll_fn(move |context| receiver.poll_recv(context))).boxed()
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut batches = match std::mem::replace(self.source.get_mut(), BatchSource::Stream(stream::empty().boxed())) {
            BatchSource::Blocking(batches) => pull_on_thread(batches),
            BatchSource::Stream(batches) => batches,
        };
        let next = batches.poll_next_unpin(context);
        *self.source.get_mut() = BatchSource::Stream(batches);
        next
    }
}

impl From<RecordBatch> for Rows {
    fn from(batch: RecordBatch) -> Self {
        Self::from_batches(batch.schema(), vec![batch])
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").field("schema", &self.schema).finish_non_exhaustive()
    }
}
