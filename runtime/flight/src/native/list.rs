//! `ListFlights`: the functions on offer, or the tables of a catalog.

use anabranch_core::catalog::Table;
use anabranch_core::{Function, Result};
use anabranch_proto::{Encoding, v1};
use arrow_flight::{Criteria, FlightDescriptor, FlightInfo};

use super::{Native, Request, send_each};
use crate::catalog::table_to_wire;
use crate::functions::describe;
use crate::service::Messages;
use crate::wire::status::bad_request;
use crate::wire::{Reader, schema_bytes};

impl Native {
    pub(crate) async fn list_flights(self, reader: Reader) -> Result<Messages> {
        let Criteria { expression } = self.opening(reader.only_message()).await?;
        // No criteria is what a stock client sends.
        let encoding = if expression.is_empty() { Encoding::Json } else { Encoding::of(&expression) };
        let v1::ListFunctions { function, tables } =
            anabranch_proto::decode(&expression).map_err(bad_request)?;
        let info = |function: &Function| {
            FlightInfo::new()
                .with_descriptor(FlightDescriptor::new_path(vec![function.name().to_owned()]))
                .with_app_metadata(encoding.encode(&describe(function)))
        };
        Ok(match (function.filter(|name| !name.is_empty()), tables) {
            (Some(_), Some(_)) => {
                return Err(bad_request("the criteria have a `function` or `tables`, not both"));
            }
            (None, Some(attach)) => send_each(self.list_tables(attach, encoding).await?),
            (Some(name), None) => {
                send_each(self.runtime.function_for(&self.principal, &name)?.iter().map(info))
            }
            (None, None) => send_each(self.runtime.functions_for(&self.principal).map(info)),
        })
    }

    /// Each has a descriptor that reads it, for as long as it has these columns.
    async fn list_tables(&self, attach: v1::Attach, encoding: Encoding) -> Result<Vec<FlightInfo>> {
        let info = |schema: &str, table: Table| {
            let (name, fingerprint) = (table.name.clone(), table.fingerprint.clone());
            let named = Some(v1::TableRef { schema: schema.into(), name, fingerprint });
            let call = v1::Call { attach: Some(attach.clone()), table: named, ..v1::Call::default() };
            let request = encoding.encode(&v1::Request::from(Request::Call(Box::new(call))));
            Ok(FlightInfo { schema: schema_bytes(&table.scan_schema())?, ..FlightInfo::new() }
                .with_descriptor(FlightDescriptor::new_cmd(request))
                .with_app_metadata(encoding.encode(&table_to_wire(schema, table)?)))
        };
        let mut infos = Vec::new();
        for schema in self.attach(attach.clone()).await?.schemas {
            infos.extend(schema.tables.into_iter().map(|table| info(&schema.name, table)));
        }
        infos.into_iter().collect()
    }
}
