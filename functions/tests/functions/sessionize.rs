//! `sessionize`.

use anabranch_core::Result;
use anabranch_core::arrow::array::*;
use anabranch_core::testing::Check;
use anabranch_functions::sessionize;

use crate::support::*;

async fn sessions(key: Column, time: Column, gap_seconds: f64) -> Result<RecordBatch> {
    Check::new(sessionize())
        .batch_sizes([1, 7])
        .substreams([1, 3])
        .call(|call| call.arg("key", "key").arg("time", "time").arg("gap_seconds", gap_seconds))
        .run(&table([time, key]))
        .await
}

/// The sessions of events that all came at once, so that each key has one.
async fn by_key(key: Column) -> Result<RecordBatch> {
    let time = int64("time", &vec![0; key.1.len()]);
    sessions(key, time, 0.0).await
}

#[tokio::test]
async fn random_events_give_the_sessions_of_a_walk_in_sorted_order() {
    for seed in 0..5 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let mut events: Vec<_> = (0..80).map(|_| (dice.i64(0..3), dice.i64(-60..60))).collect();
        let (keys, times): (Vec<_>, Vec<_>) = events.iter().copied().unzip();
        let gap = dice.i64(0..8);
        let found = sessions(int64("key", &keys), int64("time", &times), gap as f64).await.unwrap();

        events.sort_unstable();
        let walked = events.chunk_by(|a, b| a.0 == b.0 && b.1 - a.1 <= gap);
        let expected = walked
            .map(|run| format!("{} | {} | {} | {}", run[0].0, run[0].1, run[run.len() - 1].1, run.len()));
        assert_eq!(rows(&found), expected.collect::<Vec<_>>(), "seed {seed}");
    }
}

#[tokio::test]
async fn null_is_a_key_but_not_a_time() {
    let keys = StringArray::from(vec![None, Some("a"), None, Some("b")]);
    let times = TimestampMillisecondArray::from(vec![Some(300), Some(0), Some(0), None]);
    let found = sessions(column("key", keys), column("time", times), 0.3).await.unwrap();
    assert_eq!(rows(&found.project(&[0, 3]).unwrap()), ["a | 1", "NULL | 2"]);
}

#[tokio::test]
async fn keys_that_sql_finds_equal_are_one_at_any_depth() {
    for flat in [
        float64("key", &[f64::NAN, -0.0, -f64::NAN, 0.0, 0.0]),
        intervals("key", &[(1, 0, 0), (0, 1, 0), (0, 30, 0), (0, 0, 24), (0, 1, 0)]),
        bool8("key", &[1, 0, -7, 0, 0]),
    ] {
        for key in nestings(flat) {
            assert_eq!(integers(&by_key(key.clone()).await.unwrap()["events"]), [3, 2], "{key:?}");
        }
    }
}

#[tokio::test]
async fn a_key_comes_back_as_one_of_its_events_had_it() {
    let (field, key) = intervals("key", &[(0, 45, 0)]);
    assert_eq!(&by_key((field, key.clone())).await.unwrap()["key"], &key);
}

#[tokio::test]
async fn wide_integers_are_sorted_as_numbers() {
    for flat in [
        hugeint("key", &[256, 1, -1, 256, 1, 256]),
        uhugeint("key", &[u128::MAX, 256, 1, 256, u128::MAX, u128::MAX]),
    ] {
        for key in nestings(flat) {
            let found = by_key(key.clone()).await.unwrap();
            assert_eq!(integers(&found["events"]), [1, 2, 3]);
            assert_eq!(found.schema_ref().field(0), &key.0);
        }
    }
    let found = sessions(int64("key", &[7; 3]), hugeint("time", &[256, -1, 255]), 1.0).await.unwrap();
    assert_eq!(rows(&found), ["7 | -1 | -1 | 1", "7 | 255 | 256 | 2"]);
}

#[tokio::test]
async fn what_is_no_key_or_no_time_is_refused() {
    for key in nestings(foreign("key", &[1])) {
        assert_refused(by_key(key).await, "unknown extension type arrow.opaque");
    }
    for (time, cause) in [
        (bool8("time", &[1]), "not Boolean"),
        (foreign("time", &[1]), "not arrow.opaque"),
        (uhugeint("time", &[u128::MAX]), "more than 38 digits"),
        (float64("time", &[f64::NAN]), "NaN or infinite"),
    ] {
        assert_refused(sessions(int64("key", &[1]), time, 1.0).await, cause);
    }
}
