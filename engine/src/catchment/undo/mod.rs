//! The calls that correct a Pond after the fact. Each is one commit of its own.

mod consumers;
mod erase;
mod rename;
mod restore;

use ripple_planner::recipe::TableRef;
use ripple_storage::{Snapshot, TableView, names};

pub use self::{
    consumers::Consumer,
    erase::{Erase, Erased},
};
use super::Catchment;
use crate::{
    Error, Purpose, Report, Result, job,
    refresh::evaluate_checks,
    run::{PondRun, Settings, conflict_if_overtaken},
    shared::Retries,
    source::Source,
};

impl Catchment {
    /// Does `work` in a run of the existing Pond `pond`, and commits. If another writer commits first, it starts again.
    async fn correct<T: Send + 'static>(
        &self,
        pond: &str,
        settings: Settings,
        work: impl Fn(&PondRun) -> Result<T> + Clone + Send + 'static,
    ) -> Result<(T, Report)> {
        // Beginning a run would make a folder for a mistyped name.
        if self.with_pond(pond, |pond| Ok(pond.manifest().version == 0 && pond.table_names()?.is_empty())).await? {
            return Err(Error::build(format!("there is no Pond `{pond}` in {}", self.shared.store.locate(""))));
        }
        let settings = Settings { functions: self.functions.clone(), ..settings };
        let mut retries = Retries::default();
        loop {
            let permit = match settings.purpose {
                Purpose::Write => Some(self.shared.write_queues.enter(pond, self.shared.wait_for_turn).await),
                _ => None,
            };
            let (shared, pond, settings, work) = (self.shared.clone(), pond.to_owned(), settings.clone(), work.clone());
            let attempt = job::run(move || {
                let run = PondRun::begin(shared, &pond, settings, permit)?;
                let done = work(&run).map_err(|error| conflict_if_overtaken(&run.txn, error))?;
                let checks = evaluate_checks(&run)?;
                Ok((done, run.commit(checks)?))
            });
            if let Some(result) = retries.finish_or_pause(attempt.await).await {
                return result;
            }
        }
    }
}

/// Splits `reference` into its Pond and its table.
fn pond_and_table(reference: &str) -> Result<(String, String)> {
    match TableRef::parse(reference) {
        TableRef { pond: Some(pond), table } => Ok((pond.to_owned(), table.to_owned())),
        _ => Err(Error::build(format!("`{reference}` does not say which Pond it is in; write `pond.{reference}`"))),
    }
}

/// The table `name` of the run's Pond. It refuses a view, a log and a bare file.
fn own_table(run: &PondRun, name: &str) -> Result<TableView> {
    let source = Source::get(&run.shared.store, run.txn.base(), name)?;
    if !source.is_rows() {
        let table = source.view.name();
        let table = names::strip_suffix(table, names::DROPLOG_SUFFIX).unwrap_or(table);
        return Err(Error::build(format!("`{}` follows its table; name `{table}` instead", source.name())));
    }
    source.view.check_not_bare()?;
    Ok(source.view)
}

/// The table that belongs to `table` of `pond` and has this `suffix`, if there is one.
fn companion(pond: &Snapshot, table: &str, suffix: &str) -> Option<TableView> {
    let (name, table) = pond.manifest().table(&format!("{table}{suffix}"))?;
    Some(TableView::new(pond.folder().clone(), name, table.clone()))
}
