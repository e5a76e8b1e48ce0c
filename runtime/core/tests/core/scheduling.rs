//! Limits on calls at once, fairness, deadlines, and what a dropped stream leaves behind.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anabranch_core::*;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use crate::support::*;

fn echo(hook: &Hook) -> Function {
    Function::table_in_out("echo", Echo(hook.clone()))
}

#[tokio::test(start_paused = true)]
async fn max_workers_holds_across_callers() {
    let hook = Hook::sleeping(10);
    let runtime = runtime([echo(&hook).with_max_workers(4)]);
    let results =
        try_join_all((0..8).map(|_| run(&runtime, Call::new("echo"), batches(0..20, 2)))).await.unwrap();
    assert!(results.iter().all(|rows| rows.iter().copied().eq(0..20)));
    assert_eq!(hook.peak(), 4);
}

#[tokio::test(start_paused = true)]
async fn an_execution_can_lower_the_limit_but_not_raise_it() {
    for (declared, asked, expected) in
        [(Some(4), Some(2), 2), (Some(4), Some(6), 4), (None, Some(3), 3), (None, None, 99_999)]
    {
        let hook = Hook::sleeping(10);
        let runtime = runtime([declared.into_iter().fold(echo(&hook), Function::with_max_workers)]);
        let execution =
            runtime.open(asked.into_iter().fold(Call::new("echo"), Call::max_workers)).await.unwrap();
        assert_eq!(execution.max_workers(), expected);
        let attempt =
            async |id| commit(&runtime.execution(execution.id(), "").await?, id, batches(0..4, 2)).await;
        try_join_all((0..8).map(attempt)).await.unwrap();
        assert_eq!(hook.peak(), expected.min(8));
    }
}

#[tokio::test(start_paused = true)]
async fn nested_calls_finish_with_one_worker() {
    let hook = Hook::sleeping(1);
    let runtime = runtime([echo(&hook).with_max_workers(1)]);
    // Far more than the queues between the three can hold.
    let mut rows = Rows::from_batches(schema(), source(vec![batch(0..100_000); 40]));
    for _ in 0..3 {
        rows = runtime.call(Call::new("echo"), schema(), rows).await.unwrap();
    }
    assert_eq!(rows.concat().await.unwrap().num_rows(), 4_000_000);
    assert_eq!(hook.peak(), 1);
}

