//! Our client.

use std::sync::Arc;

use anabranch_core::{Call, Error, ErrorKind, Input, Result, Value};
use anabranch_flight::Client;
use arrow::array::{ArrayRef, Decimal128Array, DictionaryArray, Float64Array, RecordBatch};
use arrow::datatypes::Int8Type;
use futures::channel::mpsc;
use futures::stream::BoxStream;
use futures::{SinkExt, StreamExt, stream};

use crate::fixture::*;

#[tokio::test]
async fn functions_are_listed() {
    let server = Server::start().await;
    let functions = server.client().await.functions().await.unwrap();
    let names: Vec<_> = functions.iter().map(|function| function.name.as_str()).collect();
    assert_eq!(names, ["constant", "echo", "fail", "pages", "sum", "sum_with_effects", "twice"]);
    assert_eq!(functions[1].description, "The input, unchanged.");
    assert_eq!(
        (functions[6].max_workers, functions[6].params[0].data_type.as_deref()),
        (Some(1), Some("Int64"))
    );
    assert_eq!(functions[1].kind, Some(anabranch_core::Kind::TableInOut));
}

#[tokio::test]
async fn every_batch_is_answered_in_lock_step() {
    let server = Server::start().await;
    let (mut sender, batches) = mpsc::channel::<Result<_>>(0);
    let mut replies = server
        .client()
        .await
        .exchange(Call::new("echo"), schema(), Input::from_batches(batches))
        .await
        .unwrap();
    assert_eq!(replies.schema(), &schema());
    for (sequence, batch) in (0..).zip([numbers(0..3), numbers([]), numbers(0..9).slice(5, 3)]) {
        sender.send(Ok(batch.clone())).await.unwrap();
        let reply = soon(replies.next()).await.unwrap().unwrap();
        assert_eq!((reply.batch, reply.sequence, reply.more), (batch, sequence, false));
    }
    drop(sender);
    assert!(soon(replies.next()).await.is_none());
}

#[tokio::test]
async fn pages_say_more_and_finalize_output_says_final() {
    let server = Server::start().await;
    let client = server.client().await;
    let pages =
        all(client.exchange(Call::new("pages"), schema(), ended([numbers(0..2), numbers([5])])).await).await;
    let seen: Vec<_> = pages.iter().map(|reply| (reply.sequence, reply.more)).collect();
    assert_eq!(seen, [(0, true), (0, false), (1, false)]);

    let sum = all(client.exchange(Call::new("sum"), schema(), ended([numbers(0..5)])).await).await;
    let seen: Vec<_> = sum.iter().map(|reply| (values([&reply.batch]), reply.is_final)).collect();
    assert_eq!(seen, [(vec![], false), (vec![10], true)]);
}

#[tokio::test]
async fn batches_of_any_shape_come_back_whole() {
    let server = Server::start().await;
    let client = server.client().await;
    let words = |words: &[&'static str]| {
        let column = DictionaryArray::<Int8Type>::from_iter(words.iter().copied());
        RecordBatch::try_from_iter([("word", Arc::new(column) as _)]).unwrap()
    };
    for batches in [
        vec![numbers([1]), numbers(0..4 << 20), numbers([2])],
        vec![numbers(0..7).project(&[]).unwrap()],
        vec![words(&["a", "b"]), words(&["a", "b", "c"]), words(&["z"])],
    ] {
        let rows = client.call(Call::new("echo"), batches[0].schema(), input(batches.clone())).await;
        assert!(all(rows).await == batches);
    }
}

#[tokio::test]
async fn arguments_keep_their_arrow_types() {
    let server = Server::start().await;
    let client = server.client().await;
    let array: ArrayRef = Arc::new(Decimal128Array::from(vec![10_i128.pow(30) + 1]));
    let value = Value::from_array(array.clone()).unwrap();
    for call in [Call::new("constant").positional(value.clone()), Call::new("constant").arg("value", value)] {
        let rows = all(client.call(call, schema(), input([numbers([0])])).await).await;
        assert_eq!(rows[0].column(0), &array);
    }
}

#[tokio::test]
async fn a_projection_is_sent() {
    let server = Server::start().await;
    let columns = ["a", "b"].into_iter().zip([1, 2]).map(|(name, n)| (name, numbers([n]).column(0).clone()));
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let rows =
        server.client().await.call(Call::new("echo").columns(["b"]), batch.schema(), input([batch])).await;
    assert_eq!(values(&all(rows).await), [2]);
}

#[tokio::test]
async fn errors_keep_their_kind_and_reason() {
    let server = Server::start().await;
    let client = server.client().await;
    let error = failure(client.call(Call::new("ecko"), schema(), input([])).await).await;
    assert_eq!((error.kind(), error.reason()), (ErrorKind::NotFound, "unknown_function"));

    let long = Call::new("fail").positional(format!("MARKER{}", "é".repeat(32 << 10)));
    let error = failure(client.call(long, schema(), input([numbers([1])])).await).await;
    assert_eq!((error.kind(), error.reason()), (ErrorKind::Internal, "handler_failed"));
    assert!(error.message().contains("`fail`") && error.message().contains("MARKERé"), "{error}");
    assert!(error.to_string().len() < 2048);
}

