//! One attempt at a substream, as the store sees it: a beginning, a spool that arrives in chunks, and a commit.

use anabranch_store::Commit;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;

use super::Coordinator;
use crate::Result;
use crate::batch::{self, Chunk, weight};
use crate::error::Phase;
use crate::handler::{check_same_columns, nullable};
use crate::limits::exceeded;
use crate::memory::{Account, Reservation};

pub(crate) struct Attempt {
    coordinator: Coordinator,
    id: anabranch_store::Attempt,
    /// The batches of the spool's next chunk, which share a schema.
    buffered: Chunk,
    /// What they may keep alive of the input, beyond their own weight.
    kept_alive: usize,
    chunks: u32,
    stored_bytes: u64,
    account: Account,
    memory: Reservation,
}

impl Coordinator {
    /// The first `input_schema` becomes the execution's, so bind to it first: the function may refuse it.
    pub(crate) async fn begin(
        &self,
        substream: u64,
        input_schema: Option<&SchemaRef>,
        account: &Account,
    ) -> Result<Attempt> {
        let offered = input_schema.map(offer).transpose()?;
        let begun = self.store.begin(self.invocation.id, substream, offered).await?;
        self.check_schema(substream, input_schema, begun.input_schema)?;
        Ok(Attempt {
            coordinator: self.clone(),
            id: begun.attempt,
            buffered: Chunk::default(),
            kept_alive: 0,
            chunks: 0,
            stored_bytes: 0,
            account: account.clone(),
            memory: account.hold("a spool", 0),
        })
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
        self.kept_alive += source_weight.saturating_sub(batches.iter().map(weight).sum());
        for batch in batches {
            if self.buffered.first().is_some_and(|first| first.schema_ref() != batch.schema_ref()) {
                self.flush().await?;
            }
            self.buffered.push(batch)?;
            self.memory.set(self.buffered.bytes() + self.kept_alive);
            if self.buffered.is_full(self.account.chunk_bytes(), self.kept_alive) {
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
        let Some(schema) = self.buffered.first().map(RecordBatch::schema) else { return Ok(()) };
        let chunk = self.buffered.take(&schema)?;
        self.kept_alive = 0;
        self.stored_bytes += chunk.len() as u64;
        let limit = self.coordinator.invocation.limits().max_spool_bytes;
        if self.stored_bytes > limit {
            return Err(exceeded("spool_too_large", "the spool", "max_spool_bytes", limit));
        }
        self.coordinator.invocation.services.disk.admit(chunk.len()).await?;
        // Counted first, so that a chunk whose write is cancelled half-way is still abandoned.
        self.chunks += 1;
        self.coordinator.store.put_spool_chunk(self.id, self.chunks - 1, chunk).await?;
        self.memory.set(0);
        Ok(())
    }
}
