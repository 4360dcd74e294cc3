//! Answers a scan from an index, if the query's filters fix the table's pk.

use std::sync::Arc;

use arrow::{array::RecordBatch, datatypes::Field};
use datafusion::{
    common::ScalarValue,
    logical_expr::{BinaryExpr, Expr, Operator},
};
use ripple_storage::{Env, Part};

use crate::{Result, source::Source};

/// With more keys than this, the table is scanned.
const MAX_KEYS: usize = 1000;

/// `columns` of the rows of `source` that have a pk which `filters` allow, or `None` if the table must be scanned.
pub fn parts(env: &Env, source: &Source, columns: &[usize], filters: &[Expr]) -> Result<Option<Vec<Part>>> {
    let Some(lookups) = &source.lookups else { return Ok(None) };
    let Some(keys) = allowed_keys(source, filters) else { return Ok(None) };
    if !lookups.is_worthwhile(&source.view)? {
        return Ok(None);
    }
    let rows = lookups.find(env, &source.view, &keys)?.project(columns)?;
    Ok(Some(vec![Part::new(move || Ok(Box::new(std::iter::once(Ok(rows.clone())))))]))
}

/// Every pk that `filters` allow, if they allow only a few.
fn allowed_keys(source: &Source, filters: &[Expr]) -> Option<RecordBatch> {
    let schema = Arc::new(source.view.schema().project(source.view.pk()).ok()?);
    let mut keys: Vec<Vec<&ScalarValue>> = vec![Vec::new()];
    for field in schema.fields() {
        let values = filters.iter().find_map(|filter| allowed_values(filter, field))?;
        if keys.len() * values.len() > MAX_KEYS {
            return None;
        }
        keys = keys.iter().flat_map(|key| values.iter().map(move |value| [&key[..], &[*value]].concat())).collect();
    }
    let column = |at: usize| ScalarValue::iter_to_array(keys.iter().map(|key| key[at].clone())).ok();
    let columns = (0..schema.fields().len()).map(column).collect::<Option<_>>()?;
    // This fails for a table with no pk, since a batch needs a column.
    RecordBatch::try_new(schema, columns).ok()
}

/// The constants of which `filter` requires `column` to equal one, if it is such a test.
fn allowed_values<'a>(filter: &'a Expr, column: &Field) -> Option<Vec<&'a ScalarValue>> {
    let is_column = |expr: &Expr| expr.try_as_col().is_some_and(|own| own.name == *column.name());
    let constant = |expr: &'a Expr| expr.as_literal().filter(|value| value.data_type() == *column.data_type());
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if is_column(left) => {
            Some(vec![constant(right)?])
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if is_column(right) => {
            Some(vec![constant(left)?])
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some([allowed_values(left, column)?, allowed_values(right, column)?].concat())
        }
        Expr::InList(test) if !test.negated && is_column(&test.expr) => test.list.iter().map(constant).collect(),
        _ => None,
    }
}
