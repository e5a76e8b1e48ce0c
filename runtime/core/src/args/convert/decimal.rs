//! Numbers and text as decimals, with no digit lost or made up.

use std::fmt::Display;

use anabranch_values::{cast_exactly, cast_strictly};
use arrow::array::{ArrayRef, ArrowPrimitiveType, AsArray, StringArray};
use arrow::datatypes::DataType::{self, Decimal32, Decimal64, Decimal128, Decimal256, Float32, Float64};
use arrow::datatypes::{DECIMAL256_MAX_PRECISION, Float32Type, Float64Type};

use super::{cast, fraction_digits};
use crate::{Error, Result};

/// Gives `None` if a number would be rounded.
pub(super) fn converted(array: &ArrayRef, to: &DataType) -> Result<Option<ArrayRef>> {
    match *array.data_type() {
        Float32 if places(to).is_some() => Ok(parsed(&written::<Float32Type>(array), to).ok()),
        Float64 if places(to).is_some() => Ok(parsed(&written::<Float64Type>(array), to).ok()),
        // Arrow narrows a small precision unchecked, and so could panic on what is behind a NULL.
        Decimal256(_, scale) => cast_exactly(&cast(array, &Decimal256(DECIMAL256_MAX_PRECISION, scale))?, to)
            .map_err(Error::invalid),
        _ => cast_exactly(array, to).map_err(Error::invalid),
    }
}

/// Arrow's own parsing would round the digits past the scale, and take text without any for zero.
pub(crate) fn parsed(texts: &StringArray, to: &DataType) -> Result<ArrayRef> {
    let is_exact = |text: &&str| {
        let is_plain = text.contains(|it: char| it.is_ascii_digit()) && !text.contains(['e', 'E']);
        is_plain && places(to).is_some_and(|places| fraction_digits(text) <= places)
    };
    match texts.iter().flatten().find(|text| !is_exact(text)) {
        Some(text) => Err(Error::invalid(format!("{text:?} is not plain digits that {to} holds exactly"))),
        None => cast_strictly(texts, to).map_err(Error::invalid),
    }
}

/// A decimal's scale, unless that is negative.
fn places(data_type: &DataType) -> Option<usize> {
    match *data_type {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            scale.try_into().ok()
        }
        _ => None,
    }
}

/// Whole floats in full, and others by the fewest digits that name them. Arrow would make 1.100000000000000128 of 1.1.
fn written<T: ArrowPrimitiveType<Native: Display + Into<f64>>>(floats: &ArrayRef) -> StringArray {
    let write = |float: T::Native| {
        if float.into().fract() == 0.0 { format!("{float:.0}") } else { float.to_string() }
    };
    floats.as_primitive::<T>().iter().map(|float| float.map(write)).collect()
}
