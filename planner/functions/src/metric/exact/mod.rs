//! Arithmetic that loses nothing until one last rounding.
//!
//! Every integer, unscaled decimal and finite float is `mantissa * 2^exponent`, and so are their sums and products.

mod logarithm;
mod number;
mod real;
mod sum;
mod whole;

pub(super) use logarithm::LogProduct;
pub(super) use number::{Number, Numbers, floats, is_number, scale};
pub(super) use real::Real;
pub(super) use sum::ExactSum;
