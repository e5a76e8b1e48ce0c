//! Other units, zones and scales are converted without loss, or refused.

use std::sync::Arc;

use anabranch_core::arrow::array::*;
use anabranch_core::arrow::compute::cast;
use anabranch_core::arrow::datatypes::{DataType, IntervalDayTime, IntervalMonthDayNano, TimeUnit, i256};
use anabranch_core::chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Utc};
use anabranch_core::{Decimal, ErrorKind, Nanos, Result, RowValue};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{array, assert_reads, assert_refused, through};

const INEXACT: &str = "cannot be held exactly";
const UNITS: [TimeUnit; 4] =
    [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];

fn decimal<const P: u8, const S: u8>(text: &str) -> Option<Decimal<P, S>> {
    Some(text.parse().unwrap())
}

#[tokio::test]
async fn a_zone_changes_no_moment_and_is_never_guessed() {
    let seconds = || TimestampSecondArray::from(vec![Some(1_700_000_000), None]);
    for zone in ["UTC", "+05:30", "America/New_York", "Etc/UTC"] {
        assert_reads(seconds().with_timezone(zone), [DateTime::from_timestamp(1_700_000_000, 0), None]).await;
    }
    assert_refused(
        through::<DateTime<Utc>>(seconds()).await,
        "must be Timestamp(µs, \"UTC\"), but is Timestamp(s)",
    );
    assert_refused(through::<NaiveDateTime>(seconds().with_timezone("UTC")).await, "must be Timestamp(µs)");
    assert_refused(through::<NaiveDate>(seconds()).await, "must be Date32");
    assert_refused(through::<NaiveDateTime>(Int64Array::from(vec![1])).await, "but is Int64");
}

#[tokio::test]
async fn dates_and_times_of_day_change_their_unit() {
    assert_reads(Date64Array::from(vec![-86_400_000]), [NaiveDate::from_ymd_opt(1969, 12, 31)]).await;
    assert_refused(through::<NaiveDate>(Date64Array::from(vec![1])).await, INEXACT);
    assert_refused(through::<NaiveDate>(Date64Array::from(vec![i64::MAX])).await, "overflow");
    assert_reads(Time32SecondArray::from(vec![3661]), [NaiveTime::from_hms_opt(1, 1, 1)]).await;
    assert_reads(
        Time32MillisecondArray::from(vec![1]),
        [NaiveTime::from_hms_milli_opt(0, 0, 0, 1).map(Nanos)],
    )
    .await;
    assert_refused(through::<NaiveTime>(Time64NanosecondArray::from(vec![1])).await, INEXACT);
}

#[tokio::test]
async fn an_interval_without_months_is_a_length_of_time() {
    let interval = |months, days, nanos| {
        IntervalMonthDayNanoArray::from(vec![Some(IntervalMonthDayNano::new(months, days, nanos)), None])
    };
    assert_reads(interval(0, 2, -1000), [Some(TimeDelta::hours(48) - TimeDelta::microseconds(1)), None])
        .await;
    assert_reads(interval(0, 0, 1), [Some(Nanos(TimeDelta::nanoseconds(1))), None]).await;
    assert_reads(interval(0, 1_000_000, 0), [Some(TimeDelta::days(1_000_000)), None]).await;
    let day_time = IntervalDayTimeArray::from(vec![IntervalDayTime::new(1, 1)]);
    assert_reads(day_time, [Some(TimeDelta::milliseconds(86_400_001))]).await;
    assert_refused(through::<TimeDelta>(interval(1, 0, 0)).await, "a month has no fixed length");
    assert_refused(through::<TimeDelta>(interval(0, 0, 1)).await, INEXACT);
    assert_refused(through::<TimeDelta>(interval(0, i32::MAX, 0)).await, INEXACT);
}

#[tokio::test]
async fn an_integer_becomes_a_decimal_if_it_fits() {
    assert_reads(Int8Array::from(vec![-128]), [decimal::<38, 30>("-128")]).await;
    assert_reads(UInt64Array::from(vec![u64::MAX]), [decimal::<22, 2>("18446744073709551615")]).await;
    assert_refused(through::<Decimal<4, 2>>(Int32Array::from(vec![100])).await, "column `value`");
    assert_refused(through::<Decimal<38, 37>>(Int64Array::from(vec![i64::MAX])).await, "column `value`");
    assert_refused(through::<Decimal<4, 2>>(StringArray::from(vec!["1"])).await, "but is Utf8");
}

#[tokio::test]
async fn a_float_becomes_the_decimal_that_it_is_written_as() {
    let floats = Float64Array::from(vec![Some(1.1), Some(-0.0), None, Some(1e-7), Some(2_f64.powi(63))]);
    let written = [Some("1.1"), Some("0"), None, Some("0.0000001"), Some("9223372036854775808")];
    assert_reads(floats, written.map(|text| decimal::<38, 18>(text?))).await;
    assert_reads(Float32Array::from(vec![0.1]), [decimal::<18, 12>("0.1")]).await;
    for float in [0.1 + 0.2, 0.005, 1e300, f64::NAN, f64::INFINITY] {
        assert_refused(through::<Decimal<18, 2>>(Float64Array::from(vec![float])).await, INEXACT);
    }
}

