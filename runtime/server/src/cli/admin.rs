//! `--admin`: health, readiness and metrics. It has a thread of its own, so it answers even while handlers
//! block all the others.

use std::io;
use std::time::Duration;

use anabranch_core::Runtime;
use anabranch_net::serve_http;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::FutureExt;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::store::StoreLocation;
use super::telemetry::metrics::Metrics;

const STORE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Admin {
    pub runtime: Runtime,
    pub store: StoreLocation,
    pub draining: CancellationToken,
    pub metrics: Metrics,
}

impl Admin {
    /// Serves until the guard is dropped, so it outlasts the drain that it reports.
    pub(super) fn spawn(self, listener: TcpListener) -> io::Result<DropGuard> {
        let thread = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        // A socket is woken by the runtime that it is registered with.
        let listener = {
            let _entered = thread.enter();
            TcpListener::from_std(listener.into_std()?)?
        };
        let stop = CancellationToken::new();
        let serving = stop.clone().run_until_cancelled_owned(self.serve(listener));
        std::thread::Builder::new().name("admin".into()).spawn(move || thread.block_on(serving))?;
        Ok(stop.drop_guard())
    }

    async fn serve(self, listener: TcpListener) {
        let routes = Router::new()
            .route("/healthz", get(health))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .fallback((StatusCode::NOT_FOUND, "the paths are /healthz, /readyz and /metrics\n"))
            .with_state(self.clone());
        tokio::join!(serve_http(listener.into(), routes, std::future::pending()), self.metrics.keep_up());
    }
}

/// The cause of a failure goes only to the log, because anybody may ask.
async fn ask_store<T>(question: impl Future<Output = anabranch_core::Result<T>>) -> Option<T> {
    match timeout(STORE_TIMEOUT, question).await {
        Ok(Ok(answer)) => return Some(answer),
        Ok(Err(error)) => tracing::warn!(%error, "the store failed a probe"),
        Err(_) => tracing::warn!("the store did not answer a probe within {STORE_TIMEOUT:?}"),
    }
    None
}

async fn health(State(Admin { runtime, .. }): State<Admin>) -> Response {
    let stuck: Vec<_> = runtime.stuck_functions().collect();
    let status = if stuck.is_empty() { "ok" } else { "stuck" };
    report(
        json!({"status": status, "stuck_functions": stuck, "overdue_calls": runtime.activity().overdue_calls}),
    )
}

async fn readiness(State(admin): State<Admin>) -> Response {
    let status = if admin.draining.is_cancelled() {
        "draining"
    } else if !matches!(admin.runtime.set_up().now_or_never(), Some(Ok(()))) {
        "setting_up"
    } else {
        ask_store(admin.runtime.probe_store()).await.map_or("store_unavailable", |()| "ok")
    };
    report(json!({"status": status}))
}

fn report(body: Value) -> Response {
    let code = if body["status"] == "ok" { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, [(CONTENT_TYPE, "application/json")], format!("{body}\n")).into_response()
}

async fn metrics(State(admin): State<Admin>) -> Response {
    let stored = ask_store(admin.runtime.stored_executions()).await;
    let text = admin.metrics.render(&admin.runtime, &admin.store, stored);
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response()
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::{SocketAddr, TcpStream};
    use std::sync::{Arc, Mutex, mpsc};

    use anabranch_core::arrow::array::{ArrayRef, Int64Array, RecordBatch};
    use anabranch_core::{Call, Function, Limits};
    use futures::{TryStreamExt, stream};

    use super::*;

    /// This blocks the only thread of the test's runtime, as a handler could.
    fn get(address: SocketAddr, path: &str) -> String {
        let mut socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        write!(socket, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        io::read_to_string(socket).unwrap()
    }

    #[tokio::test]
    async fn a_function_that_lost_its_workers_is_reported_while_the_runtime_is_blocked() {
        let (_unstick, stuck) = mpsc::channel::<()>();
        let stuck = Mutex::new(stuck);
        let hang =
            Function::from_fn("hang", ["n"], move |n: i64| stuck.lock().unwrap().recv().map_or(n, |()| n));
        let mut limits = Limits::default();
        limits.call_deadline = Duration::from_secs(1);
        let metrics = Metrics::install().unwrap();
        let runtime = Runtime::builder().function(hang.with_max_workers(1)).limits(limits).build().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (store, draining) = (StoreLocation::Memory, CancellationToken::new());
        let _admin = Admin { runtime: runtime.clone(), store, draining, metrics }.spawn(listener).unwrap();
        assert!(get(address, "/healthz").starts_with("HTTP/1.0 200"));

        let batch =
            RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![1])) as ArrayRef)]).unwrap();
        let rows = runtime.call(Call::new("hang"), batch.schema(), stream::iter([Ok(batch)])).await.unwrap();
        assert_eq!(rows.try_collect::<Vec<_>>().await.unwrap_err().reason(), "deadline_exceeded");
        let health = get(address, "/healthz");
        assert!(health.starts_with("HTTP/1.0 503"), "{health}");
        assert!(
            health.contains(r#"{"status":"stuck","stuck_functions":["hang"],"overdue_calls":1}"#),
            "{health}"
        );
        assert!(get(address, "/readyz").starts_with("HTTP/1.0 200"));
        assert!(get(address, "/metrics").contains("\nanabranch_overdue_calls 1\n"));
    }
}
