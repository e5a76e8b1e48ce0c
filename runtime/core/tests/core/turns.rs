//! Substreams that live in a checkpoint between their turns, each of which reaches another runtime.

use std::sync::Arc;

use anabranch_core::arrow::array::RecordBatch;
use anabranch_core::arrow::datatypes::SchemaRef;
use anabranch_core::filter::{Delta, Filter, col};
use anabranch_core::front_end::{CheckpointRef, Stepped, Turns};
use anabranch_core::*;
use anabranch_store::{MemoryStore, Store};

use crate::support::*;

struct Replicas(Arc<dyn Store>, Function);

impl Replicas {
    fn of(function: Function) -> Self {
        Self(Arc::new(MemoryStore::new()), function)
    }

    fn any(&self) -> Runtime {
        Runtime::builder().function(self.1.clone()).shared_store(self.0.clone()).build().unwrap()
    }

    async fn open(&self, call: Call) -> ExecutionId {
        self.any().open(call).await.unwrap().id()
    }

    async fn find(&self, id: ExecutionId) -> Execution {
        self.any().execution(id, "").await.unwrap()
    }

    async fn turns(&self, id: ExecutionId, substream: u64, input: Option<SchemaRef>) -> Turns {
        let runtime = self.any();
        Turns::substream(&runtime, runtime.execution(id, "").await.unwrap(), substream, input).unwrap()
    }

    async fn send(
        &self,
        id: ExecutionId,
        substream: u64,
        from: Option<&CheckpointRef>,
        rows: RecordBatch,
    ) -> Result<CheckpointRef> {
        let stepped =
            self.turns(id, substream, Some(schema())).await.take(from, vec![Input::Batch(rows)]).await?;
        Ok(carried(&stepped.checkpoint.unwrap()))
    }

    async fn result(&self, id: ExecutionId) -> Result<Vec<i64>> {
        Turns::finalize(&self.find(id).await).await?;
        assert!(Turns::result_chunk(&self.find(id).await, 1).await?.reply.is_none());
        Ok(rows(&Turns::result_chunk(&self.find(id).await, 0).await?))
    }
}

fn carried(checkpoint: &CheckpointRef) -> CheckpointRef {
    let bytes = postcard::to_stdvec(checkpoint).unwrap();
    assert!(bytes.len() < 66_000);
    postcard::from_bytes(&bytes).unwrap()
}

fn rows(stepped: &Stepped) -> Vec<i64> {
    column(&stepped.reply.as_ref().unwrap().batch, 0)
}

#[tokio::test]
async fn a_repeated_or_late_turn_counts_once() {
    let replicas = Replicas::of(partials(&Hook::none()));
    let id = replicas.open(Call::new("partials")).await;
    let first = replicas.send(id, 900, None, batch([1])).await.unwrap();
    replicas.send(id, 900, Some(&first), batch([10])).await.unwrap();
    let second = replicas.send(id, 900, Some(&first), batch([10])).await.unwrap();
    replicas.send(id, 900, Some(&second), batch([100])).await.unwrap();
    replicas.send(id, 900, Some(&first), batch([10])).await.unwrap();
    replicas.send(id, 7, None, batch([5])).await.unwrap();
    assert_eq!([replicas.result(id).await.unwrap(), replicas.result(id).await.unwrap()], [[5, 111]; 2]);
    assert_fails(replicas.send(id, 8, None, batch([5])).await, "sealed", "");
}

#[tokio::test]
async fn a_failed_turn_blocks_finalize_until_it_is_repeated() {
    let replicas = Replicas::of(partials(&Hook::panicking(|call| call == 2)).without_restarts());
    let id = replicas.open(Call::new("partials")).await;
    let first = replicas.send(id, 3, None, batch([1])).await.unwrap();
    assert_fails(replicas.send(id, 3, Some(&first), batch([10])).await, "handler_panicked", "substream 3");
    assert_fails(replicas.result(id).await, "missing_substreams", ": 3");
    replicas.send(id, 3, Some(&first), batch([10])).await.unwrap();
    assert_eq!(replicas.result(id).await.unwrap(), [11]);
}

