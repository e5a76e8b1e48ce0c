//! What the values of DuckDB's extension types mean: as numbers, as text, and as Arrow's own types.

use std::sync::Arc;

use anabranch_core::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, FixedSizeBinaryArray};
use anabranch_core::arrow::compute::cast;
use anabranch_core::arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, DecimalType, Field, Time64MicrosecondType,
};
use anabranch_core::arrow::temporal_conversions::as_time;
use anabranch_core::{Error, Result};
use anabranch_values::Extension;
use num_bigint::{BigInt, Sign};

use crate::leaves::{Described, rewrite};

/// The widest integer that Arrow and DuckDB share.
pub(crate) const WIDE_INTEGER: DataType = DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0);

/// Whether it is an integer that is too wide for Arrow's own.
pub(crate) fn is_integer(extension: Extension) -> bool {
    matches!(extension, Extension::HugeInt | Extension::UHugeInt | Extension::BigNum)
}

/// The name of a field's extension type, or else of its Arrow type.
pub(crate) fn type_name(field: &Field) -> String {
    Extension::of(field).map_or_else(|| field.data_type().to_string(), |extension| extension.to_string())
}

/// The rows of a type that [is an integer](is_integer).
pub(crate) fn integers(extension: Extension, array: &ArrayRef) -> Result<Vec<Option<BigInt>>> {
    let read = |bytes| match extension {
        Extension::HugeInt => Ok(BigInt::from_signed_bytes_le(bytes)),
        Extension::UHugeInt => Ok(BigInt::from_bytes_le(Sign::Plus, bytes)),
        _ => bignum(bytes).ok_or_else(|| malformed(extension)),
    };
    let array = cast(array, &DataType::LargeBinary)?;
    array.as_binary::<i64>().iter().map(|bytes| bytes.map(read).transpose()).collect()
}

/// A header of three bytes has a set top bit and the length of the magnitude. A negative number has every bit inverted.
fn bignum(stored: &[u8]) -> Option<BigInt> {
    let (sign, mask) = if stored.first()? & 0x80 == 0 { (Sign::Minus, 0xff) } else { (Sign::Plus, 0) };
    let bytes: Vec<_> = stored.iter().map(|byte| byte ^ mask).collect();
    let (&[high, middle, low], magnitude) = bytes.split_first_chunk()?;
    let length = u32::from_be_bytes([0, high & 0x7f, middle, low]);
    (length as usize == magnitude.len()).then(|| BigInt::from_bytes_be(sign, magnitude))
}

/// The only value of an array, which is not NULL, as SQL writes it.
pub(crate) fn text(extension: Extension, value: &ArrayRef) -> Result<String> {
    let bytes =
        || cast(value, &DataType::LargeBinary).map(|bytes| bytes.as_binary::<i64>().value(0).to_vec());
    let text = match extension {
        Extension::Bool8 => Some(cast(value, &DataType::Boolean)?.as_boolean().value(0).to_string()),
        Extension::Json => String::from_utf8(bytes()?).ok(),
        Extension::Uuid => {
            let digits = hex::encode(bytes()?);
            Some([0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-"))
        }
        Extension::TimeTz => bytes()?.try_into().ok().and_then(time_tz),
        Extension::Bit => bits(&bytes()?),
        _ if is_integer(extension) => integers(extension, value)?.remove(0).map(|n| n.to_string()),
        _ => return Err(Error::invalid(format!("a value of the type {extension} has no text"))),
    };
    text.ok_or_else(|| malformed(extension))
}

/// The high 40 bits are microseconds. The low 24 count seconds westward from the greatest offset, +15:59:59.
fn time_tz(stored: [u8; 8]) -> Option<String> {
    let bits = u64::from_le_bytes(stored);
    let (micros, east) = ((bits >> 24) as i64, 16 * 3600 - 1 - (bits & 0xff_ffff) as i64);
    let time = match micros {
        86_400_000_000 => "24:00:00".to_owned(),
        _ => as_time::<Time64MicrosecondType>(micros)?.to_string(),
    };
    let (sign, offset) = (if east < 0 { '-' } else { '+' }, east.abs());
    let seconds = if offset % 60 == 0 { String::new() } else { format!(":{:02}", offset % 60) };
    Some(format!("{time}{sign}{:02}:{:02}{seconds}", offset / 3600, offset / 60 % 60))
}

/// The first byte says how many of the leading bits are padding.
fn bits(stored: &[u8]) -> Option<String> {
    let (&padding, bytes) = stored.split_first()?;
    let digits: String = bytes.iter().map(|byte| format!("{byte:08b}")).collect();
    digits.get(padding.into()..).map(str::to_owned)
}

fn malformed(extension: Extension) -> Error {
    Error::invalid(format!("a value is not a valid {extension}"))
}

/// Turns `BOOLEAN`, `HUGEINT` and `UHUGEINT`, at any depth, into Arrow's own Boolean and [`WIDE_INTEGER`].
pub(crate) fn to_native(field: &Field, column: &ArrayRef) -> Result<Described> {
    rewrite(field, column, |field, array| {
        let native = match Extension::of(field) {
            Some(Extension::Bool8) => cast(array, &DataType::Boolean)?,
            Some(extension @ (Extension::HugeInt | Extension::UHugeInt)) => decimals(extension, array)?,
            _ => return Ok(None),
        };
        let mut metadata = field.metadata().clone();
        metadata.remove("ARROW:extension:name");
        metadata.remove("ARROW:extension:metadata");
        Ok(Some((field.clone().with_data_type(native.data_type().clone()).with_metadata(metadata), native)))
    })
}

/// The reverse of [`to_native`], which gives a column of the type that `field` has.
pub(crate) fn from_native(field: &Field, column: &ArrayRef) -> Result<ArrayRef> {
    let stored = rewrite(field, column, |field, array| {
        let stored: ArrayRef = match Extension::of(field) {
            Some(Extension::Bool8) => cast(array, &DataType::Int8)?,
            Some(extension @ (Extension::HugeInt | Extension::UHugeInt)) => {
                let numbers = array.as_primitive::<Decimal128Type>();
                if extension == Extension::UHugeInt && numbers.iter().flatten().any(i128::is_negative) {
                    return Err(Error::invalid("a negative number does not fit UHUGEINT"));
                }
                let bytes = numbers.iter().map(|n| n.map(i128::to_le_bytes));
                Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(bytes, 16)?)
            }
            _ => return Ok(None),
        };
        Ok(Some((field.clone(), stored)))
    });
    Ok(stored?.1)
}

fn decimals(extension: Extension, array: &ArrayRef) -> Result<ArrayRef> {
    let narrow = |n: BigInt| {
        i128::try_from(&n)
            .ok()
            .filter(|&n| Decimal128Type::is_valid_decimal_precision(n, DECIMAL128_MAX_PRECISION))
            .ok_or_else(|| Error::invalid(format!("the {extension} {n} has more than 38 digits")))
    };
    let numbers = integers(extension, array)?.into_iter().map(|n| n.map(narrow).transpose());
    Ok(Arc::new(numbers.collect::<Result<Decimal128Array>>()?.with_data_type(WIDE_INTEGER)))
}
