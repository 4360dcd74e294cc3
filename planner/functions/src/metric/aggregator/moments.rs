//! Means, variances and linear fits, computed from exact sums of values, squares and products.
//!
//! With floats, the formula `n Σx² - (Σx)²` loses most of its digits in the subtraction. With exact sums it loses none,
//! and a row can be removed again by subtracting it.

use arrow::{array::ArrayRef, datatypes::DataType};
use datafusion::error::Result;

use super::{
    Aggregator,
    grouped::{Accumulators, grouped},
};
use crate::metric::{
    exact::{BigFloat, ExactSum, Numbers, floats, scale},
    state::{put_int, take_int},
};

/// Whether a group's rows are a sample or the whole population, in a variance or a covariance.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Of {
    /// A sample. The divisor is the number of rows minus one, so at least two rows are needed.
    #[default]
    Sample,
    /// The whole population: divide by the number of rows.
    Population,
}

/// A `DOUBLE` that is computed from sums of values, squares and products. A linear fit takes y first and then x, as in
/// SQL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Statistic {
    /// `avg`.
    Mean,
    /// `weighted_avg`, whose second argument is the weight.
    WeightedAverage,
    /// `var_samp` or `var_pop`.
    Variance(Of),
    /// `stddev_samp` or `stddev_pop`.
    Deviation(Of),
    /// `covar_samp` or `covar_pop`.
    Covariance(Of),
    /// `corr`.
    Correlation,
    /// `regr_slope`.
    Slope,
    /// `regr_intercept`.
    Intercept,
    /// `regr_r2`.
    RSquared,
    /// `regr_avgx`.
    MeanX,
    /// `regr_avgy`.
    MeanY,
    /// `regr_sxx`.
    Sxx,
    /// `regr_sxy`.
    Sxy,
    /// `regr_syy`.
    Syy,
}

/// One of the sums that a statistic can need: Σa, Σb, Σa², Σab or Σb². `a` is the first argument and `b` is the last,
/// so in a fit they are y and x.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Term {
    A,
    B,
    Aa,
    Ab,
    Bb,
}
use Term::{A, Aa, Ab, B, Bb};

/// Accumulators that keep only the sums that `statistic` needs.
pub fn moments(statistic: Statistic, args: &[DataType], distinct: bool) -> Result<Box<dyn Accumulators>> {
    let scales = [scale(&args[0]), scale(&args[args.len() - 1])];
    macro_rules! keeping {
        ($($term:ident),+) => { grouped(Moments { statistic, scales, terms: [$($term),+] }, args, distinct) };
    }
    match statistic {
        Statistic::Mean | Statistic::MeanY => keeping!(A),
        Statistic::MeanX => keeping!(B),
        Statistic::WeightedAverage => keeping!(B, Ab),
        Statistic::Variance(_) | Statistic::Deviation(_) | Statistic::Syy => keeping!(A, Aa),
        Statistic::Sxx => keeping!(B, Bb),
        Statistic::Covariance(_) | Statistic::Sxy => keeping!(A, B, Ab),
        Statistic::Slope | Statistic::Intercept => keeping!(A, B, Ab, Bb),
        Statistic::Correlation | Statistic::RSquared => keeping!(A, B, Aa, Ab, Bb),
    }
}

/// Computes a statistic from the number of rows and `N` sums.
struct Moments<const N: usize> {
    statistic: Statistic,
    /// The decimal scales of `a` and `b`. The sums are of unscaled digits.
    scales: [u32; 2],
    /// The sums that the state holds, in order.
    terms: [Term; N],
}

impl<const N: usize> Aggregator for Moments<N> {
    type State = (i64, [ExactSum; N]);
    type Input = [Numbers; 2];
    type Output = Vec<Option<f64>>;

    fn init(&self) -> Self::State {
        (0, std::array::from_fn(|_| ExactSum::default()))
    }

    fn input(&self, args: &[ArrayRef]) -> Result<Self::Input> {
        let a = Numbers::new(&args[0])?;
        let b = args.get(1).map_or_else(|| Ok(a.clone()), Numbers::new)?;
        Ok([a, b])
    }

