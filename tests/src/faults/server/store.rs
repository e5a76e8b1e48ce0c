//! A store that fails before and after its operations take effect, and can be told to break its contract.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anabranch::store::{
    Answer, Attempt, Begun, Commit, CommittedState, Count, Definition, Error, ExecutionId, Job, JobName,
    JobStore, Key, Record, Recorded, Recording, Result, Slot, Store,
};
use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::{AGGREGATE, Report, Weather};

const ODDS: u32 = 100;

/// Ways to break the store's contract, each of which the harness must notice.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Sabotage {
    /// Acknowledge some commits, and drop them
    DropCommits,
    /// Let the state that an attempt starts with stand, though its input has not ended
    CommitEarly,
    /// Acknowledge a later attempt, and keep the earlier commit
    KeepFirstCommit,
    /// Acknowledge some answers of jobs, and drop them
    DropAnswers,
}

pub(super) struct FaultyStore {
    pub inner: Arc<dyn Store>,
    pub jobs: Arc<dyn JobStore>,
    pub weather: Arc<Weather>,
    pub sabotage: Option<Sabotage>,
    /// The executions whose spool can only be groups that spilled.
    pub aggregates: Mutex<HashSet<ExecutionId>>,
}

impl FaultyStore {
    async fn disturb<T>(&self, operation: impl Future<Output = Result<T>>) -> Result<T> {
        if self.weather.brings("store error before the operation", ODDS) {
            return Err(self.failure());
        }
        let outcome = operation.await;
        if let Err(Error::Full(_) | Error::Unavailable(_)) = outcome {
            Report::Fault("store error from the back end".into()).send();
        } else if outcome.is_ok() && self.weather.brings("store error after the operation", ODDS) {
            return Err(self.failure());
        }
        outcome
    }

    fn failure(&self) -> Error {
        let kind = if self.weather.rng.lock().bool() { Error::Full } else { Error::Unavailable };
        kind("injected".into())
    }
}

#[async_trait]
impl JobStore for FaultyStore {
    async fn record_answers(
        &self,
        job: &JobName,
        retention: Duration,
        answers: Vec<Answer>,
    ) -> Result<Recorded> {
        let drops = self.sabotage == Some(Sabotage::DropAnswers) && self.weather.brings("answers dropped", 3);
        self.disturb(self.jobs.record_answers(job, retention, if drops { Vec::new() } else { answers })).await
    }

    async fn answers(&self, job: &JobName, keys: Vec<Key>, max_bytes: usize) -> Result<Vec<Option<Bytes>>> {
        self.disturb(self.jobs.answers(job, keys, max_bytes)).await
    }

    async fn jobs(&self, principal: Option<&str>) -> Result<Vec<Job>> {
        self.disturb(self.jobs.jobs(principal)).await
    }

    async fn delete_job(&self, job: &JobName) -> Result<bool> {
        self.disturb(self.jobs.delete_job(job)).await
    }

    async fn free_jobs(&self) -> Result<()> {
        self.disturb(self.jobs.free_jobs()).await
    }
}

#[async_trait]
impl Store for FaultyStore {
    fn job_store(self: Arc<Self>) -> Option<Arc<dyn JobStore>> {
        Some(self)
    }

    async fn create(&self, id: ExecutionId, definition: Definition, lease: Duration) -> Result<()> {
        self.aggregates.lock().extend((definition.function == AGGREGATE).then_some(id));
        self.disturb(self.inner.create(id, definition, lease)).await
    }

    async fn load(&self, id: ExecutionId) -> Result<Record> {
        self.disturb(self.inner.load(id)).await
    }

    async fn count(&self, principal: &str) -> Result<Count> {
        self.disturb(self.inner.count(principal)).await
    }

    async fn bound(&self, principal: &str, limits: Count) -> Result<Count> {
        self.disturb(self.inner.bound(principal, limits)).await
    }

    async fn chunk_bytes(&self) -> Result<u64> {
        self.disturb(self.inner.chunk_bytes()).await
    }

