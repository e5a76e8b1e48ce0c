//! Which functions Airport can call correctly, and with what signatures.

use std::collections::HashMap;

use anabranch_core::{Function, Kind, Param, Result};
use anabranch_values::is_foreign_to_duckdb;
use arrow::datatypes::{DataType, Field, Schema};

use super::output::plain_schema;
use crate::wire::status::invalid;

const ANY: &str = "is_any_type";
const NAMED: &str = "is_named_parameter";
const TABLE: &str = "is_table_type";

/// A function as DuckDB sees it.
pub(super) struct Signature<'a> {
    pub(super) function: &'a Function,
    pub(super) arguments: Schema,
    /// A scalar's column. The other kinds learn theirs when they are bound.
    pub(super) result: Schema,
}

/// The signatures of one name, or why it is not offered. The runtime picks among all of a name's overloads, so
/// they are offered together or not at all.
pub(super) fn signatures(overloads: &[Function]) -> Result<Vec<Signature<'_>>> {
    let mut signatures = Vec::<Signature<'_>>::new();
    for function in overloads {
        let refuse = |why: &str| {
            invalid("not_offered", format_args!("Airport cannot call `{}`: {why}", function.name()))
        };
        if let Some(why) = obstacle(function) {
            return Err(refuse(why));
        }
        if function.kind().takes_table() && overloads.len() > 1 {
            return Err(refuse("DuckDB allows no overloads of a function that takes a table"));
        }
        let signature = signature(function);
        match signatures.iter().find(|other| other.looks_like(&signature)) {
            None => signatures.push(signature),
            Some(other) if other.result == signature.result => {}
            Some(_) => return Err(refuse("it cannot tell apart overloads that return different types")),
        }
    }
    Ok(signatures)
}

impl Signature<'_> {
    fn looks_like(&self, other: &Self) -> bool {
        let types = |signature: &Self| -> Vec<_> {
            signature.arguments.fields().iter().map(|field| field.data_type().clone()).collect()
        };
        match self.function.kind() {
            Kind::Scalar => types(self) == types(other),
            _ => self.function.has_types_of(other.function),
        }
    }
}

fn obstacle(function: &Function) -> Option<&'static str> {
    let (kind, params, metadata) = (function.kind(), function.params(), function.metadata());
    let is_scalar = kind == Kind::Scalar;
    let is_required = |param: &Param| param.default_value().is_none();
    let mut types = params.iter().filter_map(Param::data_type).chain(function.return_type());
    let obstacles = [
        (function.has_effects(), "it has effects, and Airport never says that an input was complete"),
        (kind == Kind::RowTransform, "it is a row transform, and Airport has no lateral calls"),
        (!is_scalar && kind != Kind::Table && !kind.takes_table(), "Airport has no functions of its kind"),
        (!metadata.secrets.is_empty(), "it asks for secrets, and Airport sends none"),
        (function.settings().iter().any(is_required), "it needs a setting, and Airport sends none"),
        (params.iter().any(Param::is_varargs), "it takes any number of arguments"),
        (
            params.iter().any(|param| is_required(param) && !can_pass(kind, param)),
            "it needs a constant that Airport cannot pass",
        ),
        (is_scalar && function.return_type().is_none(), "its return type depends on the call"),
        (is_scalar && metadata.handles_nulls, "it handles NULL, for which DuckDB would not always call it"),
        (types.any(is_foreign_to_duckdb), "it declares a type that DuckDB lacks"),
    ];
    obstacles.into_iter().find_map(|(applies, why)| applies.then_some(why))
}

fn can_pass(kind: Kind, param: &Param) -> bool {
    match kind {
        Kind::Scalar => param.is_column(),
        // Airport would give a named argument of any type the type of a positional one.
        Kind::Table => !param.is_named() || param.data_type().is_some(),
        _ => true,
    }
}

fn signature(function: &Function) -> Signature<'_> {
    let kind = function.kind();
    let mut params: Vec<_> = function.params().iter().filter(|param| can_pass(kind, param)).collect();
    params.sort_by_key(|param| param.is_named());
    // The table must come last, and beside it Airport cannot pass an argument by name.
    let table = kind.takes_table().then(|| marked(Field::new("input", DataType::Null, true), TABLE));
    let arguments: Vec<_> = params.into_iter().map(|param| argument(kind, param)).chain(table).collect();
    Signature {
        function,
        arguments: Schema::new(arguments),
        result: plain_schema(&Schema::new(Vec::from_iter(function.return_field()))),
    }
}

fn argument(kind: Kind, param: &Param) -> Field {
    // Airport labels a scalar's input with the declared types, but lays it out as DuckDB's `arrow_*` settings say,
    // so text can arrive as other text. Only for an argument of any type does it tell the truth.
    let has_one_layout = |declared: &&DataType| declared.is_integer() || declared.is_floating();
    match param.data_type().filter(|declared| kind != Kind::Scalar || has_one_layout(declared)) {
        None => marked(Field::new(param.name(), DataType::Null, true), ANY),
        Some(declared) => {
            let field = Field::new(param.name(), declared.clone(), true);
            if kind == Kind::Table && param.is_named() { marked(field, NAMED) } else { field }
        }
    }
}

fn marked(field: Field, mark: &str) -> Field {
    field.with_metadata(HashMap::from([(mark.to_owned(), "1".to_owned())]))
}

#[cfg(test)]
mod tests {
    use anabranch_core::SecretLookup;

    use super::*;

    fn length() -> Function {
        Function::from_fn("f", ["text"], |text: &str| text.len() as i64)
    }

    #[test]
    fn overloads_that_look_alike_are_offered_once() {
        let overloads = [
            length(),
            Function::from_fn("f", ["bytes"], |bytes: &[u8]| bytes.len() as i64),
            Function::from_fn("f", ["number"], |number: f64| number),
        ];
        let offered = signatures(&overloads).unwrap();
        let types: Vec<_> = offered.iter().map(|each| each.arguments.field(0).data_type()).collect();
        assert_eq!(types, [&DataType::Null, &DataType::Float64]);
    }

    #[test]
    fn a_refusal_says_why() {
        for (overloads, why) in [
            (vec![length().with_effects()], "effects"),
            (vec![length().with_null_handling()], "NULL"),
            (vec![length().with_secret(SecretLookup::of_type("http"))], "secrets"),
            (
                vec![length(), Function::from_fn("f", ["bytes"], |bytes: &[u8]| bytes.is_empty())],
                "tell apart",
            ),
        ] {
            let error = signatures(&overloads).err().unwrap();
            assert!(error.reason() == "not_offered" && error.message().contains(why), "{error}");
        }
    }
}
