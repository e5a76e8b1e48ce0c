//! Whom `serve` lets in: tokens, TLS, and the rule that nothing is exposed by accident.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_net::tls::offering;
use anabranch_net::{Authenticate, Listener, ServerTls};
use anyhow::{Context, bail, ensure};
use clap::Args;
use tokio::net::TcpListener;
use tracing::warn;

use super::Permit;
use super::address::Address;
use super::tokens::Tokens;

#[derive(Args)]
#[command(next_help_heading = "Security")]
pub(super) struct SecuritySettings {
    /// Lines of `principal token`, and perhaps `functions=a,b_*`. Flight and VGI over HTTP then need one of these bearer tokens
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// A certificate chain in PEM. Flight and VGI over HTTP then speak only TLS
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// Authorities in PEM. Every client must then show a certificate that one of them signed
    #[arg(long, value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,

    /// Lets a listener with no authentication start on an address other than loopback
    #[arg(long)]
    allow_unauthenticated: bool,

    /// Takes the tokens for no principal's, so that `anabranch.start` has the same jobs as `run` and DuckDB
    #[arg(long, hide = true)]
    anonymous_tokens: bool,
}

impl SecuritySettings {
    pub(super) fn files(&self) -> impl Iterator<Item = PathBuf> {
        [&self.token_file, &self.tls_cert, &self.tls_key, &self.tls_client_ca].into_iter().flatten().cloned()
    }
}

pub(super) struct Security {
    pub tokens: Option<Arc<Tokens>>,
    pub authenticate: Option<Authenticate>,
    tls: Option<ServerTls>,
    checks_certificates: bool,
    allow_unauthenticated: bool,
}

impl Security {
    pub(super) fn load(
        settings: &SecuritySettings,
        programs_own: Option<Authenticate>,
    ) -> anyhow::Result<Self> {
        // clap's `requires` does not see a value that came from the config file.
        let tls = match (&settings.tls_cert, &settings.tls_key, settings.tls_client_ca.as_deref()) {
            (Some(chain), Some(key), client_ca) => {
                let client_ca = client_ca.map(|path| read("--tls-client-ca", path)).transpose()?;
                let tls = ServerTls::new(
                    &read("--tls-cert", chain)?,
                    &read("--tls-key", key)?,
                    client_ca.as_deref(),
                );
                Some(tls.context("cannot use the files of the --tls-* settings")?)
            }
            (None, None, None) => None,
            _ => bail!("TLS needs both --tls-cert and --tls-key"),
        };
        let tokens = settings.token_file.as_deref().map(Tokens::read).transpose()?;
        let tokens = tokens.map(|it| Arc::new(if settings.anonymous_tokens { it.anonymous() } else { it }));
        ensure!(
            tokens.is_none() || programs_own.is_none(),
            "this program checks its callers itself, and takes no --token-file"
        );
        let by_token = |tokens: Arc<Tokens>| Authenticate::new(move |header| tokens.principal(header));
        Ok(Self {
            authenticate: programs_own.or(tokens.clone().map(by_token)),
            tokens,
            tls,
            checks_certificates: settings.tls_client_ca.is_some(),
            allow_unauthenticated: settings.allow_unauthenticated,
        })
    }

    /// The token file's rule for who may call what.
    pub(super) fn permit(&self) -> Option<Permit> {
        let tokens = self.tokens.clone()?;
        Some(Arc::new(move |principal, function| tokens.permits(principal, function.name())))
    }

    fn authenticates(&self) -> bool {
        self.authenticate.is_some() || self.checks_certificates
    }

    /// Checks the address of a listener that takes tokens and TLS.
    pub(super) fn check(&self, address: &Address) -> anyhow::Result<()> {
        if !self.authenticates() {
            return self.check_open(address, "add --token-file or --tls-client-ca");
        }
        if self.tls.is_none() && !address.is_loopback() {
            warn!("{} is off loopback without TLS: tokens cross the network as they are", address.flag);
        }
        Ok(())
    }

    /// Checks the address of VGI over TCP, which takes neither.
    pub(super) fn check_vgi_tcp(&self, address: &Address) -> anyhow::Result<()> {
        self.check_open(address, "VGI over TCP never has any, so use --vgi-http")?;
        if self.authenticates() {
            warn!("VGI over TCP carries no token: whoever can reach vgi_tcp can call the functions");
        }
        Ok(())
    }

    fn check_open(&self, address: &Address, remedy: &str) -> anyhow::Result<()> {
        let Address { flag, text, .. } = address;
        if !address.is_loopback() {
            ensure!(
                self.allow_unauthenticated,
                "{flag} {text} is off loopback and has no authentication: {remedy}, or pass --allow-unauthenticated"
            );
            warn!("{flag} {text} has no authentication: whoever can reach it can call the functions");
        }
        Ok(())
    }

    pub(super) fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Adds TLS, if it is set up, for this ALPN protocol.
    pub(super) fn protect(&self, listener: TcpListener, protocol: &[u8]) -> Listener {
        match &self.tls {
            Some(tls) => Listener::with_tls(listener, offering(tls.clone(), protocol)),
            None => listener.into(),
        }
    }
}

pub(super) fn read(flag: &str, path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {flag} {}", path.display()))
}
