//! `unnest`, which repeats a row for each item of a list, or spreads a struct over several columns.

use std::cmp::Reverse;

use arrow::datatypes::DataType;
use datafusion::{
    common::{Column, NullHandling, UnnestOptions},
    logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder},
};
use sqlparser::ast::{Expr as Sql, FunctionArg, FunctionArgExpr};

use super::{Binder, Context, Named, call::Syntax, context::Feature, limits, naming::default_name};
use crate::{
    Result,
    dialect::{
        Call, Value,
        functions::{call, series},
        types::{is_enum, list_of},
    },
    error::invalid,
    logical::extension,
};

/// A list that the select list unnests.
#[derive(PartialEq)]
pub(super) struct UnnestCall {
    pub list: Expr,
    /// How many more levels of nesting are unnested after this one. Lists with the same count are unnested together.
    rounds_left: usize,
}

/// Repeats each row once for each item of its `lists`, which advance together. Each item goes in the column paired with
/// its list.
pub(super) fn unnested(input: LogicalPlan, lists: Vec<(Expr, Column)>) -> Result<LogicalPlan> {
    let (lists, items): (Vec<_>, _) = lists.into_iter().map(|(list, item)| (list.alias(&item.name), item)).unzip();
    let options = UnnestOptions::new().with_null_handling(NullHandling::Drop);
    Ok(LogicalPlanBuilder::new(extension(input, lists)?).unnest_columns_with_options(items, options)?.build()?)
}

/// Plans the `unnest` calls of a select list, outermost level first.
pub(super) fn with_unnests(input: LogicalPlan, mut calls: Vec<(UnnestCall, Column)>) -> Result<LogicalPlan> {
    calls.sort_by_key(|(call, _)| Reverse(call.rounds_left));
    calls.chunk_by(|a, b| a.0.rounds_left == b.0.rounds_left).try_fold(input, |input, round| {
        unnested(input, round.iter().map(|(call, item)| (call.list.clone(), item.clone())).collect())
    })
}

/// Expands a struct into one column for each field, recursively to `depth` levels.
pub(super) fn expand_struct(column: Named, depth: usize) -> Result<Vec<Named>> {
    let (DataType::Struct(fields), 1..) = (&column.value.ty, if is_enum(&column.value.ty) { 0 } else { depth }) else {
        return Ok(vec![column]);
    };
    let mut columns = Vec::new();
    for name in fields.iter().map(|field| field.name().as_str()) {
        let value = call("struct_extract", [column.value.clone(), Value::constant(name)])?;
        columns.extend(expand_struct(Named::new(name, value), depth - 1)?);
        limits::check_columns(columns.len())?;
    }
    Ok(columns)
}

impl Binder<'_> {
    /// `unnest` within an expression.
    pub(super) fn unnest(&mut self, syntax: &Syntax, cx: &mut Context) -> Result<Value> {
        match self.unnest_levels(syntax, cx)? {
            (Value { ty: DataType::Struct(_), .. }, 1..) => {
                Err(invalid!("`unnest` of a struct gives several columns, so it must stand alone in the select list"))
            }
            (item, _) => Ok(item),
        }
    }

    /// The columns that an entry of the select list gives, if it is a call of `unnest`.
    pub(super) fn unnest_entry(
        &mut self,
        sql: &Sql,
        alias: Option<&str>,
        cx: &mut Context,
    ) -> Result<Option<Vec<Named>>> {
        let Sql::Function(function) = sql else { return Ok(None) };
        if !function.name.to_string().eq_ignore_ascii_case("unnest") {
            return Ok(None);
        }
        let opened =
            Syntax::new(function, "unnest".to_owned(), None).and_then(|syntax| self.unnest_levels(&syntax, cx));
        let (item, depth) = opened.map_err(|error| self.with_position(error, sql))?;
        expand_struct(Named::new(alias.map_or_else(|| default_name(sql), str::to_owned), item), depth).map(Some)
    }

    /// `generate_subscripts(list, 1)`: the position of each item.
    pub(super) fn subscripts(&mut self, syntax: &Syntax, cx: &mut Context) -> Result<Value> {
        let written = self.arguments(syntax, cx)?;
        match written.exactly()? {
            [list, dimension] if dimension.as_integer() == Some(1) => self.item_of(positions(list)?, 0, cx),
            _ => Err(written.mismatch("a list and the dimension 1")),
        }
    }

    /// Unnests as many levels of lists as the call asks for. Returns the item, and the depth that is left for structs.
    fn unnest_levels(&mut self, syntax: &Syntax, cx: &mut Context) -> Result<(Value, usize)> {
        let mut values = Vec::from_iter(syntax.receiver.clone());
        let mut depth = 1;
        for arg in syntax.args {
            match arg {
                _ if syntax.has_aggregate_clauses() => return Err(syntax.not_an_aggregate()),
                FunctionArg::Unnamed(FunctionArgExpr::Expr(sql)) => values.push(self.expr(sql, cx)?),
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(sql), .. } => {
                    let setting = self.expr(sql, cx)?;
                    depth = match (name.value.to_lowercase().as_str(), setting.as_integer()) {
                        ("recursive", _) if setting == Value::constant(false) => depth,
                        ("recursive", _) if setting == Value::constant(true) && depth > 1 => depth,
                        ("recursive", _) if setting == Value::constant(true) => usize::MAX,
                        ("max_depth", Some(levels @ 1..)) => levels.try_into().unwrap_or(usize::MAX),
                        _ => {
                            return Err(invalid!(
                                "`unnest` takes `recursive := true` or `max_depth := n`, not `{arg}`"
                            ));
                        }
                    };
                }
                _ => return Err(invalid!("`unnest` cannot take `{arg}` as an argument")),
            }
        }
        let written = Call::new("unnest", values);
        let [mut value] = written.exactly()?;
        match value.ty {
            DataType::Null => value = value.cast(&list_of(DataType::Null))?,
            DataType::List(_) | DataType::Struct(_) => {}
            _ => return Err(written.mismatch("a list or a struct")),
        }
        if cx.features(&value.expr).contains(&Feature::Unnest) && !matches!(value.ty, DataType::Struct(_)) {
            return Err(invalid!("`unnest` cannot hold `unnest`; write `unnest(lists, recursive := true)`"));
        }
        let rounds = std::iter::successors(item_type(&value.ty), |ty| item_type(ty)).take(depth).count();
        let item = (0..rounds).rev().try_fold(value, |list, rounds_left| self.item_of(list, rounds_left, cx))?;
        Ok((item, depth - rounds))
    }

    /// Adds `list` to the lists that `cx` unnests, and returns its item.
    pub(super) fn item_of(&mut self, list: Value, rounds_left: usize, cx: &mut Context) -> Result<Value> {
        cx.allow(Feature::Unnest)?;
        cx.refuse_in_lambda(Feature::Unnest)?;
        let item = item_type(&list.ty).cloned().unwrap_or(DataType::Null);
        let column = self.column_for(UnnestCall { list: list.expr, rounds_left }, "unnest", &mut cx.unnests);
        Ok(self.promised(column, item))
    }
}

/// The list `[1, 2, …]`, as long as `list`.
pub(super) fn positions(list: Value) -> Result<Value> {
    let length = match series::length(&list)? {
        Some(length) => length,
        None => call("array_length", [list])?,
    };
    call("generate_series", [Value::constant(1_i64), length])
}

/// The type of a list's items, or `None` for any other type.
fn item_type(list: &DataType) -> Option<&DataType> {
    if let DataType::List(item) = list { Some(item.data_type()) } else { None }
}
