//! Makes rustls's settings from PEM.

use std::fmt::{self, Display};
use std::sync::Arc;

use anabranch_core::{Error, ErrorKind, Result};
use anabranch_tls::provider;
use anabranch_tls::rustls::pki_types::pem::PemObject;
use anabranch_tls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use anabranch_tls::rustls::server::WebPkiClientVerifier;
use anabranch_tls::rustls::{self, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

const HTTP2: &[u8] = b"h2";

/// The TLS settings of a [`Listener`](crate::Listener).
#[derive(Clone)]
pub struct ServerTls(ServerConfig);

impl ServerTls {
    /// Takes a certificate chain and its private key, in PEM. With `client_ca`, every client must show a
    /// certificate that one of those authorities signed.
    pub fn new(chain: &[u8], key: &[u8], client_ca: Option<&[u8]>) -> Result<Self> {
        let builder = ServerConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().map_err(unusable)?;
        let builder = match client_ca {
            Some(pem) => {
                let verifier = WebPkiClientVerifier::builder_with_provider(roots(pem)?.into(), provider());
                builder.with_client_cert_verifier(verifier.build().map_err(unusable)?)
            }
            None => builder.with_no_client_auth(),
        };
        let config = builder.with_single_cert(certificates(chain, "certificate")?, private_key(key)?);
        Ok(offering(Self(config.map_err(not_a_pair)?), HTTP2))
    }

    pub(super) fn into_acceptor(self) -> TlsAcceptor {
        Arc::new(self.0).into()
    }
}

impl fmt::Debug for ServerTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerTls").finish_non_exhaustive()
    }
}

/// Offers this ALPN protocol in place of HTTP/2, for a listener that serves something other than Flight.
pub fn offering(mut tls: ServerTls, protocol: &[u8]) -> ServerTls {
    tls.0.alpn_protocols = vec![protocol.to_owned()];
    tls
}

/// A client's side. Without `ca` it trusts the system's authorities.
pub fn connector(ca: Option<&[u8]>, identity: Option<&(Vec<u8>, Vec<u8>)>) -> Result<TlsConnector> {
    let builder = anabranch_tls::client(ca.map_or_else(system_roots, roots)?).map_err(unusable)?;
    let mut config = match identity {
        Some((chain, key)) => builder
            .with_client_auth_cert(certificates(chain, "certificate")?, private_key(key)?)
            .map_err(not_a_pair)?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![HTTP2.to_owned()];
    Ok(Arc::new(config).into())
}

// The parser's own errors can quote a line, which may be part of a key.
fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    found
        .filter(|found| !found.is_empty())
        .ok_or_else(|| unusable(format_args!("the {what} is not a certificate in PEM")))
}

fn private_key(pem: &[u8]) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(pem)
        .map_err(|_| unusable("the key is not an unencrypted private key in PEM"))
}

fn roots(pem: &[u8]) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(pem, "CA")? {
        roots.add(certificate).map_err(|error| unusable(format_args!("the CA cannot be used: {error}")))?;
    }
    Ok(roots)
}

fn system_roots() -> Result<RootCertStore> {
    let roots = anabranch_tls::system_roots();
    if roots.is_empty() { Err(unusable("this system trusts no authority, so name a CA")) } else { Ok(roots) }
}

fn not_a_pair(error: rustls::Error) -> Error {
    unusable(format_args!("the certificate and the key cannot be used together: {error}"))
}

/// The error for TLS settings that cannot work.
pub fn unusable(problem: impl Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, "bad_tls", problem)
}
