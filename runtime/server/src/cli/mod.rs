//! The command line, for the `anabranch` binary and for users' own.

mod access;
mod address;
mod admin;
#[cfg(feature = "mimalloc")]
mod allocator;
mod completions;
mod config;
mod cursor_key;
mod functions;
mod jobs;
mod lifecycle;
mod listeners;
mod python;
mod remote;
mod run;
mod security;
mod serve;
mod settings;
mod signals;
mod socket_file;
mod status;
mod store;
mod telemetry;
mod terminal;
mod tokens;
mod values;
mod worker;

use std::ffi::OsString;
use std::fmt;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anabranch_core::{Function, Limits};

#[cfg(feature = "functions")]
use anabranch_functions::Access;
use anyhow::Context;
use clap::{CommandFactory, FromArgMatches, Parser};

use self::access::AccessSettings;
use self::config::ConfigFile;
use self::jobs::Jobs;
use self::listeners::Listeners;
use self::python::PythonSettings;
use self::remote::Remote;
use self::run::{Cancelled, Run};
use self::settings::Settings;
use self::terminal::{printable, printable_lines};
use self::worker::Worker;

/// Runs the whole command line with these functions, and returns the process's exit code.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
/// #   let my_functions = Vec::new;
///     anabranch::main(my_functions())
/// }
/// ```
///
/// This is short for `Cli::new().functions(functions).run()`: see [`Cli`].
pub fn main(functions: impl IntoIterator<Item = Function>) -> ExitCode {
    Cli::new().functions(functions).run()
}

/// The command line, under a name and with functions of your choice.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     anabranch::Cli::new()
///         .name("geocoder")
///         .version(env!("CARGO_PKG_VERSION"))
///         .functions_with(anabranch::functions::all)
///         .run()
/// }
/// ```
#[must_use = "the command line does nothing until it is run"]
pub struct Cli {
    name: String,
    version: String,
    about: String,
    catalog: String,
    functions: Vec<Function>,
    #[cfg(feature = "functions")]
    makers: Vec<Maker>,
}

#[cfg(feature = "functions")]
type Maker = Box<dyn FnOnce(&Access) -> Vec<Function> + Send>;

#[derive(Parser)]
enum Command {
    /// Runs a function over a file, in this process or on a server
    #[command(mut_args = run::with_defaults)]
    Run(Box<Run>),
    /// Serves the functions over Arrow Flight, and over VGI to DuckDB
    #[command(after_help = config::HELP, mut_args = config::with_variable)]
    Serve {
        #[command(flatten)]
        config: ConfigFile,
        #[command(flatten)]
        listeners: Box<Listeners>,
        #[command(flatten)]
        settings: Box<Settings>,
    },
    /// What DuckDB starts, given LOCATION 'PROGRAM worker'
    #[command(after_help = config::HELP, mut_args = config::with_variable, mut_args = worker::with_defaults)]
    Worker(Box<Worker>),
    /// Shows the executions and substreams that you have open on a server
    Status(Remote),
    /// Lists the jobs, or deletes one
    #[command(mut_args = jobs::with_defaults)]
    Jobs(Box<Jobs>),
    /// Lists the functions, or explains one
    Functions {
        /// The function to explain
        #[arg(id = "function", value_name = "NAME")]
        name: Option<String>,
        #[command(flatten)]
        python: PythonSettings,
    },
    /// Prints a script that lets a shell complete these commands
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Default for Cli {
    fn default() -> Self {
        Self {
            name: env!("CARGO_PKG_NAME").into(),
            version: env!("CARGO_PKG_VERSION").into(),
            about: env!("CARGO_PKG_DESCRIPTION").into(),
            catalog: "anabranch".into(),
            functions: Vec::new(),
            #[cfg(feature = "functions")]
            makers: Vec::new(),
        }
    }
}

impl Cli {
    /// A command line with no functions, not even the built-in ones.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the program's name, which `--version` prints and the default store's file is named after.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Sets the version that `--version` prints.
    pub fn version(self, version: impl Into<String>) -> Self {
        Self { version: version.into(), ..self }
    }

    /// Sets the first line of `--help`.
    pub fn about(self, about: impl Into<String>) -> Self {
        Self { about: about.into(), ..self }
    }

    /// Sets the name in DuckDB's `ATTACH 'name'`. It is `anabranch` by default.
    pub fn catalog(self, name: impl Into<String>) -> Self {
        Self { catalog: name.into(), ..self }
    }

    /// Adds a function.
    pub fn function(self, function: Function) -> Self {
        self.functions([function])
    }

    /// Adds functions.
    pub fn functions(mut self, functions: impl IntoIterator<Item = Function>) -> Self {
        self.functions.extend(functions);
        self
    }

