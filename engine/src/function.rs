//! Scalar functions of the user's own.

use std::sync::Arc;

use arrow::{array::ArrayRef, datatypes::DataType};
use ripple_planner::UserFunction;

use crate::Result;

/// A scalar function of your own, which SQL and the builder's expressions can call. Register it with
/// [`CatchmentOptions::function`](crate::CatchmentOptions::function) or
/// [`Catchment::with_function`](crate::Catchment::with_function).
///
/// ```
/// use std::sync::Arc;
///
/// use ripple_engine::arrow::array::{AsArray, StringArray};
/// use ripple_engine::arrow::datatypes::DataType::Utf8;
/// use ripple_engine::{Catchment, Function, Wait};
///
/// let domain = Function::new("domain", [Utf8], Utf8, |args| {
///     let emails = args[0].as_string::<i32>().iter();
///     Ok(Arc::new(emails.map(|email| Some(email?.split_once('@')?.1)).collect::<StringArray>()))
/// })?;
/// # let folder = tempfile::tempdir().unwrap();
/// let catchment = Catchment::options().function(domain.version(1)).open(&folder).wait()?;
/// let rows = catchment.query("SELECT domain('orders@example.com')").wait()?.collect().wait()?;
/// assert_eq!(rows[0].column(0).as_string::<i32>().value(0), "example.com");
/// # Ok::<(), ripple_engine::Error>(())
/// ```
///
/// A row's result must depend only on that row's arguments, because the engine computes it again to take the row back.
/// A run that sees two results for the same arguments fails, and commits nothing.
#[derive(Debug, Clone)]
pub struct Function(pub(crate) UserFunction);

impl Function {
    /// The function `name`, which takes `args` and gives `returns`. It hides a built-in function of the same name.
    ///
    /// `code` receives one array of each type in `args`, all of one length and with their NULLs, and gives an array of that
    /// length. Several threads may call it at once. If it returns an error, the run or query fails, and
    /// [`Error::get_ref`](crate::Error::get_ref) gives that error back.
    ///
    /// # Errors
    /// [`Build`](crate::ErrorKind::Build) if SQL could not call `name`, if `args` is empty, or if a table could not hold one
    /// of the types.
    pub fn new(
        name: impl AsRef<str>,
        args: impl IntoIterator<Item = DataType>,
        returns: DataType,
        code: impl Fn(&[ArrayRef]) -> Result<ArrayRef, Box<dyn std::error::Error + Send + Sync>> + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self(UserFunction::new(name.as_ref(), args.into_iter().collect(), returns, Arc::new(code))?))
    }

    /// Sets its version, which is any number or text. Change it whenever the function's results change. The next run
    /// then recomputes the outputs that call the function, and no others.
    #[must_use]
    pub fn version(mut self, version: impl ToString) -> Self {
        self.0.version = version.to_string();
        self
    }
}
