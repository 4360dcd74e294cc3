//! The functions that evaluate an expression themselves: `list_transform`, `list_filter`, `list_reduce` and `try`.

use arrow::datatypes::DataType;
use sqlparser::ast::{Expr as Sql, FunctionArg, FunctionArgExpr, LambdaFunction};

use super::{Binder, Context, Named, call::Syntax, same_name};
use crate::{
    Result,
    dialect::{
        Value,
        closure::Closure,
        coerce::common_type,
        types::{BIGINT, list_of},
    },
    error::invalid,
};

/// The names of the functions in this file.
pub(super) const NAMES: &[&str] = &[
    "try",
    "list_transform",
    "list_apply",
    "array_transform",
    "array_apply",
    "apply",
    "list_filter",
    "array_filter",
    "filter",
    "list_reduce",
    "array_reduce",
    "reduce",
];

/// The inputs of a lambda that is being bound: its parameters, and the outer values that it captures.
pub(super) struct Lambda {
    parameters: Vec<Named>,
    captured: Vec<Value>,
}

impl Lambda {
    /// Captures `value`, and returns the input that represents it inside the body.
    fn capture(&mut self, value: Value) -> Value {
        let position = self.captured.iter().position(|known| *known == value).unwrap_or(self.captured.len());
        let input = Closure::input(self.parameters.len() + position, value.ty.clone());
        if position == self.captured.len() {
            self.captured.push(value);
        }
        input
    }
}

impl Context<'_> {
    /// Finds the lambda parameter `name`. A parameter of an outer lambda is captured by the inner ones.
    pub(super) fn parameter(&mut self, name: &str) -> Option<Value> {
        let find = |(level, lambda): (usize, &Lambda)| {
            lambda
                .parameters
                .iter()
                .find(|parameter| same_name(&parameter.name, name))
                .map(|found| (level, found.value.clone()))
        };
        let (level, value) = self.lambdas.iter().enumerate().rev().find_map(find)?;
        Some(self.lambdas[level + 1..].iter_mut().fold(value, |value, lambda| lambda.capture(value)))
    }

    /// Runs `bind` outside all lambdas, and captures its value into the innermost one.
    pub(super) fn outside_lambdas(&mut self, bind: impl FnOnce(&mut Self) -> Result<Value>) -> Result<Value> {
        let lambdas = std::mem::take(&mut self.lambdas);
        let value = bind(self);
        self.lambdas = lambdas;
        Ok(self.captured(value?))
    }

    /// Captures `column` into the innermost lambda. Outside a lambda, it is returned unchanged.
    pub(super) fn captured(&mut self, column: Value) -> Value {
        self.lambdas.iter_mut().fold(column, |value, lambda| lambda.capture(value))
    }
}

impl Binder<'_> {
    /// Binds a call of one of [`NAMES`].
    pub(super) fn lambda_call(&mut self, syntax: &Syntax, cx: &mut Context) -> Result<Value> {
        let plain = syntax.args.iter().filter_map(|arg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(sql)) => Some(sql),
            _ => None,
        });
        let (list, lambda) = match (syntax.name.as_str(), syntax.receiver.clone(), &plain.collect::<Vec<_>>()[..]) {
            ("try", None, [body]) => return self.closure(vec![], body, cx, Ok)?.or_null(),
            ("try", ..) => return Err(invalid!("`try` takes one expression")),
            (name, Some(list), [Sql::Lambda(lambda), initial @ ..]) if name.ends_with("reduce") => {
                return self.reduce(list, lambda, initial, cx);
            }
            (name, None, [list, Sql::Lambda(lambda), initial @ ..]) if name.ends_with("reduce") => {
                let list = self.expr(list, cx)?;
                return self.reduce(list, lambda, initial, cx);
            }
            (_, Some(list), [Sql::Lambda(lambda)]) => (list, lambda),
            (_, None, [list, Sql::Lambda(lambda)]) => (self.expr(list, cx)?, lambda),
            (name, ..) => return Err(invalid!("`{name}` takes a list and a lambda, such as `lambda x: x + 1`")),
        };
        self.apply_lambda(&syntax.name, list, lambda, cx)
    }

    /// Filters or transforms `list`, as the `function` of that name does.
    pub(super) fn apply_lambda(
        &mut self,
        function: &str,
        list: Value,
        lambda: &LambdaFunction,
        cx: &mut Context,
    ) -> Result<Value> {
        let DataType::List(item) = &list.ty else {
            return Err(invalid!("`{function}` takes a list, not {}", list.type_name()));
        };
        // The second parameter is the item's position. If it is omitted, it gets an empty name, which nothing can
        // match.
        let mut names = lambda.params.iter().map(|parameter| parameter.name.value.as_str());
        let parameters = [item.data_type().clone(), BIGINT].into_iter().enumerate();
        let parameters =
            parameters.map(|(at, ty)| Named::new(names.next().unwrap_or_default(), Closure::input(at, ty))).collect();
        if function.ends_with("filter") {
            self.closure(parameters, &lambda.body, cx, Value::condition)?.filter(list)
        } else {
            self.closure(parameters, &lambda.body, cx, Ok)?.transform(list)
        }
    }

    /// `list_reduce`. The result so far has the wider of the types of its first value and of the lambda's body.
    fn reduce(&mut self, list: Value, lambda: &LambdaFunction, initial: &[&Sql], cx: &mut Context) -> Result<Value> {
        let (DataType::List(item), 2..=3, ..=1) = (&list.ty, lambda.params.len(), initial.len()) else {
            return Err(invalid!(
                "`list_reduce` takes a list, a lambda such as `lambda a, b: a + b`, and maybe a first value"
            ));
        };
        let initial = self.exprs(initial.iter().copied(), cx)?.pop();
        let mut bind = |so_far: &DataType, item: &DataType, finish: &dyn Fn(Value) -> Result<Value>| {
            let mut names = lambda.params.iter().map(|parameter| parameter.name.value.as_str());
            let types = [so_far.clone(), item.clone(), BIGINT].into_iter().enumerate();
            let parameters = types.map(|(at, ty)| Named::new(names.next().unwrap_or_default(), Closure::input(at, ty)));
            self.closure(parameters.collect(), &lambda.body, cx, finish)
        };
        let item = item.data_type().clone();
        let first = initial.as_ref().map(|initial| &initial.ty).filter(|ty| !ty.is_null()).unwrap_or(&item);
        let body = bind(first, &item, &Ok)?;
        let ty = common_type([&Value::null(first)?, &Value::null(body.returns())?], "`list_reduce`")?;
        let item = if initial.is_some() { item } else { ty.clone() };
        let initial = initial.map(|initial| initial.cast(&ty)).transpose()?;
        bind(&ty, &item, &|body| body.cast(&ty))?.reduce(list.cast(&list_of(item))?, initial)
    }

    /// Binds `body` as a lambda with `parameters`, and applies `finish` to its value.
    fn closure(
        &mut self,
        parameters: Vec<Named>,
        body: &Sql,
        cx: &mut Context,
        finish: impl Fn(Value) -> Result<Value>,
    ) -> Result<Closure> {
        cx.lambdas.push(Lambda { parameters, captured: vec![] });
        let body = self.expr(body, cx);
        let Lambda { parameters, captured } = cx.lambdas.pop().expect("it was pushed above");
        Closure::new(finish(body?)?, parameters.into_iter().map(|parameter| parameter.value.ty).collect(), captured)
    }
}
