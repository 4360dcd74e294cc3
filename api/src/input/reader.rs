//! Some files as one stream of batches.

use std::sync::{
    Arc, Mutex, MutexGuard, PoisonError,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use arrow::datatypes::SchemaRef;
use ripple_engine::{Error, ErrorKind, Result};

use super::{
    Batches,
    file::InputFile,
    notices::Notices,
    options::{EmptyRows, ReadOptions},
    part::{Assignment, Findings, Part},
    plan::{FileColumns, Memory, Plan, Target},
    workers::{Workers, until_error},
};
use crate::observer::SharedObserver;

/// The chunks that a guess rests on, shared among the files. Each file gets at least two.
const SAMPLE_CHUNKS: usize = 8;

/// How much of each text file is read to settle the columns.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Depth {
    /// All of it, so the file is parsed twice.
    Whole,
    /// Its start. The rest is checked as it is read, and the batches end in an error if it changes the outcome.
    Sample,
}

/// Some files whose columns are settled.
#[derive(Clone)]
pub struct Input {
    pub schema: SchemaRef,
    /// The number of rows, where every file tells.
    pub rows: Option<u64>,
    shared: Arc<Shared>,
}

struct Shared {
    request: Request,
    parts: Vec<(Part, Arc<Assignment>)>,
    /// The last file of which only the start was surveyed.
    last_sampled: Option<usize>,
    learned: Mutex<Learned>,
    has_failed: AtomicBool,
}

#[derive(Clone)]
struct Request {
    files: Vec<InputFile>,
    options: Arc<ReadOptions>,
    target: Arc<Target>,
    notices: Notices,
    workers: Workers,
}

/// What reading the rows has added to the samples.
struct Learned {
    /// `None` until there is something.
    columns: Option<Vec<FileColumns>>,
    memory: Memory,
}

impl Input {
    /// Settles the columns of `files`. It blocks.
    pub fn open(
        files: Vec<InputFile>,
        options: &ReadOptions,
        target: Target,
        observer: &SharedObserver,
        depth: Depth,
    ) -> Result<Self> {
        let empty_rows = options.empty_rows.or(target.keyed.then_some(EmptyRows::Skip));
        let options = Arc::new(ReadOptions { empty_rows, ..options.clone() });
        let workers = Workers::new(target.threads);
        Request { files, options, target: target.into(), notices: Notices::new(observer.clone()), workers }.open(depth)
    }

    /// If reading failed, perhaps because a sample misled, the same files with every row surveyed. It blocks.
    pub fn reopen(&self) -> Result<Option<Self>> {
        let may_be_misled = self.shared.last_sampled.is_some() && self.shared.has_failed.load(Relaxed);
        may_be_misled.then(|| self.shared.request.clone().open(Depth::Whole)).transpose()
    }

    /// What the table should remember. It is complete once the rows have been read.
    pub fn memory(&self) -> Memory {
        self.shared.learned().memory.clone()
    }

    /// One pass over the rows, file after file. No batch has rows of two files.
    pub fn batches(&self) -> Batches {
        let input = self.clone();
        Box::new(until_error((0..self.shared.parts.len()).flat_map(move |index| input.file_batches(index))))
    }

    /// The rows of one file. Samples are checked at the end of the last sampled file, so read all the files, in order.
    pub fn file_batches(&self, index: usize) -> Batches {
        let (part, assignment) = &self.shared.parts[index];
        let shared = self.shared.clone();
        let batches =
            part.batches(assignment, &self.shared.request.workers, move |findings| shared.learn(index, findings));
        let batches = batches.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));

        let shared = self.shared.clone();
        let check =
            std::iter::once_with(move || if shared.last_sampled == Some(index) { shared.check() } else { Ok(()) });
        let shared = self.shared.clone();
        Box::new(until_error(batches.chain(check.filter_map(|outcome| outcome.err().map(Err)))).inspect(move |batch| {
            shared.has_failed.fetch_or(batch.is_err(), Relaxed);
        }))
    }
}

impl Request {
    fn open(self, depth: Depth) -> Result<Input> {
        let max_chunks = match depth {
            Depth::Whole => usize::MAX,
            Depth::Sample => (SAMPLE_CHUNKS / self.files.len().max(1)).max(2),
        };
        let planned = self.survey(max_chunks)?;
        let (parts, columns): (Vec<_>, Vec<_>) = planned.into_iter().unzip();
        let last_sampled = parts.iter().rposition(Part::is_sampled);
        let Plan { schema, slots, memory } = match Plan::new(&columns, &self.options, &self.target, &self.notices) {
            // The rest of the files may settle what their starts leave open.
            Err(_) if last_sampled.is_some() => return self.open(Depth::Whole),
            plan => plan?,
        };
        let rows = parts.iter().map(|part| part.rows).sum();
        let assignments = columns.into_iter().zip(slots).map(|(columns, slots)| Assignment {
            columns,
            slots,
            schema: schema.clone(),
        });
        let parts = parts.into_iter().zip(assignments.map(Arc::new)).collect();
        let learned = Mutex::new(Learned { columns: None, memory });
        let shared = Shared { request: self, parts, last_sampled, learned, has_failed: AtomicBool::new(false) };
        Ok(Input { schema, rows, shared: Arc::new(shared) })
    }

    /// Many files are surveyed side by side, and a few are each shared among the threads.
    fn survey(&self, max_chunks: usize) -> Result<Vec<(Part, FileColumns)>> {
        let one_thread = Workers::new(Some(1));
        let all_threads = self.workers.clone();
        let has_many_files = self.files.len() >= 2 * all_threads.threads();
        let (across, within) = if has_many_files { (all_threads, one_thread) } else { (one_thread, all_threads) };
        let options = self.options.clone();
        let target = self.target.clone();
        let notices = self.notices.clone();
        let open = move |file: InputFile| Part::open(&file, &options, &target, &notices, &within, max_chunks);
        across.map(self.files.iter().cloned().map(Ok), |_| 0, open).collect()
    }
}

impl Shared {
    fn learned(&self) -> MutexGuard<'_, Learned> {
        self.learned.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn learn(&self, file: usize, findings: Findings) {
        for (position, survey) in findings {
            let samples = || self.parts.iter().map(|(_, assignment)| assignment.columns.clone()).collect();
            self.learned().columns.get_or_insert_with(samples)[file].columns[position].merge(survey);
        }
    }

    /// Fails unless all that is now known leads to the plan that the samples led to.
    fn check(&self) -> Result<()> {
        let mut learned = self.learned();
        let Some(columns) = &learned.columns else { return Ok(()) };
        let Request { options, target, notices, .. } = &self.request;
        let plan = Plan::new(columns, options, target, notices)?;
        if !plan.slots.iter().eq(self.parts.iter().map(|(_, assignment)| &assignment.slots)) {
            return Err(Error::new(ErrorKind::Input, "the start of a file is unlike the rest of it; load it again"));
        }
        learned.memory = plan.memory;
        Ok(())
    }
}
