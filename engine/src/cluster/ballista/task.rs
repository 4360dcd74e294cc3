//! Runs one task on an executor: one stage, over one share of its rows.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering::Relaxed},
};

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use ripple_planner::circuit::{self, Aggregate, Circuit, NodeId, Operator};
use ripple_storage::{
    BATCH_BYTES, BATCH_ROWS, Checks, Env, Part, Share, Staging, TableWriter, Target, Write, ZBatch,
    index::{Index, IndexWriter, Sorter, ZSet},
    manifest::Mode,
    row::{Entries, Layout},
    schema::Conform,
};

use super::{
    job::Job,
    stages::{MAX_TASKS, Stage},
    wire::{self, Receipt},
};
use crate::{
    Result,
    operator::{CircuitStep, Digest, Feed, Route, Sink, State, apply_digest, digest, named, push_parts, routes},
};

/// The input and output of a task. All calls block.
pub trait TaskIo: Send + Sync {
    /// The batches of the input with this number.
    fn input(&self, number: usize) -> Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;
    /// Sends a batch to the next stage. It fails if the task has been cancelled.
    fn output(&self, batch: RecordBatch) -> Result<()>;
    /// Fails if the task has been cancelled.
    fn check_not_cancelled(&self) -> Result<()>;
}

/// Runs a share of `stage`, and passes on its rows and its receipt.
pub fn run(env: &Env, staging: &Staging, job: &Job, stage: &Stage, task_io: &dyn TaskIo) -> Result<()> {
    let task = Task { env, staging, job, stage, task_io, receipts: Arc::default(), balance: Arc::default() };
    let mut receipt = task.run()?;
    let mut receipts = std::mem::take(&mut *task.receipts.lock());
    receipt.bytes_read = env.bytes_read();
    receipt.files = staging.hand_over()?;
    receipt.balance = task.balance.load(Relaxed);
    receipts.push(receipt);
    task_io.output(wire::pack_receipts(&receipts)?)
}

/// One running task. `balance` is the number of entries that it has sent minus the number received.
struct Task<'a> {
    env: &'a Env,
    staging: &'a Staging,
    job: &'a Job,
    stage: &'a Stage,
    task_io: &'a dyn TaskIo,
    /// The receipts of earlier tasks, which arrived among its inputs.
    receipts: Arc<Mutex<Vec<Receipt>>>,
    balance: Arc<AtomicI64>,
}

