//! Integers of any size. Nearly all that occur fit in 128 bits, and those need no allocation.

use std::{
    borrow::Cow,
    ops::{Mul, Shl, Sub},
};

use num_bigint::{BigInt, Sign};
use num_traits::{Euclid, ToPrimitive, Zero};

/// An integer of any size.
#[derive(Debug, Clone)]
pub(super) enum BigInteger {
    Small(i128),
    /// The result of an operation that overflowed. A later result stays in this form even if it is small again.
    Big(BigInt),
}

impl BigInteger {
    /// The same value as a [`BigInt`].
    pub fn big(&self) -> Cow<'_, BigInt> {
        match self {
            Self::Small(small) => Cow::Owned((*small).into()),
            Self::Big(big) => Cow::Borrowed(big),
        }
    }

    pub fn to_i128(&self) -> Option<i128> {
        match self {
            Self::Small(small) => Some(*small),
            Self::Big(big) => big.to_i128(),
        }
    }

    pub fn is_negative(&self) -> bool {
        match self {
            Self::Small(small) => *small < 0,
            Self::Big(big) => big.sign() == Sign::Minus,
        }
    }

    /// The number of bits in its absolute value.
    pub fn bits(&self) -> u64 {
        match self {
            Self::Small(small) => (128 - small.unsigned_abs().leading_zeros()).into(),
            Self::Big(big) => big.bits(),
        }
    }

    /// `|self| * 2^shift / |divisor|`, and whether the division leaves a remainder. The quotient must fit in 128 bits,
    /// and the divisor must not be zero.
    pub fn quotient(&self, shift: i64, divisor: &Self) -> (u128, bool) {
        if let (Self::Small(numerator), Self::Small(denominator), Ok(mut left)) = (self, divisor, u32::try_from(shift))
            && divisor.bits() <= 96
        {
            // This is long division. Each step takes as many bits as the remainder can be shifted by without overflow.
            let numerator = numerator.unsigned_abs();
            let denominator = denominator.unsigned_abs();
            let first_step = left.min(numerator.leading_zeros()).min(127);
            let mut quotient = (numerator << first_step) / denominator;
            let mut remainder = (numerator << first_step) - quotient * denominator;
            left -= first_step;
            while left > 0 {
                let step = left.min(denominator.leading_zeros());
                let digits = (remainder << step) / denominator;
                quotient = quotient << step | digits;
                remainder = (remainder << step) - digits * denominator;
                left -= step;
            }
            return (quotient, remainder != 0);
        }
        let numerator = self.big();
        let denominator = divisor.big();
        let numerator = numerator.magnitude();
        let denominator = denominator.magnitude();
        let (quotient, remainder) = if shift >= 0 {
            (numerator << shift).div_rem_euclid(denominator)
        } else {
            numerator.div_rem_euclid(&(denominator << -shift))
        };
        (quotient.to_u128().expect("the caller chose a shift for which it fits"), !remainder.is_zero())
    }

    /// Applies the operation `small` if both values are small and it does not overflow, and otherwise `big`.
    #[inline(always)]
    fn combine(
        &self,
        other: &Self,
        small: fn(i128, i128) -> Option<i128>,
        big: fn(&BigInt, &BigInt) -> BigInt,
    ) -> Self {
        match (self, other) {
            (Self::Small(a), Self::Small(b)) => small(*a, *b),
            _ => None,
        }
        .map_or_else(|| Self::Big(big(&self.big(), &other.big())), Self::Small)
    }
}

impl Mul for &BigInteger {
    type Output = BigInteger;

    #[inline]
    fn mul(self, other: Self) -> BigInteger {
        self.combine(other, i128::checked_mul, |a, b| a * b)
    }
}

impl Sub for BigInteger {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        self.combine(&other, i128::checked_sub, |a, b| a - b)
    }
}

impl Shl<i32> for BigInteger {
    type Output = Self;

    #[inline]
    fn shl(self, shift: i32) -> Self {
        match self {
            Self::Small(small) => {
                shifted(small, shift).map_or_else(|| Self::Big(BigInt::from(small) << shift), Self::Small)
            }
            Self::Big(big) => Self::Big(big << shift),
        }
    }
}

/// `value * 2^shift`, if it fits.
pub(super) fn shifted(value: i128, shift: i32) -> Option<i128> {
    let result = value.checked_shl(shift.try_into().ok()?)?;
    (result >> shift == value).then_some(result)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn of_any_length() -> impl Strategy<Value = i128> {
        (any::<i128>(), 0..128).prop_map(|(bits, dropped)| bits >> dropped)
    }

    proptest! {
        #[test]
        fn small_ones_act_as_big_ones(a in of_any_length(), b in of_any_length(), shift in 0..140) {
            let results = |whole: fn(i128) -> BigInteger| {
                let (a, b) = (whole(a), whole(b));
                let quotient = (b.bits() > 0).then(|| a.quotient(121 + b.bits() as i64 - a.bits() as i64, &b));
                (quotient, a.bits(), [&a * &b, a.clone() << shift, a - b].map(|result| result.big().into_owned()))
            };
            prop_assert_eq!(results(BigInteger::Small), results(|value| BigInteger::Big(value.into())));
        }
    }
}
