//! A column's quantiles: exact while it has few distinct values, and from a DDSketch after that.
//!
//! Both forms only count, so the result does not depend on how the values were split or ordered.

use std::collections::BTreeMap;

use anabranch_core::{Error, Result};
use datasketches::ddsketch::{DdSketch, DdSketchBuilder, StoreKind};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const MOST_EXACT_VALUES: usize = 2048;
/// An estimate is within this share of the value at its rank.
const ACCURACY: f64 = 0.01;

// The first byte of the stored form. Release 0.1.0 stored a bare sketch, whose own first byte is 3.
const EXACT: u8 = 0;
const SKETCH: u8 = 1;
const LOST: u8 = 2;
/// In a bare sketch's fourth byte, the flags that say that it has folded its negative or its positive bins.
const FOLDED: u8 = 0b0110_0000;

pub(super) enum Quantiles {
    /// How often each value came, by its bits.
    Exact(BTreeMap<u64, u64>),
    Sketch(DdSketch),
    /// A sketch that includes one from release 0.1.0.
    Inherited(DdSketch),
    /// Release 0.1.0 bounded its bins, and had folded the smallest of these values together.
    Lost,
}

impl Default for Quantiles {
    fn default() -> Self {
        Self::Exact(BTreeMap::new())
    }
}

impl Quantiles {
    /// Counts a finite value.
    pub(super) fn add(&mut self, value: f64, count: u64) {
        match self {
            Self::Exact(counts) => {
                *counts.entry(value.to_bits()).or_default() += count;
                if counts.len() > MOST_EXACT_VALUES {
                    let mut sketch = new_sketch();
                    exact(counts).for_each(|(value, count)| sketch.update_with_weight(value, count));
                    *self = Self::Sketch(sketch);
                }
            }
            Self::Sketch(sketch) | Self::Inherited(sketch) => sketch.update_with_weight(value, count),
            Self::Lost => {}
        }
    }

    pub(super) fn merge(&mut self, other: Self) -> Result<()> {
        *self = match (std::mem::take(self), other) {
            (Self::Lost, _) | (_, Self::Lost) => Self::Lost,
            (mut merged, Self::Exact(counts)) | (Self::Exact(counts), mut merged) => {
                exact(&counts).for_each(|(value, count)| merged.add(value, count));
                merged
            }
            (Self::Sketch(a), Self::Sketch(b)) => Self::Sketch(merged(a, &b)?),
            (Self::Sketch(a) | Self::Inherited(a), Self::Sketch(b) | Self::Inherited(b)) => {
                Self::Inherited(merged(a, &b)?)
            }
        };
        Ok(())
    }

    /// Whether release 0.1.0 counted any of the column's rows.
    pub(super) fn is_inherited(&self) -> bool {
        matches!(self, Self::Inherited(_) | Self::Lost)
    }

    /// The value at index `floor(percent / 100 * (n - 1))` in sorted order.
    pub(super) fn get(&self, percent: u8) -> Option<f64> {
        match self {
            Self::Exact(counts) => {
                let mut sorted: Vec<_> = exact(counts).collect();
                sorted.sort_by(|(a, _), (b, _)| a.total_cmp(b));
                pick(sorted.into_iter(), percent)
            }
            Self::Sketch(sketch) | Self::Inherited(sketch) => {
                // 1 is the edge of a bin, and the float nearest to that bin's 1.01 is a little over 1% from it.
                let estimate = pick(sketch.iter(), percent)?;
                let estimate = estimate.abs().next_down().max(0.0).copysign(estimate);
                Some(estimate.max(sketch.min_value()?).min(sketch.max_value()?))
            }
            Self::Lost => None,
        }
    }

    fn encode(&self) -> Vec<u8> {
        match self {
            Self::Exact(counts) => {
                let words = counts.iter().flat_map(|(&bits, &count)| [bits, count]);
                [EXACT].into_iter().chain(words.flat_map(u64::to_le_bytes)).collect()
            }
            Self::Sketch(sketch) => [vec![SKETCH], sketch.serialize()].concat(),
            Self::Inherited(sketch) => sketch.serialize(),
            Self::Lost => vec![LOST],
        }
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let sketch = |bytes| DdSketch::deserialize(bytes).map_err(Error::failed);
        Ok(match bytes {
            [EXACT, pairs @ ..] if pairs.len() % 16 == 0 => {
                let (pairs, _) = pairs.as_chunks().0.as_chunks();
                Self::Exact(pairs.iter().map(|pair: &[_; 2]| pair.map(u64::from_le_bytes).into()).collect())
            }
            [SKETCH, rest @ ..] => Self::Sketch(sketch(rest)?),
            [LOST] => Self::Lost,
            [_, _, _, flags, ..] if flags & FOLDED != 0 => Self::Lost,
            _ => Self::Inherited(merged(new_sketch(), &sketch(bytes)?)?),
        })
    }
}

