//! gRPC calls on one HTTP/2 connection.
//!
//! This uses h2 itself, because a tonic channel cannot cancel an upload that flow control has stopped: the
//! server would go on holding a call that the caller has dropped.

use std::fmt::Display;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use anabranch_core::{Error, ErrorKind, Result};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use h2::client::{ResponseFuture, SendRequest};
use h2::{Ping, PingPong, RecvStream, SendStream};
use http::header::{AUTHORIZATION, CONTENT_TYPE, TE};
use http::uri::Authority;
use http::{HeaderMap, Request, StatusCode};
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic::{Code, Status};

use super::builder::Endpoint;
use crate::wire::status::{from_status, invalid};
use crate::wire::{LARGEST_MESSAGE, Outgoing, Reader, SERVICE, Writes, http2};

/// A connection to a server. If it has closed, the next call opens another.
pub(super) struct Connection {
    endpoint: Endpoint,
    socket: Mutex<Arc<Socket>>,
    background: TaskTracker,
}

/// It stays open while the connection or a call holds it.
struct Socket {
    requests: SendRequest<Bytes>,
    _driver: JoinSet<()>,
}

impl Connection {
    pub(super) async fn open(endpoint: Endpoint) -> Result<Self> {
        let socket = Mutex::new(Socket::open(&endpoint).await?);
        Ok(Self { endpoint, socket, background: TaskTracker::new() })
    }

    pub(super) fn authority(&self) -> &Authority {
        &self.endpoint.authority
    }

    /// Starts a call that sends `messages`. An error among them cancels the call, and is what the reader
    /// returns. Dropping the reader cancels it too. Neither looks like a half-close to the server.
    pub(super) async fn call(
        &self,
        method: &str,
        messages: BoxStream<'static, Result<Outgoing>>,
    ) -> Result<Reader> {
        let Endpoint { authority, authorization, .. } = &self.endpoint;
        let mut request =
            Request::post(format!("{}://{authority}/{SERVICE}/{method}", self.endpoint.scheme()))
                .header(CONTENT_TYPE, GRPC_CONTENT_TYPE)
                .header(TE, "trailers")
                .body(())
                .map_err(|error| invalid("bad_url", error))?;
        request.headers_mut().extend(authorization.clone().map(|token| (AUTHORIZATION, token)));
        let (socket, mut requests) = self.ready().await?;
        let (response, sender) = requests.send_request(request, false).map_err(lost)?;

        // The upload has its own task, so that it goes on while the caller is busy with a reply.
        let mut uploading = JoinSet::new();
        uploading.spawn(upload(Writes::new(messages, None), sender));
        let mut download = Box::pin(download(response));
        let chunks = stream::poll_fn(move |cx| {
            let _held = &socket;
            if let Poll::Ready(Some(uploaded)) = uploading.poll_join_next(cx) {
                uploaded.map_err(|panic| Error::new(ErrorKind::Internal, "input_failed", panic))??;
            }
            download.poll_next_unpin(cx)
        });
        Ok(Reader::new(chunks, LARGEST_MESSAGE))
    }

    /// Starts a call that sends one message.
    pub(super) async fn ask(&self, method: &str, message: &impl prost::Message) -> Result<Reader> {
        self.call(method, stream::iter([Outgoing::message(message)]).boxed()).await
    }

    /// Runs clean-up that a destructor cannot wait for, for a bounded time.
    pub(super) fn in_background(&self, work: impl Future<Output = ()> + Send + 'static) {
        if let Ok(runtime) = Handle::try_current() {
            self.background.spawn_on(async { timeout(http2::KEEPALIVE, work).await }, &runtime);
        }
    }

    async fn ready(&self) -> Result<(Arc<Socket>, SendRequest<Bytes>)> {
        let mut socket = self.socket.lock().await;
        if socket.requests.clone().ready().await.is_err() {
            *socket = Socket::open(&self.endpoint).await?;
        }
        Ok((Arc::clone(&socket), socket.requests.clone()))
    }
}

