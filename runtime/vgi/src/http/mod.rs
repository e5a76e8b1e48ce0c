//! VGI over HTTP: the same calls, with each turn of a stream a request of its own.

mod token;
mod turn;

use std::io::Read;

use anabranch_core::front_end::Account;
use anabranch_core::{Error, ErrorKind, ExecutionId, Reservation, Result};
use anabranch_net::principal;
use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Request as HttpRequest, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, post};
use futures::TryStreamExt;

pub(crate) use self::token::Tokens;
pub(crate) use self::turn::OpenCalls;
use crate::VgiService;
use crate::service::Responder;
use crate::wire::{
    Fingerprint, Request, StreamReader, StreamWriter, bad_request, too_large, unsupported_protocol,
};

const ARROW_STREAM: &str = "application/vnd.apache.arrow.stream";
/// New on each reply to an aggregate's call, for the [`Fingerprint`] of the next.
const COOKIE: &str = "anabranch_nonce";

impl VgiService {
    /// The HTTP routes, to serve with axum or to nest under a prefix. Set `TCP_NODELAY` on their sockets.
    pub fn router(&self) -> Router {
        Router::new()
            .route("/health", any(StatusCode::OK))
            .route("/vgi.v2/{*route}", post(respond))
            .fallback(unknown_route)
            .layer(map_response(add_capabilities))
            .with_state(self.clone())
    }
}

/// Clients need these on every response. With no encodings on offer, DuckDB spares us both the compression.
async fn add_capabilities(mut response: Response) -> Response {
    response.headers_mut().insert("vgi-accept-max-response-bytes-support", HeaderValue::from_static("true"));
    response.headers_mut().insert("vgi-supported-encodings", HeaderValue::from_static(""));
    response
}

async fn respond(
    State(service): State<VgiService>,
    Path(route): Path<String>,
    request: HttpRequest,
) -> Response {
    let sets_cookie = is_aggregate(&route) && !service.0.unsequenced_over_http;
    let cookie = sets_cookie.then(|| [(header::SET_COOKIE, format!("{COOKIE}={}", ExecutionId::random()))]);
    let answered = async {
        let principal =
            principal(service.0.authenticate.as_ref(), request.headers(), request.extensions().get());
        let responder = Responder { service: service.0, principal: principal.await?, process: None };
        let account = responder.account();
        Ok(account.attach(account.unless_stopped(answer(responder, &account, &route, request)).await??))
    };
    match answered.await {
        Ok(body) => (cookie, [(header::CONTENT_TYPE, ARROW_STREAM)], body).into_response(),
        Err(error) => failure(&error),
    }
}

