//! Conversions between decoded values, with DuckDB's rounding and its failures.

use std::fmt::Display;
use std::sync::Arc;

use anabranch_values::{canonical_floats, per_second};
use arrow::array::*;
use arrow::datatypes::*;

use super::decode::{cast, wide};
use super::types::{MAX_SHORT_DIGITS, Type, power_of_ten};
use crate::error::{Error, Result};

/// Refuses a cast that [`convert`] cannot do as DuckDB would.
pub(super) fn check(from: &Type, to: &Type) -> Result<()> {
    let numeric = |of: &Type| of.is_number() || *of == Type::Boolean;
    let textual = |of: &Type| matches!(of, Type::Text | Type::Enum) || of.is_temporal();
    match (from, to) {
        // An enum's labels are not part of its Arrow type.
        _ if to.has_enum() || !to.is_comparable() => {}
        _ if from == to || numeric(from) && numeric(to) => return Ok(()),
        (Type::Null, _) | (Type::Enum | Type::Boolean | Type::Integer { bits: ..=64, .. }, Type::Text) => {
            return Ok(());
        }
        _ if textual(from) && textual(to) => {
            return Err(Error::unsupported(format!(
                "a cast from {from} to {to} needs DuckDB's session context"
            )));
        }
        _ => {}
    }
    Err(Error::unsupported(format!("a cast from {from} to {to} cannot be done exactly")))
}

/// Does a cast that passed [`check`], or a conversion that an operator implies.
pub(super) fn convert(array: &ArrayRef, from: &Type, to: &Type) -> Result<ArrayRef> {
    use Type::*;
    match (from, to) {
        _ if from == to => Ok(array.clone()),
        (Null, _) => Ok(new_null_array(&to.storage(), array.len())),
        (Enum, Text) | (Blob, Bytes(_)) => Ok(array.clone()),
        (Text, Bytes(_)) => uuids(array),
        (Decimal { .. }, UHugeInt) => unsigned(array.as_primitive()),
        (List(from), List(to)) => {
            let (_, offsets, items, nulls) = array.as_list::<i64>().clone().into_parts();
            let item = Arc::new(Field::new_list_field(to.storage(), true));
            Ok(Arc::new(LargeListArray::try_new(item, offsets, nested(&items, from, to)?, nulls)?))
        }
        (Struct(from), Struct(to)) => {
            let parent = array.as_struct();
            let pairs = parent.columns().iter().zip(from.iter().zip(to));
            let children = pairs.map(|(child, ((_, from), (_, to)))| nested(child, from, to));
            let fields = to.iter().map(|(name, of)| Field::new(name, of.storage(), true)).collect();
            Ok(Arc::new(StructArray::try_new(
                fields,
                children.collect::<Result<_>>()?,
                parent.nulls().cloned(),
            )?))
        }
        (Date, &Timestamp { unit, .. }) => {
            rescale_time(array, i32::MAX.into(), 86_400 * per_second(unit), 1, to)
        }
        (&Time(old), &Time(new)) | (&Timestamp { unit: old, .. }, &Timestamp { unit: new, .. }) => {
            let (old, new) = (per_second(old), per_second(new));
            rescale_time(array, i64::MAX, (new / old).max(1), (old / new).max(1), to)
        }
        (Decimal { .. } | Integer { bits: 128, .. }, Boolean) => {
            Ok(Arc::new(BooleanArray::from_unary(array.as_primitive::<Decimal128Type>(), |value| value != 0)))
        }
        (_, Boolean | Text)
        | (Float, Double)
        | (Boolean | Integer { bits: ..=64, .. }, Integer { bits: ..=64, .. } | Float | Double) => {
            Ok(canonical_floats(cast(array, &to.storage())?))
        }
        (Boolean, _) => convert(&cast(array, &DataType::Int8)?, &Integer { bits: 8, signed: true }, to),
        (Float | Double, _) => from_float(cast(array, &DataType::Float64)?.as_primitive(), from, to),
        (_, Float | Double) => Ok(to_float(array.as_primitive(), from, to)),
        _ => rescale(cast(array, &Type::HUGEINT.storage())?.as_primitive(), from, to),
    }
}

fn nested(array: &ArrayRef, from: &Type, to: &Type) -> Result<ArrayRef> {
    cast(&convert(array, from, to)?, &to.storage())
}

/// Parses 32 hex digits. As in DuckDB, they may have hyphens anywhere, and braces around them.
fn uuids(texts: &ArrayRef) -> Result<ArrayRef> {
    let parse = |text: &str| {
        let digits =
            text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text).replace('-', "");
        let number =
            u128::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 32 && !digits.starts_with('+'));
        number.map(u128::to_be_bytes).ok_or_else(|| Error::evaluation(format!("{text:?} is not a UUID")))
    };
    let texts = cast(texts, &DataType::Utf8View)?;
    let bytes = texts.as_string_view().iter().map(|text| text.map(parse).transpose());
    Ok(Arc::new(bytes.collect::<Result<LargeBinaryArray>>()?))
}

