//! Joins a relation that refers to the other side's columns, by first removing those references.
//!
//! Most references are in predicates near the top, which become the join's conditions. For the rest, the relation is
//! computed once for each distinct value of the columns that it refers to, its *domain*, and joined back on that value
//! (Neumann and Kemper, "Unnesting Arbitrary Queries", 2015).

use std::rc::Rc;

use datafusion::logical_expr::{Expr, ExprSchemable, lit, when};

use super::{
    Col, ColSet, Columns, JoinKind, Rel, can_fail, columns_of, renamed,
    scalar::{equated, not_distinct},
};
use crate::{Result, circuit::Equality, dialect::canonical};

/// The rows of an outer query, while its subqueries are joined to them.
pub(super) struct OuterRows {
    pub rel: Rel,
    /// The subquery expressions joined so far, each with its value.
    pub joined: Vec<(Expr, Expr)>,
    /// The rows before the first such join. Every domain is computed from these rows, so one subquery's plan does not
    /// contain another's.
    base: Option<Rc<Rel>>,
}

impl OuterRows {
    pub fn new(rel: Rel) -> Self {
        Self { rel, joined: vec![], base: None }
    }

    /// Joins `right`, which refers to none of these rows' columns.
    pub fn attach(&mut self, right: Rel, kind: JoinKind, on: Vec<Expr>) {
        self.rel = self.rel.take().join(right, kind, on);
    }

    /// Joins `right`, which may refer to these rows' columns.
    pub fn join(&mut self, mut right: Rel, kind: JoinKind, mut on: Vec<Expr>, columns: &mut Columns) -> Result<()> {
        let always_one_row =
            on.is_empty() && matches!(kind, JoinKind::Inner | JoinKind::Left) && is_global_aggregate(&right);
        if !always_one_row {
            let (right, mut links) = self.uncorrelate(right, columns)?;
            links.append(&mut on);
            self.attach(right, kind, links);
            return Ok(());
        }
        let mut maps = vec![];
        while !self.references(&right).is_empty() {
            match right {
                Rel::Map { input, exprs } => {
                    maps.push(exprs);
                    right = *input;
                }
                // The outer rows are used in place of the domain, which saves computing and indexing it.
                Rel::Aggregate { input, calls, .. } => {
                    let mut domain = self.domain(&input, columns);
                    let keys = domain.keys.clone();
                    let input = domain.push(*input)?;
                    self.rel = with_totals(self.rel.take(), &keys, input, calls, columns)?;
                    right = Rel::unit();
                }
                _ => unreachable!("a total is maps over an aggregate"),
            }
        }
        if !matches!(right, Rel::Values { .. }) {
            self.attach(right, JoinKind::Inner, vec![]);
        }
        self.rel = maps.into_iter().rev().fold(self.rel.take(), Rel::map);
        Ok(())
    }

    /// Removes the references to these rows from `right`. Returns it with the conditions that join it to these rows.
    pub fn uncorrelate(&mut self, right: Rel, columns: &mut Columns) -> Result<(Rel, Vec<Expr>)> {
        let references = self.references(&right);
        if references.is_empty() {
            return Ok((right, vec![]));
        }
        let mut lifted = vec![];
        let rest = lift(right.clone(), &references, &mut lifted);
        if self.references(&rest).is_empty() {
            return Ok((rest, lifted));
        }
        let mut domain = self.domain(&right, columns);
        let (right, keys) = domain.push(right)?;
        Ok((right, same_values(&domain.keys, &keys, domain.columns)))
    }

    /// The columns of these rows that `right` refers to.
    fn references(&self, right: &Rel) -> ColSet {
        let free = right.free_columns();
        if free.is_empty() { free } else { &free & &self.rel.columns() }
    }

    /// The domain of the columns that `right` refers to.
    fn domain<'a>(&mut self, right: &Rel, columns: &'a mut Columns) -> Domain<'a> {
        let keys = self.references(right);
        let base = match self.base.take().filter(|base| keys.is_subset(&base.columns())) {
            Some(base) => base,
            None => {
                let columns = self.rel.columns().into_iter().map(|column| (column, column)).collect();
                let base = Rc::new(self.rel.take());
                self.rel = Rel::Rename { input: base.clone(), columns };
                base
            }
        };
        self.base = Some(base.clone());
        let may_exceed = !right.nodes().flat_map(Rel::exprs).any(can_fail);
        Domain { base, keys: keys.into_iter().collect(), may_exceed, columns }
    }
}

/// Whether `rel` is computed from an aggregate with no groups, and so has exactly one row.
fn is_global_aggregate(mut rel: &Rel) -> bool {
    while let Rel::Map { input, .. } = rel {
        rel = input;
    }
    matches!(rel, Rel::Aggregate { by, .. } if by.is_empty())
}

