//! Describes a circuit's operators, their indexes, and what a change costs each.

use datafusion::physical_expr::expressions::Column;
use serde::Serialize;

use super::{Access, Circuit, Counting, Functions, Index, Join, Node, NodeId, Operator, RowIndex};
use crate::recipe::How;

/// One operator of a circuit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OperatorInfo {
    /// Its number. The highest produces the output.
    pub id: usize,
    /// The operators that it reads.
    pub inputs: Vec<usize>,
    /// What it computes.
    pub label: String,
    /// The indexes that it reads. Operators that list the same one share it.
    pub indexes: Vec<String>,
    /// What it reads when its input changes.
    pub cost: String,
    /// Whether a small change can make it read a whole group, partition or side.
    pub scans: bool,
}

impl Circuit {
    /// Each operator, inputs first.
    pub fn explain(&self) -> Vec<OperatorInfo> {
        let describe = |(id, node): (NodeId, &Node)| OperatorInfo {
            id,
            inputs: node.operator.inputs(),
            label: node.label.clone(),
            indexes: self.indexes(id).iter().map(|index| self.describe_index(index, &node.operator)).collect(),
            cost: cost(&node.operator),
            scans: self.scans(&node.operator),
        };
        self.nodes.iter().enumerate().map(describe).collect()
    }

    /// Whether a small change can make `operator` read a whole group, partition or side.
    fn scans(&self, operator: &Operator) -> bool {
        match operator {
            Operator::Recompute(_) => true,
            // These read the left rows only when all of them enter or leave the result.
            Operator::Join(Join { how: How::Semi | How::Anti, .. }) => false,
            Operator::Join(join) => {
                join.keys.is_empty() && !(self.has_one_row(join.left) && self.has_one_row(join.right))
            }
            // A limit whose own columns are used, as those of text are, is paired with every row that passes it.
            Operator::RangeJoin(join) => {
                join.outputs_intervals && self.has_one_row(join.intervals) && !self.has_one_row(join.points)
            }
            Operator::Accumulate(spec) => !spec.appends && !spec.can_save_state(),
            Operator::TopK(top) => top.end.is_none(),
            _ => false,
        }
    }

    /// Whether `node` is known to have at most one row.
    #[recursive::recursive]
    fn has_one_row(&self, node: NodeId) -> bool {
        match &self.nodes[node].operator {
            Operator::Clock => true,
            Operator::Values(rows) => rows.num_rows() <= 1,
            Operator::Aggregate(spec) => spec.by.is_empty(),
            Operator::TopK(top) => {
                top.rows.partition.is_empty() && top.counting == Counting::Rows && top.end == Some(1)
            }
            Operator::Filter { input, .. } | Operator::Project { input, .. } => self.has_one_row(*input),
            Operator::Join(join) => {
                join.how != How::Full && self.has_one_row(join.left) && self.has_one_row(join.right)
            }
            _ => false,
        }
    }

    /// Describes `index` in words. `reader` is the operator that declares it.
    fn describe_index(&self, index: &Index, reader: &Operator) -> String {
        let group_states = |input: NodeId, by: &[usize]| format!("#{input} state by ({})", self.names(input, by));
        match (index, reader) {
            (Index::Rows(rows), _) if matches!(self.access(rows), Access::SourceKey { .. }) => {
                format!("{}, from the source's key index if it has one", self.describe_rows(rows))
            }
            (Index::Rows(rows), _) => self.describe_rows(rows),
            (Index::Groups(_), Operator::Aggregate(spec)) => group_states(spec.input, &spec.by),
            (Index::Checkpoints(_), Operator::Accumulate(spec)) => group_states(spec.rows.input, &spec.rows.partition),
            (Index::Checkpoints(_), Operator::Window(spec)) => group_states(spec.rows.input, &spec.rows.partition),
            (Index::GroupValues { set, .. }, Operator::Aggregate(spec)) => {
                let set = spec.value_sets()[*set];
                let columns =
                    set.operands.args.iter().filter_map(|arg| arg.downcast_ref::<Column>().map(Column::index));
                let first_user = spec.calls.iter().find(|call| spec.value_set(call) == Some(set));
                let purpose =
                    first_user.filter(|_| !set.operands.distinct).map_or("DISTINCT", |call| call.function.name());
                format!(
                    "#{} values of ({}) for {purpose}",
                    spec.input,
                    self.names(spec.input, &Vec::from_iter(columns))
                )
            }
            (Index::EmittedRows(node), _) => format!("#{node} as given, to check retractions"),
            (Index::UserResults(node), _) => format!("#{node} results of your functions, to check that they repeat"),
            (Index::Derivations(node), _) => format!("#{node} with each row's number of derivations"),
            (other, _) => other.name(),
        }
    }

    fn describe_rows(&self, RowIndex { node, key }: &RowIndex) -> String {
        let key: Vec<_> = key.iter().map(|key| key.column).collect();
        let rest: Vec<_> =
            (0..self.nodes[*node].schema.fields().len()).filter(|column| !key.contains(column)).collect();
        let payload = if rest.is_empty() { String::new() } else { format!(" with {}", self.names(*node, &rest)) };
        format!("#{node} by ({}){payload}", self.names(*node, &key))
    }

    fn names(&self, node: NodeId, columns: &[usize]) -> String {
        columns.iter().map(|&i| self.nodes[node].schema.field(i).name().as_str()).collect::<Vec<_>>().join(", ")
    }
}

/// What `operator` reads when its input changes.
fn cost(operator: &Operator) -> String {
    let text = match operator {
        Operator::Values(_) | Operator::Clock => "nothing",
        Operator::WorkingRows { .. } => "the changed rows",
        Operator::RangeJoin(join) if join.outputs_intervals => "the changed rows and their partners",
        Operator::RangeJoin(_) => "the changed rows, and the rows between a limit's old and new value",
        Operator::Recursion(_) => "the rows that are derived from a changed row",
        Operator::Source { .. }
        | Operator::Filter { .. }
        | Operator::Project { .. }
        | Operator::Union { .. }
        | Operator::Unnest(_) => "the changed rows",
        Operator::Join(join) => join_cost(join),
        Operator::Aggregate(_) => "the changed rows, and the state of their groups",
        Operator::Accumulate(spec) if spec.appends => "the new rows",
        Operator::Accumulate(spec) if spec.can_save_state() => "each changed group, from its earliest change on",
        Operator::Accumulate(_) => "every row of each changed group",
        Operator::Window(spec) if spec.checkpoint_rows.is_some() => {
            "the rows near each change, and later rows for as long as their running values differ"
        }
        Operator::Window(_) => "the rows near each change",
        Operator::Recompute(spec) if spec.rows.partition.is_empty() => "every row, since they form one partition",
        Operator::Recompute(spec) => match spec.functions {
            Functions::Window(_) => "every row of each changed partition",
            Functions::Aggregate(_) => "every row of each changed group",
        },
        Operator::TopK(top) => {
            let rows = top.end.map_or("every row".into(), |end| format!("the first {end} places"));
            let each = if top.rows.partition.is_empty() { "" } else { " of each changed partition" };
            return format!("{rows}{each}");
        }
    };
    text.to_owned()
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
