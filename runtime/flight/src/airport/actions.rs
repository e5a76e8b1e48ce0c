//! `DoAction`: all that Airport asks before rows flow.

use anabranch_core::front_end::Attached;
use anabranch_core::{At, Kind, Result};
use arrow_flight::{Action, FlightDescriptor, FlightEndpoint, FlightInfo, Ticket};
use bytes::Bytes;
use prost::Message;
use serde::Deserialize;
use serde_json::json;

use super::{Airport, catalog, msgpack, output};
use crate::service::{Messages, opening, send_each};
use crate::wire::status::{arrow_error, bad_request, invalid};
use crate::wire::{Reader, schema_bytes};

const SAME_CONNECTION: &str = "arrow-flight-reuse-connection://?";

#[derive(Deserialize)]
struct CatalogRequest {
    catalog_name: String,
}

#[derive(Deserialize)]
struct BindRequest {
    descriptor: Bytes,
    parameters: Bytes,
    table_input_schema: Bytes,
}

#[derive(Deserialize)]
struct PastRequest {
    descriptor: Bytes,
    at_unit: String,
    at_value: String,
}

pub(super) fn at(unit: String, value: String) -> Option<At> {
    (!unit.is_empty()).then(|| At::new(unit, value))
}

impl Airport {
    pub(super) async fn do_action(self, reader: Reader) -> Result<Messages> {
        let Action { r#type: name, body } = opening(&self.runtime, reader.only_message()).await?;
        let result = match name.as_str() {
            "create_transaction" => {
                self.catalog_in(&body).map(drop)?;
                msgpack::encode(&json!({"identifier": null}))?
            }
            "list_schemas" => {
                msgpack::compress(&catalog::root(self.catalog_in(&body)?.fresh().await?.catalog()))?
            }
            "catalog_version" => msgpack::encode(&catalog::version())?,
            "table_function_flight_info" => self.bind(msgpack::decode(&body)?).await?.encode_to_vec().into(),
            "flight_info" => {
                let PastRequest { descriptor, at_unit, at_value } = msgpack::decode(&body)?;
                self.table_at(&descriptor, at(at_unit, at_value)).await?.encode_to_vec().into()
            }
            "endpoints" => msgpack::encode(&[Bytes::from(only_endpoint(body).encode_to_vec())])?,
            _ => {
                let problem = format!("the catalog is read-only, so it has no action {name:?}");
                return Err(invalid("unknown_action", problem));
            }
        };
        Ok(send_each([arrow_flight::Result::new(result)]))
    }

    fn catalog_in(&self, body: &[u8]) -> Result<Attached> {
        let CatalogRequest { catalog_name } = msgpack::decode(body)?;
        self.attached(&catalog_name)
    }

    async fn bind(&self, request: BindRequest) -> Result<FlightInfo> {
        let call = self.call(&request.descriptor, &request.parameters, None).await?;
        let input_schema = match &request.table_input_schema[..] {
            [] => None,
            schema => {
                Some(anabranch_ipc::read_stream(schema, self.max_message_bytes).map_err(arrow_error)?.0)
            }
        };
        let description = self.runtime.describe(call, input_schema).await?;
        if description.function.kind() == Kind::Table {
            self.note_columns(&description.schema)?;
        }
        let schema = schema_bytes(&output::plain_schema(&description.schema))?;
        let rows = description.cardinality.estimate.and_then(|rows| i64::try_from(rows).ok());
        Ok(FlightInfo { schema, ..FlightInfo::new() }
            .with_descriptor(FlightDescriptor::decode(request.descriptor).map_err(bad_request)?)
            .with_total_records(rows.unwrap_or(-1)))
    }
}

/// A scan has one endpoint, whose ticket is the request itself. Several would have to share a stored execution,
/// and Airport never says that a query is over, so each query would hold one until its lease ran out.
fn only_endpoint(request: Bytes) -> FlightEndpoint {
    FlightEndpoint::new().with_ticket(Ticket::new(request)).with_location(SAME_CONNECTION)
}
