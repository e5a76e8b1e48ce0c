//! The server under test: the real runtime and Flight service, with functions and a store that misbehave.
//!
//! It takes orders on stdin and reports on stdout, a line of JSON each, and ends when stdin does.

mod functions;
mod python;
mod store;

use std::future::pending;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anabranch::flight::{FlightService, serve};
use anabranch::store::Store;
use anabranch::{Limits, PostgresStore, Runtime, SqliteStore};
use anyhow::{Context, Result};
use fastrand::Rng;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

pub use self::functions::{AGGREGATE, BAD_ROWS, BUFFERING, KEYED, PAGED, SCALAR, TABLE_IN_OUT, pages_of};
use self::store::FaultyStore;
pub use self::store::Sabotage;

#[derive(clap::Args)]
pub struct Settings {
    #[arg(long)]
    seed: u64,
    #[arg(long)]
    store: String,
    #[arg(long)]
    sabotage: Option<Sabotage>,
    #[arg(long)]
    memory_budget: usize,
    #[arg(long)]
    python: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Whether handlers and the store are to fail.
    Stormy(bool),
    /// Sets or lifts the offset past which no file can be written.
    LimitFiles(Option<u64>),
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Listening(SocketAddr),
    /// It is ready, or has carried out an order.
    Done,
    Fault(String),
    /// One that was not planned.
    Panic(String),
}

impl Report {
    /// It is written at once, so that a kill does not lose it.
    fn send(&self) {
        let line = serde_json::to_string(self).expect("a report is plain data");
        // This fails only if the harness has gone, and then stdin ends too.
        _ = writeln!(std::io::stdout(), "{line}");
    }
}

/// Decides which faults happen.
struct Weather {
    stormy: AtomicBool,
    rng: Mutex<Rng>,
}

impl Weather {
    /// In a storm, says yes once in `odds` times, and reports the fault.
    fn brings(&self, fault: &str, odds: u32) -> bool {
        let happens = self.stormy.load(Ordering::SeqCst) && self.rng.lock().u32(..odds) == 0;
        if happens {
            Report::Fault(fault.into()).send();
        }
        happens
    }
}

pub async fn run(Settings { seed, store, sabotage, memory_budget, python }: Settings) -> Result<()> {
    std::panic::set_hook(Box::new(|panic| Report::Panic(panic.to_string()).send()));
    // With this signal caught, a write past the file size limit fails, and does not end the process.
    let _caught = signal(SignalKind::from_raw(nix::libc::SIGXFSZ))?;

    let weather = Arc::new(Weather { stormy: false.into(), rng: Rng::with_seed(seed).into() });
    let inner: Arc<dyn Store> = match store.starts_with("postgres://") {
        true => Arc::new(PostgresStore::connect(&store).await?),
        false => Arc::new(SqliteStore::open(store)?),
    };
    let jobs = inner.clone().job_store().context("the store keeps no jobs")?;
    let store = FaultyStore { inner, jobs, weather: weather.clone(), sabotage, aggregates: Mutex::default() };
    // So few restarts that some failures reach the client.
    let mut limits = Limits::default();
    (limits.max_restarts, limits.restart_backoff) = (1, Duration::from_millis(1));
    limits.memory_budget = memory_budget;
    let functions = match &python {
        Some(interpreter) => python::pool(interpreter).await?.functions(),
        None => functions::all(&weather).into(),
    };
    let runtime = Runtime::builder().functions(functions).store(store).limits(limits).build()?;

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    Report::Listening(listener.local_addr()?).send();
    tokio::select! {
        served = serve(listener, FlightService::new(runtime), pending()) => Ok(served?),
        obeyed = obey(&weather) => obeyed,
        killing = python::kill_workers(&weather), if python.is_some() => killing,
    }
}

async fn obey(weather: &Weather) -> Result<()> {
    let (usual, ceiling) = getrlimit(Resource::RLIMIT_FSIZE)?;
    let mut orders = BufReader::new(stdin()).lines();
    loop {
        Report::Done.send();
        let Some(line) = orders.next_line().await? else { return Ok(()) };
        match serde_json::from_str(&line)? {
            Order::Stormy(stormy) => weather.stormy.store(stormy, Ordering::SeqCst),
            Order::LimitFiles(bytes) => setrlimit(Resource::RLIMIT_FSIZE, bytes.unwrap_or(usual), ceiling)?,
        }
    }
}
