//! Who is calling.

use std::future::ready;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Error, ErrorKind, Result};
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use sha2::{Digest, Sha256};
use tokio_util::task::TaskTracker;

use crate::Stranger;

/// It is under a stranger's [patience](crate::PATIENCE), so that the client hears why.
const CHECK_TIMEOUT: Duration = Duration::from_secs(8);

type Check = dyn Fn(Option<&str>) -> BoxFuture<'static, Result<String>> + Send + Sync;

/// Given a request's `Authorization` header, this names the principal or refuses.
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "a closure has nothing to show")]
pub struct Authenticate(Arc<Check>);

impl Authenticate {
    /// A check that answers at once.
    pub fn new(check: impl Fn(Option<&str>) -> Result<String> + Send + Sync + 'static) -> Self {
        Self(Arc::new(move |header| ready(check(header)).boxed()))
    }

    /// A check that awaits, for a limited time.
    pub fn awaiting<F>(check: impl FnOnce(Option<String>) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String>> + Send + 'static,
    {
        let late = |_| {
            let message = format!("the check of the caller took longer than {CHECK_TIMEOUT:?}");
            Err(Error::new(ErrorKind::Unavailable, "authentication_timeout", message))
        };
        // A panic's text may quote the header.
        let panicked =
            |_| Err(Error::new(ErrorKind::Internal, "handler_panicked", "the check of the caller panicked"));
        Self(Arc::new(move |header| {
            let (check, header) = (check.clone(), header.map(str::to_owned));
            let checking =
                AssertUnwindSafe(async move { check(header).await }).catch_unwind().unwrap_or_else(panicked);
            tokio::time::timeout(CHECK_TIMEOUT, checking).unwrap_or_else(late).boxed()
        }))
    }
}

/// What the handshake proved about a client.
#[derive(Clone, Debug, Default)]
pub struct Peer {
    principal: Option<Arc<str>>,
    pub(crate) stranger: Stranger,
    calls: TaskTracker,
}

impl Peer {
    /// A certificate authenticates its connection.
    pub(crate) fn showing(certificate: Option<&[u8]>, stranger: Stranger, calls: TaskTracker) -> Self {
        certificate.inspect(|_| stranger.admit());
        Self {
            principal: certificate.map(|der| format!("sha256:{:x}", Sha256::digest(der)).into()),
            stranger,
            calls,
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

/// The calls on a peer's connection. Its socket paces itself if a server tracks many here.
pub fn calls(peer: &Peer) -> &TaskTracker {
    &peer.calls
}

/// A request's principal, which also admits its connection. Without a check it is the peer's, and all peers without a
/// certificate are one.
pub fn principal(
    check: Option<&Authenticate>,
    headers: &HeaderMap,
    peer: Option<&Peer>,
) -> impl Future<Output = Result<String>> + Send + Unpin + use<> {
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let principal = match check {
        Some(Authenticate(check)) => check(header).left_future(),
        None => ready(Ok(peer.and_then(Peer::principal).unwrap_or_default().to_owned())).right_future(),
    };
    let stranger = peer.map(|peer| peer.stranger.clone());
    principal.inspect_ok(move |_| stranger.iter().for_each(Stranger::admit))
}
