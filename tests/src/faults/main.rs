//! The fault harness: seeded fan-outs and jobs over Flight, against server processes that suffer every fault we can
//! cause. `docs/testing.md` says what it checks.

mod database;
mod fan_out;
mod job;
mod ledger;
mod proxy;
mod replica;
mod rounds;
mod rows;
mod server;
mod sky;
mod tally;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use tokio::runtime::Builder;

use self::database::BackEnd;
use self::server::Sabotage;
use self::tally::Tally;

/// Checks that fan-outs stay exact under panics, cut connections, duplicates, store errors and `kill -9`.
#[derive(Parser)]
#[command(name = "faults", args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Args)]
struct Options {
    /// Fixes the workload and the schedule of kills. Timing still varies from run to run
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many fan-outs to run. Every fifth has a job beside it
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    executions: u32,
    /// How many times to kill a server that is serving
    #[arg(long, default_value_t = 20)]
    kills: u32,
    /// How many fan-outs run at once
    #[arg(long, default_value = "32")]
    concurrency: NonZeroUsize,
    /// How many server processes share the store. Each request goes to a random one
    #[arg(long, default_value = "1")]
    replicas: NonZeroUsize,
    /// The kind of store, which the harness sets up in a temporary directory
    #[arg(long, default_value = "sqlite")]
    store: BackEnd,
    /// How many times to restart PostgreSQL, if that is the store
    #[arg(long, default_value_t = 5)]
    restarts: u32,
    /// How many times to crash PostgreSQL and promote its synchronous standby
    #[arg(long, default_value_t = 0)]
    failovers: u32,
    /// Each server's memory budget, in MiB. With 8, groups and sorts spill, and some calls are refused
    #[arg(long, default_value_t = 4096)]
    memory_mib: usize,
    /// Runs functions in Python with this interpreter, whose workers also crash, loop for ever and are killed
    #[arg(long, value_name = "INTERPRETER")]
    python: Option<PathBuf>,
    /// Breaks the store's contract on purpose, so that the run must fail
    #[arg(long)]
    sabotage: Option<Sabotage>,
}

#[derive(Subcommand)]
enum Role {
    /// The server that the harness starts.
    #[command(hide = true)]
    Serve(server::Settings),
}

fn main() -> anyhow::Result<ExitCode> {
    let Cli { options, role } = Cli::parse();
    if let Some(Role::Serve(settings)) = role {
        let tokio = Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let outcome = tokio.block_on(server::run(settings));
        // A read of stdin may be under way, which cannot be cancelled.
        tokio.shutdown_background();
        return outcome.map(|()| ExitCode::SUCCESS);
    }
    let tally = Tally::default();
    let outcome = Builder::new_current_thread().enable_all().build()?.block_on(rounds::run(&options, &tally));
    print!("{tally}");
    outcome.map(|()| if tally.is_clean() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
