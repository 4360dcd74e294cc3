//! Prefix, infix and postfix operators.

use datafusion::logical_expr::Operator;
use sqlparser::ast::{BinaryOperator as Infix, Expr as Sql, UnaryOperator};

use super::{Binder, Context, chain::chain, unsupported};
use crate::{
    Result,
    determinism::drawn_twice,
    dialect::{
        Value,
        arithmetic::{BitOp, Op, bitwise, negate},
        compare::{alike, compare, in_list, operands},
        functions::{
            call,
            pattern::{glob, like},
        },
        logic::connect,
    },
    error::invalid,
};

/// DataFusion's operator for `op`, if it is a comparison.
pub(super) fn comparison(op: &Infix) -> Option<Operator> {
    Some(match op {
        Infix::Eq => Operator::Eq,
        Infix::NotEq => Operator::NotEq,
        Infix::Lt => Operator::Lt,
        Infix::LtEq => Operator::LtEq,
        Infix::Gt => Operator::Gt,
        Infix::GtEq => Operator::GtEq,
        _ => return None,
    })
}

impl Binder<'_> {
    /// Binds an expression whose outermost node is an operator.
    pub(super) fn operator(&mut self, sql: &Sql, cx: &mut Context) -> Result<Value> {
        let mut is =
            |operand: &Sql, op, truth| compare(self.expr(operand, cx)?.condition()?, op, Value::constant(truth));
        match sql {
            Sql::IsTrue(operand) => is(operand, Operator::IsNotDistinctFrom, true),
            Sql::IsFalse(operand) => is(operand, Operator::IsNotDistinctFrom, false),
            Sql::IsNotTrue(operand) => is(operand, Operator::IsDistinctFrom, true),
            Sql::IsNotFalse(operand) => is(operand, Operator::IsDistinctFrom, false),
            Sql::IsNull(operand) | Sql::IsUnknown(operand) => Ok(self.expr(operand, cx)?.is_null()),
            Sql::IsNotNull(operand) | Sql::IsNotUnknown(operand) => Ok(self.expr(operand, cx)?.is_not_null()),
            Sql::IsDistinctFrom(left, right) => self.compare(left, Operator::IsDistinctFrom, right, cx),
            Sql::IsNotDistinctFrom(left, right) => self.compare(left, Operator::IsNotDistinctFrom, right, cx),
            Sql::Between { expr, negated, low, high } => self.between(expr, low, high, cx)?.negated_if(*negated),
            Sql::InList { expr, list, negated } => match self.operand(expr, cx)? {
                Operand::One(value) => in_list(value, self.exprs(list, cx)?)?.negated_if(*negated),
                row => {
                    let tests = list.iter().map(|other| row.clone().compare(Operator::Eq, self.operand(other, cx)?));
                    connect(Operator::Or, tests.collect::<Result<_>>()?)?.negated_if(*negated)
                }
            },
            Sql::InUnnest { expr, array_expr, negated } => {
                call("contains", self.exprs([&**array_expr, expr], cx)?)?.negated_if(*negated)
            }
            Sql::UnaryOp { op, expr } => {
                let operand = self.expr(expr, cx)?;
                match op {
                    UnaryOperator::Not => operand.not(),
                    UnaryOperator::Minus => negate(operand),
                    UnaryOperator::Plus if operand.ty.is_numeric() || operand.ty.is_null() => Ok(operand),
                    UnaryOperator::BitwiseNot => bitwise(BitOp::Not, [operand]),
                    _ => Err(unsupported(sql)),
                }
            }
            Sql::BinaryOp { op: op @ Infix::And, .. } => connect(Operator::And, self.exprs(chain(sql, op), cx)?),
            Sql::BinaryOp { op: op @ Infix::Or, .. } => connect(Operator::Or, self.exprs(chain(sql, op), cx)?),
            Sql::BinaryOp { op: op @ Infix::StringConcat, .. } => call("||", self.exprs(chain(sql, op), cx)?),
            Sql::BinaryOp { left, op, right } => match comparison(op) {
                Some(op) => self.compare(left, op, right, cx),
                None => infix(self.expr(left, cx)?, op, self.expr(right, cx)?),
            },
            _ => Err(unsupported(sql)),
        }
    }

    /// Binds `value BETWEEN low AND high`.
    fn between(&mut self, value: &Sql, low: &Sql, high: &Sql, cx: &mut Context) -> Result<Value> {
        let mut sides = [value, low, high].into_iter().map(|sql| self.operand(sql, cx)).collect::<Result<Vec<_>>>()?;
        if let [Operand::One(value), Operand::One(low), Operand::One(high)] = &sides[..] {
            if value.expr.is_volatile() {
                return Err(drawn_twice("the value before BETWEEN", "compute it in a subquery"));
            }
            // All three values are cast to one type, as in DuckDB.
            sides = alike(vec![value.clone(), low.clone(), high.clone()])?.into_iter().map(Operand::One).collect();
        }
        let value = sides.remove(0);
        let bounds = [Operator::GtEq, Operator::LtEq].into_iter().zip(sides);
        connect(Operator::And, bounds.map(|(op, bound)| value.clone().compare(op, bound)).collect::<Result<_>>()?)
    }

    fn compare(&mut self, left: &Sql, op: Operator, right: &Sql, cx: &mut Context) -> Result<Value> {
        self.operand(left, cx)?.compare(op, self.operand(right, cx)?)
    }

    /// Binds one side of a comparison, keeping the values of `(a, b, …)` separate.
    fn operand(&mut self, sql: &Sql, cx: &mut Context) -> Result<Operand> {
        Ok(if let Sql::Tuple(row) = sql {
            Operand::Row(self.exprs(row, cx)?)
        } else {
            Operand::One(self.expr(sql, cx)?)
        })
    }
}

