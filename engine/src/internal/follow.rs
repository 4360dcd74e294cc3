//! What a connector needs to keep a table equal to one in another database.

use arrow::datatypes::{Schema, SchemaRef};
use ripple_storage::row::Layout;

pub use crate::feed::{Edit, EditLog, Edits};
use crate::{
    Pond, Purpose, Result, Rows, WriteTable,
    feed::{Feed, tagged_schema},
    run::AfterCommit,
};

/// What the run is for.
pub fn purpose(pond: &Pond) -> Result<Purpose> {
    pond.with_run(|run| run.settings.purpose).ok_or_else(|| pond.ended())
}

/// Whether the run is a local one, whose Sources are Puddles.
pub fn is_local(pond: &Pond) -> bool {
    pond.with_run(|run| run.settings.sources_from.is_some()) == Some(true)
}

/// Whether this is the run's first call for `connector`.
pub fn is_first_use(pond: &Pond, connector: &'static str) -> bool {
    pond.with_run(|run| run.is_first_use(connector)) != Some(false)
}

/// The path or URL of the Pond's folder.
pub fn location(pond: &Pond) -> Result<String> {
    pond.with_run(|run| run.txn.staging().folder().locate("")).ok_or_else(|| pond.ended())
}

/// Fails with a conflict if another run has committed since this one began. It may block.
pub fn check_not_overtaken(pond: &Pond) -> Result<()> {
    pond.with_run(|run| run.txn.overtaken()).flatten().map_or(Ok(()), |conflict| Err(conflict.into()))
}

/// Gives `message` to whoever takes the Catchment's warnings.
pub fn warn(pond: &Pond, message: &str) {
    pond.with_run(|run| run.shared.warnings.warn(message));
}

/// Removes the note `key` with the run's commit.
pub fn remove_note(pond: &Pond, key: &str) {
    pond.with_run(|run| run.txn.edit(|manifest| manifest.notes.remove(key)));
}

/// Calls `work` once the run has committed, also if it had nothing to write. `work` may block, and its error becomes a
/// warning. If the run does not commit, `work` is dropped.
pub fn after_commit(pond: &Pond, work: impl FnOnce() -> Result<()> + Send + 'static) {
    pond.with_run(|run| run.after_commit(AfterCommit(Box::new(work))));
}

/// An empty log for a table that will have exactly the columns `schema`, and the pk `pk` in this order.
pub fn edit_log(pond: &Pond, schema: SchemaRef, pk: &[String]) -> Result<EditLog> {
    let env = pond.with_run(|run| run.shared.env.clone()).ok_or_else(|| pond.ended())?;
    let pk = pk.iter().map(|name| schema.index_of(name)).collect::<Result<Vec<_>, _>>()?;
    Ok(EditLog::new(env, Layout::keyed(schema, &pk)?))
}

/// Applies the edits of `log` to the merge Trickle `table`, whose columns become `schema`. It may block.
pub fn write_edits(pond: &Pond, table: &str, schema: &Schema, log: EditLog) -> Result<WriteTable> {
    let no_rows = Rows::from_batches(tagged_schema(schema), Vec::new());
    Ok(pond.write_feed(table, Feed::Edits(log.finish()?), no_rows))
}
