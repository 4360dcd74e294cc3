//! Where a quantile lies among sorted values.

use std::fmt;

/// A position among any number of sorted values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    /// The bits of a fraction from 0 to 1. As bits, it can be compared and hashed.
    fraction_bits: u64,
    rounding: Rounding,
    /// Whether it counts from the greatest value.
    from_top: bool,
}

/// Which value to take when a fraction falls between two.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rounding {
    /// The earlier of the two that `quantile_cont` interpolates between.
    Down,
    /// The later of them.
    Up,
    /// The one that `quantile_disc` returns.
    Discrete,
    /// The earlier of the two that `approx_quantile` interpolates between.
    CentredDown,
    /// The later of them.
    CentredUp,
}

/// Where `fraction` lies among `count` values, as an index, if each value stands in the middle of its equal share.
pub(super) fn centred_index(count: i64, fraction: f64) -> f64 {
    (count as f64 * fraction - 0.5).max(0.0)
}

impl Place {
    /// The place at `fraction` of the way through the values.
    pub fn new(fraction: f64, rounding: Rounding, from_top: bool) -> Self {
        Self { fraction_bits: fraction.to_bits(), rounding, from_top }
    }

    /// The index of this position among `count` ascending values, from 0. Returns `None` if there are no values.
    pub fn index(self, count: i64) -> Option<i64> {
        let last = Some(count - 1).filter(|last| *last >= 0)?;
        let fraction = f64::from_bits(self.fraction_bits);
        let index = match self.rounding {
            Rounding::Down => (last as f64 * fraction).floor(),
            Rounding::Up => (last as f64 * fraction).ceil(),
            Rounding::CentredDown => centred_index(count, fraction).floor(),
            Rounding::CentredUp => centred_index(count, fraction).ceil(),
            Rounding::Discrete => count as f64 - (count as f64 - fraction * count as f64).floor() - 1.0,
        };
        let index = (index as i64).clamp(0, last);
        Some(if self.from_top { last - index } else { index })
    }
}

impl fmt::Display for Place {
    /// This text goes into fingerprints.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rounding = match self.rounding {
            Rounding::Down => "below",
            Rounding::Up => "above",
            Rounding::Discrete => "at",
            Rounding::CentredDown => "below_centred",
            Rounding::CentredUp => "above_centred",
        };
        write!(f, "{rounding}_{}{}", f64::from_bits(self.fraction_bits), if self.from_top { "_from_top" } else { "" })
    }
}
