//! Runs that go on after a failure: to commit all that does not depend on it, or to find every broken definition.

use std::sync::Arc;

use futures::lock::Mutex;
use ripple_engine::{
    Catchment, Error, ErrorKind, Pond, Purpose, Report, Result,
    internal::{join_errors, record_failure},
};

use super::{
    Definition, Ripple, Runner, checks,
    run::{OnFailure, Outcomes, in_order},
};
use crate::{
    names::{TableRef, same, tables_behind},
    observer::Silent,
};

/// A run that committed all that did not depend on its failures.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[must_use = "a failed Ripple is not an error here; look at `errors`"]
pub struct PartialRun {
    /// What was committed.
    pub report: Report,
    /// The errors of the Ripples and checks that failed. It is empty if none did.
    pub errors: Vec<Error>,
    /// The Ripples that were left out, because they failed or depend on a failure.
    pub left_out: Vec<String>,
}

impl Runner {
    /// Runs the Ripples, and commits those that do not depend on a failed Ripple or check, or on one of the Sources'
    /// `failed_tables`.
    ///
    /// A write cannot be taken out of a run. So if a failure has left one behind, the run starts again without it.
    pub async fn execute_past_failures(
        &self,
        definition: &Definition,
        catchment: &Catchment,
        failed_tables: &[String],
    ) -> Result<PartialRun> {
        let selected = definition.select(&self.only);
        let mut blocked = readers_of(definition, failed_tables);
        let mut failed_checks = Vec::new();
        let mut errors = Vec::new();
        loop {
            blocked = definition.graph.with_descendants(definition.with_whole_transactions(blocked));
            let to_run: Vec<_> =
                selected.iter().zip(&blocked).map(|(selected, blocked)| *selected && !blocked).collect();
            let failed = Mutex::new(Vec::new());
            let attempt = |pond: Pond| self.attempt(definition, pond, &to_run, &failed_checks, &failed);
            let outcome = self.begin(definition, catchment).run(attempt).await;

            let failed = failed.into_inner();
            let has_to_restart = must_restart(definition, &failed);
            for (ripple, error) in failed {
                blocked[ripple] = true;
                errors.push(error);
            }
            match outcome {
                Ok(report) => {
                    let blocked = definition.graph.with_descendants(blocked);
                    let left_out = (0..blocked.len()).filter(|&ripple| blocked[ripple] && selected[ripple]);
                    let left_out = left_out.map(|ripple| definition.ripples[ripple].name.clone()).collect();
                    return Ok(PartialRun { report: in_order(definition, report), errors, left_out });
                }
                Err(_) if has_to_restart => {}
                Err(error) => {
                    let known = failed_checks.len();
                    for check in error.failed_checks() {
                        if !failed_checks.contains(&check.name) {
                            failed_checks.push(check.name.clone());
                        }
                        block_tables(definition, &check.reads, &mut blocked);
                    }
                    errors.push(error);
                    if failed_checks.len() == known {
                        return Err(join_errors(errors).expect("an error has just been added"));
                    }
                }
            }
        }
    }

    /// Does the work of one run. The Ripples that fail are put in `failed`.
    async fn attempt(
        &self,
        definition: &Definition,
        pond: Pond,
        to_run: &[bool],
        failed_checks: &[String],
        failed: &Mutex<Vec<(usize, Error)>>,
    ) -> Result<()> {
        failed.lock().await.clear();
        let outcomes = self.run_ripples(definition, &pond, to_run, OnFailure::GoOn).await?;
        failed.lock().await.clone_from(&outcomes.failed);
        if let Some(error) = join_errors(outcomes.failed.iter().map(|(_, error)| error.clone())) {
            if must_restart(definition, &outcomes.failed) {
                return Err(error);
            }
            record_failure(&pond, error).await?;
        }
        checks::declare(definition, &pond, &outcomes.ran, failed_checks).await
    }

    /// `first`, together with the faults of all other definitions that can be planned without it.
    pub(super) async fn with_other_faults(
        &self,
        definition: &Definition,
        catchment: &Catchment,
        first: Error,
    ) -> Error {
        // A function is the user's code, so it is not called a second time only to look for faults.
        let functions = definition.graph.with_descendants(definition.ripples.iter().map(Ripple::is_function).collect());
        let selected = definition.select(&self.only).into_iter().zip(functions);
        let to_plan: Vec<_> = selected.map(|(is_selected, is_function)| is_selected && !is_function).collect();
        let planner = Self { purpose: Purpose::Explain, observer: Arc::new(Silent), ..self.clone() };
        let mut of_ripples = Vec::new();
        let plan = async {
            let pond = planner.begin(definition, catchment).await?;
            let Outcomes { ran, failed } = planner.run_ripples(definition, &pond, &to_plan, OnFailure::GoOn).await?;
            of_ripples = failed;
            checks::declare(definition, &pond, &ran, &[]).await?;
            pond.commit().await
        };
        let of_checks = plan.await.err().filter(|_| first.failed_checks().is_empty());
        let others = of_ripples.into_iter().map(|(_, error)| error).chain(of_checks);
        let mut faults: Vec<_> = others.filter(|error| error.kind() == ErrorKind::Build).collect();
        if !faults.iter().any(|fault| fault.to_string() == first.to_string()) {
            faults.insert(0, first.clone());
        }
        join_errors(faults).unwrap_or(first)
    }
}

/// Whether one of the `failed` Ripples may have left a write in the run.
fn must_restart(definition: &Definition, failed: &[(usize, Error)]) -> bool {
    failed.iter().any(|(ripple, _)| !definition.ripples[*ripple].is_atomic())
}

/// Marks the Ripples that read one of `tables`, which are given as `pond.table`.
fn readers_of(definition: &Definition, tables: &[String]) -> Vec<bool> {
    let is_among = |read: &String| {
        let read = TableRef::parse(read).qualified(&definition.name).to_string();
        tables_behind(&read).any(|read| tables.iter().any(|table| same(table, read)))
    };
    definition.ripples.iter().map(|ripple| ripple.reads.iter().any(is_among)).collect()
}

/// Marks the Ripples that write or read one of the `tables` that a failed check reads.
fn block_tables(definition: &Definition, tables: &[String], blocked: &mut [bool]) {
    blocked.iter_mut().zip(readers_of(definition, tables)).for_each(|(blocked, reads)| *blocked |= reads);
    tables.iter().filter_map(|table| definition.writer_of(table)).for_each(|writer| blocked[writer] = true);
}