/// A client of another version posts to another route, and shows its user the error that it gets.
async fn unknown_route(uri: Uri) -> Response {
    match uri
        .path()
        .split('/')
        .nth(1)
        .filter(|protocol| protocol.starts_with("vgi.") && *protocol != "vgi.v2")
    {
        Some(protocol) => failure(&unsupported_protocol(protocol)),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

fn failure(error: &Error) -> Response {
    let headers = [(header::CONTENT_TYPE.as_str(), ARROW_STREAM), ("x-vgi-rpc-error", "true")];
    (status(error), headers, StreamWriter::failure(error)).into_response()
}

fn is_aggregate(method: &str) -> bool {
    method.starts_with("aggregate_")
}

/// A call that was understood and then failed has status 200.
fn status(error: &Error) -> StatusCode {
    match (error.kind(), error.reason()) {
        (ErrorKind::Unauthenticated, _) => StatusCode::UNAUTHORIZED,
        (_, "message_too_large") => StatusCode::PAYLOAD_TOO_LARGE,
        (_, "unsupported_media_type") => StatusCode::UNSUPPORTED_MEDIA_TYPE,
        (_, "method_not_implemented" | "protocol_not_supported") => StatusCode::NOT_FOUND,
        (_, "bad_request" | "invalid_cursor" | "protocol_version_mismatch" | "protocol_not_specified") => {
            StatusCode::BAD_REQUEST
        }
        _ => StatusCode::OK,
    }
}

async fn answer(
    responder: Responder,
    account: &Account,
    route: &str,
    request: HttpRequest,
) -> Result<Vec<u8>> {
    let (head, body) = request.into_parts();
    let (max_bytes, guards_repeats) =
        (responder.service.max_message_bytes, !responder.service.unsequenced_over_http);
    let mut memory = account.hold("a request", 0);

    let limit = responder.service.runtime.limits().input_timeout;
    let late = |_| {
        Error::new(
            ErrorKind::DeadlineExceeded,
            "idle",
            format!("the body did not come within input_timeout = {limit:?}"),
        )
    };
    let body = tokio::time::timeout(limit, read_body(&head.headers, body, max_bytes, &mut memory))
        .await
        .map_err(late)??;
    let (mut source, mut reader) = (&body[..], StreamReader::new(max_bytes, account));
    let frame = async {
        let first = reader.next(&mut source).await?;
        reader.sole(first, &mut source).await
    }
    .await;
    let frame = frame.map_err(|error| {
        if error.kind() == ErrorKind::Aborted {
            bad_request("the body ends inside its stream")
        } else {
            error
        }
    })?;
    if !source.is_empty() {
        return Err(bad_request("the body goes on after its stream"));
    }
    if route == "init/exchange" {
        return responder.continue_stream(&frame).await;
    }
    let mut request = Request::parse(&frame, max_bytes)?;
    match (route, request.method.as_str()) {
        ("init/init", "init") => responder.start_stream(&request, &frame).await,
        (route, method) if route != method => {
            Err(bad_request(format!("the route is {route:?}, but the method {method:?}")))
        }
        (_, method) if guards_repeats && (is_aggregate(method) || method == "table_buffering_process") => {
            let cookie = cookie(&head.headers).filter(|_| is_aggregate(method));
            request.fingerprint = Some(Fingerprint::new(cookie, &body));
            responder.unary(&request).await
        }
        _ => responder.unary(&request).await,
    }
}

/// The value of our cookie, among those that a request carries.
fn cookie(headers: &HeaderMap) -> Option<&str> {
    let lines = headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    lines
        .flat_map(|line| line.split(';'))
        .find_map(|pair| pair.trim().strip_prefix(COOKIE)?.strip_prefix('='))
}

async fn read_body(
    headers: &HeaderMap,
    body: Body,
    max_bytes: usize,
    memory: &mut Reservation,
) -> Result<Vec<u8>> {
    let unsupported =
        |message| Err(Error::new(ErrorKind::InvalidArgument, "unsupported_media_type", message));
    if !text(headers, header::CONTENT_TYPE).is_some_and(|given| given.starts_with(ARROW_STREAM)) {
        return unsupported(format!("the content type must be {ARROW_STREAM}"));
    }
    let over_limit = || too_large(format!("the body is over the limit of {max_bytes} bytes, or was cut off"));
    let (mut chunks, mut body) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.try_next().await.map_err(|_| over_limit())? {
        if body.len() + chunk.len() > max_bytes {
            return Err(over_limit());
        }
        if let Err(refusal) = memory.resize(body.len() + chunk.len()) {
            // A client that is still sending would not hear of it.
            let mut left = max_bytes - std::mem::take(&mut body).len();
            while let Ok(Some(chunk)) = chunks.try_next().await
                && chunk.len() <= left
            {
                left -= chunk.len();
            }
            return Err(refusal);
        }
        body.extend_from_slice(&chunk);
    }
    match text(headers, header::CONTENT_ENCODING) {
        None | Some("identity") => Ok(body),
        Some("zstd") => {
            let not_zstd = |error| bad_request(format!("the body is not zstd: {error}"));
            let (mut decoder, mut plain) =
                (zstd::Decoder::with_buffer(&body[..]).map_err(not_zstd)?, Vec::new());
            while (&mut decoder).take(1 << 20).read_to_end(&mut plain).map_err(not_zstd)? > 0 {
                if plain.len() > max_bytes {
                    return Err(over_limit());
                }
                memory.resize(body.len() + plain.len())?;
            }
            Ok(plain)
        }
        Some(_) => unsupported("the content encoding must be zstd, or none".to_owned()),
    }
}

fn text(headers: &HeaderMap, name: header::HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
