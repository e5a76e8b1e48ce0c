//! What is refused, and what times out.

use std::time::Duration;

use anabranch_core::*;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;

use crate::support::*;

fn echo() -> Function {
    Function::table_in_out("echo", Echo(Hook::none()))
}

async fn idle(runtime: &Runtime, principal: &str) -> Result<Replies> {
    runtime.exchange(Call::new("echo").principal(principal), schema(), stream::pending()).await
}

#[tokio::test]
async fn open_substreams_are_limited_in_all_and_for_each_principal() {
    let runtime = limited([echo()], |limits| {
        (limits.max_substreams, limits.max_substreams_per_principal) = (3, Some(2))
    });
    let mut open = vec![idle(&runtime, "ada").await.unwrap(), idle(&runtime, "ada").await.unwrap()];
    assert_fails(idle(&runtime, "ada").await, "too_many_substreams", "max_substreams_per_principal = 2");
    open.push(idle(&runtime, "bob").await.unwrap());
    assert_fails(idle(&runtime, "eve").await, "too_many_substreams", "max_substreams = 3");
    open.clear();
    assert_idle(&runtime).await;
    assert!(idle(&runtime, "ada").await.is_ok());
}

#[tokio::test]
async fn executions_are_limited_until_they_are_released() {
    for ephemeral in [false, true] {
        let runtime = limited([echo()], |limits| {
            (limits.max_executions, limits.max_executions_per_principal) = (2, Some(1))
        });
        let open = async |principal| {
            let call = Call::new("echo").principal(principal);
            runtime.open(if ephemeral { call.ephemeral() } else { call }).await
        };
        let (first, _second) = (open("ada").await.unwrap(), open("bob").await.unwrap());
        assert_fails(open("ada").await, "too_many_executions", "max_executions_per_principal = 1");
        assert_fails(open("eve").await, "too_many_executions", "max_executions = 2");
        assert_eq!(runtime.stored_executions().await.unwrap(), if ephemeral { 0 } else { 2 });
        first.release().await.unwrap();
        drop(first);
        open("ada").await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_substream_without_input_times_out() {
    let runtime = runtime([echo()]);
    let outcome = idle(&runtime, "").await.unwrap().try_collect::<Vec<_>>().await;
    assert_fails(outcome, "idle", "input_timeout = 3600s");
}

#[tokio::test(start_paused = true)]
async fn a_stalled_reader_times_out_and_its_replies_are_freed() {
    let runtime = runtime([echo()]);
    let unread =
        runtime.call(Call::new("echo"), schema(), stream::repeat(batch(0..100_000)).map(Ok)).await.unwrap();
    sleep(Duration::from_secs(599)).await;
    assert!(runtime.activity().memory_bytes > 4_000_000);
    sleep(Duration::from_secs(2)).await;
    assert_eq!(runtime.activity(), Activity::default());
    assert_fails(unread.concat().await, "stalled", "in output: the output was not read for stall_timeout");
}

#[tokio::test]
async fn an_operator_sees_the_open_substreams() {
    let runtime = runtime([partials(&Hook::none())]);
    let execution = runtime.open(Call::new("partials").principal("ada")).await.unwrap();
    let (sender, inputs) = mailbox();
    let mut replies = execution.substream(4, Some(schema()), inputs).await.unwrap();
    sender.send(Input::Batch(batch(0..5))).await.unwrap();
    next_rows(&mut replies).await;
    let [open] = &runtime.open_substreams()[..] else { panic!("not one substream") };
    assert_eq!((open.execution, &*open.function, &*open.principal), (execution.id(), "partials", "ada"));
    assert_eq!((open.id, open.batches, open.rows), (4, 1, 5));
}

#[tokio::test(start_paused = true)]
async fn the_last_replies_of_a_call_time_out_too() {
    let runtime = runtime([echo()]);
    let unread = runtime.call(Call::new("echo"), schema(), source(vec![batch(0..100_000)])).await.unwrap();
    sleep(Duration::from_secs(601)).await;
    assert_eq!(runtime.activity(), Activity::default());
    assert_fails(unread.concat().await, "stalled", "stall_timeout");
}