    #[inline]
    fn add(&self, (count, sums): &mut Self::State, [a, b]: &Self::Input, row: usize, weight: i64) -> Result<()> {
        *count += weight;
        let (a, b) = (a.get(row), b.get(row));
        for (sum, term) in sums.iter_mut().zip(self.terms) {
            match term {
                A => sum.add(a, weight),
                B => sum.add(b, weight),
                Aa => sum.add_product(a, a, weight),
                Ab => sum.add_product(a, b, weight),
                Bb => sum.add_product(b, b, weight),
            }
        }
        Ok(())
    }

    fn add_all(&self, state: &mut Self::State, [a, b]: &Self::Input, first: usize, weights: &[i64]) -> Result<()> {
        state.0 += weights.iter().sum::<i64>();
        for (sum, term) in state.1.iter_mut().zip(self.terms) {
            let (values, factors) = match term {
                A => (a, None),
                B => (b, None),
                Aa => (a, Some(a)),
                Ab => (a, Some(b)),
                Bb => (b, Some(b)),
            };
            sum.add_all(values, factors, first, weights);
        }
        Ok(())
    }

    fn output(&self) -> Self::Output {
        Vec::new()
    }

    fn emit(&self, (count, sums): &Self::State, output: &mut Self::Output) -> Result<()> {
        let group = GroupSums { count: *count, terms: &self.terms, sums, scales: self.scales };
        output.push(if *count == 0 { None } else { group.statistic(self.statistic) });
        Ok(())
    }

    fn finish(&self, output: Self::Output) -> Result<ArrayRef> {
        Ok(floats(output))
    }

    fn save(&self, (count, sums): &Self::State, out: &mut Vec<u8>) -> Result<()> {
        put_int(out, *count);
        sums.iter().for_each(|sum| sum.save(out));
        Ok(())
    }

    fn load(&self, (count, sums): &mut Self::State, bytes: &mut &[u8]) -> Result<()> {
        *count += take_int::<i64>(bytes)?;
        sums.iter_mut().try_for_each(|sum| sum.load(bytes))
    }

    fn heap_size(&self, (_, sums): &Self::State) -> usize {
        sums.iter().map(ExactSum::heap_size).sum()
    }
}

/// The sums of one group that has at least one row.
struct GroupSums<'a> {
    count: i64,
    terms: &'a [Term],
    sums: &'a [ExactSum],
    scales: [u32; 2],
}

