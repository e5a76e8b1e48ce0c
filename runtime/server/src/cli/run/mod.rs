//! `run`: runs a function over a file, in this process or on a server.

mod arguments;
mod columns;
mod input;
mod output;
mod progress;
mod rotation;
mod secrets;
mod signature;
mod target;

use std::io::{self, IsTerminal, Write};
use std::panic;
use std::path::PathBuf;
use std::time::Duration;

use anabranch_core::front_end::merge;
use anabranch_core::{Call, Function, Kind};
use anabranch_files::input::InputOptions;
use anyhow::{Context, ensure};
use clap::{Arg, Args, value_parser};
use tokio::task::spawn_blocking;

use self::arguments::Assignment;
use self::columns::{Beside, Picked};
use self::output::{Destination, Output, OutputOptions, ReaderLeft};
use self::progress::Progress;
use self::signature::Signature;
use self::target::Target;
use super::access::AccessSettings;
use super::config::{self, ConfigFile};
use super::python::PythonSettings;
use super::remote::{Remote, from_server};
use super::signals::StopSignals;
use super::telemetry::show_prints;
use super::terminal::printable;
use super::values::{period, size};

#[derive(Args)]
pub(super) struct Run {
    /// The function. The command `functions` lists them
    function: String,

    /// The input, as one table: files, folders, globs or s3:// URLs of CSV, TSV, NDJSON, JSON, Parquet or Arrow. A
    /// table function takes none [default: stdin]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// A constant argument. Write a list as a JSON array
    #[arg(long = "arg", short, value_name = "NAME=VALUE")]
    arguments: Vec<Assignment>,

    /// A setting that the function reads
    #[arg(long = "setting", value_name = "NAME=VALUE")]
    settings: Vec<Assignment>,

    /// Secrets to lend to the function, as JSON
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,

    /// A column to pass. Repeat it for several [default: those named like the function's parameters, or all]
    #[arg(long = "input", short, value_name = "COLUMN")]
    inputs: Vec<String>,

    /// Puts the input's columns beside each row of a scalar or a row transform
    #[arg(long, short)]
    keep: bool,

    /// The columns that an aggregate groups by
    #[arg(long, value_name = "COLUMN,...", value_delimiter = ',')]
    group_by: Vec<String>,

    /// The output columns to write, in this order. With --keep, the input's too [default: all]
    #[arg(long, value_name = "COLUMN,...", value_delimiter = ',')]
    columns: Vec<String>,

    /// How many substreams share the work
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u16).range(1..=1024))]
    substreams: u16,

    /// How long one call of the function's handler may take [default: no limit here, and the server's there]
    #[arg(long, value_name = "SECONDS", value_parser = period)]
    deadline: Option<Duration>,

    /// How much memory a function in this process may take, past which sorts and groups spill
    #[arg(long, value_name = "SIZE", default_value = "4GiB", value_parser = size::<usize>)]
    pub memory_budget: usize,

    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten, next_help_heading = "Writing the output")]
    output_options: OutputOptions,
    #[command(flatten, next_help_heading = "Reading the input")]
    input_options: InputOptions,
    #[command(flatten, next_help_heading = "Running on a server")]
    remote: Remote,
    #[command(flatten)]
    python: PythonSettings,
    #[command(flatten)]
    pub access: AccessSettings,
}

/// Fits the flags that other commands have too.
pub(super) fn with_defaults(flag: Arg) -> Arg {
    match flag.get_id().as_str() {
        "config" => config::with_variable(flag),
        "server" => {
            flag.help("The Flight URL of a server that runs the function [default: this process runs it]")
        }
        _ => flag,
    }
}

/// A signal ended the run.
#[derive(Debug, thiserror::Error)]
#[error("cancelled")]
pub(super) struct Cancelled;

impl Run {
    /// What a function must not read or replace.
    pub(super) fn own_files(&self) -> Vec<PathBuf> {
        [&self.secret_file, &self.config.config]
            .into_iter()
            .flatten()
            .cloned()
            .chain(self.python.files())
            .collect()
    }

    pub(super) async fn run(&self, mut functions: Vec<Function>) -> anyhow::Result<()> {
        // A handler's panic can quote the data, which the default hook would write as it is.
        panic::set_hook(Box::new(|panic| drop(writeln!(io::stderr(), "{}", printable(&panic.to_string())))));
        let is_remote = self.remote.is_named();
        ensure!(
            !is_remote || self.python.python.is_empty(),
            "--python runs functions here; give it to the server instead"
        );
        if !self.python.python.is_empty() {
            show_prints();
        }
        let python = self.python.start(&mut functions, self.memory_budget).await?;
        let mut signals = StopSignals::catch().context("cannot catch signals")?;
        let mut target = tokio::select! {
            target = Target::start(&self.remote, functions, self.memory_budget) => target?,
            () = signals.next() => return Err(Cancelled.into()),
        };
        // Whatever blocks is on another thread, so a signal is always heard. It drops the unfinished file.
        let outcome = tokio::select! {
            biased;
            () = signals.next() => Err(Cancelled.into()),
            outcome = self.work(&mut target) => outcome,
        };
        target.close().await;
        python.stop().await;
        outcome.or_else(|error| if error.is::<ReaderLeft>() { Ok(()) } else { Err(error) })
    }

