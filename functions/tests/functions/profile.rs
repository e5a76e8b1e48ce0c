//! `profile`.

use anabranch_core::arrow::array::*;
use anabranch_core::arrow::datatypes::DataType;
use anabranch_core::testing::Check;
use anabranch_functions::profile;

use crate::support::*;

const PERCENTS: [usize; 5] = [25, 50, 75, 95, 99];
/// As `docs/functions.md` states it.
const MOST_EXACT_VALUES: usize = 2048;

async fn quantiles(values: &[f64]) -> [f64; 5] {
    let check = Check::new(profile()).batch_sizes([1000]).substreams([1, 3]);
    let found = check.run(&table([float64("x", values)])).await.unwrap();
    PERCENTS.map(|percent| floats(&found[&format!("p{percent}")])[0].unwrap())
}

fn true_quantiles(values: &[f64]) -> [f64; 5] {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    PERCENTS.map(|percent| sorted[percent * (sorted.len() - 1) / 100])
}

async fn assert_within_one_percent(values: &[f64]) {
    for (found, exact) in quantiles(values).await.into_iter().zip(true_quantiles(values)) {
        assert!((found - exact).abs() <= 0.01 * exact.abs(), "{found} is far from {exact}");
    }
}

async fn described(column: Column) -> String {
    rows(&checked(profile(), [column]).await.unwrap()).remove(0)
}

#[tokio::test]
async fn a_small_table_has_quantiles_from_among_its_values() {
    assert_eq!(
        described(int64("n", &[1, 2, 3, 4, 5, 6, 7, 8, 9, 10])).await,
        "n | Int64 | 10 | 0 | 1 | 10 | 5.5 | 10 | 3.0 | 5.0 | 7.0 | 9.0 | 9.0"
    );
    let prices = Decimal128Array::from(vec![Some(110), None, Some(-7), Some(110)]);
    assert_eq!(
        described(column("p", prices.with_data_type(DataType::Decimal128(5, 2)))).await,
        "p | Decimal128(5, 2) | 4 | 1 | -0.07 | 1.10 | 0.71 | 2 | -0.07 | 1.1 | 1.1 | 1.1 | 1.1"
    );
}

#[tokio::test]
async fn quantiles_are_exact_up_to_the_stated_number_of_distinct_values() {
    let mut dice = fastrand::Rng::with_seed(1);
    let mut values: Vec<_> = (0..2 * MOST_EXACT_VALUES).map(|n| 2000.0 + (n / 2) as f64 / 7.0).collect();
    dice.shuffle(&mut values);
    assert_eq!(quantiles(&values).await, true_quantiles(&values));
    values.push(1.0);
    assert_within_one_percent(&values).await;
}

#[tokio::test]
async fn an_outlier_spoils_no_quantile() {
    for outlier in [i64::MAX as f64, 9.96921e36, f64::MAX, f64::MIN, 1e-300, -5e-324] {
        let few: Vec<_> = (0..100).map(|n| f64::from(1 + n % 5)).chain([outlier]).collect();
        assert_eq!(quantiles(&few).await[..3], true_quantiles(&few)[..3]);
        for sign in [1.0, -1.0] {
            let many = (0..4000).map(|n| sign * f64::from(n - 1500).max(1.0));
            assert_within_one_percent(&many.chain([outlier]).collect::<Vec<_>>()).await;
        }
    }
}

#[tokio::test]
async fn quantiles_keep_their_accuracy_over_the_whole_range_of_floats() {
    for seed in 0..4 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let any = std::iter::repeat_with(|| f64::from_bits(dice.u64(..)));
        assert_within_one_percent(
            &any.filter(|x| x.is_finite() && x.abs() > 1e-307).take(3000).collect::<Vec<_>>(),
        )
        .await;
    }
}

#[tokio::test]
async fn a_mean_is_rounded_once() {
    let least = f64::from_bits(1);
    for (values, mean) in [
        (&[1e308, 1e308][..], 1e308),
        (&[f64::MIN; 3], f64::MIN),
        (&[0.1; 3], 0.1),
        (&[1e308, 3.0, -1e308], 1.0),
        (&[least, least, 0.0], least),
        (&[1.0, f64::INFINITY], f64::INFINITY),
    ] {
        assert_eq!(floats(&checked(profile(), [float64("x", values)]).await.unwrap()["mean"]), [Some(mean)]);
    }
    let hundreds = Decimal128Array::from(vec![1, 2]).with_data_type(DataType::Decimal128(5, -2));
    let found = checked(profile(), [column("x", hundreds), int64("n", &[i64::MAX; 2])]).await.unwrap();
    assert_eq!(floats(&found["mean"]), [Some(150.0), Some(i64::MAX as f64)]);
}

#[tokio::test]
async fn extension_types_are_described_by_their_meaning() {
    const NO_QUANTILES: &str = "NULL | NULL | NULL | NULL | NULL";
    let time_tz =
        |hour: u64, east: i64| ((hour * 3_600_000_000) << 24 | (57_599 - east * 3600) as u64).to_le_bytes();
    let bits = BinaryArray::from_vec(vec![b"\x05\xfd", b"\x05\xf9"]);
    assert_eq!(
        described(hugeint("x", &[256, -1, 3])).await,
        "x | HUGEINT | 3 | 0 | -1 | 256 | 86.0 | 3 | -1.0 | 3.0 | 3.0 | 3.0 | 3.0"
    );
    assert!(
        described(uhugeint("x", &[u128::MAX, 255, 256])).await.contains(&format!("| 255 | {} |", u128::MAX))
    );
    for (column, expected) in [
        (bool8("x", &[1, 0, -7]), "BOOLEAN | 3 | 0 | false | true | NULL | 2"),
        (
            uuid("x", &[0xf << 124, 0xab]),
            "UUID | 2 | 0 | 00000000-0000-0000-0000-0000000000ab | f0000000-0000-0000-0000-000000000000 | NULL | 2",
        ),
        (
            duckdb("time_tz", fixed("x", [time_tz(3, -2), time_tz(6, 5)])),
            "TIMETZ | 2 | 0 | 06:00:00+05:00 | 03:00:00-02:00 | NULL | 2",
        ),
        (duckdb("bit", column("x", bits)), "BIT | 2 | 0 | 001 | 101 | NULL | 2"),
        (
            extension("arrow.json", column("x", StringArray::from(vec!["{}", "1"]))),
            "JSON | 2 | 0 | 1 | {} | NULL | 2",
        ),
        (foreign("x", &[1, 2]), "arrow.opaque | 2 | 0 | NULL | NULL | NULL | NULL"),
    ] {
        assert_eq!(described(column).await, format!("x | {expected} | {NO_QUANTILES}"));
    }
}

#[tokio::test]
async fn values_that_sql_finds_equal_count_once() {
    let found = checked(profile(), nestings(intervals("x", &[(0, 1, 0), (0, 0, 24)]))).await.unwrap();
    assert_eq!(integers(&found["distinct"]), [1; 4]);
}
