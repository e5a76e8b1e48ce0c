//! Moments, dates, times of day and lengths of time.

use std::fmt::Debug;

use arrow::array::{ArrayRef, AsArray, PrimitiveArray};
use arrow::datatypes::TimeUnit::{Microsecond, Nanosecond};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, DurationMicrosecondType, DurationNanosecondType,
    Time64MicrosecondType, Time64NanosecondType, TimestampMicrosecondType, TimestampNanosecondType,
};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike, Utc};
use serde::{Deserialize, Serialize};

use super::plain::numbers;
use super::{NotVec, RowValue, type_of};
use crate::{ColumnType, Error, Result};

const SECOND: i128 = 1_000_000_000;

/// The day of 1970-01-01. The oldest chrono that Arrow allows counts only from the year 1.
const EPOCH: i32 = 719_163;

/// A `DateTime<Utc>`, `NaiveDateTime`, `NaiveTime` or `TimeDelta` whose column counts nanoseconds, and not microseconds.
/// Such a timestamp reaches only from 1677 to 2262.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Nanos<T>(pub T);

/// What is a number of nanoseconds from its own zero.
trait Measured: Debug + Sized {
    /// A leap second has none.
    fn nanoseconds(&self) -> Option<i128>;

    fn from_parts(seconds: i64, nanoseconds: u32) -> Option<Self>;
}

fn join(seconds: i64, nanoseconds: u32) -> Option<i128> {
    (i128::from(nanoseconds) < SECOND).then(|| i128::from(seconds) * SECOND + i128::from(nanoseconds))
}

impl Measured for DateTime<Utc> {
    fn nanoseconds(&self) -> Option<i128> {
        join(self.timestamp(), self.timestamp_subsec_nanos())
    }

    fn from_parts(seconds: i64, nanoseconds: u32) -> Option<Self> {
        Self::from_timestamp(seconds, nanoseconds)
    }
}

impl Measured for NaiveDateTime {
    fn nanoseconds(&self) -> Option<i128> {
        self.and_utc().nanoseconds()
    }

    fn from_parts(seconds: i64, nanoseconds: u32) -> Option<Self> {
        DateTime::from_parts(seconds, nanoseconds).map(|moment| moment.naive_utc())
    }
}

impl Measured for NaiveTime {
    fn nanoseconds(&self) -> Option<i128> {
        join(self.num_seconds_from_midnight().into(), self.nanosecond())
    }

    fn from_parts(seconds: i64, nanoseconds: u32) -> Option<Self> {
        Self::from_num_seconds_from_midnight_opt(seconds.try_into().ok()?, nanoseconds)
    }
}

impl Measured for TimeDelta {
    fn nanoseconds(&self) -> Option<i128> {
        Some(i128::from(self.num_seconds()) * SECOND + i128::from(self.subsec_nanos()))
    }

    fn from_parts(seconds: i64, nanoseconds: u32) -> Option<Self> {
        Self::new(seconds, nanoseconds)
    }
}

/// A tick is `TICK` nanoseconds.
fn to_ticks<const TICK: i64>(value: &impl Measured) -> Result<i64> {
    let refuse = |why| Error::invalid(format!("{value:?} {why}"));
    let nanoseconds = value.nanoseconds().ok_or_else(|| refuse("is in a leap second, which Arrow lacks"))?;
    if nanoseconds % i128::from(TICK) != 0 {
        return Err(refuse("is finer than a microsecond; round it, or wrap it in `Nanos`"));
    }
    (nanoseconds / i128::from(TICK)).try_into().map_err(|_| refuse("is out of its column's range"))
}

fn from_ticks<T: Measured, const TICK: i64>(ticks: i64) -> Option<T> {
    let per_second = SECOND as i64 / TICK;
    T::from_parts(ticks.div_euclid(per_second), (ticks.rem_euclid(per_second) * TICK) as u32)
}

fn out_of_range<T: RowValue>(number: impl Into<i64>) -> Error {
    Error::invalid(format!("the {} stored as {} is infinite or out of range", type_of::<T>(), number.into()))
}

macro_rules! time {
    ($native:ty: $arrow:ty, $data_type:expr, $read:expr, $write:expr) => {
        impl ColumnType for $native {
            type Array = PrimitiveArray<$arrow>;

            fn data_type() -> Option<DataType> {
                Some($data_type)
            }

            fn downcast(array: &ArrayRef) -> &Self::Array {
                array.as_primitive()
            }
        }

        impl RowValue for $native {
            fn array(values: impl IntoIterator<Item = Option<Self>>) -> Result<ArrayRef> {
                numbers::<Self, $arrow>(values, $write)
            }

            fn read_valid(array: &Self::Array, row: usize) -> Result<Self> {
                Some(array.value(row)).and_then($read).ok_or_else(|| out_of_range::<Self>(array.value(row)))
            }
        }

        impl NotVec for $native {}
    };
}

macro_rules! in_both_units {
    ($($native:ty: $micro:ty, $nano:ty, $data_type:expr;)*) => {$(
        time!($native: $micro, $data_type(Microsecond), from_ticks::<_, 1000>, |value| to_ticks::<1000>(&value));
        time!(
            Nanos<$native>: $nano, $data_type(Nanosecond),
            |ticks| from_ticks::<_, 1>(ticks).map(Nanos), |value| to_ticks::<1>(&value.0)
        );
    )*};
}

in_both_units! {
    DateTime<Utc>: TimestampMicrosecondType, TimestampNanosecondType, |unit| DataType::Timestamp(unit, Some("UTC".into()));
    NaiveDateTime: TimestampMicrosecondType, TimestampNanosecondType, |unit| DataType::Timestamp(unit, None);
    NaiveTime: Time64MicrosecondType, Time64NanosecondType, DataType::Time64;
    TimeDelta: DurationMicrosecondType, DurationNanosecondType, DataType::Duration;
}

time!(
    NaiveDate: Date32Type, Date32Type::DATA_TYPE,
    |days: i32| NaiveDate::from_num_days_from_ce_opt(days.checked_add(EPOCH)?),
    |date| Ok(date.num_days_from_ce() - EPOCH)
);
