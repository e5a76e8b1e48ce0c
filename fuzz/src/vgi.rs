//! VGI on a byte stream: its framing, and the records within.
//!
//! Each part is a connection: a byte for the size of its reads, and then all that the client sends.

use std::future::pending;

use anabranch_vgi::VgiService;
use arrow::array::RecordBatch;
use tokio::io::{self, AsyncWriteExt};

use crate::harness::{MAX_MESSAGE_BYTES, with_runtime};
use crate::requests::*;
use crate::{Outcome, input, ipc, samples};

/// Serves each connection to its end.
pub fn run(input: &[u8]) -> Outcome {
    with_runtime(async |runtime| {
        let service = VgiService::builder(runtime.clone()).max_message_bytes(MAX_MESSAGE_BYTES).build()?;
        let (mut client, mut outcome) = (Client::default(), Ok(()));
        for (read_len, sent) in input::parts(input).filter_map(<[u8]>::split_first) {
            let replies = connect(&service, usize::from(*read_len) * 16 + 1, &client.fill_in(sent)).await;
            outcome = outcome.and(replies.and_then(|replies| client.receive(&ipc::read(&replies))));
        }
        outcome
    })
}

async fn connect(service: &VgiService, read_len: usize, sent: &[u8]) -> Outcome<Vec<u8>> {
    let mut replies = Vec::new();
    let (reader, mut writer) = io::duplex(read_len);
    let send = async {
        writer.write_all(sent).await?;
        writer.shutdown().await?;
        pending().await
    };
    tokio::select! {
        biased;
        failed = send => failed,
        served = service.serve_connection(io::join(reader, &mut replies), pending()) => served,
    }?;
    Ok(replies)
}

/// An exchange of each type, each kind of function, and the methods that plan.
pub fn seeds() -> Outcome<Vec<Vec<u8>>> {
    let mut seeds = Vec::new();
    for column in samples::columns()? {
        let rows = samples::rows(column)?;
        seeds.push(vec![[init("echo", Some(&rows), &[phase("INPUT")])?, ipc::plain(&rows)?].concat()]);
    }
    let rows = samples::rows(samples::numbers())?;
    seeds.extend(streams(&rows)?);
    seeds.extend([buffering(&rows)?, aggregate(&rows)?]);
    seeds.extend(planning()?.into_iter().map(|request| vec![request]));
    let part = |sent: Vec<u8>| [&[64], &sent[..]].concat();
    Ok(seeds.into_iter().map(|connections| input::join(connections.into_iter().map(part))).collect())
}

fn streams(rows: &RecordBatch) -> Outcome<[Vec<Vec<u8>>; 4]> {
    let words = samples::rows(samples::words())?;
    let hints = [
        filters()?,
        ("projection_ids", samples::list_of(cell(0_i64))?),
        ("order_by_column_name", cell("n")),
        ("order_by_limit", cell(5_i64)),
        ("output_schema", cell(ipc::write(rows.schema_ref(), &[])?)),
    ];
    let ticks = stream(&[tick_with_delta()?, tick(&[]), tick(&[("vgi_rpc.cancel", "1")])])?;
    let pages = stream(&[ipc::frame(rows, &[]), next_page(rows), next_page(rows)])?;
    let finalize = init("tally", Some(rows), &[phase("FINALIZE"), execution()])?;
    Ok([
        vec![[init("length", Some(&words), &[])?, ipc::plain(&words)?].concat()],
        vec![[init("numbers", None, &hints)?, ticks].concat()],
        vec![[init("pages", Some(rows), &[phase("INPUT")])?, pages].concat()],
        vec![
            [init("tally", Some(rows), &[phase("INPUT")])?, ipc::plain(rows)?].concat(),
            [finalize, stream(&[tick(&[]), tick(&[])])?].concat(),
        ],
    ])
}

fn buffering(rows: &RecordBatch) -> Outcome<Vec<Vec<u8>>> {
    let ticks = stream(&[tick(&[]), tick(&[])])?;
    let rest = [
        call("table_buffering_process", &[execution(), ("input_batch", cell(ipc::plain(rows)?))])?,
        call("table_buffering_combine", &[execution()])?,
        init("hoard", Some(rows), &[phase("TABLE_BUFFERING_FINALIZE"), execution()])?,
        ticks.clone(),
        call("table_buffering_destructor", &[execution()])?,
    ];
    Ok(vec![[init("hoard", Some(rows), &[phase("TABLE_BUFFERING")])?, ticks].concat(), rest.concat()])
}

fn aggregate(rows: &RecordBatch) -> Outcome<Vec<Vec<u8>>> {
    let input = record(&[("__vgi_group_id", cell(1_i64)), ("n", cell(7_i64))])?;
    let merge = record(&[("source_group_id", cell(1_i64)), ("target_group_id", cell(2_i64))])?;
    let groups = record(&[("group_id", cell(2_i64))])?;
    let rest = [
        call("aggregate_update", &[execution(), ("input_batch", input)])?,
        call("aggregate_combine", &[execution(), ("merge_batch", merge)])?,
        call("aggregate_finalize", &[execution(), ("group_ids_batch", groups)])?,
        call("aggregate_destructor", &[execution()])?,
    ];
    Ok(vec![call("aggregate_bind", &bind("count", Some(rows))?)?, rest.concat()])
}

fn planning() -> Outcome<[Vec<u8>; 7]> {
    let scan = bind("numbers", None)?;
    let context = [
        ("settings", record(&[("weights", samples::list_of(cell(1.5))?)])?),
        ("secrets", record(&[("s", samples::struct_of("scope", cell("a\nb"))?)])?),
    ];
    let path = ("path", samples::list_of(cell("main"))?);
    let options = RecordBatch::try_from_iter([("o", cell(1_i64))])?;
    let attached = ("attach_opaque_data", cell([&b"c\0"[..], &ipc::plain(&options)?].concat()));
    Ok([
        call("bind", &[&scan[..], std::slice::from_ref(&attached)].concat())?,
        request("catalog_schema_contents_tables", &[attached, path.clone()])?,
        call("bind", &[&scan[..], &context].concat())?,
        call("table_function_cardinality", &[("bind_call", record(&scan)?)])?,
        call("catalog_attach", &[("name", cell("anabranch"))])?,
        request("catalog_schema_get", std::slice::from_ref(&path))?,
        request("catalog_schema_contents_functions", &[path, ("type", cell("SCALAR_FUNCTION"))])?,
    ])
}
