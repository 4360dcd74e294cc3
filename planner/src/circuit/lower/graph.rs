//! The circuit under construction. Adding the same operator on the same input twice returns the same node, so equal
//! subplans are computed once and share their indexes.

use std::{
    collections::{BTreeMap, HashMap, HashSet, hash_map::Entry},
    sync::Arc,
};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::{
    common::DFSchema,
    logical_expr::{Expr, ident, utils::conjunction},
    physical_expr::{
        PhysicalExpr,
        expressions::{CastExpr, Column},
    },
};

use super::CallInput;
use crate::{
    Error, Result,
    circuit::{
        Node, NodeId, Operator,
        algebra::{Col, ColSet, Columns, substituted},
        identity::Identity,
    },
    dialect::{can_fail, compile, describe},
    fingerprint::Fingerprint,
};

/// A reference to a node of the circuit, with the position in that node of each algebra column.
#[derive(Debug, Clone)]
pub(super) struct NodeRef {
    pub node: NodeId,
    places: BTreeMap<Col, usize>,
}

impl NodeRef {
    /// A node that outputs exactly `columns`, in this order.
    pub fn in_order(node: NodeId, columns: &[Col]) -> Self {
        Self { node, places: columns.iter().copied().zip(0..).collect() }
    }

    pub fn columns(&self) -> ColSet {
        self.places.keys().copied().collect()
    }

    /// Its columns that are in `wanted`, in the node's order.
    pub fn among(&self, wanted: &ColSet) -> Vec<Col> {
        let mut columns: Vec<_> = self.places.keys().copied().filter(|column| wanted.contains(column)).collect();
        columns.sort_by_key(|column| self.places[column]);
        columns
    }

    pub fn position(&self, column: Col) -> Result<usize> {
        let position = self.places.get(&column).copied();
        position.ok_or_else(|| Error::Invalid(format!("internal error: column {} was pruned", column.name())))
    }

    pub fn positions(&self, columns: &[Col]) -> Result<Vec<usize>> {
        columns.iter().map(|&column| self.position(column)).collect()
    }

    /// The same node, with its columns renamed by `(new, old)` pairs.
    pub fn renamed(&self, columns: &[(Col, Col)]) -> Self {
        let places = columns.iter().filter_map(|(new, old)| Some((*new, *self.places.get(old)?)));
        Self { node: self.node, places: places.collect() }
    }
}

/// An operator that is not in the graph yet.
pub(super) struct NewOperator {
    label: String,
    operator: Operator,
    /// The expressions that the operator was compiled from.
    exprs: Vec<Expr>,
}

impl NewOperator {
    pub fn new(label: String, operator: Operator) -> Self {
        Self { label, operator, exprs: vec![] }
    }

    pub fn with_exprs(self, exprs: Vec<Expr>) -> Self {
        Self { exprs, ..self }
    }
}

/// The nodes that have been added so far.
pub(super) struct Graph {
    pub columns: Columns,
    /// The fingerprint of what each node computes. Labels are excluded, so that rewording one does not invalidate
    /// stored state.
    pub fingerprint: Fingerprint,
    nodes: Vec<Node>,
    /// The node for each identity, used to share equal nodes.
    known: HashMap<Identity, NodeId>,
}

impl Graph {
    pub fn new(columns: Columns) -> Self {
        Self { columns, fingerprint: Fingerprint::default(), nodes: vec![], known: HashMap::new() }
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Adds an operator that outputs `columns`.
    pub fn add(&mut self, new_operator: NewOperator, columns: Vec<Col>) -> NodeRef {
        self.add_after(&[], new_operator, columns)
    }

    /// Adds an operator that outputs all columns of `passed`, and then `added`.
    pub fn add_after(&mut self, passed: &[&NodeRef], new_operator: NewOperator, added: Vec<Col>) -> NodeRef {
        let mut fields = vec![];
        let mut places = BTreeMap::new();
        for node_ref in passed {
            places.extend(node_ref.places.iter().map(|(column, position)| (*column, fields.len() + position)));
            fields.extend(self.nodes[node_ref.node].schema.fields().iter().map(|field| Field::clone(field)));
        }
        for column in added {
            places.insert(column, fields.len());
            fields.push(Field::clone(self.columns.field(column)));
        }
        let NewOperator { label, operator, exprs } = new_operator;
        let types = fields.iter().map(|field| field.data_type().clone()).collect();
        let node = match self.known.entry(Identity::new(&operator, exprs, types)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                new.key().add_to(&mut self.fingerprint);
                let operation = new.key().operation(&operator);
                self.nodes.push(Node { operator, schema: uniquely_named(fields), label, operation });
                *new.insert(self.nodes.len() - 1)
            }
        };
        NodeRef { node, places }
    }

    pub fn schema(&self, columns: &[Col]) -> SchemaRef {
        uniquely_named(columns.iter().map(|&column| Field::clone(self.columns.field(column))).collect())
    }

    /// The node of `node_ref`, with its schema, as the input of aggregate or window calls.
    pub fn input(&self, node_ref: &NodeRef) -> Result<CallInput> {
        Ok(CallInput { node: node_ref.node, schema: DFSchema::try_from(self.nodes[node_ref.node].schema.clone())? })
    }

    /// Rewrites `expr` to use the field names of the node, which are the same for all of its readers.
    pub fn local(&self, node_ref: &NodeRef, expr: Expr) -> Expr {
        let schema = &self.nodes[node_ref.node].schema;
        substituted(expr, |column| Some(ident(schema.field(*node_ref.places.get(&column)?).name())))
    }

    /// The names of `columns`, separated by commas, for a label.
    pub fn names(&self, node_ref: &NodeRef, columns: &[Col]) -> Result<String> {
        let schema = &self.nodes[node_ref.node].schema;
        Ok(node_ref
            .positions(columns)?
            .into_iter()
            .map(|i| schema.field(i).name().as_str())
            .collect::<Vec<_>>()
            .join(", "))
    }

