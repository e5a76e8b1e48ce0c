//! Continued output, slices and parent rows.

use anabranch_core::*;
use futures::{StreamExt, TryStreamExt, stream};

use crate::support::*;

fn pages_of(size: i64) -> Call {
    Call::new("count").arg("page_size", size)
}

#[tokio::test]
async fn an_answer_takes_as_many_replies_as_it_has_pages() {
    let runtime = runtime([count(&Hook::none())]);
    for (n, page_size, expected) in [(10, 1, 10), (10, 3, 4), (10, 4, 3), (10, 10, 1), (0, 3, 1)] {
        let replies = replies(&runtime, pages_of(page_size), vec![batch([n])]).await.unwrap();
        assert!(replies.iter().map(|reply| reply.more).eq((1..=expected).map(|page| page < expected)));
        assert!(replies.iter().flat_map(|reply| column(&reply.batch, 0)).eq(0..n));
    }
}

#[tokio::test]
async fn pages_on_request_wait_to_be_asked_for() {
    let hook = Hook::none();
    let (sender, inputs) = mailbox();
    let call = pages_of(2).paging(Paging::OnRequest);
    let mut replies = runtime([count(&hook)]).exchange(call, schema(), inputs).await.unwrap();
    sender.send(Input::Batch(batch([3]))).await.unwrap();
    assert!(replies.try_next().await.unwrap().unwrap().more);
    assert_eq!(hook.calls(), 1);
    sender.send(Input::Resume).await.unwrap();
    assert_eq!(column(&replies.try_next().await.unwrap().unwrap().batch, 0), [2]);
}

#[tokio::test]
async fn a_message_out_of_turn_is_an_error() {
    let runtime = runtime([count(&Hook::none())]);
    let paged = || Input::Batch(batch([3]));
    for (inputs, fragment) in [
        (vec![Input::Resume], "no output is pending"),
        (vec![paged(), Input::Resume, Input::Resume], "no output is pending"),
        (vec![paged(), paged()], "while output is pending"),
        (vec![paged(), Input::End], "while output is pending"),
    ] {
        let replies =
            runtime.exchange(pages_of(2).paging(Paging::OnRequest), schema(), stream::iter(inputs).map(Ok));
        assert_fails(replies.await.unwrap().try_collect::<Vec<_>>().await, "out_of_turn", fragment);
    }
}

#[tokio::test]
async fn joined_pages_are_one_reply_within_a_limit() {
    let runtime = limited([count(&Hook::none())], |limits| limits.max_joined_reply_bytes = 100_000);
    let call = pages_of(2).paging(Paging::Joined);
    let [reply] = &replies(&runtime, call.clone(), vec![batch([2, 0, 3])]).await.unwrap()[..] else {
        panic!("not one reply")
    };
    assert_eq!((column(&reply.batch, 0), reply.more), (vec![0, 1, 0, 1, 2], false));
    assert_eq!(reply.parent_rows.as_ref().unwrap().values(), &[0, 0, 2, 2, 2]);
    assert_fails(
        replies(&runtime, call, vec![batch([10_000])]).await,
        "reply_too_large",
        "max_joined_reply_bytes",
    );
}

#[tokio::test]
async fn slices_reach_the_handler_and_parent_rows_index_the_whole_substream() {
    let runtime = runtime([count(&Hook::none()).with_input_rows_per_call(3)]);
    let input = source(vec![batch([1; 7]), batch([0, 2])]);
    let rows =
        runtime.call(pages_of(2).parent_row(true), schema(), input).await.unwrap().concat().await.unwrap();
    assert_eq!(column(&rows, 1), [3, 3, 3, 3, 3, 3, 1, 2, 2]);
    assert_eq!(column(&rows, 2), [0, 1, 2, 3, 4, 5, 6, 8, 8]);
    assert_eq!(rows.schema().field(2).name(), "parent_row");
}

#[tokio::test]
async fn only_a_row_transform_has_parent_rows() {
    let outcome =
        run(&runtime([partials(&Hook::none())]), Call::new("partials").parent_row(true), vec![]).await;
    assert_fails(outcome, "invalid_argument", "only a row transform");
}

#[tokio::test]
async fn a_function_with_one_worker_can_page() {
    let runtime = runtime([count(&Hook::none()).with_max_workers(1)]);
    let rows = run(&runtime, Call::new("count").arg("page_size", 2), vec![batch([3, 2])]).await;
    assert_eq!(rows.unwrap(), [0, 1, 2, 0, 1]);
}
