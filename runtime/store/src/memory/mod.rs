//! The store that lives and dies with the process.

mod execution;
mod payload;
mod queue;
mod scratch;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use self::execution::Execution;
use self::payload::{Budget, Payload};
pub use self::scratch::{Scratch, ScratchBlock};
use crate::census::{Census, Creations};
use crate::{
    Attempt, Begun, Commit, CommittedState, Count, Definition, Error, ExecutionId, Record, Recording, Result,
    Slot, Store, rules,
};

/// A [`Store`] that keeps nothing past the end of the process.
///
/// Pieces of work stay in memory. States, spools and results do too, up to a total for the whole store, and past it go to
/// anonymous files in the temporary directory. Leases follow tokio's clock.
pub struct MemoryStore {
    executions: RwLock<HashMap<ExecutionId, Mutex<Execution>>>,
    budget: Arc<Budget>,
    creations: Creations,
    census: Census,
}

impl MemoryStore {
    /// An empty store that keeps up to 64 MiB of states, spools and results in memory.
    pub fn new() -> Self {
        Self::spilling_past(64 << 20)
    }

    /// An empty store that keeps up to `bytes` of states, spools and results in memory.
    pub fn spilling_past(bytes: usize) -> Self {
        Self {
            executions: RwLock::default(),
            budget: Budget::new(bytes),
            creations: Creations::default(),
            census: Census::default(),
        }
    }

    /// Runs `work` on a live execution.
    fn with<T>(&self, id: ExecutionId, work: impl FnOnce(&mut Execution) -> Result<T>) -> Result<T> {
        let executions = self.executions.read();
        let mut execution = executions.get(&id).ok_or(Error::UnknownExecution)?.lock();
        if execution.is_live(Instant::now()) { work(&mut execution) } else { Err(Error::UnknownExecution) }
    }

