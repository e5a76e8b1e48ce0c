//! One job, run again and again over parts of its rows. No call of its function gives the same answer twice, so an
//! answer that changes was paid for again.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use anabranch::arrow::array::{AsArray, RecordBatch, UInt64Array};
use anabranch::arrow::datatypes::UInt64Type;
use anabranch::{Call, Error, OnError};
use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use futures::future::try_join;
use futures::{TryStreamExt, stream};

use crate::server::{BAD_ROWS, PAGED, SCALAR, pages_of};
use crate::sky::{Sky, retry};

pub struct Job {
    name: String,
    function: &'static str,
    on_error: OnError,
    ids: Vec<u64>,
    /// What was received for each id and page.
    received: RefCell<HashMap<(u64, u64), u64>>,
}

impl Job {
    pub fn new(number: u32, rng: &mut Rng) -> Self {
        let on_error = if rng.bool() { OnError::Column } else { OnError::Fail };
        let ids = (0..rng.u8(1..40)).map(|_| rng.u64(..60));
        let ids =
            ids.filter(|id| on_error == OnError::Column || !id.is_multiple_of(BAD_ROWS)).chain([1]).collect();
        let function = if rng.bool() { SCALAR } else { PAGED };
        Self { name: format!("job {number}"), function, on_error, ids, received: RefCell::default() }
    }

    pub async fn during_the_storm(&self, sky: &Sky<'_>) -> Result<()> {
        let some = || retry(|| self.run(sky, 1 + sky.below(self.ids.len())));
        try_join(some(), some()).await?;
        some().await.map(drop)
    }

    pub async fn finish(&self, sky: &Sky<'_>) -> Result<()> {
        for _ in 0..2 {
            self.run(sky, self.ids.len()).await?;
        }
        sky.outcome(sky.client().delete_job(&self.name).await)?;
        sky.tally.count("checked: jobs");
        Ok(())
    }

    /// Runs this many of the rows, in a new order and new batches. Says whether all were answered.
    async fn run(&self, sky: &Sky<'_>, rows: usize) -> Result<bool> {
        let mut ids = self.ids.clone();
        sky.rng.borrow_mut().shuffle(&mut ids);
        ids.truncate(rows);
        let all = RecordBatch::try_from_iter([("id", Arc::new(UInt64Array::from(ids.clone())) as _)])?;
        let (schema, size) = (all.schema(), 1 + sky.below(rows));
        let batches = (0..rows).step_by(size).map(move |start| Ok(all.slice(start, size.min(rows - start))));
        let (call, mut output) =
            (Call::new(self.function).job(&self.name).on_error(self.on_error), Vec::new());
        let reading = async {
            let mut batches = sky.client().call(call, schema, stream::iter(batches)).await?;
            while let Some(batch) = batches.try_next().await? {
                output.extend(batch.column(0).as_primitive::<UInt64Type>());
            }
            Ok::<_, Error>(())
        };
        let is_whole = sky.outcome(reading.await)?.is_some();
        self.check(sky, &ids, &output, is_whole).map(|()| is_whole)
    }

    /// Even the part of an output that came before an error must be right, and must stand.
    fn check(&self, sky: &Sky<'_>, ids: &[u64], mut output: &[Option<u64>], is_whole: bool) -> Result<()> {
        let mut received = self.received.borrow_mut();
        for &id in ids {
            let pages = if self.function == SCALAR { 1 } else { pages_of(id) };
            if let [None, rest @ ..] = output {
                let may_fail =
                    id.is_multiple_of(BAD_ROWS) || (sky.stormy.get() && self.on_error == OnError::Column);
                ensure!(may_fail, "wrong answer: row {id} of {} failed for no cause", self.name);
                sky.tally.count("checked: failed rows");
                output = rest;
                continue;
            }
            for page in 0..pages {
                let answer = match output.split_off_first() {
                    None if !is_whole => return Ok(()),
                    Some(&Some(answer)) if answer >> 32 == id << 8 | page && !id.is_multiple_of(BAD_ROWS) => {
                        answer
                    }
                    other => bail!("wrong answer: {other:x?} for page {page} of row {id} of {}", self.name),
                };
                let first = *received.entry((id, page)).or_insert(answer);
                ensure!(answer == first, "paid twice: page {page} of row {id} of {} has changed", self.name);
            }
        }
        ensure!(output.is_empty(), "wrong answer: {} gave rows too many", self.name);
        Ok(())
    }
}
