//! The `catalog_*` methods, which show the core's catalogs in VGI's records.

mod attach;
mod function;
mod params;
mod scan;
mod sql;
mod statistics;
mod table;

use std::sync::Arc;

use anabranch_core::catalog::{MAIN, Schema};
use anabranch_core::front_end::{Attached, attached, home};
use anabranch_core::{Attach, Error, ErrorKind, Function, Kind, Param, Result, Runtime};
use arrow::array::Int64Array;
use arrow::datatypes::DataType;

pub(crate) use self::attach::attach_of;
pub(crate) use self::scan::table_call;
pub(crate) use self::statistics::statistics;
pub(crate) use self::table::read_at;
use crate::row_settings;
use crate::wire::record::{encode_schema, map, records, text_map, texts};
use crate::wire::{Record, Request, Row, Version};

/// A client keeps what it has listed until it attaches again. A table that has changed meanwhile refuses its scan.
const CATALOG_VERSION: i64 = 1;

/// The whole reply to a `catalog_*` method.
pub(crate) async fn answer(runtime: &Runtime, principal: &str, request: &Request) -> Result<Row> {
    let (params, version) = (&request.params, request.version);
    let row = match request.method.trim_start_matches("catalog_") {
        "catalogs" => items(runtime.catalogs().iter().map(attach::info))?,
        "attach" => attach::attach(runtime, principal, &request.record()?, version).await?,
        "detach" | "transaction_commit" | "transaction_rollback" => return Ok(Row::new()),
        "transaction_begin" => Row::new().null("transaction_opaque_data", DataType::Binary),
        "version" => Row::new().with("version", CATALOG_VERSION),
        "schema_contents_indexes" | "index_get" => items([])?,
        method => {
            let attach = attach_of(params)?.unwrap_or_else(|| Attach::new(home(runtime)));
            let attached = attached(runtime, &attach, principal)?.recent().await?;
            let listing = Listing { attached: &attached, params, version };
            if method == "table_column_statistics_get" {
                return Ok(Row::new().maybe("result", DataType::Binary, listing.table_statistics()?));
            }
            let read_only = || not_implemented(&request.method, "the catalog is read-only");
            listing.answer(method).await?.ok_or_else(read_only)?
        }
    };
    Ok(Row::new().with("result", row.encode()?))
}

/// A request about the contents of an attached catalog.
struct Listing<'a> {
    attached: &'a Attached,
    params: &'a Record,
    version: Version,
}

