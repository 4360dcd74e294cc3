//! Literals. A number with a point is a decimal, and one with an exponent is a double.

use datafusion::common::ScalarValue;
use sqlparser::ast;

use super::unsupported;
use crate::{
    Result,
    dialect::{
        Value,
        types::{DOUBLE, HUGEINT, MAX_DIGITS, decimal},
    },
    error::invalid,
};

/// Binds a literal.
pub(super) fn literal(value: &ast::Value) -> Result<Value> {
    match value {
        ast::Value::Null => Ok(Value::constant(ScalarValue::Null)),
        ast::Value::Boolean(value) => Ok(Value::constant(*value)),
        ast::Value::Number(digits, false) => number(&digits.replace('_', "")),
        ast::Value::SingleQuotedString(text) => Ok(Value::literal(text.as_str())),
        ast::Value::DollarQuotedString(text) => Ok(Value::literal(text.value.as_str())),
        other => Err(unsupported(other)),
    }
}

/// Binds a number, with the smallest of INTEGER, BIGINT and HUGEINT if it is whole.
fn number(text: &str) -> Result<Value> {
    if let Ok(integer) = text.parse::<i64>() {
        return Ok(i32::try_from(integer).map_or_else(|_| Value::literal(integer), Value::literal));
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let ty = match u8::try_from(whole.len() + fraction.len()) {
        _ if text.contains(['e', 'E']) => DOUBLE,
        Ok(digits @ ..=MAX_DIGITS) if text.contains('.') => decimal(digits, fraction.len() as u8),
        _ if !text.contains('.') && text.trim_start_matches('0').len() > MAX_DIGITS.into() => {
            return Err(invalid!(
                "an integer has at most {MAX_DIGITS} digits; end this one with e0 to make it a DOUBLE"
            ));
        }
        _ if !text.contains('.') => HUGEINT,
        _ => DOUBLE,
    };
    Value::literal(text).cast(&ty)
}
