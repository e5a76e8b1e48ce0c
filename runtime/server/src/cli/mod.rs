//! The command line, for the `anabranch` binary and for users' own.

mod access;
mod address;
mod admin;
#[cfg(feature = "mimalloc")]
mod allocator;
mod catalogs;
mod completions;
mod config;
mod cursor_key;
mod functions;
mod jobs;
mod lifecycle;
mod listeners;
mod own_flags;
mod parameters;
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
mod threads;
mod tokens;
mod values;
mod worker;

use std::ffi::OsString;
use std::fmt;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anabranch_core::Function;
use anabranch_core::catalog::Catalog;
#[cfg(feature = "functions")]
use anabranch_functions::Access;
use anabranch_net::Authenticate;
use anyhow::Context;
use clap::{CommandFactory, FromArgMatches, Parser};

use self::access::{AccessSettings, TableSettings};
use self::config::ConfigFile;
use self::functions::Functions;
use self::jobs::Jobs;
use self::listeners::Listeners;
use self::own_flags::{OwnFlags, OwnValues};
use self::remote::Remote;
use self::run::{Cancelled, Run};
use self::settings::Settings;
use self::terminal::{printable, printable_lines};
use self::threads::Threads;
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
    catalogs: Vec<Catalog>,
    #[cfg(feature = "functions")]
    makers: Vec<Maker>,
    own_flags: Vec<OwnFlags<Self>>,
    own_values: OwnValues,
    authenticate: Option<Authenticate>,
    permits: Vec<Permit>,
    threads: Threads,
}

