//! Cutting a circuit into stages. The client and every executor cut it alike, so a number names a stage.

use std::collections::HashSet;

use ripple_planner::circuit::{Circuit, NodeId, Operator};

use crate::operator::{Route, routes};

/// A stage has a task for each this many rows of the sources.
const SHARE_ROWS: u64 = 1 << 19;
/// A source has no more tasks than row groups.
const SOURCE_SHARE_ROWS: u64 = 1 << 17;
const MIN_SHARES: u64 = 3;
/// The client reads a run of each index from every share at once.
const MAX_SHARES: u64 = 256;
/// Ballista's plans are trees, so an operator with two readers is in them twice, with all that is under it.
const MAX_STAGES: usize = 512;
/// The most tasks that can feed one operator.
pub const MAX_TASKS: i64 = MAX_STAGES as i64 * MAX_SHARES as i64;
/// Each level is four nested messages, and protobuf reads 100.
const MAX_LEVELS: usize = 20;

/// A source or a stateful operator, and the row-wise operators that follow it.
#[derive(Debug, Clone)]
pub struct Stage {
    /// The former, and then each of the latter.
    pub path: Vec<NodeId>,
    /// The stages that feed its first node, each with the number of the [route](routes) that it feeds.
    pub inputs: Vec<(usize, usize)>,
    /// How its rows are shared out to the next stage. Without one, they are the result.
    pub route: Option<Route>,
    /// How many tasks it has.
    pub shares: usize,
    /// Whether it is the first stage to run its operator, and so the one to write that operator's state.
    pub is_first_copy: bool,
}

impl Stage {
    pub fn head(&self) -> NodeId {
        self.path[0]
    }

    /// Its part of `circuit`. Nodes keep their numbers, which name their indexes, and all others become sources. So does an
    /// aggregate at its head, which the task computes from the digests that it receives.
    pub fn circuit(&self, circuit: &Circuit) -> Circuit {
        let mut part = circuit.clone();
        part.nodes.truncate(self.path[self.path.len() - 1] + 1);
        for (id, node) in part.nodes.iter_mut().enumerate() {
            match (self.path.iter().position(|step| *step == id), &mut node.operator) {
                (None, operator) | (_, operator @ Operator::Aggregate(_)) => {
                    *operator = Operator::Source { source: 0, columns: Vec::new() }
                }
                (Some(place @ 1..), Operator::Union { inputs }) => *inputs = vec![self.path[place - 1]],
                _ => {}
            }
        }
        part
    }
}

/// The stages of `circuit`, whose sources have so many `rows`, with inputs first. The error says why there are none.
pub fn cut(circuit: &Circuit, rows: &[u64]) -> Result<Vec<Stage>, String> {
    let shares = rows.iter().sum::<u64>().div_ceil(SHARE_ROWS).clamp(MIN_SHARES, MAX_SHARES);
    let mut splitter = StageSplitter { circuit, rows, shares, stages: Vec::new(), heads: HashSet::new() };
    splitter.stages_of(vec![circuit.output()], None, 1)?;
    Ok(splitter.stages)
}

struct StageSplitter<'a> {
    circuit: &'a Circuit,
    rows: &'a [u64],
    shares: u64,
    stages: Vec<Stage>,
    heads: HashSet<NodeId>,
}

impl StageSplitter<'_> {
    /// Adds the stages whose paths end with `tail`, and returns their numbers.
    fn stages_of(&mut self, tail: Vec<NodeId>, route: Option<&Route>, level: usize) -> Result<Vec<usize>, String> {
        if level > MAX_LEVELS || self.stages.len() >= MAX_STAGES {
            return Err(format!("it needs more than {MAX_STAGES} stages, or more than {MAX_LEVELS} in a row"));
        }
        let operator = &self.circuit.nodes[tail[0]].operator;
        let routes = routes(operator);
        if routes.is_empty() && !operator.inputs().is_empty() {
            let longer = operator.inputs().into_iter().map(|input| [&[input], &tail[..]].concat());
            let stages: Result<Vec<_>, _> = longer.map(|tail| self.stages_of(tail, route, level)).collect();
            return Ok(stages?.concat());
        }
        let mut inputs = Vec::new();
        for (number, route) in routes.iter().enumerate() {
            route.layout(self.circuit).map_err(|error| format!("its rows cannot be sent ({error})"))?;
            let stages = self.stages_of(vec![route.rows.node], Some(route), level + 1)?;
            inputs.extend(stages.into_iter().map(|stage| (stage, number)));
        }
        let shares = match (operator, routes.first()) {
            (Operator::Source { source, .. }, _) => {
                self.rows[*source].div_ceil(SOURCE_SHARE_ROWS).clamp(1, self.shares)
            }
            (_, Some(route)) if !route.rows.key.is_empty() => self.shares,
            // Constant rows, and the one row of an aggregate with no groups, must be given once.
            _ => 1,
        };
        let is_first_copy = self.heads.insert(tail[0]);
        self.stages.push(Stage { path: tail, inputs, route: route.cloned(), shares: shares as usize, is_first_copy });
        Ok(vec![self.stages.len() - 1])
    }
}
