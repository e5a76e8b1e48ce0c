//! What a substream is told.

use anabranch_filter::Delta;
use arrow::array::RecordBatch;
use futures::{Stream, StreamExt, stream};

use crate::{Result, Validators};

/// A message to a substream.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Input {
    /// Rows to answer. They must be valid Arrow data, as every batch made in safe Rust is.
    Batch(RecordBatch),
    /// Changes the advisory filters, for the output of every later message. One that is rejected fails the
    /// substream. Sliced input keeps the filters that it started with.
    Filters(Delta),
    /// What the client knows of its cached answer to the next batch, or to a scan that has not begun.
    Validators(Validators),
    /// Asks for the next page, or for a scan's next batch, under [`Paging::OnRequest`](crate::Paging::OnRequest).
    Resume,
    /// The input is complete. Messages that merely stop may have been cut off, so they never count as this.
    End,
}

impl Input {
    /// The messages for a stream of batches whose end is the end of the input.
    pub fn from_batches<S>(batches: S) -> impl Stream<Item = Result<Self>> + Send + 'static
    where
        S: Stream<Item = Result<RecordBatch>> + Send + 'static,
    {
        batches.map(|batch| batch.map(Self::Batch)).chain(stream::iter([Ok(Self::End)]))
    }
}
