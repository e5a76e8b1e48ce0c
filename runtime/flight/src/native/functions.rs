//! `ListFlights`: the functions on offer.

use anabranch_core::front_end::snake_case;
use anabranch_core::{Function, Param, Result, SecretLookup, SecretType};
use anabranch_proto::{Encoding, v1};
use arrow_flight::{Criteria, FlightDescriptor, FlightInfo};

use super::{Native, send_each};
use crate::service::Messages;
use crate::wire::Reader;
use crate::wire::status::bad_request;

impl Native {
    pub(crate) async fn list_flights(self, reader: Reader) -> Result<Messages> {
        let Criteria { expression } = self.opening(reader.only_message()).await?;
        // No criteria is what a stock client sends.
        let encoding = if expression.is_empty() { Encoding::Json } else { Encoding::of(&expression) };
        let v1::ListFunctions { function } = anabranch_proto::decode(&expression).map_err(bad_request)?;
        let info = |function: &Function| {
            FlightInfo::new()
                .with_descriptor(FlightDescriptor::new_path(vec![function.name().to_owned()]))
                .with_app_metadata(encoding.encode(&describe(function)))
        };
        Ok(match function.filter(|name| !name.is_empty()) {
            Some(name) => send_each(self.runtime.function_for(&self.principal, &name)?.iter().map(info)),
            None => send_each(self.runtime.functions_for(&self.principal).map(info)),
        })
    }
}

pub(crate) fn describe(function: &Function) -> v1::FunctionInfo {
    let metadata = function.metadata();
    let tags = metadata.tags.iter().cloned().map(|(key, value)| v1::Tag { key, value });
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
        tags: tags.collect(),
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

fn describe_param(param: &Param) -> v1::Parameter {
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