/// A UHUGEINT is held with its top bit inverted, so that it orders as a signed integer does.
fn unsigned(values: &Decimal128Array) -> Result<ArrayRef> {
    let held = values.try_unary(|value| match value {
        0.. => Ok(value ^ i128::MIN),
        _ => Err(out_of_range(value, &Type::UHugeInt)),
    });
    Ok(wide(held?))
}

fn scale(of: &Type) -> u8 {
    of.as_decimal().map_or(0, |(_, scale)| scale)
}

fn out_of_range(value: impl Display, to: &Type) -> Error {
    Error::evaluation(format!("{value} is out of the range of {to}"))
}

/// Between integers and decimals. Halves round away from zero.
fn rescale(values: &Decimal128Array, from: &Type, to: &Type) -> Result<ArrayRef> {
    let (old, new) = (scale(from), scale(to));
    let factor = power_of_ten(old.abs_diff(new));
    let (min, max) = to.range();
    let values = values.try_unary(|value| {
        let scaled = if new >= old {
            value.checked_mul(factor)
        } else {
            Some(value / factor + i128::from((value % factor).abs() >= factor / 2) * value.signum())
        };
        scaled
            .filter(|scaled| (min..=max).contains(scaled))
            .ok_or_else(|| out_of_range(Decimal128Type::format_decimal(value, u8::MAX, old as i8), to))
    })?;
    cast(&wide(values), &to.storage())
}

fn from_float(values: &Float64Array, from: &Type, to: &Type) -> Result<ArrayRef> {
    let (min, max) = to.range();
    let refuse = |value: f64| out_of_range(format_args!("{value:?}"), to);
    let whole = match *to {
        Type::Float => {
            let narrowed = values.try_unary::<_, Float32Type, _>(|value| match value as f32 {
                narrow if narrow.is_infinite() && value.is_finite() => Err(refuse(value)),
                narrow => Ok(narrow),
            })?;
            return Ok(canonical_floats(Arc::new(narrowed)));
        }
        Type::Decimal { digits, scale } => {
            let (factor, limit) = (power_of_ten(scale) as f64, power_of_ten(digits) as f64);
            values.try_unary(|value| match (value * factor).round() {
                // DuckDB passes the scaled value through the source type once more.
                scaled if scaled.abs() < limit && *from == Type::Float => Ok(scaled as f32 as i128),
                scaled if scaled.abs() < limit => Ok(scaled as i128),
                _ => Err(refuse(value)),
            })?
        }
        // The lower bound holds before rounding. A value that rounds past the upper one wraps in DuckDB, by
        // behaviour that C++ leaves undefined, so here it fails.
        _ => values.try_unary(|value| match value.round_ties_even() {
            rounded if value >= min as f64 && rounded < max as f64 + 1.0 => Ok(rounded as i128),
            _ => Err(refuse(value)),
        })?,
    };
    cast(&wide(whole), &to.storage())
}

/// From a decimal or a 128-bit integer. The steps are DuckDB's, since each of them rounds.
fn to_float(values: &Decimal128Array, from: &Type, to: &Type) -> ArrayRef {
    let unit = power_of_ten(scale(from));
    let long = from.as_decimal().is_some_and(|(digits, _)| digits > MAX_SHORT_DIGITS);
    let split = |value: i128, exact_bits: u32| match value.unsigned_abs() >> exact_bits {
        0 => (0, value),
        _ => (value / unit, value % unit),
    };
    if *to == Type::Double {
        let float = |value| if long { by_halves(value) } else { value as i64 as f64 };
        Arc::new(values.unary::<_, Float64Type>(|value| {
            let (whole, fraction) = split(value, f64::MANTISSA_DIGITS);
            float(whole) + float(fraction) / unit as f64
        }))
    } else {
        let float = |value| if long { by_halves(value) as f32 } else { value as i64 as f32 };
        Arc::new(values.unary::<_, Float32Type>(|value| {
            let (whole, fraction) = split(value, f32::MANTISSA_DIGITS);
            float(whole) + float(fraction) / unit as f64 as f32
        }))
    }
}

fn by_halves(value: i128) -> f64 {
    match ((value >> 64) as i64, value as u64) {
        (-1, low) => -(!low as f64) - 1.0,
        (high, low) => low as f64 + high as f64 * u64::MAX as f64,
    }
}

/// Changes the unit of dates, times or timestamps. DuckDB's infinities stay what they are.
fn rescale_time(array: &ArrayRef, infinity: i64, times: i64, over: i64, to: &Type) -> Result<ArrayRef> {
    let ticks = cast(array, &DataType::Int64)?;
    let ticks = ticks.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(|ticks| {
        if ticks == infinity || ticks == -infinity {
            return Ok(ticks.signum() * i64::MAX);
        }
        (ticks / over).checked_mul(times).ok_or_else(|| out_of_range("a date or time", to))
    })?;
    Ok(Arc::new(ticks))
}
