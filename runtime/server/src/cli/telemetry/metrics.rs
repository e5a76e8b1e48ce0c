//! The runtime's meters in Prometheus's text format, with gauges that are read at each scrape.

use std::path::Path;
use std::time::Duration;

use anabranch_core::Runtime;
use metrics::{describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use crate::cli::store::StoreLocation;

/// From a kernel on one batch to the default call deadline.
const BUCKET_SECONDS: [f64; 14] =
    [0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 10.0, 30.0, 60.0, 300.0];
const UPKEEP_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(in crate::cli) struct Metrics(PrometheusHandle);

impl Metrics {
    /// Call it before the runtime is built, which looks its meters up once.
    pub(in crate::cli) fn install() -> anyhow::Result<Self> {
        let recorder = PrometheusBuilder::new().set_buckets(&BUCKET_SECONDS)?.build_recorder();
        let handle = recorder.handle();
        if metrics::set_global_recorder(recorder).is_err() {
            tracing::warn!("/metrics will be empty: the meters go to the recorder that this program has set");
        }
        describe_counter!("anabranch_calls_total", "Handler calls that have ended.");
        describe_counter!("anabranch_rows_total", "Rows into and out of functions.");
        describe_counter!("anabranch_bytes_total", "Bytes of Arrow data into and out of functions.");
        describe_counter!("anabranch_restarts_total", "Restarts from a snapshot.");
        describe_counter!("anabranch_retries_total", "Calls and requests that were made again for rows.");
        describe_counter!("anabranch_failed_rows_total", "Rows that failed without failing their call.");
        describe_counter!("anabranch_reused_rows_total", "Rows that got their answer from a job.");
        describe_counter!("anabranch_failures_total", "Substreams that failed.");
        describe_histogram!("anabranch_call_seconds", "How long handler calls took.");
        describe_histogram!(
            "anabranch_queue_wait_seconds",
            "How long the calls that had to wait for a worker did."
        );
        Ok(Self(handle))
    }

    /// Folds samples into their buckets. Without it they would pile up from one scrape to the next.
    pub(in crate::cli) async fn keep_up(&self) {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            self.0.run_upkeep();
        }
    }

    pub(in crate::cli) fn render(
        &self,
        runtime: &Runtime,
        store: &StoreLocation,
        stored: Option<u64>,
    ) -> String {
        let activity = runtime.activity();
        let file_bytes = store.path().map_or(0, |path| bytes_on_disk(path));
        let set = |name: &'static str, help: &'static str, value: f64| {
            describe_gauge!(name, help);
            gauge!(name).set(value);
        };
        let stuck = runtime.stuck_functions().count();
        let stored = stored.map_or(f64::NAN, |count| count as f64);
        set("anabranch_substreams", "Open substreams.", activity.substreams as f64);
        set("anabranch_running_calls", "Handler calls that hold a worker.", activity.running_calls as f64);
        set("anabranch_overdue_calls", "Running calls that nobody waits for.", activity.overdue_calls as f64);
        set("anabranch_stuck_functions", "Functions with a call past their deadline.", stuck as f64);
        set("anabranch_memory_bytes", "Bytes that count against the budget.", activity.memory_bytes as f64);
        set("anabranch_memory_budget_bytes", "The memory budget.", runtime.limits().memory_budget as f64);
        set("anabranch_stored_executions", "Executions in the store.", stored);
        set("anabranch_store_bytes", "The size of the store's files.", file_bytes as f64);
        self.0.render()
    }
}

/// A SQLite file with its write-ahead log.
fn bytes_on_disk(path: &Path) -> u64 {
    let size = |suffix| {
        let mut path = path.as_os_str().to_owned();
        path.push(suffix);
        std::fs::metadata(path).map_or(0, |file| file.len())
    };
    size("") + size("-wal")
}
