//! Exact arithmetic, in which only the final result is rounded.
//!
//! Every integer, unscaled decimal and finite float can be written as `mantissa * 2^exponent` with integers, and so can
//! their sums and products.

mod logarithm;
mod number;
mod real;
mod sum;
mod whole;

pub(super) use logarithm::LogProduct;
pub(super) use number::{Number, Numbers, floats, is_number, scale};
pub(super) use real::BigFloat;
pub(super) use sum::ExactSum;
