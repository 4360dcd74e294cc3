//! Supplies a circuit with the rows or the changes of its sources.

use ripple_planner::circuit::{Circuit, NodeId};
use ripple_storage::{Changes, Env, Part, TableView};

use crate::{
    Result,
    operator::{Feed, Sink, push_parts},
    source::{BoundPlan, Source},
};

/// The input for each of a plan's sources, in the plan's order.
pub struct SourceFeed<'a> {
    env: &'a Env,
    sources: Vec<&'a Source>,
    /// For an incremental update, the change of each source that has one. Otherwise the input is all rows.
    pub changes: Option<Vec<Option<Changes>>>,
    /// The positions of the sources whose key indexes are damaged.
    damaged: Vec<usize>,
}

impl<'a> SourceFeed<'a> {
    /// All rows of each source, for a full recompute.
    pub fn everything(env: &'a Env, bound: &'a BoundPlan) -> Result<Self> {
        Ok(Self { env, sources: bound.sources_in_order()?, changes: None, damaged: Vec::new() })
    }

    /// The `changes` that lead to these versions of the `sources`.
    pub fn of_changes(env: &'a Env, sources: &[&'a Source], changes: Vec<Option<Changes>>) -> Self {
        Self { env, sources: sources.to_vec(), changes: Some(changes), damaged: Vec::new() }
    }

    /// Reads the key indexes that `circuit` would use, and withholds the damaged ones, since only a source's own writer
    /// can repair them. Returns whether there are any.
    pub fn withhold_damaged_indexes(&mut self, circuit: &Circuit) -> Result<bool> {
        for source in 0..self.sources.len() {
            let Some(table) = self.table(source).filter(|_| circuit.reads_key_index(source)) else { continue };
            match table.table().key_index.as_ref().map_or(Ok(()), |index| index.check(self.env, table.folder())) {
                Err(ripple_storage::Error::StateLost(_)) => self.damaged.push(source),
                checked => checked?,
            }
        }
        Ok(!self.damaged.is_empty())
    }

    /// The given `columns` of the input for the source at position `source`.
    pub fn parts(&self, source: usize, columns: &[usize]) -> Result<Vec<Part>> {
        let Some(changes) = &self.changes else { return self.sources[source].parts(self.env, columns, None) };
        Ok(changes[source].as_ref().map_or(Ok(Vec::new()), |change| change.parts(self.env, columns))?)
    }
}

impl Feed for SourceFeed<'_> {
    fn push(&self, _: NodeId, source: usize, columns: &[usize], sink: &Sink) -> Result<()> {
        push_parts(self.env, self.parts(source, columns)?, sink)
    }

    fn size(&self, source: usize) -> u64 {
        let Some(changes) = &self.changes else { return self.sources[source].size() };
        changes[source].as_ref().map_or(0, |change| change.tally().touched)
    }

    fn table(&self, position: usize) -> Option<&TableView> {
        let source = self.sources[position];
        (source.is_rows() && source.as_of.is_none()).then_some(&source.view)
    }

    fn has_damaged_index(&self, source: usize) -> bool {
        self.damaged.contains(&source)
    }
}
