//! What an error carries out of a kernel, so that the row at fault can be found afterwards.

use std::{error::Error as StdError, fmt, ops::Range, sync::Arc};

use arrow::array::{Array, ArrayRef};
use datafusion::{error::DataFusionError, logical_expr::Expr};

use super::{Kernel, KernelFn, Operands};

/// The failure of a user's function.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct UserFailure {
    /// Which function failed, and how.
    pub message: String,
    /// The error that the function returned. Without one the function itself is faulty, whatever its arguments were.
    pub cause: Option<Arc<dyn StdError + Send + Sync>>,
}

impl From<UserFailure> for DataFusionError {
    fn from(failure: UserFailure) -> Self {
        Self::External(Box::new(failure))
    }
}

/// The values that name the columns of a `PIVOT` are no longer those that it was planned with.
#[derive(Debug, thiserror::Error)]
#[error("the values that name the columns of a PIVOT changed while it ran; list them with IN (…)")]
pub struct PivotChanged;

/// Whether `error` shows that a user's function is faulty. `try` must not hide that as NULL.
pub(super) fn is_faulty_function(error: &DataFusionError) -> bool {
    let DataFusionError::External(root) = error.find_root() else { return false };
    root.downcast_ref::<UserFailure>().is_some_and(|failure| failure.cause.is_none())
}

/// A kernel, and the batch on which it failed. Making one copies no data, since `try` discards many.
#[derive(Clone)]
pub struct FailedCall {
    pub(super) run: Arc<KernelFn>,
    pub(super) operands: Arc<Operands>,
}

/// An error with the call that raised it. The error is its source, so DataFusion's `find_root` still finds that.
#[derive(Debug, thiserror::Error)]
#[error("{source}")]
struct Raised {
    call: FailedCall,
    source: DataFusionError,
}

impl FailedCall {
    /// Attaches this call to its `error`.
    pub(super) fn raise(self, error: DataFusionError) -> DataFusionError {
        DataFusionError::External(Box::new(Raised { call: self, source: error }))
    }

    /// The calls that `error` came out of, outermost first. There are several if it arose in a lambda, for example.
    pub fn all_in(error: &DataFusionError) -> Vec<Self> {
        if is_faulty_function(error) {
            return Vec::new();
        }
        let chain = std::iter::successors(Some(error as &dyn StdError), |error| (*error).source());
        chain.filter_map(|error| Some(error.downcast_ref::<Raised>()?.call.clone())).collect()
    }

    /// The arguments of `expr`, if its top node is this very call and not only one of the same function.
    pub fn arguments_in<'a>(&self, expr: &'a Expr) -> Option<&'a [Expr]> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Arc::ptr_eq(&Kernel::of(call)?.run, &self.run).then_some(&call.args)
    }

    /// The operands of the first row that fails alone, each as an array of one value.
    pub fn values_at_fault(&self) -> Option<Vec<ArrayRef>> {
        let (row, _) = first_failure(self.operands.rows, |rows| (self.run)(&self.operands.slice(rows)))?;
        Some(self.operands.slice(row..row + 1).arrays)
    }
}

impl fmt::Debug for FailedCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.operands.arrays.iter().map(Array::data_type)).finish()
    }
}

/// Finds, by halving, the first of `rows` rows on which `evaluate` fails alone. Returns it with its error.
pub fn first_failure<T, E>(rows: usize, evaluate: impl Fn(Range<usize>) -> Result<T, E>) -> Option<(usize, E)> {
    let mut suspects = 0..rows;
    while suspects.len() > 1 {
        let middle = suspects.start + suspects.len() / 2;
        suspects =
            if evaluate(suspects.start..middle).is_err() { suspects.start..middle } else { middle..suspects.end };
    }
    Some((suspects.start, evaluate(suspects).err()?))
}
