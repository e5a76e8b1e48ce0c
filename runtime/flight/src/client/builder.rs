//! Where a client connects, and with which credentials.

use std::fmt;
use std::io;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_net::{Io, tls};
use http::uri::Authority;
use http::{HeaderValue, Uri};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use super::Client;
use super::connection::Connection;
use crate::wire::status::invalid;

/// Sets up a [`Client`] that has a token, or uses TLS.
///
/// ```no_run
/// # mod anabranch { pub use anabranch_flight as flight; }
/// # async fn connect(token: &str) -> Result<(), Box<dyn std::error::Error>> {
/// let client = anabranch::flight::Client::builder()
///     .token(token)
///     .tls_ca(std::fs::read("ca.pem")?)
///     .connect("grpc+tls://localhost:8815")
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct ClientBuilder {
    token: Option<String>,
    ca: Option<Vec<u8>>,
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl ClientBuilder {
    /// Sends this bearer token with every call.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Trusts these authorities, in PEM, in place of the system's.
    pub fn tls_ca(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { ca: Some(pem.into()), ..self }
    }

    /// Shows this certificate chain to a server that asks for one. It and its private key are in PEM.
    pub fn tls_identity(self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        Self { identity: Some((chain.into(), key.into())), ..self }
    }

    /// Connects to `grpc://HOST:PORT` or `grpc+tls://HOST:PORT`. A CA or an identity needs the second.
    pub async fn connect(self, url: impl AsRef<str>) -> Result<Client> {
        Ok(Client { connection: Arc::new(Connection::open(self.endpoint(url.as_ref())?).await?) })
    }

    fn endpoint(self, url: &str) -> Result<Endpoint> {
        let bad_url =
            || invalid("bad_url", "a server's URL has the form grpc://HOST:PORT or grpc+tls://HOST:PORT");
        let uri = url.parse::<Uri>().ok().filter(|uri| uri.path() == "/").ok_or_else(bad_url)?;
        let authority = uri
            .authority()
            .filter(|authority| authority.port().is_some() && !authority.as_str().contains('@'))
            .ok_or_else(bad_url)?;
        let tls = match uri.scheme_str() {
            Some("grpc+tls") => {
                let host = authority.host().trim_matches(['[', ']']).to_owned();
                let name = ServerName::try_from(host).map_err(|_| bad_url())?;
                Some((tls::connector(self.ca.as_deref(), self.identity.as_ref())?, name))
            }
            Some("grpc" | "grpc+tcp" | "http") if self.ca.is_none() && self.identity.is_none() => None,
            Some("grpc" | "grpc+tcp" | "http") => {
                return Err(tls::unusable("a CA or a certificate needs a URL that starts with grpc+tls://"));
            }
            _ => return Err(bad_url()),
        };
        let authorization = self.token.as_deref().map(bearer).transpose()?;
        Ok(Endpoint { authority: authority.clone(), authorization, tls })
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").finish_non_exhaustive()
    }
}

fn bearer(token: &str) -> Result<HeaderValue> {
    let is_token = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    let header = HeaderValue::try_from(format!("Bearer {token}")).ok().filter(|_| is_token);
    let mut header = header.ok_or_else(|| invalid("bad_token", "a token is one word of printable ASCII"))?;
    header.set_sensitive(true);
    Ok(header)
}

/// A server, and how to reach it.
pub(super) struct Endpoint {
    pub(super) authority: Authority,
    pub(super) authorization: Option<HeaderValue>,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Endpoint {
    pub(super) fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    pub(super) async fn dial(&self) -> io::Result<Box<dyn Io>> {
        let tcp = TcpStream::connect(self.authority.as_str()).await?;
        anabranch_net::send_at_once(&tcp)?;
        Ok(match &self.tls {
            Some((connector, name)) => Box::new(connector.connect(name.clone(), tcp).await?),
            None => Box::new(tcp),
        })
    }
}
