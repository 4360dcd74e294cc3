//! Describes a circuit's operators, their indexes, and what a change costs each.

use datafusion::physical_expr::expressions::Column;
use serde::Serialize;

use super::{Accumulate, Aggregate, AggregateCall, Circuit, Functions, Join, NodeId, Operator, Partitioned};
use crate::recipe::How;

/// One operator of a circuit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OperatorInfo {
    /// Its number. The highest gives the output.
    pub id: usize,
    /// The operators that it reads.
    pub inputs: Vec<usize>,
    /// What it computes.
    pub label: String,
    /// The indexes that it reads. Operators that list the same one share it.
    pub indexes: Vec<String>,
    /// What it reads when its input changes.
    pub cost: String,
}

impl Circuit {
    /// Each operator, inputs first.
    pub fn explain(&self) -> Vec<OperatorInfo> {
        let describe = |(id, node): (usize, &super::Node)| {
            let (indexes, cost) = self.indexes_and_cost(&node.operator);
            OperatorInfo { id, inputs: node.operator.inputs(), label: node.label.clone(), indexes, cost }
        };
        self.nodes.iter().enumerate().map(describe).collect()
    }

    fn indexes_and_cost(&self, operator: &Operator) -> (Vec<String>, String) {
        match operator {
            Operator::Values(_) => (vec![], "nothing".into()),
            Operator::Source { .. }
            | Operator::Filter { .. }
            | Operator::Project { .. }
            | Operator::Union { .. }
            | Operator::Unnest(_) => (vec![], "the changed rows".into()),
            Operator::Join(join) => {
                let left = self.index(join.left, join.keys.iter().map(|key| key.left));
                let right = self.index(join.right, join.keys.iter().map(|key| key.right));
                (vec![left, right], join_cost(join).into())
            }
            Operator::Aggregate(aggregate) => {
                (self.aggregate_indexes(aggregate), "the changed rows, and the state of their groups".into())
            }
            Operator::Accumulate(Accumulate { rows, appends: true, .. }) => {
                (vec![self.group_states(rows.input, &rows.partition)], "the new rows".into())
            }
            Operator::Accumulate(Accumulate { rows, calls, .. }) => {
                let mut indexes = vec![self.partitioned_index(rows)];
                if calls.iter().any(|(call, _)| call.rows_in_state().is_none()) {
                    return (indexes, "every row of each changed group".into());
                }
                indexes.push(self.group_states(rows.input, &rows.partition));
                (indexes, "each changed group, from its earliest change on".into())
            }
            Operator::Recompute(recompute) => {
                let cost = match (&recompute.functions, recompute.rows.partition.is_empty()) {
                    (_, true) => "every row, since they form one partition",
                    (Functions::Window(_), false) => "every row of each changed partition",
                    (Functions::Aggregate(_), false) => "every row of each changed group",
                };
                (vec![self.partitioned_index(&recompute.rows)], cost.into())
            }
            Operator::TopK(top) => {
                let rows = top.end.map_or("every row".into(), |end| format!("the first {end} places"));
                let each = if top.rows.partition.is_empty() { "" } else { " of each changed partition" };
                (vec![self.partitioned_index(&top.rows)], format!("{rows}{each}"))
            }
        }
    }

    fn aggregate_indexes(&self, Aggregate { input, by, calls }: &Aggregate) -> Vec<String> {
        let indexed = calls.iter().filter(|call| call.operands.distinct || call.function.ranking().is_some());
        let values = indexed.map(|AggregateCall { function, operands }| {
            let columns = operands.args.iter().filter_map(|arg| arg.downcast_ref::<Column>().map(Column::index));
            let purpose = if operands.distinct { "DISTINCT" } else { function.name() };
            format!("#{input} values of ({}) for {purpose}", self.names(*input, &columns.collect::<Vec<_>>()))
        });
        [self.group_states(*input, by)].into_iter().chain(values).collect()
    }

    fn group_states(&self, input: NodeId, by: &[usize]) -> String {
        format!("#{input} state by ({})", self.names(input, by))
    }

    fn names(&self, node: NodeId, columns: &[usize]) -> String {
        columns.iter().map(|&i| self.nodes[node].schema.field(i).name().as_str()).collect::<Vec<_>>().join(", ")
    }

    fn partitioned_index(&self, rows: &Partitioned) -> String {
        self.index(rows.input, rows.partition.iter().copied().chain(rows.order.iter().map(|(column, _)| *column)))
    }

    fn index(&self, input: NodeId, key: impl Iterator<Item = usize>) -> String {
        let fields = self.nodes[input].schema.fields();
        let key: Vec<_> = key.collect();
        let names = |columns: &[usize]| self.names(input, columns);
        let rest: Vec<_> = (0..fields.len()).filter(|column| !key.contains(column)).collect();
        let payload = if rest.is_empty() { String::new() } else { format!(" with {}", names(&rest)) };
        format!("#{input} by ({}){payload}", names(&key))
    }
}

fn join_cost(join: &Join) -> &'static str {
    match (join.how, join.keys.is_empty()) {
        (How::Semi | How::Anti, _) => {
            "the changed rows, and the left rows whose key gains its first match or loses its last"
        }
        (_, true) => "the changed rows, each with every row of the other side",
        (_, false) => "the changed rows and their partners",
    }
}
