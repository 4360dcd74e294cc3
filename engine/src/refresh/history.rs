//! Follows a source that is the history of a table. The output keeps two indexes for it, beside its operators' own.

use ripple_storage::{
    Changes, HistoryIndexes,
    index::{Index, IndexWriter, ZSet},
    manifest::{Output, Position},
};

use super::{Computed, Refresh, feed::SourceFeed};
use crate::{Error, Result, source::Source};

/// The names of the indexes for the source at position `number`.
fn index_names(number: usize) -> [String; 2] {
    ["open", "expiring"].map(|kind| format!("source {number} {kind} versions"))
}

impl Refresh<'_> {
    /// The change since `last` to `source`, which is at position `number` in the plan.
    pub(super) fn changes_of(
        &self,
        previous: &Output,
        number: usize,
        source: &Source,
        last: Position,
    ) -> Result<Changes> {
        let Some(history) = source.history() else { return Ok(source.view.changes(self.env, last.stamp)?) };
        let open = |name: String| -> Result<ZSet> {
            let index = previous.indexes.get(&name).ok_or_else(|| Error::state_lost("it has no operator state"))?;
            Ok(index.open(self.env, self.run.txn.staging().folder())?)
        };
        let [open, expiring] = index_names(number).map(open);
        Ok(history.changes(self.env, last, &HistoryIndexes { open: open?, expiring: expiring? })?)
    }

    /// Adds the indexes of its history sources to what was `computed` from `feed`, if the output keeps state.
    pub(super) fn with_history_indexes(&self, mut computed: Computed, feed: &SourceFeed) -> Result<Computed> {
        let Some(indexes) = &mut computed.indexes else { return Ok(computed) };
        for (number, source) in self.bound.sources_in_order()?.into_iter().enumerate() {
            let Some(history) = source.history() else { continue };
            let change = match &feed.changes {
                None => history.indexes(self.env)?,
                Some(changes) => match &changes[number] {
                    Some(change) => history.index(self.env, &change.sorted(self.env)?)?,
                    None => continue,
                },
            };
            let writer = IndexWriter::new(self.env, self.run.txn.staging());
            for (name, change) in index_names(number).into_iter().zip([change.open, change.expiring]) {
                let index: &mut Index = indexes.entry(name).or_default();
                *index = writer.add(index, &change, None)?;
            }
            writer.finish()?;
        }
        Ok(computed)
    }
}
