//! `http_fetch` with its default settings, in this process, against a mock API on loopback.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anabranch::functions::{self, Access};
use anabranch::{Call, Input, Runtime, SqliteStore};
use anyhow::ensure;
use arrow::array::{AsArray, RecordBatch, StringArray};
use axum::Router;
use axum::http::{StatusCode, Uri};
use futures::{TryStreamExt, stream};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::load::Load;
use crate::measure::{Observed, Work};

const LATENCY: Duration = Duration::from_millis(50);

/// What the API answers to its n-th request.
pub type Statuses = fn(usize) -> StatusCode;

pub fn never_failing(_: usize) -> StatusCode {
    StatusCode::OK
}

pub fn one_in_twenty_failing(request: usize) -> StatusCode {
    match request % 40 {
        0 => StatusCode::TOO_MANY_REQUESTS,
        20 => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::OK,
    }
}

/// Enriches a row for each of the load's batches. Every row must get its own body, in order.
/// With `is_job`, each round records a new job.
pub fn fetch(statuses: Statuses, is_job: bool, load: Load) -> anyhow::Result<Work> {
    let threads = tokio::runtime::Runtime::new()?;
    let listener = threads.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let host = listener.local_addr()?.to_string();
    let mut serving = JoinSet::new();
    serving.spawn_on(async move { axum::serve(listener, api(statuses)).await }, threads.handle());

    let functions = functions::http(&Access::default().with_host(&host)?);
    let home = tempfile::tempdir()?;
    let builder =
        Runtime::builder().functions(functions).store(SqliteStore::open(home.path().join("jobs.db"))?);
    let (runtime, mut round) = (threads.block_on(async { builder.build() })?, 0);
    let paths: Vec<_> = (0..load.batches()).map(|row| format!("/users/{row}")).collect();
    let urls = StringArray::from_iter_values(paths.iter().map(|path| format!("http://{host}{path}")));
    let batch = RecordBatch::try_from_iter([("url", Arc::new(urls) as _)])?;
    Ok(Box::new(move || {
        ensure!(serving.try_join_next().is_none(), "the mock API has stopped");
        round += 1;
        let job = is_job.then(|| format!("{} {round}", home.path().display()));
        let call = job.into_iter().fold(Call::new("http_fetch"), Call::job);
        let inputs = stream::iter([Ok(Input::Batch(batch.clone())), Ok(Input::End)]);
        let result: Vec<_> = threads.block_on(async {
            let replies = runtime.exchange(call, batch.schema(), inputs).await?;
            replies.into_rows().try_collect().await
        })?;
        let column = |name| result.iter().flat_map(move |batch| batch[name].as_string::<i32>());
        let error = column("error").flatten().next();
        ensure!(error.is_none(), "a row failed: {error:?}");
        ensure!(column("body").flatten().eq(&paths), "the bodies are not those of the rows");
        Ok(Observed::default())
    }))
}

fn api(statuses: Statuses) -> Router {
    let requests = Arc::new(AtomicUsize::new(0));
    Router::new().fallback(move |uri: Uri| {
        let status = statuses(requests.fetch_add(1, Ordering::Relaxed));
        async move {
            tokio::time::sleep(LATENCY).await;
            (status, uri.path().to_owned())
        }
    })
}
