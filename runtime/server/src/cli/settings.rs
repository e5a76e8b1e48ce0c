//! The settings that `serve` and `worker` share. A field here is a flag, an `ANABRANCH_*` variable and a TOML key.

use std::path::PathBuf;
use std::time::Duration;

use anabranch_core::Limits;
use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};

use super::access::{AccessSettings, TableSettings};
use super::python::PythonSettings;
use super::store::StoreLocation;
use super::telemetry::TelemetrySettings;
use super::values::{count, period, seconds, size};

#[derive(Args)]
#[command(next_help_heading = "Store and limits")]
pub(super) struct Settings {
    /// Where executions and jobs are kept: a SQLite file, a postgres:// URL that replicas share, or `memory` to lose
    /// executions at exit [default: a file in $XDG_STATE_HOME/anabranch]
    #[arg(long, value_name = "PATH|URL|memory", value_parser = PathBufValueParser::new().map(StoreLocation::from))]
    pub store: Option<StoreLocation>,

    /// How long open calls may go on after SIGTERM or Ctrl-C
    #[arg(long, value_name = "SECONDS", default_value = "25", value_parser = seconds)]
    pub drain_timeout: Duration,

    /// The largest message that is accepted
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = size::<usize>)]
    pub max_message_bytes: usize,

    /// The largest encoded state of one substream
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = size::<usize>)]
    max_state_bytes: usize,

    /// The largest spool of one substream
    #[arg(long, value_name = "SIZE", default_value = "64GiB", value_parser = size::<u64>)]
    max_spool_bytes: u64,

    /// The largest reply whose pages are joined, for a client that cannot page
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = size::<usize>)]
    max_joined_reply_bytes: usize,

    /// How long one handler call may take
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = period)]
    call_deadline: Duration,

    /// How often in a row a failed call is repeated from a snapshot
    #[arg(long, value_name = "COUNT", default_value = "3")]
    max_restarts: u32,

    /// The wait before the first restart. It doubles each time
    #[arg(long, value_name = "SECONDS", default_value = "0.02", value_parser = seconds)]
    restart_backoff: Duration,

    /// How long an execution with no running attempt is kept
    #[arg(long, value_name = "SECONDS", default_value = "3600", value_parser = period)]
    execution_lease: Duration,

    /// How much memory messages, batches, states and replies may take together
    #[arg(long, value_name = "SIZE", default_value = "4GiB", value_parser = size::<usize>)]
    memory_budget: usize,

    /// How much of it one principal may have [default: all]
    #[arg(long, value_name = "SIZE", value_parser = size::<usize>)]
    memory_budget_per_principal: Option<usize>,

    /// How much all spools, recorded results, jobs and spilled runs may hold together [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = size::<u64>)]
    disk_budget: Option<u64>,

    /// How many substreams may be open
    #[arg(long, value_name = "COUNT", default_value = "65536", value_parser = count)]
    max_substreams: usize,

    /// How many of them one principal may have [default: all]
    #[arg(long, value_name = "COUNT", value_parser = count)]
    max_substreams_per_principal: Option<usize>,

    /// How many executions the store may hold, and again how many single calls may be open
    #[arg(long, value_name = "COUNT", default_value = "100000", value_parser = count)]
    max_executions: usize,

    /// How many of them one principal may have [default: all]
    #[arg(long, value_name = "COUNT", value_parser = count)]
    max_executions_per_principal: Option<usize>,

    /// How long a substream waits for a reader that has stopped reading
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = period)]
    stall_timeout: Duration,

    /// How long a substream waits for its next message
    #[arg(long, value_name = "SECONDS", default_value = "3600", value_parser = period)]
    input_timeout: Duration,

    #[command(flatten)]
    jobs: JobLimits,

    /// Makes each handler call, undoes it and makes it again, for `anabranch.testing.check`
    #[arg(long, hide = true)]
    pub rehearse_restarts: bool,

    /// Stops once stdin closes, so that it never outlives the process that called `anabranch.start`
    #[arg(long, hide = true)]
    pub stop_with_stdin: bool,

    #[command(flatten)]
    pub python: PythonSettings,
    #[command(flatten)]
    pub access: AccessSettings,
    #[command(flatten)]
    pub tables: TableSettings,
    #[command(flatten)]
    pub telemetry: TelemetrySettings,
}

/// `run` has these too.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub(super) struct JobLimits {
    /// The size from which a job makes no more calls
    #[arg(long, value_name = "SIZE", default_value = "64GiB", value_parser = size::<u64>, env = "ANABRANCH_MAX_JOB_BYTES", hide_env = true)]
    max_job_bytes: u64,

    /// How long a job is kept after its last use
    #[arg(long, value_name = "SECONDS", default_value = "604800", value_parser = period, env = "ANABRANCH_JOB_RETENTION", hide_env = true)]
    job_retention: Duration,
}

impl JobLimits {
    /// The default limits, but for these.
    pub(super) fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        (limits.max_job_bytes, limits.job_retention) = (self.max_job_bytes, self.job_retention);
        limits
    }
}

impl Settings {
    pub(super) fn store(&self, program: &str) -> anyhow::Result<StoreLocation> {
        self.store.clone().map_or_else(|| StoreLocation::default_for(program), Ok)
    }

    /// What a function must not read or replace.
    pub(super) fn own_files(&self, program: &str) -> Vec<PathBuf> {
        StoreLocation::own_files(self.store.as_ref(), program)
            .into_iter()
            .chain(self.python.files())
            .collect()
    }

    pub(super) fn limits(&self) -> Limits {
        let mut limits = self.jobs.limits();
        limits.max_state_bytes = self.max_state_bytes;
        limits.max_spool_bytes = self.max_spool_bytes;
        limits.max_joined_reply_bytes = self.max_joined_reply_bytes;
        limits.call_deadline = self.call_deadline;
        limits.max_restarts = self.max_restarts;
        limits.restart_backoff = self.restart_backoff;
        limits.execution_lease = self.execution_lease;
        limits.memory_budget = self.memory_budget;
        limits.memory_budget_per_principal = self.memory_budget_per_principal;
        limits.disk_budget = self.disk_budget;
        limits.max_substreams = self.max_substreams;
        limits.max_substreams_per_principal = self.max_substreams_per_principal;
        limits.max_executions = self.max_executions;
        limits.max_executions_per_principal = self.max_executions_per_principal;
        limits.stall_timeout = self.stall_timeout;
        limits.input_timeout = self.input_timeout;
        limits
    }
}

#[cfg(test)]
mod tests {
    use anabranch_flight::FlightService;
    use anabranch_vgi::VgiService;
    use clap::{Command, FromArgMatches};

    use super::*;

    #[test]
    fn the_defaults_are_those_of_the_library() {
        let matches = Settings::augment_args(Command::new("serve")).get_matches_from(["serve"]);
        let settings = Settings::from_arg_matches(&matches).unwrap();
        assert_eq!(format!("{:?}", settings.limits()), format!("{:?}", Limits::default()));
        assert_eq!(settings.max_message_bytes, FlightService::DEFAULT_MAX_MESSAGE_BYTES);
        assert_eq!(settings.max_message_bytes, VgiService::DEFAULT_MAX_MESSAGE_BYTES);
    }
}
