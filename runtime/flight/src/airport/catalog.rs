//! A catalog's schemas, and the tables and functions on offer in them. Airport has no views or macros.

use anabranch_core::catalog::{Catalog, Column, MAIN, Table};
use anabranch_core::front_end::{Attached, check_duckdb_types, snake_case};
use anabranch_core::{At, Error, ErrorKind, Kind, Result};
use arrow::datatypes::{Field, FieldRef, Fields, Schema};
use arrow_flight::{Criteria, FlightInfo};
use bytes::Bytes;
use serde::Serialize;
use serde_json::{Value, json};

use super::offer::{self, Signature};
use super::output::plain_schema;
use super::{Airport, descriptor, msgpack};
use crate::service::{Messages, opening, send_each};
use crate::wire::status::bad_request;
use crate::wire::{Reader, schema_bytes};

/// The `app_metadata` of a listed `FlightInfo`.
#[derive(Default, Serialize)]
struct Entry<'a> {
    r#type: &'a str,
    catalog: &'a str,
    schema: &'a str,
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    comment: Option<&'a str>,
    description: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    input_schema: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_data: Option<Bytes>,
}

pub(super) fn version() -> Value {
    json!({"catalog_version": 1, "is_fixed": true})
}

/// With no contents here, Airport asks `ListFlights` for them.
pub(super) fn root(catalog: &Catalog) -> Value {
    let contents = json!({"sha256": "", "url": null, "serialized": null});
    let schemas = Value::from_iter(
        catalog.schemas.iter().filter(|it| descriptor::fits_in_header(&it.name)).map(|schema| {
            let tags = Value::from_iter(schema.tags.iter().cloned());
            json!({"name": schema.name, "description": schema.comment, "tags": tags, "contents": contents})
        }),
    );
    json!({"contents": contents, "version_info": version(), "schemas": schemas})
}

impl Airport {
    pub(super) async fn list_flights(self, reader: Reader) -> Result<Messages> {
        let Criteria { .. } = opening(&self.runtime, reader.only_message()).await?;
        let attached = self.attached(&self.catalog)?.recent().await?;
        let asked = self.schema_filter.as_ref().map(|name| String::from_utf8_lossy(name.as_bytes()));
        let schema = attached.schema(asked.as_deref().filter(|name| !name.is_empty()).unwrap_or(MAIN))?;
        let entry = |name| Entry { catalog: &self.catalog, schema: &schema.name, name, ..Entry::default() };
        let (tables, mut infos) = (attached.tables(schema).await, Vec::new());
        for (name, overloads) in attached.functions(&schema.name) {
            for signature in offer::signatures(overloads).into_iter().flatten() {
                infos.push(function_info(&attached, entry(name), &signature)?);
            }
        }
        let warn = |error: &Error| tracing::warn!(%error, "a table is left out of the catalog");
        infos.extend(
            tables.iter().flat_map(|it| table_info(&attached, entry(&it.name), it).inspect_err(warn)),
        );
        Ok(send_each(infos))
    }

    /// A listed table as it was. Airport takes it for a table of its own.
    pub(super) async fn table_at(&self, descriptor: &[u8], at: Option<At>) -> Result<FlightInfo> {
        let [catalog, schema, name, _] = &descriptor::path(descriptor)?[..] else {
            return Err(bad_request("the descriptor is not that of a table"));
        };
        let attached = self.attached(catalog)?.recent().await?;
        let table = attached.table(attached.schema(schema)?, name, at).await?;
        let table =
            table.ok_or_else(|| Error::new(ErrorKind::NotFound, "unknown_table", "the table is gone"))?;
        table_info(&attached, Entry { catalog: &self.catalog, schema, name, ..Entry::default() }, &table)
    }
}

fn function_info(attached: &Attached, entry: Entry<'_>, signature: &Signature<'_>) -> Result<FlightInfo> {
    let (Signature { function, arguments, result }, catalog) = (signature, attached.catalog());
    let is_scalar = function.kind() == Kind::Scalar;
    let stability = snake_case(function.metadata().stability);
    let entry = Entry {
        r#type: if is_scalar { "scalar_function" } else { "table_function" },
        description: function.description(),
        input_schema: Some(schema_bytes(arguments)?),
        extra_data: is_scalar.then(|| msgpack::encode(&json!({"stability": stability}))).transpose()?,
        ..entry
    };
    let through = (!attached.is_home() || !catalog.options.is_empty()).then_some(&*catalog.name);
    info(through.into_iter().chain([function.name()]), result, &entry)
}

/// Airport computes no columns, so the generated ones are left out.
fn table_info(attached: &Attached, entry: Entry<'_>, table: &Table) -> Result<FlightInfo> {
    check_duckdb_types(table)?;
    let field = |(field, column): (&FieldRef, &Column)| {
        let mut field = Field::clone(field);
        // A source's own `default` would be parsed as SQL.
        field.metadata_mut().insert("default".to_owned(), column.default.clone().unwrap_or_default());
        field.metadata_mut().insert("comment".to_owned(), column.comment.clone());
        field
    };
    let columns =
        Fields::from_iter(plain_schema(&table.scan_schema()).fields().iter().zip(&table.columns).map(field));
    let path = [&attached.catalog().name, entry.schema, &table.name, &table.fingerprint];
    info(path, &Schema::new(columns), &Entry { r#type: "table", comment: Some(&table.comment), ..entry })
}

fn info<'a>(
    path: impl IntoIterator<Item = &'a str>,
    columns: &Schema,
    entry: &Entry<'_>,
) -> Result<FlightInfo> {
    Ok(FlightInfo { schema: schema_bytes(columns)?, ..FlightInfo::new() }
        .with_descriptor(descriptor::of(path))
        .with_app_metadata(msgpack::encode(entry)?))
}
