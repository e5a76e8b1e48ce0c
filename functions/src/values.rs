//! Columns as SQL compares them, whichever way they are encoded.

use std::sync::Arc;

use anabranch_core::arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray};
use anabranch_core::arrow::compute::cast;
use anabranch_core::arrow::datatypes::{
    DataType, Field, Int8Type, IntervalDayTime, IntervalDayTimeType, IntervalMonthDayNano,
    IntervalMonthDayNanoType, IntervalUnit,
};
use anabranch_core::{Error, Result};
use anabranch_values::{Extension, canonical_floats};

use crate::leaves::{Described, rewrite};

const MILLIS_PER_DAY: i32 = 86_400_000;
const NANOS_PER_DAY: i64 = 86_400_000_000_000;
const DAYS_PER_MONTH: i64 = 30;

/// The field that describes a column's values, which for runs is not the column's own.
pub(crate) fn value_field(field: &Field) -> &Field {
    match field.data_type() {
        DataType::RunEndEncoded(_, values) if field.extension_type_name().is_none() => value_field(values),
        _ => field,
    }
}

/// Unpacks dictionaries, runs and views, and leaves one zero and one NaN in a column of floats.
pub(crate) fn plain(field: &Field, column: &ArrayRef) -> Result<Described> {
    let column = unpacked(column)?;
    Ok((value_field(field).clone().with_data_type(column.data_type().clone()), column))
}

fn unpacked(column: &ArrayRef) -> Result<ArrayRef> {
    Ok(match column.data_type() {
        DataType::Dictionary(_, values) => unpacked(&cast(column, values)?)?,
        DataType::RunEndEncoded(_, values) => unpacked(&cast(column, values.data_type())?)?,
        DataType::Utf8View => cast(column, &DataType::LargeUtf8)?,
        DataType::BinaryView => cast(column, &DataType::LargeBinary)?,
        DataType::Float16 => unpacked(&cast(column, &DataType::Float32)?)?,
        _ => canonical_floats(column.clone()),
    })
}

/// Refuses a column whose values cannot be told equal or not.
pub(crate) fn check_comparable(field: &Field) -> Result<()> {
    Extension::find(field, Extension::is_unknown).map_or(Ok(()), |unknown| {
        Err(Error::invalid(format!(
            "column `{}` has the unknown extension type {unknown}, so its values cannot be compared",
            field.name()
        )))
    })
}

/// A [`plain`] column in which the values that SQL finds equal have equal bytes.
pub(crate) fn canonical(field: &Field, column: &ArrayRef) -> Result<ArrayRef> {
    if column.data_type().is_floating() {
        return Ok(column.clone());
    }
    Ok(rewrite(field, column, canonical_leaf)?.1)
}

/// A stand-in for a [`plain`] column, whose equality and order in Arrow are the column's in SQL.
pub(crate) fn sortable(field: &Field, column: &ArrayRef) -> Result<ArrayRef> {
    Ok(rewrite(field, &canonical(field, column)?, sortable_leaf)?.1)
}

fn canonical_leaf(field: &Field, array: &ArrayRef) -> Result<Option<Described>> {
    let canonical: Option<ArrayRef> = match array.data_type() {
        DataType::Int8 if Extension::of(field) == Some(Extension::Bool8) => {
            Some(Arc::new(array.as_primitive::<Int8Type>().unary::<_, Int8Type>(|byte| (byte != 0).into())))
        }
        DataType::Interval(IntervalUnit::DayTime) => Some(Arc::new(
            array.as_primitive::<IntervalDayTimeType>().try_unary::<_, IntervalDayTimeType, _>(carry_days)?,
        )),
        DataType::Interval(IntervalUnit::MonthDayNano) => Some(Arc::new(
            array
                .as_primitive::<IntervalMonthDayNanoType>()
                .try_unary::<_, IntervalMonthDayNanoType, _>(carry_months)?,
        )),
        other => other.is_floating().then(|| canonical_floats(array.clone())),
    };
    Ok(canonical.map(|array| (field.clone(), array)))
}

fn carry_days(interval: IntervalDayTime) -> Result<IntervalDayTime> {
    let days = interval.days.checked_add(interval.milliseconds / MILLIS_PER_DAY).ok_or_else(too_long)?;
    Ok(IntervalDayTime::new(days, interval.milliseconds % MILLIS_PER_DAY))
}

/// DuckDB carries whole days and months upward, and never borrows: a day less an hour is not 23 hours.
fn carry_months(interval: IntervalMonthDayNano) -> Result<IntervalMonthDayNano> {
    let days = i64::from(interval.days) + interval.nanoseconds / NANOS_PER_DAY;
    let months = i32::try_from(i64::from(interval.months) + days / DAYS_PER_MONTH).map_err(|_| too_long())?;
    Ok(IntervalMonthDayNano::new(
        months,
        (days % DAYS_PER_MONTH) as i32,
        interval.nanoseconds % NANOS_PER_DAY,
    ))
}

fn too_long() -> Error {
    Error::invalid("an interval is too long to be compared")
}

fn sortable_leaf(field: &Field, array: &ArrayRef) -> Result<Option<Described>> {
    fn reordered<const N: usize>(array: &ArrayRef, key: fn([u8; N]) -> [u8; N]) -> Result<ArrayRef> {
        let keys = array.as_fixed_size_binary().iter().map(|bytes| bytes?.try_into().ok().map(key));
        Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(keys, N as i32)?))
    }
    let keys = match Extension::of(field) {
        Some(Extension::HugeInt) => reordered(array, |n| (i128::from_le_bytes(n) ^ i128::MIN).to_be_bytes()),
        Some(Extension::UHugeInt) => reordered(array, |n| u128::from_le_bytes(n).to_be_bytes()),
        Some(Extension::TimeTz) => reordered(array, |time| Extension::time_tz_order(time).to_be_bytes()),
        _ => return Ok(None),
    };
    Ok(Some((field.clone(), keys?)))
}
