//! `GetSchema` and `GetFlightInfo`: what a scan will give, and the endpoints that share it.

use anabranch_core::{Call, Cardinality, Result, front_end};
use anabranch_proto::{Encoding, v1};
use arrow_flight::{FlightDescriptor, FlightEndpoint, FlightInfo, SchemaResult, Ticket};

use super::{Native, Request, described, opened, send_each};
use crate::service::Messages;
use crate::udf;
use crate::wire::status::bad_request;
use crate::wire::{Reader, schema_bytes};

/// Some clients start a thread for each endpoint. One that wants more substreams can `open` the scan.
const MAX_ENDPOINTS: u64 = 16;

impl Native {
    pub(crate) async fn get_schema(self, reader: Reader) -> Result<Messages> {
        let (call, _) = described_call(&self.opening(reader.only_message()).await?)?;
        let description = self.runtime.describe(self.call(call).await?.call, None).await?;
        Ok(send_each([SchemaResult { schema: schema_bytes(&description.schema)? }]))
    }

    pub(crate) async fn get_flight_info(self, reader: Reader) -> Result<Messages> {
        let descriptor = self.opening(reader.only_message()).await?;
        if let Some(overloads) = udf::scalar(&self.runtime, &self.principal, &descriptor) {
            return Ok(send_each([udf::signature(&self.runtime, overloads, &self.principal).await?]));
        }
        let (wire, encoding) = described_call(&descriptor)?;
        let call = self.call(wire.clone()).await?.unconditional()?;
        let description = self.runtime.describe(call.clone(), None).await?;
        let schema = schema_bytes(&description.schema)?;
        let total_records = exact_rows(&call, description.cardinality).unwrap_or(-1);
        let execution = self.runtime.open(call).await?;
        let opened = opened(&execution);
        let endpoints = 0..opened.max_workers.min(MAX_ENDPOINTS);
        front_end::expect_readers(&execution, endpoints.clone());

        // A `FlightInfo` gets passed around and printed, so no part of it holds the secrets.
        let needs_secrets = !wire.secrets.is_empty();
        let encode = |request: Request| encoding.encode(&v1::Request::from(request));
        let descriptor = match needs_secrets {
            true => FlightDescriptor::new_cmd(encode(Request::Call(Box::new(v1::Call {
                secrets: Vec::new(),
                ..wire
            })))),
            false => descriptor,
        };
        let endpoint = |id| {
            let execution_id = opened.execution_id.clone();
            let substream = v1::Substream { execution_id, id, secrets: Vec::new(), needs_secrets };
            FlightEndpoint::new().with_ticket(Ticket::new(encode(Request::Substream(substream))))
        };
        let info = FlightInfo { schema, ..FlightInfo::new() }
            .with_descriptor(descriptor)
            .with_endpoints(endpoints.map(endpoint).collect())
            .with_total_records(total_records)
            .with_app_metadata(encoding.encode(&opened));
        Ok(send_each([info]))
    }
}

fn described_call(descriptor: &FlightDescriptor) -> Result<(v1::Call, Encoding)> {
    match described(descriptor)? {
        (Request::Call(call), encoding) => Ok((*call, encoding)),
        _ => Err(bad_request("GetSchema and GetFlightInfo take a `call`")),
    }
}

/// A cardinality counts the whole source. A filter, a sample or a limit may leave fewer rows.
fn exact_rows(call: &Call, Cardinality { estimate, max, .. }: Cardinality) -> Option<i64> {
    let request = front_end::request(call);
    let has_limit = request.order_by.as_ref().is_some_and(|order| order.limit.is_some());
    let is_whole = request.filter.is_none() && request.sample.is_none() && !has_limit;
    estimate.filter(|_| is_whole && estimate == max)?.try_into().ok()
}
