//! The protocol, as a client with no code of ours sees it.

use anabranch_proto::v1 as proto;
use anabranch_proto::v1::request::Kind;
use arrow::ipc::CompressionType;
use arrow::ipc::writer::IpcWriteOptions;
use arrow::util::display::array_value_to_string;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::{Criteria, Empty, FlightClient, FlightData, FlightDescriptor};
use futures::channel::mpsc;
use futures::{SinkExt, TryStreamExt, stream};
use prost::Message;
use serde_json::{Value, json};
use tonic::Code;

use crate::fixture::*;

fn parse(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap()
}

#[tokio::test]
async fn the_stock_encoder_and_decoder_work_with_and_without_compression() {
    let server = Server::start().await;
    let mut client = FlightClient::new_from_inner(server.stock().await.0);
    for codec in [None, Some(CompressionType::LZ4_FRAME), Some(CompressionType::ZSTD)] {
        let messages = FlightDataEncoderBuilder::new()
            .with_flight_descriptor(Some(path("echo")))
            .with_options(IpcWriteOptions::default().try_with_compression(codec).unwrap())
            .build(stream::iter([Ok(numbers(0..1_000_000))]));
        let batches: Vec<_> = client.do_exchange(messages).await.unwrap().try_collect().await.unwrap();
        assert!(values(&batches).into_iter().eq(0..1_000_000));
    }
}

#[tokio::test]
async fn headers_and_the_schema_come_without_waiting_for_input() {
    let server = Server::start().await;
    let (mut sender, messages) = mpsc::channel(2);
    let mut output = soon(server.stock().await.0.do_exchange(messages)).await.unwrap().into_inner();
    sender.send(upload(&[numbers([])]).remove(0).with_descriptor(path("echo"))).await.unwrap();
    let first = soon(output.message()).await.unwrap().unwrap();
    assert_eq!(&arrow::datatypes::Schema::try_from(&first).unwrap(), schema().as_ref());
    drop(sender);
    assert!(soon(output.message()).await.unwrap().is_none());
}

#[tokio::test]
async fn a_half_close_is_the_end_only_for_a_path_and_no_effects() {
    let server = Server::start().await;
    let mut stock = server.stock().await;
    let (data, call) = (upload(&[numbers(1..4)]), json!({"call": {"function": "sum"}}));

    let answer = stock.exchange(path("sum"), data.clone()).await.unwrap();
    assert_eq!(answered(&answer), [6]);
    let first = json!({"sequence": 0, "more": false, "final": false, "committed": false, "logs": []});
    assert_eq!((parse(&answer[0].1), &parse(&answer[1].1)["final"]), (first, &json!(true)));

    for descriptor in [path("sum_with_effects"), command(call)] {
        assert_refused(
            stock.exchange(descriptor.clone(), data.clone()).await,
            Code::Aborted,
            "input_not_ended",
            "",
        );
        let alone = [data.clone(), vec![end()]].concat();
        let on_the_batch = vec![data[0].clone(), data[1].clone().with_app_metadata(end().app_metadata)];
        for messages in [alone, on_the_batch] {
            assert_eq!(answered(&stock.exchange(descriptor.clone(), messages).await.unwrap()), [6]);
        }
    }
}

