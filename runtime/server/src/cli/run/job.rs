//! The flags for a long run: its job, and what becomes of rows that fail.

use std::path::PathBuf;

use anabranch_core::{Call, MaxErrors, OnError};
use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};

use crate::cli::settings::JobLimits;
use crate::cli::store::StoreLocation;

#[derive(Args)]
#[command(about = None, long_about = None)]
pub(super) struct JobOptions {
    /// Records each row's answer under this name, so that the same command goes on where it stopped
    #[arg(long, value_name = "NAME")]
    pub job: Option<String>,

    /// What a row that fails does: `fail` the run, give its message in a last `column`, or give `null`. Those of
    /// http_fetch always have their column; see --max-errors
    #[arg(long, value_name = "fail|column|null", default_value = "fail", value_parser = parsed::<OnError>)]
    on_error: OnError,

    /// How many rows may fail alone, under --on-error or in http_fetch, before the run does, such as 100 or 5% [default: any number]
    #[arg(long, value_name = "N|N%", value_parser = parsed::<MaxErrors>)]
    max_errors: Option<MaxErrors>,

    /// Sets lines of CSV or JSON that cannot be read aside in this file, instead of failing
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,

    /// The SQLite file or postgres:// URL where this process keeps jobs [default: a file in $XDG_STATE_HOME/anabranch]
    #[arg(long, value_name = "PATH|URL", value_parser = PathBufValueParser::new().map(StoreLocation::from))]
    pub store: Option<StoreLocation>,

    #[command(flatten)]
    pub limits: JobLimits,
}

impl JobOptions {
    pub(super) fn apply(&self, call: Call) -> Call {
        let call = self.job.iter().fold(call.on_error(self.on_error), Call::job);
        self.max_errors.into_iter().fold(call, Call::max_errors)
    }
}

fn parsed<T: std::str::FromStr<Err = anabranch_core::Error>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.message().to_owned())
}
