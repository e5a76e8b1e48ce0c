//! Who is calling.

use std::sync::Arc;

use anabranch_core::Result;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use sha2::{Digest, Sha256};

/// Given a request's `Authorization` header, this names the principal or refuses.
pub type Authenticate = Arc<dyn Fn(Option<&str>) -> Result<String> + Send + Sync>;

/// What the handshake proved about a client.
#[derive(Clone, Debug, Default)]
pub struct Peer {
    principal: Option<Arc<str>>,
}

impl Peer {
    pub(crate) fn showing(certificate: Option<&[u8]>) -> Self {
        Self { principal: certificate.map(|der| format!("sha256:{:x}", Sha256::digest(der)).into()) }
    }

    /// Under mutual TLS, `sha256:` and the fingerprint of the client's certificate in lower-case hex.
    pub fn principal(&self) -> Option<&str> {
        self.principal.as_deref()
    }
}

/// A request's principal. Without a check it is the peer's, and all peers without a certificate are one.
pub fn principal(check: Option<&Authenticate>, headers: &HeaderMap, peer: Option<&Peer>) -> Result<String> {
    match check {
        Some(check) => check(headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok())),
        None => Ok(peer.and_then(Peer::principal).unwrap_or_default().to_owned()),
    }
}
