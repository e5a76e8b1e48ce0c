//! Sorting and grouping more rows than fit in memory, for a finalize.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortColumn;
use futures::StreamExt;

use crate::sort::sort;
use crate::{Batches, Context, Result};

impl<A> Context<A> {
    /// Sorts batches of one schema by the columns that `by` gives for each. Equal rows keep their order.
    ///
    /// It sorts runs that fit the memory budget, spills them to a temporary file, and merges them. `by` gets rows
    /// whose dictionaries, runs and views are unpacked, and may get the same ones again.
    ///
    /// While it reads, it gives batches without rows. Pass them on from finalize: each ends a handler call, so
    /// a sort of any size keeps to the deadline.
    pub fn sort<F>(&self, batches: Batches, by: F) -> Batches
    where
        F: Fn(&RecordBatch) -> Result<Vec<SortColumn>> + Send + Sync + 'static,
    {
        Batches::new(sort(
            batches.boxed(),
            Arc::new(by),
            false,
            &self.scope.account,
            &self.scope.environment.disk,
        ))
    }

    /// Like [`sort`](Self::sort), but rows that are equal by those columns are never parted: each batch holds all
    /// the rows of its keys. A key whose rows do not fit in memory is refused.
    pub fn group<F>(&self, batches: Batches, by: F) -> Batches
    where
        F: Fn(&RecordBatch) -> Result<Vec<SortColumn>> + Send + Sync + 'static,
    {
        Batches::new(sort(
            batches.boxed(),
            Arc::new(by),
            true,
            &self.scope.account,
            &self.scope.environment.disk,
        ))
    }
}
