//! The `FunctionInfo` record.

use anabranch_core::{Function, Kind, Metadata, Param, Result, SecretLookup};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};

use super::{params, settings};
use crate::wire::keys::shouted;
use crate::wire::record::{Cell, encode_schema, list_type, member, structs, text_map, texts};
use crate::wire::{Row, Version};

const FILTER_PROFILE: &str = "vgi.duckdb.standard.v1";

/// A function under a name in a schema.
pub(super) struct Listed<'a> {
    pub(super) schema: &'a str,
    pub(super) name: &'a str,
    pub(super) metadata: &'a Metadata,
    /// `None` for those that [read tables](super::scan).
    pub(super) function: Option<&'a Function>,
}

/// The records of one name. Overloads that differ only by what they accept share one, and the runtime picks among them.
pub(super) fn infos(schema: &str, name: &str, overloads: &[Function], version: Version) -> Vec<Result<Row>> {
    let mut infos = Vec::new();
    for (place, function) in overloads.iter().enumerate() {
        let is_alike = |other: &&Function| other.has_types_of(function);
        if overloads[..place].iter().any(|earlier| is_alike(&earlier)) {
            continue;
        }
        let is_shared =
            |own: &Field| overloads.iter().filter(is_alike).all(|it| it.return_field().as_ref() == Some(own));
        let result = function.return_field().filter(is_shared);
        let listed = Listed { schema, name, metadata: function.metadata(), function: Some(function) };
        infos.extend(params::signatures(function).map(|it| info(&listed, it, result.clone(), version)));
    }
    infos
}

pub(super) fn info(
    listed: &Listed<'_>,
    arguments: Schema,
    result: Option<Field>,
    version: Version,
) -> Result<Row> {
    let Listed { schema, name, metadata, function } = *listed;
    let kind = function.map_or(Kind::Table, Function::kind);
    let is_aggregate = kind == Kind::Aggregate;
    let is_table_valued = !is_aggregate && kind != Kind::Scalar;
    let blob_type = match version {
        Version::V2_2 => DataType::Dictionary(DataType::Int32.into(), DataType::Binary.into()),
        _ => DataType::Binary,
    };
    let blob =
        |schema: Schema| -> Result<_> { Ok(Cell(cast(&Cell::from(encode_schema(&schema)?).0, &blob_type)?)) };
    let monotonicity =
        (!metadata.monotonicity.is_empty()).then(|| texts(metadata.monotonicity.iter().map(shouted)));
    let example = |sql, description| {
        Row::new().with("sql", sql).with("description", description).null("expected_output", DataType::Utf8)
    };
    let examples = metadata.examples.iter().map(|shown| example(&*shown.sql, &*shown.description));
    let identity = || Row::new().with("namespace", "").with("name", "").with("version", 0_u64);
    let context = Row::new().with("profile", "").null("provider_fingerprint", DataType::Utf8);
    let order = member("PRESERVES_ORDER");
    let signed = |count: Option<usize>| count.map(|count| i32::try_from(count).unwrap_or(i32::MAX));
    // DuckDB runs a function that declares one worker without paging. The runtime keeps to the real limit anyway.
    let max_workers =
        function.and_then(|it| it.max_workers().map(|limit| limit.max(if it.has_resume() { 2 } else { 1 })));
    Ok(Row::new()
        .null("comment", DataType::Utf8)
        .with("tags", text_map(&metadata.tags)?)
        .with("name", name)
        .with("schema_path", texts([schema])?)
        .with("function_type", member(function_type(kind)))
        .with("arguments", blob(arguments)?)
        .with("output_schema", blob(if is_table_valued { Schema::empty() } else { result_schema(result) })?)
        .null("parameter_default_values", blob_type.clone())
        .some("stability", member(&shouted(metadata.stability)))
        .some("null_handling", member(if metadata.handles_nulls { "SPECIAL" } else { "DEFAULT" }))
        .maybe("argument_monotonicity", list_type(DataType::Utf8), monotonicity.transpose()?)
        .with(
            "description",
            function.map_or("Reads a table of this catalog. Name the table instead.", Function::description),
        )
        .with("examples", structs(example("", ""), examples)?)
        .with("categories", texts(&metadata.categories)?)
        .some("projection_pushdown", metadata.projection_pushdown)
        .some("filter_pushdown", metadata.filter_pushdown)
        .some("sampling_pushdown", metadata.sampling)
        .null("late_materialization", DataType::Boolean)
        .with("filter_semantic_profiles", texts(metadata.filter_pushdown.then_some(FILTER_PROFILE))?)
        .with("additional_filter_functions", structs(identity(), [])?)
        .with("runtime_filter_algorithms", structs(identity(), [])?)
        .with("filter_evaluation_contexts", structs(context, [])?)
        .maybe("order_preservation", order.0.data_type().clone(), is_table_valued.then_some(order))
        .maybe("max_workers", DataType::Int32, signed(max_workers))
        .with("supports_batch_index", false)
        .with("supports_splits", false)
        .with("filters_exactly_applied", false)
        .with("supports_positions", false)
        .null("split_token_ttl_seconds", DataType::Int64)
        .with("partition_kind", member("NOT_PARTITIONED"))
        // Told otherwise, DuckDB would drop an aggregate's ORDER BY or DISTINCT.
        .with("order_dependent", member(if is_aggregate { "ORDER_DEPENDENT" } else { "NOT_ORDER_DEPENDENT" }))
        .with(
            "distinct_dependent",
            member(if is_aggregate { "DISTINCT_DEPENDENT" } else { "NOT_DISTINCT_DEPENDENT" }),
        )
        // DuckDB would skip the updates of a window that has no columns, so it must ask us, and be refused.
        .with(
            "supports_window",
            is_aggregate && !function.into_iter().flat_map(Function::params).any(Param::is_column),
        )
        .with("streaming_partitioned", false)
        .with("has_finalize", is_table_valued && function.is_some_and(Function::has_finalize))
        .with("source_order_dependent", false)
        .with("sink_order_dependent", false)
        .with("requires_input_batch_index", false)
        .with("input_from_args", kind == Kind::RowTransform)
        .when(version >= Version::V2_2, |row| {
            row.maybe(
                "input_rows_per_call",
                DataType::Int64,
                signed(function.and_then(Function::input_rows_per_call).filter(|_| is_table_valued))
                    .map(i64::from),
            )
        })
        .with(
            "required_settings",
            texts(function.into_iter().flat_map(settings).map(|setting| setting.name().to_owned()))?,
        )
        .with(
            "required_secrets",
            structs(lookup(&SecretLookup::of_type("")), metadata.secrets.iter().map(lookup))?,
        ))
}

/// Without a `declared` field, bind decides.
fn result_schema(declared: Option<Field>) -> Schema {
    let any = || params::described("result", DataType::Null, [("vgi:any", Some("true".to_owned()))]);
    Schema::new(vec![declared.unwrap_or_else(any)])
}

fn lookup(lookup: &SecretLookup) -> Row {
    Row::new()
        .with("secret_type", &*lookup.secret_type)
        .maybe("scope", DataType::Utf8, lookup.path.as_deref())
        .maybe("secret_name", DataType::Utf8, lookup.name.as_deref())
}

fn function_type(kind: Kind) -> &'static str {
    match kind {
        Kind::Scalar => "SCALAR",
        Kind::Aggregate => "AGGREGATE",
        Kind::Buffering => "TABLE_BUFFERING",
        _ => "TABLE",
    }
}