impl Listing<'_> {
    async fn answer(&self, method: &str) -> Result<Option<Row>> {
        let (schema, name) = (self.schema()?, || self.params.required(Record::text, "name"));
        let wanted = || self.params.required(Record::text, "type").map(|kind| kind.to_ascii_lowercase());
        Ok(Some(match (method, schema) {
            ("schemas", _) => items(self.attached.catalog().schemas.iter().map(|it| self.schema_info(it)))?,
            ("copy_from_formats", _) => {
                items(self.attached.functions(MAIN).into_iter().flat_map(copy_formats))?
            }
            ("table_scan_function_get", _) => self.of_named_table(scan::function).await?,
            ("table_scan_branches_get", _) => self.of_named_table(scan::branches).await?,
            ("schema_get", Some(schema)) => items([self.schema_info(schema)])?,
            ("schema_contents_functions", Some(schema)) => items(self.functions(schema, &wanted()?))?,
            ("schema_contents_tables", Some(schema)) => items(self.tables(schema).await)?,
            ("table_get", Some(schema)) => items(self.table(schema).await.transpose())?,
            ("schema_contents_views", Some(schema)) => {
                items(schema.views.iter().map(|it| sql::view(schema, it)))?
            }
            ("view_get", Some(schema)) => items(schema.view(&name()?).map(|it| sql::view(schema, it)))?,
            ("schema_contents_macros", Some(schema)) => {
                let is_table = wanted()? == "table_macro";
                let macros = schema.macros.iter().filter(|it| it.is_table == is_table);
                items(macros.map(|it| sql::definition(schema, it)))?
            }
            ("macro_get", Some(schema)) => {
                let name = name()?;
                let found = schema.macros.iter().find(|it| it.name.eq_ignore_ascii_case(&name));
                items(found.map(|it| sql::definition(schema, it)))?
            }
            (_, None) if method.ends_with("_get") || method.starts_with("schema_contents_") => items([])?,
            _ => return Ok(None),
        }))
    }

    /// The schema that the request names, if the catalog has it.
    fn schema(&self) -> Result<Option<&Schema>> {
        let path = self.params.get::<Vec<String>>("path")?.or(self.params.get("schema_path")?);
        Ok(path.and_then(|path| self.attached.catalog().schema(&path.join("."))))
    }

    fn functions(&self, schema: &Schema, wanted: &str) -> Vec<Result<Row>> {
        let listed = self.attached.functions(&schema.name).into_iter();
        let listed = listed.filter(|(_, overloads)| listed_as(&overloads[0]) == wanted);
        let infos =
            listed.flat_map(|(name, overloads)| function::infos(&schema.name, name, overloads, self.version));
        let scans = (wanted == "table_function" && scan::are_listed_in(self.attached, schema))
            .then(|| scan::infos(&schema.name, self.version));
        infos.chain(scans.into_iter().flatten()).collect()
    }

    /// A count of 0 spares the client a listing.
    fn schema_info(&self, schema: &Schema) -> Result<Row> {
        let functions = self.attached.functions(&schema.name);
        let count = |kind| functions.iter().filter(|(_, overloads)| listed_as(&overloads[0]) == kind).count();
        let counts = [
            ("scalar_function", count("scalar_function")),
            ("aggregate_function", count("aggregate_function")),
            (
                "table_function",
                count("table_function") + usize::from(scan::are_listed_in(self.attached, schema)),
            ),
            ("table", self.attached.declared_tables(schema).count()),
            ("view", schema.views.len()),
            ("macro", schema.macros.len()),
            ("index", 0),
        ];
        let numbers = Arc::new(Int64Array::from_iter_values(counts.map(|(_, count)| count as i64)));
        let opaque = self.params.blob("attach_opaque_data")?.unwrap_or_default();
        Ok(Row::new()
            .maybe("comment", DataType::Utf8, comment(&schema.comment))
            .with("tags", text_map(&schema.tags)?)
            .when(self.version < Version::V2_2, |row| row.with("attach_opaque_data", opaque))
            .with("path", texts([&schema.name])?)
            .some("estimated_object_count", map(counts.map(|(kind, _)| kind), numbers)?))
    }
}

pub(crate) fn not_implemented(method: &str, why: &str) -> Error {
    Error::new(
        ErrorKind::InvalidArgument,
        "method_not_implemented",
        format!("this worker does not offer {method:?}: {why}"),
    )
}

fn items(rows: impl IntoIterator<Item = Result<Row>>) -> Result<Row> {
    Ok(Row::new().with("items", records(rows)?))
}

fn comment(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn listed_as(function: &Function) -> &'static str {
    match function.kind() {
        Kind::Scalar => "scalar_function",
        Kind::Aggregate => "aggregate_function",
        _ => "table_function",
    }
}

fn settings(function: &Function) -> impl Iterator<Item = Param> {
    function.settings().iter().cloned().chain(row_settings::of(function))
}

fn copy_formats((name, overloads): (&str, &[Function])) -> Vec<Result<Row>> {
    let row = |function: &Function, format: &str| {
        Ok(Row::new()
            .some("comment", function.description())
            .with("tags", text_map(&function.metadata().tags)?)
            .with("format_name", format)
            .with("handler", name)
            .with("options", encode_schema(&params::copy_options(function))?)
            .with("direction", if function.kind() == Kind::Table { "from" } else { "to" })
            .with("description", function.description())
            .with("ordered", false))
    };
    overloads.iter().filter_map(|it| Some(row(it, it.metadata().copy_format.as_deref()?))).collect()
}
