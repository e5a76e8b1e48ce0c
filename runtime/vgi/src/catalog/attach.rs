//! Attaching: the catalogs on offer, and the bytes by which a client names one on every later call.

use std::collections::BTreeMap;

use anabranch_core::catalog::{Catalog, MAIN};
use anabranch_core::front_end::{Attached, attached};
use anabranch_core::{Attach, Error, Function, Param, Result, Runtime, SecretType};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};

use super::{CATALOG_VERSION, comment, params, settings};
use crate::wire::record::{Cell, encode_schema, records, structs, text_map};
use crate::wire::{Record, Row, Version, bad_request};

/// What a request's `attach_opaque_data` stands for, if it has any.
///
/// That is the catalog's name, and then a zero byte and the record of options if any were given. So the server keeps
/// nothing for it, and checks it anew each time.
pub(crate) fn attach_of(request: &Record) -> Result<Option<Attach>> {
    let Some(bytes) = request.blob("attach_opaque_data")?.filter(|bytes| !bytes.is_empty()) else {
        return Ok(None);
    };
    let mut parts = bytes.splitn(2, |&byte| byte == 0);
    let name = str::from_utf8(parts.next().unwrap_or_default()).map_err(bad_request)?;
    Ok(Some(with_options(name, parts.next().map(|options| request.nested(options)).transpose()?)))
}

fn with_options(name: &str, options: Option<Record>) -> Attach {
    let options = options.iter().flat_map(Record::values);
    options.fold(Attach::new(name), |attach, (name, value)| attach.option(name, value))
}

pub(super) async fn attach(
    runtime: &Runtime,
    principal: &str,
    request: &Record,
    version: Version,
) -> Result<Row> {
    let attach = with_options(&request.required(Record::text, "name")?, request.record("options")?);
    let attached = attached(runtime, &attach, principal)?.fresh().await?;
    let catalog = attached.catalog();
    if !attached.is_home() && request.text("data_version_spec")?.is_some_and(|spec| !spec.is_empty()) {
        return Err(Error::invalid("a catalog has no data_version_spec; a table's past is read with AT"));
    }
    let options = request.blob("options")?.filter(|_| !attach.options.is_empty());
    let opaque = Vec::from_iter([catalog.name.as_bytes()].into_iter().chain(options)).join(&0);
    let functions = used_functions(&attached);
    let settings: BTreeMap<_, _> = functions
        .iter()
        .copied()
        .flat_map(settings)
        .map(|setting| (setting.name().to_owned(), setting))
        .collect();
    let secret_types = functions.iter().flat_map(|function| &function.metadata().secret_types);
    let secret_types: BTreeMap<_, _> = secret_types.map(|kind| (&kind.name, kind)).collect();
    Ok(Row::new()
        .with("attach_opaque_data", opaque)
        .with("supports_transactions", false)
        .with("supports_time_travel", functions.iter().any(|function| function.metadata().time_travel))
        .with("catalog_version_frozen", true)
        .with("catalog_version", CATALOG_VERSION)
        .with("attach_opaque_data_required", false)
        .with("default_schema", default_schema(catalog))
        .with("settings", records(settings.values().map(specification))?)
        .with("secret_types", records(secret_types.into_values().map(secret_type))?)
        .with("attach_catalogs", records([])?)
        .maybe("comment", DataType::Utf8, comment(&catalog.comment))
        .with("tags", text_map(&catalog.tags)?)
        .with("supports_column_statistics", true)
        .with("global_functions", records([])?)
        .with("global_function_prefix", "")
        .null("resolved_data_version", DataType::Utf8)
        .null("resolved_implementation_version", DataType::Utf8)
        .when(version >= Version::V2_1, |row| row.with("supports_catalog_contents", false)))
}

/// Those that are listed, and those behind the tables.
fn used_functions(attached: &Attached) -> Vec<&Function> {
    let mut functions = Vec::new();
    for schema in &attached.catalog().schemas {
        functions.extend(attached.functions(&schema.name).into_iter().flat_map(|(_, overloads)| overloads));
        functions.extend(attached.declared_tables(schema).flat_map(|(_, overloads)| overloads));
    }
    functions
}

/// Where `alias.name` is looked up.
pub(super) fn default_schema(catalog: &Catalog) -> &str {
    catalog.schema(MAIN).or(catalog.schemas.first()).map_or(MAIN, |schema| &schema.name)
}

pub(super) fn info(catalog: &Catalog) -> Result<Row> {
    let release = Row::new()
        .with("version", "")
        .null("released_at", DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())))
        .with("summary", "")
        .null("notes_url", DataType::Utf8);
    let option =
        |option: &Param| Ok(specification(option)?.some("required", option.default_value().is_none()));
    Ok(Row::new()
        .with("name", &*catalog.name)
        .null("implementation_version", DataType::Utf8)
        .null("data_version_spec", DataType::Utf8)
        .with("attach_option_specs", records(catalog.options.iter().map(option))?)
        .with("releases", structs(release, [])?)
        .null("source_url", DataType::Utf8))
}

/// Of a setting, or of an attach option.
fn specification(param: &Param) -> Result<Row> {
    let data_type = param.data_type().cloned().unwrap_or(DataType::Null);
    let default = param.default_value().filter(|default| !default.is_null());
    let default = default.map(|default| {
        Row::new().some("value", Cell(arrow::compute::cast(default.array(), &data_type)?)).encode()
    });
    Ok(Row::new()
        .with("name", param.name())
        .with("description", param.doc())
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
