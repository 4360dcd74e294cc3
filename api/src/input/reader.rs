//! Reads several files as one stream of batches.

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
    open_file::{FilePlan, LateSurveys, OpenFile},
    options::{EmptyRows, ReadOptions},
    plan::{FileColumns, ReadPlan, TableMemory, TargetTable},
    workers::{Workers, until_error},
};
use crate::observer::SharedObserver;

/// The number of chunks from which types are guessed, shared among the files. Each file gets at least two.
const SAMPLE_CHUNKS: usize = 8;

/// How much of each text file is read to choose the types of its columns.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SurveyDepth {
    /// All of it, so the file is parsed twice.
    Whole,
    /// Only its start. The rest is checked as it is read, and the batches end in an error if it needs other types.
    Sample,
}

/// Open files whose columns have their types, ready to be read.
#[derive(Clone)]
pub struct Input {
    pub schema: SchemaRef,
    /// The number of rows, if it is known for every file. It may include empty rows that are then left out.
    pub rows: Option<u64>,
    shared: Arc<Shared>,
}

/// The state that the clones of an [`Input`] and its readers share.
struct Shared {
    request: ReadRequest,
    open_files: Vec<(OpenFile, Arc<FilePlan>)>,
    /// The last file of which only the start was surveyed.
    last_sampled: Option<usize>,
    learned: Mutex<LateEvidence>,
    has_failed: AtomicBool,
}

/// The files to read and their settings, which are kept so that the files can be opened again.
#[derive(Clone)]
struct ReadRequest {
    files: Vec<InputFile>,
    options: Arc<ReadOptions>,
    target: Arc<TargetTable>,
    notices: Notices,
    workers: Workers,
}

/// What the rows after the samples have shown.
struct LateEvidence {
    /// The surveys of all files, with the later rows added. `None` while those have shown nothing new.
    columns: Option<Vec<FileColumns>>,
    memory: TableMemory,
}

impl Input {
    /// Opens `files`, and chooses the types of their columns. It blocks.
    pub fn open(
        files: Vec<InputFile>,
        options: &ReadOptions,
        target: TargetTable,
        observer: &SharedObserver,
        depth: SurveyDepth,
    ) -> Result<Self> {
        let empty_rows = options.empty_rows.or((!target.pk.is_empty()).then_some(EmptyRows::Skip));
        let options = Arc::new(ReadOptions { empty_rows, ..options.clone() });
        let workers = Workers::new(target.threads);
        ReadRequest { files, options, target: target.into(), notices: Notices::new(observer.clone()), workers }
            .open(depth)
    }

    /// If reading failed and the types came from samples, opens the same files again with every row surveyed. It
    /// blocks.
    pub fn reopen(&self) -> Result<Option<Self>> {
        let may_be_misled = self.shared.last_sampled.is_some() && self.shared.has_failed.load(Relaxed);
        may_be_misled.then(|| self.shared.request.clone().open(SurveyDepth::Whole)).transpose()
    }

    /// What the table should remember. It is complete once the rows have been read.
    pub fn memory(&self) -> TableMemory {
        self.shared.learned().memory.clone()
    }

    /// One pass over the rows, file after file. No batch has rows of two files.
    pub fn batches(&self) -> Batches {
        let input = self.clone();
        Box::new(until_error((0..self.shared.open_files.len()).flat_map(move |index| input.file_batches(index))))
    }

    /// The rows of one file. Samples are checked at the end of the last sampled file, so read all the files, in order.
    pub fn file_batches(&self, index: usize) -> Batches {
        let (open_file, file_plan) = &self.shared.open_files[index];
        let shared = self.shared.clone();
        let batches = open_file
            .batches(file_plan, &self.shared.request.workers, move |late_surveys| shared.learn(index, late_surveys));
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

impl ReadRequest {
    /// Surveys the files, and plans the read.
    fn open(self, depth: SurveyDepth) -> Result<Input> {
        let max_chunks = match depth {
            SurveyDepth::Whole => usize::MAX,
            SurveyDepth::Sample => (SAMPLE_CHUNKS / self.files.len().max(1)).max(2),
        };
        let planned = self.survey(max_chunks)?;
        let (open_files, columns): (Vec<_>, Vec<_>) = planned.into_iter().unzip();
        let last_sampled = open_files.iter().rposition(OpenFile::is_sampled);
        let ReadPlan { schema, mappings, memory } =
            match ReadPlan::new(&columns, &self.options, &self.target, &self.notices) {
                // The later rows may decide what the samples leave ambiguous.
                Err(_) if last_sampled.is_some() => return self.open(SurveyDepth::Whole),
                plan => plan?,
            };
        let rows = open_files.iter().map(|open_file| open_file.rows).sum();
        let file_plans = columns.into_iter().zip(mappings).map(|(columns, mappings)| FilePlan {
            columns,
            mappings,
            schema: schema.clone(),
        });
        let open_files = open_files.into_iter().zip(file_plans.map(Arc::new)).collect();
        let learned = Mutex::new(LateEvidence { columns: None, memory });
        let shared = Shared { request: self, open_files, last_sampled, learned, has_failed: AtomicBool::new(false) };
        Ok(Input { schema, rows, shared: Arc::new(shared) })
    }

    /// Opens and surveys each file. With many files, each thread takes whole files. With few, the threads share each
    /// file.
    fn survey(&self, max_chunks: usize) -> Result<Vec<(OpenFile, FileColumns)>> {
        let one_thread = Workers::new(Some(1));
        let all_threads = self.workers.clone();
        let has_many_files = self.files.len() >= 2 * all_threads.threads();
        let (across, within) = if has_many_files { (all_threads, one_thread) } else { (one_thread, all_threads) };
        let options = self.options.clone();
        let target = self.target.clone();
        let notices = self.notices.clone();
        let open = move |file: InputFile| OpenFile::open(&file, &options, &target, &notices, &within, max_chunks);
        across.map(self.files.iter().cloned().map(Ok), |_| 0, open).collect()
    }
}

impl Shared {
    fn learned(&self) -> MutexGuard<'_, LateEvidence> {
        self.learned.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds the surveys of later rows to those of the file at `file`.
    fn learn(&self, file: usize, late_surveys: LateSurveys) {
        for (position, survey) in late_surveys {
            let samples = || self.open_files.iter().map(|(_, file_plan)| file_plan.columns.clone()).collect();
            self.learned().columns.get_or_insert_with(samples)[file].columns[position].merge(survey);
        }
    }

    /// Plans again with the evidence of all rows, and fails if that plan differs from the one that was used.
    fn check(&self) -> Result<()> {
        let mut learned = self.learned();
        let Some(columns) = &learned.columns else { return Ok(()) };
        let ReadRequest { options, target, notices, .. } = &self.request;
        let plan = ReadPlan::new(columns, options, target, notices)?;
        if !plan.mappings.iter().eq(self.open_files.iter().map(|(_, file_plan)| &file_plan.mappings)) {
            return Err(Error::new(ErrorKind::Input, "the start of a file is unlike the rest of it; load it again"));
        }
        learned.memory = plan.memory;
        Ok(())
    }
}
