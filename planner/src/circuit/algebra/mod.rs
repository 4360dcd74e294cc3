//! The relational algebra in which plans are rewritten, for both executors.
//!
//! DataFusion's plans address columns by name, within a schema that each node must keep up to date. Here a column is a
//! number that is unique over the whole plan, and a relation has a *set* of columns. So a predicate means the same
//! anywhere in the plan, the sides of a join can swap, and a correlated subquery is just a relation that uses a column
//! which it does not define.

mod bind;
mod calls;
mod columns;
mod decorrelate;
mod eager;
mod join_order;
mod keys;
mod nearest;
mod needs;
mod only_row;
mod push_down;
pub(super) mod ranges;
mod scalar;
mod suspects;
mod unbind;

use std::rc::Rc;

use arrow::compute::SortOptions;
use datafusion::{
    common::NullHandling,
    logical_expr::{Expr, LogicalPlan},
};

pub(crate) use self::suspects::{Suspects, suspects};
pub(super) use self::{
    calls::{aggregate_call, row_rank},
    columns::{Col, ColSet, Columns, plain_name},
    eager::aggregate_below_joins,
    needs::SharedNeeds,
    scalar::{KeyPair, columns_of, constant, equated, key_pair, renamed, sort_exprs, substituted, windowed},
};
use super::Counting;
use crate::{Result, dialect::can_fail};

/// A whole plan with no subqueries left, its filters placed and its joins ordered.
pub(super) struct Query {
    pub rel: Rel,
    /// The result's columns, in order.
    pub output: Vec<Col>,
    /// The order of its rows, which only DataFusion honours.
    pub order: Vec<SortCol>,
    pub columns: Columns,
}

impl Query {
    pub fn new(plan: &LogicalPlan) -> Result<Self> {
        Self::with_columns(plan, Columns::default())
    }

    /// As [`new`](Self::new), for a part of a larger plan that has `columns` already.
    pub fn with_columns(plan: &LogicalPlan, columns: Columns) -> Result<Self> {
        let mut query = bind::bind(plan, columns)?;
        query.rel = push_down::place_filters(query.rel, &query.columns);
        nearest::prune_joins(&mut query.rel, &mut query.columns)?;
        Ok(query)
    }
}

/// Decorrelates the subqueries of `plan`, places its filters and orders its joins, as [`lower`](super::lower) does for
/// a circuit. So both executors evaluate each expression on the same rows, and raise the same errors.
pub fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    unbind::unbind(&Query::new(&plan)?, plan.schema())
}

/// A multiset of rows.
#[derive(Debug, Clone)]
pub(super) enum Rel {
    /// A table scan, or a node that only DataFusion can run.
    Leaf { plan: LogicalPlan, columns: Vec<Col> },
    /// Rows of constants.
    Values { columns: Vec<Col>, rows: Vec<Vec<Expr>> },
    /// Some columns of `input`, as `(new, old)` pairs. The others are hidden, so several of these can share one input.
    Rename { input: Rc<Rel>, columns: Vec<(Col, Col)> },
    /// The rows that pass every predicate, tested in order.
    Filter { input: Box<Rel>, predicates: Vec<Expr> },
    /// Adds computed columns.
    Map { input: Box<Rel>, exprs: Vec<(Col, Expr)> },
    /// With no conditions, a cross join.
    Join { left: Box<Rel>, right: Box<Rel>, kind: JoinKind, on: Vec<Expr> },
    /// One row for each value of `by`, or exactly one if that is empty. Calls take only columns and literals.
    Aggregate { input: Box<Rel>, by: Vec<Col>, calls: Vec<(Col, Expr)> },
    /// Adds window functions' results. The calls' own partitions and orders are empty.
    Window { input: Box<Rel>, partition: Vec<Col>, order: Vec<SortCol>, calls: Vec<(Col, Expr)> },
    /// The leading rows of each partition.
    TopK { input: Box<Rel>, partition: Vec<Col>, order: Vec<SortCol>, rank_range: RankRange },
    /// All rows of all inputs, each of which lists its own column for each of `columns`.
    Union { inputs: Vec<(Rel, Vec<Col>)>, columns: Vec<Col> },
    /// Repeats each row for the elements of its lists, as `(element, list)` pairs, which advance together. The bounds
    /// of a series may replace its list.
    Unnest { input: Box<Rel>, lists: Vec<(Col, Col)>, nulls: NullHandling },
}

/// Which rows a join outputs. A right join is a left join with its sides swapped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum JoinKind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
    /// Each left row, with a column that says whether it has a match.
    Mark(Col),
}

