//! Text as dates and times, and intervals as lengths of time.

use std::sync::Arc;

use anabranch_values::per_second;
use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType::{self, Duration, Int64, Interval, Time32, Time64, Timestamp};
use arrow::datatypes::{Int64Type, IntervalMonthDayNanoType, IntervalUnit, TimeUnit};

use super::{cast, column, fraction_digits, inexact};
use crate::{Error, Result};

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 24 * 3600 * SECOND;

/// SQL has no other length of time than an interval. A day is 24 hours, as it is when SQL compares them.
pub(super) fn durations(array: &ArrayRef, unit: TimeUnit) -> Result<ArrayRef> {
    let (intervals, to) = (cast(array, &Interval(IntervalUnit::MonthDayNano))?, Duration(unit));
    let tick = SECOND / i128::from(per_second(unit));
    let ticks = intervals.as_primitive::<IntervalMonthDayNanoType>().try_unary::<_, Int64Type, _>(|it| {
        if it.months != 0 {
            return Err(Error::invalid(format!("a month has no fixed length, so it cannot be held as {to}")));
        }
        let nanoseconds = i128::from(it.days) * DAY + i128::from(it.nanoseconds);
        let ticks = i64::try_from(nanoseconds / tick).ok().filter(|_| nanoseconds % tick == 0);
        ticks.ok_or_else(|| inexact(array.data_type(), &to))
    })?;
    cast(&(Arc::new(ticks) as ArrayRef), &to)
}

/// Arrow's own parsing would cut what is finer than the type, and drop a zone that the type has no place for.
pub(super) fn parsed(text: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let places = match to {
        Time32(unit) | Time64(unit) | Timestamp(unit, _) => per_second(*unit).ilog10() as usize,
        _ => 0,
    };
    if text.as_string::<i32>().iter().flatten().any(|text| fraction_digits(text) > places) {
        return Err(inexact(text.data_type(), to));
    }
    let zone = match to {
        Time32(_) | Time64(_) => return column(&cast(text, &Time64(TimeUnit::Nanosecond))?, to),
        Timestamp(_, zone) => zone.clone(),
        _ => None,
    };
    // Only text that names its own zone is the same moment wherever it is read.
    let read_in = |zone: &str| cast(&cast(text, &Timestamp(TimeUnit::Second, Some(zone.into())))?, &Int64);
    let (here, there) = (read_in("+00:00")?, read_in("+01:00")?);
    let mut moments = here.as_primitive::<Int64Type>().iter().zip(there.as_primitive::<Int64Type>());
    if zone.is_none() && moments.any(|(here, there)| here.is_some() && here == there) {
        return Err(Error::invalid(format!("a time with a zone cannot be held as {to}")));
    }
    // Nanoseconds reach only from 1677 to 2262.
    let finest = cast(text, &Timestamp(TimeUnit::Nanosecond, zone.clone()));
    column(&finest.or_else(|_| cast(text, &Timestamp(TimeUnit::Microsecond, zone)))?, to)
}
