//! The structure of DataFusion's logical plans and expressions, as parts of a fingerprint.

use datafusion::{
    common::{Column, NullEquality, NullHandling, TableReference, tree_node::TreeNodeRecursion},
    logical_expr::{Distinct, Expr, GroupingSet, LogicalPlan, SortExpr, WindowFunctionDefinition, expr::NullTreatment},
};

use super::Fingerprint;
use crate::{
    Plan, Result,
    dialect::{Kernel, cast::print, windows},
    duckdb_type_name,
    logical::{for_each_part, operands_of},
    metric::RunningCall,
};

/// Whether the letter case of column and table names is part of a fingerprint. Constants, functions and types always
/// count exactly.
#[derive(Clone, Copy)]
pub(crate) enum Names {
    /// Letter case counts, as it does in a `DataFrame`.
    Exact,
    /// Letter case is ignored, as it is in SQL.
    AnyCase,
    /// As `AnyCase`, and the names of the Catchment's tables are left out.
    WithoutTables,
}

impl Names {
    /// `name` in the form that goes into the fingerprint.
    fn spell(self, name: &str) -> String {
        match self {
            Self::Exact => name.to_owned(),
            Self::AnyCase | Self::WithoutTables => name.to_lowercase(),
        }
    }

    fn column(self, column: &Column) -> String {
        match &column.relation {
            Some(table) => format!("{}.{}", self.table(table), self.spell(&column.name)),
            None => self.spell(&column.name),
        }
    }

    fn table(self, table: &TableReference) -> String {
        let name = self.spell(&table.to_string());
        match (self, name.rsplit_once('#')) {
            (Self::WithoutTables, _) if table.schema().is_some() => String::new(),
            // The binder's own aliases are a table's name and a number that is unique in the plan.
            (Self::WithoutTables, Some((_, number))) => number.to_owned(),
            _ => name,
        }
    }
}

impl Plan {
    /// The `bound_fingerprint` that it would have if each `pond.table` that it reads had the name that `name_of` gives.
    ///
    /// # Errors
    /// If the plan cannot be walked.
    pub fn bound_fingerprint_with(&self, name_of: impl Fn(String) -> String) -> Result<String> {
        with_tables(&self.shape, &self.logical, name_of)
    }
}

/// The fingerprint of `plan`, from its `shape` and the tables that it scans. `name_of` gives the name to use for each
/// `pond.table`.
pub(crate) fn with_tables(shape: &str, plan: &LogicalPlan, name_of: impl Fn(String) -> String) -> Result<String> {
    let mut tables = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            tables.push(name_of(scan.table_name.to_string()).to_lowercase());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let mut fingerprint = Fingerprint::default();
    fingerprint.add(shape, tables);
    Ok(fingerprint.finish())
}

