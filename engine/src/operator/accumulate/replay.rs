//! Runs the metrics over entries that come in order, a batch at a time.

use arrow::datatypes::SchemaRef;
use ripple_planner::{
    circuit::Accumulate,
    metric::{Running, Segment, Start},
};
use ripple_storage::{
    BATCH_BYTES, ZBatch,
    index::Sorter,
    row::{Decoder, Layout},
};

use crate::{Result, operator::Sink};

/// The data that all [`Replay`]s of one step share.
pub struct ReplayContext<'a> {
    pub accumulate: &'a Accumulate,
    /// The layout of the entries. It starts with the input's columns, and may have more.
    pub layout: Layout,
    pub output: &'a SchemaRef,
    /// The change to the index of saved states.
    pub saved: Sorter,
    pub sink: &'a Sink<'a>,
}

/// One pass over some groups. Many short groups share a batch, and a long group spans several batches.
pub struct Replay<'a> {
    context: &'a ReplayContext<'a>,
    metrics: Vec<Box<dyn Running>>,
    rows: Decoder,
    /// The segments of `rows` that are complete. `open` is the segment that is still receiving rows.
    closed: Vec<PendingSegment>,
    open: PendingSegment,
    /// The total size of the states that the segments start from.
    state_bytes: usize,
}

/// A [`Segment`] that owns its starting state.
#[derive(Default)]
struct PendingSegment {
    /// The starting state. `None` continues the previous segment, and an empty state begins a group.
    start: Option<Vec<u8>>,
    rows: usize,
    /// If the state after the segment is to be saved, the prefix of its index entry.
    saved: Option<Vec<u8>>,
}

impl<'a> Replay<'a> {
    pub fn new(context: &'a ReplayContext<'a>) -> Result<Self> {
        let metrics = context.accumulate.calls.iter().map(|(call, operands)| call.start(&operands.types));
        let metrics = metrics.collect::<Result<_, _>>()?;
        let rows = context.layout.decoder();
        Ok(Self { context, metrics, rows, closed: Vec::new(), open: PendingSegment::default(), state_bytes: 0 })
    }

    /// Starts on a group from a saved state, or from its beginning if `state` is empty.
    pub fn begin(&mut self, state: &[u8]) -> Result<()> {
        self.close();
        if self.state_bytes >= BATCH_BYTES {
            self.flush()?;
        }
        self.state_bytes += state.len();
        self.open.start = Some(state.to_vec());
        Ok(())
    }

    /// Folds `copies` of a row, and emits each result with `weight`. Weight 0 only advances the state.
    #[inline]
    pub fn push(&mut self, entry: &[u8], copies: i64, weight: i64) -> Result<()> {
        for _ in 0..copies {
            self.rows.push(entry, weight)?;
            self.open.rows += 1;
            if self.rows.is_full() {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// Saves the current state in an index entry that starts with `prefix`.
    pub fn save(&mut self, prefix: Vec<u8>) {
        self.open.saved = Some(prefix);
        self.close();
    }

    fn close(&mut self) {
        let ended = std::mem::take(&mut self.open);
        if ended.rows > 0 || ended.saved.is_some() {
            self.closed.push(ended);
        }
    }

    /// Evaluates the buffered rows, and sends their results to the sink.
    pub fn flush(&mut self) -> Result<()> {
        self.close();
        self.state_bytes = 0;
        if self.closed.is_empty() {
            return Ok(());
        }
        let ZBatch { rows, weights } = self.rows.finish()?;
        let mut segments: Vec<_> = self.closed.iter_mut().map(PendingSegment::segment).collect();
        let ReplayContext { accumulate, output, saved, sink, .. } = self.context;
        let mut columns = rows.columns()[..output.fields().len() - self.metrics.len()].to_vec();
        for (metric, (_, operands)) in self.metrics.iter_mut().zip(&accumulate.calls) {
            columns.push(metric.run(&operands.evaluate(&rows)?, &mut segments)?);
        }
        let mut states = saved.collector();
        segments.into_iter().filter_map(|segment| segment.saved).try_for_each(|entry| states.push(&entry, 1))?;
        self.closed.clear();
        sink(ZBatch::new(SchemaRef::clone(output), columns, weights)?.without_zeros()?)
    }
}

impl PendingSegment {
    fn segment(&mut self) -> Segment<'_> {
        let start = match self.start.as_deref() {
            None => Start::Carried,
            Some([]) => Start::Empty,
            Some(state) => Start::Saved(state),
        };
        Segment { start, rows: self.rows, saved: self.saved.take() }
    }
}
