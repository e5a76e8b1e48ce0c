//! The settings that open files and hosts to functions.

#[cfg(feature = "functions")]
use std::{num::NonZero, path::PathBuf};

#[cfg(feature = "functions")]
use anabranch_functions::Access;
#[cfg(feature = "functions")]
use anyhow::Context;
use clap::Args;

#[cfg(feature = "functions")]
#[derive(Args, Default)]
#[command(next_help_heading = "What this process's functions may reach")]
pub(super) struct AccessSettings {
    /// The only directory, or s3:// prefix, where functions may read and write files [default: none]
    #[arg(long, value_name = "DIR", env = "ANABRANCH_DATA_DIR", hide_env = true)]
    data_dir: Option<PathBuf>,

    /// A host that functions may call. Repeat it, or use commas, for several [default: none]
    #[arg(
        long,
        value_name = "HOST:PORT",
        value_delimiter = ',',
        env = "ANABRANCH_ALLOW_HOST",
        hide_env = true
    )]
    allow_host: Vec<String>,

    /// The most requests a second to each host, for all callers together [default: no limit]
    #[arg(long, value_name = "RATE", env = "ANABRANCH_HTTP_RATE_LIMIT", hide_env = true)]
    http_rate_limit: Option<f64>,

    /// How many requests each HTTP function has in flight at most [default: 32]
    #[arg(long, value_name = "COUNT", env = "ANABRANCH_HTTP_WORKERS", hide_env = true)]
    http_workers: Option<NonZero<usize>>,

    /// The longest wait for a host's rate limit. Past it no more is sent, and the rows say why [default: 3600]
    #[arg(long, value_name = "SECONDS", value_parser = super::values::seconds, env = "ANABRANCH_HTTP_MAX_WAIT", hide_env = true)]
    http_max_wait: Option<std::time::Duration>,

    /// The http:// or https:// proxy that the HTTP functions go through [default: none]
    #[arg(long, value_name = "URL", env = "ANABRANCH_HTTP_PROXY", hide_env = true)]
    http_proxy: Option<String>,
}

#[cfg(not(feature = "functions"))]
#[derive(Args, Default)]
pub(super) struct AccessSettings {}

#[cfg(feature = "functions")]
impl AccessSettings {
    /// `own_files` stay out of reach, and so does the program itself.
    pub(super) fn open(&self, own_files: Vec<PathBuf>) -> anyhow::Result<Access> {
        let mut own_files = own_files.into_iter().chain(std::env::current_exe());
        let mut access = own_files.try_fold(Access::default(), Access::without_file)?;
        if let Some(path) = &self.data_dir {
            access = access.with_data_dir(path).context("cannot use --data-dir")?;
        }
        for host in self.allow_host.iter().map(|host| host.trim()).filter(|host| !host.is_empty()) {
            access = access.with_host(host).context("cannot use --allow-host")?;
        }
        if let Some(rate) = self.http_rate_limit {
            access = access.with_http_rate_limit(rate).context("cannot use --http-rate-limit")?;
        }
        if let Some(workers) = self.http_workers {
            access = access.with_http_workers(workers);
        }
        if let Some(url) = &self.http_proxy {
            access = access.with_http_proxy(url).context("cannot use --http-proxy")?;
        }
        Ok(self.http_max_wait.into_iter().fold(access, Access::with_http_max_wait))
    }
}

#[derive(Args, Default, PartialEq)]
pub(super) struct TableSettings {
    /// Offers each Parquet file or dataset in --data-dir as a table
    #[cfg(feature = "functions")]
    #[arg(long)]
    pub tables: bool,
}
