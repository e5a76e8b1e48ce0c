//! Notices a chunk of input that Airport sends twice.
//!
//! If an answer has several chunks, another pipeline can read its end. The pipeline that began it then sends its input
//! again. Input may also just repeat, so only a chunk whose answer had several is watched for.

use std::sync::{Arc, Mutex, PoisonError};

use anabranch_core::Result;
use arrow::array::RecordBatch;

use crate::wire::status::exhausted;

/// Shared by the input of an exchange and its answers.
#[derive(Clone, Default)]
pub(super) struct Resends(Arc<Mutex<Chunks>>);

#[derive(Default)]
struct Chunks {
    /// Airport waits for the end of an answer before it sends more, so this is the chunk that is being answered.
    latest: Option<RecordBatch>,
    watched: Vec<RecordBatch>,
}

impl Resends {
    pub(super) fn admit(&self, chunk: RecordBatch) -> Result<RecordBatch> {
        let mut chunks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if chunks.watched.contains(&chunk) {
            let problem = "rows had to wait past the limit max_joined_reply_bytes, and then a chunk of the table came \
                twice, as it does when Airport mixes up a UNION ALL; materialize a union, or else raise the limit";
            return Err(exhausted("reply_too_large", problem));
        }
        chunks.latest = Some(chunk.clone());
        Ok(chunk)
    }

    pub(super) fn watch_latest(&self) {
        let chunks = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        chunks.watched.extend(chunks.latest.take());
    }
}
