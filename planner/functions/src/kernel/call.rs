//! A function call while it is being bound. Its methods check the arguments and attach the code that computes the
//! result.

use arrow::{array::ArrayRef, datatypes::DataType};

use super::{
    BuiltInData, Kernel, Operands, Properties, Role, Value,
    rows::{Row, RowValue, map_rows},
};
use crate::{
    Error, Result,
    error::{RowResult, invalid},
    types::duckdb_type_name,
};

/// A function or operator, and the values that it is applied to.
#[derive(Debug, Clone)]
pub struct Call {
    /// The name that error messages show. It is also part of the kernel's identity.
    pub name: String,
    /// The arguments, in order.
    pub args: Vec<Value>,
    /// What the call's kernel will tell plan analysis.
    pub(crate) properties: Properties,
}

impl Call {
    /// A call whose arguments have not been checked yet.
    pub fn new(name: impl Into<String>, args: impl Into<Vec<Value>>) -> Self {
        Self { name: name.into(), args: args.into(), properties: Properties::default() }
    }

    /// Gives the call's kernel a role.
    pub(crate) fn with_role(mut self, role: Role) -> Self {
        self.properties.role = role;
        self
    }

    /// Says whether the call's kernel [is arithmetic](Kernel::is_arithmetic).
    pub(crate) fn arithmetic(mut self, is_arithmetic: bool) -> Self {
        self.properties.is_arithmetic = is_arithmetic;
        self
    }

    /// Declares that the call's results depend on `data`, so that an update to the data rebuilds its outputs.
    pub(crate) fn reading(mut self, data: BuiltInData) -> Self {
        self.properties.data = Some(data);
        self
    }

    /// The type of the argument at `index`, or the type of NULL if the call has no such argument.
    pub fn ty(&self, index: usize) -> &DataType {
        self.args.get(index).map_or(&DataType::Null, |arg| &arg.ty)
    }

    /// The error for wrong arguments. `takes` describes the right ones, such as "a list".
    pub fn mismatch(&self, takes: &str) -> Error {
        let given: Vec<_> = self.args.iter().map(Value::type_name).collect();
        invalid!(
            "`{}` takes {takes}, but was given ({}); check the arguments, or add a cast",
            self.name,
            given.join(", ")
        )
    }

    /// The arguments, or an error if there are not exactly `N`.
    pub fn exactly<const N: usize>(&self) -> Result<[Value; N]> {
        let plural = if N == 1 { "" } else { "s" };
        self.args.clone().try_into().map_err(|_| self.mismatch(&format!("{N} argument{plural}")))
    }

    /// Adds `default` as the optional argument at `index`, if the call has exactly the arguments before it.
    pub fn or_default(mut self, index: usize, default: Value) -> Self {
        if self.args.len() == index {
            self.args.push(default);
        }
        self
    }

    /// The argument at `index`, which must be a constant string. `what` names the argument in the error.
    pub fn constant_text(&self, index: usize, what: &str) -> Result<String> {
        let text = self.args.get(index).and_then(Value::as_text).map(str::to_owned);
        text.ok_or_else(|| invalid!("the {what} of `{}` must be a constant string", self.name))
    }

    /// Finishes the call with code that computes a whole batch of results of type `returns`. `can_fail` must be true if
    /// any row can make that code raise an error.
    pub(crate) fn batches(
        self,
        returns: DataType,
        can_fail: bool,
        run: impl Fn(&Operands) -> datafusion::error::Result<ArrayRef> + Send + Sync + 'static,
    ) -> Result<Value> {
        let kernel = Kernel::new(self.name, self.properties, returns.clone(), can_fail, Box::new(run));
        Ok(Value::new(kernel.call(self.args.into_iter().map(|arg| arg.expr).collect()), returns))
    }

    /// Finishes the call with code that computes one row's result. A row with a NULL argument gives NULL without
    /// running it.
    pub(crate) fn rows<T: RowValue>(
        self,
        returns: DataType,
        can_fail: bool,
        compute: impl Fn(&Row) -> RowResult<Option<T>> + Send + Sync + 'static,
    ) -> Result<Value> {
        self.batches(returns.clone(), can_fail, move |operands| map_rows(operands, &returns, &compute))
    }

    /// [`Self::rows`] for a function that never fails and never gives NULL.
    pub(crate) fn map<T: RowValue>(
        self,
        returns: DataType,
        compute: impl Fn(&Row) -> T + Send + Sync + 'static,
    ) -> Result<Value> {
        self.rows(returns, false, move |row| Ok(Some(compute(row))))
    }

    /// [`Self::rows`] for a function that never fails, but may give NULL.
    pub(crate) fn map_or_null<T: RowValue>(
        self,
        returns: DataType,
        compute: impl Fn(&Row) -> Option<T> + Send + Sync + 'static,
    ) -> Result<Value> {
        self.rows(returns, false, move |row| Ok(compute(row)))
    }

    /// [`Self::rows`] for a function that may fail.
    pub(crate) fn try_map<T: RowValue>(
        self,
        returns: DataType,
        compute: impl Fn(&Row) -> RowResult<T> + Send + Sync + 'static,
    ) -> Result<Value> {
        self.rows(returns, true, move |row| compute(row).map(Some))
    }

    /// [`Self::rows`] for a function that returns `None` when its result is out of range, which becomes an error.
    pub(crate) fn checked<T: RowValue>(
        self,
        returns: DataType,
        compute: impl Fn(&Row) -> Option<T> + Send + Sync + 'static,
    ) -> Result<Value> {
        let message = format!("the result of `{}` is out of range for {}", self.name, duckdb_type_name(&returns));
        self.arithmetic(true).try_map(returns, move |row| compute(row).ok_or_else(|| message.clone()))
    }
}
