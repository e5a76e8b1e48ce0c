//! The Flight service: it routes each call to the dialect that answers it.

mod body;
mod health;
mod serve;

use std::convert::Infallible;
use std::fmt;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anabranch_core::front_end::{account, with_home};
use anabranch_core::{Result, Runtime};
use anabranch_net::{Authenticate, principal};
use futures::FutureExt;
use http::request::Parts;
use http::{Request, Response};
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::transport::Server;
use tracing::{Instrument, Span};

pub(crate) use self::body::{Messages, opening, send_each};
use self::body::{chunks, respond, respond_later};
pub use self::serve::serve;
use crate::airport::{self, Airport, Binds};
use crate::native::Native;
use crate::wire::status::to_status;
use crate::wire::{LARGEST_MESSAGE, Reader, SERVICE, http2};

type Trace = Arc<dyn Fn(&Parts) -> Span + Send + Sync>;

/// Serves a [`Runtime`] over Arrow Flight.
///
/// Run it with [`serve`], or mount it beside your own services:
///
/// ```no_run
/// # mod anabranch { pub use anabranch_flight as flight; }
/// # async fn mount(runtime: anabranch_core::Runtime) -> Result<(), Box<dyn std::error::Error>> {
/// let flight = anabranch::flight::FlightService::new(runtime);
/// flight.server().add_service(flight).serve("127.0.0.1:8815".parse()?).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct FlightService {
    pub(crate) runtime: Runtime,
    pub(crate) airport_binds: Arc<Binds>,
    pub(crate) allows_airport_joins: bool,
    pub(crate) max_message_bytes: usize,
    keepalive: Duration,
    authenticate: Option<Authenticate>,
    trace: Option<Trace>,
}

impl FlightService {
    /// The default for [`max_message_bytes`](Self::max_message_bytes): 64 MiB.
    pub const DEFAULT_MAX_MESSAGE_BYTES: usize = 64 << 20;

    /// A service with the default settings.
    pub fn new(runtime: Runtime) -> Self {
        Self {
            runtime,
            airport_binds: Arc::default(),
            allows_airport_joins: false,
            max_message_bytes: Self::DEFAULT_MAX_MESSAGE_BYTES,
            keepalive: http2::KEEPALIVE,
            authenticate: None,
            trace: None,
        }
    }

    /// Names the catalog that has every function. The default is `anabranch`. For DuckDB's Airport extension, any
    /// catalog's name with `_strict` after it attaches the same, and refuses what Airport might get wrong.
    #[must_use]
    pub fn catalog(self, name: impl Into<String>) -> Self {
        Self { runtime: with_home(&self.runtime, &name.into()), ..self }
    }

    /// Lets Airport pass a join as the table of any function. A `UNION ALL` looks the same to the server, and can
    /// then give wrong rows. The strict catalog still refuses both.
    #[must_use]
    pub fn allow_airport_joins(self, allow: bool) -> Self {
        Self { allows_airport_joins: allow, ..self }
    }

    /// Sets the size of the largest message to accept, both as sent and uncompressed. gRPC allows up to 2 GiB.
    #[must_use]
    pub fn max_message_bytes(self, bytes: usize) -> Self {
        Self { max_message_bytes: bytes.min(LARGEST_MESSAGE), ..self }
    }

    /// Sets how long a client may be silent before it is pinged, and how long it then has to answer before
    /// its calls are cancelled. The default is 30 seconds. It applies to [`serve`] and [`server`](Self::server).
    #[must_use]
    pub fn keepalive(self, interval: Duration) -> Self {
        Self { keepalive: interval, ..self }
    }

    /// Checks each call: given its `authorization` header, this names the principal or refuses. An execution
    /// is visible only to the principal that opened it. By default a client with a certificate is [a principal
    /// of its own](crate::Peer::principal), and all others are one.
    #[must_use]
    pub fn authenticate(
        self,
        check: impl Fn(Option<&str>) -> Result<String> + Send + Sync + 'static,
    ) -> Self {
        self.authenticate_by(Authenticate::new(check))
    }