    /// Adds a filter. Predicates that cannot fail are tested first, and so guard the others.
    pub fn filter(&mut self, input: NodeRef, mut predicates: Vec<Expr>) -> Result<NodeRef> {
        predicates.sort_by_key(can_fail);
        let Some(predicate) = conjunction(predicates) else { return Ok(input) };
        let local = self.local(&input, predicate);
        let predicate = self.evaluator(&self.input(&input)?, &local, &DataType::Boolean)?;
        let operator = Operator::Filter { input: input.node, predicate };
        let new_operator = NewOperator::new(format!("filter {}", describe(&local)), operator);
        Ok(self.add_after(&[&input], new_operator.with_exprs(vec![local]), vec![]))
    }

    /// Projects `input` to its columns that are in `kept`, followed by `computed`.
    pub fn project(&mut self, input: &NodeRef, kept: &ColSet, computed: Vec<(Col, Expr)>) -> Result<NodeRef> {
        let kept = input.among(kept);
        let mut distinct = kept.clone();
        distinct.dedup_by_key(|column| input.places[column]);
        let aliases = kept.iter().map(|column| {
            let first = distinct.partition_point(|other| input.places[other] < input.places[column]);
            (*column, distinct[first])
        });
        let aliases: Vec<_> = aliases.chain(computed.iter().map(|(column, _)| (*column, *column))).collect();
        let exprs = distinct.iter().map(|column| (*column, column.expr())).chain(computed).collect();
        Ok(self.arrange(input, exprs)?.renamed(&aliases))
    }

    /// Returns a node whose columns are exactly `exprs`. That is `input` itself if it already has these columns.
    pub fn arrange(&mut self, input: &NodeRef, exprs: Vec<(Col, Expr)>) -> Result<NodeRef> {
        let (columns, exprs): (Vec<Col>, Vec<_>) =
            exprs.into_iter().map(|(column, expr)| (column, self.local(input, expr))).unzip();
        let fields = self.nodes[input.node].schema.fields();
        let unchanged = |((field, expr), column): ((&Arc<Field>, &Expr), &Col)| {
            expr.try_as_col().is_some_and(|own| own.name == *field.name())
                && field.data_type() == self.columns.data_type(*column)
        };
        if fields.len() == exprs.len() && fields.iter().zip(&exprs).zip(&columns).all(unchanged) {
            return Ok(NodeRef::in_order(input.node, &columns));
        }
        let new_operator = self.projection(input, exprs, &self.schema(&columns))?;
        Ok(self.add(new_operator, columns))
    }

    fn projection(&self, input: &NodeRef, exprs: Vec<Expr>, output: &Schema) -> Result<NewOperator> {
        let source = self.input(input)?;
        let named = || exprs.iter().zip(output.fields());
        let compiled = named().map(|(expr, field)| self.evaluator(&source, expr, field.data_type()));
        let operator = Operator::Project { input: input.node, exprs: compiled.collect::<Result<_>>()? };
        let items = named().map(|(expr, field)| match describe(expr) {
            text if text == *field.name() => text,
            text => format!("{text} AS {}", field.name()),
        });
        let label = format!("project {}", items.collect::<Vec<_>>().join(", "));
        Ok(NewOperator::new(label, operator).with_exprs(exprs))
    }

    /// Compiles `expr` over `input`, with a cast to `data_type` if needed.
    fn evaluator(&self, input: &CallInput, expr: &Expr, data_type: &DataType) -> Result<Arc<dyn PhysicalExpr>> {
        let compiled = match expr {
            Expr::Column(column) => Arc::new(Column::new(&column.name, input.position(expr)?)),
            _ => compile(expr, &input.schema)?,
        };
        if compiled.data_type(input.schema.as_arrow())? == *data_type {
            return Ok(compiled);
        }
        Ok(Arc::new(CastExpr::new(compiled, data_type.clone(), None)))
    }

    /// The rows of all `inputs`, each with its expressions for `columns`.
    pub fn union(&mut self, inputs: Vec<(NodeRef, Vec<Expr>)>, columns: Vec<Col>) -> Result<NodeRef> {
        let arranged = inputs
            .into_iter()
            .map(|(input, exprs)| Ok(self.arrange(&input, columns.iter().copied().zip(exprs).collect())?.node));
        let operator = Operator::Union { inputs: arranged.collect::<Result<_>>()? };
        Ok(self.add(NewOperator::new("union all".into(), operator), columns))
    }

    /// The nodes, ending with one that outputs `output` as `schema` names it.
    pub fn finish(mut self, result: &NodeRef, output: &[Col], schema: &DFSchema) -> Result<Vec<Node>> {
        let fields = schema.fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let is_last = result.node + 1 == self.nodes.len();
        let in_place = result.positions(output)?.into_iter().eq(0..output.len());
        if !(is_last && in_place && self.nodes[result.node].schema == schema) {
            let exprs = output.iter().map(|column| self.local(result, column.expr())).collect();
            let NewOperator { label, operator, .. } = self.projection(result, exprs, &schema)?;
            self.nodes.push(Node { operator, schema, label, operation: String::new() });
        }
        Ok(self.nodes)
    }
}

/// Expressions find their columns by name, so a repeated name gets a number.
fn uniquely_named(fields: Vec<Field>) -> SchemaRef {
    let mut taken = HashSet::new();
    let fields = fields.into_iter().map(|field| {
        let mut name = field.name().clone();
        let mut number = 1;
        while !taken.insert(name.clone()) {
            number += 1;
            name = format!("{}_{number}", field.name());
        }
        field.with_name(name)
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
