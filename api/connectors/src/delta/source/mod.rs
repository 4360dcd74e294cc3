//! Keeps a Ripple table equal to a Delta table.

mod change;
mod plan;
mod stream;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use ripple_engine::{
    ErrorKind, IntoNames, Pond, Purpose, Reason, Result, Strategy, Verdict, WriteTable,
    internal::{
        PondExt, blocking,
        mirror::{self, TableInRun, amend_report, table_in_run},
        same,
    },
};
use ripple_storage::{Env, TableView};

pub use self::plan::DeltaVersion;
use self::{
    change::Fallback,
    plan::{Plan, Progress},
    stream::{plain_rows, weighted_rows},
};
use super::{
    place::Place,
    reader::{MissingFile, Reader, WeightedFile},
};

/// A Delta table that a merge Trickle follows.
#[derive(Debug, Clone)]
pub struct DeltaSource {
    location: PathBuf,
    pk: Vec<String>,
    replace_schema: bool,
}

impl DeltaSource {
    /// The Delta table in the folder `location`, or at `s3://bucket/prefix`.
    pub fn new(location: impl Into<PathBuf>) -> Self {
        Self { location: location.into(), pk: Vec::new(), replace_schema: false }
    }

    /// The columns that identify a row. Without them, the table may hold equal rows, and the change feed is not used.
    #[must_use]
    pub fn pk(self, columns: impl IntoNames) -> Self {
        Self { pk: columns.into_names(), ..self }
    }

    /// Lets the Ripple table follow when the Delta table loses a column or changes a type. Its history then starts again.
    #[must_use]
    pub fn replace_schema(self, replace_schema: bool) -> Self {
        Self { replace_schema, ..self }
    }

    /// Its folder or URL.
    pub fn location(&self) -> &Path {
        &self.location
    }

    /// The Delta table's latest version. Only the end of its log is listed, so this is cheap enough to poll.
    ///
    /// # Errors
    /// If there is no Delta table at the location, or the store fails.
    pub async fn latest_version(&self) -> Result<DeltaVersion> {
        let location = self.location.clone();
        blocking(move || DeltaVersion::latest(&Place::open(&location)?)).await
    }

    /// Brings the run's `table` up to the Delta table's latest version, and says whether that changed it.
    ///
    /// Only the versions since the last committed call are read. Where that is impossible, as after a `VACUUM`, all rows
    /// are read and compared, and the run's report says why. Either way only the difference is logged.
    ///
    /// # Errors
    /// [`ErrorKind::Input`] if there is no Delta table that can be read, [`ErrorKind::Storage`] if the store fails, and
    /// [`ErrorKind::Delta`] if its rows do not fit the table, as with a repeated pk.
    pub async fn load(&self, pond: &Pond, table: &str) -> Result<bool> {
        self.load_with(pond, table, |write| write).await
    }

    /// As [`load`](Self::load). `options` adds to each write such options as [`WriteTable::retain_n`].
    ///
    /// # Errors
    /// As [`load`](Self::load).
    pub async fn load_with(
        &self,
        pond: &Pond,
        table: &str,
        options: impl Fn(WriteTable) -> WriteTable + Send + Sync,
    ) -> Result<bool> {
        let TableInRun { view, env, purpose, ivm } = table_in_run(pond, table).await?;
        // In a local run, a Puddle of the table stands in for the Delta table.
        if view.as_ref().is_some_and(|view| view.table().seed) {
            pond.keep(table);
            return Ok(false);
        }
        let location = self.location.clone();
        let place = Arc::new(blocking(move || Place::open(&location)).await?);
        let progress = pond.note(&Progress::note(table)).and_then(|note| serde_json::from_str(&note).ok());
        if let Some(view) = view.clone().filter(|_| purpose == Purpose::Verify) {
            let verdict = blocking(move || verify(&place, &env, &view, progress)).await?;
            pond.keep(table);
            amend_report(pond, table, |report| report.verdict = Some(verdict));
            return Ok(false);
        }

        let last = self.last_state(view, progress, ivm);
        let plan = blocking(move || Plan::new(&place, last)).await?;
        let load =
            Load { source: self, pond, table, options: &options, plan: &plan, reads_rows: purpose == Purpose::Write };
        let has_changed = load.run().await?;
        if let Some(view) = table_in_run(pond, table).await?.view.filter(|_| load.reads_rows) {
            let progress = serde_json::json!(Progress::new(&plan.reader, plan.version, &view));
            pond.set_note(Progress::note(table), progress.to_string())?;
        }
        Ok(has_changed)
    }

