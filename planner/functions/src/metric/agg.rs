//! Metrics over a group, for a builder's `aggregate`.
//!
//! NULL inputs are skipped, and a metric of two columns uses only the rows that have both. If no row is left, the
//! result is NULL. Sums and statistics are computed exactly and rounded once, so no result depends on the order in
//! which rows arrived.

use std::fmt;

pub use super::aggregator::Of;
use super::{
    aggregator::{Fold, Statistic},
    fold::{FoldResult, FoldValue, Row},
    function::AggFunction,
    spec::AggSpec,
};

/// A metric over a group. The functions of [`agg`](self) make one, and so does parsing text such as
/// `"stddev(revenue, 'pop')"`.
#[derive(Debug, Clone)]
pub struct Agg {
    pub(super) spec: AggSpec,
    version: u32,
}

impl Agg {
    pub(super) fn new(function: AggFunction, columns: impl Into<Vec<String>>) -> Self {
        Self { spec: AggSpec::BuiltIn(function, columns.into()), version: 0 }
    }

    /// Sets the version, which starts at 0. Raise it after editing a [`reduce`], so that its output is recomputed.
    #[must_use]
    pub fn version(self, version: u32) -> Self {
        Self { version, ..self }
    }
}

#[doc(hidden)]
impl From<Fold> for Agg {
    fn from(fold: Fold) -> Self {
        Self { spec: AggSpec::Reduce(fold), version: 0 }
    }
}

/// This text is part of a definition's fingerprint. Changing it would rebuild users' outputs.
impl fmt::Display for Agg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.spec {
            AggSpec::BuiltIn(function, columns) => {
                let how = function.of().map(|of| if of == Of::Sample { "'sample'" } else { "'pop'" });
                super::text::write_call(f, function.metric_name(), columns, how)?;
            }
            AggSpec::Reduce(_) => f.write_str("reduce()")?,
        }
        super::text::write_version(f, self.version)
    }
}

/// The number of rows, as a `BIGINT`.
pub fn count() -> Agg {
    Agg::new(AggFunction::Count, [])
}

/// The sum: `DECIMAL(38,s)` for integers and decimals, where overflow is an error, and `DOUBLE` for floats.
pub fn sum(x: impl Into<String>) -> Agg {
    Agg::new(AggFunction::Sum, [x.into()])
}

/// The arithmetic mean.
pub fn mean(x: impl Into<String>) -> Agg {
    Agg::new(AggFunction::Statistic(Statistic::Mean), [x.into()])
}

/// The product, as a `DOUBLE` within one unit in the last place.
pub fn product(x: impl Into<String>) -> Agg {
    Agg::new(AggFunction::Product, [x.into()])
}

/// The least value.
pub fn min(x: impl Into<String>) -> Agg {
    Agg::new(AggFunction::Min, [x.into()])
}

/// The greatest value. NaN is greater than every number.
pub fn max(x: impl Into<String>) -> Agg {
    Agg::new(AggFunction::Max, [x.into()])
}

/// `arg` in the row with the least `by`. Ties go to the smallest `arg`.
pub fn argmin(arg: impl Into<String>, by: impl Into<String>) -> Agg {
    Agg::new(AggFunction::ArgMin, [arg.into(), by.into()])
}

/// `arg` in the row with the greatest `by`. Ties go to the smallest `arg`.
pub fn argmax(arg: impl Into<String>, by: impl Into<String>) -> Agg {
    Agg::new(AggFunction::ArgMax, [arg.into(), by.into()])
}

/// The variance.
pub fn var(x: impl Into<String>, how: Of) -> Agg {
    Agg::new(AggFunction::Statistic(Statistic::Variance(how)), [x.into()])
}

/// The standard deviation.
pub fn stddev(x: impl Into<String>, how: Of) -> Agg {
    Agg::new(AggFunction::Statistic(Statistic::Deviation(how)), [x.into()])
}

/// The covariance.
pub fn covariance(x: impl Into<String>, y: impl Into<String>, how: Of) -> Agg {
    Agg::new(AggFunction::Statistic(Statistic::Covariance(how)), [x.into(), y.into()])
}

/// Pearson's correlation coefficient. It is NULL if all values of either column are equal.
pub fn pearson_correlation(x: impl Into<String>, y: impl Into<String>) -> Agg {
    Agg::new(AggFunction::Statistic(Statistic::Correlation), [x.into(), y.into()])
}

/// The slope of the least-squares fit of `y` on `x`. It is NULL if all values of `x` are equal.
pub fn ols_slope(x: impl Into<String>, y: impl Into<String>) -> Agg {
    Agg::new(AggFunction::Statistic(Statistic::Slope), [x.into(), y.into()])
}

/// The intercept of the least-squares fit of `y` on `x`. It is NULL if all values of `x` are equal.
pub fn ols_intercept(x: impl Into<String>, y: impl Into<String>) -> Agg {
    Agg::new(AggFunction::Statistic(Statistic::Intercept), [x.into(), y.into()])
}

/// The sum of the weights: the same metric as [`sum`].
pub fn weight_total(w: impl Into<String>) -> Agg {
    sum(w)
}

/// The sum of `x * w`, typed like a [`sum`] of that product.
pub fn weighted_sum(x: impl Into<String>, w: impl Into<String>) -> Agg {
    Agg::new(AggFunction::WeightedSum, [x.into(), w.into()])
}

/// The mean of `x` weighted by `w`; NULL when the weights sum to 0.
pub fn weighted_average(x: impl Into<String>, w: impl Into<String>) -> Agg {
    Agg::new(AggFunction::Statistic(Statistic::WeightedAverage), [x.into(), w.into()])
}

/// Whether every value is true.
pub fn bool_and(x: impl Into<String>) -> Agg {
    Agg::new(AggFunction::BoolAnd, [x.into()])
}

/// Whether any value is true.
pub fn bool_or(x: impl Into<String>) -> Agg {
    Agg::new(AggFunction::BoolOr, [x.into()])
}

/// The bits that are set in every value.
pub fn bit_and(x: impl Into<String>) -> Agg {
    Agg::new(AggFunction::BitAnd, [x.into()])
}

/// The bits that are set in any value.
pub fn bit_or(x: impl Into<String>) -> Agg {
    Agg::new(AggFunction::BitOr, [x.into()])
}

/// Folds each group's rows in `along` order, starting from `init`. The last output is the result.
///
/// It must be the only metric of its `aggregate`, and a group that changes is folded again from its first row. `fold`
/// must depend on nothing but its arguments; after editing it or `init`, raise [`Agg::version`]. If it returns an error
/// or panics, the run fails.
pub fn reduce<S, T>(init: S, fold: impl Fn(&mut S, Row<'_>) -> FoldResult<T> + Send + Sync + 'static) -> Agg
where
    S: Clone + Send + Sync + 'static,
    T: FoldValue,
{
    Fold::transient(init, fold).into()
}
