//! Brings an array from its Arrow layout to [`Type::storage`], in which Arrow's order is DuckDB's.

use std::sync::Arc;

use anabranch_values::{Extension, canonical_floats, cast_strictly, per_second};
use arrow::array::*;
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::*;

use super::types::{MAX_DIGITS, Type};
use crate::error::{Error, Result};

const MICROS_PER_DAY: i128 = 86_400_000_000;

pub(super) fn decode(array: &ArrayRef, of: &Type) -> Result<ArrayRef> {
    let array = &unpack(array)?;
    Ok(match (of, array.data_type()) {
        (Type::Text | Type::Enum, _) => array.clone(),
        (Type::Blob | Type::Bytes(_), DataType::FixedSizeBinary(_)) => cast(array, &DataType::LargeBinary)?,
        (Type::Blob | Type::Bytes(_) | Type::Other(_), _) => array.clone(),
        (Type::Unknown(_), _) => new_null_array(&DataType::Null, array.len()),
        (Type::Float | Type::Double, _) => canonical_floats(cast(array, &of.storage())?),
        (&Type::Decimal { digits, scale }, _) => {
            let array = cast(array, &DataType::Decimal128(digits, scale as i8))?;
            wide(array.as_primitive().clone())
        }
        (Type::Integer { bits: 128, .. }, _) => from_bytes(array, i128::from_le_bytes),
        (Type::UHugeInt, _) => from_bytes(array, |bytes| i128::from_le_bytes(bytes) ^ i128::MIN),
        (Type::TimeTz, _) => from_bytes(array, |bytes| Extension::time_tz_order(bytes).into()),
        (Type::Date, DataType::Date64) => cast(&cast(array, &DataType::Date32)?, &DataType::Int32)?,
        (Type::Time(_), DataType::Time32(_)) => cast(&cast(array, &DataType::Int32)?, &DataType::Int64)?,
        (Type::Interval, _) => intervals(array)?,
        (Type::List(item), _) => list(array, item)?,
        (Type::Struct(types), _) => {
            let parent = array.as_struct();
            let decoded = parent.columns().iter().zip(types).map(|(child, (_, of))| nested(child, of));
            let children = decoded.collect::<Result<_>>()?;
            let fields = types.iter().map(|(name, of)| Field::new(name, of.storage(), true)).collect();
            Arc::new(StructArray::try_new_with_length(
                fields,
                children,
                parent.nulls().cloned(),
                parent.len(),
            )?)
        }
        _ => cast(array, &of.storage())?,
    })
}

/// A field of a struct, NULL wherever the struct is.
pub(super) fn field(parent: &ArrayRef, index: usize) -> Result<ArrayRef> {
    let parent = unpack(parent)?;
    let child = parent.as_struct().column(index);
    match parent.nulls() {
        Some(nulls) if nulls.null_count() > 0 => with_nulls(&unpack(child)?, nulls),
        _ => Ok(child.clone()),
    }
}

/// Adds to an array's NULLs.
pub(super) fn with_nulls(array: &ArrayRef, nulls: &NullBuffer) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Null => array.clone(),
        // A union has no validity of its own.
        DataType::Union(..) => {
            take(array, &UInt64Array::new((0..array.len() as u64).collect(), Some(nulls.clone())), None)?
        }
        _ => arrow::compute::nullif(array, &BooleanArray::new(!nulls.inner(), None))?,
    })
}

pub(super) fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if array.data_type() == to {
        return Ok(array.clone());
    }
    Ok(cast_strictly(array, to)?)
}

/// Marks 128-bit integers with the one Arrow type that all of them have here.
pub(super) fn wide(values: Decimal128Array) -> ArrayRef {
    Arc::new(values.with_data_type(DataType::Decimal128(MAX_DIGITS, 0)))
}

/// Undoes dictionary and run-end encoding.
fn unpack(array: &ArrayRef) -> Result<ArrayRef> {
    match array.data_type() {
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            // Views repeat a long value without copying it.
            let values = match Type::of_storage(dictionary.values().data_type()) {
                Type::Text => cast(dictionary.values(), &DataType::Utf8View)?,
                _ => dictionary.values().clone(),
            };
            unpack(&take(&values, dictionary.keys(), None)?)
        }
        DataType::RunEndEncoded(_, values) => unpack(&cast(array, values.data_type())?),
        _ => Ok(array.clone()),
    }
}

fn nested(array: &ArrayRef, of: &Type) -> Result<ArrayRef> {
    cast(&decode(array, of)?, &of.storage())
}

fn list(array: &ArrayRef, of: &Type) -> Result<ArrayRef> {
    use DataType::*;
    let array = match array.data_type() {
        Map(entries, _) => {
            let map = array.as_map();
            let values = Arc::new(map.entries().clone());
            let plain =
                ListArray::try_new(entries.clone(), map.offsets().clone(), values, map.nulls().cloned())?;
            return list(&(Arc::new(plain) as ArrayRef), of);
        }
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            cast(array, &LargeList(item.clone()))?
        }
        other => return Err(Error::evaluation(format!("{other} is not a list"))),
    };
    let lists = array.as_list::<i64>();
    // A slice of a long batch must not pay for the elements outside it.
    let (first, last) = (lists.offsets()[0], lists.offsets()[lists.len()]);
    let values = nested(&lists.values().slice(first as usize, (last - first) as usize), of)?;
    let offsets = arrow::buffer::OffsetBuffer::from_lengths(lists.offsets().lengths());
    let item = Arc::new(Field::new_list_field(of.storage(), true));
    Ok(Arc::new(LargeListArray::try_new(item, offsets, values, lists.nulls().cloned())?))
}

fn from_bytes<const N: usize>(array: &ArrayRef, read: impl Fn([u8; N]) -> i128) -> ArrayRef {
    let (values, _) = array.as_fixed_size_binary().value_data().as_chunks();
    let values = values.iter().take(array.len()).map(|bytes| read(*bytes)).collect();
    wide(Decimal128Array::new(values, array.nulls().cloned()))
}

fn intervals(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(wide(match array.data_type() {
        DataType::Interval(IntervalUnit::YearMonth) => {
            array.as_primitive::<IntervalYearMonthType>().unary(|months| interval(months, 0, 0))
        }
        DataType::Interval(IntervalUnit::DayTime) => array
            .as_primitive::<IntervalDayTimeType>()
            .unary(|value| interval(0, value.days, i128::from(value.milliseconds) * 1000)),
        DataType::Duration(unit) => {
            let micros = |ticks| i128::from(ticks) * 1_000_000 / i128::from(per_second(*unit));
            cast(array, &DataType::Int64)?
                .as_primitive::<Int64Type>()
                .unary(|ticks| interval(0, 0, micros(ticks)))
        }
        _ => array
            .as_primitive::<IntervalMonthDayNanoType>()
            .unary(|value| interval(value.months, value.days, i128::from(value.nanoseconds / 1000))),
    }))
}

/// DuckDB carries whole days and months upward, and then compares part by part. It never borrows, so a day
/// less an hour is more than 23 hours.
fn interval(months: i32, days: i32, micros: i128) -> i128 {
    let days = i128::from(days) + micros / MICROS_PER_DAY;
    let months = i128::from(months) + days / 30;
    (months << 48) + ((days % 30) << 40) + micros % MICROS_PER_DAY
}
