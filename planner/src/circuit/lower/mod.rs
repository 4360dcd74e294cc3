//! Converts the algebra to a circuit. Each node outputs only the columns that are needed above it.

mod accumulate;
mod aggregate;
mod clock;
mod graph;
mod join;
mod limit_join;
mod operands;
mod partitioned;
mod range_join;
mod recursion;
mod threshold;
mod window;

use std::{collections::HashMap, rc::Rc};

use arrow::array::{RecordBatch, RecordBatchOptions, new_empty_array};
use datafusion::{
    common::{DFSchema, ScalarValue},
    logical_expr::{Expr, LogicalPlan},
};

use self::{
    graph::{Graph, NewOperator, NodeRef},
    window::WindowKeys,
};
use super::{
    Circuit, Expansion, Index, NodeId, Operator, Unnest,
    access::Accesses,
    algebra::{Col, ColSet, JoinKind, Query, Rel, SharedNeeds, aggregate_below_joins, columns_of, constant},
    source_table,
};
use crate::{Error, Plan, Result, dialect::reads_clock};

/// The result of [`lower`].
#[derive(Debug, Clone)]
pub enum Lowered {
    /// The operators that maintain it.
    Circuit(Circuit),
    /// Why it must be recomputed when a source changes.
    NotIncremental(String),
}

/// The circuit that maintains `plan`.
pub fn lower(plan: &Plan) -> Result<Lowered> {
    let Query { mut rel, output, mut columns, .. } = Query::new(&plan.logical)?;
    let pk: ColSet = plan.pk.iter().map(|&position| output[position]).collect();
    let pk_is_unique = !pk.is_empty() && rel.is_unique(&pk, &columns);
    aggregate_below_joins(&mut rel, &mut columns)?;

    let needed: ColSet = output.iter().copied().collect();
    let shared_needs = SharedNeeds::new(&rel, needed.clone());
    let mut lowering = Lowering {
        graph: Graph::new(columns),
        plan,
        shared_needs,
        shared: HashMap::new(),
        working_rows: Vec::new(),
        unsupported_cause: None,
    };
    let result = lowering.rel(&rel, &needed)?;
    if let Some(cause) = lowering.unsupported_cause {
        return Ok(Lowered::NotIncremental(cause));
    }
    let mut fingerprint = std::mem::take(&mut lowering.graph.fingerprint);
    let circuit = Circuit {
        nodes: lowering.graph.finish(&result, &output, plan.logical.schema())?,
        pk_is_unique,
        has_foreign_functions: plan.has_foreign_functions,
        fingerprint: String::new(),
        accesses: Accesses::new(),
    };
    let circuit = circuit.with_accesses(&plan.sources);
    fingerprint.add(&plan.fingerprint, [pk_is_unique.to_string()]);
    circuit.avoidable_indexes().for_each(|rows| fingerprint.add("avoidable", [Index::Rows(rows.clone()).name()]));
    Ok(Lowered::Circuit(Circuit { fingerprint: fingerprint.finish(), ..circuit }))
}

/// The node that an aggregate or a window reads. The operands of its calls are columns of `schema`, or literals.
struct CallInput {
    node: NodeId,
    schema: DFSchema,
}

impl CallInput {
    fn position(&self, column: &Expr) -> Result<usize> {
        let column = column.try_as_col().ok_or_else(|| Error::Invalid(format!("`{column}` is not a column")))?;
        Ok(self.schema.index_of_column(column)?)
    }
}

/// The state of one walk over a plan.
struct Lowering<'a> {
    graph: Graph,
    plan: &'a Plan,
    shared_needs: SharedNeeds,
    /// The shared relations that have been lowered, by address.
    shared: HashMap<*const Rel, NodeRef>,
    /// For each recursion that is being lowered, its name and the node that outputs the rows of its previous round.
    working_rows: Vec<(String, NodeId)>,
    /// The first part of the plan that no operator can maintain. Once this is set, the graph is discarded.
    unsupported_cause: Option<String>,
}

