//! Recognises the shapes of circuit for which the `append` terminal has a special strategy.

use datafusion::physical_expr::expressions::Column;

use super::{Accumulate, Circuit, NodeId, Operator};
use crate::{Plan, recipe::How};

/// A circuit in which each output row comes from one row of the first source, and has that row's pk. Once such a row is
/// appended, the circuit can drop it from its state.
#[derive(Debug, Clone)]
pub struct EnrichOnce {
    /// The node that reads the first source.
    pub node: NodeId,
    /// The columns of that node that become the output's pk, in the pk's order.
    pub key: Vec<usize>,
}

/// A circuit that ends in an accumulation whose rows are appended.
#[derive(Debug, Clone)]
pub struct AppendedAccumulation<'a> {
    /// The accumulation's node.
    pub node: NodeId,
    /// Its operator.
    pub accumulate: &'a Accumulate,
    /// For each column of its input, the output column that holds it.
    pub input_columns: Vec<usize>,
}

impl Circuit {
    /// Traces the pk of `plan` from the output to the sources. Returns `None` unless it is the first source's own pk.
    pub fn enrich_once(&self, plan: &Plan) -> Option<EnrichOnce> {
        let readers = self.reader_counts();
        let mut node = self.output();
        let mut key = plan.pk.clone();
        let columns = loop {
            node = match &self.nodes[node].operator {
                _ if readers[node] > 1 => return None,
                Operator::Source { source: 0, columns } => break columns,
                Operator::Filter { input, .. } => *input,
                Operator::Project { input, exprs } => {
                    let copied = |column: &usize| exprs[*column].downcast_ref::<Column>().map(Column::index);
                    key = key.iter().map(copied).collect::<Option<_>>()?;
                    *input
                }
                // Dropping the rows of one side must not make rows of the other side appear.
                Operator::Join(join) => {
                    let left_width = self.nodes[join.left].schema.fields().len();
                    let is_left = key.iter().all(|column| *column < left_width);
                    match join.how {
                        How::Inner | How::Left | How::Semi | How::Anti if is_left => join.left,
                        How::Inner | How::Right => {
                            key = key.iter().map(|column| column.checked_sub(left_width)).collect::<Option<_>>()?;
                            join.right
                        }
                        _ => return None,
                    }
                }
                _ => return None,
            };
        };
        let source_pk = &plan.sources[0].table.pk;
        let is_in_key = |pk_column: &usize| key.iter().any(|column| columns[*column] == *pk_column);
        let is_source_pk = !key.is_empty() && key.len() == source_pk.len() && source_pk.iter().all(is_in_key);
        is_source_pk.then_some(EnrichOnce { node, key })
    }

    /// The accumulation that it ends in, if that is appended.
    pub fn appended_accumulation(&self) -> Option<AppendedAccumulation<'_>> {
        let last = self.nodes.last()?;
        let (node, copied): (_, Vec<_>) = match &last.operator {
            Operator::Project { input, exprs } => {
                (*input, exprs.iter().map(|expr| expr.downcast_ref::<Column>().map(Column::index)).collect())
            }
            _ => (self.output(), (0..last.schema.fields().len()).map(Some).collect()),
        };
        let Operator::Accumulate(accumulate @ Accumulate { appends: true, .. }) = &self.nodes[node].operator else {
            return None;
        };
        let inputs = 0..self.nodes[accumulate.rows.input].schema.fields().len();
        let input_columns = inputs.map(|input| copied.iter().position(|column| *column == Some(input)));
        Some(AppendedAccumulation { node, accumulate, input_columns: input_columns.collect::<Option<_>>()? })
    }
}
