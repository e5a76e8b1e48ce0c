//! The table `t`, whose few awkward values repeat, so that a filter's literal meets them.

use std::sync::{Arc, LazyLock};

use anabranch::arrow::array::*;
use fastrand::Rng;

pub const ROWS: usize = 1200;
pub const BATCH_ROWS: usize = 50;

const FLOATS: [f64; 9] =
    [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 1.5, -2.25, 1e300];
pub const TEXTS: [&str; 8] = ["", "a", "ab", "a%", "B", "é", "a b", "z'z"];
/// 2026-03-29T01:00:00Z, when Berlin's clocks went forward, in nanoseconds.
const CLOCK_CHANGE: i64 = 1_774_746_000_000_000_000;
const HALF_HOUR: i64 = 1_800_000_000_000;

pub static TABLE: LazyLock<RecordBatch> = LazyLock::new(|| {
    let rng = &mut Rng::with_seed(18);
    let instant = |rng: &mut Rng| CLOCK_CHANGE + rng.i64(-6..=6) * HALF_HOUR + rng.i64(-1..=1);
    let float = |rng: &mut Rng| FLOATS[rng.usize(..FLOATS.len())];
    let decimals = Decimal128Array::from(column(rng, |rng| rng.i128(-4..=4) * 25));
    RecordBatch::try_from_iter([
        ("id", Arc::new(Int64Array::from_iter_values(0..ROWS as i64)) as ArrayRef),
        ("k", Arc::new(Int32Array::from(column(rng, |rng| rng.i32(-1..6))))),
        ("n", Arc::new(Int64Array::from(column(rng, |rng| rng.i64(-500..500))))),
        ("x", Arc::new(Float64Array::from(column(rng, float)))),
        ("y", Arc::new(Float32Array::from(column(rng, |rng| float(rng) as f32)))),
        ("s", Arc::new(StringArray::from(column(rng, |rng| TEXTS[rng.usize(..TEXTS.len())])))),
        ("b", Arc::new(BooleanArray::from(column(rng, Rng::bool)))),
        ("d", Arc::new(decimals.with_precision_and_scale(10, 2).unwrap())),
        ("day", Arc::new(Date32Array::from(column(rng, |rng| 20_541 + rng.i32(-2..=2))))),
        (
            "zoned",
            Arc::new(TimestampNanosecondArray::from(column(rng, instant)).with_timezone("Europe/Berlin")),
        ),
        ("naive", Arc::new(TimestampMicrosecondArray::from(column(rng, |rng| instant(rng) / 1000)))),
    ])
    .unwrap()
});

fn column<T>(rng: &mut Rng, mut value: impl FnMut(&mut Rng) -> T) -> Vec<Option<T>> {
    (0..ROWS).map(|_| (rng.u8(..8) > 0).then(|| value(rng))).collect()
}

pub fn partitions(count: usize) -> Vec<Vec<RecordBatch>> {
    let batches =
        |first| (first..ROWS / BATCH_ROWS).step_by(count).map(|at| TABLE.slice(at * BATCH_ROWS, BATCH_ROWS));
    (0..count).map(|first| batches(first).collect()).collect()
}
