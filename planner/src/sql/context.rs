//! The context of an expression: which names it can see, and which kinds of call it may contain.

use datafusion::{common::Column, logical_expr::Expr};
use sqlparser::ast::{NamedWindowDefinition, Query};

use super::{Named, Relation, lambda::Lambda, same_name, unnest::UnnestCall, window::WindowCall};
use crate::{Result, determinism::drawn_twice, dialect::Value, error::invalid, logical::columns_read};

/// The part of a query that an expression belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Clause {
    /// The select list, `QUALIFY`, `ORDER BY` or `DISTINCT ON`, where every kind of call is allowed.
    Select,
    /// `HAVING`, where an alias hides a column that is not grouped.
    Having,
    /// The arguments or `OVER` clause of a window function.
    Window,
    /// A clause that is evaluated for each row, such as `WHERE`. The text names it in errors.
    Row(&'static str),
    /// An expression given to the builder's `filter`, `mutate` or `select`.
    Fragment,
}

/// A kind of expression that needs more than the current row, and so is not allowed in every clause.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Feature {
    Aggregate,
    Window,
    Unnest,
    Subquery,
}

impl Feature {
    /// How an error message names it.
    fn name(self) -> &'static str {
        match self {
            Self::Aggregate => "an aggregate",
            Self::Window => "a window function",
            Self::Unnest => "`unnest`",
            Self::Subquery => "a subquery",
        }
    }
}

/// The context of the expressions of one `SELECT`. It also collects their aggregate, window and `unnest` calls, which
/// separate plan nodes compute.
pub(crate) struct Context<'a> {
    pub(super) input: &'a Relation,
    pub(super) clause: Clause,
    /// The select list's aliases so far.
    pub(super) aliases: Vec<Named>,
    pub(super) group_keys: Vec<Value>,
    pub(super) named_windows: &'a [NamedWindowDefinition],
    pub(super) aggregates: Vec<(Expr, Column)>,
    /// The arguments of each call to `grouping`.
    pub(super) groupings: Vec<(Vec<Expr>, Column)>,
    pub(super) windows: Vec<WindowCall>,
    pub(super) unnests: Vec<(UnnestCall, Column)>,
    /// The subqueries bound so far.
    pub(super) subqueries: Vec<(Query, Relation)>,
    /// The lambdas being bound, innermost last.
    pub(super) lambdas: Vec<Lambda>,
    /// While a `COLUMNS(…)` is being expanded: the text of its argument, and the current column.
    pub(super) each_column: Option<(String, Value)>,
    /// A condition that `PIVOT` adds to every aggregate's `FILTER`.
    pub(super) aggregate_only: Option<Value>,
}

impl<'a> Context<'a> {
    pub fn new(input: &'a Relation, clause: Clause) -> Self {
        Self {
            input,
            clause,
            aliases: vec![],
            group_keys: vec![],
            named_windows: &[],
            aggregates: vec![],
            groupings: vec![],
            windows: vec![],
            unnests: vec![],
            subqueries: vec![],
            lambdas: vec![],
            each_column: None,
            aggregate_only: None,
        }
    }

    /// Runs `bind` as part of another clause.
    pub(super) fn within<T>(&mut self, clause: Clause, bind: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.clause, clause);
        let bound = bind(self);
        self.clause = before;
        bound
    }

    /// Fails, with advice, if the current clause cannot contain `feature`.
    pub(super) fn allow(&self, feature: Feature) -> Result<()> {
        let what = feature.name();
        let place = match (self.clause, feature) {
            (Clause::Fragment, Feature::Aggregate) => {
                return Err(invalid!("this step works row by row, so it cannot hold {what}; use `aggregate` or `sql`"));
            }
            (Clause::Fragment, _) => {
                return Err(invalid!("this step works row by row, so it cannot hold {what}; use `sql`"));
            }
            (Clause::Row("GROUP BY"), Feature::Unnest) => return Ok(()),
            (Clause::Select, _) | (_, Feature::Subquery) | (Clause::Having | Clause::Window, Feature::Aggregate) => {
                return Ok(());
            }
            (Clause::Row("WHERE"), Feature::Aggregate) => return Err(invalid!("WHERE cannot hold {what}; use HAVING")),
            (Clause::Row("WHERE") | Clause::Having, Feature::Window) => {
                return Err(invalid!("WHERE and HAVING cannot hold {what}; use QUALIFY"));
            }
            (Clause::Having, _) => "HAVING",
            (Clause::Window, _) => "a window function",
            (Clause::Row(place), _) => place,
        };
        Err(invalid!("{place} cannot hold {what}; compute it in a subquery"))
    }

    /// Fails if we are inside a lambda or `try`, which cannot contain `feature`.
    pub(super) fn refuse_in_lambda(&self, feature: Feature) -> Result<()> {
        match self.lambdas.is_empty() {
            true => Ok(()),
            false => Err(invalid!("a lambda or `try` cannot hold {}; compute it as a column first", feature.name())),
        }
    }

    /// Makes `output` usable by its name.
    pub(super) fn add_alias(&mut self, output: Named) {
        if self.aliases.iter().any(|alias| same_name(&alias.name, &output.name)) {
            self.subqueries.clear();
        }
        self.aliases.push(output);
    }

    /// The aggregates, windows and `unnest` calls whose results `expr` reads, by kind.
    pub(super) fn features(&self, expr: &Expr) -> Vec<Feature> {
        let used = columns_read(expr);
        let aggregates = self.aggregates.iter().map(|call| &call.1).chain(self.groupings.iter().map(|call| &call.1));
        let calls = (aggregates.map(|column| (column, Feature::Aggregate)))
            .chain(self.windows.iter().map(|call| (&call.column, Feature::Window)))
            .chain(self.unnests.iter().map(|call| (&call.1, Feature::Unnest)));
        calls.filter(|(column, _)| used.contains(column)).map(|(_, feature)| feature).collect()
    }

    /// The value of a select list entry, if the current clause may contain everything that it uses.
    pub(super) fn reuse(&self, output: &Named) -> Result<Value> {
        self.features(&output.value.expr).into_iter().try_for_each(|feature| self.allow(feature))?;
        Ok(output.value.clone())
    }

    /// The column or alias called `table.name` in this query.
    pub(super) fn find(&self, table: &[&str], name: &str) -> Result<Option<Value>> {
        let alias = self.aliases.iter().rfind(|alias| table.is_empty() && same_name(&alias.name, name));
        let column = self.input.find(table, name).map(|found| found.map(|at| self.input.columns[at].value.clone()));
        match (column, alias) {
            (Ok(Some(column)), _) if self.clause != Clause::Having || self.group_keys.contains(&column) => {
                Ok(Some(column))
            }
            (Err(ambiguous), _) if self.clause != Clause::Having => Err(ambiguous),
            (_, Some(alias)) if alias.value.expr.is_volatile() && self.clause != Clause::Row("GROUP BY") => {
                Err(drawn_twice(&format!("`{name}`"), "compute it in a subquery"))
            }
            (_, Some(alias)) => self.reuse(alias).map(Some),
            (column, None) => column,
        }
    }
}
