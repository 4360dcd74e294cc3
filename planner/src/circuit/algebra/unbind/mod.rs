//! Converts the algebra back to a logical plan, for DataFusion to run. Each node outputs only the columns that are
//! needed above it.

mod aggregate;
mod sweep;

use std::{
    mem::{replace, take},
    sync::Arc,
};

use arrow::datatypes::{DataType, Field};
use datafusion::{
    common::{
        Column, DFSchema, NullEquality, NullHandling,
        tree_node::{Transformed, TreeNode},
    },
    error::DataFusionError,
    functions_window::{
        rank::{dense_rank, rank},
        row_number::row_number,
    },
    logical_expr::{
        EmptyRelation, Expr, ExprSchemable, Extension, Filter, Join, JoinConstraint, JoinType, Limit, LogicalPlan,
        Sort, SortExpr, TableScanBuilder, Values, Window, lit, utils::conjunction,
    },
};

use self::{aggregate::aggregate, sweep::sweep_join};
use super::{
    Col, ColSet, Columns, JoinKind, KeyPair, Query, RankRange, Rel, SortCol, can_fail, key_pair, ranges::Sides,
    rewrite, sort_exprs, substituted, windowed,
};
use crate::{
    Result,
    circuit::{Counting, Equality, Expansion, UnnestNode, source_table},
    dialect::compare::packed,
    logical::{extension, projection, union},
};

/// `query` as a plan whose columns are named as in `schema`.
pub(super) fn unbind(query: &Query, schema: &DFSchema) -> Result<LogicalPlan> {
    let needed = query.output.iter().chain(query.order.iter().map(|(column, _)| column)).copied().collect();
    let plan = sorted(plan(&query.rel, &needed, &query.columns)?, shortened(sort_exprs(&query.order)), None);
    let named = query.output.iter().zip(schema.iter());
    projection(plan, named.map(|(column, (table, field))| column.expr().alias_qualified(table.cloned(), field.name())))
}

/// Converts `rel` to a plan that outputs only its columns that are in `needed`.
#[recursive::recursive]
fn plan(rel: &Rel, needed: &ColSet, columns: &Columns) -> Result<LogicalPlan> {
    let needs = rel.input_needs(needed);
    let of = |input: &Rel| plan(input, &needs, columns);
    let live = |exprs: &[(Col, Expr)]| -> Vec<_> {
        exprs.iter().filter(|(column, _)| needed.contains(column)).cloned().collect()
    };
    let whole = match rel {
        Rel::Leaf { plan, columns } => leaf(plan, columns, needed, &[])?,
        Rel::Values { columns: own, rows } => {
            let fields = own.iter().map(|&column| Field::new(column.name(), columns.data_type(column).clone(), true));
            let schema = Arc::new(DFSchema::from_unqualified_fields(fields.collect(), Default::default())?);
            if own.is_empty() || rows.is_empty() {
                LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: !rows.is_empty(), schema })
            } else {
                LogicalPlan::Values(Values { schema, values: rows.clone() })
            }
        }
        Rel::Rename { input, columns } => {
            let given = columns.iter().filter(|(new, _)| needed.contains(new));
            projection(of(input)?, given.map(|(new, old)| named(*new, old.expr())))?
        }
        Rel::Filter { input, predicates } => match &**input {
            Rel::Leaf { plan, columns } => filter(leaf(plan, columns, &needs, predicates)?, predicates.clone())?,
            input => filter(of(input)?, predicates.clone())?,
        },
        Rel::Map { input, exprs } if live(exprs).is_empty() => of(input)?,
        Rel::Map { input, exprs } => {
            let input = of(input)?;
            let kept = columns_among(&input, needed).into_iter().map(Expr::Column);
            projection(input, kept.chain(live(exprs).into_iter().map(|(column, expr)| named(column, expr))))?
        }
        Rel::Join { left, kind: JoinKind::Mark(mark), .. } if !needed.contains(mark) => plan(left, needed, columns)?,
        Rel::Join { left, right, kind, on } => {
            let (left_plan, right_plan) = (of(left)?, of(right)?);
            let sides = Sides { left: &left.columns(), right: &right.columns(), columns };
            match sweep_join([&left_plan, &right_plan], sides, *kind, on, needed)? {
                Some(swept) => swept,
                None => join((left, left_plan), (right, right_plan), *kind, on, needed)?,
            }
        }
        Rel::Aggregate { by, calls, .. } if by.is_empty() && live(calls).is_empty() => of(&Rel::unit())?,
        Rel::Aggregate { input, by, calls } => aggregate(of(input)?, by, live(calls), columns)?,
        Rel::Window { input, calls, .. } if live(calls).is_empty() => of(input)?,
        Rel::Window { input, partition, order, calls } => {
            let calls = live(calls).into_iter().map(|(column, call)| named(column, windowed(call, partition, order)));
            LogicalPlan::Window(Window::try_new(calls.collect(), Arc::new(of(input)?))?)
        }
        Rel::TopK { input, partition, order, rank_range } => top_k(of(input)?, partition, order, *rank_range)?,
        Rel::Union { inputs, columns } => {
            let inputs = inputs.iter().map(|(input, given)| {
                let pairs = columns.iter().zip(given).filter(|(column, _)| needed.contains(column));
                projection(of(input)?, pairs.map(|(column, given)| named(*column, given.expr())))
            });
            union(inputs.collect::<Result<_>>()?)?
        }
        Rel::Unnest { input, lists, nulls } => {
            let input = of(input)?;
            let kept = columns_among(&input, needed);
            let opened =
                |(element, list): &(Col, Col)| (element.name(), columns.data_type(*element).clone(), list.name());
            unnest(input, &kept, &lists.iter().map(opened).collect::<Vec<_>>(), *nulls)?
        }
    };
    let kept = columns_among(&whole, needed);
    if kept.len() == whole.schema().fields().len() {
        return Ok(whole);
    }
    projection(whole, kept.into_iter().map(Expr::Column))
}

