//! Supplies a circuit with the rows or the changes of its sources.

use ripple_planner::circuit::NodeId;
use ripple_storage::{Changes, Env, Part};

use crate::{
    Result,
    operator::{Feed, Sink, push_parts},
    source::{BoundPlan, Source},
};

/// The input for each of a plan's sources, in the plan's order.
pub enum SourceFeed<'a> {
    /// All rows of each source, for a full recompute.
    Everything(&'a Env, Vec<&'a Source>),
    /// The change of each source, or `None` if it is unchanged.
    Changes(&'a Env, Vec<Option<Changes>>),
}

impl<'a> SourceFeed<'a> {
    pub fn everything(env: &'a Env, bound: &'a BoundPlan) -> Result<Self> {
        Ok(Self::Everything(env, bound.sources_in_order()?))
    }

    /// The given `columns` of the input for the source at position `source`.
    pub fn parts(&self, source: usize, columns: &[usize]) -> Result<Vec<Part>> {
        match self {
            Self::Everything(env, sources) => sources[source].parts(env, columns, None),
            Self::Changes(env, changes) => {
                Ok(changes[source].as_ref().map_or(Ok(Vec::new()), |change| change.parts(env, columns))?)
            }
        }
    }
}

impl Feed for SourceFeed<'_> {
    fn push(&self, _: NodeId, source: usize, columns: &[usize], sink: &Sink) -> Result<()> {
        let (Self::Everything(env, _) | Self::Changes(env, _)) = self;
        push_parts(env, self.parts(source, columns)?, sink)
    }

    fn size(&self, source: usize) -> u64 {
        match self {
            Self::Everything(_, sources) => sources[source].size(),
            Self::Changes(_, changes) => changes[source].as_ref().map_or(0, |change| change.tally().touched),
        }
    }
}
