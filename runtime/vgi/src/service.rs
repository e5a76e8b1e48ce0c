//! The service, and how it is set up.

use std::fmt;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Error, ExecutionId, Result, Runtime};
use arrow::datatypes::SchemaRef;
use futures::future::join;
use tokio::io::{AsyncRead, AsyncWrite};

use tokio_util::task::AbortOnDropHandle;

use crate::connection::Connection;
use crate::held::{Executions, FanOut, Held};
use crate::http::{RecentCalls, Sealer};
use crate::init::Init;

type Authenticate = Box<dyn Fn(Option<&str>) -> Result<String> + Send + Sync>;

/// Serves a runtime to VGI clients. Clones share their executions, which span connections and transports.
#[derive(Clone)]
pub struct VgiService(pub(crate) Arc<Service>);

pub(crate) struct Service {
    pub(crate) runtime: Runtime,
    pub(crate) catalog: String,
    pub(crate) max_message_bytes: usize,
    pub(crate) executions: Arc<Executions>,
    pub(crate) sealer: Sealer,
    pub(crate) recent_calls: Arc<RecentCalls>,
    pub(crate) unsequenced_over_http: bool,
    pub(crate) authenticate: Option<Authenticate>,
    _expiry: AbortOnDropHandle<((), ())>,
}

/// The service, as one caller sees it.
pub(crate) struct Session {
    pub(crate) service: Arc<Service>,
    pub(crate) principal: String,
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
        Connection::new(Session { service: self.0.clone(), principal: String::new() }, socket)
            .serve(shutdown)
            .await
    }
}

impl fmt::Debug for VgiService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VgiService").field("catalog", &self.0.catalog).finish_non_exhaustive()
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
    /// The name in `ATTACH 'name'`. It is `anabranch` by default.
    pub fn catalog(self, name: impl Into<String>) -> Self {
        Self { catalog: name.into(), ..self }
    }

    /// The largest message, and the largest HTTP body, that is accepted.
    pub fn max_message_bytes(self, max_message_bytes: usize) -> Self {
        Self { max_message_bytes, ..self }
    }

    /// The secret that seals HTTP cursors: at least 32 bytes that cannot be guessed. A stream can go on in any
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
        Self { authenticate: Some(Box::new(check)), ..self }
    }

    /// Starts the service. Call it within a tokio runtime.
    pub fn build(self) -> Result<VgiService> {
        let Self {
            runtime,
            catalog,
            max_message_bytes,
            cursor_key,
            cursor_lifetime,
            unsequenced_over_http,
            authenticate,
        } = self;
        let sealer = Sealer::new(cursor_key.as_deref(), cursor_lifetime)?;
        let executions = Arc::<Executions>::default();
        let recent_calls = Arc::<RecentCalls>::default();
        let lease = runtime.limits().execution_lease;
        let expiry = join(executions.clone().expire_idle(lease), recent_calls.clone().forget_idle());
        let _expiry = AbortOnDropHandle::new(
            tokio::runtime::Handle::try_current().map_err(Error::invalid)?.spawn(expiry),
        );
        let service = Service {
            runtime,
            catalog,
            max_message_bytes,
            executions,
            sealer,
            recent_calls,
            unsequenced_over_http,
            authenticate,
            _expiry,
        };
        Ok(VgiService(Arc::new(service)))
    }
}

impl fmt::Debug for VgiServiceBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VgiServiceBuilder").field("catalog", &self.catalog).finish_non_exhaustive()
    }
}

impl Session {
    /// Opens an execution that this process holds, or joins one.
    pub(crate) async fn fan_out(&self, init: &Init, input_schema: &SchemaRef) -> Result<Arc<FanOut>> {
        if let Some(id) = init.execution {
            return self.service.executions.fan_out(&self.principal, id);
        }
        let fan_out = FanOut::open(&self.service.runtime, init.call.clone(), input_schema.clone()).await?;
        self.service.executions.hold(&self.principal, fan_out.id(), Held::FanOut(fan_out.clone()));
        Ok(fan_out)
    }
}

/// A substream number that no other stream has, in any process.
pub(crate) fn mint_substream() -> u64 {
    substream_named(ExecutionId::random().as_bytes())
}

/// The number that stands for a client's name of a substream.
pub(crate) fn substream_named(name: &[u8]) -> u64 {
    use sha2::{Digest, Sha256};
    Sha256::digest(name).iter().take(size_of::<u64>()).fold(0, |number, byte| number << 8 | u64::from(*byte))
        >> 1
}