type Permit = Arc<dyn Fn(&str, &Function) -> bool + Send + Sync>;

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
    /// Lists the functions and the catalogs, or explains one
    Functions(Box<Functions>),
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
            catalogs: Vec::new(),
            #[cfg(feature = "functions")]
            makers: Vec::new(),
            own_flags: Vec::new(),
            own_values: OwnValues::new(),
            authenticate: None,
            permits: Vec::new(),
            threads: Threads::default(),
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

    /// Sets the name in DuckDB's `ATTACH 'name'` of the catalog that has every function. It is `anabranch` by default.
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

    /// Adds [catalogs](crate::catalog).
    pub fn catalogs(mut self, catalogs: impl IntoIterator<Item = Catalog>) -> Self {
        self.catalogs.extend(catalogs);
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

    /// Adds flags of your own to `run`, `serve`, `worker` and `functions`. `apply` gets their values, and adds what
    /// depends on them. Each is also an `ANABRANCH_*` variable, unless it names its own, and a key of `--config`.
    ///
    /// ```no_run
    /// use anabranch::{Cli, Function, clap};
    ///
    /// #[derive(clap::Args)]
    /// struct Flags {
    ///     /// What to greet with
    ///     #[arg(long, default_value = "Hello")]
    ///     greeting: String,
    /// }
    ///
    /// #[tokio::main]
    /// async fn main() -> std::process::ExitCode {
    ///     let greet = |cli: Cli, Flags { greeting }| {
    ///         cli.function(Function::from_fn("greet", ["name"], move |name: &str| format!("{greeting}, {name}")))
    ///     };
    ///     Cli::new().flags(greet).run_async().await
    /// }
    /// ```
    pub fn flags<F: clap::Args>(mut self, apply: impl FnOnce(Self, F) -> Self + Send + 'static) -> Self {
        self.own_flags.push(OwnFlags::new(apply));
        self
    }

    /// Has `serve` check its callers with this, in place of `--token-file`: see
    /// [`FlightService::authenticate_async`](crate::flight::FlightService::authenticate_async).
    pub fn authenticate_async<F>(
        self,
        check: impl FnOnce(Option<String>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = anabranch_core::Result<String>> + Send + 'static,
    {
        Self { authenticate: Some(Authenticate::awaiting(check)), ..self }
    }

    /// Has `serve` keep to this [rule](crate::RuntimeBuilder::permit), beside that of the token file.
    pub fn permit(mut self, may_call: impl Fn(&str, &Function) -> bool + Send + Sync + 'static) -> Self {
        self.permits.push(Arc::new(may_call));
        self
    }

    /// Like [`run`](Self::run), for an async `main`. What you made there, such as a pool, works in handlers.
    ///
    /// The command keeps threads of its own, so a handler that is stuck holds up neither your tasks nor the process's exit.
    /// Dropping the future stops the command at once, with no drain and no shutdown of its resources.
    pub async fn run_async(self) -> ExitCode {
        // Here, so that what is made of the program's own flags can use the program's tokio runtime.
        match self.parse_or_explain() {
            Ok((cli, parser, command)) => {
                exit_code(cli.threads.clone().apart(|| cli.execute(parser, command)).await.flatten())
            }
            Err(code) => code,
        }
    }

    /// Does what the process's arguments say. The exit code is 2 for wrong usage, 1 for a failure, and 130
    /// for a `run` that was cancelled.
    ///
    /// This starts a tokio runtime of its own, so call it from a plain `fn main`. It logs to stderr, unless
    /// a global `tracing` subscriber is already set.
    pub fn run(self) -> ExitCode {
        match self.parse_or_explain() {
            Ok((cli, parser, command)) => exit_code(cli.execute(parser, command)),
            Err(code) => code,
        }
    }

    /// Parses the process's arguments, or else prints the help or the mistake.
    fn parse_or_explain(self) -> Result<(Self, clap::Command, Command), ExitCode> {
        let args: Vec<_> = std::env::args_os().collect();
        self.parse(&args).map_err(|usage| {
            // The message may quote an argument, such as a file's name from a glob.
            let is_plain = args.iter().map(|arg| arg.to_string_lossy()).all(|arg| printable(&arg) == arg);
            let _ = match usage.use_stderr() && !is_plain {
                true => write!(io::stderr(), "{}", printable_lines(&usage.render().to_string())),
                false => usage.print(),
            };
            if usage.use_stderr() { ExitCode::from(2) } else { ExitCode::SUCCESS }
        })
    }

    /// Also gives the parser, and the command line as its own flags have left it.
    fn parse(mut self, args: &[OsString]) -> Result<(Self, clap::Command, Command), clap::Error> {
        let own_flags = std::mem::take(&mut self.own_flags);
        let parser = Command::command().name(&self.name).version(&self.version).about(&self.about);
        let parser = own_flags.iter().try_fold(parser, |parser, own| own.add_to(parser))?;
        let matches = config::parse(parser.clone(), own_flags.iter().flat_map(OwnFlags::flags), args)?;
        if let Some(command) = matches.subcommand() {
            self.own_values = own_flags.iter().flat_map(|own| own.values(command.1)).collect();
            self = own_flags.into_iter().try_fold(self, |cli, own| own.apply(cli, command))?;
        }
        Ok((self, parser, Command::from_arg_matches(&matches)?))
    }

    /// Makes the functions and the tables that were waiting to learn what they may reach.
    #[cfg(feature = "functions")]
    fn granted(
        mut self,
        settings: &AccessSettings,
        tables: &TableSettings,
        own_files: Vec<PathBuf>,
    ) -> anyhow::Result<Self> {
        let access = settings.open(own_files)?;
        self.functions.extend(self.makers.drain(..).flat_map(|make| make(&access)));
        if tables.tables {
            let can_read = self.functions.iter().any(|function| function.name() == "read_parquet");
            anyhow::ensure!(can_read, "--tables needs the function read_parquet, which this program lacks");
            let tables = anabranch_functions::parquet_tables(&access, &self.catalog);
            self.catalogs.push(tables.context("cannot use --tables")?);
        }
        Ok(self)
    }

    #[cfg(not(feature = "functions"))]
    fn granted(self, _: &AccessSettings, _: &TableSettings, _: Vec<PathBuf>) -> anyhow::Result<Self> {
        Ok(self)
    }

    fn execute(self, parser: clap::Command, command: Command) -> anyhow::Result<()> {
        let (no_tables, threads) = (TableSettings::default(), self.threads.clone());
        match command {
            Command::Run(run) => {
                let own_files = run.own_files(&self.name);
                let Self { name, functions, .. } = self.granted(&run.access, &no_tables, own_files)?;
                let running = run.run(&name, functions);
                threads.block_on_sized(None, run.memory_budget, running)
            }
            Command::Serve { config, listeners, settings } => {
                let mut own_files = settings.own_files(&self.name);
                own_files.extend(
                    listeners.security.files().chain(listeners.cursor_key_file.clone()).chain(config.config),
                );
                let serving = serve::run(
                    self.granted(&settings.access, &settings.tables, own_files)?,
                    &listeners,
                    &settings,
                );
                threads.block_on_sized(listeners.threads, settings.limits().memory_budget, serving)
            }
            Command::Worker(worker) => worker.run(self),
            Command::Status(remote) => threads.block_on(status::run(&remote)),
            Command::Jobs(jobs) => threads.block_on(jobs.run(&self.name)),
            Command::Functions(functions) => threads.block_on(functions.run(self)),
            Command::Completions { shell } => completions::run(
                shell,
                parser,
                &self.granted(&AccessSettings::default(), &no_tables, Vec::new())?.functions,
            ),
        }
    }
}

fn exit_code(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if error.is::<Cancelled>() {
        return ExitCode::from(130);
    }
    // The runtime's own errors already quote their source.
    let last = error.chain().position(|cause| cause.is::<anabranch_core::Error>());
    let causes = error.chain().take(last.map_or(usize::MAX, |last| last + 1));
    let text = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
    let _ = write!(io::stderr(), "error: {}", printable_lines(&text));
    ExitCode::FAILURE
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