#[tokio::test]
async fn what_is_behind_a_null_is_not_converted() {
    let nulls = || Some(vec![true, false].into());
    let wide = Decimal256Array::new(vec![i256::ONE, i256::MAX].into(), nulls());
    assert_reads(wide.with_precision_and_scale(9, 2).unwrap(), [decimal::<18, 2>("0.01"), None]).await;
    let seconds = TimestampSecondArray::new(vec![0, i64::MAX].into(), nulls());
    assert_reads(seconds, [Some(DateTime::UNIX_EPOCH.naive_utc()), None]).await;
}

/// `units` times ten to the power of `shift`, if that is whole.
fn shifted(units: i128, shift: i32) -> Option<i128> {
    let factor = 10_i128.checked_pow(shift.unsigned_abs());
    match shift < 0 {
        _ if units == 0 => Some(0),
        true => factor.filter(|factor| units % factor == 0).map(|factor| units / factor),
        false => units.checked_mul(factor?),
    }
}

/// The conversion gives `expected`, or is refused if there is none.
fn assert_exact(outcome: impl Future<Output = Result<ArrayRef>>, expected: Option<ArrayRef>) {
    let outcome =
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(outcome);
    assert_eq!(outcome.map_err(|error| error.kind()), expected.ok_or(ErrorKind::InvalidArgument));
}

fn assert_rescales<const P: u8, const S: u8>(column: &ArrayRef, units: i128, scale: i8) {
    let expected = shifted(units, i32::from(S) - i32::from(scale))
        .filter(|it| it.unsigned_abs() < 10_u128.pow(P.into()));
    let expected = expected.map(|units| array([Decimal::<P, S>::from_units(units)]));
    assert_exact(through::<Decimal<P, S>>(column.clone()), expected);
}

fn assert_counts<T: RowValue>(column: &ArrayRef, ticks: Option<i128>) {
    let ticks = ticks.and_then(|ticks| i64::try_from(ticks).ok());
    let expected = ticks.map(|ticks| cast(&array([ticks]), &T::data_type().unwrap()).unwrap());
    assert_exact(through::<T>(column.clone()), expected);
}

/// Numbers of every size, many of which end in zeros.
fn ticks() -> impl Strategy<Value = i64> {
    let round = (any::<i64>(), 0..63_u32, 0..10_u32)
        .prop_map(|(bits, less, zeros)| (bits >> less) / 10_i64.pow(zeros) * 10_i64.pow(zeros));
    prop_oneof![9 => round, 1 => prop::sample::select(vec![i64::MIN, i64::MAX, -1, 0])]
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_unit_changes_exactly_or_not_at_all(ticks in ticks(), unit in 0..4_i32) {
        let in_unit = |data_type| cast(&array([ticks]), &data_type).unwrap();
        let (micros, nanos) = (shifted(ticks.into(), 6 - 3 * unit), shifted(ticks.into(), 9 - 3 * unit));
        let lengths = in_unit(DataType::Duration(UNITS[unit as usize]));
        assert_counts::<TimeDelta>(&lengths, micros);
        assert_counts::<Nanos<TimeDelta>>(&lengths, nanos);
        let moments = in_unit(DataType::Timestamp(UNITS[unit as usize], Some("-08:00".into())));
        let years = [DateTime::<Utc>::MIN_UTC, DateTime::<Utc>::MAX_UTC].map(|it| i128::from(it.timestamp_micros()));
        assert_counts::<DateTime<Utc>>(&moments, micros.filter(|it| (years[0]..=years[1]).contains(it)));
        assert_counts::<Nanos<DateTime<Utc>>>(&moments, nanos);
    }

    #[test]
    fn a_scale_changes_exactly_or_not_at_all(ticks in ticks(), zeros in 0..20_u32, scale in -3..=9_i8, width in 0..4) {
        let units = i128::from(ticks) * 10_i128.pow(zeros);
        let (units, column): (_, ArrayRef) = match width {
            0 => {
                let units = ticks % 10_i64.pow(9);
                (units.into(), Arc::new(Decimal32Array::from(vec![units as i32]).with_precision_and_scale(9, scale)?))
            }
            1 => {
                let units = ticks % 10_i64.pow(18);
                (units.into(), Arc::new(Decimal64Array::from(vec![units]).with_precision_and_scale(18, scale)?))
            }
            2 => (units, Arc::new(Decimal128Array::from(vec![units]).with_precision_and_scale(38, scale)?)),
            _ => (units, Arc::new(Decimal256Array::from(vec![i256::from_i128(units)]).with_precision_and_scale(50, scale)?)),
        };
        assert_rescales::<18, 2>(&column, units, scale);
        assert_rescales::<38, 0>(&column, units, scale);
        assert_rescales::<38, 20>(&column, units, scale);
    }
}