fn columns_among(plan: &LogicalPlan, wanted: &ColSet) -> Vec<Column> {
    let mut columns = plan.schema().columns();
    columns.retain(|column| Col::named(column).is_some_and(|column| wanted.contains(&column)));
    columns
}

/// A scan reads only the `needed` columns. It also receives the filter above it, with which it may skip files and
/// pages.
fn leaf(plan: &LogicalPlan, columns: &[Col], needed: &ColSet, predicates: &[Expr]) -> Result<LogicalPlan> {
    let own: Vec<_> = plan.schema().columns().into_iter().map(Expr::Column).collect();
    let plan = match (plan, source_table(plan)) {
        (LogicalPlan::TableScan(scan), Some((_, positions))) => {
            let mut scan = scan.clone();
            let original = |column| Some(own[columns.iter().position(|own| *own == column)?].clone());
            let hints = predicates.iter().filter(|predicate| !can_fail(predicate) && !predicate.is_volatile());
            scan.filters.extend(hints.map(|predicate| substituted(predicate.clone(), original)));
            let read = columns.iter().zip(positions).filter(|(column, _)| needed.contains(column));
            let mut read: Vec<_> = read.map(|(_, position)| position).collect();
            read.sort_unstable();
            LogicalPlan::TableScan(TableScanBuilder::from(scan).with_projection(Some(read)).build()?)
        }
        _ => {
            let rewritten = plan.clone().map_children(|input| match rewrite(input) {
                Ok(input) => Ok(Transformed::yes(input)),
                Err(error) => Err(DataFusionError::Plan(error.to_string())),
            });
            rewritten?.data
        }
    };
    let given = columns.iter().zip(own).filter(|(column, _)| needed.contains(column));
    projection(plan, given.map(|(column, own)| named(*column, own)))
}

