//! Flight: gRPC framing, `FlightData`, and the requests within. Each part is a call.

use anabranch_core::{Call, ExecutionId, Runtime};
use anabranch_flight::FlightService;
use anabranch_proto::{Encoding, v1};
use arrow::ipc::CompressionType;
use arrow_flight::{Action, Criteria, FlightData, FlightDescriptor, Ticket};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::HeaderMap;
use prost::Message;
use serde_json::{Value, json};

use crate::grpc::{call, flight_data, part, unary};
use crate::harness::{MAX_MESSAGE_BYTES, with_runtime};
use crate::{Outcome, input, ipc, samples};

/// The functions that have an execution open, for an input that holds its [`placeholder`].
const OPEN: [&str; 3] = ["tally", "hoard", "numbers"];

/// Makes each call, and reads its response to the end.
pub fn run(input: &[u8]) -> Outcome {
    with_runtime(async |runtime| {
        let mut service = FlightService::new(runtime.clone()).max_message_bytes(MAX_MESSAGE_BYTES);
        let mut outcome = Ok(());
        for part in input::parts(&with_executions(runtime, input).await?) {
            outcome = outcome.and(call(&mut service, &HeaderMap::new(), part).await);
        }
        outcome
    })
}

async fn with_executions(runtime: &Runtime, input: &[u8]) -> Outcome<Vec<u8>> {
    let mut input = input.to_vec();
    for function in OPEN {
        let placeholder = placeholder(function);
        if input::find(&input, placeholder.as_bytes()).is_some() {
            let id = runtime.open(Call::new(function)).await?.id().to_string();
            input = input::replace(&input, placeholder.as_bytes(), id.as_bytes());
        }
    }
    Ok(input)
}

fn placeholder(function: &str) -> String {
    ExecutionId::from_bytes([function.as_bytes()[0]; 16]).to_string()
}

/// An exchange of each type, and each method in both encodings.
pub fn seeds() -> Outcome<Vec<Vec<u8>>> {
    let echo = || FlightDescriptor::new_path(vec!["echo".into()]);
    let mut seeds = vec![unary("ListActions", &()), unary("ListFlights", &Criteria::default())];
    for column in samples::columns()? {
        seeds.push(exchange(echo(), &ipc::plain(&samples::rows(column)?)?, Vec::new()));
    }
    let zeros = samples::rows(std::sync::Arc::new(arrow::array::Int64Array::from_value(0, 200)))?;
    for codec in [CompressionType::LZ4_FRAME, CompressionType::ZSTD] {
        seeds.push(exchange(echo(), &ipc::compressed(&zeros, codec)?, Vec::new()));
    }
    for encoding in [Encoding::Json, Encoding::Protobuf] {
        seeds.extend(requests(encoding)?);
    }
    Ok(seeds)
}

fn requests(encoding: Encoding) -> Outcome<Vec<Vec<u8>>> {
    let request = |json: Value| -> Outcome<_> {
        Ok(encoding.encode(&anabranch_proto::decode::<v1::Request>(json.to_string().as_bytes())?))
    };
    let send = |json, column, delta: Bytes| -> Outcome<_> {
        let last = v1::Input { end: true, filter_delta: delta, ..v1::Input::default() };
        let rows = ipc::plain(&samples::rows(column)?)?;
        Ok(exchange(FlightDescriptor::new_cmd(request(json)?), &rows, encoding.encode(&last)))
    };
    let get = |json| Ok::<_, Box<dyn std::error::Error>>(unary("DoGet", &Ticket::new(request(json)?)));
    let filters = BASE64_STANDARD.encode(samples::filter().to_ipc()?.0);
    let scan = json!({"call": {
        "function": "numbers", "arguments": {"count": 3}, "columns": ["n"], "max_workers": 2,
        "order_by": {"column": "n", "limit": 5}, "settings": {"weights": [1.5, null]},
        "secrets": [{"name": "s", "type": "t", "scope": ["a"], "values": {"key": "v"}}],
    }});
    let open = v1::Call { function: "tally".into(), ..v1::Call::default() };
    let numbers = samples::numbers;
    let mut seeds = vec![
        send(json!({"call": {"function": "length"}}), samples::words(), Bytes::new())?,
        send(json!({"call": {"function": "pages", "parent_row": true}}), numbers(), Bytes::new())?,
        send(json!({"call": {"function": "count", "group_by": []}}), numbers(), Bytes::new())?,
        send(
            json!({"call": {"function": "echo", "filters": filters}}),
            numbers(),
            samples::delta().to_ipc()?,
        )?,
        unary("GetSchema", &FlightDescriptor::new_cmd(request(scan.clone())?)),
        unary("GetFlightInfo", &FlightDescriptor::new_cmd(request(scan.clone())?)),
        unary("DoAction", &Action::new("open", encoding.encode(&open))),
        unary("DoAction", &Action::new("attach", r#"{"catalog": "c", "options": {"o": 1}}"#)),
        get(json!({"call": {"attach": {"catalog": "c"}, "table": {"schema": "main", "name": "t"}}}))?,
        get(scan)?,
        get(json!({"substream": {"execution_id": placeholder("numbers"), "id": 0}}))?,
    ];
    for id in ["tally", "hoard"].map(placeholder) {
        let execution = encoding.encode(&v1::ExecutionRef { execution_id: id.clone() });
        seeds.push(input::join([
            send(json!({"substream": {"execution_id": id, "id": 0}}), numbers(), Bytes::new())?,
            unary("DoAction", &Action::new("status", execution.clone())),
            get(json!({"finalize": {"execution_id": id, "substreams": 1}}))?,
            unary("DoAction", &Action::new("release", execution)),
        ]));
    }
    Ok(seeds)
}

fn exchange(descriptor: FlightDescriptor, stream: &[u8], last_metadata: Vec<u8>) -> Vec<u8> {
    let mut messages = vec![FlightData::new().with_descriptor(descriptor)];
    messages.extend(flight_data(stream));
    if let Some(last) = messages.last_mut() {
        last.app_metadata = last_metadata.into();
    }
    part("DoExchange", messages.iter().map(Message::encode_to_vec))
}