    async fn probe(&self) -> Result<()> {
        self.disturb(self.inner.probe()).await
    }

    async fn renew(&self, id: ExecutionId) -> Result<()> {
        self.disturb(self.inner.renew(id)).await
    }

    async fn release(&self, id: ExecutionId) -> Result<()> {
        self.disturb(self.inner.release(id)).await
    }

    async fn expire(&self) -> Result<u64> {
        self.disturb(self.inner.expire()).await
    }

    async fn enqueue(&self, id: ExecutionId, pieces: Vec<Bytes>) -> Result<()> {
        self.disturb(self.inner.enqueue(id, pieces)).await
    }

    async fn claim(&self, id: ExecutionId, substream: u64, nth: u64) -> Result<Option<Bytes>> {
        self.disturb(self.inner.claim(id, substream, nth)).await
    }

    async fn begin(&self, id: ExecutionId, substream: u64, input_schema: Option<Bytes>) -> Result<Begun> {
        let begun = self.disturb(self.inner.begin(id, substream, input_schema)).await?;
        if self.sabotage == Some(Sabotage::CommitEarly) {
            let no_ids = Bytes::from_static(&[0]);
            self.inner.commit(begun.attempt, Commit { state: no_ids, spool_chunks: 0 }).await?;
        }
        Ok(begun)
    }

    async fn begin_turn(&self, turn: Attempt, input_schema: Option<Bytes>) -> Result<Begun> {
        self.disturb(self.inner.begin_turn(turn, input_schema)).await
    }

    async fn put_spool_chunk(&self, attempt: Attempt, index: u32, chunk: Bytes) -> Result<()> {
        if self.aggregates.lock().contains(&attempt.execution) {
            Report::Fault("groups spilled".into()).send();
        }
        self.disturb(self.inner.put_spool_chunk(attempt, index, chunk)).await
    }

    async fn commit(&self, attempt: Attempt, commit: Commit) -> Result<()> {
        let stands = |slot: &Slot| slot.substream == attempt.substream && slot.committed;
        match self.sabotage {
            Some(Sabotage::DropCommits) if self.weather.brings("commit dropped", 10) => Ok(()),
            Some(Sabotage::KeepFirstCommit)
                if self.inner.slots(attempt.execution).await?.iter().any(stands) =>
            {
                Ok(())
            }
            _ => self.disturb(self.inner.commit(attempt, commit)).await,
        }
    }

    async fn abandon(&self, attempt: Attempt) -> Result<()> {
        self.disturb(self.inner.abandon(attempt)).await
    }

    async fn slots(&self, id: ExecutionId) -> Result<Vec<Slot>> {
        self.disturb(self.inner.slots(id)).await
    }

    async fn seal(&self, id: ExecutionId, substreams: u64) -> Result<Record> {
        self.disturb(self.inner.seal(id, substreams)).await
    }

    async fn seal_turns(&self, id: ExecutionId) -> Result<Record> {
        self.disturb(self.inner.seal_turns(id)).await
    }

    async fn states(&self, id: ExecutionId, from: u64, max_bytes: usize) -> Result<Vec<CommittedState>> {
        self.disturb(self.inner.states(id, from, max_bytes)).await
    }

    async fn spool_chunk(&self, attempt: Attempt, index: u32) -> Result<Bytes> {
        self.disturb(self.inner.spool_chunk(attempt, index)).await
    }

    async fn put_result_chunk(&self, id: ExecutionId, key: u64, index: u32, chunk: Bytes) -> Result<()> {
        self.disturb(self.inner.put_result_chunk(id, key, index, chunk)).await
    }

    async fn abandon_recording(&self, id: ExecutionId, key: u64) -> Result<()> {
        self.disturb(self.inner.abandon_recording(id, key)).await
    }

    async fn record(&self, id: ExecutionId, recording: Recording) -> Result<Recording> {
        self.disturb(self.inner.record(id, recording)).await
    }

    async fn result_chunk(&self, id: ExecutionId, index: u32) -> Result<Bytes> {
        self.disturb(self.inner.result_chunk(id, index)).await
    }
}
