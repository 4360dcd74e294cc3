//! `pond test`: the Puddles arrive in rounds, and after each the Pond's tables must equal a full recompute.
//!
//! The recompute is a first run in an empty Catchment. That cannot judge a table that depends on what came before (an
//! append table, one with a self-Puddle, and all that reads them), so those are held against a twin of the Pond that
//! lives through the same rounds with `ivm` off.

use std::fmt;

use arrow::{array::RecordBatch, compute::concat_batches};
use rand::{SeedableRng, rngs::StdRng};
use ripple_engine::{Catchment, Error, Result, Rows, Strategy, TableInfo};
use serde::Serialize;

use super::{
    Local, Scratch,
    difference::difference,
    hydrate::Store,
    puddles_root,
    rounds::Snapshot,
    run::{check_puddles, explain_missing, seeded},
};
use crate::{
    input,
    manifest::TestEntry,
    names::{same, select_all},
    observer::{observed_rows, open_input},
    output::{text::counted, unprintable},
    project::{Definition, Run},
    write::{TableOptions, write_rows},
};

/// How to test a Pond. The default is eight rounds from seed 1.
#[derive(Debug, Clone, Copy)]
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

/// What a test of a Pond found. Displayed, it shows each check, the rows that differed, and the seed.
#[derive(Debug, Serialize)]
#[must_use = "a test that found wrong rows is not an error; ask `passed`"]
pub struct TestReport {
    pond: String,
    seed: u64,
    rounds: usize,
    /// The number of times that a table was maintained incrementally.
    incremental: usize,
    passed: bool,
    checks: Vec<Check>,
}

#[derive(Debug, Serialize)]
struct Check {
    name: String,
    failure: Option<String>,
}

impl TestReport {
    /// Whether every round matched its recompute, and every declared test held.
    pub fn passed(&self) -> bool {
        self.passed
    }
}

impl fmt::Display for TestReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Check { name, failure } in &self.checks {
            match failure {
                None => writeln!(f, "ok      {name}")?,
                Some(failure) => writeln!(f, "FAILED  {name}\n        {}", failure.replace('\n', "\n        "))?,
            }
        }
        let failed = self.checks.iter().filter(|check| check.failure.is_some()).count();
        let (passed, updates) = (self.checks.len() - failed, counted(self.incremental as u64, "incremental update"));
        let (pond, seed, rounds) = (&self.pond, self.seed, self.rounds);
        write!(f, "\n{pond}: {passed} passed, {failed} failed, {updates} (--seed {seed} --rounds {rounds})")
    }
}

pub async fn test(definition: &Definition, local: &Local, options: TestOptions) -> Result<TestReport> {
    let puddles = fresh_puddles(definition, local).await?;
    let puddles = &puddles.catchment;
    check_puddles(definition, puddles, &[]).await?;
    let whole = seeded(definition, local, puddles).await?;
    let run = Run { sources: Some(puddles.clone()), ..Run::new(local.observer.clone()) };
    if let Err(error) = run.execute(definition, &whole.catchment).await {
        return Err(explain_missing(definition, puddles, error).await);
    }

    let tables = whole.catchment.tables(&definition.name).await?;
    let mut rounds = Rounds::new(definition, local, puddles, &tables).await?;
    let mut checks = rounds.play(options).await?;
    if rounds.incremental == 0 && options.rounds > 1 && !definition.puddles.is_empty() {
        local
            .observer
            .warn("no round took the incremental path; make a Puddle a Trickle by giving it `write` and `pk`");
    }
    for test in &definition.tests {
        let failure = declared(definition, test, &run, &whole.catchment).await;
        let failure = failure.map_err(|error| test.query.locate(&error.context(format!("test `{}`", test.name))))?;
        checks.push(Check { name: test.name.clone(), failure });
    }
    let (TestOptions { seed, rounds: count }, passed) = (options, checks.iter().all(|check| check.failure.is_none()));
    Ok(TestReport {
        pond: definition.name.clone(),
        seed,
        rounds: count,
        incremental: rounds.incremental,
        passed,
        checks,
    })
}

/// The Puddles as they are defined now. Samples of a Catchment, and files placed by hand, come from `puddles/`.
async fn fresh_puddles(definition: &Definition, local: &Local) -> Result<Scratch> {
    let (hydrated, scratch) = (local.open(&puddles_root(definition)).await?, local.scratch().await?);
    let store = Store { root: scratch.folder.path(), catchment: &scratch.catchment };
    let mut to_make: Vec<_> = definition.puddles.iter().collect();
    for pond in definition.sources.iter().chain([&definition.name]) {
        for table in hydrated.tables(pond).await? {
            let target = format!("{pond}.{}", table.name);
            to_make.retain(|puddle| !(puddle.is_sample() && same(&puddle.target, &target)));
            if !to_make.iter().any(|puddle| same(&puddle.target, &target)) {
                store
                    .put(pond, &table.name, table.mode.into(), &table.pk, hydrated.query(select_all(&target)).await?)
                    .await?;
            }
        }
    }
    store.hydrate(definition, local, &to_make).await?;
    Ok(scratch)
}

async fn gathered(rows: Rows) -> Result<RecordBatch> {
    let schema = rows.schema();
    concat_batches(&schema, &rows.collect().await?).map_err(unprintable)
}

async fn contents(catchment: &Catchment, pond: &str, table: &str) -> Result<RecordBatch> {
    gathered(catchment.query(select_all(&format!("{pond}.{table}"))).await?).await
}

