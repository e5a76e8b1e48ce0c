//! What a substream costs PostgreSQL: `commit-cost postgres://...`, on a database that is yours to load.

use std::time::{Duration, Instant};

use anabranch::PostgresStore;
use anabranch::store::{Commit, Count, Definition, ExecutionId, Store};
use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};

const LEASE: Duration = Duration::from_secs(3600);
/// Substreams in all, how many run at once, and the bytes of each one's state.
const CASES: [(u64, usize, usize); 4] =
    [(2000, 1, 100), (10_000, 16, 100), (2000, 16, 64 << 10), (300, 16, 1 << 20)];
/// The default limit on executions.
const LIMITS: Count = Count { all: 100_000, own: 100_000 };
const STORED_EXECUTIONS: [usize; 2] = [100, 20_000];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).context("usage: commit-cost postgres://...")?;
    let store = PostgresStore::connect(&url).await?;
    for (substreams, at_once, bytes) in CASES {
        let rate = substreams as f64 / fan_out(&store, substreams, at_once, bytes).await?.as_secs_f64();
        println!("{rate:8.0} substreams a second, {at_once} at once, with states of {bytes} bytes");
    }
    for stored in STORED_EXECUTIONS {
        println!("{:8.2?} to open an execution beside {stored} others", open_beside(&store, stored).await?);
    }
    Ok(())
}

async fn create(store: &PostgresStore) -> Result<ExecutionId> {
    let id = ExecutionId::random();
    let definition =
        Definition { principal: String::new(), function: "f".into(), state_version: 0, call: "".into() };
    store.create(id, definition, LEASE).await?;
    Ok(id)
}

/// Each substream does what a replica that has not seen the execution does: load, begin and commit.
async fn fan_out(store: &PostgresStore, substreams: u64, at_once: usize, bytes: usize) -> Result<Duration> {
    let (id, commit) = (create(store).await?, &Commit { state: vec![7; bytes].into(), spool_chunks: 0 });
    let run = async |substream| {
        store.load(id).await?;
        store.commit(store.begin(id, substream, None).await?.attempt, commit.clone()).await
    };
    let started = Instant::now();
    stream::iter(0..substreams).map(Ok).try_for_each_concurrent(at_once, run).await?;
    let elapsed = started.elapsed();
    store.seal(id, substreams).await?;
    store.release(id).await?;
    Ok(elapsed)
}

/// The median time to check the limit on executions, and to create one more.
async fn open_beside(store: &PostgresStore, stored: usize) -> Result<Duration> {
    let mut ids: Vec<_> =
        stream::iter(0..stored).map(|_| create(store)).buffer_unordered(16).try_collect().await?;
    let mut times = Vec::new();
    for _ in 0..51 {
        let started = Instant::now();
        ensure!(store.bound("", LIMITS).await?.own >= ids.len() as u64, "executions are missing");
        ids.push(create(store).await?);
        times.push(started.elapsed());
    }
    stream::iter(ids).map(Ok).try_for_each_concurrent(16, |id| store.release(id)).await?;
    times.sort();
    Ok(times[times.len() / 2])
}
