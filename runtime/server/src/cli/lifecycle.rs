//! The life of a process that serves: it starts a runtime, and drains when it is told to stop.

use std::pin::pin;
use std::time::Duration;

use anabranch_core::{Function, Runtime, RuntimeBuilder};
use anyhow::Context;
use futures::future::{FusedFuture, FutureExt};
use nix::sys::resource::Resource::RLIMIT_NOFILE;
use nix::sys::resource::{getrlimit, setrlimit};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tracing::{info, warn};

use super::python::Python;
use super::settings::Settings;
use super::signals::StopSignals;
use super::store::StoreLocation;

/// How long cancelled handlers get to return before the process exits without them.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);
/// How long their clients then get to hear of it.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the functions' resources get to shut down.
const RESOURCES_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Lifecycle {
    pub runtime: Runtime,
    pub store: StoreLocation,
    pub draining: CancellationToken,
    python: Python,
    signals: StopSignals,
    stops_with_stdin: bool,
    drain_timeout: Duration,
}

impl Lifecycle {
    pub(super) async fn start(
        program: &str,
        mut functions: Vec<Function>,
        builder: RuntimeBuilder,
        settings: &Settings,
    ) -> anyhow::Result<Self> {
        // The usual soft limit would stop the listeners at about a thousand connections.
        if let Err(error) =
            getrlimit(RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(RLIMIT_NOFILE, hard, hard))
        {
            tracing::debug!(%error, "could not raise the limit on open files");
        }
        // Before signals are caught, so that one ends an import that hangs.
        let python = settings.python.start(&mut functions, settings.limits().memory_budget).await?;
        let signals = StopSignals::catch().context("cannot catch signals")?;
        let store = settings.store(program)?;
        let mut builder = builder
            .functions(functions)
            .catalogs(python.catalogs())
            .limits(settings.limits())
            .job_store(StoreLocation::job_opener(Some(&store), program))
            .rehearsing_restarts(settings.rehearse_restarts);
        if let Some(store) = store.open().await? {
            builder = builder.shared_store(store);
        }
        let (runtime, draining) = (builder.build()?, CancellationToken::new());
        let (stops_with_stdin, drain_timeout) = (settings.stop_with_stdin, settings.drain_timeout);
        Ok(Self { runtime, store, python, signals, stops_with_stdin, draining, drain_timeout })
    }

    /// Completes when the listeners are to close.
    pub(super) fn draining(&self) -> WaitForCancellationFutureOwned {
        self.draining.clone().cancelled_owned()
    }

    /// Runs the listeners until they return, or are to be waited for no longer.
    pub(super) async fn run(
        mut self,
        serving: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let mut serving = pin!(serving.fuse());
        let outcome = tokio::select! {
            outcome = &mut serving => outcome,
            () = self.drain() => Ok(()),
        };
        if timeout(CANCEL_TIMEOUT, self.runtime.stop_calls()).await.is_err() {
            warn!("exiting although some handlers have not returned");
        }
        // A VGI client learns that its call was cancelled at its next request, and could misread a silent close.
        if !serving.is_terminated() {
            let _ = timeout(FAREWELL_TIMEOUT, serving).await;
        }
        shut_down_resources(&self.runtime).await;
        self.python.stop().await;
        info!("stopped");
        outcome
    }

    /// Starts the drain at the first signal, and returns when open calls are to be waited for no longer.
    async fn drain(&mut self) {
        let stdin_closed = async { tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await };
        tokio::select! {
            () = self.signals.next() => {}
            _ = stdin_closed, if self.stops_with_stdin => {}
        }
        self.draining.cancel();
        info!(drain_timeout = ?self.drain_timeout, "draining: new calls are refused, and open ones may finish");
        tokio::select! {
            () = sleep(self.drain_timeout) => warn!("drain_timeout has passed: cancelling the open calls"),
            () = self.signals.next() => warn!("a second signal came: cancelling the open calls"),
        }
    }
}

pub(super) async fn shut_down_resources(runtime: &Runtime) {
    if timeout(RESOURCES_TIMEOUT, runtime.shut_down_resources()).await.is_err() {
        warn!("exiting although some resources have not shut down within {RESOURCES_TIMEOUT:?}");
    }
}