/// The `kept` columns of `input`, then the elements of `lists`. Each item of `lists` is an element's name, its type,
/// and the name of its list.
fn unnest(
    input: LogicalPlan,
    kept: &[Column],
    lists: &[(String, DataType, String)],
    nulls: NullHandling,
) -> Result<LogicalPlan> {
    let schema = input.schema();
    let kept = kept.iter().map(|column| schema.index_of_column(column)).collect::<Result<Vec<_>, _>>()?;
    let opened = lists.iter().map(|(.., list)| schema.index_of_column(&Column::new_unqualified(list)));
    let opened = opened.collect::<Result<_, _>>()?;
    let repeated = kept.iter().map(|&position| schema.field(position).as_ref().clone().with_nullable(true));
    let elements = lists.iter().map(|(name, data_type, _)| Field::new(name, data_type.clone(), true));
    let schema = DFSchema::from_unqualified_fields(repeated.chain(elements).collect(), Default::default())?;
    let expansion = Expansion { kept, lists: opened, nulls };
    let node = UnnestNode { input: Arc::new(input), expansion, schema: Arc::new(schema) };
    Ok(LogicalPlan::Extension(Extension { node: Arc::new(node) }))
}

/// Builds a DataFusion join, with the equalities of `on` as its keys and the other conditions as its filter.
fn join(
    left: (&Rel, LogicalPlan),
    right: (&Rel, LogicalPlan),
    kind: JoinKind,
    on: &[Expr],
    needed: &ColSet,
) -> Result<LogicalPlan> {
    let left_columns = left.0.columns();
    let right_columns = right.0.columns();
    let pairs: Vec<_> = on.iter().map(|condition| key_pair(condition, &left_columns, &right_columns)).collect();
    // A DataFusion join treats NULL the same way in all keys, so equalities of the other kind go to its filter.
    let strict = pairs.iter().flatten().any(|pair| pair.equality == Equality::Equal);
    let mut keys = vec![];
    let mut residual = vec![];
    for (condition, pair) in on.iter().zip(pairs) {
        match pair {
            Some(KeyPair { left, right, equality }) if (equality == Equality::Equal) == strict => {
                keys.push((left, right));
            }
            _ => residual.push(condition.clone()),
        }
    }
    residual.sort_by_key(can_fail);
    let join_type = match kind {
        JoinKind::Inner => JoinType::Inner,
        JoinKind::Left => JoinType::Left,
        JoinKind::Full => JoinType::Full,
        JoinKind::Semi => JoinType::LeftSemi,
        JoinKind::Anti => JoinType::LeftAnti,
        JoinKind::Mark(_) => JoinType::LeftMark,
    };
    let nulls = if strict { NullEquality::NullEqualsNothing } else { NullEquality::NullEqualsNull };
    let (left_keys, right_keys) = keys.into_iter().unzip();
    let ((left, left_keys), (right, right_keys)) =
        (keyed(left.1, left_keys, "left")?, keyed(right.1, right_keys, "right")?);
    let keys = left_keys.into_iter().zip(right_keys).collect();
    let join = Join::try_new(left, right, keys, conjunction(residual), join_type, JoinConstraint::On, nulls, false)?;
    let added: Vec<Expr> = match kind {
        JoinKind::Inner | JoinKind::Left | JoinKind::Full => {
            (&right_columns & needed).into_iter().map(Col::expr).collect()
        }
        JoinKind::Semi | JoinKind::Anti => Vec::new(),
        JoinKind::Mark(mark) => vec![named(mark, Expr::Column(Column::new_unqualified("mark")))],
    };
    projection(LogicalPlan::Join(join), (&left_columns & needed).into_iter().map(Col::expr).chain(added))
}

/// One `side` of a join, and its `keys` as columns. DataFusion would name each computed key only after its function,
/// and such names could collide.
fn keyed(input: LogicalPlan, mut keys: Vec<Expr>, side: &str) -> Result<(Arc<LogicalPlan>, Vec<Expr>)> {
    let mut computed = Vec::new();
    for (number, key) in keys.iter_mut().enumerate().filter(|(_, key)| !matches!(key, Expr::Column(_))) {
        let name = format!("{side} key {number}");
        computed.push(replace(key, Expr::Column(Column::new_unqualified(&name))).alias(name));
    }
    Ok((Arc::new(if computed.is_empty() { input } else { extension(input, computed)? }), keys))
}

