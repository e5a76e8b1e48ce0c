//! Gives every setting an environment variable and a TOML key.
//!
//! clap already prefers a flag to a variable, and a variable to a default. So the file's values become the
//! defaults, and one parser checks a setting wherever it came from.

use std::error::Error as _;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anabranch_core::front_end::{closest, suggestion};
use anyhow::{Context, anyhow, bail};
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command};
use toml::{Table, Value};

use super::listeners::Listeners;
use super::own_flags::OwnValues;
use super::settings::Settings;
use super::terminal::printable_lines;
use super::worker::Lifetime;

pub(super) const HELP: &str = "A setting such as --drain-timeout is also the variable ANABRANCH_DRAIN_TIMEOUT, \
    and the key drain_timeout in the --config file. A flag wins over a variable, and a variable over the file.";

#[derive(Args)]
pub(super) struct ConfigFile {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

/// Lets an `ANABRANCH_*` variable stand in for a flag.
pub(super) fn with_variable(flag: Arg) -> Arg {
    if flag.is_hide_set() {
        return flag;
    }
    let variable = format!("ANABRANCH_{}", flag.get_id().as_str().to_uppercase());
    flag.env(variable).hide_env(true)
}

/// Parses the arguments over the environment, over the file that either of them names.
pub(super) fn parse(
    parser: Command,
    own_flags: impl Iterator<Item = Arg>,
    args: &[OsString],
) -> Result<ArgMatches, clap::Error> {
    let matches = parser.clone().try_get_matches_from(args)?;
    let Some((subcommand, flags)) = matches.subcommand() else { return Ok(matches) };
    let Ok(Some(path)) = flags.try_get_one::<PathBuf>("config") else { return Ok(matches) };
    let defaults = read(path, &settings().args(own_flags)).map_err(|error| {
        let message = format!("cannot use the config file {}: {error:#}", path.display());
        clap::Error::raw(ErrorKind::InvalidValue, printable_lines(message.trim_end()))
    })?;
    let with_defaults = |command| {
        defaults.into_iter().fold(command, |command: Command, (key, values)| {
            // One file can serve several commands, and each takes the settings that it has.
            command.mut_args(|flag| if *flag.get_id() == key { flag.default_values(&values) } else { flag })
        })
    };
    parser.mut_subcommand(subcommand, with_defaults).try_get_matches_from(args)
}

/// Each key of the file with its values, checked, as they would be typed after its flag.
fn read(path: &Path, settings: &Command) -> anyhow::Result<Vec<(String, Vec<String>)>> {
    let file = std::fs::read_to_string(path)?;
    // toml's own message quotes the line, which may hold a secret.
    let table: Table = file.parse().map_err(|error: toml::de::Error| {
        let before = file.as_bytes().iter().take(error.span().map_or(0, |span| span.start));
        anyhow!("line {} is not TOML: {}", 1 + before.filter(|byte| **byte == b'\n').count(), error.message())
    })?;
    let entries = table.into_iter().map(|(key, value)| {
        let values = checked(find(settings, &key)?, value).with_context(|| format!("`{key}` is invalid"))?;
        Ok((key, values))
    });
    entries.collect()
}

fn settings() -> Command {
    Lifetime::augment_args(Listeners::augment_args(Settings::augment_args(Command::new("settings"))))
}

/// A mistyped `ANABRANCH_TOKEN_FILE` would leave a server open. It is no error, because Kubernetes and users
/// set variables with this prefix too.
pub(super) fn warn_of_mistyped_variables(own: &OwnValues) {
    let settings = settings().args(own.keys().map(Arg::new));
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let Some(key) = name.strip_prefix("ANABRANCH_").map(str::to_lowercase) else { continue };
        let meant = closest(&key, settings.get_arguments().map(|flag| flag.get_id().as_str()));
        if let Some(meant) = meant.filter(|meant| matches!(strsim::damerau_levenshtein(meant, &key), 1 | 2)) {
            let meant = format!("ANABRANCH_{}", meant.to_uppercase());
            tracing::warn!("the variable {name:?} is not a setting; did you mean {meant}?");
        }
    }
}

fn find<'a>(settings: &'a Command, key: &str) -> anyhow::Result<&'a Arg> {
    settings.get_arguments().find(|flag| flag.get_id() == key).with_context(|| {
        match suggestion(key, settings.get_arguments().map(|flag| flag.get_id().as_str())) {
            none if none.is_empty() => format!("unknown key {key:?}; `serve --help` lists the settings"),
            hint => format!("unknown key {key:?}{hint}"),
        }
    })
}

fn checked(flag: &Arg, value: Value) -> anyhow::Result<Vec<String>> {
    let values = match value {
        Value::Array(values) if matches!(flag.get_action(), ArgAction::Append) => values,
        value => vec![value],
    };
    // clap runs a value parser only as part of a command.
    let value_alone = Arg::new("value").value_parser(flag.get_value_parser().clone());
    let checker = Command::new("checker").arg(value_alone);
    let texts = values.into_iter().map(|value| {
        let text = text(value)?;
        checker.clone().try_get_matches_from(["checker", "--", &text]).map_err(|error| {
            match error.source() {
                Some(cause) => anyhow!("{cause}"),
                None => anyhow!("{text:?} is not one of its values"),
            }
        })?;
        Ok(text)
    });
    texts.collect()
}

fn text(value: Value) -> anyhow::Result<String> {
    Ok(match value {
        Value::String(text) => text,
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Boolean(switch) => switch.to_string(),
        other => bail!("expected a single string, number or boolean, and found: {}", other.type_str()),
    })
}
