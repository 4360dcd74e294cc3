//! The sources' changes, as a circuit takes them.

use ripple_planner::circuit::NodeId;
use ripple_storage::{Changes, Env, Part};

use crate::{
    Result,
    operator::{Feed, Sink, push_parts},
    source::{BoundPlan, Source},
};

/// Something for each of a plan's sources, in its order.
pub enum SourceFeed<'a> {
    /// All of its rows.
    Everything(&'a Env, Vec<&'a Source>),
    /// Its change, if it has one.
    Changes(&'a Env, Vec<Option<Changes>>),
}

impl<'a> SourceFeed<'a> {
    pub fn everything(env: &'a Env, bound: &'a BoundPlan) -> Result<Self> {
        Ok(Self::Everything(env, bound.sources_in_order()?))
    }

    /// `columns` of the change to the plan's source at `source`.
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
