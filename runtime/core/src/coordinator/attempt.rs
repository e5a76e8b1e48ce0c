//! One attempt at a substream, as the store sees it: a beginning, a spool that arrives in chunks, and a commit.

use anabranch_store::Commit;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;

use super::Coordinator;
use crate::Result;
use crate::batch::{self, CHUNK_BYTES, weight};
use crate::error::Phase;
use crate::handler::{check_same_columns, nullable};
use crate::limits::exceeded;
use crate::memory::Charge;

pub(crate) struct Attempt {
    coordinator: Coordinator,
    id: anabranch_store::Attempt,
    /// The batches of the spool's next chunk, which share a schema.
    buffered: Vec<RecordBatch>,
    buffered_bytes: usize,
    chunks: u32,
    stored_bytes: u64,
    memory: Charge,
}

impl Coordinator {
    /// The first `input_schema` becomes the execution's, so bind to it first: the function may refuse it.
    pub(crate) async fn begin(&self, substream: u64, input_schema: Option<&SchemaRef>) -> Result<Attempt> {
        let offered = input_schema.map(offer).transpose()?;
        let begun = self.store.begin(self.invocation.id, substream, offered).await?;
        self.check_schema(substream, input_schema, begun.input_schema)?;
        let (buffered, buffered_bytes, chunks, stored_bytes) = Default::default();
        let (coordinator, memory) = (self.clone(), self.invocation.services.memory.used.charge(0));
        Ok(Attempt { coordinator, id: begun.attempt, buffered, buffered_bytes, chunks, stored_bytes, memory })
    }

    /// Refuses a substream whose columns are not those that the store has for the execution.
    pub(super) fn check_schema(
        &self,
        substream: u64,
        own: Option<&SchemaRef>,
        stored: Option<Bytes>,
    ) -> Result<()> {
        match own.zip(stored) {
            Some((own, stored)) if stored != offer(own)? => {
                check_same_columns(&batch::decode(&stored)?.0, own)
                    .map_err(|error| self.invocation.locate(error, Some(substream), Phase::Input))
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn offer(input_schema: &SchemaRef) -> Result<Bytes> {
    batch::encode(&nullable(input_schema), &[])
}

impl Attempt {
    /// The batches count for at least `source_weight`, the weight of an input that they may keep alive.
    pub(crate) async fn spool(&mut self, batches: Vec<RecordBatch>, source_weight: usize) -> Result<()> {
        self.buffered_bytes += source_weight.saturating_sub(batches.iter().map(weight).sum());
        for batch in batches {
            if self.buffered.first().is_some_and(|first| first.schema_ref() != batch.schema_ref()) {
                self.flush().await?;
            }
            self.buffered_bytes += weight(&batch);
            self.buffered.push(batch);
            self.memory.resize(self.buffered_bytes);
            if self.buffered_bytes >= CHUNK_BYTES || self.coordinator.invocation.services.memory.is_spent() {
                self.flush().await?;
            }
        }
        Ok(())
    }

    /// Makes this snapshot and the spool stand for the substream.
    pub(crate) async fn commit(&mut self, snapshot: Bytes) -> Result<()> {
        self.flush().await?;
        Ok(self
            .coordinator
            .store
            .commit(self.id, Commit { state: snapshot, spool_chunks: self.chunks })
            .await?)
    }

    /// Frees the spool of an attempt that failed.
    pub(crate) async fn abandon(&self) {
        if self.chunks > 0 {
            // What cannot be freed now goes at the seal, or with the execution.
            let _ = self.coordinator.store.abandon(self.id).await;
        }
    }

    async fn flush(&mut self) -> Result<()> {
        let Some(first) = self.buffered.first() else { return Ok(()) };
        let chunk = batch::encode(first.schema_ref(), &self.buffered)?;
        (self.buffered, self.buffered_bytes) = (Vec::new(), 0);
        self.stored_bytes += chunk.len() as u64;
        let limit = self.coordinator.invocation.limits().max_spool_bytes;
        if self.stored_bytes > limit {
            return Err(exceeded("spool_too_large", "the spool", "max_spool_bytes", limit));
        }
        // Counted first, so that a chunk whose write is cancelled half-way is still abandoned.
        self.chunks += 1;
        self.coordinator.store.put_spool_chunk(self.id, self.chunks - 1, chunk).await?;
        self.memory.resize(0);
        Ok(())
    }
}