/// Moves the predicates that read `outer` from `rel` into `lifted`. It descends only through nodes whose results do not
/// depend on where the predicate is applied.
#[recursive::recursive]
fn lift(rel: Rel, outer: &ColSet, lifted: &mut Vec<Expr>) -> Rel {
    let is_local = |expr: &Expr| columns_of([expr]).is_disjoint(outer) && !can_fail(expr);
    // A predicate that can fail is lifted too, so that it is still evaluated only on the rows that the correlation
    // selects.
    let split = |predicates: Vec<Expr>, lifted: &mut Vec<Expr>| {
        let (local, rising): (Vec<_>, Vec<_>) = predicates.into_iter().partition(is_local);
        lifted.extend(rising);
        local
    };
    if rel.free_columns().is_disjoint(outer) {
        return rel;
    }
    match rel {
        Rel::Filter { input, predicates } => lift(*input, outer, lifted).filter(split(predicates, lifted)),
        Rel::Map { input, exprs } if exprs.iter().all(|(_, expr)| is_local(expr)) => {
            lift(*input, outer, lifted).map(exprs)
        }
        Rel::Join { left, right, kind: JoinKind::Inner, on } => {
            let (left, right) = (lift(*left, outer, lifted), lift(*right, outer, lifted));
            left.join(right, JoinKind::Inner, split(on, lifted))
        }
        Rel::Join { left, right, kind, on } if kind != JoinKind::Full && on.iter().all(is_local) => {
            lift(*left, outer, lifted).join(*right, kind, on)
        }
        rel => rel,
    }
}

/// A relation, and the columns in which each row holds the domain value that it was computed for.
type KeyedRel = (Rel, Vec<Col>);

/// The distinct values that some outer columns take.
struct Domain<'a> {
    base: Rc<Rel>,
    keys: Vec<Col>,
    /// Whether rows may be computed for values outside the domain. They are never joined, but must not raise errors.
    may_exceed: bool,
    columns: &'a mut Columns,
}

impl Domain<'_> {
    /// A relation with one row for each value of the domain.
    fn values(&mut self) -> KeyedRel {
        let columns: Vec<_> = self.keys.iter().map(|&key| (self.columns.copy(key), key)).collect();
        let mut by = vec![];
        let mut merged = vec![];
        for &(copy, _) in &columns {
            // Normalise floats, since DataFusion would distinguish -0.0 from 0.0, and one NaN from another.
            let value = canonical(copy.expr(), self.columns.data_type(copy));
            let key = Col::of(&value).unwrap_or_else(|| self.columns.copy(copy));
            merged.extend((key != copy).then_some((key, value)));
            by.push(key);
        }
        let input = Box::new(Rel::Rename { input: self.base.clone(), columns }.map(merged));
        (Rel::Aggregate { input, by: by.clone(), calls: vec![] }, by)
    }

    fn is_used_by(&self, rel: &Rel) -> bool {
        let free = rel.free_columns();
        self.keys.iter().any(|key| free.contains(key))
    }

    /// Replaces the outer columns in `exprs` by `keys`.
    fn localized(&self, exprs: Vec<Expr>, keys: &[Col]) -> Vec<Expr> {
        renamed(exprs, &self.keys.iter().copied().zip(keys.iter().copied()).collect::<Vec<_>>())
    }

    /// Rewrites `rel` so that it is computed for every value of the domain.
    #[recursive::recursive]
    fn push(&mut self, rel: Rel) -> Result<KeyedRel> {
        if !self.is_used_by(&rel) {
            let (values, keys) = self.values();
            return Ok((values.join(rel, JoinKind::Inner, vec![]), keys));
        }
        Ok(match rel {
            Rel::Filter { input, predicates } => {
                let (input, keys) = match self.equal_to_keys(&input, &predicates) {
                    Some(exprs) => {
                        let keys: Vec<_> = self.keys.iter().map(|&key| self.columns.copy(key)).collect();
                        (input.map(keys.iter().copied().zip(exprs).collect()), keys)
                    }
                    None => self.push(*input)?,
                };
                (input.filter(self.localized(predicates, &keys)), keys)
            }
            Rel::Map { input, exprs } => {
                let (input, keys) = self.push(*input)?;
                let (defined, exprs): (Vec<_>, Vec<_>) = exprs.into_iter().unzip();
                (input.map(defined.into_iter().zip(self.localized(exprs, &keys)).collect()), keys)
            }
            Rel::Join { left, right, kind, on } => self.push_into_join(*left, *right, kind, on)?,
            Rel::Aggregate { input, by, calls } if by.is_empty() => {
                let ((values, keys), input) = (self.values(), self.push(*input)?);
                (with_totals(values, &keys, input, calls, self.columns)?, keys)
            }
            Rel::Aggregate { input, by, calls } => {
                let (input, keys) = self.push(*input)?;
                (Rel::Aggregate { input: Box::new(input), by: [&keys[..], &by].concat(), calls }, keys)
            }
            Rel::Window { input, partition, order, calls } => {
                let (input, keys) = self.push(*input)?;
                let partition = [&keys[..], &partition].concat();
                (Rel::Window { input: Box::new(input), partition, order, calls }, keys)
            }
            Rel::TopK { input, partition, order, rank_range } => {
                let (input, keys) = self.push(*input)?;
                (
                    Rel::TopK {
                        input: Box::new(input),
                        partition: [&keys[..], &partition].concat(),
                        order,
                        rank_range,
                    },
                    keys,
                )
            }
            Rel::Unnest { input, lists, nulls } => {
                let (input, keys) = self.push(*input)?;
                (Rel::Unnest { input: Box::new(input), lists, nulls }, keys)
            }
            Rel::Rename { input, mut columns } => {
                let (input, keys) = self.push(Rc::unwrap_or_clone(input))?;
                columns.extend(keys.iter().map(|&key| (key, key)));
                (Rel::Rename { input: Rc::new(input), columns }, keys)
            }
            Rel::Union { inputs, columns } => {
                let inputs = inputs.into_iter().map(|(input, given)| {
                    let (input, keys) = self.push(input)?;
                    Ok((input, [given, keys].concat()))
                });
                let inputs = inputs.collect::<Result<_>>()?;
                let keys: Vec<_> = self.keys.iter().map(|&key| self.columns.copy(key)).collect();
                (Rel::Union { inputs, columns: [&columns[..], &keys].concat() }, keys)
            }
            Rel::Leaf { .. } | Rel::Values { .. } => unreachable!("a leaf has no free columns"),
        })
    }

    fn push_into_join(&mut self, left: Rel, right: Rel, kind: JoinKind, on: Vec<Expr>) -> Result<KeyedRel> {
        if kind != JoinKind::Full && !self.is_used_by(&right) {
            let (left, keys) = self.push(left)?;
            return Ok((left.join(right, kind, self.localized(on, &keys)), keys));
        }
        if kind == JoinKind::Inner && !self.is_used_by(&left) {
            return self.push_into_join(right, left, kind, on);
        }
        let ((left, left_keys), (right, right_keys)) = (self.push(left)?, self.push(right)?);
        let on = [same_values(&left_keys, &right_keys, self.columns), self.localized(on, &left_keys)].concat();
        let joined = left.join(right, kind, on);
        if kind != JoinKind::Full {
            return Ok((joined, left_keys));
        }
        let either = left_keys.iter().zip(&right_keys).map(|(left, right)| {
            Ok((self.columns.copy(*left), or_else(left.expr().is_not_null(), left.expr(), right.expr())?))
        });
        let either = either.collect::<Result<Vec<_>>>()?;
        let keys = either.iter().map(|(key, _)| *key).collect();
        Ok((joined.map(either), keys))
    }

    /// For each key, an expression over `input` that `predicates` require to equal it. With those in the keys' place,
    /// the domain itself is not needed.
    fn equal_to_keys(&self, input: &Rel, predicates: &[Expr]) -> Option<Vec<Expr>> {
        if !self.may_exceed || self.is_used_by(input) {
            return None;
        }
        let local = input.columns();
        let equal_to = |key: &Col| {
            let sides = predicates.iter().filter_map(equated).filter(|(.., equality)| *equality == Equality::Equal);
            sides.flat_map(|(a, b, _)| [(a, b), (b, a)]).find_map(|(outer, inner)| {
                let same_type = inner.get_type(self.columns).is_ok_and(|own| own == *self.columns.data_type(*key));
                (Col::of(outer) == Some(*key) && columns_of([inner]).is_subset(&local) && same_type)
                    .then(|| inner.clone())
            })
        };
        self.keys.iter().map(equal_to).collect()
    }
}

