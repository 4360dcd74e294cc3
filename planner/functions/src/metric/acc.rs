//! Running metrics, for a builder's `accumulate`.
//!
//! Each row gets the metric of its group's rows up to and including itself, ordered by the `along` column (NULLs last)
//! and then by the output's pk. NULL inputs are skipped unless noted.

use std::fmt;

use serde::{Serialize, de::DeserializeOwned};

use super::{
    aggregator::Fold,
    fold::{FoldResult, FoldValue, Row},
    function::{AccFunction, AggFunction},
    spec::AccSpec,
};

/// A running metric. The functions of [`acc`](self) make one, and so does parsing text such as `"ema(price, 0.2)"`.
#[derive(Debug, Clone)]
pub struct Acc {
    pub(super) spec: AccSpec,
    version: u32,
}

impl Acc {
    fn new(function: AccFunction, column: impl Into<String>) -> Self {
        Self { spec: AccSpec { function, column: Some(column.into()) }, version: 0 }
    }

    /// Sets the version, which starts at 0. Raise it after editing a [`scan`], so that its output is recomputed.
    #[must_use]
    pub fn version(self, version: u32) -> Self {
        Self { version, ..self }
    }
}

#[doc(hidden)]
impl From<Fold> for Acc {
    fn from(fold: Fold) -> Self {
        Self { spec: AccSpec { function: AccFunction::Fold(fold), column: None }, version: 0 }
    }
}

/// This text is part of a definition's fingerprint. Changing it would rebuild users' outputs.
impl fmt::Display for Acc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parameter = self.spec.function.parameter();
        super::text::write_call(f, self.spec.function.name(), self.spec.columns(), parameter.as_deref())?;
        super::text::write_version(f, self.version)
    }
}

/// The number of rows so far, as a `BIGINT`.
pub fn count() -> Acc {
    Acc { spec: AccSpec { function: AccFunction::Aggregate(AggFunction::Count), column: None }, version: 0 }
}

/// The sum so far, typed like [`agg::sum`](super::agg::sum). It is 0 before the first value.
pub fn sum(x: impl Into<String>) -> Acc {
    Acc::new(AccFunction::Sum, x)
}

/// The least value so far.
pub fn min(x: impl Into<String>) -> Acc {
    Acc::new(AccFunction::Aggregate(AggFunction::Min), x)
}

/// The greatest value so far.
pub fn max(x: impl Into<String>) -> Acc {
    Acc::new(AccFunction::Aggregate(AggFunction::Max), x)
}

/// The first value that is not NULL.
pub fn first(x: impl Into<String>) -> Acc {
    Acc::new(AccFunction::First, x)
}

/// The product so far, as a `DOUBLE` within one unit in the last place.
pub fn product(x: impl Into<String>) -> Acc {
    Acc::new(AccFunction::Aggregate(AggFunction::Product), x)
}

/// The exponential moving average, which gives each new value the weight `alpha`, with `0 < alpha <= 1`.
///
/// It starts at the first value, and a NULL repeats the last result.
pub fn ema(x: impl Into<String>, alpha: f64) -> Acc {
    Acc::new(AccFunction::Ema(alpha), x)
}

/// As [`ema`] with `alpha = 1 - exp(-lam * gap)`, for rows that are unevenly spaced. `lam` must be positive.
///
/// The gap is the distance in `along` from the previous row, in seconds for dates and times.
pub fn tema(x: impl Into<String>, lam: f64) -> Acc {
    Acc::new(AccFunction::Tema(lam), x)
}

/// The value in the previous row, NULL or not.
pub fn prev(x: impl Into<String>) -> Acc {
    lag(x, 1)
}

/// The value `n` rows earlier, NULL or not. `n` must be at least 1.
pub fn lag(x: impl Into<String>, n: usize) -> Acc {
    Acc::new(AccFunction::Lag(n), x)
}

/// The weighted sum of the last `kernel.len()` values; the kernel's first entry weighs the oldest.
///
/// It is NULL until the window is full, and NULL inputs count as 0.
pub fn convolution(x: impl Into<String>, kernel: impl IntoIterator<Item = f64>) -> Acc {
    Acc::new(AccFunction::Convolution(kernel.into_iter().collect()), x)
}

/// Folds each group's rows, starting from `init`, and gives each row the fold's output.
///
/// The state is stored between runs, so it must come back from serde unchanged. `fold` must depend on nothing but its
/// arguments; after editing it, `init` or the state's type, raise [`Acc::version`]. If it returns an error or panics,
/// the run fails.
pub fn scan<S, T>(init: S, fold: impl Fn(&mut S, Row<'_>) -> FoldResult<T> + Send + Sync + 'static) -> Acc
where
    S: Clone + Serialize + DeserializeOwned + Send + Sync + 'static,
    T: FoldValue,
{
    Fold::stored(init, fold).into()
}
