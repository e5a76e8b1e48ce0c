//! A bind request as a call, and the methods that only plan.

use std::sync::Arc;

use anabranch_core::catalog::MAIN;
use anabranch_core::front_end::{Negotiation, attached, negotiate, renamed, resolve};
use anabranch_core::{
    Attach, Call, CopyFile, Error, ErrorKind, Function, Kind, Result, Runtime, Secret, SecretLookup, Value,
};
use arrow::datatypes::{DataType, Schema, SchemaRef};

use crate::catalog::{self, attach_of, read_at, table_call};
use crate::row_settings;
use crate::wire::record::{encode_schema, texts};
use crate::wire::{Record, Row, bad_request};

/// The fields of a secret that describe it, and are not among its values.
const SECRET_HEADER: [&str; 4] = ["name", "type", "provider", "scope"];

/// What a `BindRequest`, or an aggregate's, asks for.
pub(crate) struct Bind {
    pub(crate) call: Call,
    /// The first overload of the name. All agree on their kind, and on having a finalize.
    pub(crate) function: Function,
    pub(crate) input_schema: Option<SchemaRef>,
}

impl Bind {
    pub(crate) async fn parse(runtime: &Runtime, request: &Record, principal: &str) -> Result<Self> {
        let call = with_arguments(Call::new(request.required(Record::text, "function_name")?), request)?;
        let (attach, table) = (attach_of(request)?, table_call(&call)?);
        let (call, kind) = match table {
            Some(table) => (table, Kind::Table),
            None => {
                let call = in_schema(runtime, call, request, attach.as_ref(), principal)?;
                let kind = runtime.function_for(principal, call.function())?[0].kind();
                (call, kind)
            }
        };
        let mut call = attach.into_iter().fold(call.principal(principal), Call::attach);
        for (name, value) in
            request.record("settings")?.iter().flat_map(Record::values).filter(|(_, value)| !value.is_null())
        {
            call = row_settings::apply(call, kind, name, value)?;
        }
        if let Some(secrets) = request.record("secrets")? {
            for (name, _) in secrets.values() {
                call = secrets
                    .child(name)?
                    .map(|secret| read_secret(name, &secret))
                    .transpose()?
                    .into_iter()
                    .fold(call, Call::secret);
            }
        }
        if let Some(at) = read_at(request)? {
            call = call.at(at);
        }
        if let Some(copy) = read_copy(request)? {
            call = call.copy(copy);
        }
        let call = resolve(runtime, call).await?;
        let function = runtime.function_for(principal, call.function())?[0].clone();
        // A function of no columns may be bound without a schema.
        let no_columns = kind.takes_columns().then(|| Arc::new(Schema::empty()));
        Ok(Self { call, input_schema: request.schema("input_schema")?.or(no_columns), function })
    }
}

/// The call under the runtime's name for its function. A request that names no schema means `main`.
fn in_schema(
    runtime: &Runtime,
    call: Call,
    request: &Record,
    attach: Option<&Attach>,
    principal: &str,
) -> Result<Call> {
    let path = request.get::<Vec<String>>("schema_path")?.filter(|path| !path.is_empty());
    let schema = path.map_or_else(|| MAIN.to_owned(), |path| path.join("."));
    match attach {
        Some(attach) => {
            let name = attached(runtime, attach, principal)?.function(&schema, call.function())?.to_owned();
            Ok(renamed(call, &name))
        }
        None if schema.eq_ignore_ascii_case(MAIN) => Ok(call),
        None => {
            let message =
                format!("there is no schema {schema:?} until a catalog is attached, but only {MAIN:?}");
            Err(Error::new(ErrorKind::NotFound, "unknown_schema", message))
        }
    }
}

fn with_arguments(mut call: Call, request: &Record) -> Result<Call> {
    let arguments = request.record("arguments")?.map(|record| record.child("args")).transpose()?.flatten();
    let mut positional: Vec<(usize, Value)> = Vec::new();
    for (key, value) in arguments.iter().flat_map(Record::values) {
        match (
            key.strip_prefix("named_"),
            key.strip_prefix("positional_").and_then(|place| place.parse().ok()),
        ) {
            (Some(name), _) => call = call.arg(name, value),
            (_, Some(place)) => positional.push((place, value)),
            _ => return Err(bad_request(format!("{key:?} does not name an argument"))),
        }
    }
    positional.sort_by_key(|(place, _)| *place);
    Ok(positional.into_iter().map(|(_, value)| value).fold(call, Call::positional))
}

