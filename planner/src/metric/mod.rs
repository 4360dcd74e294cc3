//! The metrics of `aggregate` and `accumulate`.

/// A metric over a group.
#[derive(Debug, Clone)]
pub struct Agg {}

/// A running metric.
#[derive(Debug, Clone)]
pub struct Acc {}
