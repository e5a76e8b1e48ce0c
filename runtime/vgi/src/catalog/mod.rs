//! The catalog that a client attaches: one read-only schema, `main`, that lists the runtime's functions.

mod function;
mod params;
mod table;

use std::collections::BTreeMap;

use anabranch_core::{Error, ErrorKind, Function, Kind, Param, Result, Runtime, SecretType};
use arrow::array::Int64Array;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};

use crate::row_settings;
use crate::wire::record::{Cell, empty_list, encode_schema, map, records, structs, text_map, texts};
use crate::wire::{Record, Request, Row, Version};

const SCHEMA: &str = "main";

/// The functions of a runtime never change.
const CATALOG_VERSION: i64 = 1;

pub(crate) struct Catalog<'a> {
    pub(crate) name: &'a str,
    pub(crate) runtime: &'a Runtime,
    pub(crate) principal: &'a str,
}

impl Catalog<'_> {
    /// Answers a `catalog_*` method. `None` is the answer of one that returns nothing.
    pub(crate) async fn answer(&self, request: &Request) -> Result<Option<Row>> {
        let (params, version) = (&request.params, request.version);
        let in_main =
            |path| Ok::<_, Error>(params.get::<Vec<String>>(path)?.is_some_and(|path| path == [SCHEMA]));
        let row = match request.method.trim_start_matches("catalog_") {
            "attach" => self.attach(&request.record()?, version)?,
            "detach" | "transaction_commit" | "transaction_rollback" => return Ok(None),
            "transaction_begin" => Row::new().null("transaction_opaque_data", DataType::Binary),
            "version" => Row::new().with("version", CATALOG_VERSION),
            "catalogs" => items([self.info()])?,
            "schemas" => items([self.schema(version)])?,
            "schema_get" => items(in_main("path")?.then(|| self.schema(version)))?,
            "schema_contents_functions" => {
                let (wanted, in_main) = (params.required(Record::text, "type")?, in_main("path")?);
                let is_wanted =
                    |function: &&Function| in_main && listed_as(function).eq_ignore_ascii_case(&wanted);
                let listed = Vec::from_iter(self.functions().filter(is_wanted));
                items(
                    listed.chunk_by(|a, b| a.name() == b.name()).flat_map(|it| function::infos(it, version)),
                )?
            }
            "schema_contents_tables" if in_main("path")? => items(self.tables().await)?,
            "table_get" if in_main("schema_path")? => items(self.table(params).await.transpose())?,
            "table_scan_function_get" => self.scan_function(params)?,
            "table_scan_branches_get" => self.scan_branches(params)?,
            "copy_from_formats" => items(self.functions().filter_map(copy_format))?,
            "schema_contents_tables"
            | "schema_contents_views"
            | "schema_contents_macros"
            | "schema_contents_indexes"
            | "table_get"
            | "view_get"
            | "macro_get"
            | "index_get" => items([])?,
            _ => {
                return Err(not_implemented(
                    &request.method,
                    "its catalog is a fixed list of functions, and cannot be changed",
                ));
            }
        };
        Ok(Some(row))
    }

    fn functions(&self) -> impl Iterator<Item = &Function> {
        self.runtime.functions_for(self.principal)
    }

    fn attach(&self, request: &Record, version: Version) -> Result<Row> {
        let asked = request.required(Record::text, "name")?;
        if asked != self.name {
            let message = format!("there is no catalog {asked:?}; write ATTACH '{}'", self.name);
            return Err(Error::new(ErrorKind::NotFound, "unknown_catalog", message));
        }
        let functions = || self.functions();
        let settings: BTreeMap<_, _> =
            functions().flat_map(settings).map(|setting| (setting.name().to_owned(), setting)).collect();
        let secret_types: BTreeMap<_, _> = functions()
            .flat_map(|function| &function.metadata().secret_types)
            .map(|kind| (&kind.name, kind))
            .collect();
        Ok(Row::new()
            .with("attach_opaque_data", self.name.as_bytes())
            .with("supports_transactions", false)
            .with("supports_time_travel", functions().any(|function| function.metadata().time_travel))
            .with("catalog_version_frozen", true)
            .with("catalog_version", CATALOG_VERSION)
            .with("attach_opaque_data_required", false)
            .with("default_schema", SCHEMA)
            .with("settings", records(settings.values().map(setting))?)
            .with("secret_types", records(secret_types.into_values().map(secret_type))?)
            .with("attach_catalogs", records([])?)
            .null("comment", DataType::Utf8)
            .with("tags", text_map(&[])?)
            .with("supports_column_statistics", false)
            .with("global_functions", records([])?)
            .with("global_function_prefix", "")
            .null("resolved_data_version", DataType::Utf8)
            .null("resolved_implementation_version", DataType::Utf8)
            .when(version >= Version::V2_1, |row| row.with("supports_catalog_contents", false)))
    }

    fn info(&self) -> Result<Row> {
        let release = Row::new()
            .with("version", "")
            .null("released_at", DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())))
            .with("summary", "")
            .null("notes_url", DataType::Utf8);
        Ok(Row::new()
            .with("name", self.name)
            .null("implementation_version", DataType::Utf8)
            .null("data_version_spec", DataType::Utf8)
            .with("attach_option_specs", empty_list(DataType::Binary)?)
            .with("releases", structs(release, [])?)
            .null("source_url", DataType::Utf8))
    }

    /// A count of 0 spares the client a listing.
    fn schema(&self, version: Version) -> Result<Row> {
        let count = |counts: &dyn Fn(&Function) -> bool| {
            self.functions().filter(|function| counts(function)).count() as i64
        };
        let functions = ["scalar_function", "aggregate_function", "table_function"];
        let counts = functions.map(|kind| count(&|function| listed_as(function) == kind));
        let counts =
            counts.into_iter().chain([count(&|function| function.metadata().table.is_some()), 0, 0, 0]);
        let kinds = functions.into_iter().chain(["table", "view", "macro", "index"]);
        Ok(Row::new()
            .null("comment", DataType::Utf8)
            .with("tags", text_map(&[])?)
            .when(version < Version::V2_2, |row| row.with("attach_opaque_data", self.name.as_bytes()))
            .with("path", main_path()?)
            .some(
                "estimated_object_count",
                map(kinds, std::sync::Arc::new(Int64Array::from_iter_values(counts)))?,
            ))
    }
}

