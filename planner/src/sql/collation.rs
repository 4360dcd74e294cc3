//! `COLLATE`. A value does not carry its collation, so this is accepted only where it applies at once: on an operand of a
//! comparison, and on a sort key.

use datafusion::logical_expr::Operator;
use sqlparser::ast::{Expr as Sql, ObjectName};

use super::{Binder, Context, from::name_parts, operator::comparison};
use crate::{
    Error, Result,
    dialect::{
        Value,
        compare::{compare, in_list},
        functions::{call, pattern::like},
        logic::connect,
    },
    error::invalid,
};

/// `sql` without its `COLLATE`, and the collation if it has one.
pub(super) fn uncollated(sql: &Sql) -> (&Sql, Option<&ObjectName>) {
    match sql {
        Sql::Collate { expr, collation } => (expr, Some(collation)),
        Sql::Nested(inner) if let found @ (_, Some(_)) = uncollated(inner) => found,
        _ => (sql, None),
    }
}

/// The text that stands for `value` in the comparisons of `collation`.
pub(super) fn collation_key(value: Value, collation: Option<&ObjectName>) -> Result<Value> {
    collation.into_iter().flat_map(name_parts).try_fold(value, |value, name| match name.to_lowercase().as_str() {
        "nocase" => call("lower", [value]),
        "noaccent" => call("strip_accents", [value]),
        "nfc" => call("nfc_normalize", [value]),
        "binary" | "c" | "posix" => Ok(value),
        _ => Err(invalid!("the collation `{name}` is not supported; use NOCASE, NOACCENT or NFC")),
    })
}

/// The error for a `COLLATE` in any other place.
pub(super) fn misplaced() -> Error {
    invalid!("COLLATE can stand only directly on a side of a comparison, or on a sort key; elsewhere, use lower(…)")
}

impl Binder<'_> {
    /// Binds `sql` if it is a comparison with `COLLATE` on one of its operands.
    pub(super) fn collated_test(&mut self, sql: &Sql, cx: &mut Context) -> Result<Option<Value>> {
        let (operands, negated): (Vec<&Sql>, _) = match sql {
            Sql::BinaryOp { left, op, right } if comparison(op).is_some() => (vec![left, right], false),
            Sql::IsNotDistinctFrom(left, right) => (vec![left, right], false),
            Sql::IsDistinctFrom(left, right) => (vec![left, right], true),
            Sql::Between { expr, negated, low, high } => (vec![expr, low, high], *negated),
            Sql::InList { expr, list, negated } => ([&**expr].into_iter().chain(list).collect(), *negated),
            Sql::Like { negated, any: false, expr, pattern, escape_char: None } => (vec![expr, pattern], *negated),
            _ => return Ok(None),
        };
        let mut collations = operands.iter().filter_map(|operand| uncollated(operand).1);
        let Some(collation) = collations.next() else { return Ok(None) };
        if collations.any(|other| !other.to_string().eq_ignore_ascii_case(&collation.to_string())) {
            return Err(invalid!("the sides of a comparison cannot have different collations"));
        }
        let keys =
            operands.into_iter().map(|operand| collation_key(self.expr(uncollated(operand).0, cx)?, Some(collation)));
        let mut rest = keys.collect::<Result<Vec<_>>>()?;
        let first = rest.remove(0);
        let test = |op, at: usize| compare(first.clone(), op, rest[at].clone());
        let result = match sql {
            Sql::BinaryOp { op, .. } if let Some(op) = comparison(op) => test(op, 0),
            Sql::Between { .. } => connect(Operator::And, vec![test(Operator::GtEq, 0)?, test(Operator::LtEq, 1)?]),
            Sql::InList { .. } => in_list(first, rest),
            Sql::Like { .. } => like(first, rest.remove(0), None, false),
            _ => test(Operator::IsNotDistinctFrom, 0),
        };
        result?.negated_if(negated).map(Some)
    }

    /// Binds a sort key, which may have a collation.
    pub(super) fn collated(&mut self, sql: &Sql, cx: &mut Context) -> Result<Value> {
        let (sql, collation) = uncollated(sql);
        collation_key(self.expr(sql, cx)?, collation)
    }
}
