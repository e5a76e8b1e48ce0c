//! `run`: runs a function over a file, in this process or on a server.

mod arguments;
mod columns;
mod fields;
mod input;
mod job;
mod output;
mod progress;
mod rejects;
mod rotation;
mod secrets;
mod signature;
mod sink;
mod summary;
mod target;
mod template;

use std::io::{self, IsTerminal, Write};
use std::panic;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::front_end::{merge, with_progress};
use anabranch_core::{Call, Function, Kind, Runtime};
use anabranch_files::input::InputOptions;
use anyhow::{Context, ensure};
use clap::{Arg, Args, value_parser};
use futures::{StreamExt, TryStreamExt};
use tokio::task::spawn_blocking;

use self::columns::Picked;
use self::fields::{Pick, Picks};
use self::job::JobOptions;
use self::output::{Destination, OutputOptions, ReaderLeft};
use self::progress::Progress;
use self::rejects::Rejects;
use self::signature::Signature;
use self::sink::Sink;
use self::target::Target;
use super::access::AccessSettings;
use super::config::{self, ConfigFile};
use super::python::PythonSettings;
use super::remote::{Remote, from_server};
use super::signals::StopSignals;
use super::store::StoreLocation;
use super::telemetry::show_prints;
use super::terminal::printable;
use super::values::{Assignment, period, size};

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

    /// Passes a URL that is made of each row, with values in the places of {COLUMN}. Any --input follows it
    #[arg(long, value_name = "TEMPLATE")]
    url: Option<String>,

    /// A header with each row's values in it, such as 'Idempotency-Key: {id}'. Repeat it for several
    #[arg(long = "header", value_name = "TEMPLATE", requires = "url")]
    headers: Vec<String>,

    /// Adds a column that is picked from each row's JSON, such as city=/address/city. Repeat it for several
    #[arg(long = "field", value_name = "NAME[:TYPE]=POINTER")]
    fields: Vec<Pick>,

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
    #[command(flatten, next_help_heading = "Jobs, and rows that fail")]
    job: JobOptions,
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
        "config" | "store" => config::with_variable(flag),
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
    pub(super) fn own_files(&self, program: &str) -> Vec<PathBuf> {
        [&self.secret_file, &self.config.config]
            .into_iter()
            .flatten()
            .cloned()
            .chain(self.python.files())
            .chain(StoreLocation::own_files(self.job.store.as_ref(), program))
            .collect()
    }

    pub(super) async fn run(&self, program: &str, mut functions: Vec<Function>) -> anyhow::Result<()> {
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
        let (builder, mut limits) = (Runtime::builder().functions(functions), self.job.limits.limits());
        let builder = builder.job_store(StoreLocation::job_opener(self.job.store.as_ref(), program));
        limits.memory_budget = self.memory_budget;
        let mut target = tokio::select! {
            target = Target::start(&self.remote, builder, limits) => target?,
            () = signals.next() => return Err(Cancelled.into()),
        };
        let progress = Progress::new();
        // Whatever blocks is on another thread, so a signal is always heard. It drops the unfinished file.
        let outcome = tokio::select! {
            biased;
            () = signals.next() => Err(Cancelled.into()),
            outcome = self.work(&mut target, &progress) => outcome,
        };
        progress.sum_up();
        if let Some(job) = self.job.job.as_ref().filter(|_| outcome.is_err() && progress.total().answered > 0)
        {
            progress.note(&format!(
                "the job `{job}` has the answers so far, and the same command goes on from them"
            ));
        }
        target.close().await;
        python.stop().await;
        outcome.or_else(|error| if error.is::<ReaderLeft>() { Ok(()) } else { Err(error) })
    }

    async fn work(&self, target: &mut Target, progress: &Progress) -> anyhow::Result<()> {
        let signature = Signature::find(&self.function, &target.functions)?;
        self.check_against(signature.kind)?;
        let call = self.call(&signature)?;
        let destination = Destination::open(&self.output_options).await?;
        let rejects = match &self.job.rejects {
            Some(path) => Some(Rejects::open(path, &self.output_options, &self.paths).await?),
            None => None,
        };
        let writing = async {
            let sink = match signature.kind {
                Kind::Table => self.scan(target, call, destination, progress).await?,
                _ => self.feed(target, &signature, call, destination, rejects.clone(), progress).await?,
            };
            let output = sink.into_output().await?;
            progress.clear();
            // First, so that no output stands without the lines that it lacks.
            if let Some(rejects) = rejects {
                Arc::into_inner(rejects).context("the input is still being read")?.finish(progress).await?;
            }
            output.finish().await
        };
        progress.shown_during(writing).await
    }

    fn picks(&self) -> Picks<'_> {
        Picks(&self.fields, &self.input_options)
    }

    fn check_against(&self, kind: Kind) -> anyhow::Result<()> {
        let name = &self.function;
        ensure!(
            !self.keep || kind.has_independent_rows(),
            "--keep needs a scalar or a row transform, whose rows each come from one input row; the kind of \
             `{name}` is {kind}"
        );
        ensure!(
            self.group_by.is_empty() || kind == Kind::Aggregate,
            "--group-by needs an aggregate; the kind of `{name}` is {kind}"
        );
        if kind == Kind::Table {
            let has_input = !self.paths.is_empty()
                || !self.inputs.is_empty()
                || self.url.is_some()
                || self.job.rejects.is_some();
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
        call = self.job.apply(self.deadline.into_iter().fold(call, Call::deadline));
        if signature.kind.has_independent_rows() {
            call = with_progress(call);
        }
        for argument in &self.arguments {
            call = call.arg(&argument.name, argument.value(signature)?);
        }
        // So that a page of HTML is a failed row, which a job tries again.
        let may_check = self.function == "http_fetch" && signature.parameters("json").next().is_some();
        if may_check && !self.fields.is_empty() && self.arguments.iter().all(|given| given.name != "json") {
            call = call.arg("json", true);
        }
        for setting in &self.settings {
            call = call.setting(&setting.name, setting.value(signature)?);
        }
        if let Some(path) = &self.secret_file {
            let secrets = secrets::read(path).with_context(|| format!("cannot use {}", path.display()))?;
            call = secrets.into_iter().fold(call, Call::secret);
        }
        // With --keep or --field, the names are not all the function's, so the columns are picked here.
        Ok(if self.columns.is_empty() || self.keep || !self.fields.is_empty() {
            call
        } else {
            call.columns(&self.columns)
        })
    }

    async fn scan(
        &self,
        target: &mut Target,
        call: Call,
        destination: Destination,
        progress: &Progress,
    ) -> anyhow::Result<Sink> {
        let (_, substreams) = target.open(call, None, self.substreams.into()).await.map_err(from_server)?;
        let mut sink =
            Sink::start(destination, &substreams[0].schema, None, self.picks(), &self.columns, progress)?;
        let heard = substreams.into_iter().enumerate().map(|(id, substream)| {
            let progress = progress.clone();
            substream.replies.inspect_ok(move |reply| progress.hear(id, reply)).boxed()
        });
        let mut pages = merge(heard.collect());
        while let Some(page) = pages.try_next().await.map_err(from_server)? {
            sink.write(page.batch, None).await?;
        }
        Ok(sink)
    }

    async fn feed(
        &self,
        target: &mut Target,
        signature: &Signature,
        call: Call,
        destination: Destination,
        rejects: Option<Arc<Rejects>>,
        progress: &Progress,
    ) -> anyhow::Result<Sink> {
        let templates = self.url.iter().chain(&self.headers);
        let spelled =
            templates.filter_map(|text| template::split(text).ok()).flat_map(|(_, names)| names).collect();
        let options = self.input_options.clone().setting_aside(rejects.is_some()).keeping_spelling(spelled);
        let paths = self.paths.clone();
        let counter = progress.bytes_read();
        let source = spawn_blocking(move || input::open(&paths, &options, &counter)).await??;
        progress.expect_bytes(source.total_bytes);

        let picked = match &self.url {
            Some(url) => Picked::for_requests(&source.schema, url, &self.inputs, &self.headers)?,
            None => Picked::new(&source.schema, signature, &self.inputs, &self.group_by)?,
        };
        let count = self.substreams.into();
        let (mailboxes, substreams) =
            target.open(call, Some(picked.schema.clone()), count).await.map_err(from_server)?;
        let kept = self.keep.then_some((&source.schema, signature.kind));
        let mut sink =
            Sink::start(destination, &substreams[0].schema, kept, self.picks(), &self.columns, progress)?;

        let dealt = rotation::deal(source, progress.bytes_read(), picked, self.keep, rejects, mailboxes);
        rotation::collect(dealt, substreams, &mut sink, progress).await?;
        if let Some(pages) = target.finalize(count).await.map_err(from_server)? {
            rotation::drain(count, pages.replies, &mut sink, progress).await?;
        }
        Ok(sink)
    }
}