/// Refuses a request that names another schema than ours. One that names none means ours.
pub(crate) fn check_schema_path(request: &Record) -> Result<()> {
    match request.get::<Vec<String>>("schema_path")?.as_deref() {
        None | Some([]) => Ok(()),
        Some([schema]) if schema.eq_ignore_ascii_case(SCHEMA) => Ok(()),
        Some(path) => {
            let message = format!("there is no schema {:?}; the only one is {SCHEMA:?}", path.join("."));
            Err(Error::new(ErrorKind::NotFound, "unknown_schema", message))
        }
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

fn main_path() -> Result<Cell> {
    texts([SCHEMA])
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

fn setting(setting: &Param) -> Result<Row> {
    let data_type = setting.data_type().cloned().unwrap_or(DataType::Null);
    let default = setting.default_value().filter(|default| !default.is_null());
    let default = default.map(|default| {
        Row::new().some("value", Cell(arrow::compute::cast(default.array(), &data_type)?)).encode()
    });
    Ok(Row::new()
        .with("name", setting.name())
        .with("description", setting.doc())
        .with("type", encode_schema(&Schema::new(vec![Field::new("value", data_type.clone(), true)]))?)
        .maybe("default_value", DataType::Binary, default.transpose()?))
}

fn secret_type(secret_type: &SecretType) -> Result<Row> {
    let fields = secret_type.keys.iter().map(|key| {
        params::described(&key.name, key.data_type.clone(), [("redact", key.redacted.then(|| "true".into()))])
    });
    Ok(Row::new()
        .with("name", &*secret_type.name)
        .with("description", &*secret_type.description)
        .with("parameters_schema", encode_schema(&Schema::new(fields.collect::<Vec<_>>()))?))
}

fn copy_format(function: &Function) -> Option<Result<Row>> {
    let format = function.metadata().copy_format.as_deref()?;
    let row = || {
        Ok(Row::new()
            .some("comment", function.description())
            .with("tags", text_map(&function.metadata().tags)?)
            .with("format_name", format)
            .with("handler", function.name())
            .with("options", encode_schema(&params::copy_options(function))?)
            .with("direction", if function.kind() == Kind::Table { "from" } else { "to" })
            .with("description", function.description())
            .with("ordered", false))
    };
    Some(row())
}
