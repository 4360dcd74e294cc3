//! A product that is kept as a fixed-point sum of logarithms.
//!
//! An exact product would grow with every factor. Here each factor's logarithm has an error below 2^-98, which is
//! always the same for that factor, and the logarithms are added as integers. So the order of the factors does not
//! matter, and removing one restores exactly the earlier state. A product of up to 2^40 factors is correct to one unit
//! in the last place.

use arrow::datatypes::i256;
use datafusion::error::Result;

use super::{Number, real::round};
use crate::metric::state::{put_int, take_int};

/// The mantissa of 1. Mantissas are fixed-point numbers with 126 bits after the point.
const ONE: u128 = 1 << 126;
/// Logarithms are fixed-point numbers with this many bits after the point.
const LOG_BITS: u32 = 120;

/// `LOGS[k]` is `ln(1 + 2^-k)`. Multiplying by such a factor is a shift and an add.
const LOGS: [i128; 96] = {
    let mut logs = [0; 96];
    let mut k = 0;
    while k < logs.len() {
        // ln(1 + x) = x - x²/2 + x³/3 - ..., and ln 2 = -ln(1 - 1/2) is the same series with every term added.
        let step = if k == 0 { 1 } else { k as u32 };
        let mut power = 1;
        while step * power <= 126 {
            let term = (ONE >> (step * power)) as i128 / power as i128;
            logs[k] += if k == 0 || power % 2 == 1 { term } else { -term };
            power += 1;
        }
        logs[k] >>= 126 - LOG_BITS;
        k += 1;
    }
    logs
};

/// The absolute value of a product of finite numbers other than zero. It is `2^twos * e^logs`.
#[derive(Debug, Clone, Default)]
pub struct LogProduct {
    twos: i128,
    logs: i256,
}

impl LogProduct {
    /// Multiplies by `|factor|^power`.
    pub fn multiply(&mut self, factor: Number, power: i64) {
        let magnitude = factor.mantissa.unsigned_abs();
        let top = magnitude.ilog2();
        let mantissa = if top == 127 { magnitude >> 1 } else { magnitude << (126 - top) };
        self.twos += i128::from(factor.exponent + top as i32) * i128::from(power);
        self.logs += i256::from_i128(ln(mantissa)) * i256::from(power);
    }

    /// The product, rounded to a float.
    pub fn to_float(&self) -> f64 {
        let ln_two = i256::from_i128(LOGS[0]);
        let whole = self.logs / ln_two;
        let mut twos = self.twos + whole.as_i128();
        let mut rest = (self.logs - whole * ln_two).as_i128();
        if rest < 0 {
            twos -= 1;
            rest += LOGS[0];
        }
        round(exp(rest), twos.clamp(-2000, 2000) as i64 - 126)
    }

    /// Appends the product as bytes.
    pub fn save(&self, out: &mut Vec<u8>) {
        let (low, high) = self.logs.to_parts();
        [self.twos, low as i128, high].into_iter().for_each(|part| put_int(out, part));
    }

    /// Reads a saved product, and multiplies by it.
    pub fn load(&mut self, bytes: &mut &[u8]) -> Result<()> {
        self.twos += take_int::<i128>(bytes)?;
        self.logs += i256::from_parts(take_int::<i128>(bytes)? as u128, take_int(bytes)?);
        Ok(())
    }
}

/// The logarithm of a mantissa in [1, 2). It multiplies the mantissa by factors of [`LOGS`] until it is almost 2, and
/// subtracts their logarithms from ln 2.
fn ln(mut mantissa: u128) -> i128 {
    let mut log = LOGS[0];
    for (k, step) in LOGS.iter().enumerate().take(35).skip(1) {
        let larger = mantissa + (mantissa >> k);
        (mantissa, log) = if larger <= 2 * ONE { (larger, log - step) } else { (mantissa, log) };
    }
    // What is left is 2(1 - e) with e below 2^-33, and ln(1 - e) = -e - e²/2 to within 2^-100.
    let e = ((2 * ONE - mantissa) >> (127 - LOG_BITS)) as i128;
    log - e - (((e >> 30) * (e >> 30)) >> (LOG_BITS - 60 + 1))
}

/// The mantissa whose logarithm is `log`, in [0, ln 2).
fn exp(mut log: i128) -> u128 {
    let mut mantissa = ONE;
    for (k, step) in LOGS.iter().enumerate().skip(1) {
        (mantissa, log) = if log >= *step { (mantissa + (mantissa >> k), log - step) } else { (mantissa, log) };
    }
    mantissa
}

#[cfg(test)]
mod tests {
    use num_bigint::BigInt;
    use proptest::prelude::*;

    use super::*;
    use crate::metric::exact::{BigFloat, whole::BigInteger};

    proptest! {
        #[test]
        fn a_product_is_within_one_unit_in_the_last_place(
            factors in prop::collection::vec((prop_oneof![0.3..3.0, (1..12).prop_map(f64::from)], 1..4u32), 0..60),
        ) {
            let mut product = LogProduct::default();
            let mut exact = BigFloat::integer(1);
            for (factor, power) in factors {
                let factor = Number::float(factor);
                product.multiply(factor, power.into());
                let mantissa = BigInteger::Big(BigInt::from(factor.mantissa).pow(power));
                exact = &exact * &BigFloat { mantissa, exponent: factor.exponent * power as i32 };
            }
            let apart = product.to_float().to_bits().abs_diff(exact.divided_by(&BigFloat::integer(1)).to_bits());
            // A product that a float can hold comes out exactly.
            prop_assert!(apart <= u64::from(exact.mantissa.bits() > 53));
        }
    }

    #[test]
    fn errors_do_not_add_up_over_many_factors() {
        let mut product = LogProduct::default();
        for (factor, power) in [(15, 1 << 38), (3, -(1 << 38)), (5, -(1 << 38)), (7, 1)] {
            product.multiply(Number::integer(factor), power);
        }
        assert_eq!(product.to_float(), 7.0);
    }
}
