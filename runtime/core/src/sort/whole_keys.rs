//! Cuts sorted rows anew, so that no key is in two batches.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use futures::{StreamExt, TryStreamExt, stream};

use super::block::Layout;
use super::merge::first_where;
use super::{By, Stream};
use crate::batch::weight;
use crate::memory::Account;
use crate::{Reservation, Result};

/// It gives a batch, perhaps without rows, for each that it takes.
pub(crate) fn whole_keys(sorted: Stream, by: By, account: &Account) -> Stream {
    let memory = account.hold("a key with all its rows", 0);
    let cutter = Cutter {
        sorted: sorted.fuse().boxed(),
        by,
        layout: None,
        key: Vec::new(),
        held: Vec::new(),
        bytes: 0,
        memory,
    };
    let step = |mut cutter: Box<Cutter>| async { Ok(cutter.step().await?.map(|batch| (batch, cutter))) };
    stream::try_unfold(Box::new(cutter), step).boxed()
}

struct Cutter {
    sorted: Stream,
    by: By,
    layout: Option<Layout>,
    /// The last key so far, and its rows, which the next batch may add to.
    key: Vec<u8>,
    held: Vec<RecordBatch>,
    bytes: usize,
    memory: Reservation,
}

impl Cutter {
    async fn step(&mut self) -> Result<Option<RecordBatch>> {
        let Some(batch) = self.sorted.try_next().await? else { return self.give() };
        let Some(last) = batch.num_rows().checked_sub(1) else { return Ok(Some(batch)) };
        let layout = match &self.layout {
            Some(layout) => layout,
            None => self.layout.insert(Layout::new(&batch, self.by.clone())?),
        };
        let keys = layout.keys(&layout.unpack(&batch)?)?;
        let start = first_where(0..last, |row| keys.row(row) == keys.row(last));
        let mut whole = None;
        if keys.row(last).data() != self.key {
            self.hold(batch.slice(0, start))?;
            (whole, self.key) = (self.give()?, keys.row(last).data().to_vec());
        }
        self.hold(batch.slice(start, batch.num_rows() - start))?;
        Ok(Some(whole.unwrap_or_else(|| RecordBatch::new_empty(batch.schema()))))
    }

    fn hold(&mut self, rows: RecordBatch) -> Result<()> {
        self.bytes += weight(&rows);
        self.held.push(rows);
        // As they are held, as they are joined, and what the handler makes of them.
        self.memory.resize(3 * self.bytes)
    }

    fn give(&mut self) -> Result<Option<RecordBatch>> {
        let (held, _) = (std::mem::take(&mut self.held), std::mem::take(&mut self.bytes));
        Ok(held.first().map(|first| concat_batches(first.schema_ref(), &held)).transpose()?)
    }
}
