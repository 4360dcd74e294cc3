//! Function calls: finds what kind of function a name is, and gathers its arguments.

use datafusion::common::Column;
use sqlparser::ast::{
    DuplicateTreatment, Expr as Sql, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
    NullTreatment, OrderByExpr,
};

use super::{Binder, Context, Named, context::Feature, lambda, unsupported, window};
use crate::{
    Error, Result, UserFunction,
    dialect::{
        Call, Value,
        aggregates::{self, of_list},
        functions,
    },
    did_you_mean,
    error::invalid,
};

/// The parts of a function call, before its arguments are bound.
pub(super) struct Syntax<'a> {
    pub name: String,
    /// The `x` in `x.function(…)`.
    pub receiver: Option<Value>,
    pub args: &'a [FunctionArg],
    pub distinct: bool,
    pub order_by: &'a [OrderByExpr],
    pub ignore_nulls: bool,
    pub function: &'a Function,
}

impl<'a> Syntax<'a> {
    pub fn new(function: &'a Function, name: String, receiver: Option<Value>) -> Result<Self> {
        let ignore_nulls = function.null_treatment == Some(NullTreatment::IgnoreNulls);
        let mut syntax = Self { name, receiver, args: &[], distinct: false, order_by: &[], ignore_nulls, function };
        match (&function.parameters, &function.args) {
            (FunctionArguments::None, FunctionArguments::None) => {}
            (FunctionArguments::None, FunctionArguments::List(list)) => {
                syntax.args = &list.args;
                syntax.distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
                for clause in &list.clauses {
                    match clause {
                        FunctionArgumentClause::OrderBy(keys) => syntax.order_by = keys,
                        FunctionArgumentClause::IgnoreOrRespectNulls(nulls) => {
                            syntax.ignore_nulls = *nulls == NullTreatment::IgnoreNulls;
                        }
                        other => return Err(unsupported(other)),
                    }
                }
            }
            _ => return Err(unsupported(function)),
        }
        Ok(syntax)
    }

    /// The error for a scalar function with clauses that only an aggregate can have.
    pub fn not_an_aggregate(&self) -> Error {
        invalid!("`{}` is not an aggregate, so it takes no DISTINCT, ORDER BY, FILTER or OVER", self.name)
    }

    /// Whether the call has a clause that only an aggregate or a window function can have.
    pub fn has_aggregate_clauses(&self) -> bool {
        let Function { filter, over, within_group, .. } = self.function;
        self.distinct
            || self.ignore_nulls
            || filter.is_some()
            || over.is_some()
            || self.order_by.len() + within_group.len() > 0
    }
}

/// In `lag(abs(x) IGNORE NULLS) OVER w`, the parser gives `IGNORE NULLS` to `abs`. If that happened in `function`, this
/// returns the call that was meant.
fn with_own_null_treatment(function: &Function) -> Option<Box<Function>> {
    function.over.as_ref()?;
    let mut corrected = Box::new(function.clone());
    let FunctionArguments::List(list) = &mut corrected.args else { return None };
    let FunctionArg::Unnamed(FunctionArgExpr::Expr(last)) = list.args.last_mut()? else { return None };
    let mut last = last;
    corrected.null_treatment = Some(loop {
        last = match last {
            Sql::Function(inner) if inner.over.is_none() => break inner.null_treatment.take()?,
            Sql::BinaryOp { right: end, .. }
            | Sql::UnaryOp { expr: end, .. }
            | Sql::Between { high: end, .. }
            | Sql::Like { pattern: end, .. }
            | Sql::ILike { pattern: end, .. }
            | Sql::IsDistinctFrom(_, end)
            | Sql::IsNotDistinctFrom(_, end) => end,
            _ => return None,
        };
    });
    Some(corrected)
}

