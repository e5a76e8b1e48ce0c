//! Accepts connections, and takes them through their handshakes side by side.

use std::fmt;
use std::future::ready;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::{Stream, StreamExt};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::{Peer, ServerTls, accepted};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Past this, clients wait in the kernel's backlog.
const MAX_HANDSHAKES: usize = 1024;

/// A byte stream, with or without TLS.
pub trait Io: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

/// A connection that is past its handshake, and who is at its other end.
pub type Socket = (Box<dyn Io>, Peer);

/// A TCP listener, with or without TLS. A plain one is made [`From`] a [`TcpListener`].
///
/// A client that has sent nothing after ten seconds is dropped.
pub struct Listener {
    tcp: TcpListener,
    tls: Option<TlsAcceptor>,
}

impl From<TcpListener> for Listener {
    fn from(tcp: TcpListener) -> Self {
        Self { tcp, tls: None }
    }
}

impl Listener {
    /// A listener that speaks only TLS. A client has ten seconds for its handshake, and holds up no other.
    pub fn with_tls(tcp: TcpListener, tls: ServerTls) -> Self {
        Self { tls: Some(tls.into_acceptor()), ..tcp.into() }
    }

    /// Where it listens.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}

/// A listener's connections as they become ready. Those that fail are logged and skipped.
#[expect(clippy::disallowed_methods, reason = "the handle aborts the task")]
pub fn sockets(Listener { tcp, tls }: Listener) -> impl Stream<Item = Socket> + Send {
    accepted(move |cx| tcp.poll_accept(cx))
        .map(move |tcp| AbortOnDropHandle::new(tokio::spawn(handshake(tls.clone(), tcp))))
        .buffer_unordered(MAX_HANDSHAKES)
        .filter_map(|socket| ready(socket.ok().flatten()))
}

/// Waits for the client's first byte too. No keep-alive would find a client that never speaks, and it would hold up
/// a drain.
async fn handshake(tls: Option<TlsAcceptor>, tcp: TcpStream) -> Option<Socket> {
    let peer = tcp.set_nodelay(true).and_then(|()| tcp.peer_addr()).ok()?;
    let greeted = async {
        let Some(tls) = tls else {
            return tcp.peek(&mut [0]).await.map(|_| (Box::new(tcp) as _, Peer::default()));
        };
        let mut stream = tls.accept(tcp).await?;
        stream.fill_buf().await?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let peer = Peer::showing(certificate.map(|der| &der[..]));
        Ok((Box::new(stream) as _, peer))
    };
    let greeted = timeout(HANDSHAKE_TIMEOUT, greeted).await.unwrap_or_else(|late| Err(late.into()));
    // Not a warning, because port scans and TCP probes end this way.
    greeted.inspect_err(|error| tracing::debug!(%peer, %error, "a connection never began")).ok()
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("tcp", &self.tcp).finish_non_exhaustive()
    }
}
