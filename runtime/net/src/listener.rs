//! Accepts connections, and takes them through their handshakes side by side.

use std::fmt;
use std::future::ready;
use std::io;
use std::net::SocketAddr;

use futures::{Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::paced::Paced;
use crate::{Lobby, PATIENCE, Peer, ServerTls, Stranger, accepted, send_at_once};

/// A byte stream, with or without TLS.
pub trait Io: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

/// A connection that is past its handshake, and who is at its other end.
pub type Socket = (Box<dyn Io>, Peer);

/// A TCP listener, with or without TLS. A plain one is made [`From`] a [`TcpListener`].
///
/// A client has ten seconds for its first authenticated request. Up to 1,024 wait like that, and then the oldest makes room.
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
    Lobby::default()
        .receive(accepted(move |cx| tcp.poll_accept(cx)), PATIENCE)
        .map(move |(tcp, stranger)| {
            AbortOnDropHandle::new(tokio::spawn(handshake(tls.clone(), tcp, stranger)))
        })
        // The lobby bounds the handshakes.
        .buffer_unordered(usize::MAX)
        .filter_map(|socket| ready(socket.ok().flatten()))
}

async fn handshake(tls: Option<TlsAcceptor>, tcp: TcpStream, stranger: Stranger) -> Option<Socket> {
    let address = send_at_once(&tcp).and_then(|()| tcp.peer_addr()).ok()?;
    let calls = TaskTracker::new();
    let tcp = Paced::new(tcp, calls.clone());
    let Some(tls) = tls else { return Some((Box::new(tcp), Peer::showing(None, stranger, calls))) };
    let secured = tokio::select! {
        secured = tls.accept(tcp) => secured,
        () = stranger.turned_away() => Err(io::ErrorKind::TimedOut.into()),
    };
    // Not a warning, because port scans and TCP probes end this way.
    let stream =
        secured.inspect_err(|error| tracing::debug!(%address, %error, "a connection never began")).ok()?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let peer = Peer::showing(certificate.map(|der| &der[..]), stranger, calls);
    Some((Box::new(stream), peer))
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("tcp", &self.tcp).finish_non_exhaustive()
    }
}
