//! The functions of running metrics, which give a value for each row from that row and those before it.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::{common::plan_err, error::Result};

use super::{AggFunction, require};
use crate::metric::{
    aggregator::{
        Convolution, EarlierValue, Fold, Smoothing, Sum, is_axis,
        running::{Running, running},
    },
    exact::is_number,
};

/// A running function with its parameters. `Tema` takes the `along` column as a second argument, and `Fold` takes every
/// column.
#[derive(Debug, Clone, PartialEq)]
pub enum AccFunction {
    /// An aggregate of the rows so far.
    Aggregate(AggFunction),
    /// The sum so far. Unlike the aggregate `sum`, it is 0 and not NULL before the first value.
    Sum,
    /// The first value that is not NULL.
    First,
    /// The exponential moving average, with the weight of each new value.
    Ema(f64),
    /// The moving average of unevenly spaced rows, with its rate of decay.
    Tema(f64),
    /// The value this many rows earlier.
    Lag(usize),
    /// The sum of the latest values times these weights. The first weight is for the oldest value.
    Convolution(Vec<f64>),
    /// A fold that the user wrote.
    Fold(Fold),
}

impl AccFunction {
    /// Its name as a builder's metric.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Aggregate(function) => function.name(),
            Self::Sum => "sum",
            Self::First => "first",
            Self::Ema(_) => "ema",
            Self::Tema(_) => "tema",
            Self::Lag(_) => "lag",
            Self::Convolution(_) => "convolution",
            Self::Fold(fold) if fold.is_stored => "scan",
            Self::Fold(_) => "reduce",
        }
    }

    /// The parameter that is written after its column, such as the alpha of `ema`, as text.
    pub fn parameter(&self) -> Option<String> {
        match self {
            Self::Ema(number) | Self::Tema(number) => Some(number.to_string()),
            Self::Lag(n) => Some(n.to_string()),
            Self::Convolution(kernel) => {
                Some(format!("[{}]", kernel.iter().map(f64::to_string).collect::<Vec<_>>().join(", ")))
            }
            _ => None,
        }
    }

    /// The type of its result, or what is wrong with its parameters or arguments.
    pub fn data_type(&self, args: &[DataType]) -> Result<DataType> {
        let name = self.name();
        match self {
            Self::Ema(alpha) if !(*alpha > 0.0 && *alpha <= 1.0) => {
                plan_err!("`ema` needs an alpha above 0 and at most 1, not {alpha}")
            }
            Self::Tema(lam) if !(*lam > 0.0 && lam.is_finite()) => plan_err!("`tema` needs a lam above 0, not {lam}"),
            Self::Tema(_) if !is_axis(&args[1]) => {
                plan_err!("`tema` measures gaps, so its `along` column must hold numbers, dates or times")
            }
            Self::Lag(0) => plan_err!("`lag` needs an n of at least 1"),
            Self::Convolution(kernel) if kernel.is_empty() || !kernel.iter().all(|factor| factor.is_finite()) => {
                plan_err!("`convolution` needs a kernel of one or more finite numbers")
            }
            Self::Aggregate(function) => function.data_type(name, args),
            Self::Sum => AggFunction::Sum.data_type(name, args),
            Self::First | Self::Lag(_) => Ok(args[0].clone()),
            Self::Ema(_) | Self::Tema(_) | Self::Convolution(_) => {
                require(name, &args[..1], "numbers", is_number).map(|()| DataType::Float64)
            }
            Self::Fold(fold) => Ok(fold.data_type.clone()),
        }
    }

    /// Starts to compute the function, for arguments of these types. Only a fold needs `metric`, the name for its
    /// errors, and `columns`, the names of its arguments.
    pub fn start(&self, args: &[DataType], metric: &str, columns: &Arc<[String]>) -> Result<Box<dyn Running>> {
        Ok(match self {
            Self::Aggregate(function) => function.accumulators_for(args, false, false)?.into_running(),
            Self::Sum => running(Sum::new(args).starting_at_zero()),
            Self::First => running(EarlierValue::new(None, &args[0])?),
            Self::Ema(alpha) => running(Smoothing::Fixed(*alpha)),
            Self::Tema(lam) => running(Smoothing::decaying(*lam, &args[1])),
            Self::Lag(n) => running(EarlierValue::new(Some(*n), &args[0])?),
            Self::Convolution(kernel) => running(Convolution(kernel.clone())),
            Self::Fold(fold) => fold.start(metric, columns.clone()),
        })
    }
}
