//! Work ends with the stream that reads it, or at its deadline.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anabranch::arrow::array::Int64Array;
use anabranch::arrow::datatypes::{DataType, Field, Schema};
use anabranch::{Bind, Call, Context, Function, Output, Result, TableFunction};
use anabranch_datafusion::Calls;
use datafusion::prelude::DataFrame;
use futures::StreamExt;

use crate::harness::{PATIENCE, PLACES, Rig, eventually, reason};

pub struct Endless;

impl TableFunction for Endless {
    type Args = ();
    type Piece = ();

    async fn bind(&self, _: &mut Bind<()>) -> Result<Schema> {
        Ok(Schema::new(vec![Field::new("n", DataType::Int64, false)]))
    }

    async fn plan(&self, _: &Context<()>) -> Result<Vec<()>> {
        Ok(vec![(); 4])
    }

    async fn next(&self, cx: &Context<()>, (): &mut ()) -> Result<Option<Output>> {
        Ok(Some(cx.batch([Arc::new(Int64Array::from(vec![1; 100])) as _])?.into()))
    }
}

fn functions() -> Vec<Function> {
    let never = Function::from_async_fn("never", ["n"], async |_: i64| std::future::pending::<i64>().await);
    vec![never, Function::table("endless", Endless)]
}

async fn assert_ends_when_dropped(rig: &Rig, frame: DataFrame) {
    let mut stream = frame.execute_stream().await.unwrap();
    tokio::select! {
        next = stream.next() => panic!("it gave {next:?}"),
        () = eventually(|| rig.runtime.activity().running_calls > 0) => drop(stream),
    }
    rig.assert_idle().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_a_stream_cancels_its_calls() {
    for place in PLACES {
        for partitions in [1, 4] {
            let rig = Rig::with(place, partitions, functions()).await;
            for query in [
                "SELECT never(1)",
                "SELECT never(id) FROM t",
                "SELECT k, total(never(id)) FROM t GROUP BY k",
                "SELECT sum(n) OVER (PARTITION BY never(id)) FROM t",
            ] {
                assert_ends_when_dropped(&rig, rig.frame(query).await).await;
            }
            let frame = rig.frame("SELECT id FROM t").await.call(Call::new("never")).await.unwrap();
            assert_ends_when_dropped(&rig, frame).await;
            let frame = rig.frame("SELECT never(id) FROM t").await.call(Call::new("total")).await.unwrap();
            assert_ends_when_dropped(&rig, frame).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_ends_an_endless_scan() {
    for place in PLACES {
        let rig = Rig::with(place, 4, functions()).await;
        for query in
            ["SELECT n FROM endless() LIMIT 250", "SELECT scale(n, 1) FROM endless() WHERE n > 0 LIMIT 250"]
        {
            assert_eq!(rig.rows(query).await, ["1"; 250]);
            rig.assert_idle().await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_that_turns_slow_and_keeps_its_thread_still_fails_on_time() {
    for place in PLACES {
        let is_released = Arc::new(AtomicBool::new(false));
        let released = is_released.clone();
        let stuck = Function::from_fn("stuck", ["n"], move |n: i64| {
            while n == 1100 && !released.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(5));
            }
            n
        });
        let rig = Rig::with(place, 1, vec![stuck.with_deadline(Duration::from_secs(1))]).await;
        let failed = tokio::time::timeout(PATIENCE, rig.error("SELECT stuck(id) FROM t")).await;
        is_released.store(true, SeqCst);
        assert_eq!(reason(&failed.unwrap()), "deadline_exceeded");
        rig.assert_idle().await;
    }
}
