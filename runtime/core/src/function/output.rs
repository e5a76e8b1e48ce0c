//! What handlers return.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};

use crate::{CacheControl, Log, Result};

/// The answer to one handler call: at most one batch, and what the runtime should know about it.
///
/// The batch has the schema that `bind` returned. Its columns are found by name, so it may leave out those
/// that are not [needed](crate::Context::needs_column).
#[derive(Debug, Default)]
#[must_use]
pub struct Output {
    pub(crate) batch: Option<RecordBatch>,
    pub(crate) parent_rows: Option<Vec<u32>>,
    pub(crate) more: bool,
    pub(crate) cache: Option<Box<CacheControl>>,
    pub(crate) logs: Vec<Log>,
    pub(crate) spooled: Vec<RecordBatch>,
    pub(crate) ends_piece: bool,
    /// What the handler says that its state takes after this call.
    pub(crate) state_size: usize,
}

impl Output {
    /// These rows.
    pub fn new(batch: RecordBatch) -> Self {
        Self { batch: Some(batch), ..Self::default() }
    }

    /// No rows.
    pub fn empty() -> Self {
        Self::default()
    }

    /// For a row transform, the input row that each output row came from, counted from 0 in the batch that
    /// `process` got. Without this, a batch that has rows must have one for each input row.
    pub fn with_parent_rows(self, parent_rows: Vec<u32>) -> Self {
        Self { parent_rows: Some(parent_rows), ..self }
    }

    /// Says whether the answer goes on. If it does, the runtime calls `resume` for the next page.
    pub fn with_more(self, more: bool) -> Self {
        Self { more, ..self }
    }

    /// Lets the client cache the answer. It is an error on any page but the first. In a scan it counts on a
    /// substream's first batch only, and for sliced input not at all.
    pub fn with_cache(self, cache: CacheControl) -> Self {
        Self { cache: Some(Box::new(cache)), ..self }
    }

    pub(crate) fn rows(&self) -> usize {
        self.batch.as_ref().map_or(0, RecordBatch::num_rows)
    }
}

impl From<RecordBatch> for Output {
    fn from(batch: RecordBatch) -> Self {
        Self::new(batch)
    }
}

/// A stream of batches: what finalize returns, and what a spool is read as.
#[must_use]
pub struct Batches(BoxStream<'static, Result<RecordBatch>>);

impl Batches {
    /// Wraps a stream. The runtime polls it for one batch at a time, each as a call of its own.
    pub fn new(batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static) -> Self {
        Self(batches.boxed())
    }

    /// No rows.
    pub fn empty() -> Self {
        Self::new(stream::empty())
    }
}

impl From<RecordBatch> for Batches {
    fn from(batch: RecordBatch) -> Self {
        Self::new(stream::iter([Ok(batch)]))
    }
}

impl From<Vec<RecordBatch>> for Batches {
    fn from(batches: Vec<RecordBatch>) -> Self {
        Self::new(stream::iter(batches).map(Ok))
    }
}

impl Stream for Batches {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches").finish_non_exhaustive()
    }
}
