//! `sum_columns` and `partial_sum`.

use anabranch_core::Result;
use anabranch_core::arrow::array::*;
use anabranch_core::arrow::compute::cast;
use anabranch_core::arrow::datatypes::{DataType, Int32Type};
use anabranch_functions::{partial_sum, sum_columns};

use crate::support::*;

async fn sums(columns: impl IntoIterator<Item = Column> + Clone) -> Result<RecordBatch> {
    let whole = checked(sum_columns(), columns.clone()).await?;
    assert_eq!(checked(partial_sum(), columns).await?, whole);
    Ok(whole)
}

async fn sum(column: Column) -> Result<String> {
    Ok(rows(&sums([column]).await?).remove(0))
}

fn cents(values: Vec<i128>) -> Column {
    column("x", Decimal128Array::from(values).with_data_type(DataType::Decimal128(38, 2)))
}

#[tokio::test]
async fn an_integer_sum_overflows_only_if_its_total_does() {
    let near_the_top = Int64Array::from(vec![Some(i64::MAX), Some(1), None, Some(-2)]);
    assert_eq!(integers(sums([column("x", near_the_top)]).await.unwrap().column(0)), [i64::MAX - 1]);
    assert_eq!(
        integers(sums([column("x", UInt8Array::from(vec![200, 200]))]).await.unwrap().column(0)),
        [400]
    );
    let error = sum(column("x", UInt64Array::from(vec![u64::MAX]))).await.unwrap_err();
    assert_eq!(error.message(), "the sum of `x` overflows Int64");
}

#[tokio::test]
async fn floats_and_decimals_are_summed_exactly() {
    assert_eq!(sum(float64("x", &[1e100, 0.1, -1e100])).await.unwrap(), "0.1");
    assert_eq!(sum(cents(vec![150, -25])).await.unwrap(), "1.25");
    assert_refused(sum(cents(vec![10_i128.pow(38) - 1, 1])).await, "overflows");
}

#[tokio::test]
async fn random_floats_give_the_float_nearest_to_their_sum() {
    for seed in 0..10 {
        let mut dice = fastrand::Rng::with_seed(seed);
        // Each term is a float exactly, and Rust rounds their total to the nearest.
        let terms: Vec<_> = (0..30).map(|_| i128::from(dice.i64(..) >> 11) << dice.u32(..60)).collect();
        let scale = 2_f64.powi(dice.i32(-900..900));
        let input: Vec<_> = terms.iter().map(|&term| term as f64 * scale).collect();
        let expected = terms.iter().sum::<i128>() as f64 * scale;
        assert_eq!(
            floats(sums([float64("x", &input)]).await.unwrap().column(0)),
            [Some(expected)],
            "seed {seed}"
        );
    }
}

#[tokio::test]
async fn no_rows_and_only_nulls_sum_to_zero() {
    assert_eq!(sum(column("x", Int32Array::new_null(0))).await.unwrap(), "0");
    assert_eq!(sum(column("x", Int32Array::new_null(3))).await.unwrap(), "0");
    assert_eq!(sum(column("x", Float64Array::new_null(3))).await.unwrap(), "0.0");
}

#[tokio::test]
async fn dictionaries_and_runs_are_summed_by_their_values() {
    let coded =
        cast(&int64("", &[5, 5, 7]).1, &DataType::Dictionary(DataType::Int8.into(), DataType::Int64.into()));
    let runs = RunArray::<Int32Type>::try_new(&vec![2, 3].into(), &Int64Array::from(vec![5, 7])).unwrap();
    assert_eq!(
        rows(&sums([column("coded", coded.unwrap()), column("runs", runs)]).await.unwrap()),
        ["17 | 17"]
    );
}

#[tokio::test]
async fn extension_types_are_summed_only_if_they_are_numbers() {
    let bignum = BinaryArray::from_vec(vec![b"\x7f\xff\xfd\xfe\xd3", b"\x80\x00\x01\x07"]);
    let found = sums([
        bool8("flag", &[1, 1]),
        hugeint("huge", &[i128::MIN, i128::MAX]),
        int64("n", &[1, 2]),
        foreign("foreign", &[1, 2]),
        uhugeint("unsigned", &[1 << 100, 1]),
        uuid("id", &[1, 2]),
        duckdb("bignum", column("big", bignum)),
    ]);
    let found = found.await.unwrap();
    let names: Vec<_> = found.schema_ref().fields().iter().map(|field| field.name()).collect();
    assert_eq!(names, ["huge", "n", "unsigned", "big"]);
    assert_eq!(rows(&found), [format!("-1 | 3 | {} | -293", (1_u128 << 100) + 1)]);
    assert_refused(sum(uhugeint("x", &[u128::MAX])).await, "overflows Decimal128(38, 0)");
    assert_refused(
        sum(duckdb("bignum", column("x", BinaryArray::from_vec(vec![b"\x80"])))).await,
        "not a valid BIGNUM",
    );
}

#[tokio::test]
async fn input_with_no_numeric_column_is_refused() {
    for column in [column("x", StringArray::from(vec!["a"])), bool8("x", &[1])] {
        assert_refused(sum(column).await, "no numeric column");
    }
}
