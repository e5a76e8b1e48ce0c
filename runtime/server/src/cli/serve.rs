//! `serve`: opens the listeners that were asked for, and says where they are.

use std::io;

use anabranch_core::Runtime;
use anabranch_flight::FlightService;
use anabranch_net::serve_http;
use anabranch_vgi::VgiService;
use anyhow::Context;
use axum::middleware::from_fn;
use futures::future::{LocalBoxFuture, try_join, try_join_all};
use futures::{FutureExt, TryFutureExt};

use super::address::Address;
use super::admin::Admin;
use super::lifecycle::Lifecycle;
use super::listeners::Listeners;
use super::security::Security;
use super::settings::Settings;
use super::socket_file::{SocketFile, serve_vgi};
use super::telemetry::Telemetry;
use super::telemetry::metrics::Metrics;
use super::telemetry::trace::{request_span, traced};
use super::{Cli, config, cursor_key, print};

pub(super) async fn run(cli: Cli, listeners: &Listeners, settings: &Settings) -> anyhow::Result<()> {
    let _telemetry = Telemetry::start(&cli.name, &settings.telemetry)?;
    config::warn_of_mistyped_variables(&cli.own_values);
    let security = Security::load(&listeners.security, cli.authenticate)?;
    let addresses = Addresses::checked(listeners, &security).await?;
    let metrics = addresses.admin.as_ref().map(|_| Metrics::install()).transpose()?;
    let permits = cli.permits.into_iter().chain(security.permit());
    let builder = permits.fold(Runtime::builder().catalogs(cli.catalogs), |builder, permit| {
        builder.permit(move |who, it| permit(who, it))
    });
    let life = Lifecycle::start(&cli.name, cli.functions, builder, settings).await?;
    security.tokens.iter().for_each(|tokens| tokens.warn_of_unknown_functions(&life.runtime));
    let (flight, vgi) = services(&life, cli.catalog, listeners, settings, &security)?;

    let (grpc, http) = if security.has_tls() { ("grpc+tls", "https") } else { ("grpc", "http") };
    let mut open = Open::default();
    let listener = security.protect(addresses.flight.bind(listeners.keepalive).await?, b"h2");
    let url = format!("{grpc}://{}", listener.local_addr()?);
    open.add("flight", &url, anabranch_flight::serve(listener, flight, life.draining()));
    if let Some(path) = &listeners.vgi_unix {
        let sockets = SocketFile::bind(path).await?.connections();
        let url = format!("unix://{}", std::path::absolute(path)?.display());
        open.add("vgi-unix", &url, serve_vgi(&vgi, sockets, None, life.draining()).map(Ok));
    }
    if let Some(address) = &addresses.vgi_tcp {
        let listener = address.bind(listeners.keepalive).await?;
        let url = format!("tcp://{}", listener.local_addr()?);
        open.add("vgi-tcp", &url, vgi.serve_tcp(listener, life.draining()).map(Ok));
    }
    if let Some(address) = &addresses.vgi_http {
        let listener = security.protect(address.bind(listeners.keepalive).await?, b"http/1.1");
        let url = format!("{http}://{}", listener.local_addr()?);
        open.add(
            "vgi-http",
            &url,
            serve_http(listener, vgi.router().layer(from_fn(traced)), life.draining()).map(Ok),
        );
    }
    let mut _admin = None;
    if let Some((address, metrics)) = addresses.admin.zip(metrics) {
        let listener = address.bind(listeners.keepalive).await?;
        open.announce("admin", &format!("http://{}", listener.local_addr()?));
        let (runtime, store, draining) = (life.runtime.clone(), life.store.clone(), life.draining.clone());
        _admin = Some(Admin { runtime, store, draining, metrics }.spawn(listener)?);
    }
    print(&open.lines)?;
    // The listeners are open meanwhile, so that probes are answered, and a call that comes early waits.
    let (runtime, draining) = (life.runtime.clone(), life.draining.clone());
    let set_up = async {
        let Some(set_up) = draining.run_until_cancelled(runtime.set_up()).await else { return Ok(()) };
        set_up?;
        print("ready\n")
    };
    life.run(try_join(set_up, try_join_all(open.servers)).map_ok(drop)).await
}

fn services(
    life: &Lifecycle,
    catalog: String,
    listeners: &Listeners,
    settings: &Settings,
    security: &Security,
) -> anyhow::Result<(FlightService, VgiService)> {
    let mut flight = FlightService::new(life.runtime.clone())
        .catalog(&catalog)
        .allow_airport_joins(listeners.airport_joins)
        .max_message_bytes(settings.max_message_bytes)
        .keepalive(listeners.keepalive)
        .trace(request_span);
    let mut vgi = VgiService::builder(life.runtime.clone())
        .catalog(catalog)
        .max_message_bytes(settings.max_message_bytes)
        .cursor_lifetime(listeners.cursor_lifetime)
        .allow_unsequenced_over_http(listeners.vgi_http_unsequenced);
    if listeners.vgi_http.is_some()
        && let Some(key) = cursor_key::find(listeners.cursor_key_file.as_deref(), &life.store)?
    {
        vgi = vgi.cursor_key(key);
    }
    if let Some(check) = &security.authenticate {
        flight = flight.authenticate_by(check.clone());
        vgi = vgi.authenticate_by(check.clone());
    }
    Ok((flight, vgi.build()?))
}

/// The TCP addresses. All are checked before any is bound, and before the store is touched.
struct Addresses {
    flight: Address,
    vgi_tcp: Option<Address>,
    vgi_http: Option<Address>,
    admin: Option<Address>,
}

impl Addresses {
    async fn checked(listeners: &Listeners, security: &Security) -> anyhow::Result<Self> {
        let flight = Address::resolve("--flight", &listeners.flight).await?;
        let vgi_tcp = Address::resolve_if_set("--vgi-tcp", listeners.vgi_tcp.as_deref()).await?;
        let vgi_http = Address::resolve_if_set("--vgi-http", listeners.vgi_http.as_deref()).await?;
        security.check(&flight)?;
        vgi_http.iter().try_for_each(|address| security.check(address))?;
        vgi_tcp.iter().try_for_each(|address| security.check_vgi_tcp(address))?;
        // It calls nothing and shows no data. If probes needed the waiver, it would be on for the others too.
        let admin = Address::resolve_if_set("--admin", listeners.admin.as_deref()).await?;
        Ok(Self { flight, vgi_tcp, vgi_http, admin })
    }
}

/// The listeners so far. None is announced until all are open.
#[derive(Default)]
struct Open<'a> {
    lines: String,
    servers: Vec<LocalBoxFuture<'a, anyhow::Result<()>>>,
}

impl<'a> Open<'a> {
    fn announce(&mut self, name: &str, url: &str) {
        self.lines += &format!("{name} {url}\n");
    }

    fn add(&mut self, name: &'a str, url: &str, server: impl Future<Output = io::Result<()>> + 'a) {
        self.announce(name, url);
        let server = server.map(move |ended| ended.with_context(|| format!("the {name} listener failed")));
        self.servers.push(server.boxed_local());
    }
}
