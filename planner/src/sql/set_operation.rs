//! `UNION`, `INTERSECT` and `EXCEPT`. The last two count each row's copies on either side.

use arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;
use sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};

use super::{Binder, Named, Relation, group::count, limits, same_name, unnest::unnested, unsupported};
use crate::{
    Result,
    dialect::{
        Value,
        arithmetic::Op,
        compare::compare,
        functions::call,
        logic::connect,
        types::{BIGINT, JSON, TEXT, duckdb_type_name, is_enum, wider},
    },
    error::invalid,
    logical::{projection, union},
};

impl Binder<'_> {
    /// Binds a chain of set operations. Adjacent unions of the same kind become one node.
    pub(super) fn set_operation(&mut self, mut body: &SetExpr) -> Result<Relation> {
        // The parser nests a chain of operations to the left.
        let mut steps = Vec::new();
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = body {
            steps.push((*op, *set_quantifier, &**right));
            body = left;
        }
        steps.reverse();
        let runs: Vec<_> = steps.chunk_by(|a, b| a.0 == SetOperator::Union && (a.0, a.1) == (b.0, b.1)).collect();
        if runs.len() > limits::MAX_NESTING {
            return Err(limits::too_deep());
        }
        let mut result = self.body(body, None)?;
        for run in runs {
            let (op, quantifier, _) = run[0];
            let sides = [Ok(result)].into_iter().chain(run.iter().map(|(.., side)| self.body(side, None)));
            let mut sides = sides.collect::<Result<Vec<_>>>()?;
            if matches!(quantifier, SetQuantifier::ByName | SetQuantifier::AllByName | SetQuantifier::DistinctByName) {
                align_by_name(&mut sides)?;
            }
            let all = matches!(quantifier, SetQuantifier::All | SetQuantifier::AllByName);
            result = match op {
                SetOperator::Union if all => self.union_all(sides)?,
                SetOperator::Union => self.union_all(sides).and_then(|rows| self.distinct(rows, vec![]))?,
                SetOperator::Intersect | SetOperator::Except => self.intersect_or_except(sides, op, all)?,
                SetOperator::Minus => return Err(unsupported(op)),
            };
        }
        Ok(result)
    }

    /// Casts each column of `sides` to a common type, and concatenates their rows.
    pub(super) fn union_all(&mut self, sides: Vec<Relation>) -> Result<Relation> {
        let mut columns = Vec::new();
        for (position, column) in sides[0].columns.iter().enumerate() {
            let ty = sides.iter().try_fold(DataType::Null, |ty, side| {
                check_width(&sides[0], side)?;
                match &side.columns[position].value.ty {
                    other if ty == TEXT && outranks_text(other) => Ok(other.clone()),
                    &TEXT if outranks_text(&ty) => Ok(ty),
                    other if ty == TEXT || *other == TEXT => Ok(TEXT),
                    other => wider(&ty, other).ok_or_else(|| {
                        let one = duckdb_type_name(&ty);
                        let other = duckdb_type_name(other);
                        invalid!(
                            "`{}` is {one} on one side of a set operation and {other} on another; cast one",
                            column.name
                        )
                    }),
                }
            })?;
            columns.push((self.fresh(&column.name), ty, column.name.clone()));
        }
        let branch = |side: Relation| {
            let exprs = side
                .columns
                .into_iter()
                .zip(&columns)
                .map(|(own, (column, ty, _))| Ok(own.value.cast(ty)?.expr.alias(&column.name)));
            projection(side.plan, exprs.collect::<Result<Vec<_>>>()?)
        };
        let plan = union(sides.into_iter().map(branch).collect::<Result<_>>()?)?;
        let columns = columns.into_iter().map(|(column, ty, name)| Named::new(name, Value::column(column, ty)));
        Ok(Relation::new(plan, columns.collect()))
    }

    /// Binds `INTERSECT` or `EXCEPT`, by counting how often each distinct row occurs on each side.
    fn intersect_or_except(&mut self, mut sides: Vec<Relation>, op: SetOperator, all: bool) -> Result<Relation> {
        check_width(&sides[0], &sides[1])?;
        for (own, side) in sides.iter_mut().enumerate() {
            side.columns
                .extend([0, 1].map(|marked| Named::new("side", Value::constant(Some(true).filter(|_| marked == own)))));
        }
        let mut rows = self.union_all(sides)?;
        let marks = rows.columns.split_off(rows.columns.len() - 2);
        let mut counts: Vec<_> = marks.into_iter().map(|mark| Value::new(count(mark.value.expr), BIGINT)).collect();
        let calls = counts.iter_mut().map(|count| self.define("copies", count)).collect();
        let mut rows = self.distinct(rows, calls)?;
        let (left, right) = (counts[0].clone(), counts[1].clone());
        if !all {
            let has = |count, op| compare(count, op, Value::literal(0));
            let in_right = has(right, if op == SetOperator::Except { Operator::Eq } else { Operator::Gt })?;
            return rows.filter(connect(Operator::And, vec![has(left, Operator::Gt)?, in_right])?);
        }
        let copies = if op == SetOperator::Except { Op::Subtract.apply(left, right)? } else { call("least", counts)? };
        rows.plan = unnested(rows.plan, vec![(call("range", [copies])?.expr, self.fresh("copy"))])?;
        Ok(rows)
    }
}

/// Whether text is cast to `ty` when the two meet in a set operation. Other types are cast to text.
fn outranks_text(ty: &DataType) -> bool {
    *ty == JSON || ty.is_nested() && !is_enum(ty) || matches!(ty, DataType::Binary | DataType::FixedSizeBinary(_))
}

/// Fails unless both sides have the same number of columns.
pub(super) fn check_width(first: &Relation, other: &Relation) -> Result<()> {
    match (first.columns.len(), other.columns.len()) {
        (a, b) if a == b => Ok(()),
        (a, b) => Err(invalid!(
            "the sides of a set operation give {a} and {b} columns; make them match, or use UNION BY NAME"
        )),
    }
}

/// For `UNION BY NAME`: gives all sides the same columns, in order of first appearance, with NULL for missing ones.
fn align_by_name(sides: &mut [Relation]) -> Result<()> {
    let mut names: Vec<String> = Vec::new();
    for column in sides.iter().flat_map(|side| &side.columns) {
        if !names.iter().any(|known| same_name(known, &column.name)) {
            names.push(column.name.clone());
            limits::check_columns(names.len())?;
        }
    }
    for side in sides {
        let column = |name: &String| {
            let own = side.find(&[], name)?.map(|position| side.columns[position].value.clone());
            Ok(Named::new(name, own.map_or_else(|| Value::null(&DataType::Null), Ok)?))
        };
        side.columns = names.iter().map(column).collect::<Result<_>>()?;
    }
    Ok(())
}
