//! Lowers `WITH RECURSIVE`. Its two parts become nodes of the same circuit as the rest of the query.

use datafusion::logical_expr::{LogicalPlan, RecursiveQuery};

use super::{
    Lowering,
    graph::{NewOperator, NodeRef},
};
use crate::{
    Result,
    circuit::{
        NodeId, Operator, Recursion,
        algebra::{Col, ColSet, Query, SharedNeeds, plain_name},
        recursion::{loop_of, max_rounds},
    },
};

impl Lowering<'_> {
    /// The node that outputs the rows of `query` as `columns`.
    pub(super) fn recursion(&mut self, query: &RecursiveQuery, columns: &[Col]) -> Result<NodeRef> {
        let name = plain_name(&query.name);
        let base = self.part(&query.static_term, columns)?;
        let working = Operator::WorkingRows { number: self.graph.nodes().len() };
        let working = self.graph.add(NewOperator::new(format!("the last round of {name}"), working), columns.to_vec());
        self.working_rows.push((query.name.clone(), working.node));
        let body = self.part(&query.recursive_term, columns)?;
        self.working_rows.pop();

        let Some((looped, invariants)) = loop_of(self.graph.nodes(), working.node, body.node) else {
            let cause = "a recursive query whose recursive part does more than filter, compute and inner join";
            self.unsupported_cause.get_or_insert(format!("`{name}` is {cause}"));
            return Ok(base);
        };
        let keeps_every_row = |node: &NodeId| {
            matches!(self.graph.nodes()[*node].operator, Operator::WorkingRows { .. } | Operator::Project { .. })
        };
        let max_rounds = max_rounds(!looped.iter().all(keeps_every_row));
        let recursion = Recursion {
            base: base.node,
            body: body.node,
            looped,
            invariants,
            is_distinct: query.is_distinct,
            max_rounds,
        };
        let label = format!("repeat {name}{}", if query.is_distinct { ", each row once" } else { "" });
        Ok(self.graph.add(NewOperator::new(label, Operator::Recursion(recursion)), columns.to_vec()))
    }

    /// If `scan` reads the working table of a recursion that is being lowered, returns that node with `columns`.
    pub(super) fn working_rows(&self, scan: &LogicalPlan, columns: &[Col]) -> Option<NodeRef> {
        let LogicalPlan::TableScan(scan) = scan else { return None };
        let (_, node) = self.working_rows.iter().find(|(name, _)| name == scan.table_name.table())?;
        Some(NodeRef::in_order(*node, columns))
    }

    /// A node that outputs exactly the rows of `plan`, as `columns`.
    fn part(&mut self, plan: &LogicalPlan, columns: &[Col]) -> Result<NodeRef> {
        let query = Query::with_columns(plan, std::mem::take(&mut self.graph.columns))?;
        self.graph.columns = query.columns;
        let needed: ColSet = query.output.iter().copied().collect();
        let outer_needs = std::mem::replace(&mut self.shared_needs, SharedNeeds::new(&query.rel, needed.clone()));
        let outer_shared = std::mem::take(&mut self.shared);
        let rows = self.rel(&query.rel, &needed)?;
        self.shared_needs = outer_needs;
        self.shared = outer_shared;
        let exprs = columns.iter().zip(query.output).map(|(column, output)| (*column, output.expr()));
        self.graph.arrange(&rows, exprs.collect())
    }
}
