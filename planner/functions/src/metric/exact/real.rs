//! Binary numbers of unlimited precision, and their correct rounding to floats. They are slow, so they are used once
//! for each result and never for each input row.

use std::ops::{Mul, Sub};

use num_bigint::BigInt;

use super::whole::BigInteger;

/// `mantissa * 2^exponent`, with a mantissa of any size.
#[derive(Debug, Clone)]
pub struct BigFloat {
    pub(super) mantissa: BigInteger,
    pub(super) exponent: i32,
}

impl BigFloat {
    pub fn integer(value: impl Into<i128>) -> Self {
        Self { mantissa: BigInteger::Small(value.into()), exponent: 0 }
    }

    #[inline]
    pub fn power_of_ten(power: u32) -> Self {
        let big = || Self { mantissa: BigInteger::Big(BigInt::from(10).pow(power)), exponent: 0 };
        10i128.checked_pow(power).map_or_else(big, Self::integer)
    }

    pub fn is_zero(&self) -> bool {
        self.mantissa.bits() == 0
    }

    pub fn is_negative(&self) -> bool {
        self.mantissa.is_negative()
    }

    /// The mantissa that this number has with `exponent`, which must not be greater than its own.
    pub(super) fn in_units_of(self, exponent: i32) -> BigInteger {
        self.mantissa << (self.exponent - exponent)
    }

    /// The float nearest to `self / divisor`. The divisor is not zero.
    pub fn divided_by(&self, divisor: &Self) -> f64 {
        let (bits, exponent, inexact) = self.leading_quotient(divisor);
        let magnitude = round(bits | u128::from(inexact), exponent);
        if !self.is_zero() && self.is_negative() != divisor.is_negative() { -magnitude } else { magnitude }
    }

    /// The float nearest to the square root of `|self / divisor|`. The divisor is not zero.
    pub fn sqrt_of_quotient(&self, divisor: &Self) -> f64 {
        let (bits, exponent, inexact) = self.leading_quotient(divisor);
        let root = square_root(bits);
        round(root | u128::from(inexact || root * root != bits), exponent / 2)
    }

    /// Divides by `divisor`, ignoring signs. Returns the first 120 to 122 bits of the quotient, their exponent, and
    /// whether any later bit is set. The exponent is even, so that a square root can halve it.
    fn leading_quotient(&self, divisor: &Self) -> (u128, i64, bool) {
        let numerator = &self.mantissa;
        let denominator = &divisor.mantissa;
        let exponent = i64::from(self.exponent - divisor.exponent);
        let mut shift = 120 + denominator.bits() as i64 - numerator.bits() as i64;
        shift += (exponent - shift) & 1;
        let (quotient, inexact) = numerator.quotient(shift, denominator);
        (quotient, exponent - shift, inexact)
    }
}

impl Mul<&BigFloat> for &BigFloat {
    type Output = BigFloat;

    #[inline]
    fn mul(self, other: &BigFloat) -> BigFloat {
        BigFloat { mantissa: &self.mantissa * &other.mantissa, exponent: self.exponent + other.exponent }
    }
}

impl Sub for BigFloat {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        let exponent = self.exponent.min(other.exponent);
        Self { mantissa: self.in_units_of(exponent) - other.in_units_of(exponent), exponent }
    }
}

/// The integer square root of a [leading quotient](BigFloat::leading_quotient). It is several times as fast as `isqrt`.
fn square_root(square: u128) -> u128 {
    // The estimate is right in 51 bits, and one step of Newton's method comes within one of the root.
    let estimate = (((square >> 60) as i64 as f64).sqrt() * (1u64 << 30) as f64) as i64;
    let excess = (square as i128 - i128::from(estimate) * i128::from(estimate)) >> 32;
    let step = excess as i64 as f64 * (1u64 << 31) as f64 / estimate as f64;
    let mut root = u128::from((estimate + step as i64) as u64) + 1;
    while root * root > square {
        root -= 1;
    }
    root
}

/// The float nearest to `mantissa * 2^exponent`. A tie goes to the even float.
///
/// A caller that has dropped lower bits that were not all zero must set the lowest bit of the mantissa. The result is
/// then the same as with those bits, provided that the mantissa has at least 55 bits.
pub(super) fn round(mantissa: u128, exponent: i64) -> f64 {
    let Some(top) = mantissa.checked_ilog2().map(|bit| exponent + i64::from(bit)) else { return 0.0 };
    if top > 1023 {
        return f64::INFINITY;
    }
    let last_place = (top - 52).max(-1074);
    let kept = match last_place - exponent {
        dropped @ ..=0 => mantissa << -dropped,
        dropped @ 1..=128 => {
            let halves = mantissa >> (dropped - 1);
            let above_half = i64::from(mantissa.trailing_zeros()) < dropped - 1;
            (halves >> 1) + u128::from(halves & 1 == 1 && (above_half || halves & 2 == 2))
        }
        _ => 0,
    };
    // The leading bit carries into the exponent field, which also handles subnormals and rounding up to infinity.
    f64::from_bits((((last_place + 1074) as u64) << 52) + kept as u64)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::metric::exact::Number;

    fn real(value: f64) -> BigFloat {
        let number = Number::float(value);
        BigFloat { mantissa: BigInteger::Small(number.mantissa), exponent: number.exponent }
    }

    fn finite() -> impl Strategy<Value = f64> {
        use proptest::num::f64::{NEGATIVE, NORMAL, POSITIVE, SUBNORMAL};
        prop_oneof![POSITIVE | NEGATIVE | NORMAL | SUBNORMAL, (1..100).prop_map(f64::from), 0.5..2.0]
    }

    proptest! {
        #[test]
        fn square_roots_are_exact_beside_squares_and_between_them(root in 1u128 << 59..1 << 61, share in 0..=64u128) {
            for square in [0, root * root - 1, root * root, root * root + 1, root * root + 2 * root * share / 64] {
                prop_assert_eq!(square_root(square), square.isqrt());
            }
        }

        /// IEEE 754 requires each of these operations to be rounded correctly, so the processor's result is the
        /// reference.
        #[test]
        fn one_operation_rounds_as_the_hardware_does(a in finite(), b in finite()) {
            let one = BigFloat::integer(1);
            prop_assert_eq!(real(a).divided_by(&real(b)).to_bits(), (a / b).to_bits());
            prop_assert_eq!((&real(a) * &real(b)).divided_by(&one).to_bits(), (a * b).to_bits());
            prop_assert_eq!((real(a) - real(b)).divided_by(&one).to_bits(), (a - b).to_bits());
            prop_assert_eq!(real(a).sqrt_of_quotient(&one).to_bits(), a.abs().sqrt().to_bits());
        }
    }

    #[test]
    fn ties_go_to_even_at_both_ends_of_the_range() {
        assert_eq!(round((1 << 53) + 1, 0), 9007199254740992.0);
        assert_eq!(round((1 << 53) + 3, 0), 9007199254740996.0);
        assert_eq!(round(1, -1075), 0.0);
        assert_eq!(round(3, -1076), 5e-324);
        assert_eq!(round((1 << 55) - 3, 969), f64::MAX);
        assert_eq!(round((1 << 54) - 1, 970), f64::INFINITY);
    }
}