#[tokio::test(start_paused = true)]
async fn slices_that_start_to_wait_after_many_brief_ones_still_run_together() {
    let hook = Hook::new(|call| async move {
        if call > 5000 {
            sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    });
    let runtime = runtime([count(&hook).with_input_rows_per_call(1).with_max_workers(10)]);
    let start = Instant::now();
    let rows = runtime.call(Call::new("count").parent_row(true), schema(), source(vec![batch([1; 5100])]));
    assert!(column(&rows.await.unwrap().concat().await.unwrap(), 2).into_iter().eq(0..5100));
    assert_eq!((start.elapsed().as_secs(), hook.peak()), (10, 10));
}

/// Gives each row back. A row of 1 comes on a second page, after a cursor that is too large for a snapshot each call.
struct LargeCursor(Hook);

#[derive(Args)]
struct Number {
    n: Column<i64>,
}

impl RowTransform for LargeCursor {
    type Args = Number;
    type Cursor = String;

    async fn bind(&self, bind: &mut Bind<Number>) -> Result<arrow::datatypes::Schema> {
        Ok(bind.input_schema().as_ref().clone())
    }

    async fn process(
        &self,
        cx: &Context<Number>,
        cursor: &mut String,
        input: arrow::array::RecordBatch,
    ) -> Result<Output> {
        self.0.fire().await?;
        if cx.args().n.of(&input).value(0) != 1 {
            return Ok(Output::new(input));
        }
        *cursor = "x".repeat(20_000);
        Ok(Output::empty().with_more(true))
    }

    async fn resume(&self, _: &Context<Number>, _: &mut String) -> Result<Output> {
        Ok(Output::new(batch([1])))
    }
}

#[tokio::test(start_paused = true)]
async fn a_brief_slice_can_restart_whatever_the_slice_before_it_did() {
    // Which slices end on the spot varies, so the pair comes many times.
    let hook = Hook::new(|call| async move {
        if call > 5000 && call % 3 == 1 { Err(Error::transient("not now")) } else { Ok(()) }
    });
    let function =
        Function::row_transform("f", LargeCursor(hook)).with_input_rows_per_call(1).with_max_workers(1);
    let values = [vec![0; 5000], [1, 2].repeat(50)].concat();
    let runtime = runtime([function]);
    let rows = runtime.call(Call::new("f"), schema(), source(vec![batch(values.clone())])).await.unwrap();
    assert_eq!(column(&rows.concat().await.unwrap(), 0), values);
}

#[tokio::test(start_paused = true)]
async fn slices_run_together_and_come_back_in_order() {
    // The first slice to start is the last to end.
    let hook = Hook::new(|call| async move {
        sleep(Duration::from_millis(1100 - 100 * call as u64)).await;
        Ok(())
    });
    let runtime = runtime([count(&hook).with_input_rows_per_call(10).with_max_workers(10)]);
    let start = Instant::now();
    let rows = runtime
        .call(Call::new("count").parent_row(true), schema(), source(vec![batch([1; 100])]))
        .await
        .unwrap();
    assert!(column(&rows.concat().await.unwrap(), 2).into_iter().eq(0..100));
    assert_eq!((hook.calls(), hook.peak()), (10, 10));
    assert!(start.elapsed() < Duration::from_millis(1100));
}

#[tokio::test(start_paused = true)]
async fn a_slow_slice_does_not_hold_up_the_others() {
    let hook = Hook::new(|call| async move {
        sleep(Duration::from_millis(if call == 1 { 1000 } else { 10 })).await;
        Ok(())
    });
    let runtime = runtime([count(&hook).with_input_rows_per_call(1).with_max_workers(2)]);
    let start = Instant::now();
    assert_eq!(run(&runtime, Call::new("count"), vec![batch([1; 90])]).await.unwrap().len(), 90);
    assert!(start.elapsed() < Duration::from_millis(1100));
}

#[tokio::test(start_paused = true)]
async fn a_large_batch_in_small_slices_keeps_to_the_limit() {
    let hook = Hook::sleeping(1);
    let runtime = runtime([count(&hook).with_input_rows_per_call(8).with_max_workers(4)]);
    let mut rows =
        runtime.call(Call::new("count"), schema(), source(vec![batch(vec![1; 65_536])])).await.unwrap();
    let mut seen = 0;
    while let Some(page) = rows.try_next().await.unwrap() {
        seen += page.num_rows();
        assert!(runtime.activity().tasks <= 5);
    }
    assert_eq!((seen, hook.peak()), (65_536, 4));
}

#[tokio::test(start_paused = true)]
async fn a_small_execution_does_not_queue_behind_a_large_one() {
    let runtime = runtime([echo(&Hook::sleeping(10)).with_max_workers(1)]);
    let large = runtime
        .fan_out(Call::new("echo"), schema(), (0..100).map(|_| source(batches(0..4, 1))))
        .await
        .unwrap();
    sleep(Duration::from_millis(15)).await;
    let start = Instant::now();
    run(&runtime, Call::new("echo"), batches(0..5, 1)).await.unwrap();
    assert!(start.elapsed() <= Duration::from_millis(5 * 30), "{:?}", start.elapsed());
    assert_eq!(large.concat().await.unwrap().num_rows(), 400);
}

#[tokio::test(start_paused = true)]
async fn an_unread_stream_holds_no_permit_and_stops_taking_input() {
    let hook = Hook::none();
    let runtime = runtime([echo(&hook).with_max_workers(1)]);
    let megabytes = stream::repeat(batch(0..131_072)).map(Ok);
    let _unread = runtime.call(Call::new("echo"), schema(), megabytes).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    assert!((1..=5).contains(&hook.calls()), "{}", hook.calls());
    assert_eq!(run(&runtime, Call::new("echo"), vec![batch([7])]).await.unwrap(), [7]);
}

#[tokio::test(start_paused = true)]
async fn the_deadline_is_a_setting() {
    let within = |seconds| {
        limited([echo(&Hook::sleeping(6000))], |limits| limits.call_deadline = Duration::from_secs(seconds))
    };
    assert_eq!(run(&within(10), Call::new("echo"), vec![batch([1])]).await.unwrap(), [1]);
    let runtime = within(1);
    assert_fails(
        run(&runtime, Call::new("echo"), vec![batch([1])]).await,
        "deadline_exceeded",
        "call_deadline = 1s",
    );
    assert_idle(&runtime).await;
}

#[tokio::test]
async fn a_stuck_handler_keeps_its_permit_and_shows() {
    let (unstick, stuck) = mpsc::channel::<()>();
    let stuck = Arc::new(Mutex::new(stuck));
    // It does not declare that it blocks, and this test has one thread: it must be moved off that by itself.
    let hang = Function::from_fn("hang", ["n"], move |n: i64| stuck.lock().unwrap().recv().map_or(n, |()| n));
    let functions = [hang.with_max_workers(1), echo(&Hook::none())];
    let runtime = limited(functions, |limits| limits.call_deadline = Duration::from_secs(1));
    assert_fails(run(&runtime, Call::new("hang"), vec![batch([1])]).await, "deadline_exceeded", "`hang`");
    assert_eq!((runtime.activity().running_calls, runtime.activity().overdue_calls), (1, 1));
    assert_fails(
        run(&runtime, Call::new("hang"), vec![batch([1])]).await,
        "workers_stuck",
        "past its deadline",
    );
    assert_eq!(run(&runtime, Call::new("echo"), vec![batch([1])]).await.unwrap(), [1]);
    drop(unstick);
    assert_idle(&runtime).await;
    assert_eq!(run(&runtime, Call::new("hang"), vec![batch([1])]).await.unwrap(), [1]);
}

#[tokio::test(start_paused = true)]
async fn no_task_or_permit_outlives_a_dropped_stream() {
    let hook = Hook::sleeping(10);
    let hoard = Function::buffering("hoard", Hoard(hook.clone()));
    let runtime = runtime([
        echo(&hook).with_max_workers(2),
        count(&hook).with_input_rows_per_call(1).with_max_workers(3),
        hoard,
    ]);
    for function in ["echo", "count", "hoard"] {
        // From before the first call to inside finalize.
        for millis in [0, 5, 15, 25, 35] {
            let partitions = (0..4).map(|_| source(vec![batch([5; 50]); 3]));
            let rows = runtime.fan_out(Call::new(function), schema(), partitions).await.unwrap();
            let one =
                runtime.call(Call::new(function), schema(), source(vec![batch([5; 50]); 3])).await.unwrap();
            let reading = stream::select(rows, one).for_each(|_| async {});
            assert!(tokio::time::timeout(Duration::from_millis(millis), reading).await.is_err());
            assert_idle(&runtime).await;
            let calls = hook.calls();
            sleep(Duration::from_secs(1)).await;
            assert_eq!(hook.calls(), calls);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_fails_open_and_later_calls() {
    let runtime = runtime([partials(&Hook::none())]);
    let (_sender, inputs) = mailbox();
    let open = runtime.exchange(Call::new("partials"), schema(), inputs).await.unwrap();
    runtime.shutdown().await;
    assert_eq!(runtime.activity(), Activity::default());
    assert_fails(open.try_collect::<Vec<_>>().await, "shutting_down", "");
    assert_fails(run(&runtime, Call::new("partials"), vec![]).await, "shutting_down", "");
}

#[tokio::test(start_paused = true)]
async fn a_narrow_reply_counts_for_the_input_that_it_keeps_alive() {
    let hook = Hook::none();
    // As in a decoded message, the columns share one allocation.
    let body = batch(0..128_000);
    let columns = (0..128).map(|at| (format!("c{at}"), body.column(0).slice(at * 1000, 1000)));
    let wide = anabranch_core::arrow::array::RecordBatch::try_from_iter(columns).unwrap();
    let call = Call::new("echo").columns(["c0"]);
    let _unread =
        runtime([echo(&hook)]).call(call, wide.schema(), stream::repeat(wide).map(Ok)).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    assert!((1..=5).contains(&hook.calls()), "{}", hook.calls());
}

#[tokio::test]
async fn a_stuck_call_under_an_executions_own_limit_fails_its_other_substreams() {
    let (_unstick, stuck) = mpsc::channel::<()>();
    let stuck = Mutex::new(stuck);
    let hang = Function::from_fn("hang", ["n"], move |n: i64| stuck.lock().unwrap().recv().map_or(n, |()| n));
    let runtime = limited([hang], |limits| limits.call_deadline = Duration::from_secs(1));
    let execution = runtime.open(Call::new("hang").max_workers(1)).await.unwrap();
    assert_fails(commit(&execution, 0, vec![batch([1])]).await, "deadline_exceeded", "substream 0");
    assert_fails(commit(&execution, 1, vec![batch([1])]).await, "workers_stuck", "substream 1");
}
