//! `pond test`: the Puddles arrive in rounds, after each of which the Pond's tables must equal a full recompute, and
//! the checks and declared tests must hold on the whole Puddles.

mod difference;
mod report;
mod rounds;
mod tester;

use arrow::{array::RecordBatch, compute::concat_batches};
use ripple_engine::{Catchment, CheckReport, Mode, Result, Rows, Severity, internal::CheckPolicy};

pub use self::report::TestReport;
use self::{difference::difference, report::Check, tester::RoundTester};
use super::{
    LocalContext, ScratchCatchment,
    hydrate::PuddleStore,
    puddles_root,
    run::{check_puddles, explain_missing, scratch_with_self_puddles},
};
use crate::{
    input::{InputFile, PartialFileRisk, TargetTable, observed_rows, open_input},
    manifest::{TestEntry, with_keys_for_flags},
    names::{TableRef, same},
    output::format_error,
    project::{Definition, Project, Runner, python::warn_of_skipped_puddles},
};

/// How to test a Pond. The default is eight rounds from seed 1.
#[derive(Debug, Clone)]
pub struct TestOptions {
    pub(crate) seed: u64,
    pub(crate) rounds: usize,
}

impl Default for TestOptions {
    fn default() -> Self {
        Self { seed: 1, rounds: 8 }
    }
}

impl TestOptions {
    /// The seed that decides which rows change in which round.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The number of rounds, of which the first is the first build. There is always at least one.
    #[must_use]
    pub fn rounds(self, rounds: usize) -> Self {
        Self { rounds: rounds.max(1), ..self }
    }
}

impl Project {
    /// Delivers the Puddles to the Pond in rounds of changes, as `ripple-run pond test` does.
    ///
    /// # Errors
    /// Fails if the test cannot be set up, as when a Puddle is missing. Wrong rows are not an error here: the report
    /// has them.
    pub async fn test(&self, options: TestOptions) -> Result<TestReport> {
        test(&Definition::new(self)?, &LocalContext::default(), options).await
    }
}

/// Compares each round with a recompute, and then runs the tests that `pond.toml` declares.
pub async fn test(definition: &Definition, local: &LocalContext, options: TestOptions) -> Result<TestReport> {
    warn_of_skipped_puddles(definition, &*local.observer);
    let puddles = fresh_puddles(definition, local).await?;
    let puddles = &puddles.catchment;
    check_puddles(definition, puddles, &[]).await?;
    let whole = scratch_with_self_puddles(definition, local, puddles).await?;
    let sources = Some(puddles.clone());
    let run = Runner { sources, checks: CheckPolicy::Report, ..Runner::new(local.observer.clone()) };
    let report = match run.execute(definition, &whole.catchment).await {
        Ok(report) => report,
        Err(error) => return Err(explain_missing(definition, puddles, error).await),
    };

    let mut tables = whole.catchment.tables(&definition.name).await?;
    // A view has no state that could go wrong. Its query is tested in the tables that read it.
    tables.retain(|table| table.mode != Mode::View);
    let mut tester = RoundTester::new(definition, local, puddles, &tables).await?;
    let mut checks = tester.play(&options).await?;
    if tester.incremental == 0 && options.rounds > 1 && !definition.puddles.is_empty() {
        local
            .observer
            .warn("no round took the incremental path; make a Puddle a Trickle by giving it `write` and `pk`");
    }
    checks.extend(report.checks.iter().map(|check| line_for(check, local)));
    for test in &definition.tests {
        let failure = run_declared_test(definition, test, &run, &whole.catchment).await;
        let failure = failure.map_err(|error| with_keys_for_flags(error).context(format!("test `{}`", test.name)))?;
        checks.push(Check { name: test.name.clone(), failure });
    }
    Ok(TestReport::new(&definition.name, &options, tester.incremental, checks))
}

/// The report's line for one of the Pond's checks. One that only warns passes, with its warning.
fn line_for(check: &CheckReport, local: &LocalContext) -> Check {
    let mut failure = check.failure();
    if let Some(rows) = failure.take_if(|_| check.severity == Severity::Warn) {
        local.observer.warn(&rows);
    }
    Check { name: format!("check {}", check.name), failure }
}

/// The Puddles as they are defined now. Samples of a Catchment, and files placed by hand, come from `puddles/`.
async fn fresh_puddles(definition: &Definition, local: &LocalContext) -> Result<ScratchCatchment> {
    let hydrated = local.open(&puddles_root(definition)).await?;
    let scratch = local.scratch().await?;
    let store = PuddleStore { root: scratch.folder.path(), catchment: &scratch.catchment };
    let mut to_make: Vec<_> = definition.puddles.iter().collect();
    for pond in definition.sources.iter().chain([&definition.name]) {
        for table in hydrated.tables(pond).await? {
            let reference = TableRef::new(pond, &table.name);
            let target = reference.to_string();
            to_make.retain(|puddle| !(puddle.is_sample() && same(&puddle.target, &target)));
            if !to_make.iter().any(|puddle| puddle.covers(&target)) {
                store
                    .put(pond, &table.name, table.mode.into(), &table.pk, hydrated.query(reference.select_all()).await?)
                    .await?;
            }
        }
    }
    store.hydrate(definition, local, &to_make).await?;
    Ok(scratch)
}

/// Reads all of `rows` into one batch.
async fn collect_batch(rows: Rows) -> Result<RecordBatch> {
    let schema = rows.schema();
    concat_batches(&schema, &rows.collect().await?).map_err(format_error)
}

/// Runs one `[tests]` entry on the whole Puddles. Returns a description of its failure, or `None` if it passes.
async fn run_declared_test(
    definition: &Definition,
    test: &TestEntry,
    run: &Runner,
    outputs: &Catchment,
) -> Result<Option<String>> {
    let query = test.query.clone()?;
    let pond = run.begin(definition, outputs).await?;
    let got = async { collect_batch(pond.query(&query.text).rows().await?).await };
    let got = got.await.map_err(|error| query.locate(&error))?;
    let expected = match &test.expect {
        Some((patterns, read)) => {
            let files = InputFile::find(&definition.dir, patterns, PartialFileRisk::LateRows).await?;
            let input = open_input(files, read, TargetTable::fixed(got.schema()), &run.observer).await?;
            collect_batch(observed_rows(&input, &test.name, &run.observer)).await?
        }
        None => RecordBatch::new_empty(got.schema()),
    };
    difference(&got, &expected).map_err(format_error)
}
