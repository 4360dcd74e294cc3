//! What an [`Agg`] or an [`Acc`] holds. The planner reads a metric through these types, which users do not see.

use super::{
    Acc, Agg,
    aggregator::Fold,
    function::{AccFunction, AggFunction},
};

/// The contents of an [`Agg`].
#[derive(Debug, Clone)]
pub enum AggSpec {
    /// One of our functions, and the names of the columns that it reads.
    BuiltIn(AggFunction, Vec<String>),
    /// A fold that the user wrote, which reads whole rows.
    Reduce(Fold),
}

impl AggSpec {
    /// The contents of `metric`.
    pub fn of(metric: &Agg) -> &Self {
        &metric.spec
    }

    /// The columns that the metric names.
    pub fn columns(&self) -> &[String] {
        match self {
            Self::BuiltIn(_, columns) => columns,
            Self::Reduce(_) => &[],
        }
    }
}

/// The contents of an [`Acc`].
#[derive(Debug, Clone)]
pub struct AccSpec {
    /// The running function, with its parameters.
    pub function: AccFunction,
    pub(super) column: Option<String>,
}

impl AccSpec {
    /// The contents of `metric`.
    pub fn of(metric: &Acc) -> &Self {
        &metric.spec
    }

    /// The columns that the metric names: one, or none for `count` and `scan`.
    pub fn columns(&self) -> &[String] {
        self.column.as_slice()
    }
}