/// Its bins are never folded. All the floats of one sign take about 71,000.
fn new_sketch() -> DdSketch {
    DdSketchBuilder::new(ACCURACY).store(StoreKind::UnboundedDense).build().expect("the accuracy is valid")
}

fn merged(mut sketch: DdSketch, other: &DdSketch) -> Result<DdSketch> {
    sketch.merge(other).map_err(Error::failed)?;
    Ok(sketch)
}

fn exact(counts: &BTreeMap<u64, u64>) -> impl Iterator<Item = (f64, u64)> {
    counts.iter().map(|(&bits, &count)| (f64::from_bits(bits), count))
}

fn pick(mut sorted: impl Iterator<Item = (f64, u64)> + Clone, percent: u8) -> Option<f64> {
    let last = sorted.clone().map(|(_, count)| u128::from(count)).sum::<u128>().checked_sub(1)?;
    let (index, mut passed) = (last * u128::from(percent) / 100, 0);
    sorted.find_map(|(value, count)| {
        passed += u128::from(count);
        (passed > index).then_some(value)
    })
}

impl Serialize for Quantiles {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.encode())
    }
}

impl<'de> Deserialize<'de> for Quantiles {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::decode(&Vec::<u8>::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(values: impl IntoIterator<Item = f64>) -> Quantiles {
        let mut quantiles = Quantiles::default();
        values.into_iter().for_each(|value| quantiles.add(value, 1));
        quantiles
    }

    fn stored_by_release_0_1(values: &[f64]) -> Quantiles {
        let mut sketch = DdSketch::<u64>::new(0.01).unwrap();
        values.iter().for_each(|&value| sketch.update(value));
        Quantiles::decode(&sketch.serialize()).unwrap()
    }

    #[test]
    fn the_stored_forms_do_not_change() {
        let mut sketch = new_sketch();
        sketch.update_with_weight(2.0, 3);
        sketch.update(-1e300);
        for (quantiles, bytes, median) in [
            (
                of([2.0, -0.5, 2.0]),
                "0000000000000000400200000000000000000000000000e0bf0100000000000000",
                Some(2.0),
            ),
            (
                Quantiles::Sketch(sketch),
                "010301198a00000000c2f1e7e9ed51f03f00000000000000009c7500883ce437fe\
                 00000000000000409c7500883ce437fe000201fea00401014403",
                Some(2.0),
            ),
            (Quantiles::Lost, "02", None),
        ] {
            assert_eq!(hex::encode(quantiles.encode()), bytes);
            let found = Quantiles::decode(&hex::decode(bytes).unwrap()).unwrap().get(50);
            assert_eq!(found.map(f64::round), median);
        }
        assert!(Quantiles::decode(&[EXACT, 1]).is_err());
    }

    #[test]
    fn an_inherited_sketch_takes_an_outlier_without_folding() {
        let mut quantiles = stored_by_release_0_1(&[2.0, 3.0, 4.0]);
        quantiles.add(1e300, 1);
        quantiles.merge(stored_by_release_0_1(&[-1e200])).unwrap();
        let quantiles = Quantiles::decode(&quantiles.encode()).unwrap();
        assert!(quantiles.is_inherited());
        assert_eq!([25, 50, 75].map(|percent| quantiles.get(percent).unwrap().round()), [2.0, 3.0, 4.0]);
    }

    #[test]
    fn a_sketch_that_was_folded_gives_no_quantiles() {
        for sign in [1.0, -1.0] {
            let mut quantiles = of([7.0]);
            quantiles.merge(stored_by_release_0_1(&[sign, sign, sign * 1e20])).unwrap();
            assert_eq!(Quantiles::decode(&quantiles.encode()).unwrap().get(50), None);
        }
    }
}
