//! The functions that keep nothing between batches: `echo`, `explode`, `sequence` and `sha256`.

use anabranch_core::Call;
use anabranch_core::arrow::array::*;
use anabranch_core::filter::col;
use anabranch_core::testing::Check;
use anabranch_functions::{Access, echo, explode, sequence};

use crate::support::*;

#[tokio::test]
async fn echo_keeps_values_and_extension_types() {
    let columns = [nestings(hugeint("n", &[1, -1, i128::MAX])), nestings(foreign("m", &[1, 2, 3]))].concat();
    assert_eq!(checked(echo(), columns.clone()).await.unwrap(), table(columns));
}

#[tokio::test]
async fn echo_filters_before_it_projects() {
    let input = table([int64("n", &[1, 2, 3]), uuid("id", &[1, 1 << 127, 2])]);
    let filter = col("id").gt("00000000-0000-0000-0000-000000000001");
    let found = Check::new(echo()).call(|call| call.filter(filter).columns(["n"])).run(&input).await.unwrap();
    assert_eq!(rows(&found), ["2", "3"]);
}

#[tokio::test]
async fn explode_counts_for_each_row_in_pages_of_any_size() {
    let mut dice = fastrand::Rng::with_seed(5);
    let counts: Vec<_> = (0..25).map(|_| (dice.u8(..8) > 0).then(|| dice.i32(-2..7))).collect();
    let expected: Vec<_> = (counts.iter().enumerate())
        .flat_map(|(row, count)| (0..count.unwrap_or(0)).map(move |i| format!("{i} | {row}")))
        .collect();
    let input = table([column("n", Int32Array::from(counts))]);
    for page_size in [1, 4, 2048] {
        let call = Call::new("explode").arg("page_size", page_size);
        let numbered = fan_out(&Access::default(), call.clone().parent_row(true), &input, 1).await.unwrap();
        assert_eq!(rows(&numbered), expected);
        let found = Check::new(explode()).call(|_| call).run(&input).await.unwrap();
        assert_eq!(&found["i"], &numbered["i"]);
    }
}

#[tokio::test]
async fn sha256_takes_text_and_binary() {
    const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let digests = async |column| fan_out(&Access::default(), Call::new("sha256"), &table([column]), 1).await;
    let text = column("x", StringArray::from(vec![Some("abc"), None]));
    let binary = column("x", LargeBinaryArray::from(vec![Some(&b"abc"[..]), None]));
    for column in [text.clone(), extension("arrow.json", text), binary.clone()] {
        assert_eq!(rows(&digests(column).await.unwrap()), [ABC, "NULL"]);
    }
    assert_eq!(rows(&digests(column("x", NullArray::new(2))).await.unwrap()), ["NULL"; 2]);
    assert_refused(digests(hugeint("x", &[1])).await, "is HUGEINT");
    assert_refused(digests(duckdb("bit", binary)).await, "is BIT");
}

#[tokio::test]
async fn sequence_gives_each_number_once() {
    for (count, batch_size) in [(0, 1), (1, 1), (200, 1), (1000, 7), (1000, 2048)] {
        let check = Check::new(sequence()).call(|call| call.positional(count).arg("batch_size", batch_size));
        assert_eq!(integers(&check.scan().await.unwrap()["n"]), Vec::from_iter(0..count));
    }
}

#[tokio::test]
async fn sequence_makes_only_what_its_filters_may_keep() {
    for (filter, expected) in [
        (col("n").gt(i64::MAX - 3), &[i64::MAX - 2, i64::MAX - 1][..]),
        (col("n").le(1_i64), &[0, 1]),
        (col("n").gt(5_i64).and(col("n").lt(3_i64)), &[]),
    ] {
        let check = Check::new(sequence()).call(|call| call.positional(i64::MAX).filter(filter));
        assert_eq!(integers(&check.scan().await.unwrap()["n"]), expected);
    }
}
