//! The flags that a user's program adds to the command line.

use std::collections::BTreeMap;
use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{Arg, ArgMatches, Args, Command};

use super::config::with_variable;

/// The commands that make the functions.
const COMMANDS: [&str; 4] = ["run", "serve", "worker", "functions"];

/// What each flag was set to, from wherever, by its key.
pub(super) type OwnValues = BTreeMap<String, Vec<OsString>>;

/// One struct of flags, and what its program does with them to a `C`.
pub(super) struct OwnFlags<C> {
    declared: Command,
    apply: Apply<C>,
}

type Apply<C> = Box<dyn FnOnce(C, &ArgMatches) -> Result<C, clap::Error> + Send>;

impl<C> OwnFlags<C> {
    pub(super) fn new<F: Args>(apply: impl FnOnce(C, F) -> C + Send + 'static) -> Self {
        let apply = move |target, matches: &ArgMatches| Ok(apply(target, F::from_arg_matches(matches)?));
        Self { declared: F::augment_args(Command::new("flags")), apply: Box::new(apply) }
    }

    /// None is required yet, because the config file may bring it.
    pub(super) fn flags(&self) -> impl Iterator<Item = Arg> {
        self.declared.get_arguments().cloned().map(|flag| {
            let flag = if flag.get_env().is_some() { flag } else { with_variable(flag) };
            let heading = flag.get_help_heading().unwrap_or("This program's own").to_owned();
            flag.required(false).hide_env_values(true).help_heading(heading)
        })
    }

    pub(super) fn add_to(&self, mut parser: Command) -> Result<Command, clap::Error> {
        for name in COMMANDS {
            let taken = parser.find_subcommand(name).into_iter().flat_map(Command::get_arguments);
            let taken = Vec::from_iter(taken);
            if let Some(flag) = self.flags().find(|flag| clashes(flag, &taken)) {
                let id = flag.get_id();
                let message = format!(
                    "this program's flag `{id}` needs a long name, and no name that `{name}` has already\n"
                );
                return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message));
            }
            parser = parser.mut_subcommand(name, |command| {
                let is_new =
                    |group: &&clap::ArgGroup| command.get_groups().all(|it| it.get_id() != group.get_id());
                let groups = Vec::from_iter(self.declared.get_groups().filter(is_new).cloned());
                command.args(self.flags()).groups(groups)
            });
        }
        Ok(parser)
    }

    pub(super) fn values(&self, matches: &ArgMatches) -> OwnValues {
        let raw = |key: &str| {
            matches.try_get_raw(key).ok().flatten().into_iter().flatten().map(OsString::from).collect()
        };
        self.flags().map(|flag| (flag.get_id().to_string(), raw(flag.get_id().as_str()))).collect()
    }

    /// `command` is a subcommand, with its matches. One that makes no functions leaves `target` as it is.
    pub(super) fn apply(self, target: C, (command, matches): (&str, &ArgMatches)) -> Result<C, clap::Error> {
        if !COMMANDS.contains(&command) {
            return Ok(target);
        }
        let is_missing = |flag: &&Arg| flag.is_required_set() && !matches.contains_id(flag.get_id().as_str());
        if let Some(flag) = self.declared.get_arguments().find(is_missing) {
            let message = format!("--{} is required\n", flag.get_long().unwrap_or_default());
            return Err(clap::Error::raw(ErrorKind::MissingRequiredArgument, message));
        }
        (self.apply)(target, matches)
    }
}

fn clashes(flag: &Arg, taken: &[&Arg]) -> bool {
    let is_same = |other: &&Arg| {
        other.get_id() == flag.get_id()
            || other.get_long() == flag.get_long()
            || other.get_short().is_some_and(|short| flag.get_short() == Some(short))
    };
    flag.get_long().is_none_or(|long| long == "help")
        || flag.get_short() == Some('h')
        || taken.iter().any(is_same)
}
