//! Cuts sorted rows anew, so that no key is in two batches.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;

use super::block::Layout;
use super::merge::first_where;
use crate::batch::weight;
use crate::memory::Account;
use crate::{Reservation, Result};

pub(super) struct WholeKeys {
    /// The last key so far, and its rows, which the next batch may add to.
    key: Vec<u8>,
    held: Vec<RecordBatch>,
    bytes: usize,
    memory: Reservation,
}

impl WholeKeys {
    pub(super) fn new(account: &Account) -> Self {
        Self {
            key: Vec::new(),
            held: Vec::new(),
            bytes: 0,
            memory: account.hold("one key with all its rows", 0),
        }
    }

    /// Takes the next batch, and gives the rows of the keys that it shows to be whole.
    pub(super) fn push(&mut self, layout: &Layout, batch: &RecordBatch) -> Result<Option<RecordBatch>> {
        let (keys, last) = (layout.keys(batch)?, batch.num_rows() - 1);
        let start = first_where(0..last, |row| keys.row(row) == keys.row(last));
        let mut whole = None;
        if keys.row(last).data() != self.key {
            self.hold(batch.slice(0, start))?;
            (whole, self.key) = (self.take()?, keys.row(last).data().to_vec());
        }
        self.hold(batch.slice(start, batch.num_rows() - start)).map(|()| whole)
    }

    fn hold(&mut self, rows: RecordBatch) -> Result<()> {
        self.bytes += weight(&rows);
        self.held.push(rows);
        // As they are held, as they are joined, and what the handler makes of them.
        self.memory.resize(3 * self.bytes)
    }

    /// The rows that are held.
    pub(super) fn take(&mut self) -> Result<Option<RecordBatch>> {
        let (held, _) = (std::mem::take(&mut self.held), std::mem::take(&mut self.bytes));
        Ok(held.first().map(|first| concat_batches(first.schema_ref(), &held)).transpose()?)
    }
}

/// Where a key begins near the middle of a batch, or 0 if it has only one.
pub(super) fn middle(layout: &Layout, batch: &RecordBatch) -> Result<usize> {
    let (keys, rows) = (layout.keys(batch)?, batch.num_rows());
    Ok(match first_where(0..rows, |row| keys.row(row) >= keys.row(rows / 2)) {
        0 => first_where(0..rows, |row| keys.row(row) > keys.row(0)) % rows,
        start => start,
    })
}
