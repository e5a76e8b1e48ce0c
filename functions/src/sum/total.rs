//! One column's sum, held so wide that only the final result can overflow.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Decimal256Array, Float64Array, Int64Array, PrimitiveArray,
};
use anabranch_core::arrow::compute::cast;
use anabranch_core::arrow::datatypes::{
    ArrowPrimitiveType, DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Decimal128Type,
    Decimal256Type, Field, Float64Type, Int64Type, UInt64Type, i256,
};
use anabranch_values::{Extension, values_of};
use num_bigint::{BigInt, BigUint};
use serde::{Deserialize, Serialize};

use super::float::{FloatSum, nearest};
use crate::extension::{WIDE_INTEGER, integers, is_integer};
use crate::values::{plain, value_field};

/// The type of a column's sum, if it is numeric.
pub(crate) fn sum_type(column: &Field) -> Option<DataType> {
    match Extension::of(value_field(column)) {
        Some(extension) => is_integer(extension).then_some(WIDE_INTEGER),
        None => stored_sum_type(column.data_type()),
    }
}

/// The same for a column's storage.
pub(super) fn stored_sum_type(column: &DataType) -> Option<DataType> {
    use DataType::*;
    match values_of(column) {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) => {
            Some(Decimal128(DECIMAL128_MAX_PRECISION, *scale))
        }
        Decimal256(_, scale) => Some(Decimal256(DECIMAL256_MAX_PRECISION, *scale)),
        whole if whole.is_integer() => Some(Int64),
        float if float.is_floating() => Some(Float64),
        _ => None,
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Total {
    /// Integers, and decimals without their point.
    #[serde(with = "as_bytes")]
    whole: BigInt,
    float: FloatSum,
}

impl Total {
    /// Adds a column that has a [`sum_type`].
    pub(crate) fn add(&mut self, field: &Field, column: &ArrayRef) -> Result<()> {
        let Some(extension) = Extension::of(value_field(field)) else { return self.add_stored(column) };
        self.whole += integers(extension, &plain(field, column)?.1)?.into_iter().flatten().sum::<BigInt>();
        Ok(())
    }

    fn add_stored(&mut self, column: &ArrayRef) -> Result<()> {
        match column.data_type() {
            DataType::Int64 if column.null_count() == 0 => {
                let values = column.as_primitive::<Int64Type>().values();
                self.whole += values.chunks(u32::MAX as usize).map(sum_by_halves).sum::<i128>();
            }
            DataType::Int64 => {
                self.whole += fold(column.as_primitive::<Int64Type>(), 0, |sum, n| sum + i128::from(n))
            }
            DataType::UInt64 => {
                self.whole += fold(column.as_primitive::<UInt64Type>(), 0, |sum, n| sum + u128::from(n))
            }
            DataType::Float64 => fold(column.as_primitive::<Float64Type>(), (), |(), x| self.float.add(x)),
            DataType::Decimal128(..) => {
                let sum = fold(column.as_primitive::<Decimal128Type>(), i256::ZERO, |sum, n| {
                    sum + i256::from_i128(n)
                });
                self.whole += widen(sum);
            }
            DataType::Decimal256(..) => {
                fold(column.as_primitive::<Decimal256Type>(), (), |(), n| self.whole += widen(n))
            }
            DataType::Dictionary(_, values) => self.add_stored(&cast(column, values)?)?,
            DataType::RunEndEncoded(_, values) => self.add_stored(&cast(column, values.data_type())?)?,
            narrow => {
                stored_sum_type(narrow).map_or(Ok(()), |wide| self.add_stored(&cast(column, &wide)?))?
            }
        }
        Ok(())
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.whole += other.whole;
        self.float.merge(&other.float);
    }

    /// The float that is nearest to the mean of `count` values, whose sum has this [`sum_type`].
    pub(crate) fn mean(&self, sum_type: &DataType, count: u64) -> f64 {
        let scale = match *sum_type {
            DataType::Float64 => return self.float.divided_by(count),
            DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => scale,
            _ => 0,
        };
        let power = BigUint::from(10_u8).pow(scale.unsigned_abs().into());
        match scale {
            0.. => nearest(&self.whole, &(power * count)),
            _ => nearest(&(&self.whole * BigInt::from(power)), &count.into()),
        }
    }

    /// The sum as one row of a [`sum_type`], unless it does not fit.
    pub(super) fn to_array(&self, sum_type: &DataType) -> Option<ArrayRef> {
        let within = |precision: u8| self.whole.magnitude().to_string().len() <= precision.into();
        Some(match *sum_type {
            DataType::Decimal128(precision, _) if within(precision) => Arc::new(
                Decimal128Array::from_value((&self.whole).try_into().ok()?, 1)
                    .with_data_type(sum_type.clone()),
            ),
            DataType::Decimal256(precision, _) if within(precision) => Arc::new(
                Decimal256Array::from_value(self.whole.to_string().parse().ok()?, 1)
                    .with_data_type(sum_type.clone()),
            ),
            DataType::Int64 => Arc::new(Int64Array::from_value((&self.whole).try_into().ok()?, 1)),
            DataType::Float64 => Arc::new(Float64Array::from_value(self.float.divided_by(1), 1)),
            _ => return None,
        })
    }
}

/// The sum of fewer than 2^32 integers. Unlike one in 128 bits, this is vectorized.
fn sum_by_halves(values: &[i64]) -> i128 {
    // Each is raised by 2^63, so that none is negative.
    let raised = values.iter().map(|&n| (n ^ i64::MIN).cast_unsigned());
    let (wrapped, highs) =
        raised.fold((0_u64, 0), |(all, highs), n| (all.wrapping_add(n), highs + (n >> 32)));
    let lows = wrapped.wrapping_sub(highs << 32);
    (i128::from(highs) << 32) + i128::from(lows) - ((values.len() as i128) << 63)
}

/// Folds the values that are not NULL.
fn fold<T: ArrowPrimitiveType, S>(
    array: &PrimitiveArray<T>,
    start: S,
    step: impl FnMut(S, T::Native) -> S,
) -> S {
    match array.nulls() {
        None => array.values().iter().copied().fold(start, step),
        Some(nulls) => nulls.valid_indices().map(|row| array.value(row)).fold(start, step),
    }
}

fn widen(number: i256) -> BigInt {
    BigInt::from_signed_bytes_le(&number.to_le_bytes())
}

/// Two's complement, so that the stored form does not depend on the big-integer crate.
mod as_bytes {
    use num_bigint::BigInt;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(number: &BigInt, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&number.to_signed_bytes_le())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BigInt, D::Error> {
        Vec::deserialize(deserializer).map(|bytes| BigInt::from_signed_bytes_le(&bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::sum_by_halves;

    #[test]
    fn a_sum_by_halves_is_the_wide_sum() {
        let edges = [i64::MIN, -(1 << 32), -1, 0, 1, (1 << 32) - 1, i64::MAX];
        for (a, b) in edges.into_iter().flat_map(|a| edges.map(|b| (a, b))) {
            for times in [0, 1, 1001] {
                assert_eq!(
                    sum_by_halves(&[a, b, a].repeat(times)),
                    (2 * i128::from(a) + i128::from(b)) * times as i128
                );
            }
        }
    }
}