impl Fingerprint {
    /// Adds the nodes of `plan` and of its subqueries. If `input` is given, that node and those below it are left out.
    pub fn add_plan(&mut self, plan: &LogicalPlan, input: Option<&LogicalPlan>, names: Names) -> Result<()> {
        plan.apply_with_subqueries(|node| {
            if input == Some(node) {
                self.add_values("input", [true]);
                return Ok(TreeNodeRecursion::Jump);
            }
            self.add_plan_node(node, names);
            node.apply_expressions(|expr| {
                self.add_expr(expr, names);
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        Ok(())
    }

    /// Adds what `node` holds besides its inputs and expressions.
    fn add_plan_node(&mut self, node: &LogicalPlan, names: Names) {
        match node {
            LogicalPlan::Projection(projection) => self.add_values("project", [projection.expr.len()]),
            LogicalPlan::Filter(_) => self.add_values("filter", [true]),
            LogicalPlan::Window(window) => self.add_values("window", [window.window_expr.len()]),
            LogicalPlan::Aggregate(node) => self.add_values("aggregate", [node.group_expr.len(), node.aggr_expr.len()]),
            LogicalPlan::Union(union) => self.add_values("union", [union.inputs.len()]),
            LogicalPlan::Values(values) => self.add_values("values", [values.values.len()]),
            LogicalPlan::EmptyRelation(empty) => self.add_values("empty", [empty.produce_one_row]),
            LogicalPlan::Subquery(_) => self.add_values("subquery", [true]),
            LogicalPlan::SubqueryAlias(alias) => self.add("alias", [names.table(&alias.alias)]),
            LogicalPlan::TableScan(scan) => self.add("scan", [names.table(&scan.table_name)]),
            LogicalPlan::Limit(limit) => self.add_values("limit", [limit.skip.is_some(), limit.fetch.is_some()]),
            LogicalPlan::RecursiveQuery(query) => self.add_values("recursive", [query.is_distinct]),
            LogicalPlan::Sort(sort) => {
                self.add_values("sort", sort.fetch);
                self.add_directions(&sort.expr);
            }
            LogicalPlan::Join(join) => {
                self.add_values("join", [join.join_type]);
                self.add_values("keys", [join.on.len()]);
                self.add_values("nulls", [join.null_equality == NullEquality::NullEqualsNull, join.null_aware]);
            }
            LogicalPlan::Distinct(Distinct::On(on)) => {
                self.add_values("distinct on", [on.on_expr.len(), on.select_expr.len()]);
                self.add_directions(on.sort_expr.as_deref().unwrap_or_default());
            }
            LogicalPlan::Unnest(unnest) => {
                self.add_values("unnest", unnest.list_type_columns.iter().map(|(_, list)| list.depth));
                self.add_null_handling(unnest.options.null_handling);
            }
            // Only a `frame` step builds other nodes. DataFusion's text for them may change between its versions, but
            // such a step is recomputed after an upgrade of DataFusion anyway.
            other => self.add_values("other", [other.display()]),
        }
    }

    /// Adds the tree of `expr`, with its columns, constants, operators and functions.
    pub fn add_expr(&mut self, expr: &Expr, names: Names) {
        for_each_part(expr, |part| {
            self.add_values(part.variant_name(), [operands_of(part).len()]);
            self.add_settings(part, names);
        });
    }

    /// Adds what `expr` holds besides its operands.
    fn add_settings(&mut self, expr: &Expr, names: Names) {
        match expr {
            Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => self.add("name", [names.column(column)]),
            Expr::Alias(alias) => self.add("name", [names.spell(&alias.name)]),
            Expr::Literal(value, _) => {
                let text = value.to_array().ok().and_then(|array| print(&array, 0).ok());
                let text = (!value.is_null()).then(|| text.unwrap_or_else(|| value.to_string()));
                self.add(&duckdb_type_name(&value.data_type()), text);
            }
            Expr::BinaryExpr(binary) => self.add_values("operator", [binary.op]),
            Expr::Like(like) | Expr::SimilarTo(like) => {
                self.add_values("flags", [like.negated, like.case_insensitive]);
                self.add_values("escape", like.escape_char);
            }
            Expr::Between(test) => self.add_values("negated", [test.negated]),
            Expr::InList(test) => self.add_values("negated", [test.negated]),
            Expr::InSubquery(test) => self.add_values("negated", [test.negated]),
            Expr::Exists(test) => self.add_values("negated", [test.negated]),
            Expr::SetComparison(test) => self.add("test", [test.op.to_string(), test.quantifier.to_string()]),
            Expr::Case(case) => self.add_values("parts", [case.expr.is_some(), case.else_expr.is_some()]),
            Expr::Cast(cast) => self.add("to", [duckdb_type_name(cast.field.data_type())]),
            Expr::TryCast(cast) => self.add("to", [duckdb_type_name(cast.field.data_type())]),
            Expr::Unnest(unnest) => self.add_values("outer", [unnest.outer]),
            Expr::GroupingSet(GroupingSet::GroupingSets(sets)) => self.add_values("sets", sets.iter().map(Vec::len)),
            Expr::GroupingSet(set) => self.add_values("rollup", [matches!(set, GroupingSet::Rollup(_))]),
            Expr::ScalarFunction(call) => {
                let kernel = Kernel::of(call);
                self.add(call.name(), kernel.map(|kernel| duckdb_type_name(kernel.returns())));
                if let Some(body) = kernel.and_then(Kernel::body) {
                    self.add_expr(body, names);
                }
            }
            Expr::AggregateFunction(call) => {
                let params = &call.params;
                let ignores_nulls = params.null_treatment == Some(NullTreatment::IgnoreNulls);
                self.add_values(call.func.name(), [params.distinct, params.filter.is_some(), ignores_nulls]);
                self.add_directions(&params.order_by);
            }
            Expr::WindowFunction(call) => {
                let params = &call.params;
                let ignores_nulls = params.null_treatment == Some(NullTreatment::IgnoreNulls);
                self.add_values(call.fun.name(), [params.distinct, params.filter.is_some(), ignores_nulls]);
                self.add_values("partition", [params.partition_by.len()]);
                self.add_directions(&params.order_by);
                self.add_values("frame", [&params.window_frame]);
                if let WindowFunctionDefinition::WindowUDF(function) = &call.fun {
                    let parameter = RunningCall::of(expr).and_then(|(running, _)| running.function.parameter());
                    self.add("settings", windows::settings(function).map(str::to_owned).or(parameter));
                }
            }
            Expr::HigherOrderFunction(_) | Expr::Lambda(_) | Expr::LambdaVariable(_) => self.add_values("text", [expr]),
            _ => {}
        }
    }

    /// Adds the direction and the place of NULLs of each sort key.
    fn add_directions(&mut self, order: &[SortExpr]) {
        self.add_values("order", order.iter().flat_map(|key| [key.asc, key.nulls_first]));
    }

    /// Adds what an `unnest` does with NULL and empty lists.
    pub fn add_null_handling(&mut self, nulls: NullHandling) {
        let name = match nulls {
            NullHandling::Drop => "drop",
            NullHandling::Preserve => "keep null",
            NullHandling::PreserveAndExpandEmpty => "keep null and empty",
        };
        self.add("nulls", [name]);
    }
}
