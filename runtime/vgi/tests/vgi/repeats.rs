//! HTTP requests that come twice.

use anabranch_vgi::VgiService;

use crate::client::{Response, Sum, post, talk};
use crate::fixture::{runtime, service};
use crate::wire::*;

fn unsequenced() -> VgiService {
    VgiService::builder(runtime([])).allow_unsequenced_over_http(true).build().unwrap()
}

async fn update(sum: &Sum, cookie: Option<&str>, value: i64) -> Response {
    post(&sum.service, "/vgi.v2/aggregate_update", cookie, sum.update_request(&[(0, value)])).await
}

#[tokio::test]
async fn an_aggregate_counts_equal_chunks_and_skips_repeats() {
    let sum = Sum::bind(service()).await;
    let mut cookie = update(&sum, None, 100).await.cookie;
    for _ in 0..3 {
        let lost = update(&sum, cookie.as_deref(), 1).await;
        let answered = update(&sum, cookie.as_deref(), 1).await;
        assert_eq!((lost.read.error, answered.read.error), (None, None));
        assert!(![&cookie, &lost.cookie].contains(&&answered.cookie));
        cookie = answered.cookie.map(|ours| format!("sticky=1; {ours}"));
    }
    for _ in 0..2 {
        post(&sum.service, "/vgi.v2/aggregate_combine", cookie.as_deref(), sum.combine_request(0, 1))
            .await
            .read
            .ok();
    }
    assert_eq!(sum.values(&[0, 1]).await, [Some(103); 2]);
}

#[tokio::test]
async fn without_our_cookie_an_equal_update_fails_the_run() {
    let sum = Sum::bind(service()).await;
    update(&sum, Some("sticky=1"), 1).await.read.ok();
    update(&sum, Some("sticky=1"), 2).await.read.ok();
    update(&sum, Some("sticky=1"), 1).await.read.assert_fails("repeated_request");
    sum.finalize(&[0]).await.assert_fails("repeated_request");
}

#[tokio::test]
async fn a_cookie_that_stops_changing_is_noticed_at_finalize() {
    let sum = Sum::bind(service()).await;
    let stuck = update(&sum, None, 100).await.cookie;
    for _ in 0..2 {
        update(&sum, stuck.as_deref(), 1).await.read.ok();
    }
    let finalized =
        post(&sum.service, "/vgi.v2/aggregate_finalize", stuck.as_deref(), sum.finalize_request(&[0]));
    finalized.await.read.assert_fails("repeated_request");
}

#[tokio::test]
async fn an_unsequenced_aggregate_counts_every_request_and_sets_no_cookie() {
    let sum = Sum::bind(unsequenced()).await;
    for _ in 0..2 {
        assert_eq!(update(&sum, None, 1).await.cookie, None);
    }
    assert_eq!(sum.values(&[0]).await, [Some(2)]);
}

/// Posts each value as a batch of `sum_columns`, whatever the replies say, and then reads the result.
async fn buffered(service: VgiService, values: &[i64]) -> Read {
    let call = bind("sum_columns", Some(&numbers([])));
    let sink = init(&call, &[("phase", cell("TABLE_BUFFERING"))]);
    let execution = post(&service, "/vgi.v2/init/init", None, sink).await.read.ok().execution();
    for &value in values {
        let fields = [execution.clone(), ("input_batch", nested(&numbers([value])))];
        post(&service, "/vgi.v2/table_buffering_process", None, request("table_buffering_process", &fields))
            .await;
    }
    talk(&service, &[init(&call, &[("phase", cell("TABLE_BUFFERING_FINALIZE")), execution]), ticks(2)]).await
}

#[tokio::test]
async fn a_buffering_batch_that_comes_twice_fails_the_execution() {
    assert_eq!(first_column(&buffered(service(), &[1, 2, 3]).await.output()), [6]);
    buffered(service(), &[1, 2, 1]).await.assert_fails("repeated_request");
    assert_eq!(first_column(&buffered(unsequenced(), &[1, 2, 1]).await.output()), [4]);
}

#[tokio::test]
async fn a_turn_of_a_stream_that_comes_twice_counts_once() {
    const TOKENS: [&str; 2] = ["vgi_rpc.call_state#b64", "vgi_rpc.stream_state#b64"];
    let (service, call) = (service(), bind("partial_sum", Some(&numbers([]))));
    let start =
        post(&service, "/vgi.v2/init/init", None, init(&call, &[("phase", cell("INPUT"))])).await.read;
    let turn = async |rows, start: &Read, last: &Read| {
        let keys = [(TOKENS[0], start.key(TOKENS[0]).unwrap()), (TOKENS[1], last.key(TOKENS[1]).unwrap())];
        post(&service, "/vgi.v2/init/exchange", None, stream(&[rows], &keys)).await.read.ok()
    };
    turn(numbers([5]), &start, &start).await;
    let repeated = turn(numbers([5]), &start, &start).await;
    turn(numbers([5]), &start, &repeated).await;

    let finalize = init(&call, &[("phase", cell("FINALIZE")), start.execution()]);
    let result = post(&service, "/vgi.v2/init/init", None, finalize).await.read.ok();
    assert_eq!(first_column(&turn(numbers([]), &result, &result).await.batches), [10]);
}
