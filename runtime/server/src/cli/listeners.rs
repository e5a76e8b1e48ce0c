//! The settings that only `serve` has: where it listens, and whom it lets in.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::security::SecuritySettings;
use super::values::period;

#[derive(Args)]
#[command(next_help_heading = "Listeners")]
pub(super) struct Listeners {
    /// Where to listen for Arrow Flight. Port 0 picks a free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8815")]
    pub flight: String,

    /// Listens for VGI on a Unix socket, which only this user can open
    #[arg(long, value_name = "PATH")]
    pub vgi_unix: Option<PathBuf>,

    /// Listens for VGI over TCP, which has no authentication
    #[arg(long, value_name = "ADDR")]
    pub vgi_tcp: Option<String>,

    /// Listens for VGI over HTTP
    #[arg(long, value_name = "ADDR")]
    pub vgi_http: Option<String>,

    /// Serves /healthz, /readyz and /metrics over plain HTTP, to whoever asks
    #[arg(long, value_name = "ADDR")]
    pub admin: Option<String>,

    /// How long a peer may be silent before it is probed, and how long it then has to answer
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = period)]
    pub keepalive: Duration,

    /// How many threads serve the network and run quick handlers. Slow handlers get threads of their own
    /// [default: one more than the cores]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,

    /// Lets Airport pass a join as the table of any function, and so a UNION ALL too, which can give wrong rows
    #[arg(long)]
    pub airport_joins: bool,

    /// Counts every buffering and aggregate call over HTTP, so that equal batches are accepted, and a request
    /// that is repeated counts twice
    #[arg(long)]
    pub vgi_http_unsequenced: bool,

    /// How long a VGI stream over HTTP may pause between two requests. --execution-lease caps it for a stream
    /// that uses the store
    #[arg(long, value_name = "SECONDS", default_value = "3600", value_parser = period)]
    pub cursor_lifetime: Duration,

    /// A secret of at least 32 bytes that encrypts the cursors of VGI over HTTP [default: a random one, kept
    /// beside a SQLite store]
    #[arg(long, value_name = "FILE")]
    pub cursor_key_file: Option<PathBuf>,

    #[command(flatten)]
    pub security: SecuritySettings,
}