/// Adds to each of `rows` the aggregates of the `input` rows with its `keys`. Where there are none, an aggregate still
/// has a value, such as 0 for a count, which the join's padding would lose.
fn with_totals(
    rows: Rel,
    keys: &[Col],
    input: KeyedRel,
    calls: Vec<(Col, Expr)>,
    columns: &mut Columns,
) -> Result<Rel> {
    let (input, by) = input;
    let present = columns.define("present", lit(true))?;
    let mut grouped = vec![];
    let mut defaults = vec![];
    for (column, call) in calls {
        let empty = match &call {
            Expr::AggregateFunction(call) => Some(call.func.default_value(columns.data_type(column))?),
            _ => None,
        };
        match empty.filter(|value| !value.is_null()) {
            Some(value) => {
                let padded = columns.copy(column);
                defaults.push((column, or_else(present.0.expr().is_not_null(), padded.expr(), lit(value))?));
                grouped.push((padded, call));
            }
            None => grouped.push((column, call)),
        }
    }
    let on = same_values(keys, &by, columns);
    let totals = Rel::Aggregate { input: Box::new(input), by, calls: grouped }.map(vec![present]);
    Ok(rows.join(totals, JoinKind::Left, on).map(defaults))
}

/// The conditions that join rows to the results for their domain value, which `domain` holds in canonical form.
fn same_values(own: &[Col], domain: &[Col], columns: &Columns) -> Vec<Expr> {
    let same = |(own, key): (&Col, &Col)| not_distinct(canonical(own.expr(), columns.data_type(*own)), key.expr());
    own.iter().zip(domain).map(same).collect()
}

fn or_else(condition: Expr, value: Expr, otherwise: Expr) -> Result<Expr> {
    Ok(when(condition, value).otherwise(otherwise)?)
}
