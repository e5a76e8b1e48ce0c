//! HTTP connections: how they end, and a server for axum's routes.

use std::io;
use std::pin::{Pin, pin};
use std::time::Duration;

use axum::Router;
use futures::{FutureExt, TryFutureExt};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower_service::Service;

use crate::lobby::PATIENCE;
use crate::{Listener, Socket, Stranger, serve_each, sockets};

/// How long a stranger has to hear that its connection closes. A request that is under way by then is still served.
const FAREWELL: Duration = Duration::from_millis(250);

/// Runs a connection to its end. At a drain, or if it is a stranger that is turned away, `close` starts on that.
pub async fn until_closed<C, E>(
    connection: C,
    close: fn(Pin<&mut C>),
    stranger: &Stranger,
    draining: &CancellationToken,
) -> io::Result<()>
where
    C: Future<Output = Result<(), E>>,
    E: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        outcome = &mut connection => return outcome.map_err(io::Error::other),
        () = draining.cancelled() => {}
        () = stranger.turned_away() => {}
    }
    close(connection.as_mut());
    match timeout(FAREWELL, &mut connection).await {
        Ok(outcome) => outcome.map_err(io::Error::other),
        Err(_) if stranger.is_admitted() => connection.await.map_err(io::Error::other),
        Err(late) => Err(late.into()),
    }
}

/// Serves routes until `shutdown` completes, and then until the requests in progress have ended. Each request has its
/// [`Peer`](crate::Peer) among its extensions.
pub async fn serve_http(listener: Listener, routes: Router, shutdown: impl Future<Output = ()>) {
    // If this future is dropped, the connections go on, so that their clients can be told of a shutdown.
    let connections = TaskTracker::new();
    let serve = |socket, draining| {
        connections.spawn(serve_connection(socket, routes.clone(), draining)).map(|served| served?)
    };
    serve_each(sockets(listener), serve, None, shutdown).await;
}

async fn serve_connection(
    (socket, peer): Socket,
    routes: Router,
    draining: CancellationToken,
) -> io::Result<()> {
    let stranger = peer.stranger.clone();
    let route = service_fn(move |mut request: http::Request<Incoming>| {
        let stranger = peer.stranger.clone();
        request.extensions_mut().insert(peer.clone());
        // What succeeds without admitting its connection needs no token, as a probe does.
        routes.clone().call(request).inspect_ok(move |response| {
            if response.status().is_success() {
                stranger.extend(PATIENCE);
            }
        })
    });
    let connection =
        Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(socket), route).into_owned();
    until_closed(connection, |connection| connection.graceful_shutdown(), &stranger, &draining).await
}
