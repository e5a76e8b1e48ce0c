//! A substream that is served in turns. Each turn is an attempt, numbered by its place in the stream.

use anabranch_store::{Attempt, Commit, Error as StoreError};
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;

use super::Coordinator;
use super::attempt::offer;
use crate::{Error, ErrorKind, Result, batch};

impl Coordinator {
    /// Only the first turn is announced beforehand. A later one that is cut off leaves no trace, just like one whose
    /// request never arrived.
    pub(crate) async fn begin_first_turn(&self, substream: u64, input_schema: &SchemaRef) -> Result<()> {
        // A substream that started over would number its turns from 1 again, and lose to its own earlier ones.
        let slots = self.store.slots(self.invocation.id).await?;
        if slots.iter().any(|slot| slot.substream == substream && slot.attempts > 1) {
            let message =
                "a substream of this id has taken input, and cannot start over: run the whole call again";
            return Err(Error::new(ErrorKind::FailedPrecondition, "substream_reused", message));
        }
        let begun = self.store.begin_turn(self.turn(substream, 1), Some(offer(input_schema)?)).await?;
        self.check_schema(substream, Some(input_schema), begun.input_schema)
    }

    /// Without a snapshot, the turn keeps the execution from being sealed until it is repeated or followed.
    pub(crate) async fn end_turn(
        &self,
        substream: u64,
        number: u64,
        snapshot: Option<Bytes>,
    ) -> Result<(), StoreError> {
        let turn = self.turn(substream, number);
        match snapshot {
            Some(state) => self.store.commit_turn(turn, Commit { state, spool_chunks: 0 }).await,
            None => self.store.begin_turn(turn, None).await.map(drop),
        }
    }

    /// A scan's stream is begun and committed as one turn, so that the store knows which streams are open.
    pub(crate) async fn note_reader(&self, substream: u64, has_ended: bool) -> Result<()> {
        match self.end_turn(substream, 1, has_ended.then(Bytes::new)).await {
            Err(StoreError::Sealed | StoreError::UnknownExecution) if has_ended => Ok(()),
            noted => Ok(noted?),
        }
    }

    fn turn(&self, substream: u64, number: u64) -> Attempt {
        Attempt { execution: self.invocation.id, substream, number }
    }

    /// A chunk of the recorded result, counted from 0. Past the last one it has no rows.
    pub(crate) async fn result_chunk(&self, index: u64) -> Result<RecordBatch> {
        let id = self.invocation.id;
        let recording = self.store.load(id).await?.result;
        let recording = recording.ok_or_else(|| Error::invalid("the execution has no recorded result"))?;
        let index = u32::try_from(index).ok().filter(|index| *index < recording.chunks);
        let (schema, batches) = batch::decode(&self.store.result_chunk(id, index.unwrap_or(0)).await?)?;
        Ok(concat_batches(&schema, batches.iter().filter(|_| index.is_some()))?)
    }
}
