//! A function's parameters, as the schema that VGI describes them with.

use std::collections::HashMap;

use anabranch_core::{Function, Param, Value};
use arrow::datatypes::{DataType, Field, Schema};

/// DuckDB knows no defaults for positional parameters, so each number of them is an overload.
pub(super) fn signatures(function: &Function) -> impl Iterator<Item = Schema> {
    let is_optional = |param: &&Param| !param.is_named() && param.default_value().is_some();
    (0..=function.params().iter().filter(is_optional).count()).map(|left_out| signature(function, left_out))
}

/// Positional parameters but the last `left_out`, the table if there is one, varargs, and then the named ones.
fn signature(function: &Function, left_out: usize) -> Schema {
    let fields = |wanted: fn(&Param) -> bool| {
        function.params().iter().filter(move |param| wanted(param)).map(|param| field(function, param))
    };
    let table = function
        .kind()
        .takes_table()
        .then(|| described("data", DataType::Null, [("vgi_type", Some("table".into()))]));
    let mut fixed = Vec::from_iter(fields(|param| !param.is_named() && !param.is_varargs()));
    fixed.truncate(fixed.len() - left_out);
    Schema::new(
        fixed
            .into_iter()
            .chain(table)
            .chain(fields(Param::is_varargs))
            .chain(fields(Param::is_named))
            .collect::<Vec<_>>(),
    )
}

/// The statement itself names the file.
pub(super) fn copy_options(function: &Function) -> Schema {
    let options = function.params().iter().filter(|param| param.is_named() && param.name() != "path");
    Schema::new(options.map(|param| field(function, param)).collect::<Vec<_>>())
}

fn field(function: &Function, param: &Param) -> Field {
    let when = |holds: bool, value: &str| holds.then(|| value.to_owned());
    let is_constant_among_columns =
        function.kind().takes_columns() && !param.is_column() && !param.is_named();
    let choices = serde_json::Value::from_iter(param.choices().iter().map(json));
    let keys = [
        ("vgi_arg", when(param.is_named(), "named")),
        ("vgi_type", when(param.data_type().is_none(), "any")),
        ("vgi_varargs", when(param.is_varargs(), "true")),
        ("vgi_const", when(is_constant_among_columns, "true")),
        ("vgi_doc", when(!param.doc().is_empty(), param.doc())),
        ("vgi_default", param.default_value().map(|default| json(default).to_string())),
        ("vgi_choices", when(!param.choices().is_empty(), &choices.to_string())),
        ("vgi_range", param.range()),
        ("vgi_pattern", param.pattern().map(str::to_owned)),
    ];
    described(param.name(), param.data_type().cloned().unwrap_or(DataType::Null), keys)
}

pub(super) fn described(
    name: &str,
    data_type: DataType,
    keys: impl IntoIterator<Item = (&'static str, Option<String>)>,
) -> Field {
    let metadata: HashMap<_, _> =
        keys.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
    Field::new(name, data_type, true).with_metadata(metadata)
}

fn json(value: &Value) -> serde_json::Value {
    let text = value.to_string();
    match value.data_type() {
        _ if value.is_null() => serde_json::Value::Null,
        plain if plain.is_numeric() || *plain == DataType::Boolean => text.parse().unwrap_or(text.into()),
        _ => text.into(),
    }
}
