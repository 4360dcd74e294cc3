//! The aggregate functions that keep a state for each group.

use arrow::datatypes::DataType;
use datafusion::{common::plan_err, error::Result};

use super::require;
use crate::metric::{
    aggregator::{
        BestOnly, BitRule, Bits, Count, Extreme, Multiset, Of, Product, Ranking, Statistic, Sum,
        grouped::{Accumulators, Grouped, grouped},
        moments,
    },
    exact::is_number,
};
use crate::types::is_whole;

/// An aggregate whose result does not depend on the order of its rows. It takes its arguments in SQL's order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "each is the SQL function of that name")]
pub enum AggFunction {
    Count,
    CountIf,
    RegrCount,
    Sum,
    WeightedSum,
    Product,
    Statistic(Statistic),
    Min,
    Max,
    ArgMin,
    ArgMax,
    ArgMinNull,
    ArgMaxNull,
    BoolAnd,
    BoolOr,
    BitAnd,
    BitOr,
    BitXor,
}

use AggFunction as F;
use Statistic as S;

/// Each function, its number of arguments, its name as a builder's metric if it is one, and its names in SQL.
const FUNCTIONS: &[(AggFunction, usize, &str, &[&str])] = &[
    (F::Count, 1, "count", &["count"]),
    (F::CountIf, 1, "", &["count_if", "countif"]),
    (F::RegrCount, 2, "", &["regr_count"]),
    (F::Sum, 1, "sum", &["sum", "fsum", "kahan_sum", "sumkahan"]),
    (F::WeightedSum, 2, "weighted_sum", &["weighted_sum"]),
    (F::Product, 1, "product", &["product"]),
    (F::Statistic(S::Mean), 1, "mean", &["avg", "mean", "favg"]),
    (F::Statistic(S::WeightedAverage), 2, "weighted_average", &["weighted_avg", "wavg"]),
    (F::Statistic(S::Variance(Of::Sample)), 1, "var", &["var_samp", "variance"]),
    (F::Statistic(S::Variance(Of::Population)), 1, "var", &["var_pop"]),
    (F::Statistic(S::Deviation(Of::Sample)), 1, "stddev", &["stddev_samp", "stddev"]),
    (F::Statistic(S::Deviation(Of::Population)), 1, "stddev", &["stddev_pop"]),
    (F::Statistic(S::Covariance(Of::Sample)), 2, "covariance", &["covar_samp"]),
    (F::Statistic(S::Covariance(Of::Population)), 2, "covariance", &["covar_pop"]),
    (F::Statistic(S::Correlation), 2, "pearson_correlation", &["corr"]),
    (F::Statistic(S::Slope), 2, "ols_slope", &["regr_slope"]),
    (F::Statistic(S::Intercept), 2, "ols_intercept", &["regr_intercept"]),
    (F::Statistic(S::RSquared), 2, "", &["regr_r2"]),
    (F::Statistic(S::MeanX), 2, "", &["regr_avgx"]),
    (F::Statistic(S::MeanY), 2, "", &["regr_avgy"]),
    (F::Statistic(S::Sxx), 2, "", &["regr_sxx"]),
    (F::Statistic(S::Sxy), 2, "", &["regr_sxy"]),
    (F::Statistic(S::Syy), 2, "", &["regr_syy"]),
    (F::Min, 1, "min", &["min"]),
    (F::Max, 1, "max", &["max"]),
    (F::ArgMin, 2, "argmin", &["arg_min", "argmin", "min_by"]),
    (F::ArgMax, 2, "argmax", &["arg_max", "argmax", "max_by"]),
    (F::ArgMinNull, 2, "", &["arg_min_null"]),
    (F::ArgMaxNull, 2, "", &["arg_max_null"]),
    (F::BoolAnd, 1, "bool_and", &["bool_and"]),
    (F::BoolOr, 1, "bool_or", &["bool_or"]),
    (F::BitAnd, 1, "bit_and", &["bit_and"]),
    (F::BitOr, 1, "bit_or", &["bit_or"]),
    (F::BitXor, 1, "", &["bit_xor"]),
];