    async fn work(&self, target: &mut Target) -> anyhow::Result<()> {
        let signature = Signature::find(&self.function, &target.functions)?;
        self.check_against(signature.kind)?;
        let call = self.call(&signature)?;
        let destination = Destination::open(&self.output_options).await?;
        let progress = Progress::new();
        let writing = async {
            let output = match signature.kind {
                Kind::Table => self.scan(target, call, destination, &progress).await?,
                _ => self.feed(target, &signature, call, destination, &progress).await?,
            };
            progress.clear();
            output.finish().await
        };
        progress.shown_during(writing).await
    }

    fn check_against(&self, kind: Kind) -> anyhow::Result<()> {
        let name = &self.function;
        ensure!(
            !self.keep || matches!(kind, Kind::Scalar | Kind::RowTransform),
            "--keep needs a scalar or a row transform, whose rows each come from one input row; the kind of \
             `{name}` is {kind}"
        );
        ensure!(
            self.group_by.is_empty() || kind == Kind::Aggregate,
            "--group-by needs an aggregate; the kind of `{name}` is {kind}"
        );
        if kind == Kind::Table {
            let has_input = !self.paths.is_empty() || !self.inputs.is_empty();
            ensure!(!has_input, "`{name}` takes no input; pass its arguments as --arg NAME=VALUE");
        } else {
            let has_input = !self.paths.is_empty() || !io::stdin().is_terminal();
            ensure!(has_input, "`{name}` needs input; name a file after it, or pipe one in");
        }
        Ok(())
    }

    fn call(&self, signature: &Signature) -> anyhow::Result<Call> {
        let mut call = Call::new(&self.function)
            .group_by(&self.group_by)
            .parent_row(self.keep && signature.kind == Kind::RowTransform);
        call = self.deadline.into_iter().fold(call, Call::deadline);
        for argument in &self.arguments {
            call = call.arg(&argument.name, argument.value(signature)?);
        }
        for setting in &self.settings {
            call = call.setting(&setting.name, setting.value(signature)?);
        }
        if let Some(path) = &self.secret_file {
            let secrets = secrets::read(path).with_context(|| format!("cannot use {}", path.display()))?;
            call = secrets.into_iter().fold(call, Call::secret);
        }
        // With --keep, the names may be the input's too, so the columns are picked here.
        Ok(if self.columns.is_empty() || self.keep { call } else { call.columns(&self.columns) })
    }

    async fn scan(
        &self,
        target: &mut Target,
        call: Call,
        destination: Destination,
        progress: &Progress,
    ) -> anyhow::Result<Output> {
        let (_, substreams) = target.open(call, None, self.substreams.into()).await.map_err(from_server)?;
        let output = Output::start(destination, &substreams[0].schema, progress)?;
        let pages = merge(substreams.into_iter().map(|substream| substream.replies).collect());
        rotation::drain(pages, &output, progress).await?;
        Ok(output)
    }

    async fn feed(
        &self,
        target: &mut Target,
        signature: &Signature,
        call: Call,
        destination: Destination,
        progress: &Progress,
    ) -> anyhow::Result<Output> {
        let (paths, options) = (self.paths.clone(), self.input_options.clone());
        let counter = progress.bytes_read();
        let source = spawn_blocking(move || input::open(&paths, &options, &counter)).await??;
        progress.expect_bytes(source.total_bytes);

        let picked = Picked::new(&source.schema, signature, &self.inputs, &self.group_by)?;
        let count = self.substreams.into();
        let (mailboxes, substreams) =
            target.open(call, Some(picked.schema.clone()), count).await.map_err(from_server)?;
        let answered = substreams[0].schema.clone();
        let beside = self.keep.then(|| Beside::new(&source.schema, &answered, signature.kind, &self.columns));
        let beside = beside.transpose()?;
        let schema = beside.as_ref().map_or(&answered, |beside| &beside.schema);
        let output = Output::start(destination, schema, progress)?;

        let dealt = rotation::deal(source, progress.bytes_read(), picked, self.keep, mailboxes);
        rotation::collect(dealt, substreams, beside.as_ref(), &output, progress).await?;
        if let Some(pages) = target.finalize(count).await.map_err(from_server)? {
            rotation::drain(pages.replies, &output, progress).await?;
        }
        Ok(output)
    }
}
