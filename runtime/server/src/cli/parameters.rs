//! Parameters, settings and attach options, explained.

use anabranch_core::Param;

use super::terminal::{columns, prose};

/// A line of facts for each, and its meaning below.
pub(super) fn parameters(params: &[Param], are_settings: bool) -> String {
    let facts = columns("  ", params.iter().map(|param| parameter(param, are_settings)).collect());
    let meaning =
        |param: &Param| if param.doc().is_empty() { String::new() } else { prose("      ", param.doc()) };
    facts.lines().zip(params).map(|(facts, param)| format!("{facts}\n{}", meaning(param))).collect()
}

fn parameter(param: &Param, is_setting: bool) -> [String; 2] {
    let passing = match (param.is_column(), param.is_named()) {
        (true, _) => "column",
        (false, true) => "named",
        (false, false) => "constant",
    };
    let facts = [
        Some(param.data_type().map_or_else(|| "ANY".to_owned(), ToString::to_string)),
        (!is_setting).then(|| passing.to_owned()),
        param.is_varargs().then(|| "repeated".to_owned()),
        param.default_value().map(|value| match value.data_type().is_string() {
            true => format!("default '{value}'"),
            false => format!("default {value}"),
        }),
        param.range().map(|range| format!("in {range}")),
        (!param.choices().is_empty()).then(|| {
            let choices: Vec<_> = param.choices().iter().map(ToString::to_string).collect();
            format!("one of {}", choices.join(" | "))
        }),
        param.pattern().map(|pattern| format!("matching {pattern}")),
    ];
    let facts: Vec<_> = facts.into_iter().flatten().collect();
    [param.name().to_owned(), facts.join(", ")]
}
