//! Serves VGI's routes on a listener that may have TLS, with a span for each request.

use std::io;

use anabranch_net::{Io, Listener, Peer, Socket, sockets};
use anabranch_vgi::VgiService;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::serve::ListenerExt;
use futures::StreamExt;
use futures::stream::BoxStream;
use tracing::Instrument;

use super::telemetry::trace::request_span;

pub(super) async fn serve(
    listener: Listener,
    service: &VgiService,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    let routes = service.router().layer(from_fn(traced));
    // axum hands a listener's own kind of address to its routes only through `tap_io`.
    axum::serve(
        Connections(sockets(listener).boxed()).tap_io(|_| ()),
        routes.into_make_service_with_connect_info::<Peer>(),
    )
    .with_graceful_shutdown(shutdown)
    .await
}

async fn traced(request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let span = request_span(&head);
    next.run(Request::from_parts(head, body)).instrument(span).await
}

struct Connections(BoxStream<'static, Socket>);

impl axum::serve::Listener for Connections {
    type Io = Box<dyn Io>;
    type Addr = Peer;

    async fn accept(&mut self) -> Socket {
        let Some(socket) = self.0.next().await else { return std::future::pending().await };
        socket
    }

    fn local_addr(&self) -> io::Result<Peer> {
        Ok(Peer::default())
    }
}