#[tokio::test]
async fn a_batch_of_another_type_is_not_sent() {
    let server = Server::start().await;
    let floats = RecordBatch::try_from_iter([("n", Arc::new(Float64Array::from(vec![1.0])) as _)]).unwrap();
    let error = failure(server.client().await.call(Call::new("sum"), schema(), input([floats])).await).await;
    assert_eq!(error.reason(), "invalid_input");
}

#[tokio::test]
async fn a_fan_out_is_exact_for_any_number_of_partitions() {
    let server = Server::start().await;
    let client = server.client().await;
    for count in [0, 1, 64, 1200] {
        let partitions = (0..count).map(|id| input([numbers(10 * id..10 * id + 10)]));
        let rows = all(client.fan_out(Call::new("sum"), schema(), partitions).await).await;
        assert_eq!(values(&rows), [(0..10 * count).sum::<i64>()]);
    }
    let partitions = (0..8).map(|id| input([numbers([id])]));
    let mut echoed = values(&all(client.fan_out(Call::new("echo"), schema(), partitions).await).await);
    echoed.sort_unstable();
    assert_eq!(echoed, Vec::from_iter(0..8));
}

#[tokio::test]
async fn a_failed_partition_ends_a_fan_out() {
    let server = Server::start().await;
    let idle = server.runtime.activity().tasks;
    let partitions = [stream::pending().boxed(), stream::iter([Err(Error::failed("the disk"))]).boxed()];
    let mut rows = server.client().await.fan_out(Call::new("sum"), schema(), partitions).await.unwrap();
    assert_eq!(soon(rows.next()).await.unwrap().unwrap_err().message(), "the disk");
    assert!(rows.next().await.is_none());
    until(|| server.runtime.activity().tasks == idle).await;
}

#[tokio::test]
async fn an_execution_goes_from_open_to_release() {
    let server = Server::start().await;
    let execution = server.client().await.open(Call::new("sum").max_workers(1)).await.unwrap();
    assert_eq!(execution.max_workers(), Some(1));
    let elsewhere = server.client().await.execution(execution.id());
    for _ in 0..2 {
        let replies = all(elsewhere.substream(1, Some(schema()), ended([numbers([5])])).await).await;
        assert!(replies.last().unwrap().committed);
    }
    assert_eq!(failure(execution.finalize(2).await).await.reason(), "missing_substreams");
    let status = execution.status().await.unwrap();
    let substreams: Vec<_> = status.substreams.iter().map(|it| (it.id, it.attempts, it.committed)).collect();
    assert_eq!((substreams, status.sealed), (vec![(1, 2, true)], false));

    all(execution.substream(0, Some(schema()), ended([numbers([2])])).await).await;
    for _ in 0..2 {
        assert_eq!(values(&all(execution.finalize(2).await.map(|it| it.into_rows())).await), [7]);
    }
    let late = failure(execution.substream(2, Some(schema()), ended([])).await).await;
    assert_eq!(late.kind(), ErrorKind::FailedPrecondition);
    execution.release().await.unwrap();
    assert_eq!(execution.status().await.unwrap_err().reason(), "unknown_execution");
}

#[tokio::test]
async fn input_that_fails_panics_or_is_dropped_commits_nothing() {
    let server = Server::start().await;
    let idle = server.runtime.activity().tasks;
    let execution = server.client().await.open(Call::new("sum")).await.unwrap();
    let three_and = |rest: BoxStream<'static, Result<RecordBatch>>| {
        Input::from_batches(input(vec![numbers([1]); 3]).chain(rest))
    };

    let fails = three_and(stream::iter([Err(Error::failed("the disk"))]).boxed());
    assert_eq!(failure(execution.substream(0, Some(schema()), fails).await).await.message(), "the disk");
    let panics = three_and(stream::poll_fn(|_| panic!("the reader")).boxed());
    assert_eq!(failure(execution.substream(0, Some(schema()), panics).await).await.reason(), "input_failed");
    let replies = execution.substream(0, Some(schema()), three_and(stream::pending().boxed())).await.unwrap();
    assert_eq!(all(Ok(replies.take(3))).await.len(), 3);

    assert_eq!(failure(execution.finalize(1).await).await.reason(), "missing_substreams");
    execution.release().await.unwrap();
    until(|| server.runtime.activity().tasks == idle).await;
}

#[tokio::test]
async fn nested_calls_finish_with_one_worker() {
    let server = Server::start().await;
    let client = server.client().await;
    let mut rows = client.call(Call::new("twice"), schema(), input((0..20).map(|n| numbers([n])))).await;
    for _ in 0..2 {
        let inner = rows.unwrap();
        rows = client.call(Call::new("twice"), inner.schema().clone(), inner).await;
    }
    assert_eq!(values(&all(rows).await), Vec::from_iter((0..20).map(|n| 8 * n)));
}

#[tokio::test]
async fn a_bad_url_is_refused() {
    for url in ["127.0.0.1:1", "grpc://127.0.0.1", "https://127.0.0.1:1", "grpc://127.0.0.1:1/path", ""] {
        assert_eq!(Client::connect(url).await.err().unwrap().reason(), "bad_url", "{url}");
    }
}
