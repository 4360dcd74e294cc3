//! What a connector needs to keep a table equal to a copy outside the Catchment, in either direction.

use std::time::Duration;

use ripple_planner::recipe::TableRef;
use ripple_storage::{Env, Snapshot, TableView, index::ZSet, manifest::Mode, row::Layout};

use crate::{Catchment, Error, Pond, Purpose, Result, TableReport, Verdict, source::Source};

/// The latest committed version of `pond.table`. It blocks.
pub fn committed_table(catchment: &Catchment, reference: &str) -> Result<TableView> {
    let TableRef { pond: Some(pond), table } = TableRef::parse(reference) else {
        return Err(Error::build(format!("`{reference}` does not say which Pond it is in; write `pond.{reference}`")));
    };
    let store = &catchment.shared.store;
    match Source::get(store, &Snapshot::latest(store, pond)?, table)? {
        source if source.table_name() == source.view.name() && source.view.table().mode != Mode::Ledger => {
            Ok(source.view)
        }
        _ => Err(Error::build(format!("`{reference}` is not a stored table; name a table itself"))),
    }
}

/// The settings of a Catchment that apply to its copies too.
#[derive(Debug, Clone)]
pub struct CatchmentSettings {
    /// Its threads, memory and clock.
    pub env: Env,
    /// How long a file is kept after the last version that needed it.
    pub grace: Duration,
    /// Its folder or URL.
    pub root: String,
}

/// The settings of `catchment`.
pub fn catchment_settings(catchment: &Catchment) -> CatchmentSettings {
    let shared = &catchment.shared;
    CatchmentSettings { env: shared.env.clone(), grace: shared.grace, root: shared.store.locate("") }
}

/// Gives a warning to whoever opened `catchment`.
pub fn warn(catchment: &Catchment, message: &str) {
    catchment.shared.warnings.warn(message);
}

/// One of a run's own tables, with the settings of that run.
#[derive(Debug, Clone)]
pub struct TableInRun {
    /// The table as the run sees it now, if it exists.
    pub view: Option<TableView>,
    /// The run's threads and memory.
    pub env: Env,
    /// What the run is for.
    pub purpose: Purpose,
    /// Whether the run may trust what earlier runs have stored.
    pub ivm: bool,
}

/// Looks up `table` in the run's own Pond.
pub async fn table_in_run(pond: &Pond, table: &str) -> Result<TableInRun> {
    let table = table.to_owned();
    pond.spawn_with_run(move |run, _| {
        let view = run.txn.snapshot().table(&table)?;
        Ok(TableInRun { view, env: run.shared.env.clone(), purpose: run.settings.purpose, ivm: run.settings.ivm })
    })
    .await
}

/// Edits the entry for `table` in the run's report.
pub fn amend_report(pond: &Pond, table: &str, amend: impl FnOnce(&mut TableReport)) {
    pond.with_run(|run| run.amend_report(table, amend));
}

/// Compares the rows that a copy holds with those that it should hold. Both are entries of `layout`.
pub fn verdict(held: &ZSet, wanted: &ZSet, layout: &Layout) -> Result<Verdict> {
    Ok(Verdict::of(held, wanted, layout)?)
}

/// The verdict on a copy that cannot be compared, because of `why`.
pub fn skipped(why: impl Into<String>) -> Verdict {
    Verdict::Skipped { why: why.into() }
}