fn read_secret(name: &str, fields: &Record) -> Result<Secret> {
    let secret = Secret::new(
        fields.text("name")?.as_deref().unwrap_or(name),
        fields.text("type")?.as_deref().unwrap_or(name),
    )
    .with_provider(fields.text("provider")?.unwrap_or_default());
    let secret = fields.text("scope")?.unwrap_or_default().lines().fold(secret, Secret::with_scope);
    let values = fields.values().filter(|(key, _)| !SECRET_HEADER.contains(key));
    Ok(values.fold(secret, |secret, (key, value)| secret.with_value(key, value)))
}

fn read_copy(request: &Record) -> Result<Option<CopyFile>> {
    let Some(copy) = request.child("copy_from")?.or(request.child("copy_to")?) else { return Ok(None) };
    let (format, path) = (copy.required(Record::text, "format")?, copy.required(Record::text, "file_path")?);
    // DuckDB puts the catalog's alias in front.
    let format = format.rsplit('.').next().unwrap_or_default();
    Ok(Some(match copy.schema("expected_schema")? {
        Some(schema) => CopyFile::reading(format, path, schema),
        None => CopyFile::writing(format, path),
    }))
}

pub(crate) async fn bind(runtime: &Runtime, request: &Record, principal: &str) -> Result<Row> {
    let Bind { call, input_schema, .. } = Bind::parse(runtime, request, principal).await?;
    let outcome = match request.get("resolved_secrets_provided")? {
        Some(true) => Negotiation::Bound(runtime.describe(call, input_schema).await?),
        _ => negotiate(runtime, call, input_schema).await?,
    };
    let (schema, lookups) = match outcome {
        Negotiation::Bound(description) => (description.schema, Vec::new()),
        Negotiation::NeedsSecrets(lookups) => (Arc::new(Schema::empty()), lookups),
    };
    let each = |part: fn(&SecretLookup) -> Option<&str>| {
        texts(lookups.iter().map(|lookup| part(lookup).unwrap_or("")))
    };
    Ok(Row::new()
        .with("output_schema", encode_schema(&schema)?)
        .null("opaque_data", DataType::Binary)
        .with("lookup_secret_types", each(|lookup| Some(&lookup.secret_type))?)
        .with("lookup_scopes", each(|lookup| lookup.path.as_deref())?)
        .with("lookup_names", each(|lookup| lookup.name.as_deref())?))
}

pub(crate) async fn cardinality(runtime: &Runtime, request: &Record, principal: &str) -> Result<Row> {
    let Bind { call, input_schema, .. } =
        Bind::parse(runtime, &request.required(Record::record, "bind_call")?, principal).await?;
    let cardinality = runtime.describe(call, input_schema).await?.cardinality;
    let signed = |rows: Option<u64>| rows.and_then(|rows| i64::try_from(rows).ok());
    Ok(Row::new().maybe("estimate", DataType::Int64, signed(cardinality.estimate)).maybe(
        "max",
        DataType::Int64,
        signed(cardinality.max),
    ))
}

pub(crate) async fn statistics(runtime: &Runtime, request: &Record, principal: &str) -> Result<Row> {
    let Bind { call, function, input_schema, .. } =
        Bind::parse(runtime, &request.required(Record::record, "bind_call")?, principal).await?;
    if !runtime.function(function.name())?.iter().any(|overload| overload.metadata().has_unchanging_rows) {
        return Ok(Row::new().null("result", DataType::Binary));
    }
    let described = runtime.describe(call, input_schema).await?;
    let known = described.statistics.iter();
    let known = known.filter_map(|(name, it)| Some((described.schema.field_with_name(name).ok()?, it)));
    Ok(Row::new().maybe("result", DataType::Binary, catalog::statistics(known)?))
}
