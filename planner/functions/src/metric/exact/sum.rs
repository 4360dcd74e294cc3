//! An exact sum. Subtracting a term restores exactly the sum from before it was added.

use datafusion::error::Result;
use num_bigint::BigInt;

use super::{
    BigFloat, Number, Numbers,
    real::round,
    whole::{BigInteger, shifted},
};
use crate::metric::state::{put_bytes, put_int, take_bytes, take_int};

/// The exact sum of weighted numbers, or of their products.
///
/// Its value is `narrow * 2^exponent` plus the value of `wide`. A term goes to `wide` only if it does not fit in 128
/// bits together with the others, so most sums never allocate that part.
#[derive(Debug, Clone, Default)]
pub struct ExactSum {
    narrow: i128,
    exponent: i32,
    wide: Option<Box<Wide>>,
}

/// The part of a sum that does not fit in 128 bits. Adding a term to it takes constant time, since nothing is carried.
#[derive(Debug, Clone, Default)]
struct Wide {
    /// `digits[i]` counts units of `2^(64 * (first + i))`. A digit has room for 2^63 additions before it overflows.
    digits: Vec<i128>,
    first: i32,
    /// How many terms are minus infinity, NaN and infinity.
    not_finite: [i64; 3],
}

impl ExactSum {
    /// Adds `value * weight`.
    #[inline]
    pub fn add(&mut self, value: Number, weight: i64) {
        self.add_product(value, Number::ONE, weight);
    }

    /// Adds `a * b * weight`.
    #[inline]
    pub fn add_product(&mut self, a: Number, b: Number, weight: i64) {
        let times = |a: i128, b: i128| Some(i128::from(i64::try_from(a).ok()?) * i128::from(i64::try_from(b).ok()?));
        match times(a.mantissa, weight.into()).and_then(|weighted| times(weighted, b.mantissa)) {
            Some(term) if a.is_finite() && b.is_finite() => self.add_term(term, a.exponent + b.exponent),
            _ => self.add_large_product(a, b, weight),
        }
    }

    /// Adds `value * factor * weight` for the rows from `first` on, which have these `weights`.
    pub fn add_all(&mut self, values: &Numbers, factors: Option<&Numbers>, first: usize, weights: &[i64]) {
        let rows = || (first..).zip(weights.iter().copied());
        // Integers usually add up within 128 bits, which needs no exponent.
        let total = rows().try_fold(0i128, |total, (row, weight)| {
            let factor = factors.map_or(Some(weight), |factors| factors.small(row)?.checked_mul(weight))?;
            total.checked_add(i128::from(values.small(row)?) * i128::from(factor))
        });
        if let Some(total) = total {
            return self.add_term(total, 0);
        }
        for (row, weight) in rows().filter(|(_, weight)| *weight != 0) {
            self.add_product(values.get(row), factors.map_or(Number::ONE, |factors| factors.get(row)), weight);
        }
    }

    /// The slow path of [`Self::add_product`], for a factor that is not finite or a product that may not fit in 128
    /// bits.
    fn add_large_product(&mut self, a: Number, b: Number, weight: i64) {
        let sign = a.mantissa.signum() * b.mantissa.signum();
        if !(a.is_finite() && b.is_finite()) {
            self.wide.get_or_insert_default().not_finite[(sign + 1) as usize] += weight;
            return;
        }
        for (a_part, a_shift) in pieces(a.mantissa) {
            for (b_part, b_shift) in pieces(b.mantissa) {
                for (weight_part, weight_shift) in pieces(weight.into()) {
                    let exponent = a.exponent + b.exponent + a_shift + b_shift + weight_shift;
                    self.add_term(a_part * b_part * weight_part, exponent);
                }
            }
        }
    }

    /// Adds `term * 2^exponent`.
    #[inline]
    fn add_term(&mut self, term: i128, exponent: i32) {
        match self.narrow.checked_add(term) {
            Some(sum) if exponent == self.exponent => self.narrow = sum,
            _ if term == 0 => {}
            _ if self.narrow == 0 => (self.narrow, self.exponent) = (term, exponent),
            _ => self.add_unaligned(term, exponent),
        }
    }

    /// The slow path of [`Self::add_term`], for a term with another exponent or one that overflows `narrow`.
    fn add_unaligned(&mut self, term: i128, exponent: i32) {
        let low = exponent.min(self.exponent);
        let aligned = shifted(self.narrow, self.exponent - low).zip(shifted(term, exponent - low));
        match aligned.and_then(|(held, term)| held.checked_add(term)) {
            Some(sum) => (self.narrow, self.exponent) = (sum, low),
            None => self.wide.get_or_insert_default().add(term, exponent),
        }
    }

    /// The sum, if it is an infinity or NaN because one of its terms is.
    pub fn not_finite(&self) -> Option<f64> {
        match self.wide.as_ref()?.not_finite {
            [0, 0, 0] => None,
            [_, 0, 0] => Some(f64::NEG_INFINITY),
            [0, 0, _] => Some(f64::INFINITY),
            _ => Some(f64::NAN),
        }
    }

