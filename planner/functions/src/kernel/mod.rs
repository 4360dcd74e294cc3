//! Typed expressions, and the way that our functions run inside DataFusion.
//!
//! To bind a function is to check the arguments of a [`Call`] and turn it into a [`Value`], which is an expression with
//! its type. That expression calls a [`Kernel`], the DataFusion function that holds the Rust code for this one call.

mod call;
pub mod closure;
mod compile;
mod failure;
mod guard;
mod lenient;
pub(crate) mod lists;
mod role;
pub(crate) mod rows;
mod value;

use std::{
    fmt,
    hash::{Hash, Hasher},
    ops::Range,
    sync::Arc,
};

use arrow::{
    array::{Array, ArrayRef, Datum, Scalar, UInt32Array},
    compute::take,
    datatypes::DataType,
};
use datafusion::{
    common::{
        Result, ScalarValue,
        tree_node::{TreeNode, TreeNodeRecursion},
    },
    logical_expr::{
        ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
        expr::ScalarFunction,
    },
};

pub use self::{
    call::Call,
    compile::{compile, executable},
    failure::{FailedCall, PivotChanged, UserFailure, first_failure},
    guard::{can_fail, flag_narrowing},
    lenient::lenient,
    role::{BuiltInData, CastKind, Role},
    value::{Value, evaluate, is_clock, reads_clock, unrepeatable_function, volatile_function},
};

/// The code of a kernel, which computes one batch of results.
type KernelFn = dyn Fn(&Operands) -> Result<ArrayRef> + Send + Sync;

/// A scalar function whose operand and result types were fixed when the call was bound.
///
/// Two kernels are equal if their names, properties and result types are. So the code that a kernel runs may depend only
/// on those and on its operands.
pub struct Kernel {
    name: String,
    properties: Properties,
    returns: DataType,
    can_fail: bool,
    signature: Signature,
    run: Arc<KernelFn>,
}

/// What a kernel tells plan analysis about itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Properties {
    /// What the kernel does.
    pub role: Role,
    /// Whether it gives NULL for a NULL operand, and fails only when its result is out of range.
    pub is_arithmetic: bool,
    /// The built-in data that its results depend on.
    pub data: Option<BuiltInData>,
    /// The expression that it evaluates itself, such as a lambda's body.
    pub body: Option<Arc<Expr>>,
    /// The name of the user's function that it runs.
    pub user_function: Option<String>,
}

impl From<Role> for Properties {
    fn from(role: Role) -> Self {
        Self { role, ..Self::default() }
    }
}

impl Kernel {
    /// A kernel that computes values of type `returns`. `can_fail` must be true if any operands can make it raise an
    /// error.
    pub(crate) fn new(
        name: String,
        properties: Properties,
        returns: DataType,
        can_fail: bool,
        run: Box<KernelFn>,
    ) -> Self {
        let signature =
            Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Immutable);
        Self { name, properties, returns, can_fail, signature, run: run.into() }
    }

    /// The expression that applies this kernel to `args`.
    pub(crate) fn call(self, args: Vec<Expr>) -> Expr {
        Expr::ScalarFunction(ScalarFunction::new_udf(Arc::new(ScalarUDF::new_from_impl(self)), args))
    }

    /// The kernel that `call` runs, unless it is one of DataFusion's own functions.
    pub fn of(call: &ScalarFunction) -> Option<&Self> {
        call.func.inner().downcast_ref()
    }

    /// Whether some operands make it raise an error.
    pub fn can_fail(&self) -> bool {
        self.can_fail
    }

    /// What it does, as far as plan analysis needs to know.
    pub fn role(&self) -> Role {
        self.properties.role
    }

    /// Whether it gives NULL for a NULL operand, and fails only when its result is out of range.
    pub fn is_arithmetic(&self) -> bool {
        self.properties.is_arithmetic
    }

    /// The type of its result.
    pub fn returns(&self) -> &DataType {
        &self.returns
    }

    /// The built-in data that its results depend on, not counting what its [`body`](Self::body) reads.
    pub fn data(&self) -> Option<BuiltInData> {
        self.properties.data
    }

    /// The expression that it evaluates itself, such as a lambda's body. This is not one of the call's operands.
    pub fn body(&self) -> Option<&Expr> {
        self.properties.body.as_deref()
    }

    /// The names of the users' functions that it runs, itself or in its [`body`](Self::body).
    pub fn user_functions(&self) -> Vec<String> {
        self.properties.user_function.iter().cloned().chain(self.body().into_iter().flat_map(user_functions)).collect()
    }
}

