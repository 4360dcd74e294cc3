//! Converts DataFusion's logical plan to the algebra.

mod calls;
mod extreme;
mod join;
mod subquery;
mod unnest;

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use arrow::{compute::SortOptions, datatypes::DataType};
use datafusion::{
    common::{
        Column, DFSchemaRef, ScalarValue,
        tree_node::{Transformed, TreeNode},
    },
    logical_expr::{
        Distinct, Expr, ExprSchemable, Limit, LogicalPlan, SortExpr, Values, lit, utils::split_conjunction,
    },
};

use self::calls::grouped;
use super::{
    Col, ColSet, Columns, Query, RankRange, Rel, SortCol, constant, decorrelate::OuterRows, scalar::whole_number,
};
use crate::{
    Error, Result,
    circuit::Counting,
    dialect::{as_key, flag_narrowing},
    logical::{operands_of, subquery_of},
};

/// Converts `plan` to the algebra, and adds its columns to `columns`.
pub(super) fn bind(plan: &LogicalPlan, columns: Columns) -> Result<Query> {
    let mut binder = Binder { columns, ..Binder::default() };
    let BoundRel { rel, output, order } = binder.plan(plan)?;
    Ok(Query { rel, output, order, columns: binder.columns })
}

/// A plan node in the algebra.
struct BoundRel {
    rel: Rel,
    /// The column for each field of the node's schema.
    output: Vec<Col>,
    /// The order that a `Sort` beneath it asked for. It takes effect at a `Limit`, or at the top.
    order: Vec<SortCol>,
}

impl BoundRel {
    fn unordered(rel: Rel, output: Vec<Col>) -> Self {
        Self { rel, output, order: vec![] }
    }
}

/// A schema, and the column that each of its fields stands for.
type Scope = (DFSchemaRef, Vec<Col>);

/// A [`BoundRel`] that several readers can share.
type SharedRel = (Rc<Rel>, Vec<Col>, Vec<SortCol>);

/// The state of the conversion of one plan.
#[derive(Default)]
struct Binder<'a> {
    columns: Columns,
    /// The scopes in which column names are resolved, innermost last.
    scopes: Vec<Scope>,
    /// Named subplans bound so far, so that a CTE is bound once however often it is used.
    named: HashMap<&'a LogicalPlan, SharedRel>,
}

