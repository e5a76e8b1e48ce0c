//! A sum of floats that is rounded once, at the end, so that the order of its terms cannot change it.

use num_bigint::{BigInt, BigUint, Sign};
use serde::{Deserialize, Serialize};

const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;

/// Every finite float is a whole multiple of a half to this power.
const BINARY_PLACES: u32 = 1074;

/// A term has at most 53 + 15 bits in its bin, which leaves room for 2^59 terms.
const EXPONENTS_PER_BIN: usize = 16;
const BINS: usize = 2048 / EXPONENTS_PER_BIN;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct FloatSum {
    /// Bin `i` counts in units of 2^(16 i - 1074). Empty until there is a finite term.
    bins: Vec<i128>,
    /// Infinities and NaNs, which add up alike in any order.
    not_finite: f64,
}

impl FloatSum {
    pub(super) fn add(&mut self, term: f64) {
        if !term.is_finite() {
            self.not_finite += term;
            return;
        }
        let bits = term.abs().to_bits();
        let (exponent, fraction) = ((bits >> FRACTION_BITS) as usize, bits & ((1 << FRACTION_BITS) - 1));
        let mantissa = if exponent == 0 { fraction } else { fraction | 1 << FRACTION_BITS };
        let place = exponent.saturating_sub(1);
        let units = i128::from(mantissa) << (place % EXPONENTS_PER_BIN);
        self.bins.resize(BINS, 0);
        self.bins[place / EXPONENTS_PER_BIN] += if term < 0.0 { -units } else { units };
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.bins.resize(BINS, 0);
        self.bins.iter_mut().zip(&other.bins).for_each(|(bin, units)| *bin += units);
        self.not_finite += other.not_finite;
    }

    /// The float that is nearest to the true sum, divided by `divisor`.
    pub(super) fn divided_by(&self, divisor: u64) -> f64 {
        if !self.not_finite.is_finite() {
            return self.not_finite;
        }
        let units = self.bins.iter().rev().fold(BigInt::ZERO, |sum, bin| (sum << EXPONENTS_PER_BIN) + bin);
        nearest(&units, &(BigUint::from(divisor) << BINARY_PLACES))
    }
}

/// The float that is nearest to a fraction. The standard library's parser does the rounding.
pub(super) fn nearest(numerator: &BigInt, denominator: &BigUint) -> f64 {
    // Every tie between two floats ends within these places. One more digit says whether anything was cut off.
    let places = BINARY_PLACES + 1;
    let scaled = numerator.magnitude() * BigUint::from(10_u8).pow(places);
    let is_cut = &scaled % denominator != BigUint::ZERO;
    let sign = if numerator.sign() == Sign::Minus { "-" } else { "" };
    format!("{sign}{}.{}e-{places}", scaled / denominator, u8::from(is_cut)).parse().expect("it is a number")
}

#[cfg(test)]
mod tests {
    use super::FloatSum;

    fn sum(terms: &[f64]) -> f64 {
        let mut sum = FloatSum::default();
        terms.iter().for_each(|term| sum.add(*term));
        sum.divided_by(1)
    }

    #[test]
    fn rounds_once() {
        let least = f64::from_bits(1);
        assert_eq!(sum(&[]), 0.0);
        assert_eq!(sum(&[0.1; 10]), 1.0);
        assert_eq!(sum(&[1e100, -1.5, -1e100]), -1.5);
        assert_eq!(sum(&[f64::MAX, f64::MAX, -f64::MAX]), f64::MAX);
        assert_eq!(sum(&[least, least, f64::MIN_POSITIVE]), f64::MIN_POSITIVE + 2.0 * least);
        assert_eq!(sum(&[1.0, f64::EPSILON / 2.0]), 1.0, "a tie goes to the even neighbour");
        assert_eq!(
            sum(&[1.0, f64::EPSILON / 2.0, least]),
            1.0 + f64::EPSILON,
            "anything past a tie breaks it"
        );
    }

    #[test]
    fn keeps_infinities_and_nan() {
        assert_eq!(sum(&[f64::MAX, f64::MAX]), f64::INFINITY);
        assert_eq!(sum(&[1.0, f64::NEG_INFINITY]), f64::NEG_INFINITY);
        assert!(sum(&[f64::INFINITY, f64::NEG_INFINITY]).is_nan());
    }
}