/// The names of the users' functions that `expr` calls.
pub fn user_functions(expr: &Expr) -> Vec<String> {
    let mut names = Vec::new();
    let walk = expr.apply(|part| {
        if let Expr::ScalarFunction(call) = part {
            names.extend(Kernel::of(call).into_iter().flat_map(Kernel::user_functions));
        }
        Ok(TreeNodeRecursion::Continue)
    });
    walk.expect("the visitor cannot fail");
    names
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.name
    }

    /// DataFusion's default name includes all the arguments, which is slow for deeply nested calls. Our plans give each
    /// column an alias, so the name does not need to be unique.
    fn schema_name(&self, _: &[Expr]) -> Result<String> {
        Ok(self.name.clone())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let constant = call.number_rows > 0 && call.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
        // For an empty batch the constants become empty arrays too, so that a bad constant raises no error without a
        // row.
        let width = call.number_rows.min(1);
        let arrays = call.args.into_iter().map(|arg| match arg {
            ColumnarValue::Array(array) => Ok(array),
            ColumnarValue::Scalar(value) => value.to_array_of_size(width),
        });
        let rows = if constant { 1 } else { call.number_rows };
        let operands = Operands { arrays: arrays.collect::<Result<_>>()?, rows };
        let result = (self.run)(&operands)
            .map_err(|error| FailedCall { run: self.run.clone(), operands: Arc::new(operands) }.raise(error))?;
        Ok(match constant {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
            false => ColumnarValue::Array(result),
        })
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.properties == other.properties && self.returns == other.returns
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
        self.properties.hash(state);
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {}", self.name, self.returns)
    }
}

/// The values of a kernel's arguments for one batch of rows.
pub(crate) struct Operands {
    /// One array for each argument. That of a constant has a single value.
    pub arrays: Vec<ArrayRef>,
    /// The number of rows in the batch.
    pub rows: usize,
}

impl Operands {
    /// The operands of a function with one argument.
    pub fn single(array: &ArrayRef) -> Self {
        Self { arrays: vec![array.clone()], rows: array.len() }
    }

    /// The operands of some of the rows. A constant keeps its one value.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let slice = |array: &ArrayRef| match array.len() == self.rows {
            true => array.slice(rows.start, rows.len()),
            false => array.clone(),
        };
        Self { arrays: self.arrays.iter().map(slice).collect(), rows: rows.len() }
    }

    /// An operand with one value for each row.
    pub fn array(&self, index: usize) -> Result<ArrayRef> {
        match &self.arrays[index] {
            array if array.len() == self.rows => Ok(array.clone()),
            constant => Ok(take(constant, &UInt32Array::from_value(0, self.rows), None)?),
        }
    }

    /// Every operand, with one value for each row.
    pub fn expanded(&self) -> Result<Vec<ArrayRef>> {
        (0..self.arrays.len()).map(|index| self.array(index)).collect()
    }

    /// An operand in the form that Arrow's compute functions take, in which a constant is not repeated for each row.
    pub fn datum(&self, index: usize) -> Box<dyn Datum> {
        match self.arrays[index].clone() {
            array if array.len() == self.rows => Box::new(array),
            constant => Box::new(Scalar::new(constant)),
        }
    }
}