impl<'a> Binder<'a> {
    #[recursive::recursive]
    fn plan(&mut self, plan: &'a LogicalPlan) -> Result<BoundRel> {
        match plan {
            LogicalPlan::Projection(projection) => self.over(&projection.input, |binder, rows, bound| {
                let names = projection.schema.fields().iter().map(|field| field.name().as_str());
                bound.output = binder.compute(rows, projection.expr.iter().zip(names))?;
                Ok(())
            }),
            LogicalPlan::Filter(filter) => {
                self.over(&filter.input, |binder, rows, _| binder.restrict(rows, split_conjunction(&filter.predicate)))
            }
            LogicalPlan::Sort(sort) => {
                let sorted = self.over(&sort.input, |binder, rows, bound| {
                    bound.order = binder.sort_keys(rows, &sort.expr)?;
                    Ok(())
                })?;
                Ok(self.leading_rows(sorted, 0, sort.fetch.map(|fetch| fetch as u64)))
            }
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Join(join) if !join.null_aware => self.join(join),
            LogicalPlan::Aggregate(aggregate) if !matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) => {
                self.aggregate(aggregate)
            }
            LogicalPlan::Distinct(Distinct::All(input)) => {
                let BoundRel { rel, output, .. } = self.plan(input)?;
                let mut rows = OuterRows::new(rel);
                let keys = output
                    .into_iter()
                    .map(|column| (column.expr(), self.columns.field(column).name().clone()))
                    .collect();
                let output = self.group_keys(&mut rows, keys)?;
                Ok(BoundRel::unordered(grouped(rows.rel, &output, vec![]), output))
            }
            LogicalPlan::Window(window) => self.window(window),
            LogicalPlan::Union(union) => {
                let inputs = union.inputs.iter().map(|input| self.plan(input)).collect::<Result<_>>()?;
                Ok(self.union(plan, inputs))
            }
            LogicalPlan::Unnest(unnest) => self.unnest(unnest),
            LogicalPlan::Values(values) => self.values(plan, values),
            LogicalPlan::EmptyRelation(empty) => {
                let columns = self.columns_for(plan);
                let nulls = columns.iter().map(|&column| self.null(column)).collect::<Result<_>>()?;
                let rows = if empty.produce_one_row { vec![nulls] } else { vec![] };
                Ok(BoundRel::unordered(Rel::Values { columns: columns.clone(), rows }, columns))
            }
            LogicalPlan::SubqueryAlias(alias) => self.named(&alias.input),
            LogicalPlan::Subquery(lateral) => self.plan(&lateral.subquery),
            LogicalPlan::Repartition(repartition) => self.plan(&repartition.input),
            _ => {
                let columns = self.columns_for(plan);
                Ok(BoundRel::unordered(Rel::Leaf { plan: plan.clone(), columns: columns.clone() }, columns))
            }
        }
    }

    /// Binds `input`, then lets `build` add to it with its columns in scope.
    fn over(
        &mut self,
        input: &'a LogicalPlan,
        build: impl FnOnce(&mut Self, &mut OuterRows, &mut BoundRel) -> Result<()>,
    ) -> Result<BoundRel> {
        let mut bound = self.plan(input)?;
        let mut rows = OuterRows::new(bound.rel.take());
        self.scopes.push((input.schema().clone(), bound.output.clone()));
        build(self, &mut rows, &mut bound)?;
        self.scopes.pop();
        Ok(BoundRel { rel: rows.rel, ..bound })
    }

    /// Adds a new column for each field of `plan`.
    fn columns_for(&mut self, plan: &LogicalPlan) -> Vec<Col> {
        let fields = plan.schema().fields().iter();
        fields.map(|field| self.columns.add(field.name(), field.data_type().clone())).collect()
    }

    fn null(&self, column: Col) -> Result<Expr> {
        Ok(lit(ScalarValue::try_from(self.columns.data_type(column))?))
    }

    /// Finds the column that `name` refers to, starting at the innermost scope.
    fn resolve(&self, name: &Column) -> Result<Col> {
        let find = |(schema, columns): &Scope| Some(columns[schema.maybe_index_of_column(name)?]);
        let found = self.scopes.iter().rev().find_map(find);
        found.ok_or_else(|| Error::Invalid(format!("column `{}` cannot be used here", name.name)))
    }

    /// Rewrites `expr` to use numbered columns, and joins its subqueries to `rows`.
    fn expr(&mut self, rows: &mut OuterRows, expr: &'a Expr) -> Result<Expr> {
        self.expr_with(expr, &mut |binder, subquery| binder.subquery(rows, subquery))
    }

    /// Rewrites `expr` to use numbered columns, and replaces each subquery by the result of `subquery`.
    #[recursive::recursive]
    fn expr_with(
        &mut self,
        expr: &'a Expr,
        subquery: &mut dyn FnMut(&mut Self, &'a Expr) -> Result<Expr>,
    ) -> Result<Expr> {
        match expr {
            Expr::Column(name) | Expr::OuterReferenceColumn(_, name) => Ok(self.resolve(name)?.expr()),
            Expr::Alias(alias) => self.expr_with(&alias.expr, subquery),
            _ if subquery_of(expr).is_some() => subquery(self, expr),
            _ => {
                let bound = operands_of(expr)
                    .into_iter()
                    .map(|child| self.expr_with(child, subquery))
                    .collect::<Result<Vec<_>>>()?;
                let mut bound = bound.into_iter();
                let expr = expr.clone().map_children(|child| Ok(Transformed::yes(bound.next().unwrap_or(child))))?.data;
                Ok(flag_narrowing(expr, &self.columns)?)
            }
        }
    }

    /// A column of `rows` for each named expression.
    fn compute<'n>(
        &mut self,
        rows: &mut OuterRows,
        exprs: impl Iterator<Item = (&'a Expr, &'n str)>,
    ) -> Result<Vec<Col>> {
        let bound = exprs.map(|(expr, name)| Ok((self.expr(rows, expr)?, name))).collect::<Result<Vec<_>>>()?;
        let mut computed = PendingColumns::over(rows);
        let output = bound.into_iter().map(|(expr, name)| computed.column(&mut self.columns, name, expr));
        let output = output.collect::<Result<_>>()?;
        computed.add_to(rows);
        Ok(output)
    }

    /// Adds a column to `rows` for each named key, with floats normalised (-0.0 and NaN). SQL has already normalised
    /// them, but a `DataFrame` has not.
    fn group_keys(&mut self, rows: &mut OuterRows, keys: Vec<(Expr, String)>) -> Result<Vec<Col>> {
        let mut computed = PendingColumns::over(rows);
        let output = keys.into_iter().map(|(key, name)| {
            let key = as_key(key, &self.columns)?;
            computed.column(&mut self.columns, &name, key)
        });
        let output = output.collect::<Result<_>>()?;
        computed.add_to(rows);
        Ok(output)
    }

    fn sort_keys(&mut self, rows: &mut OuterRows, keys: &'a [SortExpr]) -> Result<Vec<SortCol>> {
        let columns = self.compute(rows, keys.iter().map(|key| (&key.expr, "order")))?;
        let options = keys.iter().map(|key| SortOptions::new(!key.asc, key.nulls_first));
        Ok(columns.into_iter().zip(options).collect())
    }

    fn limit(&mut self, limit: &'a Limit) -> Result<BoundRel> {
        let count = |expr: &Option<Box<Expr>>| match expr.as_deref() {
            Some(expr) if constant(expr).is_none_or(|value| !value.is_null()) => {
                let count = whole_number(expr).and_then(|count| u64::try_from(count).ok());
                count.map(Some).ok_or_else(|| {
                    Error::Invalid("LIMIT and OFFSET each take a constant whole number, 0 or more".into())
                })
            }
            _ => Ok(None),
        };
        let input = self.plan(&limit.input)?;
        Ok(self.leading_rows(input, count(&limit.skip)?.unwrap_or(0), count(&limit.fetch)?))
    }

    /// Applies `OFFSET` and `LIMIT`. In SQL they come with a total order. In a `DataFrame` they may not, and then the
    /// columns break ties from left to right.
    fn leading_rows(&self, mut bound: BoundRel, skip: u64, fetch: Option<u64>) -> BoundRel {
        if skip == 0 && fetch.is_none() {
            return bound;
        }
        let mut ordered: ColSet = bound.order.iter().map(|(column, _)| *column).collect();
        let is_sortable = |column| !matches!(self.columns.data_type(column), DataType::Null | DataType::Map(..));
        let ties = bound.output.iter().filter(|&&column| is_sortable(column) && ordered.insert(column));
        let order = bound.order.iter().copied().chain(ties.map(|&column| (column, SortOptions::new(false, false))));
        let rank_range =
            RankRange { counting: Counting::Rows, skip, end: fetch.map(|fetch| skip.saturating_add(fetch)) };
        bound.rel = Rel::TopK { input: Box::new(bound.rel), partition: vec![], order: order.collect(), rank_range };
        bound
    }

    fn union(&mut self, plan: &LogicalPlan, inputs: Vec<BoundRel>) -> BoundRel {
        let columns = self.columns_for(plan);
        let inputs = inputs.into_iter().map(|input| (input.rel, input.output)).collect();
        BoundRel::unordered(Rel::Union { inputs, columns: columns.clone() }, columns)
    }

    /// Binds `VALUES`. If all cells are constants, the rows form one relation. Otherwise each row is a branch of a
    /// union.
    fn values(&mut self, plan: &LogicalPlan, values: &'a Values) -> Result<BoundRel> {
        let types = || values.schema.fields().iter().map(|field| field.data_type());
        let folded = |row: &Vec<Expr>| -> Option<Vec<Expr>> {
            row.iter().zip(types()).map(|(expr, to)| Some(lit(constant(expr)?.cast_to(to).ok()?))).collect()
        };
        if let Some(rows) = values.values.iter().map(folded).collect() {
            let columns = self.columns_for(plan);
            return Ok(BoundRel::unordered(Rel::Values { columns: columns.clone(), rows }, columns));
        }
        let mut inputs = vec![];
        for row in &values.values {
            let mut rows = OuterRows::new(Rel::unit());
            let mut exprs = vec![];
            for (expr, field) in row.iter().zip(values.schema.fields()) {
                let value = self.expr(&mut rows, expr)?.cast_to(field.data_type(), &self.columns)?;
                exprs.push(self.columns.define(field.name(), value)?);
            }
            let output = exprs.iter().map(|(column, _)| *column).collect();
            inputs.push(BoundRel::unordered(rows.rel.map(exprs), output));
        }
        Ok(self.union(plan, inputs))
    }

    /// Binds a named subplan, which may be used again. A stateless one is not shared, so that each use can have its own
    /// filters and columns pushed into it.
    fn named(&mut self, plan: &'a LogicalPlan) -> Result<BoundRel> {
        if matches!(plan, LogicalPlan::TableScan(_)) {
            return self.plan(plan);
        }
        let (input, output, order) = match self.named.get(plan) {
            Some(known) => known.clone(),
            None => {
                let bound = self.plan(plan)?;
                let stateless = |rel: &Rel| {
                    matches!(rel, Rel::Leaf { .. } | Rel::Filter { .. } | Rel::Map { .. } | Rel::Union { .. })
                };
                if bound.rel.nodes().all(stateless) || !bound.rel.free_columns().is_empty() {
                    return Ok(bound);
                }
                self.named.entry(plan).or_insert((Rc::new(bound.rel), bound.output, bound.order)).clone()
            }
        };
        let mut copies = BTreeMap::new();
        let mut copy = |old: Col| *copies.entry(old).or_insert_with(|| self.columns.copy(old));
        let output = output.into_iter().map(&mut copy).collect();
        let order = order.into_iter().map(|(column, options)| (copy(column), options)).collect();
        let columns = copies.into_iter().map(|(old, new)| (new, old)).collect();
        Ok(BoundRel { rel: Rel::Rename { input, columns }, output, order })
    }
}

/// Collects expressions that will be added to some rows as columns.
struct PendingColumns {
    /// The columns that the rows already have.
    present: ColSet,
    exprs: Vec<(Col, Expr)>,
}

impl PendingColumns {
    fn over(rows: &OuterRows) -> Self {
        Self { present: rows.rel.columns(), exprs: vec![] }
    }

    /// Returns a column that holds `expr`, and reuses an existing one if possible. A column of an outer query is
    /// copied, so that only scalar expressions refer to outer columns.
    fn column(&mut self, columns: &mut Columns, name: &str, expr: Expr) -> Result<Col> {
        let present = Col::of(&expr).filter(|column| self.present.contains(column));
        let same = || self.exprs.iter().find(|(_, other)| *other == expr && !expr.is_volatile());
        if let Some(column) = present.or_else(|| same().map(|(column, _)| *column)) {
            return Ok(column);
        }
        let (column, expr) = columns.define(name, expr)?;
        self.exprs.push((column, expr));
        Ok(column)
    }

    fn add_to(self, rows: &mut OuterRows) {
        rows.rel = rows.rel.take().map(self.exprs);
    }
}
