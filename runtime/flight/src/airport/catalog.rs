//! The catalog: one schema, and the functions on offer in it.

use anabranch_core::front_end::snake_case;
use anabranch_core::{Error, ErrorKind, Function, Kind, Result};
use arrow_flight::{Criteria, FlightDescriptor, FlightInfo};
use bytes::Bytes;
use serde::Serialize;
use serde_json::{Value, json};

use super::offer::{self, Signature};
use super::{Airport, msgpack};
use crate::service::{Messages, opening, send_each};
use crate::wire::{Reader, schema_bytes};

/// DuckDB looks here for `catalog.function()`, whatever a catalog calls its default.
const SCHEMA: &str = "main";

/// The `app_metadata` of a function's `FlightInfo`.
#[derive(Serialize)]
struct Entry<'a> {
    r#type: &'a str,
    catalog: &'a str,
    schema: &'a str,
    name: &'a str,
    description: &'a str,
    input_schema: Bytes,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_data: Option<Bytes>,
}

pub(super) fn version() -> Value {
    json!({"catalog_version": 1, "is_fixed": true})
}

/// With no contents here, Airport asks `ListFlights` for them.
pub(super) fn root() -> Value {
    let contents = json!({"sha256": "", "url": null, "serialized": null});
    let schema = json!({"name": SCHEMA, "description": "", "tags": {}, "contents": contents});
    json!({"contents": contents, "version_info": version(), "schemas": [schema]})
}

impl Airport {
    pub(super) async fn list_flights(self, reader: Reader) -> Result<Messages> {
        let Criteria { .. } = opening(&self.runtime, reader.only_message()).await?;
        if let Some(other) = self.schema_filter.as_ref().filter(|name| !name.is_empty() && *name != SCHEMA) {
            let problem = format!("the only schema here is {SCHEMA:?}, and not {other:?}");
            return Err(Error::new(ErrorKind::NotFound, "unknown_schema", problem));
        }
        let mut names: Vec<_> = self.runtime.functions_for(&self.principal).map(Function::name).collect();
        names.dedup();
        let mut infos = Vec::new();
        for name in names {
            for signature in offer::signatures(self.runtime.function(name)?).into_iter().flatten() {
                infos.push(self.info(&signature)?);
            }
        }
        Ok(send_each(infos))
    }

    fn info(&self, Signature { function, arguments, result }: &Signature<'_>) -> Result<FlightInfo> {
        let is_scalar = function.kind() == Kind::Scalar;
        let stability = snake_case(function.metadata().stability);
        let entry = Entry {
            r#type: if is_scalar { "scalar_function" } else { "table_function" },
            catalog: self.catalog_name(),
            schema: SCHEMA,
            name: function.name(),
            description: function.description(),
            input_schema: schema_bytes(arguments)?,
            extra_data: is_scalar.then(|| msgpack::encode(&json!({"stability": stability}))).transpose()?,
        };
        Ok(FlightInfo { schema: schema_bytes(result)?, ..FlightInfo::new() }
            .with_descriptor(FlightDescriptor::new_path(vec![function.name().to_owned()]))
            .with_app_metadata(msgpack::encode(&entry)?))
    }
}
