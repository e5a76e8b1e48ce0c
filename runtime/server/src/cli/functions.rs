//! `functions`: lists the functions, or explains one.

use anabranch_core::{Example, Function, Monotonicity, Param, Runtime, SecretLookup, SecretType, Stability};

use super::print;
use super::python::PythonSettings;
use super::terminal::{columns, wrapped};

/// In the list, one long signature would push every description off the screen.
const LONGEST_LISTED_SIGNATURE: usize = 48;

pub(super) async fn run(
    mut functions: Vec<Function>,
    python: &PythonSettings,
    name: Option<&str>,
) -> anyhow::Result<()> {
    python.start(&mut functions, usize::MAX).await?.stop().await;
    // A runtime checks the functions as `serve` would, and suggests a name for a mistyped one.
    let runtime = Runtime::builder().functions(functions).build()?;
    let text = match name {
        Some(name) => runtime.function(name)?.iter().map(explain).collect::<Vec<_>>().join("\n"),
        None => list(runtime.functions()),
    };
    runtime.shutdown().await;
    print(&text)
}

fn list<'a>(functions: impl Iterator<Item = &'a Function>) -> String {
    let rows = functions.map(|function| {
        let summary = function.description().lines().next().unwrap_or_default();
        [short_signature(function), function.kind().to_string(), summary.to_owned()]
    });
    let header = ["FUNCTION", "KIND", "DESCRIPTION"].map(String::from);
    columns("", [header].into_iter().chain(rows).collect())
}

fn short_signature(function: &Function) -> String {
    let signature = function.signature();
    let ends = || signature.match_indices(", ").map(|(end, _)| end);
    match ends().take_while(|&end| end + ", ...)".len() <= LONGEST_LISTED_SIGNATURE).last().or(ends().next())
    {
        Some(end) if signature.len() > LONGEST_LISTED_SIGNATURE => format!("{}, ...)", &signature[..end]),
        _ => signature,
    }
}

fn explain(function: &Function) -> String {
    let mut sections = vec![wrapped("", "    ", function.signature().split_inclusive(", "))];
    if !function.description().is_empty() {
        sections.push(function.description().lines().map(|line| prose("", line)).collect());
    }
    let metadata = function.metadata();
    let lists = [
        ("Arguments", parameters(function.params(), false)),
        ("Settings", parameters(function.settings(), true)),
        ("Secret types", columns("  ", metadata.secret_types.iter().map(secret_type).collect())),
        ("Properties", columns("  ", properties(function))),
        ("Tags", columns("  ", metadata.tags.iter().cloned().map(Into::into).collect())),
        ("Examples", metadata.examples.iter().map(example).collect()),
    ];
    let lists = lists.into_iter().filter(|(_, lines)| !lines.is_empty());
    sections.extend(lists.map(|(title, lines)| format!("{title}:\n{lines}")));
    sections.join("\n")
}

fn prose(indent: &str, text: &str) -> String {
    wrapped(indent, indent, text.split_inclusive(' '))
}

/// A line of facts for each, and its meaning below.
fn parameters(params: &[Param], are_settings: bool) -> String {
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

fn properties(function: &Function) -> Vec<[String; 2]> {
    let metadata = function.metadata();
    let pushdown = [("columns", metadata.projection_pushdown), ("filters", metadata.filter_pushdown)];
    let if_so = |holds: bool, text: &str| holds.then(|| text.to_owned());
    let properties = [
        ("kind", Some(function.kind().to_string())),
        ("returns", function.return_type().map(ToString::to_string)),
        ("extension", function.return_field().and_then(|it| it.extension_type_name().map(str::to_owned))),
        ("finalize", if_so(function.has_finalize(), "gives rows after the end of the input")),
        ("pages", if_so(function.has_resume(), "may answer one batch with several")),
        ("effects", if_so(function.has_effects(), "acts outside the runtime")),
        ("max_workers", function.max_workers().map(|workers| workers.to_string())),
        ("input_rows_per_call", function.input_rows_per_call().map(|rows| rows.to_string())),
        ("stability", stability(metadata.stability).map(String::from)),
        ("nulls", if_so(metadata.handles_nulls, "a NULL argument can give a value")),
        ("monotonicity", joined(metadata.monotonicity.iter().map(monotonicity))),
        ("pushdown", joined(pushdown.iter().filter(|(_, wanted)| *wanted).map(|(name, _)| name))),
        ("sampling", if_so(metadata.sampling, "takes a sample")),
        ("time_travel", if_so(metadata.time_travel, "takes an AT clause")),
        ("copy_format", metadata.copy_format.clone()),
        ("table", metadata.table.clone()),
        ("secrets", joined(metadata.secrets.iter().map(secret))),
        ("categories", joined(&metadata.categories)),
    ];
    properties.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])).collect()
}

fn stability(stability: Stability) -> Option<&'static str> {
    match stability {
        Stability::Consistent => None,
        Stability::ConsistentWithinQuery => Some("consistent within one query"),
        _ => Some("volatile"),
    }
}

fn monotonicity(monotonicity: &Monotonicity) -> &'static str {
    match monotonicity {
        Monotonicity::Constant => "constant",
        Monotonicity::NonDecreasing => "never falls",
        Monotonicity::StrictlyIncreasing => "always grows",
        Monotonicity::NonIncreasing => "never grows",
        Monotonicity::StrictlyDecreasing => "always falls",
        _ => "unknown",
    }
}

fn secret(SecretLookup { secret_type, path, name, .. }: &SecretLookup) -> String {
    let name = name.as_ref().map(|name| format!(" named {name}")).unwrap_or_default();
    let path = path.as_ref().map(|path| format!(" for {path}")).unwrap_or_default();
    format!("{secret_type}{name}{path}")
}

fn secret_type(SecretType { name, description, keys, .. }: &SecretType) -> [String; 3] {
    let keys = joined(keys.iter().map(|key| format!("{}: {}", key.name, key.data_type)));
    [name.clone(), keys.unwrap_or_default(), description.replace('\n', " ")]
}

/// SQL that can be pasted, with its description as a comment.
fn example(Example { sql, description, .. }: &Example) -> String {
    let comment = description.lines().map(|line| format!("  -- {line}\n"));
    comment.chain(sql.lines().map(|line| format!("  {line}\n"))).collect()
}

fn joined(items: impl IntoIterator<Item = impl ToString>) -> Option<String> {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    (!items.is_empty()).then(|| items.join(", "))
}

#[cfg(test)]
mod tests {
    use anabranch_core::arrow::datatypes::DataType;

    use super::*;

    #[test]
    fn what_a_function_declares_is_explained() {
        let function = Function::from_fn("price", ["id"], |id: i64| id)
            .with_stability(Stability::Volatile)
            .with_monotonicity([Monotonicity::NonDecreasing])
            .with_category("shop")
            .with_tag("owner", "billing")
            .with_secret(SecretLookup::of_type("shop").for_path("https://shop/"))
            .with_secret_type(SecretType::new("shop", "Opens the shop.").with_key("token", DataType::Utf8))
            .with_example("SELECT price(7)", "One price.");
        let expected = "\
Secret types:
  shop  token: Utf8  Opens the shop.

Properties:
  kind          scalar
  returns       Int64
  stability     volatile
  monotonicity  never falls
  secrets       shop for https://shop/
  categories    shop

Tags:
  owner  billing

Examples:
  -- One price.
  SELECT price(7)
";
        assert!(explain(&function).ends_with(expected), "{}", explain(&function));
    }
}
