//! Row transforms that are a closure which returns an iterator.

use std::iter::repeat_with;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use anabranch_core::arrow::array::{AsArray, StringArray};
use anabranch_core::testing::Check;
use anabranch_core::*;

use super::{apply, array, assert_refused, boom, call_on, table};
use crate::support::*;

#[derive(RowValue)]
struct Word {
    place: i64,
    word: String,
}

#[tokio::test]
async fn the_fields_of_a_struct_are_the_columns() {
    fn words(text: &str) -> impl Iterator<Item = Word> {
        (0..).zip(text.split_whitespace()).map(|(place, word)| Word { place, word: word.into() })
    }
    let input = table([Arc::new(StringArray::from(vec![Some("a b"), None, Some(""), Some("c")])) as _]);
    let check =
        Check::new(Function::from_iter_fn("words", ["text"], words)).call(|call| call.parent_row(true));
    let check =
        check.substreams([1]).with_pushdown().with_empty_batches().with_encodings().with_large_state();
    let output = check.run(&input).await.unwrap();
    assert_eq!(&output["word"], &array(["a", "b", "c"].map(String::from)));
    assert_eq!((&output["place"], &output["parent_row"]), (&array([0_i64, 1, 0]), &array([0_i64, 0, 3])));
}

#[tokio::test]
async fn rows_may_come_in_a_vec_an_option_or_a_result() {
    let functions = [
        Function::from_iter_fn("f", ["n"], |n: i64| 0..n),
        Function::from_iter_fn("f", ["n"], |n: i64| Vec::from_iter(0..n)),
        Function::from_iter_fn("f", ["n"], |n: i64| (n > 0).then_some(0..n)),
        Function::from_iter_fn("f", ["n"], |n: i64| u32::try_from(n).map(|_| 0..n)),
        Function::from_iter_fn("f", ["n"], |n: i64| (0..n).map(|i| i.to_string().parse::<i64>())),
    ];
    for function in functions {
        let output = apply(function, array([2_i64, 0, 10_000])).await.unwrap();
        assert_eq!(&output, &array((0..2_i64).chain(0..10_000)));
    }
    let nulls = Function::from_iter_fn("f", ["n"], |n: Option<i64>| vec![n, None]);
    let output = apply(nulls, i64::array([None, Some(1)]).unwrap()).await.unwrap();
    assert_eq!(&output, &i64::array([None, None, Some(1), None]).unwrap());
}

#[tokio::test]
async fn a_row_that_fails_halfway_gives_none_of_its_items() {
    let fussy = Function::from_iter_fn("f", ["n"], |n: i64| {
        (0..2).map(move |i| match (n, i) {
            (1, 1) => Err(Error::invalid("no good")),
            (2, 1) => boom(),
            (3, 1) => Ok(Decimal::<2, 0>::from_units(100)),
            _ => Ok(Decimal::from_units((10 * n + i).into())),
        })
    });
    let runtime = runtime([fussy]);
    for (n, reason) in [(1, "invalid_argument"), (2, "handler_panicked"), (3, "invalid_argument")] {
        let error = call_on(&runtime, Call::new("f"), batch([0, 4, n, 5])).await.unwrap_err();
        assert_eq!((error.reason(), error.row()), (reason, Some(2)), "{error}");
    }
    let call = Call::new("f").on_error(OnError::Column).parent_row(true);
    let output = call_on(&runtime, call, batch(0..5)).await.unwrap();
    let expected = [Some(0), Some(1), None, None, None, Some(40), Some(41)];
    assert_eq!(
        &output["result"],
        &RowValue::array(expected.map(|it| it.map(Decimal::<2, 0>::from_units))).unwrap()
    );
    assert_eq!(&output["parent_row"], &array([0_i64, 0, 1, 2, 3, 4, 4]));
    assert_eq!(output["error"].as_string::<i32>().value(2), "no good");
}

#[tokio::test]
async fn an_err_is_never_taken_for_no_rows() {
    let parse = Function::from_iter_fn("f", ["text"], |text: &str| text.parse::<i64>().map(|n| 0..n));
    assert_refused(
        apply(parse, array(["1", "x"].map(String::from))).await,
        "invalid digit found in string (row 1",
    );
}

#[tokio::test]
async fn an_endless_iterator_stops_at_the_memory_budget() {
    const BUDGET: usize = 8 << 20;
    for item_bytes in [100, 100_000] {
        let made = Arc::new(AtomicUsize::new(0));
        let counter = made.clone();
        let endless = Function::from_iter_fn("f", ["n"], move |_: i64| {
            let counter = counter.clone();
            repeat_with(move || {
                counter.fetch_add(item_bytes, SeqCst);
                vec![0_u8; item_bytes]
            })
        });
        let runtime = limited([endless], |limits| limits.memory_budget = BUDGET);
        let error = call_on(&runtime, Call::new("f"), batch([1])).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ResourceExhausted, "{error}");
        assert!(made.load(SeqCst) <= BUDGET, "it made {made:?} bytes in items of {item_bytes}");
        assert_idle(&runtime).await;
    }
}
