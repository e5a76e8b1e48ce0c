//! `functions`: lists the functions and the catalogs, or explains one.

use anabranch_core::front_end::with_home;
use anabranch_core::{Example, Function, Monotonicity, Runtime, SecretLookup, SecretType, Stability};
use clap::Args;

use super::access::{AccessSettings, TableSettings};
use super::parameters::parameters;
use super::python::PythonSettings;
use super::terminal::{columns, sections, wrapped};
use super::values::Assignment;
use super::{Cli, catalogs, print};

/// In the list, one long signature would push every description off the screen.
const LONGEST_LISTED_SIGNATURE: usize = 48;

#[derive(Args)]
pub(super) struct Functions {
    /// The function, the CATALOG or the CATALOG.SCHEMA.TABLE to explain
    #[arg(id = "function", value_name = "NAME")]
    name: Option<String>,

    /// An attach option of the catalog. Repeat it for several
    #[arg(long, value_name = "NAME=VALUE", requires = "function")]
    option: Vec<Assignment>,

    #[command(flatten)]
    python: PythonSettings,
    #[command(flatten)]
    access: AccessSettings,
    #[command(flatten)]
    tables: TableSettings,
}

impl Functions {
    pub(super) async fn run(&self, cli: Cli) -> anyhow::Result<()> {
        // Nothing else here reaches a file, so a data directory that is gone must not stop a listing.
        let nothing = AccessSettings::default();
        let access = if self.tables == TableSettings::default() { &nothing } else { &self.access };
        let Cli { mut functions, catalogs, catalog: home, .. } =
            cli.granted(access, &self.tables, Vec::new())?;
        let python = self.python.start(&mut functions, usize::MAX).await?;
        let are_catalogs = !catalogs.is_empty() || !python.catalogs().is_empty();
        // A runtime checks the functions as `serve` would, and suggests a name for a mistyped one.
        let builder = Runtime::builder().functions(functions).catalogs(catalogs).catalogs(python.catalogs());
        let runtime = with_home(&builder.build()?, &home);
        let text = match &self.name {
            Some(name) => self.explain(&runtime, name).await,
            None if are_catalogs => Ok(list(runtime.functions()) + "\n" + &catalogs::list(&runtime)),
            None => Ok(list(runtime.functions())),
        };
        runtime.shutdown().await;
        python.stop().await;
        print(&text?)
    }

    async fn explain(&self, runtime: &Runtime, name: &str) -> anyhow::Result<String> {
        let is_function = runtime.function(name).is_ok() && self.option.is_empty();
        if let Some(named) = catalogs::Named::find(runtime, name).filter(|_| !is_function) {
            return named.explain(runtime, &self.option).await;
        }
        Ok(runtime.function(name)?.iter().map(explain).collect::<Vec<_>>().join("\n"))
    }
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
    let signature = wrapped("", "    ", function.signature().split_inclusive(", "));
    let metadata = function.metadata();
    let lists = [
        ("Arguments", parameters(function.params(), false)),
        ("Settings", parameters(function.settings(), true)),
        ("Secret types", columns("  ", metadata.secret_types.iter().map(secret_type).collect())),
        ("Properties", columns("  ", properties(function))),
        ("Tags", columns("  ", metadata.tags.iter().cloned().map(Into::into).collect())),
        ("Examples", metadata.examples.iter().map(example).collect()),
    ];
    sections(signature, function.description(), lists)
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