impl Lowering<'_> {
    /// Lowers `rel` to a node that has at least its columns that are in `needed`.
    #[recursive::recursive]
    fn rel(&mut self, rel: &Rel, needed: &ColSet) -> Result<NodeRef> {
        if let Some(lowered) = self.with_thresholds(rel, needed)? {
            return Ok(lowered);
        }
        let needs = rel.input_needs(needed);
        let live = |exprs: &[(Col, Expr)]| -> Vec<_> {
            exprs.iter().filter(|(column, _)| needed.contains(column)).cloned().collect()
        };
        match rel {
            Rel::Leaf { plan: LogicalPlan::RecursiveQuery(query), columns } => self.recursion(query, columns),
            Rel::Leaf { plan, columns } => match self.working_rows(plan, columns) {
                Some(rows) => Ok(rows),
                None => self.source(plan, columns, needed),
            },
            Rel::Values { columns, rows } => self.values(columns, rows, needed),
            Rel::Rename { input, columns } => Ok(self.shared(input)?.renamed(columns)),
            Rel::Filter { input, predicates } => {
                let input = self.rel(input, &needs)?;
                self.graph.filter_with_clock(input, predicates, needed)
            }
            Rel::Map { input, exprs } => {
                let input = self.rel(input, &needs)?;
                let mut exprs = live(exprs);
                let input = self.graph.with_clock(input, exprs.iter_mut().map(|(_, expr)| expr), &needs)?;
                if exprs.is_empty() { Ok(input) } else { self.graph.project(&input, needed, exprs) }
            }
            Rel::Join { left, kind: JoinKind::Mark(mark), .. } if !needed.contains(mark) => self.rel(left, needed),
            Rel::Join { left, right, kind, on } => {
                let (left, right) = (self.rel(left, &needs)?, self.rel(right, &needs)?);
                // A test of the right side against the clock is a threshold on that side.
                let mut on = on.clone();
                let right_columns = right.columns();
                let is_threshold = |test: &mut Expr| {
                    *kind != JoinKind::Full && reads_clock(test) && columns_of([&*test]).is_subset(&right_columns)
                };
                let thresholds: Vec<_> = on.extract_if(.., is_threshold).collect();
                let right = self.graph.filter_with_clock(right, &thresholds, &needs)?;
                let left = self.graph.with_clock(left, &mut on, &needs)?;
                self.graph.join(left, right, *kind, &on, needed)
            }
            Rel::Aggregate { input, by, calls } => match live(calls) {
                calls if by.is_empty() && calls.is_empty() => self.rel(&Rel::unit(), needed),
                calls => {
                    let input = self.narrowed(input, &needs)?;
                    self.graph.aggregate(&input, by, calls)
                }
            },
            Rel::Window { input, partition, order, calls } => match live(calls) {
                calls if calls.is_empty() => self.rel(input, &needs),
                calls => {
                    let key = partition.iter().chain(order.iter().map(|(column, _)| column)).copied().collect();
                    let over = WindowKeys { partition, order, is_unique: input.is_unique(&key, &self.graph.columns) };
                    let input = self.narrowed(input, &needs)?;
                    self.graph.window(&input, over, calls, needed)
                }
            },
            Rel::TopK { input, partition, order, rank_range } => {
                let input = self.narrowed(input, &needs)?;
                self.graph.top_k(&input, partition, order, *rank_range)
            }
            Rel::Union { inputs, columns } => {
                let inputs = inputs.iter().map(|(input, given)| {
                    let given = given.iter().zip(columns).filter(|(_, column)| needed.contains(column));
                    Ok((self.rel(input, &needs)?, given.map(|(given, _)| given.expr()).collect()))
                });
                let inputs = inputs.collect::<Result<_>>()?;
                self.graph.union(inputs, columns.iter().copied().filter(|column| needed.contains(column)).collect())
            }
            Rel::Unnest { input, lists, nulls } => {
                let input = self.rel(input, &needs)?;
                let kept = input.among(needed);
                let (elements, lists): (Vec<_>, Vec<_>) = lists.iter().copied().unzip();
                let expansion =
                    Expansion { kept: input.positions(&kept)?, lists: input.positions(&lists)?, nulls: *nulls };
                let unnest = Unnest { input: input.node, expansion };
                let label = format!("unnest {}", self.graph.names(&input, &lists)?);
                let new_operator = NewOperator::new(label, Operator::Unnest(unnest));
                Ok(self.graph.add(new_operator, [kept, elements].concat()))
            }
        }
    }

    /// Like [`Self::rel`], but with no extra columns. It is for an operator that stores its input.
    fn narrowed(&mut self, rel: &Rel, needed: &ColSet) -> Result<NodeRef> {
        let input = self.rel(rel, needed)?;
        self.graph.project(&input, needed, vec![])
    }

    /// Lowers a shared relation once, with the columns that any of its readers needs.
    fn shared(&mut self, rel: &Rc<Rel>) -> Result<NodeRef> {
        if let Some(node_ref) = self.shared.get(&Rc::as_ptr(rel)) {
            return Ok(node_ref.clone());
        }
        let node_ref = self.rel(rel, &self.shared_needs.of(rel))?;
        self.shared.insert(Rc::as_ptr(rel), node_ref.clone());
        Ok(node_ref)
    }

    fn source(&mut self, scan: &LogicalPlan, given: &[Col], needed: &ColSet) -> Result<NodeRef> {
        let unknown = || Error::Invalid(format!("`{}` is not among the plan's sources", scan.display()));
        let Some((table, positions)) = source_table(scan) else {
            self.unsupported_cause.get_or_insert(format!("no operator maintains `{}`", scan.display()));
            return self.values(given, &[], needed);
        };
        let source = self.plan.sources.iter().position(|source| *source.table == table).ok_or_else(unknown)?;
        let (given, columns): (Vec<Col>, Vec<usize>) =
            given.iter().zip(positions).filter(|(column, _)| needed.contains(column)).unzip();
        let names: Vec<_> = columns.iter().map(|&column| table.schema.field(column).name().as_str()).collect();
        let label = format!("read {}.{} ({})", table.pond, table.table, names.join(", "));
        Ok(self.graph.add(NewOperator::new(label, Operator::Source { source, columns }), given))
    }

    fn values(&mut self, columns: &[Col], rows: &[Vec<Expr>], needed: &ColSet) -> Result<NodeRef> {
        let (positions, columns): (Vec<usize>, Vec<Col>) =
            columns.iter().enumerate().filter(|(_, column)| needed.contains(column)).unzip();
        let schema = self.graph.schema(&columns);
        let arrays = positions.iter().zip(schema.fields()).map(|(&position, field)| match rows {
            [] => Ok(new_empty_array(field.data_type())),
            _ => ScalarValue::iter_to_array(rows.iter().filter_map(|row| constant(&row[position]))),
        });
        let arrays = arrays.collect::<datafusion::error::Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let batch = RecordBatch::try_new_with_options(schema, arrays, &options)
            .map_err(datafusion::error::DataFusionError::from)?;
        let cells = rows.iter().flat_map(|row| positions.iter().map(|&position| row[position].clone())).collect();
        let label = format!("{} constant rows", rows.len());
        let new_operator = NewOperator::new(label, Operator::Values(batch)).with_exprs(cells);
        Ok(self.graph.add(new_operator, columns))
    }
}