#[tokio::test]
async fn a_fan_out_in_json() {
    let server = Server::start().await;
    let mut stock = server.stock().await;
    let opened = parse(&stock.act("open", r#"{"function": "sum", "maxWorkers": "1"}"#).await.unwrap());
    assert_eq!(opened["max_workers"], 1);
    let id = &opened["execution_id"];
    let substream = |n: u64| command(json!({"substream": {"execution_id": id, "id": n}}));
    let finalize = json!({"finalize": {"execution_id": id, "substreams": 2}}).to_string();
    let reference = json!({"execution_id": id}).to_string();

    let empty = stock.exchange(substream(1), vec![end()]).await.unwrap();
    assert_eq!(
        (empty.len(), empty[0].0.num_columns(), &parse(&empty[0].1)["committed"]),
        (1, 0, &json!(true))
    );
    for cut_off in [vec![], upload(&[numbers([100])])] {
        assert_refused(stock.exchange(substream(0), cut_off).await, Code::Aborted, "input_not_ended", "");
    }
    assert_refused(stock.get(&*finalize).await, Code::FailedPrecondition, "missing_substreams", "0");

    stock.exchange(substream(0), [upload(&[numbers(1..4)]), vec![end()]].concat()).await.unwrap();
    assert_eq!(answered(&stock.get(&*finalize).await.unwrap()), [6]);
    let status = parse(&stock.act("status", &*reference).await.unwrap());
    assert_eq!(status["substreams"][1], json!({"id": 1, "committed": true, "attempts": 1}));
    assert_eq!(stock.act("release", &*reference).await.unwrap(), b"{}");
    assert_refused(stock.get(&*finalize).await, Code::NotFound, "unknown_execution", "");
}

#[tokio::test]
async fn a_protobuf_request_is_answered_in_protobuf() {
    let server = Server::start().await;
    let mut stock = server.stock().await;
    let call = proto::Call { function: "sum".into(), ..Default::default() };
    let opened = proto::Opened::decode(&*stock.act("open", call.encode_to_vec()).await.unwrap()).unwrap();
    let substream = proto::Substream { execution_id: opened.execution_id, ..Default::default() };
    let descriptor =
        FlightDescriptor::new_cmd(proto::Request::from(Kind::Substream(substream)).encode_to_vec());
    let end =
        FlightData::new().with_app_metadata(proto::Input { end: true, ..Default::default() }.encode_to_vec());

    let answer = stock
        .exchange(descriptor, [upload(&[numbers([1]), numbers([2])]), vec![end]].concat())
        .await
        .unwrap();
    let replies: Vec<_> =
        answer.iter().map(|(_, metadata)| proto::Reply::decode(&**metadata).unwrap()).collect();
    assert_eq!(replies[..2], [0, 1].map(|sequence| proto::Reply { sequence, ..Default::default() }));
    assert!(replies[2].committed);
}

#[tokio::test]
async fn json_arguments_get_their_natural_types() {
    let server = Server::start().await;
    let mut stock = server.stock().await;
    for (value, data_type, text) in [
        ("9007199254740993", "Int64", "9007199254740993"),
        ("18446744073709551615", "UInt64", "18446744073709551615"),
        ("0.1", "Float64", "0.1"),
        ("true", "Boolean", "true"),
        (r#""é""#, "Utf8", "é"),
        ("[1, 2.5]", "List(Float64)", "[1.0, 2.5]"),
        ("[[], null, [1]]", "List(List(Int64))", "[[], , [1]]"),
        (r#"[{"a": 1}, {"b": "x"}]"#, r#"List(Struct("a": Int64, "b": Utf8))"#, "[{a: 1, b: }, {a: , b: x}]"),
    ] {
        let call = format!(r#"{{"call": {{"function": "constant", "arguments": {{"value": {value}}}}}}}"#);
        let answer = stock.exchange(command(call), upload(&[numbers([0])])).await.unwrap();
        let column = answer[0].0.column(0);
        assert_eq!(
            [column.data_type().to_string(), array_value_to_string(column, 0).unwrap()],
            [data_type, text]
        );
    }
}

#[tokio::test]
async fn functions_and_actions_are_listed() {
    let server = Server::start().await;
    let Stock(mut stock) = server.stock().await;
    for (criteria, count, first) in [("", 7, "constant"), (r#"{"function": "sum"}"#, 1, "sum")] {
        let infos = stock.list_flights(Criteria { expression: criteria.into() }).await.unwrap();
        let infos: Vec<_> = infos.into_inner().try_collect().await.unwrap();
        assert_eq!((infos.len(), &infos[0].flight_descriptor), (count, &Some(path(first))));
        assert!(parse(&infos[0].app_metadata)["signature"].as_str().unwrap().starts_with(first));
    }
    let actions = stock.list_actions(Empty {}).await.unwrap().into_inner();
    let actions: Vec<_> = actions.map_ok(|action| action.r#type).try_collect().await.unwrap();
    assert_eq!(
        actions,
        ["open", "status", "release", "activity", "jobs", "delete_job", "catalogs", "attach"]
    );
}

#[tokio::test]
async fn a_grpc_timeout_ends_a_call_and_frees_what_it_held() {
    let server = Server::start().await;
    let idle = server.runtime.activity().tasks;
    let opening = [vec![FlightData::new().with_descriptor(path("echo"))], upload(&[numbers(0..3)])].concat();
    let mut request =
        tonic::Request::new(futures::StreamExt::chain(stream::iter(opening), stream::pending()));
    // tonic's client stops its own clock at the response's headers, so the error is the server's.
    request.set_timeout(std::time::Duration::from_secs(2));
    let replies = server.stock().await.0.do_exchange(request).await.unwrap().into_inner();
    assert_refused(soon(read(replies)).await, Code::DeadlineExceeded, "deadline_exceeded", "grpc-timeout");
    until(|| server.runtime.activity().tasks == idle).await;
}
