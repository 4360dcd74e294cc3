//! Splits a circuit into stages. The client and every executor get the same stages, so a number identifies a stage.

use std::collections::HashSet;

use ripple_planner::circuit::{Circuit, NodeId, Operator};

use crate::operator::{Route, routes};

/// A stage gets one task for about this many source rows. The rows of one task are called its share.
const SHARE_ROWS: u64 = 1 << 19;
/// The rows in a Parquet row group. A source gets at most one task for each row group.
const SOURCE_SHARE_ROWS: u64 = 1 << 17;
/// The fewest tasks that a stage with a key gets.
const MIN_SHARES: u64 = 3;
/// The most tasks in one stage. It is limited because the client later reads one index file from each task at once.
const MAX_SHARES: u64 = 256;
/// The most stages in a job. Ballista's plans are trees, so an operator with two readers appears twice, along with all
/// of its inputs.
const MAX_STAGES: usize = 512;
/// The most tasks that can feed one operator.
pub const MAX_TASKS: i64 = MAX_STAGES as i64 * MAX_SHARES as i64;
/// The longest chain of stages. Each one adds four nested messages, and protobuf accepts 100 levels.
const MAX_LEVELS: usize = 20;

/// A source or a stateful operator, and the row-wise operators that follow it.
#[derive(Debug, Clone)]
pub struct Stage {
    /// The source or stateful operator, followed by the row-wise operators.
    pub path: Vec<NodeId>,
    /// The stages that feed its first node, each with the number of the [route](routes) that it feeds.
    pub inputs: Vec<(usize, usize)>,
    /// How its rows are partitioned for the next stage. `None` if they are the final result.
    pub route: Option<Route>,
    /// How many tasks it has.
    pub shares: usize,
    /// Whether this is the first stage that runs its operator. Only that stage writes the operator's state.
    pub is_first_copy: bool,
}

impl Stage {
    /// The source or stateful operator that the stage starts with.
    pub fn head(&self) -> NodeId {
        self.path[0]
    }

    /// The part of `circuit` that this stage runs. Nodes keep their numbers, because index names depend on them, and
    /// the nodes of other stages become sources. An aggregate at the head also becomes a source, because the task
    /// computes it from the digests that it receives.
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

/// Splits `circuit` into stages, with each stage after its inputs. `rows` is the size of each source. The error says
/// why the circuit cannot run on a cluster.
pub fn cut(circuit: &Circuit, rows: &[u64]) -> Result<Vec<Stage>, String> {
    let shares = rows.iter().sum::<u64>().div_ceil(SHARE_ROWS).clamp(MIN_SHARES, MAX_SHARES);
    let mut splitter = StageSplitter { circuit, rows, shares, stages: Vec::new(), heads: HashSet::new() };
    splitter.stages_of(vec![circuit.output()], None, 1)?;
    Ok(splitter.stages)
}

/// Walks a circuit from its output to its sources, collecting stages.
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
            (_, Some(route)) if route.split_columns > 0 => self.shares,
            // One task only: constant rows, and the single row of an ungrouped aggregate, must not be repeated.
            _ => 1,
        };
        let is_first_copy = self.heads.insert(tail[0]);
        self.stages.push(Stage { path: tail, inputs, route: route.cloned(), shares: shares as usize, is_first_copy });
        Ok(vec![self.stages.len() - 1])
    }
}
