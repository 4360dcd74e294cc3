//! Computes an output's past results again, with one step of its circuit for each time.

use ripple_planner::circuit::{Circuit, NodeId};
use ripple_storage::{Env, Stamp, Timeline, ZBatch};

use crate::{
    ErrorKind, Result,
    operator::{CircuitStep, Feed, Sink, named, push_parts},
    refresh::{Refresh, feed::SourceFeed},
    source::BoundPlan,
};

/// Receives a part of the change to the result at some time.
type TimedSink<'a> = dyn Fn(Stamp, ZBatch) -> Result<()> + Sync + 'a;

impl Refresh<'_> {
    /// The earliest time at which all sources can still be read.
    pub(super) fn sources_from(&self) -> Option<Stamp> {
        self.bound.sources.values().map(|source| source.readable_from()).max()
    }

    /// The time from which the output's runs can be repeated: they had this definition, and their sources can still be
    /// read. It is `None` if no run can be.
    pub(super) fn traceable_from(&self) -> Option<Stamp> {
        let previous = self.previous.filter(|previous| !self.has_new_definition(previous))?;
        Some(previous.defined?).max(self.sources_from())
    }

    /// Gives `sink` the whole result at the first of `times`, and then its change at each later one. Returns false if
    /// that cannot be done, and what `sink` got is then of no use.
    pub(super) fn replay(&self, times: &[Stamp], sink: &TimedSink) -> Result<bool> {
        let (Ok(circuit), None, [_, ..]) = (self.lower()?, &self.bound.plan.volatile, times) else { return Ok(false) };
        match self.take_steps(circuit, times, sink) {
            // An expression may fail on rows that no run has met together.
            Err(error) if error.is_state_lost() || matches!(error.kind(), ErrorKind::Query | ErrorKind::Delta) => {
                Ok(false)
            }
            done => done.map(|()| true),
        }
    }

    fn take_steps(&self, circuit: &Circuit, times: &[Stamp], sink: &TimedSink) -> Result<()> {
        let env = self.env;
        let state = self.state(None);
        let clock_at = |time: Stamp| self.bound.plan.clock_step.map(|step| time - time.rem_euclid(step));
        let step = |feed: &dyn Feed, since: Stamp, until: Stamp| {
            CircuitStep::new(env, circuit, &state, feed, true)
                .with_clock(clock_at(since), clock_at(until).unwrap_or_default())
                .run(&|change| sink(until, named(&self.target.schema, change)?))
        };
        let mut at_start = BoundPlan::clone(self.bound);
        at_start.sources.values_mut().for_each(|source| source.as_of = Some(times[0]));
        step(&SourceFeed::everything(env, &at_start)?, times[0], times[0])?;

        let sources = self.bound.sources_in_order()?;
        let timelines = sources.iter().map(|source| source.timeline(env, times[0])).collect::<Result<Vec<_>>>()?;
        times.windows(2).try_for_each(|pair| {
            step(&PastFeed { env, timelines: &timelines, since: pair[0], until: pair[1] }, pair[0], pair[1])
        })
    }
}

/// Feeds a circuit with what its sources changed between two times.
struct PastFeed<'a> {
    env: &'a Env,
    timelines: &'a [Timeline],
    since: Stamp,
    until: Stamp,
}

impl Feed for PastFeed<'_> {
    fn push(&self, _: NodeId, source: usize, columns: &[usize], sink: &Sink) -> Result<()> {
        push_parts(self.env, self.timelines[source].between(self.env, self.since, self.until, columns)?, sink)
    }

    fn size(&self, _: usize) -> u64 {
        0
    }
}