    /// The same for an async check, such as one that asks a database. It is cloned for each request, and has eight seconds.
    #[must_use]
    pub fn authenticate_async<F>(
        self,
        check: impl FnOnce(Option<String>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<String>> + Send + 'static,
    {
        self.authenticate_by(Authenticate::awaiting(check))
    }

    /// The same for a check that the command line has made, and shares between its services.
    #[doc(hidden)]
    #[must_use]
    pub fn authenticate_by(self, check: Authenticate) -> Self {
        Self { authenticate: Some(check), ..self }
    }

    /// Runs each call in the span that this makes from its head, as from a `traceparent` header.
    #[must_use]
    pub fn trace(self, span: impl Fn(&Parts) -> Span + Send + Sync + 'static) -> Self {
        Self { trace: Some(Arc::new(span)), ..self }
    }

    /// A tonic server with the HTTP/2 settings that suit this service.
    ///
    /// The service works on any other too. But with tonic's defaults it is slower, and one exchange that is
    /// not being read can stall the others on its connection.
    pub fn server(&self) -> Server {
        Server::builder()
            .max_concurrent_streams(http2::MAX_STREAMS)
            .initial_stream_window_size(self.stream_window())
            .initial_connection_window_size(http2::CONNECTION_WINDOW)
            .max_frame_size(http2::MAX_FRAME)
            .http2_max_pending_accept_reset_streams(Some(http2::MAX_EARLY_RESETS))
            .http2_max_local_error_reset_streams(Some(http2::MAX_LATE_FRAMES))
            .http2_keepalive_interval(Some(self.keepalive))
            .http2_keepalive_timeout(Some(self.keepalive))
    }

    fn stream_window(&self) -> u32 {
        http2::stream_window(self.runtime.limits().memory_budget)
    }

    fn route(&self, request: Request<Body>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let _entered = self.trace.as_ref().map(|span| span(&head).entered());
        let mut principal = principal(self.authenticate.as_ref(), &head.headers, head.extensions.get());
        if let Some(principal) = (&mut principal).now_or_never() {
            return self.answer(principal, &head, body).unwrap_or_else(Status::into_http);
        }
        let service = self.clone();
        respond_later(
            principal.map(move |principal| service.answer(principal, &head, body)).in_current_span(),
        )
    }

    fn answer(&self, principal: Result<String>, head: &Parts, body: Body) -> Result<Response<Body>, Status> {
        let principal = principal.map_err(|refusal| to_status(&refusal))?;
        let account = account(&self.runtime, &principal);
        let reader = Reader::new(chunks(body), self.max_message_bytes)
            .counted(&account, self.stream_window() as usize);
        let method = head.uri.path().rsplit('/').next().unwrap_or_default();
        if airport::is_spoken(&head.headers) {
            let airport = Airport::new(self, principal, account.clone(), &head.headers);
            return Ok(respond(&head.headers, account, airport.answer(method.to_owned(), reader)));
        }
        let native = Native::new(self.runtime.clone(), principal, self.max_message_bytes);
        Ok(match method {
            "DoExchange" => respond(&head.headers, account, native.do_exchange(reader)),
            "DoGet" => respond(&head.headers, account, native.do_get(reader)),
            "GetFlightInfo" => respond(&head.headers, account, native.get_flight_info(reader)),
            "GetSchema" => respond(&head.headers, account, native.get_schema(reader)),
            "DoAction" => respond(&head.headers, account, native.do_action(reader)),
            "ListActions" => respond(&head.headers, account, native.list_actions(reader)),
            "ListFlights" => respond(&head.headers, account, native.list_flights(reader)),
            _ => Err(Status::unimplemented(
                "unknown_method: the methods are DoExchange, DoGet, GetFlightInfo, GetSchema, DoAction, \
                 ListActions and ListFlights",
            ))?,
        })
    }
}

impl NamedService for FlightService {
    const NAME: &'static str = SERVICE;
}

impl tower_service::Service<Request<Body>> for FlightService {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        ready(Ok(self.route(request)))
    }
}

impl fmt::Debug for FlightService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FlightService").field("runtime", &self.runtime).finish_non_exhaustive()
    }
}
