//! The HTTP bodies of a gRPC call, on the server's side.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use anabranch_core::front_end::{Account, Stop, spawn_nearby};
use anabranch_core::{Error, ErrorKind, Result, Runtime};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt, TryFutureExt};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response};
use http_body::{Body as _, Frame};
use http_body_util::{BodyStream, StreamBody};
use parking_lot::Mutex;
use tokio::time::{Sleep, sleep};
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::GRPC_CONTENT_TYPE;
use tracing::Span;

use crate::wire::status::to_status;
use crate::wire::{Outgoing, Writes};

/// What a dialect answers with.
pub(crate) type Messages = BoxStream<'static, Result<Outgoing>>;

/// An answer whose messages hold no Arrow data.
pub(crate) fn send_each(messages: impl IntoIterator<Item = impl prost::Message>) -> Messages {
    stream::iter(messages.into_iter().map(|message| Outgoing::message(&message)).collect::<Vec<_>>()).boxed()
}

/// Reads what opens a call. No substream exists yet whose timeout would cover that.
pub(crate) async fn opening<T>(runtime: &Runtime, read: impl Future<Output = Result<T>>) -> Result<T> {
    let limit = runtime.limits().input_timeout;
    tokio::time::timeout(limit, read).await.unwrap_or_else(|_| {
        let message = format!("the request did not come within input_timeout = {limit:?}");
        Err(Error::new(ErrorKind::DeadlineExceeded, "idle", message))
    })
}

/// The data of a request. A reset is an error here, whereas tonic's decoder reports it as a clean end.
pub(super) fn chunks(mut body: Body) -> impl Stream<Item = Result<Bytes>> {
    stream::poll_fn(move |cx| Pin::new(&mut body).poll_frame(cx)).map(|frame| match frame {
        Ok(frame) => Ok(frame.into_data().unwrap_or_default()),
        Err(_) => Err(Error::new(ErrorKind::Aborted, "input_not_ended", "the client cancelled or went away")),
    })
}

/// A response whose headers leave at once, because some clients send nothing until they have them.
/// All the work happens in its body, within the current span, so it stops when the client goes away.
pub(super) fn respond(
    request: &HeaderMap,
    account: Account,
    start: impl Future<Output = Result<Messages>> + Send + 'static,
) -> Response<Body> {
    // Boxed apart, so that its memory is freed as soon as the call is under way.
    let writes = Writes::new(start.boxed().try_flatten_stream().boxed(), Some(account.clone()));
    let work = Arc::new(Work(Mutex::new((Ok(writes), Waker::noop().clone()))));
    account.owned_by(Arc::<Work>::downgrade(&work));
    let timeout = grpc_timeout(request).map(|timeout| Box::pin(sleep(timeout)));
    with_headers(Body::new(ResponseBody { work: Some(work), timeout, span: Span::current() }))
}

/// A response that goes on as another, once that is known. Its headers have left by then, so a refusal is its trailers.
pub(super) fn respond_later(
    later: impl Future<Output = Result<Response<Body>, Status>> + Send + 'static,
) -> Response<Body> {
    let frames = later.map(|response| match response {
        Ok(response) => BodyStream::new(response.into_body()).left_stream(),
        Err(refusal) => stream::iter([trailers(&refusal)]).right_stream(),
    });
    with_headers(Body::new(StreamBody::new(frames.flatten_stream())))
}

fn trailers(status: &Status) -> Result<Frame<Bytes>, Status> {
    let mut trailers = HeaderMap::new();
    status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))
}

fn with_headers(body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    response.headers_mut().insert("grpc-accept-encoding", HeaderValue::from_static("identity"));
    response
}

/// Up to eight digits and a unit. A header of another form is ignored, as tonic does.
fn grpc_timeout(request: &HeaderMap) -> Option<Duration> {
    let text = request.get("grpc-timeout")?.to_str().ok().filter(|text| (2..=9).contains(&text.len()))?;
    let (count, unit) = text.split_at(text.len() - 1);
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

/// All that a call holds, and who waits for it. Hyper stops polling a body whose client does not read, so this is
/// shared with the call's account, which can free it.
struct Work(Mutex<(Result<Writes>, Waker)>);

impl Work {
    fn poll_next(&self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        let (writes, waker) = &mut *self.0.lock();
        let next = writes.as_mut().map_err(|error| error.clone())?.poll_next_unpin(cx);
        if next.is_pending() {
            waker.clone_from(cx.waker());
        }
        next
    }
}

impl Stop for Work {
    fn stop(self: Arc<Self>, error: Error) {
        // On a task, because the one who asks may be inside another call's lock.
        spawn_nearby(async move {
            let (writes, waker) = &mut *self.0.lock();
            *writes = Err(error);
            waker.wake_by_ref();
        });
    }
}

/// Data, and then the status as trailers.
struct ResponseBody {
    work: Option<Arc<Work>>,
    timeout: Option<Pin<Box<Sleep>>>,
    span: Span,
}

impl http_body::Body for ResponseBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Self { work, timeout, span } = &mut *self;
        let Some(pending) = work else { return Poll::Ready(None) };
        let _entered = span.enter();
        let late = || {
            Error::new(ErrorKind::DeadlineExceeded, "deadline_exceeded", "the call's grpc-timeout has passed")
        };
        let is_late = timeout.as_mut().is_some_and(|timeout| timeout.poll_unpin(cx).is_ready());
        let status = match if is_late { Some(Err(late())) } else { ready!(pending.poll_next(cx)) } {
            Some(Ok(write)) => return Poll::Ready(Some(Ok(Frame::data(write)))),
            Some(Err(error)) => to_status(&error),
            None => Status::ok(""),
        };
        *work = None;
        Poll::Ready(Some(trailers(&status)))
    }
}
