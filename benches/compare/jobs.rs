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

/// The warm-up records every answer. Without `is_job`, each round calls for them.
pub fn replay(is_job: bool, load: Load) -> Result<Work> {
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
        let batches = Vec::from_iter((0..load.batches()).map(|at| Ok(all.slice(at * load.rows, load.rows))));
        let call =
            is_job.then(|| home.path().display().to_string()).into_iter().fold(Call::new("f"), Call::job);
        round += 1;
        let output: Vec<_> = threads.block_on(async {
            runtime.call(call, all.schema(), stream::iter(batches)).await?.try_collect().await
        })?;
        let numbers = output.iter().flat_map(first_column).copied();
        ensure!(numbers.eq((0..rows as i64).map(|n| 3 * n)), "the answers are not those of the rows");
        ensure!(paid.load(Relaxed) == if is_job { rows } else { round * rows }, "a row was called for twice");
        Ok(Observed::default())
    }))
}