impl Task<'_> {
    /// Computes the stage, sends or writes its rows, and returns the receipt for the files that it wrote.
    fn run(&self) -> Result<Receipt> {
        let circuit = self.stage.circuit(&self.job.circuit);
        let state = State::new(self.env, self.staging.folder(), None);
        let operator = &self.job.circuit.nodes[self.stage.head()].operator;
        let input = match (operator, routes(operator).as_slice()) {
            (Operator::Source { source, columns }, _) => StageInput::Rows(self.share_of_source(*source, columns)?),
            (Operator::Aggregate(aggregate), _) => StageInput::Digest(aggregate, self.sorted(0)?),
            (_, [route]) => StageInput::Rows(self.decoded(&route.layout(&circuit)?)),
            // A join's input rows are recorded directly as its indexes. A feed would not work, because both sides may
            // be the same node.
            (_, sides) => {
                for (side, route) in sides.iter().enumerate() {
                    let index = circuit::Index::Rows(route.rows.clone());
                    let rows = self.sorted(side)?.pop().unwrap_or_default();
                    if state.recorded(&index).is_none() {
                        state.record(&index, rows);
                    }
                }
                StageInput::Rows(Vec::new())
            }
        };
        let feed = StageFeed { env: self.env, circuit: &self.job.circuit, state: &state, input };
        let produce = |sink: &Sink| {
            let sink = &|batch| self.task_io.check_not_cancelled().and_then(|()| sink(batch));
            CircuitStep::new(self.env, &circuit, &state, &feed, true).run(sink)
        };
        let mut receipt = match &self.stage.route {
            Some(route) => self.send(route, produce).map(|()| Receipt::default())?,
            None => self.write_result(produce)?,
        };
        if self.job.keeps_state && self.stage.is_first_copy {
            receipt.node = self.stage.head();
            receipt.indexes = state.write(&circuit, self.staging)?;
        }
        Ok(receipt)
    }

    /// This task's share of a source. Ballista does not tell a task its number, so a source stage gets it as its input.
    fn share_of_source(&self, source: usize, columns: &[usize]) -> Result<Vec<Part>> {
        let source = self.job.bound.sources_in_order()?[source];
        let mut parts = Vec::new();
        for batch in self.task_io.input(0) {
            for index in super::plan::share_numbers(&batch?) {
                let share = Share { index, of: self.stage.shares };
                parts.extend(source.share(self.env, columns, share)?);
            }
        }
        Ok(parts)
    }

    /// Reads the input `number`. Each item holds the entries of one batch, grouped by part. Receipts are moved to
    /// `self.receipts`.
    fn entries(&self, number: usize) -> impl Iterator<Item = Result<Vec<Entries>>> + Send + use<> {
        let receipts = self.receipts.clone();
        let balance = self.balance.clone();
        self.task_io.input(number).map(move |batch| {
            let (entries, found) = wire::unpack(&batch?)?;
            receipts.lock().extend(found);
            balance.fetch_sub(entries.iter().map(|part| part.len() as i64).sum(), Relaxed);
            Ok(entries)
        })
    }

    /// Sorts all entries that arrive on the route with this number, into one Z-set for each part.
    fn sorted(&self, route: usize) -> Result<Vec<ZSet>> {
        let mut sorters = Vec::new();
        for (number, _) in self.stage.inputs.iter().enumerate().filter(|(_, (_, feeds))| *feeds == route) {
            for parts in self.entries(number) {
                let parts = parts?;
                sorters.resize_with(sorters.len().max(parts.len()), || Sorter::new(self.env));
                sorters.iter().zip(&parts).try_for_each(|(sorter, entries)| sorter.push(entries))?;
            }
        }
        sorters.into_iter().map(|sorter| Ok(sorter.finish()?)).collect()
    }

    /// The rows of all inputs. They are streamed, so each part can be read only once.
    fn decoded(&self, layout: &Layout) -> Vec<Part> {
        let part = |number: usize| {
            let entries = Mutex::new(Some(self.entries(number)));
            let layout = layout.clone();
            Part::new(move || {
                let failed = |why: &dyn std::fmt::Display| ripple_storage::Error::Storage(why.to_string());
                let entries = entries.lock().take().ok_or_else(|| failed(&"a shuffle was read twice"))?;
                let layout = layout.clone();
                let batches = entries.map(move |entries| decode(&layout, &entries.map_err(|error| failed(&error))?));
                Ok(Box::new(batches.flat_map(|batches| match batches {
                    Ok(batches) => batches.into_iter().map(Ok).collect(),
                    Err(error) => vec![Err(error)],
                })))
            })
        };
        (0..self.stage.inputs.len()).map(part).collect()
    }

    /// Sends the rows of `produce` to the next stage. Rows for an aggregate are first reduced to a digest.
    fn send(&self, route: &Route, produce: impl FnOnce(&Sink) -> Result<()>) -> Result<()> {
        let layout = route.layout(&self.job.circuit)?;
        let send = |part: usize, entries: &Entries| {
            let batch = wire::pack_entries(&layout, route.split_columns, part, entries)?;
            self.balance.fetch_add(batch.num_rows() as i64, Relaxed);
            self.task_io.output(batch)
        };
        let Some(aggregate) = &route.digested_for else { return produce(&|batch| send(0, &layout.encode(&batch)?)) };
        for (part, sorted) in digest(self.env, aggregate, &layout, MAX_TASKS, produce)?.iter().enumerate() {
            let mut cursor = sorted.cursor();
            let mut entries = Entries::default();
            while cursor.advance()? {
                entries.push(cursor.entry(), cursor.change());
                if entries.len() >= BATCH_ROWS || entries.size() >= BATCH_BYTES {
                    send(part, &std::mem::take(&mut entries))?;
                }
            }
            send(part, &entries)?;
        }
        Ok(())
    }

    /// Writes the rows of `produce` as Parquet files, as a sorted index, or both, depending on what the table needs.
    fn write_result(&self, produce: impl FnOnce(&Sink) -> Result<()>) -> Result<Receipt> {
        let Job { table, needs, bound, .. } = self.job;
        let target = Target::new(table.name(), Mode::Plain, table.schema().clone());
        let files = TableWriter::open(self.env, self.staging, None, &target, Write::Overwrite, Checks::None)?;
        let sorter = Sorter::new(self.env);
        let layout = table.layout()?;
        let names = bound.schema();
        produce(&|batch| {
            let batch = named(&names, batch)?.conform(table.schema())?;
            if needs.sorted {
                sorter.push_rows(&layout, &batch)?;
            }
            Ok(if needs.files { files.push(batch) } else { Ok(()) }?)
        })?;
        let indexes = IndexWriter::new(self.env, self.staging);
        let sorted = indexes.add(&Index::default(), &sorter.finish()?, None)?;
        indexes.finish()?;
        Ok(Receipt { data: files.finish()?.view.table().base.clone(), sorted, ..Receipt::default() })
    }
}

/// Decodes weighted entries into Arrow batches.
fn decode(layout: &Layout, entries: &[Entries]) -> ripple_storage::Result<Vec<ZBatch>> {
    let mut decoder = layout.decoder();
    let mut batches = Vec::new();
    for (entry, weight) in entries.iter().flat_map(Entries::iter) {
        decoder.push(entry, weight)?;
        if decoder.is_full() {
            batches.push(decoder.finish()?);
        }
    }
    batches.push(decoder.finish()?);
    Ok(batches)
}

/// Supplies the input of a stage. A stage reads only one node, so the node's number is ignored.
struct StageFeed<'a> {
    env: &'a Env,
    circuit: &'a Circuit,
    state: &'a State,
    input: StageInput<'a>,
}

/// What a stage reads.
enum StageInput<'a> {
    Rows(Vec<Part>),
    /// The partial results that earlier tasks computed for this aggregate.
    Digest(&'a Aggregate, Digest),
}

impl Feed for StageFeed<'_> {
    fn push(&self, node: NodeId, _: usize, _: &[usize], sink: &Sink) -> Result<()> {
        match &self.input {
            StageInput::Rows(parts) => push_parts(self.env, parts.clone(), sink),
            StageInput::Digest(aggregate, digest) => {
                apply_digest(self.env, self.circuit, self.state, node, aggregate, digest.clone(), sink)
            }
        }
    }

    fn size(&self, _: usize) -> u64 {
        0
    }
}