    /// Runs `work` on a live execution, and restarts the lease unless it is refused.
    fn write<T>(&self, id: ExecutionId, work: impl FnOnce(&mut Execution) -> Result<T>) -> Result<T> {
        self.with(id, |execution| work(execution).inspect(|_| execution.renew(Instant::now())))
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("executions", &self.executions.read().len()).finish()
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn create(&self, id: ExecutionId, mut definition: Definition, lease: Duration) -> Result<()> {
        // A checkpoint is stored as a call, and is as large as its state.
        let call = Payload::keep(std::mem::take(&mut definition.call), &self.budget, Arc::default()).await?;
        let mut executions = self.executions.write();
        if executions.contains_key(&id) {
            return Err(rules::already_created());
        }
        self.creations.add(&definition.principal);
        executions.insert(id, Mutex::new(Execution::new(id, definition, call, lease)));
        Ok(())
    }

    async fn load(&self, id: ExecutionId) -> Result<Record> {
        self.with(id, |execution| Ok(execution.load()))?.read().await
    }

    async fn count(&self, principal: &str) -> Result<Count> {
        let (now, mut count) = (Instant::now(), Count::default());
        for execution in
            self.executions.read().values().map(Mutex::lock).filter(|execution| execution.is_live(now))
        {
            count.all += 1;
            count.own += u64::from(execution.principal() == principal);
        }
        Ok(count)
    }

    async fn bound(&self, principal: &str, limits: Count) -> Result<Count> {
        self.census.bound(self, principal, self.creations.mark(principal), limits).await
    }

    async fn chunk_bytes(&self) -> Result<u64> {
        Ok(self.budget.total())
    }

    async fn probe(&self) -> Result<()> {
        Ok(())
    }

    async fn renew(&self, id: ExecutionId) -> Result<()> {
        self.write(id, |_| Ok(()))
    }

    async fn release(&self, id: ExecutionId) -> Result<()> {
        let execution = self.executions.write().remove(&id).ok_or(Error::UnknownExecution)?;
        if execution.into_inner().is_live(Instant::now()) { Ok(()) } else { Err(Error::UnknownExecution) }
    }

    async fn expire(&self) -> Result<u64> {
        let now = Instant::now();
        // Collected, so that they are freed after the lock is let go.
        let expired: Vec<_> =
            self.executions.write().extract_if(|_, execution| !execution.get_mut().is_live(now)).collect();
        Ok(expired.len() as u64)
    }

    async fn enqueue(&self, id: ExecutionId, pieces: Vec<Bytes>) -> Result<()> {
        self.write(id, |execution| execution.enqueue(pieces))
    }

    async fn claim(&self, id: ExecutionId, substream: u64, nth: u64) -> Result<Option<Bytes>> {
        self.write(id, |execution| execution.claim(substream, nth))
    }

    async fn begin(&self, id: ExecutionId, substream: u64, input_schema: Option<Bytes>) -> Result<Begun> {
        self.write(id, |execution| execution.begin(substream, None, input_schema))
    }

    async fn begin_turn(&self, turn: Attempt, input_schema: Option<Bytes>) -> Result<Begun> {
        self.write(turn.execution, |execution| {
            execution.begin(turn.substream, Some(turn.number), input_schema)
        })
    }

    async fn put_spool_chunk(&self, attempt: Attempt, index: u32, chunk: Bytes) -> Result<()> {
        let file = self.with(attempt.execution, |execution| execution.spool_file(attempt))?;
        let chunk = Payload::keep(chunk, &self.budget, file).await?;
        self.write(attempt.execution, |execution| execution.put_spool_chunk(attempt, index, chunk))
    }

    async fn commit(&self, attempt: Attempt, commit: Commit) -> Result<()> {
        let file = self.with(attempt.execution, |execution| execution.spool_file(attempt))?;
        let state = Payload::keep(commit.state, &self.budget, file).await?;
        self.write(attempt.execution, |execution| execution.commit(attempt, state, commit.spool_chunks))
    }

    async fn abandon(&self, attempt: Attempt) -> Result<()> {
        self.write(attempt.execution, |execution| {
            execution.abandon(attempt);
            Ok(())
        })
    }

    async fn slots(&self, id: ExecutionId) -> Result<Vec<Slot>> {
        self.with(id, |execution| Ok(execution.slots()))
    }

    async fn seal(&self, id: ExecutionId, substreams: u64) -> Result<Record> {
        self.write(id, |execution| execution.seal(Some(substreams)))?.read().await
    }

    async fn seal_turns(&self, id: ExecutionId) -> Result<Record> {
        self.write(id, |execution| execution.seal(None))?.read().await
    }

    async fn states(&self, id: ExecutionId, from: u64, max_bytes: usize) -> Result<Vec<CommittedState>> {
        let mut page = Vec::new();
        for (attempt, (state, spool_chunks)) in
            self.with(id, |execution| execution.states(from, max_bytes))?
        {
            page.push(CommittedState {
                attempt,
                commit: Commit { state: state.read().await?, spool_chunks },
            });
        }
        Ok(page)
    }

    async fn spool_chunk(&self, attempt: Attempt, index: u32) -> Result<Bytes> {
        self.with(attempt.execution, |execution| execution.spool_chunk(attempt, index))?.read().await
    }

    async fn put_result_chunk(&self, id: ExecutionId, key: u64, index: u32, chunk: Bytes) -> Result<()> {
        let file = self.with(id, |execution| execution.result_file(key))?;
        let chunk = Payload::keep(chunk, &self.budget, file).await?;
        self.write(id, |execution| execution.put_result_chunk(key, index, chunk))
    }

    async fn abandon_recording(&self, id: ExecutionId, key: u64) -> Result<()> {
        self.write(id, |execution| {
            execution.abandon_recording(key);
            Ok(())
        })
    }

    async fn record(&self, id: ExecutionId, recording: Recording) -> Result<Recording> {
        self.write(id, |execution| execution.record(recording))
    }

    async fn result_chunk(&self, id: ExecutionId, index: u32) -> Result<Bytes> {
        self.with(id, |execution| execution.result_chunk(index))?.read().await
    }
}