/// One side of a comparison. Rows that are written out are compared value by value, which a join can use as keys.
#[derive(Clone)]
enum Operand {
    One(Value),
    Row(Vec<Value>),
}

impl Operand {
    fn compare(self, op: Operator, right: Self) -> Result<Value> {
        match (self, right) {
            (Self::Row(left), Self::Row(right)) => compare_rows(left, op, right),
            (left, right) => compare(left.packed()?, op, right.packed()?),
        }
    }

    /// The operand as one value. A row becomes a struct.
    fn packed(self) -> Result<Value> {
        match self {
            Self::One(value) => Ok(value),
            Self::Row(values) => call("row", values),
        }
    }
}

/// Pairs the values of two rows for comparison. Fails if their lengths differ.
pub(super) fn paired(left: Vec<Value>, right: Vec<Value>) -> Result<impl Iterator<Item = (Value, Value)>> {
    if left.len() != right.len() || left.is_empty() {
        return Err(invalid!("a row of {} values cannot be compared with one of {}", left.len(), right.len()));
    }
    Ok(left.into_iter().zip(right))
}

/// `(a, b) op (c, d)`. As within any struct, NULL equals NULL and is greater than every value.
fn compare_rows(left: Vec<Value>, op: Operator, right: Vec<Value>) -> Result<Value> {
    let pairs = paired(left, right)?;
    if matches!(op, Operator::Eq | Operator::IsNotDistinctFrom | Operator::NotEq | Operator::IsDistinctFrom) {
        let same = pairs.map(|(left, right)| compare(left, Operator::IsNotDistinctFrom, right));
        return connect(Operator::And, same.collect::<Result<_>>()?)?
            .negated_if(matches!(op, Operator::NotEq | Operator::IsDistinctFrom));
    }
    let sides = pairs.map(|(left, right)| operands(vec![left, right])).collect::<Result<Vec<_>>>()?;
    let side = |side: usize| call("row", sides.iter().map(|pair| pair[side].clone()).collect::<Vec<_>>());
    compare(side(0)?, op, side(1)?)
}

/// Binds an infix operator that is not a comparison or a logical operator.
fn infix(left: Value, op: &Infix, right: Value) -> Result<Value> {
    match op {
        Infix::Plus => Op::Add.apply(left, right),
        Infix::Minus => Op::Subtract.apply(left, right),
        Infix::Multiply => Op::Multiply.apply(left, right),
        Infix::Divide => Op::Divide.apply(left, right),
        Infix::DuckIntegerDivide => Op::IntegerDivide.apply(left, right),
        Infix::Modulo => Op::Remainder.apply(left, right),
        // sqlparser's name for `^`.
        Infix::BitwiseXor => call("pow", [left, right]),
        Infix::BitwiseAnd => bitwise(BitOp::And, [left, right]),
        Infix::BitwiseOr => bitwise(BitOp::Or, [left, right]),
        Infix::PGBitwiseShiftLeft => bitwise(BitOp::ShiftLeft, [left, right]),
        Infix::PGBitwiseShiftRight => bitwise(BitOp::ShiftRight, [left, right]),
        Infix::Arrow => call("json_extract", [left, right]),
        Infix::LongArrow => call("json_extract_string", [left, right]),
        Infix::PGRegexMatch | Infix::PGRegexNotMatch => {
            call("regexp_matches", [left, right])?.negated_if(*op == Infix::PGRegexNotMatch)
        }
        Infix::PGRegexIMatch | Infix::PGRegexNotIMatch => {
            call("regexp_matches", [left, right, Value::constant("i")])?.negated_if(*op == Infix::PGRegexNotIMatch)
        }
        Infix::AtArrow => call("list_has_all", [left, right]),
        Infix::Custom(name) if name == "&&" => call("list_has_any", [left, right]),
        Infix::Custom(name) if name == "<->" => call("list_distance", [left, right]),
        Infix::Custom(name) if name == "<=>" => call("list_cosine_distance", [left, right]),
        Infix::Custom(name) if name == "^@" => call("starts_with", [left, right]),
        Infix::ArrowAt => call("list_has_all", [right, left]),
        Infix::PGLikeMatch | Infix::PGNotLikeMatch => {
            like(left, right, None, false)?.negated_if(*op == Infix::PGNotLikeMatch)
        }
        Infix::PGILikeMatch | Infix::PGNotILikeMatch => {
            like(left, right, None, true)?.negated_if(*op == Infix::PGNotILikeMatch)
        }
        Infix::Custom(name) if name.ends_with("GLOB") => glob(left, right)?.negated_if(name.starts_with("NOT")),
        _ => Err(unsupported(op)),
    }
}