impl Binder<'_> {
    /// Binds a call of any kind of function. `receiver` is the `x` in `x.function(…)`.
    pub(super) fn function(
        &mut self,
        function: &Function,
        mut receiver: Option<Value>,
        cx: &mut Context,
    ) -> Result<Value> {
        let corrected = with_own_null_treatment(function);
        let function = corrected.as_deref().unwrap_or(function);
        let idents: Vec<_> = function.name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
        let (name, before) = idents.split_last().ok_or_else(|| unsupported(function))?;
        if !before.is_empty() {
            receiver = Some(self.column(before, cx)?);
        }
        if let FunctionArguments::Subquery(query) = &function.args {
            return self.array(query, cx);
        }
        let syntax = Syntax::new(function, name.value.to_lowercase(), receiver)?;
        let name = syntax.name.as_str();
        // A user's function comes first, so that a built-in one of a later release cannot take its place.
        if let Some(own) = self.catalog.functions().iter().rfind(|own| own.name == name) {
            if syntax.has_aggregate_clauses() {
                return Err(syntax.not_an_aggregate());
            }
            self.user_functions.insert(own.name.clone(), own.clone());
            return own.bind(self.arguments(&syntax, cx)?);
        }
        let is_aggregate = aggregates::find(name).is_some() || !function.within_group.is_empty();
        match name {
            _ if is_aggregate || window::NAMES.contains(&name) => {
                // The receiver is already bound to the lambda's inputs, so it cannot be moved outside the lambda.
                if syntax.receiver.is_some() {
                    cx.refuse_in_lambda(Feature::Aggregate)?;
                }
                cx.outside_lambdas(|cx| match function.over {
                    None if is_aggregate => self.aggregate(&syntax, cx),
                    _ => self.window(&syntax, cx),
                })
            }
            name if syntax.has_aggregate_clauses()
                && (functions::find(name).is_some() || of_list::NAMES.contains(&name)) =>
            {
                Err(syntax.not_an_aggregate())
            }
            "grouping" | "grouping_id" => cx.outside_lambdas(|cx| self.grouping(&syntax, cx)),
            name if lambda::NAMES.contains(&name) => self.lambda_call(&syntax, cx),
            "columns" => match (cx.each_column.clone(), syntax.args) {
                (Some((choice, column)), [written]) if written.to_string() == choice => Ok(cx.captured(column)),
                _ => Err(invalid!(
                    "COLUMNS(…) can stand only in WHERE, ORDER BY, an entry of the select list or *COLUMNS(…), with one choice of columns"
                )),
            },
            "unnest" | "unlist" => self.unnest(&syntax, cx),
            "regexp_split_to_table" => {
                let parts = functions::call("regexp_split_to_array", self.arguments(&syntax, cx)?.args)?;
                self.item_of(parts, 0, cx)
            }
            name if of_list::NAMES.contains(&name) => of_list::bind(self.arguments(&syntax, cx)?),
            "generate_subscripts" => self.subscripts(&syntax, cx),
            name => functions::find(name).ok_or_else(|| no_such_function(name, self.catalog.functions()))?(
                self.arguments(&syntax, cx)?,
            ),
        }
    }

    /// Binds the arguments of a call, starting with its receiver if it has one.
    pub(super) fn arguments(&mut self, syntax: &Syntax, cx: &mut Context) -> Result<Call> {
        let mut values = Vec::from_iter(syntax.receiver.clone());
        for arg in syntax.args {
            match (arg, syntax.name.as_str()) {
                (FunctionArg::Unnamed(FunctionArgExpr::Wildcard | FunctionArgExpr::QualifiedWildcard(_)), "count")
                    if !syntax.distinct => {}
                (
                    FunctionArg::Named { name, arg: FunctionArgExpr::Expr(sql), .. },
                    "struct_pack" | "struct_insert" | "struct_update",
                )
                | (FunctionArg::Unnamed(FunctionArgExpr::Expr(sql @ Sql::Identifier(name))), "struct_pack") => {
                    self.spellings.push(name.value.clone());
                    values.extend([Value::constant(&*name.value), self.expr(sql, cx)?]);
                }
                (FunctionArg::Unnamed(FunctionArgExpr::Expr(sql)), function) => {
                    for Named { name, value, .. } in self.unpacked(sql, cx)? {
                        let has_name = function == "struct_pack" && !name.is_empty();
                        values.extend(has_name.then(|| Value::constant(name.as_str())).into_iter().chain([value]));
                    }
                }
                _ => return Err(invalid!("`{}` cannot take `{arg}` as an argument", syntax.name)),
            }
        }
        Ok(Call::new(&syntax.name, values))
    }

    /// Adds `call` to `calls`, and returns the column that will hold its result. Equal calls share one column.
    pub(super) fn column_for<T: PartialEq>(&mut self, call: T, hint: &str, calls: &mut Vec<(T, Column)>) -> Column {
        if let Some((_, column)) = calls.iter().find(|(known, _)| *known == call) {
            return column.clone();
        }
        let column = self.fresh(hint);
        calls.push((call, column.clone()));
        column
    }
}

/// The error for an unknown function, with a suggestion if the name of a built-in one or of one in `own` is similar.
pub(super) fn no_such_function(name: &str, own: &[UserFunction]) -> Error {
    let special = window::NAMES.iter().chain(lambda::NAMES).chain(of_list::NAMES).copied();
    let mut known: Vec<&str> = functions::names().chain(aggregates::names()).chain(special).collect();
    known.extend(own.iter().map(|function| function.name.as_str()));
    let hint = did_you_mean(name, known);
    invalid!("the function `{name}` does not exist or is not supported, and this program has not registered it{hint}")
}
