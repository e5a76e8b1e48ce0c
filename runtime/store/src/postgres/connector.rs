//! Makes the pool's connections, to whichever of a URL's hosts takes writes.
//!
//! tokio-postgres can try several hosts too, but its timeout ends once TCP has connected, so a host that accepts
//! and then says nothing would hold it for ever.

use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use deadpool_postgres::{ClientWrapper, ConfigConnectImpl, Connect};
use tokio::net::lookup_host;
use tokio::time::{Instant, timeout};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, TargetSessionAttrs};
use tokio_postgres::types::Type;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::failure::failure;
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_PORT: u16 = 5432;
/// A host that has kept a caller waiting for this long, until it gave up, is tried last by the next.
const SLOW: Duration = Duration::from_secs(1);

pub(super) type Pool = deadpool::managed::Pool<Connector>;

pub(super) struct Connector {
    config: Config,
    hosts: usize,
    /// The host to start with: the last that worked.
    first: AtomicUsize,
    dialer: ConfigConnectImpl<MakeRustlsConnect>,
    /// What the URL says of [`Connection::prepares`].
    prepares: Option<bool>,
}

pub(super) struct Connection {
    pub(super) client: ClientWrapper,
    /// Whether statements keep a name and a plan. Behind a pooler, the name could be another client's.
    pub(super) prepares: bool,
}

impl Connector {
    pub(super) fn new(
        config: Config,
        tls: MakeRustlsConnect,
        prepares: Option<bool>,
    ) -> Result<Self, &'static str> {
        let (names, addresses) = (config.get_hosts().len(), config.get_hostaddrs().len());
        let hosts = names.max(addresses);
        if hosts == 0 {
            return Err("it names no host");
        }
        if ![0, hosts].contains(&names.min(addresses)) || ![0, 1, hosts].contains(&config.get_ports().len()) {
            return Err("its hosts, hostaddrs and ports differ in number");
        }
        Ok(Self { config, hosts, first: AtomicUsize::new(0), dialer: ConfigConnectImpl { tls }, prepares })
    }

    /// Tries each address of one host.
    async fn connect(&self, host: usize) -> Result<Connection> {
        let ports = self.config.get_ports();
        let port = ports.get(host).or(ports.first()).copied().unwrap_or(DEFAULT_PORT);
        let name = self.config.get_hosts().get(host);
        let addresses = match (self.config.get_hostaddrs().get(host), name) {
            (None, Some(Host::Tcp(name))) => {
                let found = self.in_time(lookup_host((name.as_str(), port))).await?;
                let found =
                    found.map_err(|error| Error::Unavailable(format!("cannot find {name:?}: {error}")))?;
                found.map(|address| Some(address.ip())).collect()
            }
            (address, _) => vec![address.copied()],
        };
        let mut outcome = Err(Error::Unavailable("its host has no address".into()));
        for address in addresses {
            let config = narrowed(&self.config, name, address, port);
            match self.in_time(self.log_in(&config)).await.flatten() {
                Ok(connection) => return Ok(connection),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    async fn log_in(&self, config: &Config) -> Result<Connection> {
        let (client, task) = self.dialer.connect(config).await.map_err(failure)?;
        let client = ClientWrapper::new(client, task);
        let prepares = match self.prepares {
            Some(prepares) => prepares,
            None => is_direct(&client, config).await?,
        };
        Ok(Connection { client, prepares })
    }

    async fn in_time<T>(&self, step: impl Future<Output = T>) -> Result<T> {
        let limit = self.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let late = |_| Error::Unavailable(format!("no connection within connect_timeout = {limit:?}"));
        timeout(limit, step).await.map_err(late)
    }
}

impl Manager for Connector {
    type Type = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection> {
        let (first, mut failures) = (self.first.load(Relaxed), Vec::new());
        for host in (first..self.hosts).chain(0..first) {
            let waiting = Waiting { connector: self, host, since: Instant::now() };
            let outcome = self.connect(host).await;
            drop(waiting);
            match outcome {
                Ok(connection) => {
                    self.first.store(host, Relaxed);
                    return Ok(connection);
                }
                Err(Error::Unavailable(cause)) if self.hosts > 1 => {
                    failures.push(format!("host {}: {cause}", host + 1));
                }
                Err(error) if self.hosts > 1 => failures.push(format!("host {}: {error}", host + 1)),
                Err(error) => return Err(error),
            }
        }
        Err(Error::Unavailable(failures.join("; ")))
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Error> {
        if connection.client.is_closed() { Err(RecycleError::message("it is closed")) } else { Ok(()) }
    }
}

/// Whether the server's session began with our own start-up message. A pooler begins its sessions itself, and
/// passes `application_name` on with a `SET`.
async fn is_direct(client: &ClientWrapper, config: &Config) -> Result<bool> {
    let sql =
        "SELECT FROM pg_settings WHERE name = 'application_name' AND source = 'client' AND setting = $1";
    let found = client.query_typed(sql, &[(&config.get_application_name(), Type::TEXT)]).await;
    Ok(!found.map_err(failure)?.is_empty())
}

/// Passes over a slow host when it is dropped. A readiness probe gives up before `connect_timeout`, and would
/// otherwise never reach the next host.
struct Waiting<'a> {
    connector: &'a Connector,
    host: usize,
    since: Instant,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.since.elapsed() >= SLOW {
            let Connector { first, hosts, .. } = self.connector;
            first.store((self.host + 1) % hosts, Relaxed);
        }
    }
}

/// The settings of `all`, for one address. A `Config` cannot forget a host, so this copies the rest.
fn narrowed(all: &Config, name: Option<&Host>, address: Option<IpAddr>, port: u16) -> Config {
    let mut one = Config::new();
    match name {
        Some(Host::Tcp(name)) => _ = one.host(name),
        #[cfg(unix)]
        Some(Host::Unix(directory)) => _ = one.host_path(directory),
        None => {}
    }
    address.map(|address| one.hostaddr(address));
    all.get_user().map(|user| one.user(user));
    all.get_password().map(|password| one.password(password));
    all.get_dbname().map(|database| one.dbname(database));
    all.get_options().map(|options| one.options(options));
    all.get_application_name().map(|application| one.application_name(application));
    all.get_tcp_user_timeout().map(|&limit| one.tcp_user_timeout(limit));
    all.get_keepalives_interval().map(|interval| one.keepalives_interval(interval));
    all.get_keepalives_retries().map(|retries| one.keepalives_retries(retries));
    one.port(port).keepalives(all.get_keepalives()).keepalives_idle(all.get_keepalives_idle());
    one.ssl_mode(all.get_ssl_mode()).ssl_negotiation(all.get_ssl_negotiation());
    one.channel_binding(all.get_channel_binding());
    // A standby may lag, and finalize would then read older states than those that were sealed.
    one.target_session_attrs(TargetSessionAttrs::ReadWrite);
    one
}
