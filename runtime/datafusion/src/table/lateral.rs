//! Puts each input row beside the rows that answer it.

use std::collections::VecDeque;
use std::sync::Arc;

use anabranch_core::Reply;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::compute::{cast, take_arrays};
use datafusion::arrow::datatypes::{DataType, UInt64Type};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use parking_lot::Mutex;

/// The batches that one substream has been sent, and has not fully answered.
#[derive(Clone, Default)]
pub(super) struct Unanswered(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    batches: VecDeque<RecordBatch>,
    /// The numbers of the first batch, and of its first row.
    sequence: u64,
    first_row: u64,
    /// How many rows a scalar has given.
    answered: u64,
}

impl Unanswered {
    pub(super) fn push(&self, batch: RecordBatch) {
        self.0.lock().batches.push_back(batch);
    }

    /// The input's columns for each row of a reply. Without `parent_rows` it answers row for row.
    pub(super) fn beside(&self, reply: &Reply, parent_rows: Option<&ArrayRef>) -> Result<Vec<ArrayRef>> {
        let queue = &mut *self.0.lock();
        while queue.sequence < reply.sequence
            && let Some(answered) = queue.batches.pop_front()
        {
            (queue.sequence, queue.first_row) =
                (queue.sequence + 1, queue.first_row + answered.num_rows() as u64);
        }
        let start = queue.answered;
        queue.answered += reply.batch.num_rows() as u64;
        let rows = match parent_rows {
            Some(rows) => cast(rows, &DataType::UInt64)?.as_primitive::<UInt64Type>().clone(),
            None => UInt64Array::from_iter_values(start..queue.answered),
        };
        let stray = || internal_datafusion_err!("a reply has a row that answers none of its batch");
        let batch = queue.batches.front().ok_or_else(stray)?;
        let within = |row: u64| row.checked_sub(queue.first_row).filter(|&it| it < batch.num_rows() as u64);
        Ok(take_arrays(
            batch.columns(),
            &rows.try_unary::<_, UInt64Type, _>(|it| within(it).ok_or_else(stray))?,
            None,
        )?)
    }
}
