//! Serves the connections of a listener.

use std::io;

use anabranch_net::{Lobby, Stranger, accepted, serve_each, serve_http};
use nix::unistd::Pid;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio_util::sync::CancellationToken;

use crate::VgiService;

impl VgiService {
    /// Serves a Unix socket until `shutdown` completes, and then until the calls in progress have ended.
    pub async fn serve_unix(&self, listener: UnixListener, shutdown: impl Future<Output = ()>) {
        let serve = |socket, draining: CancellationToken| {
            let service = self.clone();
            async move { service.serve_unix_connection(socket, draining.cancelled()).await }
        };
        serve_each(accepted(move |cx| listener.poll_accept(cx)), serve, None, shutdown).await;
    }

    /// Like [`serve_connection`](Self::serve_connection). What the client holds goes once its process has ended.
    pub async fn serve_unix_connection(
        &self,
        socket: UnixStream,
        shutdown: impl Future<Output = ()>,
    ) -> io::Result<()> {
        // A process in another namespace has the number 0.
        let process =
            socket.peer_cred().ok().and_then(|peer| peer.pid()).filter(|pid| *pid > 0).map(Pid::from_raw);
        self.connection(socket, Stranger::default(), process).serve(shutdown).await
    }

    /// Like [`serve_unix`](Self::serve_unix), for TCP. If this process dies, its connections are reset, which clients report as an error.
    pub async fn serve_tcp(&self, listener: TcpListener, shutdown: impl Future<Output = ()>) {
        // There is no token here, so any whole request admits a connection. Some clients connect long before their first.
        let patience = self.0.runtime.limits().input_timeout;
        let sockets = Lobby::default().receive(accepted(move |cx| listener.poll_accept(cx)), patience);
        serve_each(
            sockets,
            |socket, draining| self.clone().serve_resetting(socket, draining),
            None,
            shutdown,
        )
        .await;
    }

    async fn serve_resetting(
        self,
        (mut socket, stranger): (TcpStream, Stranger),
        draining: CancellationToken,
    ) -> io::Result<()> {
        anabranch_net::send_at_once(&socket)?;
        // DuckDB takes a plain close for the end of the data, so a crash must reset the connection.
        socket.set_zero_linger()?;
        let served = tokio::select! {
            served = self.connection(&mut socket, stranger.clone(), None).serve(draining.cancelled()) => served,
            () = stranger.turned_away() => return Err(io::ErrorKind::TimedOut.into()),
        };
        // A reset would also discard our last words.
        #[expect(deprecated, reason = "only a linger above zero blocks")]
        served.and(socket.set_linger(None))
    }

    /// The same for HTTP/1.1. To add routes of your own, serve the [`router`](Self::router) yourself.
    pub async fn serve_http(
        &self,
        listener: TcpListener,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<()> {
        serve_http(listener.into(), self.router(), shutdown).await;
        Ok(())
    }
}
