//! What an open costs, in a store that holds many executions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch::store::{Definition, ExecutionId};
use anabranch::{Call, Function, MemoryStore, Runtime, SqliteStore, Store};
use futures::{StreamExt, TryStreamExt, stream};
use tempfile::TempDir;

const STORED: usize = 99_000;

async fn median_open(runtime: &Runtime) -> Duration {
    let mut times = Vec::new();
    for _ in 0..51 {
        let started = Instant::now();
        let execution = runtime.open(Call::new("same")).await.unwrap();
        times.push(started.elapsed());
        execution.release().await.unwrap();
    }
    times.sort();
    times[times.len() / 2]
}

async fn an_open_costs_far_less_than_a_count(store: Arc<dyn Store>) {
    let definition =
        Definition { principal: String::new(), function: "same".into(), state_version: 0, call: "".into() };
    let create = |_| store.create(ExecutionId::random(), definition.clone(), Duration::MAX);
    stream::iter(0..STORED).map(create).buffer_unordered(512).try_collect::<()>().await.unwrap();
    let same = Function::from_fn("same", ["n"], |n: i64| n);
    let runtime = Runtime::builder().function(same).shared_store(store).build().unwrap();

    let started = Instant::now();
    assert_eq!(runtime.stored_executions().await.unwrap(), STORED as u64);
    let (count, open) = (started.elapsed(), median_open(&runtime).await);
    println!("beside {STORED} executions, a count takes {count:?} and an open {open:?}");
    assert!(open < count / 4);
}

#[tokio::test]
async fn in_memory() {
    an_open_costs_far_less_than_a_count(Arc::new(MemoryStore::new())).await;
}

#[tokio::test]
async fn on_sqlite() {
    let directory = TempDir::new().unwrap();
    an_open_costs_far_less_than_a_count(Arc::new(
        SqliteStore::open(directory.path().join("store.db")).unwrap(),
    ))
    .await;
}