/// Keeps the rows in `rank_range`. It uses a sort with a limit if possible, and otherwise numbers the rows and filters
/// them.
fn top_k(mut input: LogicalPlan, partition: &[Col], order: &[SortCol], rank_range: RankRange) -> Result<LogicalPlan> {
    if rank_range.end == Some(0) {
        return Ok(LogicalPlan::EmptyRelation(EmptyRelation {
            produce_one_row: false,
            schema: input.schema().clone(),
        }));
    }
    if partition.is_empty() && rank_range.counting == Counting::Rows {
        if order.is_empty() {
            let count = |count: u64| Box::new(lit(i64::try_from(count).unwrap_or(i64::MAX)));
            let skip = Some(count(rank_range.skip));
            let fetch = rank_range.end.map(|end| count(end - rank_range.skip));
            return Ok(LogicalPlan::Limit(Limit { skip, fetch, input: Arc::new(input) }));
        }
        if let Some(end) = rank_range.end {
            let keys = shortened(sort_exprs(order)).into_iter().map(|key| top_k_key(key, input.schema()));
            let keys = keys.collect::<Result<_>>()?;
            // DataFusion sometimes doubles the limit without checking for overflow.
            input = sorted(input, keys, Some(usize::try_from(end).unwrap_or(usize::MAX).min(usize::MAX / 4)));
        }
        if rank_range.skip == 0 {
            return Ok(input);
        }
    }
    let call = match rank_range.counting {
        Counting::Rows => row_number(),
        Counting::Rank => rank(),
        Counting::DenseRank => dense_rank(),
    };
    let numbered =
        Window::try_new(vec![with_few_keys(windowed(call, partition, order)).alias("number")], Arc::new(input))?;
    let number = || Expr::Column(Column::new_unqualified("number"));
    let bounds =
        [number().gt(lit(rank_range.skip))].into_iter().chain(rank_range.end.map(|end| number().lt_eq(lit(end))));
    filter(LogicalPlan::Window(numbered), bounds.collect())
}

/// A sort with a limit skips rows by comparing them to its last row with `<` and `=`. Those operators disagree with the
/// sort about -0.0 and about a NULL inside a list or struct, so such a key is encoded as bytes.
fn top_k_key(key: SortExpr, schema: &DFSchema) -> Result<SortExpr> {
    let data_type = key.expr.get_type(schema)?;
    Ok(if data_type.is_floating() || data_type.is_nested() { packed(vec![key]) } else { key })
}

fn named(column: Col, expr: Expr) -> Expr {
    with_few_keys(expr).alias(column.name())
}

/// Applies [`shortened`] to the order of a window call.
fn with_few_keys(mut expr: Expr) -> Expr {
    if let Expr::WindowFunction(call) = &mut expr {
        call.params.order_by = shortened(take(&mut call.params.order_by));
    }
    expr
}

/// Packs the later keys of a long order into one key. DataFusion's planning time is cubic in the number of sort keys,
/// and every column may be a tie-breaker.
fn shortened(mut order: Vec<SortExpr>) -> Vec<SortExpr> {
    const MAX_KEYS: usize = 16;
    if order.len() > MAX_KEYS {
        let rest = order.split_off(MAX_KEYS / 2);
        order.push(packed(rest));
    }
    order
}

/// Each predicate that can fail gets a filter of its own, so that those before it guard it.
fn filter(input: LogicalPlan, predicates: Vec<Expr>) -> Result<LogicalPlan> {
    let (failing, safe): (Vec<_>, Vec<_>) = predicates.into_iter().partition(can_fail);
    let mut stages = conjunction(safe).into_iter().chain(failing);
    stages.try_fold(input, |input, predicate| Ok(LogicalPlan::Filter(Filter::try_new(predicate, Arc::new(input))?)))
}

fn sorted(input: LogicalPlan, order: Vec<SortExpr>, fetch: Option<usize>) -> LogicalPlan {
    if order.is_empty() {
        return input;
    }
    LogicalPlan::Sort(Sort { expr: order, input: Arc::new(input), fetch })
}
