//! `approx_distinct`, and the keys that it groups by.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_core::Result;
use anabranch_core::arrow::array::*;
use anabranch_core::arrow::compute::cast;
use anabranch_core::arrow::datatypes::{DataType, IntervalDayTime};
use anabranch_core::testing::Check;
use anabranch_functions::approx_distinct;

use crate::support::*;

async fn count(column: Column) -> Result<i64> {
    Ok(integers(&checked(approx_distinct(), [column]).await?["result"])[0])
}

async fn grouped(key: Column) -> Result<RecordBatch> {
    let values = int64("value", &Vec::from_iter(0..key.1.len() as i64));
    Check::new(approx_distinct()).call(|call| call.group_by(["key"])).run(&table([key, values])).await
}

#[tokio::test]
async fn each_group_is_within_three_standard_errors() {
    let mut dice = fastrand::Rng::with_seed(3);
    let keys: Vec<_> = (0..20_000).map(|_| dice.i64(0..5)).collect();
    let values: Vec<_> = keys.iter().map(|&key| dice.i64(0..10_i64.pow(key as u32))).collect();
    let mut exact = BTreeMap::<_, BTreeSet<_>>::new();
    keys.iter().zip(&values).for_each(|(key, value)| _ = exact.entry(*key).or_default().insert(value));

    let check = Check::new(approx_distinct()).call(|call| call.group_by(["key"])).batch_sizes([3000]);
    let found = check.run(&table([int64("key", &keys), int64("value", &values)])).await.unwrap();
    assert_eq!(integers(&found["key"]), [0, 1, 2, 3, 4]);
    for (estimate, values) in integers(&found["result"]).into_iter().zip(exact.values()) {
        assert!(
            (estimate as f64 / values.len() as f64 - 1.0).abs() <= 0.025,
            "{estimate} for {}",
            values.len()
        );
    }
}

#[tokio::test]
async fn null_is_not_counted() {
    assert_eq!(count(column("x", StringArray::from(vec![Some(""), None, Some("")]))).await.unwrap(), 1);
    assert_eq!(count(column("x", Int8Array::new_null(2))).await.unwrap(), 0);
}

#[tokio::test]
async fn values_that_sql_finds_equal_count_once_at_any_depth() {
    let zeros_and_nans = float64("x", &[0.0, -0.0, f64::NAN, -f64::NAN]);
    let narrowed = |to| column("x", cast(&zeros_and_nans.1, &to).unwrap());
    let day_times =
        [(1, 0), (0, 86_400_000), (0, 1)].map(|(days, millis)| IntervalDayTime::new(days, millis));
    for flat in [
        narrowed(DataType::Float16),
        narrowed(DataType::Float32),
        narrowed(DataType::Dictionary(DataType::Int8.into(), DataType::Float64.into())),
        zeros_and_nans.clone(),
        intervals("x", &[(0, 1, 0), (0, 0, 24), (1, 0, 0), (0, 30, 0), (0, 29, 24)]),
        intervals("x", &[(0, 1, -1), (0, 0, 23)]),
        column("x", IntervalDayTimeArray::from_iter_values(day_times)),
        bool8("x", &[0, 1, -7]),
        hugeint("x", &[1, -1, 1]),
    ] {
        for column in nestings(flat) {
            assert_eq!(count(column.clone()).await.unwrap(), 2, "{column:?}");
        }
    }
}

#[tokio::test]
async fn an_extension_type_of_the_callers_own_counts_as_its_storage() {
    assert_eq!(count(extension("example.id", int64("x", &[1, 2, 1]))).await.unwrap(), 2);
}

#[tokio::test]
async fn values_that_cannot_be_compared_are_refused() {
    for column in nestings(foreign("x", &[1])) {
        assert_refused(count(column).await, "unknown extension type arrow.opaque");
    }
    assert_refused(count(intervals("x", &[(i32::MAX, 30, 0)])).await, "interval is too long");
}

#[tokio::test]
async fn keys_that_sql_finds_equal_are_one_group_or_are_refused() {
    let [flat, nested @ ..] = nestings(float64("key", &[-0.0, f64::NAN, 0.0, -f64::NAN]));
    assert_eq!(rows(&grouped(flat).await.unwrap()), ["0.0 | 2", "NaN | 2"]);
    let others = [intervals("key", &[(0, 1, 0)]), hugeint("key", &[1]), foreign("key", &[1])];
    for key in nested.into_iter().chain(others.into_iter().flat_map(nestings)) {
        assert_refused(grouped(key).await, "cannot be grouped by");
    }
    assert_eq!(integers(&grouped(uuid("key", &[1 << 127, 1, 1])).await.unwrap()["result"]), [2, 1]);
}
