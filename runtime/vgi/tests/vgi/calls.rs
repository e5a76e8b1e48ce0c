//! Each kind of function on a socket, and the requests that are refused.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::Function;
use anabranch_ipc::Message;
use anabranch_vgi::axum::http::StatusCode;
use arrow::array::{ArrayRef, AsArray, ListArray, RecordBatch, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{Field, Schema};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::client::{post, talk};
use crate::fixture::{OneBatch, runtime, serve, service};
use crate::wire::*;

fn sequence(count: i64) -> Vec<(&'static str, ArrayRef)> {
    let arguments = arguments(&[("positional_0", cell(count)), ("named_batch_size", cell(4_i64))]);
    [bind("sequence", None), vec![arguments]].concat()
}

fn list_of(item: &str, values: ArrayRef) -> ArrayRef {
    let field = Arc::new(Field::new(item, values.data_type().clone(), true));
    Arc::new(ListArray::new(field, OffsetBuffer::from_lengths([values.len()]), values, None))
}

/// A stream whose client leaves before its end marker.
fn unended(mut stream: Vec<u8>) -> Vec<u8> {
    stream.truncate(stream.len() - Message::END_OF_STREAM.len());
    stream
}

#[tokio::test]
async fn a_scalar_answers_each_batch() {
    let input = batch(&[("col_0", cell("abc"))]);
    let sent = [init(&bind("sha256", Some(&input)), &[]), stream(&[input.clone(), input], &[])];
    let output = talk(&service(), &sent).await.output();
    let digests: Vec<_> =
        output.iter().map(|batch| &batch["result"].as_string::<i32>().value(0)[..8]).collect();
    assert_eq!(digests, ["ba7816bf"; 2]);
}

#[tokio::test]
async fn a_scan_gives_its_rows_and_leaves_none_for_a_stream_that_joins_late() {
    let service = service();
    let first = talk(&service, &[init(&sequence(10), &[]), ticks(20)]).await;
    let late = talk(&service, &[init(&sequence(10), &[first.execution()]), ticks(20)]).await;
    assert_eq!(first_column(&first.output()), Vec::from_iter(0..10));
    assert_eq!(late.output(), []);
}

#[tokio::test]
async fn a_scan_that_its_client_dropped_can_still_be_joined() {
    let service = service();
    let dropped = talk(&service, &[init(&sequence(100), &[]), unended(ticks(1))]).await;
    assert_eq!(talk(&service, &[init(&sequence(100), &[dropped.execution()]), ticks(2)]).await.output(), []);
}

#[tokio::test]
async fn a_row_transform_s_pages_are_joined_for_a_client_that_reads_only_one() {
    let call =
        [bind("explode", Some(&numbers([]))), vec![arguments(&[("named_page_size", cell(2_i64))])]].concat();
    let sent = [init(&call, &[("phase", cell("INPUT"))]), stream(&[numbers([2, 0, 3])], &[])];
    let read = talk(&service(), &sent).await;
    let parents = BASE64_STANDARD.decode(read.key("vgi_rpc.parent_row#b64").unwrap()).unwrap();
    assert_eq!(parents, [0, 0, 2, 2, 2].map(i32::to_le_bytes).concat());
    assert_eq!(first_column(&read.output()), [0, 1, 0, 1, 2]);
}

#[tokio::test]
async fn a_finalize_covers_every_substream_unless_one_was_dropped() {
    for is_dropped in [false, true] {
        let (service, call) = (service(), bind("partial_sum", Some(&numbers([]))));
        let phase = |name| ("phase", cell(name));
        let first = talk(&service, &[init(&call, &[phase("INPUT")]), stream(&[numbers([1, 2])], &[])]).await;
        let input = stream(&[numbers([30])], &[]);
        let input = if is_dropped { unended(input) } else { input };
        talk(&service, &[init(&call, &[phase("INPUT"), first.execution()]), input]).await;
        let result = talk(&service, &[init(&call, &[phase("FINALIZE"), first.execution()]), ticks(2)]).await;
        if is_dropped {
            result.assert_fails("input_not_ended");
        } else {
            assert_eq!(first_column(&result.output()), [33]);
        }
    }
}

#[tokio::test]
async fn a_scan_is_refused_if_its_columns_are_not_the_ones_that_were_planned() {
    let source = |columns: [&str; 2], fields: [&str; 2], item| {
        let point = StructArray::from(batch(&fields.map(|name| (name, ints([1])))));
        let points = list_of(item, Arc::new(point));
        batch(&[(columns[0], ints([1])), (columns[1], ints([2])), ("points", points)])
    };
    let now = source(["price", "qty"], ["x", "y"], "item");
    let scan = Function::table("source", OneBatch { batch: now.clone(), delay: Duration::ZERO });
    let service = serve(runtime([scan]));
    let planned = async |schema: &Schema| {
        talk(&service, &[init(&bind("source", None), &[("output_schema", schema_blob(schema))]), ticks(2)])
            .await
    };
    let of = |batch: RecordBatch| batch.schema();

    assert_eq!(
        planned(&of(source(["price", "qty"], ["x", "y"], "element"))).await.output(),
        std::slice::from_ref(&now)
    );
    planned(&of(source(["qty", "price"], ["x", "y"], "item"))).await.assert_fails("schema_changed");
    planned(&of(source(["price", "qty"], ["y", "x"], "item"))).await.assert_fails("schema_changed");
    planned(&now.schema().project(&[0, 1]).unwrap()).await.assert_fails("schema_changed");
}

#[tokio::test]
async fn a_call_in_another_schema_than_main_is_refused() {
    let service = service();
    let within = |schema: &str, call: &[(&'static str, ArrayRef)]| {
        [call, &[("schema_path", list_of("item", cell(schema)))]].concat()
    };
    let sum = bind("sum", Some(&numbers([])));
    talk(&service, &[request("bind", &within("main", &sequence(1)))]).await.ok();
    for refused in [
        request("bind", &within("sales", &sequence(1))),
        request("aggregate_bind", &within("sales", &sum)),
        init(&within("sales", &sequence(1)), &[]),
    ] {
        talk(&service, &[refused]).await.assert_fails("there is no schema \"sales\"");
    }
}

#[tokio::test]
async fn a_client_of_protocol_3_is_told_which_versions_attach() {
    let (service, attach) =
        (service(), request_in("vgi.v3", "3.4.0", "catalog_attach", &[("name", cell("a"))]));
    let over_http = post(&service, "/vgi.v3/catalog_attach", None, attach.clone()).await;
    assert_eq!(over_http.status, StatusCode::NOT_FOUND);
    for read in [over_http.read, talk(&service, &[attach]).await] {
        for fact in ["vgi.v3", "VGI 2.0, 2.1 and 2.2", "DuckDB 1.5.5", "DuckDB 2.0"] {
            read.assert_fails(fact);
        }
    }
}

#[tokio::test]
async fn bytes_that_are_no_request_get_an_error() {
    talk(&service(), &[b"GET / HTTP/1.1\r\n\r\n".to_vec()]).await.assert_fails("not an Arrow IPC stream");
}