    /// The sum of the finite terms.
    #[inline]
    pub fn to_big_float(&self) -> BigFloat {
        let narrow = BigFloat { mantissa: BigInteger::Small(self.narrow), exponent: self.exponent };
        let Some(wide) = &self.wide else { return narrow };
        let negated = wide.digits.iter().rev().fold(BigInt::ZERO, |high, digit| (high << 64) - digit);
        narrow - BigFloat { mantissa: BigInteger::Big(negated), exponent: 64 * wide.first }
    }

    /// The float nearest to the sum divided by `10^scale`.
    pub fn to_float(&self, scale: u32) -> f64 {
        if self.wide.is_some() || scale > 0 {
            return self.not_finite().unwrap_or_else(|| self.to_big_float().divided_by(&BigFloat::power_of_ten(scale)));
        }
        let magnitude = round(self.narrow.unsigned_abs(), self.exponent.into());
        if self.narrow < 0 { -magnitude } else { magnitude }
    }

    /// The sum, if it fits in 128 bits. All terms must have been integers.
    pub fn to_integer(&self) -> Option<i128> {
        if self.wide.is_none() {
            return shifted(self.narrow, self.exponent);
        }
        self.to_big_float().in_units_of(0).to_i128()
    }

    /// The sum, if it is held as one integer. Most sums of integers are.
    #[inline]
    pub fn narrow_integer(&self) -> Option<i128> {
        (self.wide.is_none() && self.exponent == 0).then_some(self.narrow)
    }

    /// The bytes that it has allocated.
    pub fn heap_size(&self) -> usize {
        self.wide.as_ref().map_or(0, |wide| size_of::<Wide>() + size_of_val(wide.digits.as_slice()))
    }

    /// Appends the sum as an odd mantissa, in two's complement, and an exponent. Each value has only one such form, so
    /// the bytes do not depend on the order of the terms.
    pub fn save(&self, out: &mut Vec<u8>) {
        let exponent = if self.wide.is_some() {
            let BigFloat { mantissa, exponent } = self.to_big_float();
            let mantissa = mantissa.big().into_owned();
            let zeros = mantissa.trailing_zeros();
            put_bytes(out, &zeros.map_or_else(Vec::new, |zeros| (mantissa >> zeros).to_signed_bytes_le()));
            zeros.map_or(0, |zeros| exponent + zeros as i32)
        } else if self.narrow == 0 {
            put_bytes(out, &[]);
            0
        } else {
            let odd = self.narrow >> self.narrow.trailing_zeros();
            let bits = 129 - (odd ^ (odd >> 127)).leading_zeros() as usize;
            put_int(out, bits.div_ceil(8) as u8);
            // Copying a fixed size and then truncating is faster than copying a varying size.
            out.extend_from_slice(&odd.to_le_bytes());
            out.truncate(out.len() - size_of::<i128>() + bits.div_ceil(8));
            self.exponent + self.narrow.trailing_zeros() as i32
        };
        let counts = self.wide.as_ref().map(|wide| wide.not_finite).filter(|counts| *counts != [0; 3]);
        put_int(out, exponent << 1 | i32::from(counts.is_some()));
        counts.into_iter().flatten().for_each(|count| put_int(out, count));
    }

    /// Reads a saved sum, and adds it to this one.
    pub fn load(&mut self, bytes: &mut &[u8]) -> Result<()> {
        const CHUNK: usize = 15;
        let mantissa = take_bytes(bytes)?;
        let header: i32 = take_int(bytes)?;
        match small_integer(mantissa) {
            // Whole numbers get the exponent 0, so that adding them needs no alignment.
            Some(small) if (0..32).contains(&(header >> 1)) => self.add_term(small << (header >> 1), 0),
            _ => {
                for (i, chunk) in mantissa.chunks(CHUNK).enumerate() {
                    let negative = (i + 1) * CHUNK >= mantissa.len() && chunk[chunk.len() - 1] >= 0x80;
                    let term =
                        chunk.iter().rev().fold(-i128::from(negative), |high, byte| high << 8 | i128::from(*byte));
                    self.add_term(term, (header >> 1) + (8 * CHUNK * i) as i32);
                }
            }
        }
        if header & 1 == 1 {
            for count in &mut self.wide.get_or_insert_default().not_finite {
                *count += take_int::<i64>(bytes)?;
            }
        }
        Ok(())
    }
}

impl Wide {
    /// Adds `term * 2^exponent`, spread over three digits.
    fn add(&mut self, term: i128, exponent: i32) {
        let digit = exponent.div_euclid(64);
        let shift = exponent.rem_euclid(64);
        if self.digits.is_empty() {
            self.first = digit;
        } else if digit < self.first {
            self.digits.splice(..0, std::iter::repeat_n(0, (self.first - digit) as usize));
            self.first = digit;
        }
        let at = (digit - self.first) as usize;
        if self.digits.len() < at + 3 {
            self.digits.resize(at + 3, 0);
        }
        let high = term >> (64 - shift);
        self.digits[at] += i128::from((term << shift) as u64);
        self.digits[at + 1] += i128::from(high as u64);
        self.digits[at + 2] += high >> 64;
    }
}

