//! The service, and how it is set up.

use std::fmt;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::front_end::{Account, Sessions, TableSession, account, home, sessions, with_home};
use anabranch_core::{ExecutionId, Result, Runtime};
use anabranch_net::{Authenticate, Stranger};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::connection::Connection;
use crate::http::{OpenCalls, Tokens};
use crate::processes::Processes;

/// Serves a runtime to VGI clients. Its executions span connections and transports.
#[derive(Clone)]
pub struct VgiService(pub(crate) Arc<Service>);

pub(crate) struct Service {
    pub(crate) runtime: Runtime,
    pub(crate) max_message_bytes: usize,
    pub(crate) tokens: Tokens,
    pub(crate) open_calls: OpenCalls,
    processes: Processes,
    pub(crate) unsequenced_over_http: bool,
    pub(crate) authenticate: Option<Authenticate>,
}

/// The service, as one caller sees it.
#[derive(Clone)]
pub(crate) struct Responder {
    pub(crate) service: Arc<Service>,
    pub(crate) principal: String,
    /// The client itself, if it is at the other end of a Unix socket.
    pub(crate) process: Option<Pid>,
}

impl VgiService {
    /// The default of [`max_message_bytes`](VgiServiceBuilder::max_message_bytes).
    pub const DEFAULT_MAX_MESSAGE_BYTES: usize = 64 << 20;

    /// Starts from the defaults.
    pub fn builder(runtime: Runtime) -> VgiServiceBuilder {
        VgiServiceBuilder {
            runtime,
            catalog: "anabranch".into(),
            max_message_bytes: Self::DEFAULT_MAX_MESSAGE_BYTES,
            cursor_key: None,
            cursor_lifetime: Duration::from_secs(3600),
            unsequenced_over_http: false,
            authenticate: None,
        }
    }

    /// Serves the calls of one byte stream, until the client closes it or `shutdown` completes between two calls.
    /// The protocol has no authentication there, so whoever can connect can call.
    pub async fn serve_connection(
        &self,
        socket: impl AsyncRead + AsyncWrite + Unpin,
        shutdown: impl Future<Output = ()>,
    ) -> io::Result<()> {
        self.connection(socket, Stranger::default(), None).serve(shutdown).await
    }

    pub(crate) fn connection<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
        stranger: Stranger,
        process: Option<Pid>,
    ) -> Connection<S> {
        Connection::new(
            Responder { service: self.0.clone(), principal: String::new(), process },
            socket,
            stranger,
        )
    }
}

impl fmt::Debug for VgiService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VgiService").field("catalog", &home(&self.0.runtime)).finish_non_exhaustive()
    }
}

/// Sets up a [`VgiService`].
#[must_use]
pub struct VgiServiceBuilder {
    runtime: Runtime,
    catalog: String,
    max_message_bytes: usize,
    cursor_key: Option<Vec<u8>>,
    cursor_lifetime: Duration,
    unsequenced_over_http: bool,
    authenticate: Option<Authenticate>,
}

impl VgiServiceBuilder {
    /// The name in `ATTACH 'name'` of the catalog that has every function. It is `anabranch` by default.
    pub fn catalog(self, name: impl Into<String>) -> Self {
        Self { catalog: name.into(), ..self }
    }

    /// The largest message, and the largest HTTP body, that is accepted.
    pub fn max_message_bytes(self, max_message_bytes: usize) -> Self {
        Self { max_message_bytes, ..self }
    }

    /// The secret that encrypts HTTP cursors: at least 32 bytes that cannot be guessed. A stream can go on in any
    /// process that has the same key and store. By default the key is random, and ends with the process.
    pub fn cursor_key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { cursor_key: Some(key.into()), ..self }
    }

    /// How long an HTTP stream may pause between two turns. An hour by default.
    pub fn cursor_lifetime(self, cursor_lifetime: Duration) -> Self {
        Self { cursor_lifetime, ..self }
    }

    /// Counts every buffering and aggregate call over HTTP, so that one which a client or a proxy repeats counts
    /// twice. By default a repeat counts once or is refused, and so are two equal batches of a buffering function.
    pub fn allow_unsequenced_over_http(self, allowed: bool) -> Self {
        Self { unsequenced_over_http: allowed, ..self }
    }

    /// Checks each HTTP request: given its `Authorization` header, this names the principal or refuses.
    pub fn authenticate(
        self,
        check: impl Fn(Option<&str>) -> Result<String> + Send + Sync + 'static,
    ) -> Self {
        self.authenticate_by(Authenticate::new(check))
    }

    /// The same for an async check, such as one that asks a database. It is cloned for each request, and has eight seconds.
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
    pub fn authenticate_by(self, check: Authenticate) -> Self {
        Self { authenticate: Some(check), ..self }
    }

    /// Starts the service. Call it within a tokio runtime.
    pub fn build(self) -> Result<VgiService> {
        let Self { runtime, catalog, max_message_bytes, unsequenced_over_http, authenticate, .. } = self;
        let tokens = Tokens::new(self.cursor_key.as_deref(), self.cursor_lifetime)?;
        let open_calls = OpenCalls::start()?;
        let service = Service {
            processes: Processes::watch(runtime.clone())?,
            runtime: with_home(&runtime, &catalog),
            max_message_bytes,
            tokens,
            open_calls,
            unsequenced_over_http,
            authenticate,
        };
        Ok(VgiService(Arc::new(service)))
    }
}

impl fmt::Debug for VgiServiceBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VgiServiceBuilder").field("catalog", &self.catalog).finish_non_exhaustive()
    }
}

impl Responder {
    pub(crate) fn sessions(&self) -> &Sessions {
        sessions(&self.service.runtime)
    }

    pub(crate) fn account(&self) -> Account {
        account(&self.service.runtime, &self.principal)
    }

    /// Notes that this client uses a session, which then ends with its process.
    pub(crate) fn uses(&self, session: ExecutionId) {
        if let Some(process) = self.process {
            self.service.processes.note(&self.service.runtime, session, process);
        }
    }

    pub(crate) fn table_session(&self, id: ExecutionId) -> Result<Arc<TableSession>> {
        self.sessions().find(&self.principal, id).inspect(|_| self.uses(id))
    }
}
