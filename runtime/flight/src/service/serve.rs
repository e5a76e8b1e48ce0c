//! A server for the service, with gRPC's health service beside it.
//!
//! It drives hyper itself, because tonic's server cannot keep a connection's tasks on one thread.

use std::io;

use anabranch_core::front_end::spawn_nearby;
use anabranch_net::{Listener, Socket, calls, on_strand, serve_each, sockets, stranger, until_closed};
use futures::FutureExt;
use http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;
use tower_service::Service;

use super::{FlightService, health};
use crate::wire::http2;

/// Serves connections from `listener`, a [`TcpListener`](tokio::net::TcpListener) or a [`Listener`] with TLS,
/// until `shutdown` completes. Then it closes the listener, refuses new calls, and returns when the open ones
/// have ended. It also answers `grpc.health.v1.Health`, which needs no token.
///
/// A client can hold a call open for ever, so give the drain a deadline: wait for this future with a
/// timeout, and then shut the runtime down.
pub async fn serve(
    listener: impl Into<Listener>,
    service: FlightService,
    shutdown: impl Future<Output = ()>,
) -> io::Result<()> {
    let (runtime, connections) = (service.runtime.clone(), TaskTracker::new());
    let routes = Routes::new(service.clone());
    // If this future is dropped, the connections go on, so that their clients can be told of a shutdown.
    let serve = |socket: Socket, draining: CancellationToken| {
        let routes = routes.clone().add_service(health::service(runtime.clone(), draining.clone())).prepare();
        let connection = serve_connection(settings(&service, calls(&socket.1)), socket, routes, draining);
        connections.spawn(on_strand(&runtime, connection)).map(|served| served?)
    };
    serve_each(sockets(listener.into()), serve, None, shutdown).await;
    Ok(())
}

/// The same as those of [`FlightService::server`].
fn settings(service: &FlightService, calls: &TaskTracker) -> Builder<Nearby> {
    let mut settings = Builder::new(Nearby(calls.clone()));
    settings
        .timer(TokioTimer::new())
        .max_concurrent_streams(http2::MAX_STREAMS)
        .initial_stream_window_size(service.stream_window())
        .initial_connection_window_size(http2::CONNECTION_WINDOW)
        .max_frame_size(http2::MAX_FRAME)
        .max_pending_accept_reset_streams(http2::MAX_EARLY_RESETS)
        .max_local_error_reset_streams(http2::MAX_LATE_FRAMES)
        .keep_alive_interval(service.keepalive)
        .keep_alive_timeout(service.keepalive);
    settings
}

async fn serve_connection(
    settings: Builder<Nearby>,
    (socket, peer): Socket,
    routes: Routes,
    draining: CancellationToken,
) -> io::Result<()> {
    let stranger = stranger(&peer).clone();
    let route = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        routes.clone().call(request)
    });
    let connection = settings.serve_connection(TokioIo::new(socket), route);
    until_closed(connection, |connection| connection.graceful_shutdown(), &stranger, &draining).await
}

/// Runs each call on its connection's strand.
#[derive(Clone)]
struct Nearby(TaskTracker);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Nearby {
    fn execute(&self, call: F) {
        spawn_nearby(self.0.track_future(call));
    }
}