#[tokio::test]
async fn a_turn_whose_input_was_lost_blocks_finalize_until_it_is_repeated() {
    let replicas = Replicas::of(partials(&Hook::none()));
    let id = replicas.open(Call::new("partials")).await;
    let first = replicas.send(id, 3, None, batch([1])).await.unwrap();
    replicas.turns(id, 3, Some(schema())).await.fail(&first).await.unwrap();
    assert_fails(replicas.result(id).await, "missing_substreams", ": 3");
    let second = replicas.send(id, 3, Some(&first), batch([10])).await.unwrap();
    assert_eq!(replicas.result(id).await.unwrap(), [11]);
    replicas.turns(id, 3, Some(schema())).await.fail(&second).await.unwrap();
    assert_eq!(replicas.result(id).await.unwrap(), [11]);
}

#[tokio::test]
async fn a_large_checkpoint_waits_in_the_store_and_its_last_turn_can_be_repeated() {
    let replicas = Replicas::of(count(&Hook::none()));
    let call = Call::new("count").arg("page_size", 2);
    let turn = async |from: Option<&CheckpointRef>, input| {
        Turns::exchange(&replicas.any(), call.clone(), schema())?.take(from, vec![input]).await
    };
    let first = carried(&turn(None, Input::Batch(batch([50_000]))).await.unwrap().checkpoint.unwrap());
    let second = turn(Some(&first), Input::Resume).await.unwrap();
    assert_eq!([rows(&second), rows(&turn(Some(&first), Input::Resume).await.unwrap())], [[2, 3]; 2]);
    assert_fails(
        turn(Some(&first), Input::Batch(batch([1]))).await,
        "out_of_turn",
        "while output is pending",
    );

    assert_eq!(rows(&turn(second.checkpoint.as_ref(), Input::Resume).await.unwrap()), [4, 5]);
    assert_fails(turn(Some(&first), Input::Resume).await, "unknown_execution", "");
}

#[tokio::test]
async fn sliced_input_is_answered_in_one_turn() {
    let runtime = runtime([count(&Hook::none()).with_input_rows_per_call(1)]);
    let stepped = Turns::exchange(&runtime, Call::new("count").arg("page_size", 1), schema())
        .unwrap()
        .take(None, vec![Input::Batch(batch([2, 2]))])
        .await
        .unwrap();
    assert_eq!((rows(&stepped), stepped.reply.unwrap().more), (vec![0, 1, 0, 1], false));
}

#[tokio::test]
async fn a_scan_keeps_its_place_and_its_filters_and_is_cancelled_only_when_told() {
    let cancels = Hook::none();
    let replicas =
        Replicas::of(Function::table("numbers", Numbers([Hook::none(), Hook::none(), cancels.clone()])));
    let id = replicas.open(numbers_below(200).filter(Filter::new())).await;
    let turn = async |from: Option<&CheckpointRef>, inputs| {
        replicas.turns(id, 5, None).await.take(from, inputs).await.unwrap()
    };
    let delta = Input::Filters(Delta::new().upsert("top_n", 1, col("n").is_in([3_i64, 150])));
    let first = turn(None, vec![delta, Input::Resume]).await;
    let second = turn(first.checkpoint.as_ref(), vec![Input::Resume]).await;
    let last = turn(second.checkpoint.as_ref(), vec![Input::Resume]).await;
    assert_eq!([rows(&first), rows(&second)], [[3], [150]]);
    assert!(last.reply.is_none() && last.checkpoint.is_none());
    assert_eq!(cancels.calls(), 0);
    assert!(turn(first.checkpoint.as_ref(), vec![Input::End]).await.checkpoint.is_none());
    assert_eq!(cancels.calls(), 1);
}
