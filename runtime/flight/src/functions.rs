//! A function's description on the wire.

use anabranch_core::front_end::snake_case;
use anabranch_core::{Function, Param, SecretLookup, SecretType};
use anabranch_proto::v1;

pub(crate) fn describe(function: &Function) -> v1::FunctionInfo {
    let metadata = function.metadata();
    let examples = metadata.examples.iter().cloned();
    let examples = examples.map(|example| v1::Example { sql: example.sql, description: example.description });
    v1::FunctionInfo {
        name: function.name().to_owned(),
        kind: function.kind().to_string(),
        signature: function.signature(),
        description: function.description().to_owned(),
        parameters: function.params().iter().map(describe_param).collect(),
        has_finalize: function.has_finalize(),
        has_effects: function.has_effects(),
        max_workers: function.max_workers().map(|limit| limit as u64),
        settings: function.settings().iter().map(describe_param).collect(),
        return_type: function.return_type().map(ToString::to_string),
        stability: snake_case(metadata.stability),
        handles_nulls: metadata.handles_nulls,
        monotonicity: metadata.monotonicity.iter().map(snake_case).collect(),
        categories: metadata.categories.clone(),
        tags: tags_to_wire(metadata.tags.clone()),
        examples: examples.collect(),
        projection_pushdown: metadata.projection_pushdown,
        filter_pushdown: metadata.filter_pushdown,
        sampling: metadata.sampling,
        time_travel: metadata.time_travel,
        copy_format: metadata.copy_format.clone(),
        table: metadata.table.clone(),
        secrets: metadata.secrets.iter().cloned().map(describe_lookup).collect(),
        secret_types: metadata.secret_types.iter().cloned().map(describe_secret_type).collect(),
    }
}

pub(crate) fn describe_param(param: &Param) -> v1::Parameter {
    v1::Parameter {
        name: param.name().to_owned(),
        r#type: param.data_type().map_or_else(|| "ANY".to_owned(), ToString::to_string),
        description: param.doc().to_owned(),
        column: param.is_column(),
        named: param.is_named(),
        varargs: param.is_varargs(),
        default: param.default_value().map(ToString::to_string),
    }
}

fn describe_lookup(SecretLookup { secret_type, path, name, .. }: SecretLookup) -> v1::SecretLookup {
    v1::SecretLookup { r#type: secret_type, path, name }
}

fn describe_secret_type(SecretType { name, description, keys, .. }: SecretType) -> v1::SecretType {
    let keys = keys.into_iter().map(|key| v1::SecretKey {
        name: key.name,
        r#type: key.data_type.to_string(),
        redacted: key.redacted,
    });
    v1::SecretType { name, description, keys: keys.collect() }
}

pub(crate) fn tags_to_wire(tags: Vec<(String, String)>) -> Vec<v1::Tag> {
    tags.into_iter().map(|(key, value)| v1::Tag { key, value }).collect()
}