impl AggFunction {
    /// This function's row of [`FUNCTIONS`].
    fn entry(self) -> &'static (Self, usize, &'static str, &'static [&'static str]) {
        FUNCTIONS.iter().find(|entry| entry.0 == self).expect("every function is listed")
    }

    /// The function that has this lowercase name in SQL.
    pub fn named(name: &str) -> Option<Self> {
        FUNCTIONS.iter().find(|(.., names)| names.contains(&name)).map(|(function, ..)| *function)
    }

    /// Every SQL name of every function.
    pub(crate) fn all_names() -> impl Iterator<Item = &'static str> {
        FUNCTIONS.iter().flat_map(|(.., names)| names.iter().copied())
    }

    /// Its name in SQL.
    pub fn name(self) -> &'static str {
        self.sql_names()[0]
    }

    /// Its name in SQL, followed by its aliases.
    pub(in crate::metric) fn sql_names(self) -> &'static [&'static str] {
        self.entry().3
    }

    /// Its name as a builder's metric. This is empty if only SQL has the function.
    pub fn metric_name(self) -> &'static str {
        self.entry().2
    }

    /// For a variance, deviation or covariance, whether it is that of a sample or of a population.
    pub(in crate::metric) fn of(self) -> Option<Of> {
        match self {
            Self::Statistic(S::Variance(of) | S::Deviation(of) | S::Covariance(of)) => Some(of),
            _ => None,
        }
    }

    /// For `min`, `max` and their `arg_` forms, the order whose first row gives the result.
    pub fn ranking(self) -> Option<Ranking> {
        let descending = matches!(self, Self::Max | Self::ArgMax | Self::ArgMaxNull);
        let keeps_null_results = matches!(self, Self::ArgMinNull | Self::ArgMaxNull);
        (descending || keeps_null_results || matches!(self, Self::Min | Self::ArgMin))
            .then_some(Ranking { descending, keeps_null_results })
    }

    /// The type of its result, or why it cannot take these arguments. `name` is what the user called it.
    pub fn data_type(self, name: &str, args: &[DataType]) -> Result<DataType> {
        let wanted = self.entry().1;
        if args.len() != wanted {
            return plan_err!("`{name}` takes {}", if wanted == 1 { "one argument" } else { "two arguments" });
        }
        let is_boolean = |arg: &DataType| *arg == DataType::Boolean;
        match self {
            Self::Count | Self::RegrCount => Ok(DataType::Int64),
            Self::CountIf => require(name, args, "a boolean", is_boolean).map(|()| Sum::new(args).data_type()),
            Self::Sum | Self::WeightedSum => {
                require(name, args, "numbers", |arg| is_number(arg) || is_boolean(arg))?;
                Ok(Sum::new(args).data_type())
            }
            Self::Product | Self::Statistic(_) => require(name, args, "numbers", is_number).map(|()| DataType::Float64),
            Self::Min | Self::Max | Self::ArgMin | Self::ArgMax | Self::ArgMinNull | Self::ArgMaxNull => {
                Ok(args[0].clone())
            }
            Self::BoolAnd | Self::BoolOr => require(name, args, "a boolean", is_boolean).map(|()| DataType::Boolean),
            Self::BitAnd | Self::BitOr | Self::BitXor => {
                require(name, args, "an integer", |arg| is_whole(arg) || matches!(arg, DataType::Decimal128(_, 0)))?;
                Ok(if args[0].is_null() { DataType::Int64 } else { args[0].clone() })
            }
        }
    }

    /// Accumulators to which rows can be added and from which they can be removed. For a function with a
    /// [`ranking`](Self::ranking), they hold every value in memory.
    pub fn accumulators(self, args: &[DataType]) -> Result<Box<dyn Accumulators>> {
        self.accumulators_for(args, false, true)
    }

    /// Accumulators for arguments of these types. With `distinct`, equal values count once. `retracts` says whether
    /// rows may be removed again; without it, `min` and `max` keep only their best value.
    pub(crate) fn accumulators_for(
        self,
        args: &[DataType],
        distinct: bool,
        retracts: bool,
    ) -> Result<Box<dyn Accumulators>> {
        let bits = |rule| grouped(Bits::new(rule, self.data_type(self.name(), args)?), args, distinct);
        match (self, self.ranking()) {
            (_, Some(ranking)) if retracts => Ok(Grouped::boxed(Extreme::<Multiset>::new(ranking, args)?)),
            (_, Some(ranking)) => Ok(Grouped::boxed(Extreme::<BestOnly>::new(ranking, args)?)),
            (Self::Count | Self::RegrCount, _) => grouped(Count, args, distinct),
            (Self::CountIf | Self::Sum | Self::WeightedSum, _) => grouped(Sum::new(args), args, distinct),
            (Self::Product, _) => grouped(Product::new(&args[0]), args, distinct),
            (Self::Statistic(statistic), _) => moments(statistic, args, distinct),
            (Self::BoolAnd | Self::BitAnd, _) => bits(BitRule::And),
            (Self::BoolOr | Self::BitOr, _) => bits(BitRule::Or),
            _ => bits(BitRule::Xor),
        }
    }
}
