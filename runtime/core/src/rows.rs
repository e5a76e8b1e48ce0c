//! A function's output as plain batches.

use std::fmt;
use std::future::ready;
use std::pin::Pin;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};

use crate::Result;

/// The rows that a function gave, as a stream of batches, none of them empty.
///
/// An error is its last item. Dropping it cancels the work, and frees what that held.
#[must_use = "dropping it cancels the work"]
pub struct Rows {
    schema: SchemaRef,
    batches: Option<BoxStream<'static, Result<RecordBatch>>>,
}

impl Rows {
    /// Wraps batches of this schema that came some other way, such as from a remote runtime.
    pub fn from_batches(
        schema: SchemaRef,
        batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Self {
        Self { schema, batches: Some(batches.try_filter(|batch| ready(batch.num_rows() > 0)).boxed()) }
    }

    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Reads to the end, and joins the rows into one batch.
    pub async fn concat(self) -> Result<RecordBatch> {
        let schema = self.schema.clone();
        Ok(arrow::compute::concat_batches(&schema, &self.try_collect::<Vec<_>>().await?)?)
    }
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(batches) = &mut self.batches else { return Poll::Ready(None) };
        let next = std::task::ready!(batches.poll_next_unpin(cx));
        if !matches!(next, Some(Ok(_))) {
            self.batches = None;
        }
        Poll::Ready(next)
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").field("schema", &self.schema).finish_non_exhaustive()
    }
}
