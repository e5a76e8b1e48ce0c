//! `worker`: what a VGI client starts.
//!
//! With `--unix` it serves a socket until it is idle. On stdio, DuckDB starts a process for each connection,
//! while one execution spans several. So each of those is only a relay to one shared worker on a socket.

mod greet;
mod relay;
mod shared;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anabranch_core::Runtime;
use anabranch_net::serve_each;
use anabranch_vgi::VgiService;
use clap::{Arg, Args};
use futures::{FutureExt, StreamExt};
use tokio_util::sync::CancellationToken;

use self::shared::SharedWorker;
use super::config::{ConfigFile, warn_of_mistyped_variables};
use super::lifecycle::Lifecycle;
use super::settings::Settings;
use super::socket_file::{SocketFile, serve_vgi};
use super::telemetry::Telemetry;
use super::values::seconds;
use super::{Cli, print};

#[derive(Args)]
pub(super) struct Worker {
    /// Serves this Unix socket, as DuckDB's launcher asks. Without it, stdin and stdout are relayed to a
    /// shared process
    #[arg(long, value_name = "PATH")]
    unix: Option<PathBuf>,

    /// Marks the shared process that a relay starts
    #[arg(long, hide = true)]
    for_relays: bool,

    #[command(flatten)]
    lifetime: Lifetime,
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Args)]
pub(super) struct Lifetime {
    /// How long to stay once no client is connected. 0 is for ever
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    idle_timeout: Duration,
}

/// Nobody can come back to a socket's execution, and the log may land in the user's terminal.
pub(super) fn with_defaults(flag: Arg) -> Arg {
    match flag.get_id().as_str() {
        "store" => flag.default_value("memory").help("Where executions and jobs are kept: a SQLite file, or `memory`, which leaves jobs to the default file"),
        "log" => flag.default_value("warn,anabranch_python::print=info"),
        _ => flag,
    }
}

impl Worker {
    pub(super) fn run(self, cli: Cli) -> anyhow::Result<()> {
        match &self.unix {
            Some(path) => {
                let mut own_files = self.settings.own_files(&cli.name);
                own_files.extend(self.config.config.clone());
                let threads = cli.threads.clone();
                let serving =
                    self.serve(path, cli.granted(&self.settings.access, &self.settings.tables, own_files)?);
                threads.block_on_sized(None, self.settings.limits().memory_budget, serving)
            }
            None => {
                let files =
                    Vec::from_iter(self.config.config.iter().cloned().chain(self.settings.python.files()));
                relay::run(&SharedWorker::locate(&files, &cli.own_values)?)
            }
        }
    }

    async fn serve(&self, path: &Path, cli: Cli) -> anyhow::Result<()> {
        let _telemetry = Telemetry::start(&cli.name, &self.settings.telemetry)?;
        warn_of_mistyped_variables(&cli.own_values);
        let builder = Runtime::builder().catalogs(cli.catalogs);
        let life = Lifecycle::start(&cli.name, cli.functions, builder, &self.settings).await?;
        let vgi = VgiService::builder(life.runtime.clone())
            .catalog(cli.catalog)
            .max_message_bytes(self.settings.max_message_bytes)
            .build()?;
        let sockets = SocketFile::bind(path).await?.connections();
        let idle_timeout = Some(self.lifetime.idle_timeout).filter(|timeout| !timeout.is_zero());
        print(&format!("UNIX:{}\n", path.display()))?;
        let serving = if self.for_relays {
            let relays = sockets.filter_map(greet::greet);
            let idle_timeout = idle_timeout.map(|timeout| timeout.max(shared::LEAST_IDLE_TIMEOUT));
            // A relay's process ends whenever DuckDB closes its connection, which says nothing of DuckDB's own.
            let serve = |relay, draining: CancellationToken| {
                let vgi = vgi.clone();
                async move { vgi.serve_connection(relay, draining.cancelled()).await }
            };
            serve_each(relays, serve, idle_timeout, life.draining()).left_future()
        } else {
            serve_vgi(&vgi, sockets, idle_timeout, life.draining()).right_future()
        };
        life.run(serving.map(Ok)).await
    }
}
