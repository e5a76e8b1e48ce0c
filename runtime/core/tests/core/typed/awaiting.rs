//! Scalars that are an async closure.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::arrow::array::{AsArray, StringArray};
use anabranch_core::testing::Check;
use anabranch_core::*;
use tokio::time::sleep;

use super::{array, boom, call_on, table};
use crate::support::*;

fn hooked(hook: &Hook) -> Function {
    let hook = hook.clone();
    Function::from_async_fn("f", ["n"], async move |n: i64| hook.fire().await.map(|()| n))
}

#[tokio::test]
async fn it_borrows_its_row_and_its_captures_across_an_await() {
    let greeting = Arc::new("hello".to_owned());
    let greet =
        Function::from_async_fn("f", ["name", "times"], async move |name: &str, times: Option<i64>| {
            tokio::task::yield_now().await;
            vec![format!("{greeting} {name}"); times.unwrap_or(1) as usize].into_boxed_slice()
        });
    assert!(greet.metadata().handles_nulls);
    let names = Arc::new(StringArray::from(vec![Some("ada"), None, Some("bo")]));
    let input = table([names as _, i64::array([Some(2), Some(1), None]).unwrap()]);
    let output = Check::new(greet).with_empty_batches().with_encodings().run(&input).await.unwrap();
    let expected = [Some(vec!["hello ada".to_owned(); 2]), None, Some(vec!["hello bo".to_owned()])];
    assert_eq!(output.column(0), &RowValue::array(expected).unwrap());
}

#[tokio::test(start_paused = true)]
async fn rows_overlap_up_to_the_limit_and_keep_their_order() {
    for (limit, expected) in [(None, 32), (Some(3), 3)] {
        let hook = Hook::new(|call| async move {
            sleep(Duration::from_millis(100 - call as u64 % 7)).await;
            Ok(())
        });
        let function = limit.into_iter().fold(hooked(&hook), Function::with_max_workers);
        let output = run(&runtime([function]), Call::new("f"), vec![batch(0..100)]).await.unwrap();
        assert_eq!((output, hook.calls(), hook.peak()), (Vec::from_iter(0..100), 100, expected));
    }
}

#[tokio::test]
async fn a_panic_repeats_only_its_own_row() {
    let hook = Hook::panicking(|call| call == 5);
    let output = run(&runtime([hooked(&hook)]), Call::new("f"), vec![batch(0..10)]).await.unwrap();
    assert_eq!((output, hook.calls()), (Vec::from_iter(0..10), 11));
}

#[tokio::test(start_paused = true)]
async fn an_error_a_panic_and_a_hang_each_fail_their_row() {
    async fn fussy(n: i64) -> Result<i64> {
        match n {
            1 => Err(Error::invalid("no good")),
            2 => boom(),
            3 => std::future::pending().await,
            _ => Ok(n),
        }
    }
    let runtime = runtime([Function::from_async_fn("f", ["n"], fussy)]);
    for (n, reason) in [(1, "invalid_argument"), (2, "handler_panicked"), (3, "deadline_exceeded")] {
        let error = run(&runtime, Call::new("f"), vec![batch([0, 4, n, 5])]).await.unwrap_err();
        assert_eq!((error.reason(), error.row()), (reason, Some(2)), "{error}");
    }
    let call = Call::new("f").on_error(OnError::Column);
    let output = call_on(&runtime, call, table([array(0..5_i64)])).await.unwrap();
    assert_eq!(&output["result"], &i64::array([Some(0), None, None, None, Some(4)]).unwrap());
    assert_eq!(output["error"].as_string::<i32>().value(1), "no good");
    assert_idle(&runtime).await;
}