    /// Adds functions that touch files or hosts. `make` gets what `--data-dir`, `--allow-host` and the other
    /// such settings allow, which by default is nothing. Pass [`all`](crate::functions::all) for the built-ins.
    #[cfg(feature = "functions")]
    pub fn functions_with<I>(mut self, make: impl FnOnce(&Access) -> I + Send + 'static) -> Self
    where
        I: IntoIterator<Item = Function>,
    {
        self.makers.push(Box::new(|access: &Access| make(access).into_iter().collect()));
        self
    }

    /// Does what the process's arguments say. The exit code is 2 for wrong usage, 1 for a failure, and 130
    /// for a `run` that was cancelled.
    ///
    /// This starts a tokio runtime of its own, so call it from a plain `fn main`. It logs to stderr, unless
    /// a global `tracing` subscriber is already set.
    pub fn run(self) -> ExitCode {
        let args: Vec<_> = std::env::args_os().collect();
        let command = match self.parse(&args) {
            Ok(command) => command,
            Err(usage) => {
                // The message may quote an argument, such as a file's name from a glob.
                let is_plain = args.iter().map(|arg| arg.to_string_lossy()).all(|arg| printable(&arg) == arg);
                let _ = match usage.use_stderr() && !is_plain {
                    true => write!(io::stderr(), "{}", printable_lines(&usage.render().to_string())),
                    false => usage.print(),
                };
                return if usage.use_stderr() { ExitCode::from(2) } else { ExitCode::SUCCESS };
            }
        };
        match self.execute(command) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) if error.is::<Cancelled>() => ExitCode::from(130),
            Err(error) => {
                // The runtime's own errors already quote their source.
                let last = error.chain().position(|cause| cause.is::<anabranch_core::Error>());
                let causes = error.chain().take(last.map_or(usize::MAX, |last| last + 1));
                let text = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
                let _ = write!(io::stderr(), "error: {}", printable_lines(&text));
                ExitCode::FAILURE
            }
        }
    }

    fn parser(&self) -> clap::Command {
        Command::command().name(&self.name).version(&self.version).about(&self.about)
    }

    fn parse(&self, args: &[OsString]) -> Result<Command, clap::Error> {
        Command::from_arg_matches(&config::parse(self.parser(), args)?)
    }

    /// Makes the functions that were waiting to learn what they may reach.
    #[cfg(feature = "functions")]
    fn granted(mut self, settings: &AccessSettings, own_files: Vec<PathBuf>) -> anyhow::Result<Self> {
        let access = settings.open(own_files)?;
        self.functions.extend(self.makers.drain(..).flat_map(|make| make(&access)));
        Ok(self)
    }

    #[cfg(not(feature = "functions"))]
    fn granted(self, _: &AccessSettings, _: Vec<PathBuf>) -> anyhow::Result<Self> {
        Ok(self)
    }

    fn execute(self, command: Command) -> anyhow::Result<()> {
        let nothing = AccessSettings::default();
        match command {
            Command::Run(run) => {
                let own_files = run.own_files(&self.name);
                let Self { name, functions, .. } = self.granted(&run.access, own_files)?;
                let running = run.run(&name, functions);
                block_on_threads(None, run.memory_budget, running)
            }
            Command::Serve { config, listeners, settings } => {
                let mut own_files = settings.own_files(&self.name);
                own_files.extend(
                    listeners.security.files().chain(listeners.cursor_key_file.clone()).chain(config.config),
                );
                let serving = serve::run(self.granted(&settings.access, own_files)?, &listeners, &settings);
                block_on_threads(listeners.threads, settings.limits().memory_budget, serving)
            }
            Command::Worker(worker) => worker.run(self),
            Command::Status(remote) => block_on(status::run(&remote)),
            Command::Jobs(jobs) => block_on(jobs.run(&self.name)),
            Command::Functions { name, python } => block_on(functions::run(
                self.granted(&nothing, Vec::new())?.functions,
                &python,
                name.as_deref(),
            )),
            Command::Completions { shell } => {
                completions::run(shell, self.parser(), &self.granted(&nothing, Vec::new())?.functions)
            }
        }
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    block_on_threads(None, Limits::default().memory_budget, command)
}

fn block_on_threads(
    count: Option<u16>,
    memory_budget: usize,
    command: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    #[cfg(feature = "mimalloc")]
    allocator::keep_near(memory_budget)?;
    // The runtime lends no handler the one extra thread, so the network is served whatever handlers do.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(count.map_or(cores + 1, usize::from))
        // An allocator keeps megabytes for each thread, and idle ones take work in turn, so a trickle keeps them all.
        .thread_keep_alive(Duration::from_millis((memory_budget >> 24).clamp(10, 10_000) as u64))
        .enable_all()
        .build()
        .context("cannot start the worker threads")?;
    let outcome = threads.block_on(command);
    // A handler that blocks for ever must not keep the process alive.
    threads.shutdown_background();
    anabranch_files::storage::discard_unfinished();
    outcome
}

/// Writes to stdout. A reader that has seen enough and left, as `head` does, is no failure.
fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to stdout"),
    }
}

impl fmt::Debug for Cli {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cli").field("name", &self.name).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_every_setting_with_its_default_and_no_other() {
        let manual = include_str!("../../../../docs/operations.md");
        let rows = manual.lines().filter_map(|line| line.strip_prefix("| `--")?.split_once("` | "));
        let rows: Vec<_> = rows.collect();
        let parser = Command::command();
        let flags_of =
            |name| parser.find_subcommand(name).unwrap().get_arguments().filter(|flag| !flag.is_hide_set());

        for flag in flags_of("serve").chain(flags_of("status")) {
            let name = flag.get_long().unwrap();
            let default = flag.get_default_values().first().map(|value| format!("`{}` |", value.display()));
            let default = default.unwrap_or_default();
            let is_its_row = |(row, rest): &(&str, &str)| *row == name && rest.starts_with(&default);
            assert!(rows.iter().any(is_its_row), "no row has --{name} {default}");
        }
        for (name, _) in rows {
            let mut flags = flags_of("serve").chain(flags_of("status"));
            assert!(flags.any(|flag| flag.get_long() == Some(name)), "--{name} is no setting");
        }
    }
}
