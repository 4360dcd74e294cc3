//! Boolean operators and conditionals.

use std::sync::Arc;

use arrow::{
    array::{Array, AsArray, NullArray},
    compute::{is_not_null, kernels::zip::zip},
    datatypes::DataType,
};
use datafusion::logical_expr::{Case, Expr, Operator, binary_expr};

use crate::{
    Result,
    cast::coerce::{common_type, unify},
    error::invalid,
    kernel::{Call, PivotChanged, Value, can_fail},
    types::{BOOLEAN, JSON, TEXT},
};

impl Value {
    /// This value cast to BOOLEAN, for use as a condition. Numbers and text are accepted too, as in DuckDB.
    pub fn condition(self) -> Result<Self> {
        if !(matches!(self.ty, BOOLEAN | TEXT | JSON) || self.ty.is_numeric() || self.ty.is_null()) {
            return Err(invalid!("a condition must be BOOLEAN, not {}; compare it with something", self.type_name()));
        }
        self.cast(&BOOLEAN)
    }

    /// `NOT self`.
    #[expect(clippy::should_implement_trait, reason = "it can fail, which the `!` operator should not")]
    pub fn not(self) -> Result<Self> {
        Ok(Self::new(Expr::Not(Box::new(self.condition()?.expr)), BOOLEAN))
    }

    /// `NOT self` if `negated`, as in `NOT IN` and `NOT LIKE`. Otherwise the value is unchanged.
    pub fn negated_if(self, negated: bool) -> Result<Self> {
        if negated { self.not() } else { Ok(self) }
    }

    /// `self IS NULL`.
    pub fn is_null(&self) -> Self {
        Self::new(self.expr.clone().is_null(), BOOLEAN)
    }

    /// `self IS NOT NULL`.
    pub fn is_not_null(&self) -> Self {
        Self::new(self.expr.clone().is_not_null(), BOOLEAN)
    }
}

/// Joins conditions with `op`, which is `AND` or `OR`, keeping their order. The tree is balanced, so that a long list
/// does not overflow the stack.
pub fn connect(op: Operator, mut terms: Vec<Value>) -> Result<Value> {
    if terms.len() <= 1 {
        return terms.pop().map_or(Ok(Value::constant(op == Operator::And)), Value::condition);
    }
    let right = connect(op, terms.split_off(terms.len().div_ceil(2)))?;
    Ok(Value::new(binary_expr(connect(op, terms)?.expr, op, right.expr), BOOLEAN))
}

/// `CASE WHEN … THEN … ELSE … END`.
pub fn case(branches: Vec<(Value, Value)>, otherwise: Option<Value>) -> Result<Value> {
    let results = || branches.iter().map(|(_, then)| then).chain(&otherwise);
    let ty = common_type(results(), "CASE")?;
    if ty.is_null() {
        if !results().any(|result| can_fail(&result.expr)) {
            return Value::null(&ty);
        }
        // A branch calls `error`, so the CASE must be evaluated. DataFusion cannot evaluate one whose type is NULL, so
        // it runs as a BOOLEAN and its result is dropped.
        let typed = case(branches, Some(otherwise.map_or(Value::null(&BOOLEAN), |value| value.cast(&BOOLEAN))?))?;
        return Call::new("nothing", [typed])
            .batches(ty, false, |operands| Ok(Arc::new(NullArray::new(operands.rows))));
    }
    let branch = |(when, then): (Value, Value)| Ok((Box::new(when.condition()?.expr), Box::new(then.cast(&ty)?.expr)));
    let branches = branches.into_iter().map(branch).collect::<Result<_>>()?;
    let otherwise = otherwise.map(|value| value.cast(&ty)).transpose()?.map(|value| Box::new(value.expr));
    Ok(Value::new(Expr::Case(Case::new(None, branches, otherwise)), ty))
}

/// `error(message)`, which fails for every row whose message is not NULL.
pub(crate) fn error(call: Call) -> Result<Value> {
    call.of(&[TEXT])?.batches(DataType::Null, true, |operands| {
        match operands.arrays[0].as_string::<i32>().iter().flatten().next() {
            Some(message) => datafusion::common::exec_err!("{message}"),
            None => Ok(Arc::new(NullArray::new(operands.rows))),
        }
    })
}

/// `value`, except that a row for which `wrong` is true fails the query with `message`.
pub fn refuse(wrong: Value, message: &str, value: Value) -> Result<Value> {
    case(vec![(wrong, error(Call::new("error", [Value::constant(message)]))?)], Some(value))
}

/// True if `is_same` is true in every row. Otherwise it fails with [`PivotChanged`].
pub fn pivot_unchanged(is_same: Value) -> Result<Value> {
    Call::new("pivot_unchanged", [is_same]).batches(BOOLEAN, true, |operands| match operands.array(0)? {
        same if same.as_boolean().true_count() == same.len() => Ok(same),
        _ => Err(datafusion::error::DataFusionError::External(Box::new(PivotChanged))),
    })
}

/// The first of `values` that is not NULL. A later value that can fail is evaluated only for the rows that need it.
pub fn coalesce(values: Vec<Value>) -> Result<Value> {
    let mut values = unify(values, "coalesce")?;
    let last = values.pop().ok_or_else(|| invalid!("`coalesce` takes at least one argument"))?;
    if values.is_empty() || last.ty.is_null() {
        return Ok(last);
    }
    if values[1..].iter().chain([&last]).any(|value| can_fail(&value.expr)) {
        return case(values.into_iter().map(|value| (value.is_not_null(), value)).collect(), Some(last));
    }
    let ty = last.ty.clone();
    values.push(last);
    Call::new("coalesce", values).batches(ty, false, |operands| {
        let mut result = operands.array(0)?;
        for next in 1..operands.arrays.len() {
            if result.null_count() > 0 {
                result = zip(&is_not_null(&result)?, &result, operands.datum(next).as_ref())?;
            }
        }
        Ok(result)
    })
}
