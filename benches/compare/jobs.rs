//! A cheap scalar under a job on SQLite, in this process.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anabranch::{Call, Function, Runtime, SqliteStore};
use anyhow::{Result, ensure};
use arrow::array::{Int64Array, RecordBatch};
use futures::{TryStreamExt, stream};

use crate::handlers::first_column;
use crate::load::Load;
use crate::measure::{Observed, Work};

/// Each round is a new job.
pub fn record(load: Load) -> Result<Work> {
    run(load, |round| round)
}

/// Each round after the warm-up has all its answers recorded.
pub fn replay(load: Load) -> Result<Work> {
    run(load, |_| 0)
}

fn run(load: Load, job_of: fn(usize) -> usize) -> Result<Work> {
    let (threads, home, paid) =
        (tokio::runtime::Runtime::new()?, tempfile::tempdir()?, Arc::new(AtomicUsize::new(0)));
    let counted = paid.clone();
    let triple = Function::from_fn("f", ["n"], move |n: i64| {
        counted.fetch_add(1, Relaxed);
        3 * n
    });
    let builder = Runtime::builder().function(triple).store(SqliteStore::open(home.path().join("jobs.db"))?);
    let (runtime, rows, mut round) =
        (threads.block_on(async { builder.build() })?, load.batches() * load.rows, 0);
    let all =
        RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(0..rows as i64)) as _)])?;
    Ok(Box::new(move || {
        let (job, batches) =
            (job_of(round), (0..load.batches()).map(|at| Ok(all.slice(at * load.rows, load.rows))));
        let (call, batches) =
            (Call::new("f").job(format!("{} {job}", home.path().display())), Vec::from_iter(batches));
        round += 1;
        let output: Vec<_> = threads.block_on(async {
            runtime.call(call, all.schema(), stream::iter(batches)).await?.try_collect().await
        })?;
        let numbers = output.iter().flat_map(first_column).copied();
        ensure!(numbers.eq((0..rows as i64).map(|n| 3 * n)), "the answers are not those of the rows");
        ensure!(paid.load(Relaxed) == (job + 1) * rows, "a row was called for twice");
        Ok(Observed::default())
    }))
}