impl Socket {
    async fn open(endpoint: &Endpoint) -> Result<Arc<Self>> {
        let failed = |cause: &dyn Display| {
            Error::new(
                ErrorKind::Unavailable,
                "connection_failed",
                format!("{}: {cause}", endpoint.authority),
            )
        };
        let connecting = timeout(http2::KEEPALIVE, endpoint.dial());
        let io = connecting.await.map_err(|error| failed(&error))?.map_err(|error| failed(&error))?;
        let (requests, mut connection) = h2::client::Builder::new()
            .initial_window_size(http2::STREAM_WINDOW)
            .initial_connection_window_size(http2::CONNECTION_WINDOW)
            .max_frame_size(http2::MAX_FRAME)
            .max_local_error_reset_streams(Some(http2::MAX_LATE_FRAMES))
            // Until the server has stated its limit, assume the lowest that HTTP/2 recommends.
            .initial_max_send_streams(100)
            .enable_push(false)
            .handshake(io)
            .await
            .map_err(|error| failed(&error))?;
        let pings = connection.ping_pong().ok_or_else(|| failed(&"HTTP/2 pings are not available"))?;

        // However this task ends, the calls on the connection learn of it from their streams.
        let mut driver = JoinSet::new();
        driver.spawn(async move {
            tokio::select! {
                _ = connection => {}
                () = until_silent(pings) => {}
            }
        });
        Ok(Arc::new(Self { requests, _driver: driver }))
    }
}

async fn until_silent(mut pings: PingPong) {
    loop {
        sleep(http2::KEEPALIVE).await;
        if timeout(http2::KEEPALIVE, pings.ping(Ping::opaque())).await.is_err() {
            return;
        }
    }
}

/// Fails only if `writes` does. If the server stops listening, its response says why.
async fn upload(mut writes: Writes, mut sender: SendStream<Bytes>) -> Result<()> {
    while let Some(write) = writes.try_next().await? {
        sender.reserve_capacity(1);
        while sender.capacity() == 0 {
            let Some(Ok(_)) = poll_fn(|cx| sender.poll_capacity(cx)).await else { return Ok(()) };
        }
        if sender.send_data(write, false).is_err() {
            return Ok(());
        }
    }
    sender.send_data(Bytes::new(), true).ok();
    Ok(())
}

/// The data of a response. It ends cleanly only if the status is OK.
fn download(response: ResponseFuture) -> impl Stream<Item = Result<Bytes>> {
    let body = async {
        let (head, body) = response.await.map_err(lost)?.into_parts();
        if head.status != StatusCode::OK {
            return Err(lost(format_args!("the answer was HTTP {}, not gRPC", head.status)));
        }
        // A response with no messages may have its status among the headers.
        let ended = check_status(&head.headers).transpose()?.is_some();
        Ok(stream::try_unfold(body, move |body| async move {
            if ended { Ok(None) } else { next_chunk(body).await }
        }))
    };
    stream::once(body).try_flatten()
}

async fn next_chunk(mut body: RecvStream) -> Result<Option<(Bytes, RecvStream)>> {
    if let Some(chunk) = body.data().await.transpose().map_err(lost)? {
        body.flow_control().release_capacity(chunk.len()).map_err(lost)?;
        return Ok(Some((chunk, body)));
    }
    let trailers = body.trailers().await.map_err(lost)?.unwrap_or_default();
    check_status(&trailers).unwrap_or_else(|| Err(lost("the response ended without a status"))).map(|()| None)
}

fn check_status(headers: &HeaderMap) -> Option<Result<()>> {
    // Only these two, because tonic panics on malformed status details.
    let status =
        headers.iter().filter(|(name, _)| [Status::GRPC_STATUS, Status::GRPC_MESSAGE].contains(name));
    let status =
        Status::from_header_map(&status.map(|(name, value)| (name.clone(), value.clone())).collect())?;
    Some(if status.code() == Code::Ok { Ok(()) } else { Err(from_status(&status)) })
}

fn lost(cause: impl Display) -> Error {
    Error::new(ErrorKind::Unavailable, "connection_lost", cause)
}
