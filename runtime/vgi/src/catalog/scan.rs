//! The two functions through which a client reads every table.
//!
//! DuckDB matches a scan's columns to its table's by their places, and other types invalidate its whole database. So a
//! table's listing says to call one of these with the table's fingerprint, which comes back with each bind.

use anabranch_core::catalog::{Schema, Table};
use anabranch_core::front_end::{Attached, request};
use anabranch_core::{Call, Metadata, Result};
use arrow::datatypes::DataType::{Binary, Utf8};
use arrow::datatypes::{Field, Fields};

use super::attach::default_schema;
use super::function::{Listed, info};
use crate::wire::record::{empty_list, list_type, records, texts};
use crate::wire::{Row, Version, bad_request};

const PLAIN: &str = "_anabranch_table";
/// DuckDB leaves to it all the filters that it can.
const FILTERED: &str = "_anabranch_filtered_table";

pub(super) fn are_listed_in(attached: &Attached, schema: &Schema) -> bool {
    let catalog = attached.catalog();
    let has_tables = |schema| attached.declared_tables(schema).next().is_some();
    schema.name == default_schema(catalog) && catalog.schemas.iter().any(has_tables)
}

pub(super) fn infos(schema: &str, version: Version) -> [Result<Row>; 2] {
    [PLAIN, FILTERED].map(|name| {
        let mut metadata = Metadata::default();
        (metadata.projection_pushdown, metadata.filter_pushdown) = (true, name == FILTERED);
        let arguments = ["schema", "name", "fingerprint"].map(|name| Field::new(name, Utf8, true));
        let arguments = arrow::datatypes::Schema::new(Fields::from_iter(arguments));
        info(&Listed { schema, name, metadata: &metadata, function: None }, arguments, None, version)
    })
}

/// The scan that a call of one of them stands for.
pub(crate) fn table_call(call: &Call) -> Result<Option<Call>> {
    if ![PLAIN, FILTERED].contains(&call.function()) {
        return Ok(None);
    }
    let [(None, schema), (None, name), (None, fingerprint)] = &request(call).arguments[..] else {
        return Err(bad_request("a table is read by its schema, its name and its fingerprint"));
    };
    let table = Call::table(schema.get::<String>()?, name.get::<String>()?);
    Ok(Some(table.fingerprint(fingerprint.get::<String>()?)))
}

/// A `ScanFunctionResult`.
pub(super) fn function(attached: &Attached, schema: &Schema, table: &Table) -> Result<Row> {
    Ok(call(attached, schema, table)?
        .with("required_extensions", empty_list(Utf8)?)
        .some("schema_path", texts([default_schema(attached.catalog())])?))
}

/// A `ScanBranchesResult`, of one branch.
pub(super) fn branches(attached: &Attached, schema: &Schema, table: &Table) -> Result<Row> {
    let branch = call(attached, schema, table)?
        .null("branch_filter", Utf8)
        .with("writable", false)
        .null("source_catalog", Utf8)
        .null("source_schema_path", list_type(Utf8))
        .null("source_table", Utf8)
        .null("format_name", Utf8)
        .null("format_locations", list_type(Utf8))
        .null("format_options", Binary)
        .some("schema_path", texts([default_schema(attached.catalog())])?);
    Ok(Row::new().with("branches", records([Ok(branch)])?).with("required_extensions", empty_list(Utf8)?))
}

fn call(attached: &Attached, schema: &Schema, table: &Table) -> Result<Row> {
    let wants_filters = attached.function_of(table)?.iter().any(|it| it.metadata().filter_pushdown);
    let name = if wants_filters || !table.required_filters.is_empty() { FILTERED } else { PLAIN };
    let arguments = Row::new()
        .with("arg_0", &*schema.name)
        .with("arg_1", &*table.name)
        .with("arg_2", &*table.fingerprint);
    Ok(Row::new().with("function_name", name).with("arguments", arguments.encode()?))
}
