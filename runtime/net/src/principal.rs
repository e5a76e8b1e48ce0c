//! Who is calling.

use std::sync::Arc;

use anabranch_core::Result;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use sha2::{Digest, Sha256};

use crate::Stranger;

/// Given a request's `Authorization` header, this names the principal or refuses.
pub type Authenticate = Arc<dyn Fn(Option<&str>) -> Result<String> + Send + Sync>;

/// What the handshake proved about a client.
#[derive(Clone, Debug, Default)]
pub struct Peer {
    principal: Option<Arc<str>>,
    pub(crate) stranger: Stranger,
}

impl Peer {
    /// A certificate authenticates its connection.
    pub(crate) fn showing(certificate: Option<&[u8]>, stranger: Stranger) -> Self {
        certificate.inspect(|_| stranger.admit());
        Self {
            principal: certificate.map(|der| format!("sha256:{:x}", Sha256::digest(der)).into()),
            stranger,
        }
    }

    /// Under mutual TLS, `sha256:` and the fingerprint of the client's certificate in lower-case hex.
    pub fn principal(&self) -> Option<&str> {
        self.principal.as_deref()
    }
}

/// The stay of a peer's connection in its listener's lobby.
pub fn stranger(peer: &Peer) -> &Stranger {
    &peer.stranger
}

/// A request's principal, which also admits its connection. Without a check it is the peer's, and all peers without a
/// certificate are one.
pub fn principal(check: Option<&Authenticate>, headers: &HeaderMap, peer: Option<&Peer>) -> Result<String> {
    let principal = match check {
        Some(check) => check(headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()))?,
        None => peer.and_then(Peer::principal).unwrap_or_default().to_owned(),
    };
    peer.inspect(|peer| peer.stranger.admit());
    Ok(principal)
}