/// How a declared test fails on the whole Puddles, if it does.
async fn declared(definition: &Definition, test: &TestEntry, run: &Run, outputs: &Catchment) -> Result<Option<String>> {
    let pond = run.begin(definition, outputs).await?;
    let got = gathered(pond.query(&test.query.text).rows().await?).await?;
    let expected = match &test.expect {
        Some((patterns, read)) => {
            let input =
                open_input(input::expand(&definition.dir, patterns)?, read, Some(got.schema()), &run.observer).await?;
            gathered(observed_rows(&input, &test.name, &run.observer)).await?
        }
        None => RecordBatch::new_empty(got.schema()),
    };
    difference(&got, &expected).map_err(unprintable)
}

/// The Pond under test and its judges.
struct Rounds<'a> {
    definition: &'a Definition,
    local: &'a Local,
    puddles: &'a Catchment,
    /// Each table, and whether it depends on what came before.
    tables: Vec<(String, bool)>,
    sources: Scratch,
    subject: Scratch,
    twin: Scratch,
    incremental: usize,
}

impl<'a> Rounds<'a> {
    async fn new(
        definition: &'a Definition,
        local: &'a Local,
        puddles: &'a Catchment,
        tables: &[TableInfo],
    ) -> Result<Self> {
        let seeds = puddles.tables(&definition.name).await?;
        let is_root = |table: &TableInfo| {
            table.mode == ripple_engine::Mode::Append || seeds.iter().any(|seed| same(&seed.name, &table.name))
        };
        let writes = |ripple: usize, table: &TableInfo| {
            definition.ripples[ripple].writes.iter().any(|name| same(name, &table.name))
        };
        let ripples = 0..definition.ripples.len();
        let roots = ripples.clone().map(|ripple| tables.iter().any(|table| is_root(table) && writes(ripple, table)));
        let has_past = definition.graph.spread(roots.collect());
        let tables = tables.iter().map(|table| {
            (
                table.name.clone(),
                is_root(table) || ripples.clone().any(|ripple| has_past[ripple] && writes(ripple, table)),
            )
        });
        Ok(Self {
            tables: tables.collect(),
            sources: local.scratch().await?,
            subject: seeded(definition, local, puddles).await?,
            twin: seeded(definition, local, puddles).await?,
            incremental: 0,
            definition,
            local,
            puddles,
        })
    }

    async fn snapshots(&self) -> Result<Vec<Snapshot>> {
        let mut snapshots = Vec::new();
        for source in &self.definition.sources {
            for TableInfo { pond, name, mode, pk, .. } in self.puddles.tables(source).await? {
                let target = format!("{pond}.{name}");
                let fixed = self.definition.puddles.iter().any(|puddle| puddle.fixed && same(&puddle.target, &target));
                let rows = contents(self.puddles, &pond, &name).await?;
                snapshots.push(Snapshot { pond, table: name, mode: mode.into(), pk, fixed, rows });
            }
        }
        Ok(snapshots)
    }

    /// One check for each table. The first round that goes wrong is the last one played.
    async fn play(&mut self, TestOptions { seed, rounds }: TestOptions) -> Result<Vec<Check>> {
        let (snapshots, mut random) = (self.snapshots().await?, StdRng::seed_from_u64(seed));
        let writes = snapshots.iter().map(|snapshot| snapshot.split(rounds, &mut random));
        let writes = writes.collect::<Result<Vec<_>, _>>().map_err(unprintable)?;
        let mut checks = Vec::new();
        for round in 0..rounds {
            self.local.observer.start(&format!("round {} of {rounds}", round + 1), None);
            for (snapshot, writes) in snapshots.iter().zip(&writes) {
                let Some(rows) = writes[round].clone() else { continue };
                let pond = self.sources.catchment.begin(&snapshot.pond).await?;
                let options = TableOptions { pk: snapshot.pk.clone(), ..TableOptions::default() };
                write_rows(&pond, &snapshot.table, snapshot.mode, &options, rows.into()).await?;
                pond.commit().await?;
            }
            let when = format!("round {} of seed {seed}", round + 1);
            let failed = |error: Error| {
                vec![Check { name: "every round runs".into(), failure: Some(format!("{when}: {error}")) }]
            };
            checks = self.judge(&when).await.unwrap_or_else(failed);
            if checks.iter().any(|check| check.failure.is_some()) {
                break;
            }
        }
        Ok(checks)
    }

    /// Runs the Pond over the Sources as they stand, and compares each table with its recompute.
    async fn judge(&mut self, when: &str) -> Result<Vec<Check>> {
        let Self { definition, local, .. } = *self;
        let sources = Some(self.sources.catchment.clone());
        // Puddles are small, so nearly any change would pass a threshold. The warnings have been shown once already.
        let run = Run { sources, thresholds: false, ..Run::new(Local::default().observer) };
        let report = run.execute(definition, &self.subject.catchment).await?;
        self.incremental += report.tables.iter().filter(|table| table.strategy == Strategy::Incremental).count();

        let (recompute, fresh) = (Run { ivm: false, ..run }, seeded(definition, local, self.puddles).await?);
        for (judge, has_past) in [(&fresh, false), (&self.twin, true)] {
            if self.tables.iter().any(|(_, past)| *past == has_past) {
                recompute.execute(definition, &judge.catchment).await?;
            }
        }
        let mut checks = Vec::new();
        for (table, has_past) in &self.tables {
            let judge = if *has_past { &self.twin } else { &fresh };
            let got = contents(&self.subject.catchment, &definition.name, table).await?;
            let expected = contents(&judge.catchment, &definition.name, table).await?;
            let failure = difference(&got, &expected).map_err(unprintable)?.map(|rows| format!("{when}: {rows}"));
            checks.push(Check { name: format!("{table} equals its recompute in every round"), failure });
        }
        Ok(checks)
    }
}