    /// The table and how far it has read, or why the run cannot go on from there.
    fn last_state(
        &self,
        view: Option<TableView>,
        progress: Option<Progress>,
        ivm: bool,
    ) -> Result<(TableView, Progress), Fallback> {
        let view = view.ok_or_else(|| Fallback::new(Reason::FirstRun, "the table is new"))?;
        let stored_pk = &view.table().pk;
        let is_stored = |column: &String| stored_pk.iter().any(|stored| same(stored, column));
        let has_same_pk = self.pk.is_empty() || self.pk.len() == stored_pk.len() && self.pk.iter().all(is_stored);
        match progress {
            _ if !ivm => Err(Fallback::new(Reason::IvmOff, "ivm is off")),
            _ if !has_same_pk => Err(Fallback::new(Reason::DefinitionChanged, "its pk was changed")),
            None => Err(Fallback::new(Reason::StateLost, "the table has not followed this Delta table before")),
            Some(progress) => Ok((view, progress)),
        }
    }
}

/// One write of a Delta table's rows, or of its change, to a table.
struct Load<'a> {
    source: &'a DeltaSource,
    pond: &'a Pond,
    table: &'a str,
    options: &'a (dyn Fn(WriteTable) -> WriteTable + Send + Sync),
    plan: &'a Plan,
    /// False in a run that only explains.
    reads_rows: bool,
}

impl Load<'_> {
    async fn run(&self) -> Result<bool> {
        let fallback = match &self.plan.change {
            Err(fallback) => fallback.clone(),
            Ok((since, files)) => match self.apply_change(*since, files).await {
                Err(error) if MissingFile::caused(&error) => {
                    let why = format!("the Delta table's history since version {since} has been vacuumed");
                    Fallback::new(Reason::BehindRetention, why)
                }
                // Rows may have been erased from the table. If the Delta table is at fault, the comparison fails too.
                Err(error) if error.kind() == ErrorKind::Delta => {
                    Fallback::new(Reason::StateLost, "the Delta table's change does not fit the stored rows")
                }
                done => return done,
            },
        };
        self.compare_all(fallback).await
    }

    /// Writes the change that `files` hold.
    async fn apply_change(&self, since: u64, files: &[WeightedFile]) -> Result<bool> {
        let Self { pond, table, plan, reads_rows, .. } = *self;
        let latest = plan.version.number();
        if since == latest && !reads_rows {
            pond.keep(table);
            return Ok(false);
        }
        // Even an empty change is written, since the table's options may have been edited.
        let files = if reads_rows { files } else { &[] };
        let write = pond.apply_zset(table, weighted_rows(&plan.reader, files.to_vec()));
        // Replacing the schema would end the table's history when it only gains a column.
        let has_changed = (self.options)(write).replace_schema(false).await?;
        amend_report(pond, table, |report| {
            report.bytes_read += size_of(files);
            if !reads_rows {
                report.detail = Some(format!("it reads the Delta table's change from version {since} to {latest}"));
            }
        });
        Ok(has_changed)
    }

    /// Writes all rows of the Delta table as the table's new state.
    async fn compare_all(&self, Fallback { reason, why }: Fallback) -> Result<bool> {
        let Self { source, pond, table, plan, reads_rows, .. } = *self;
        let reader = plan.reader.clone();
        let files = if reads_rows { blocking(move || reader.files()).await? } else { Vec::new() };
        let files: Vec<_> = files.into_iter().map(|file| WeightedFile::new(file, 1)).collect();
        let bytes = size_of(&files);
        let write = (self.options)(pond.merge_table(table, plain_rows(&plan.reader, files)));
        let write = if source.pk.is_empty() { write } else { write.pk(&source.pk) };
        let has_changed = write.replace_schema(source.replace_schema).await?;
        amend_report(pond, table, |report| {
            report.bytes_read += bytes;
            if has_changed {
                report.strategy = Strategy::Full;
                report.reason = report.reason.or(Some(reason));
            }
            if !matches!(reason, Reason::FirstRun | Reason::IvmOff) {
                let version = plan.version.number();
                report.detail =
                    Some(format!("{why}, so all of version {version} is read, and its difference is logged"));
            }
        });
        Ok(has_changed)
    }
}

/// The total size of `files`, in bytes.
fn size_of(files: &[WeightedFile]) -> u64 {
    files.iter().filter_map(|weighted| weighted.file.size).sum()
}

/// Compares `table` with the version of the Delta table that it last read.
fn verify(place: &Arc<Place>, env: &Env, table: &TableView, progress: Option<Progress>) -> Result<Verdict> {
    let Some(progress) = progress else { return Ok(mirror::skipped("it has not read its Delta table yet")) };
    let latest = Reader::open(place, DeltaVersion::latest(place)?.number())?;
    if let Some(flaw) = progress.flaw(place, &latest, table)? {
        return Ok(mirror::skipped(flaw.why));
    }
    let version = progress.version.number();
    let gone = || Ok(mirror::skipped(format!("the Delta table no longer has version {version}")));
    let Ok(reader) = Reader::open(place, version) else { return gone() };
    let layout = table.layout()?;
    match reader.sorted(env, reader.files()?, 1, &layout) {
        Err(error) if MissingFile::caused(&error) => gone(),
        rows => mirror::verdict(&table.sorted_rows(env)?, &rows?, &layout),
    }
}