impl GroupSums<'_> {
    /// The group's result. It is `None` for NULL, and NaN if it depends on a value that is not finite.
    fn statistic(&self, statistic: Statistic) -> Option<f64> {
        let n = i128::from(self.count);
        let pairs = |of| Some(n * (n - i128::from(of == Of::Sample))).filter(|pairs| *pairs != 0);
        let lacks_spread = |term| n == 1 || self.spread(term).is_some_and(|spread| spread.is_zero());
        let finite = match statistic {
            Statistic::Mean | Statistic::MeanY => Some(self.mean(A)),
            Statistic::MeanX => Some(self.mean(B)),
            Statistic::WeightedAverage => return self.weighted_average(),
            Statistic::Variance(of) => self.spread_over(Aa, pairs(of)?, BigFloat::divided_by),
            Statistic::Deviation(of) => self.spread_over(Aa, pairs(of)?, BigFloat::sqrt_of_quotient),
            Statistic::Covariance(of) => self.spread_over(Ab, pairs(of)?, BigFloat::divided_by),
            Statistic::Syy => self.spread_over(Aa, n, BigFloat::divided_by),
            Statistic::Sxy => self.spread_over(Ab, n, BigFloat::divided_by),
            Statistic::Sxx => self.spread_over(Bb, n, BigFloat::divided_by),
            // The remaining statistics fit a line, which is not possible if all values of x are equal.
            _ if lacks_spread(Bb) => return None,
            Statistic::Slope => self.slope(),
            Statistic::Intercept => self.intercept(),
            Statistic::Correlation if lacks_spread(Aa) => return None,
            Statistic::Correlation => self.correlation_parts().map(|(ab, spreads)| {
                let magnitude = (&ab * &ab).sqrt_of_quotient(&spreads);
                if ab.is_negative() { -magnitude } else { magnitude }
            }),
            Statistic::RSquared if lacks_spread(Aa) => Some(1.0),
            Statistic::RSquared => self.correlation_parts().map(|(ab, spreads)| (&ab * &ab).divided_by(&spreads)),
        };
        Some(finite.unwrap_or(f64::NAN))
    }

    /// The sum that is kept for `term`.
    fn sum(&self, term: Term) -> &ExactSum {
        &self.sums[self.terms.iter().position(|kept| *kept == term).expect("a statistic keeps the terms it reads")]
    }

    /// The power of ten by which the term's unscaled sum must be divided.
    fn unit(&self, term: Term) -> BigFloat {
        let [a, b] = self.scales;
        BigFloat::power_of_ten(match term {
            A => a,
            B => b,
            Aa => 2 * a,
            Ab => a + b,
            Bb => 2 * b,
        })
    }

    /// The term's sum divided by the number of rows.
    fn mean(&self, term: Term) -> f64 {
        let sum = self.sum(term);
        sum.not_finite()
            .unwrap_or_else(|| sum.to_big_float().divided_by(&(&BigFloat::integer(self.count) * &self.unit(term))))
    }

    /// `Σab / Σb`, or `None` if the weights sum to zero.
    fn weighted_average(&self) -> Option<f64> {
        let products = self.sum(Ab);
        let weights = self.sum(B);
        let total = weights.to_big_float();
        match (products.not_finite(), weights.not_finite()) {
            (_, Some(_)) => Some(f64::NAN),
            _ if total.is_zero() => None,
            (Some(unbounded), _) => Some(if total.is_negative() { -unbounded } else { unbounded }),
            _ => Some(products.to_big_float().divided_by(&(&total * &self.unit(A)))),
        }
    }

    /// `n Σpq - Σp Σq` for the term `pq`, unscaled. That is n² times the population's variance or covariance. This and
    /// the methods below give `None` if a value is not finite.
    fn spread(&self, product: Term) -> Option<BigFloat> {
        let (p, q) = match product {
            Aa => (A, A),
            Bb => (B, B),
            _ => (A, B),
        };
        let [product, p, q] = [product, p, q].map(|term| self.sum(term));
        // This is the usual case for integers and decimals, and takes a fraction of the time.
        let whole = || {
            let [p, q] = [i64::try_from(p.narrow_integer()?).ok()?, i64::try_from(q.narrow_integer()?).ok()?];
            product.narrow_integer()?.checked_mul(self.count.into())?.checked_sub(i128::from(p) * i128::from(q))
        };
        if let Some(spread) = whole() {
            return Some(BigFloat::integer(spread));
        }
        let real = |sum: &ExactSum| sum.not_finite().is_none().then(|| sum.to_big_float());
        Some(&BigFloat::integer(self.count) * &real(product)? - &real(p)? * &real(q)?)
    }

    /// The scaled [`spread`](Self::spread) of `product`, divided by `divisor` and rounded by `divide`.
    fn spread_over(&self, product: Term, divisor: i128, divide: fn(&BigFloat, &BigFloat) -> f64) -> Option<f64> {
        Some(divide(&self.spread(product)?, &(&BigFloat::integer(divisor) * &self.unit(product))))
    }

    /// The slope of the least-squares line of `a` on `b`.
    fn slope(&self) -> Option<f64> {
        Some((&self.spread(Ab)? * &self.unit(B)).divided_by(&(&self.spread(Bb)? * &self.unit(A))))
    }

    /// The value of that line where `b` is 0.
    fn intercept(&self) -> Option<f64> {
        let ab = self.spread(Ab)?;
        let bb = self.spread(Bb)?;
        let numerator = &self.sum(A).to_big_float() * &bb - &self.sum(B).to_big_float() * &ab;
        Some(numerator.divided_by(&(&(&BigFloat::integer(self.count) * &bb) * &self.unit(A))))
    }

    /// The two parts of a correlation: the spread of `ab`, and the product of the spreads of `aa` and `bb`.
    fn correlation_parts(&self) -> Option<(BigFloat, BigFloat)> {
        Some((self.spread(Ab)?, &self.spread(Aa)? * &self.spread(Bb)?))
    }
}