/// The little-endian integer in `bytes`, if they are one to twelve. It reads overlapping pieces of a fixed size, since a
/// loop over a varying length is slow.
#[inline(always)]
fn small_integer(bytes: &[u8]) -> Option<i128> {
    let len = Some(bytes.len()).filter(|len| (1..=12).contains(len))?;
    let last = len - 1;
    Some(match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(low), Some(high)) => {
            let at = (len - 4) / 2;
            let middle = u32::from_le_bytes(*bytes[at..].first_chunk()?);
            let below = u64::from(u32::from_le_bytes(*low)) | u64::from(middle) << (8 * at);
            i128::from(i32::from_le_bytes(*high)) << (8 * (len - 4)) | i128::from(below)
        }
        _ => (i32::from(bytes[last] as i8) << (8 * last)
            | i32::from(bytes[last / 2]) << (last / 2 * 8)
            | i32::from(bytes[0]))
        .into(),
    })
}

/// Splits `value` into signed pieces of 42 bits, each with its shift. A product of three such pieces fits in 128 bits.
fn pieces(value: i128) -> impl Iterator<Item = (i128, i32)> {
    const BITS: usize = 42;
    let magnitude = value.unsigned_abs();
    (0..128 - magnitude.leading_zeros() as i32)
        .step_by(BITS)
        .map(move |shift| (value.signum() * ((magnitude >> shift) & ((1 << BITS) - 1)) as i128, shift))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn number() -> impl Strategy<Value = Number> {
        prop_oneof![
            any::<f64>().prop_map(Number::float),
            (-9.0..9.0).prop_map(Number::float),
            any::<i128>().prop_map(Number::integer),
            (-300..300i128).prop_map(Number::integer),
        ]
    }

    fn saved(sum: &ExactSum) -> Vec<u8> {
        let mut bytes = Vec::new();
        sum.save(&mut bytes);
        bytes
    }

    fn column() -> impl Strategy<Value = Numbers> {
        use prop::collection::vec;
        prop_oneof![
            vec(prop_oneof![-9..9i64, any::<i64>()], 8).prop_map(|values| Numbers::Integers(values.into())),
            vec(prop_oneof![9 => -9..9i128, 1 => any::<i128>()], 8).prop_map(|values| Numbers::Decimals(values.into())),
            vec(any::<f64>(), 8).prop_map(|values| Numbers::Floats(values.into())),
        ]
    }

    #[test]
    fn a_mantissa_of_each_length_is_read_with_its_sign() {
        for (len, top) in (0..=16).flat_map(|len| [0x7F, 0x80].map(|top| (len, top))) {
            let bytes = Vec::from_iter((1..=len).map(|at| if at == len { top } else { 0xE0 + at }));
            let wanted = (1..=12).contains(&len).then(|| BigInt::from_signed_bytes_le(&bytes));
            assert_eq!(small_integer(&bytes).map(BigInt::from), wanted, "{bytes:?}");
        }
    }

    proptest! {
        #[test]
        fn a_batch_adds_up_as_its_rows_do(
            values in column(),
            factors in prop::option::of(column()),
            weights in prop::collection::vec(prop_oneof![9 => -2..3i64, 1 => Just(1 << 58)], 0..7),
        ) {
            let (mut together, mut singly) = (ExactSum::default(), ExactSum::default());
            together.add_all(&values, factors.as_ref(), 1, &weights);
            for (row, weight) in (1..).zip(weights) {
                singly.add_product(values.get(row), factors.as_ref().map_or(Number::ONE, |f| f.get(row)), weight);
            }
            prop_assert_eq!(saved(&together), saved(&singly));
        }

        #[test]
        fn sums_are_exact_and_keep_no_history(
            terms in prop::collection::vec((number(), number(), prop_oneof![-2..3i64, any::<i64>()]), 0..8),
            removed_again in prop_oneof![number(), Just(Number::float(f64::NAN))],
        ) {
            let mut direct = ExactSum::default();
            let mut indirect = ExactSum::default();
            let mut model = BigInt::ZERO;
            for &(a, b, weight) in &terms {
                direct.add_product(a, b, weight);
                model += (BigInt::from(a.mantissa) * b.mantissa * weight) << (a.exponent + b.exponent + 3000);
            }
            let model = BigFloat { mantissa: BigInteger::Big(model), exponent: -3000 };
            prop_assert!((direct.to_big_float() - model).is_zero());

            indirect.add(removed_again, 1);
            for &(a, b, weight) in terms.iter().rev() {
                let mut one = ExactSum::default();
                one.add_product(b, a, weight);
                indirect.load(&mut saved(&one).as_slice()).unwrap();
            }
            indirect.add(removed_again, -1);
            prop_assert_eq!(saved(&indirect), saved(&direct));
            prop_assert_eq!(indirect.to_float(0).to_bits(), direct.to_float(0).to_bits());
        }
    }
}
