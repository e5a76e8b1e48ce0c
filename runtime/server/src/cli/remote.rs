//! The options of a command that calls a server.

use std::env;
use std::path::PathBuf;

use anabranch_flight::Client;
use anyhow::{anyhow, ensure};
use clap::Args;

use super::security::read;
use super::terminal::printable;

const DEFAULT_SERVER: &str = "grpc://127.0.0.1:8815";

/// `--token-file`, `--tls-cert` and `--tls-key` have no variables and no TOML keys, because those are the
/// server's.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub(super) struct Remote {
    /// The server's Flight URL, `grpc://HOST:PORT` or `grpc+tls://HOST:PORT` [default: grpc://127.0.0.1:8815]
    #[arg(long, value_name = "URL", env = "ANABRANCH_SERVER", hide_env_values = true)]
    server: Option<String>,

    /// A file that holds just a bearer token [default: the token in ANABRANCH_TOKEN]
    #[arg(id = "client_token", long = "token-file", value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// The authorities to trust, in PEM [default: the system's]
    #[arg(long, value_name = "FILE", env = "ANABRANCH_TLS_CA", hide_env_values = true)]
    tls_ca: Option<PathBuf>,

    /// A certificate chain in PEM, for a server that asks for one
    #[arg(id = "client_cert", long = "tls-cert", value_name = "FILE", requires = "client_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(id = "client_key", long = "tls-key", value_name = "FILE", requires = "client_cert")]
    tls_key: Option<PathBuf>,
}

impl Remote {
    pub(super) fn is_named(&self) -> bool {
        self.server.is_some()
    }

    pub(super) async fn connect(&self) -> anyhow::Result<Client> {
        let mut client = Client::builder();
        let token = match &self.token_file {
            Some(path) => Some(read("--token-file", path)?),
            None => env::var_os("ANABRANCH_TOKEN")
                .filter(|token| !token.is_empty())
                .map(|token| token.into_encoded_bytes()),
        };
        if let Some(token) = token {
            let token = String::from_utf8_lossy(token.trim_ascii());
            ensure!(
                !token.contains(' '),
                "bad_token: give just the token, without the principal that the server's file has"
            );
            client = client.token(token);
        }
        if let Some(path) = &self.tls_ca {
            client = client.tls_ca(read("--tls-ca", path)?);
        }
        if let Some((chain, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            client = client.tls_identity(read("--tls-cert", chain)?, read("--tls-key", key)?);
        }
        client.connect(self.server.as_deref().unwrap_or(DEFAULT_SERVER)).await.map_err(from_server)
    }
}

/// An error whose text a server chose. Only an indented line, as of a traceback, stays one: it cannot pass for ours.
pub(super) fn from_server(error: anabranch_core::Error) -> anyhow::Error {
    anyhow!(Vec::from_iter(error.to_string().split("\n  ").map(printable)).join("\n  "))
}