/// A column to sort by.
pub(super) type SortCol = (Col, SortOptions);

/// The rows that a [`Rel::TopK`] keeps: those numbered above `skip` and up to `end`.
#[derive(Debug, Clone, Copy)]
pub(super) struct RankRange {
    pub counting: Counting,
    pub skip: u64,
    pub end: Option<u64>,
}

impl Rel {
    /// One row with no columns.
    pub fn unit() -> Self {
        Self::Values { columns: vec![], rows: vec![vec![]] }
    }

    pub fn filter(self, predicates: Vec<Expr>) -> Self {
        if predicates.is_empty() { self } else { Self::Filter { input: Box::new(self), predicates } }
    }

    pub fn map(self, exprs: Vec<(Col, Expr)>) -> Self {
        if exprs.is_empty() { self } else { Self::Map { input: Box::new(self), exprs } }
    }

    pub fn join(self, right: Self, kind: JoinKind, on: Vec<Expr>) -> Self {
        Self::Join { left: Box::new(self), right: Box::new(right), kind, on }
    }

    /// Moves the relation out, so that a bigger one can be built in its place.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::unit())
    }

    pub fn inputs(&self) -> Vec<&Self> {
        match self {
            Self::Leaf { .. } | Self::Values { .. } => vec![],
            Self::Rename { input, .. } => vec![input],
            Self::Filter { input, .. }
            | Self::Map { input, .. }
            | Self::Aggregate { input, .. }
            | Self::Window { input, .. }
            | Self::TopK { input, .. }
            | Self::Unnest { input, .. } => vec![input],
            Self::Join { left, right, .. } => vec![left, right],
            Self::Union { inputs, .. } => inputs.iter().map(|(input, _)| input).collect(),
        }
    }

    /// Its inputs, other than one that it shares with other nodes.
    pub fn own_inputs(&mut self) -> Vec<&mut Self> {
        match self {
            Self::Leaf { .. } | Self::Values { .. } => vec![],
            Self::Rename { input, .. } => Vec::from_iter(Rc::get_mut(input)),
            Self::Filter { input, .. }
            | Self::Map { input, .. }
            | Self::Aggregate { input, .. }
            | Self::Window { input, .. }
            | Self::TopK { input, .. }
            | Self::Unnest { input, .. } => vec![input],
            Self::Join { left, right, .. } => vec![left, right],
            Self::Union { inputs, .. } => inputs.iter_mut().map(|(input, _)| input).collect(),
        }
    }

    /// The columns that it outputs.
    #[recursive::recursive]
    pub fn columns(&self) -> ColSet {
        fn with<T>(mut columns: ColSet, added: &[(Col, T)]) -> ColSet {
            columns.extend(added.iter().map(|(column, _)| column));
            columns
        }
        match self {
            Self::Leaf { columns, .. } | Self::Values { columns, .. } | Self::Union { columns, .. } => {
                columns.iter().copied().collect()
            }
            Self::Rename { columns, .. } => with(ColSet::new(), columns),
            Self::Filter { input, .. } | Self::TopK { input, .. } => input.columns(),
            Self::Map { input, exprs } | Self::Window { input, calls: exprs, .. } => with(input.columns(), exprs),
            Self::Unnest { input, lists, .. } => with(input.columns(), lists),
            Self::Aggregate { by, calls, .. } => with(by.iter().copied().collect(), calls),
            Self::Join { left, right, kind, .. } => {
                let mut columns = left.columns();
                match kind {
                    JoinKind::Inner | JoinKind::Left | JoinKind::Full => columns.extend(right.columns()),
                    JoinKind::Mark(mark) => columns.extend([mark]),
                    JoinKind::Semi | JoinKind::Anti => {}
                }
                columns
            }
        }
    }

    /// The expressions that this node evaluates on its input's rows. Only these can refer to an outer query.
    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::Filter { predicates, .. } | Self::Join { on: predicates, .. } => predicates.iter().collect(),
            Self::Map { exprs, .. } => exprs.iter().map(|(_, expr)| expr).collect(),
            _ => vec![],
        }
    }

    /// The columns that it takes from an outer query.
    #[recursive::recursive]
    pub fn free_columns(&self) -> ColSet {
        let mut free = columns_of(self.exprs());
        for input in self.inputs() {
            if !free.is_empty() {
                free = &free - &input.columns();
            }
        }
        free.extend(self.inputs().into_iter().flat_map(Self::free_columns));
        free
    }

    /// This node and all beneath it. A shared node is returned once for each reader.
    pub fn nodes(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || pending.pop().inspect(|rel| pending.extend(rel.inputs())))
    }
}
