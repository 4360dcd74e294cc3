//! Scalar functions that a user registers.

use std::{
    error::Error as StdError,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use arrow::{
    array::{Array, ArrayRef, new_empty_array},
    compute::{CastOptions, cast_with_options},
    datatypes::{DataType, Field},
};
use datafusion::error::Result as DataFusionResult;

use crate::{
    Result,
    error::invalid,
    kernel::{Call, Operands, UserFailure, Value},
    types::{duckdb_type_name, holds, list_of, map_of, map_parts, standard},
};

/// A user's code, which computes one result for each row of its arguments.
pub type UserCode = dyn Fn(&[ArrayRef]) -> Result<ArrayRef, Box<dyn StdError + Send + Sync>> + Send + Sync;

/// The names that the grammar reads in its own way, so that a call would never reach a user's function.
const SYNTAX: &str = "all and any array case cast ceil columns convert cube exists extract floor grouping in interval \
                      not or overlay position rollup select some struct substr substring trim try try_cast unnest values";

/// A function, with the types that its user declared.
#[derive(Clone)]
pub struct UserFunction {
    /// Its name in lower case.
    pub name: String,
    /// Any text. A change to it rebuilds the outputs that call the function.
    pub version: String,
    args: Vec<DataType>,
    returns: DataType,
    code: Arc<UserCode>,
}

impl UserFunction {
    /// Checks a function's name and types.
    pub fn new(name: &str, args: Vec<DataType>, returns: DataType, code: Arc<UserCode>) -> Result<Self> {
        let name = name.to_lowercase();
        let is_word = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        if !is_word {
            return Err(invalid!("`{name}` cannot name a function; use letters, digits and `_`, with no digit first"));
        }
        if SYNTAX.split(' ').any(|word| word == name) {
            return Err(invalid!("`{name}` is a part of SQL's syntax; give the function another name"));
        }
        if args.is_empty() {
            return Err(invalid!("`{name}` needs an argument, since its value may depend on nothing else"));
        }
        if let Some(ty) = args.iter().chain([&returns]).find(|ty| holds(&sql_type(ty), is_unknown)) {
            return Err(invalid!("`{name}` cannot use the type {ty}; use one that a table can hold"));
        }
        Ok(Self { name, version: String::new(), args, returns, code })
    }

    /// Its name, version and types, as they go into the fingerprint of a definition that calls it.
    pub fn identity(&self) -> impl Iterator<Item = String> {
        let types = self.args.iter().chain([&self.returns]).map(duckdb_type_name);
        [self.name.clone(), self.version.clone()].into_iter().chain(types)
    }

    /// Checks a call's arguments, and gives the expression that computes it.
    pub fn bind(&self, call: Call) -> Result<Value> {
        let mut call = call.of(&self.args.iter().map(sql_type).collect::<Vec<_>>())?;
        call.properties.user_function = Some(self.name.clone());
        let function = self.clone();
        call.batches(sql_type(&self.returns), true, move |operands| function.run(operands))
    }

    /// Runs the user's code on one batch, and checks what it gives.
    fn run(&self, operands: &Operands) -> DataFusionResult<ArrayRef> {
        let Self { name, returns, .. } = self;
        if operands.rows == 0 {
            return Ok(new_empty_array(&sql_type(returns)));
        }
        let exactly = CastOptions { safe: false, ..CastOptions::default() };
        let args = operands.expanded()?.into_iter().zip(&self.args);
        let args = args.map(|(arg, ty)| cast_with_options(&arg, ty, &exactly)).collect::<Result<Vec<_>, _>>()?;
        let fault = |what: String| UserFailure { message: format!("the function `{name}` {what}"), cause: None };
        let results = match catch_unwind(AssertUnwindSafe(|| (self.code)(&args))) {
            Ok(Ok(results)) => results,
            Ok(Err(cause)) => {
                let failure = fault(format!("failed: {cause}"));
                return Err(UserFailure { cause: Some(cause.into()), ..failure }.into());
            }
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
                return Err(fault(format!("panicked: {}", text.unwrap_or("no message"))).into());
            }
        };
        if results.len() != operands.rows {
            let (given, wanted) = (results.len(), operands.rows);
            return Err(fault(format!("must give one value for each row, but gave {given} for {wanted}")).into());
        }
        let (given, declared) = (duckdb_type_name(results.data_type()), duckdb_type_name(returns));
        if given != declared && !results.data_type().is_null() {
            return Err(
                fault(format!("gave {given}, but is declared to give {declared}; change one of the two")).into()
            );
        }
        Ok(cast_with_options(&results, &sql_type(returns), &exactly)?)
    }
}

impl fmt::Debug for UserFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.identity()).finish()
    }
}

/// The type in which SQL holds values of the Arrow type `ty`.
fn sql_type(ty: &DataType) -> DataType {
    match standard(ty) {
        DataType::List(item) => list_of(sql_type(item.data_type())),
        DataType::Struct(fields) => DataType::Struct(
            fields.iter().map(|field| Field::new(field.name(), sql_type(field.data_type()), true)).collect(),
        ),
        ty => match map_parts(&ty) {
            Some((key, value)) => map_of(sql_type(key), sql_type(value)),
            None => ty,
        },
    }
}

/// Whether `ty`, which is not a list, map or struct, is none of SQL's types.
fn is_unknown(ty: &DataType) -> bool {
    use DataType as T;
    let is_known = matches!(
        ty,
        T::Boolean | T::Float32 | T::Float64 | T::Decimal128(_, 0..) | T::Utf8 | T::Binary | T::FixedSizeBinary(_)
    );
    !(is_known || ty.is_integer() || ty.is_temporal())
}
