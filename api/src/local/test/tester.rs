//! Runs the rounds of `pond test`, and compares each with a full recompute.
//!
//! The recompute is a first run in an empty Catchment. That does not work for a table that depends on its history: an
//! append table, one with a self-Puddle, and any table that reads them. Those are compared with a twin of the Pond,
//! which goes through the same rounds with `ivm` off.

use std::sync::Arc;

use arrow::array::RecordBatch;
use rand::{SeedableRng, rngs::StdRng};
use ripple_engine::{Catchment, Error, Result, Strategy, TableInfo, internal::CheckPolicy};

use super::{TestOptions, collect_batch, difference::difference, report::Check, rounds::PuddleTable};
use crate::{
    local::{
        LocalContext, ScratchCatchment,
        run::{scratch_with_self_puddles, self_puddles},
    },
    names::{TableRef, same},
    observer::Silent,
    output::format_error,
    project::{Definition, Runner},
    write::{TableOptions, write_rows},
};

/// The Pond under test, and the Catchments that it is compared with.
pub struct RoundTester<'a> {
    definition: &'a Definition,
    local: &'a LocalContext,
    puddles: &'a Catchment,
    /// Each table, and whether it depends on its history.
    tables: Vec<(String, bool)>,
    /// Receives the Puddles, round by round.
    sources: ScratchCatchment,
    /// Holds the Pond, maintained incrementally.
    under_test: ScratchCatchment,
    /// Holds the Pond, recomputed in every round.
    twin: ScratchCatchment,
    /// The number of times that a table has been maintained incrementally.
    pub incremental: usize,
}

impl<'a> RoundTester<'a> {
    /// Prepares empty Catchments to test the Pond's `tables`.
    pub async fn new(
        definition: &'a Definition,
        local: &'a LocalContext,
        puddles: &'a Catchment,
        tables: &[TableInfo],
    ) -> Result<Self> {
        let seeds = self_puddles(definition, puddles).await?;
        let is_root = |table: &TableInfo| {
            table.mode == ripple_engine::Mode::Append || seeds.iter().any(|seed| same(&seed.name, &table.name))
        };
        let writes = |ripple: usize, table: &TableInfo| {
            let ripple = &definition.ripples[ripple];
            table.ripple.as_ref() == Some(&ripple.name) || ripple.writes.iter().any(|name| same(name, &table.name))
        };
        let ripples = 0..definition.ripples.len();
        let roots = ripples.clone().map(|ripple| tables.iter().any(|table| is_root(table) && writes(ripple, table)));
        let depends_on_history = definition.graph.with_descendants(roots.collect());
        let tables = tables.iter().map(|table| {
            (
                table.name.clone(),
                is_root(table) || ripples.clone().any(|ripple| depends_on_history[ripple] && writes(ripple, table)),
            )
        });
        Ok(Self {
            tables: tables.collect(),
            sources: local.scratch().await?,
            under_test: scratch_with_self_puddles(definition, local, puddles).await?,
            twin: scratch_with_self_puddles(definition, local, puddles).await?,
            incremental: 0,
            definition,
            local,
            puddles,
        })
    }

    /// Reads the Puddles of all Sources, and of the tables that follow PostgreSQL, into memory.
    async fn puddle_tables(&self) -> Result<Vec<PuddleTable>> {
        let mut puddle_tables = Vec::new();
        let own = Some(&self.definition.name).filter(|name| !self.definition.has_source(name));
        for source in self.definition.sources.iter().chain(own) {
            for TableInfo { pond, name, mode, pk, .. } in self.puddles.tables(source).await? {
                if !self.definition.has_source(&pond) && !self.definition.follows(&pond, &name) {
                    continue;
                }
                let target = format!("{pond}.{name}");
                let fixed = self.definition.puddles.iter().any(|puddle| puddle.fixed && puddle.covers(&target));
                let rows = contents(self.puddles, &pond, &name).await?;
                puddle_tables.push(PuddleTable { pond, table: name, mode: mode.into(), pk, fixed, rows });
            }
        }
        Ok(puddle_tables)
    }

    /// Runs the rounds until one fails, and returns one check for each table.
    pub async fn play(&mut self, &TestOptions { seed, rounds }: &TestOptions) -> Result<Vec<Check>> {
        let puddle_tables = self.puddle_tables().await?;
        let mut random = StdRng::seed_from_u64(seed);
        let writes = puddle_tables.iter().map(|puddle| puddle.split(rounds, &mut random));
        let writes = writes.collect::<Result<Vec<_>, _>>().map_err(format_error)?;
        let mut checks = Vec::new();
        for round in 0..rounds {
            self.local.observer.start(&format!("round {} of {rounds}", round + 1), None);
            for (puddle, writes) in puddle_tables.iter().zip(&writes) {
                let Some(rows) = writes[round].clone() else { continue };
                let pond = self.sources.catchment.begin(&puddle.pond).await?;
                let options = TableOptions { pk: puddle.pk.clone(), ..TableOptions::default() };
                write_rows(&pond, &puddle.table, puddle.mode, &options, rows.into()).await?;
                pond.commit().await?;
            }
            let when = format!("round {} of seed {seed}", round + 1);
            let failed = |error: Error| {
                vec![Check { name: "every round runs".into(), failure: Some(format!("{when}: {error}")) }]
            };
            checks = self.compare_with_recompute(&when).await.unwrap_or_else(failed);
            if checks.iter().any(|check| check.failure.is_some()) {
                break;
            }
        }
        Ok(checks)
    }

    /// Runs the Pond over the Sources as they stand, and compares each table with its recompute.
    async fn compare_with_recompute(&mut self, when: &str) -> Result<Vec<Check>> {
        let Self { definition, local, .. } = *self;
        let sources = Some(self.sources.catchment.clone());
        // Thresholds are off, because nearly any change to a small Puddle would pass one. Warnings are not shown,
        // because the run on the whole Puddles has shown them. Checks need not hold for a part of the Puddles.
        let run = Runner { sources, thresholds: false, checks: CheckPolicy::Skip, ..Runner::new(Arc::new(Silent)) };
        let report = run.execute(definition, &self.under_test.catchment).await?;
        self.incremental += report.tables.iter().filter(|table| table.strategy == Strategy::Incremental).count();

        let recompute = Runner { ivm: false, ..run };
        let fresh = scratch_with_self_puddles(definition, local, self.puddles).await?;
        for (reference, depends_on_history) in [(&fresh, false), (&self.twin, true)] {
            if self.tables.iter().any(|(_, past)| *past == depends_on_history) {
                recompute.execute(definition, &reference.catchment).await?;
            }
        }
        let mut checks = Vec::new();
        for (table, depends_on_history) in &self.tables {
            let reference = if *depends_on_history { &self.twin } else { &fresh };
            let got = contents(&self.under_test.catchment, &definition.name, table).await?;
            let expected = contents(&reference.catchment, &definition.name, table).await?;
            let failure = difference(&got, &expected).map_err(format_error)?.map(|rows| format!("{when}: {rows}"));
            checks.push(Check { name: format!("{table} equals its recompute in every round"), failure });
        }
        Ok(checks)
    }
}

/// All rows of `pond.table`.
async fn contents(catchment: &Catchment, pond: &str, table: &str) -> Result<RecordBatch> {
    collect_batch(catchment.query(TableRef::new(pond, table).select_all()).await?).await
}
