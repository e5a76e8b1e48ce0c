//! A runtime's stores, and what is done with them before an execution has a coordinator, or without one.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::{Count, Definition, Error as StoreError, MemoryStore, Store};
use bytes::Bytes;

use super::Coordinator;
use crate::call::Request;
use crate::invocation::{Invocation, Services};
use crate::{Call, ExecutionId, Limits, Result};

#[derive(Clone)]
pub(crate) struct Stores {
    durable: Arc<dyn Store>,
    /// For the executions that nobody could come back to.
    ephemeral: Arc<dyn Store>,
}

impl Stores {
    pub(crate) fn new(durable: Option<Arc<dyn Store>>, limits: &Limits) -> Self {
        let in_memory = || Arc::new(MemoryStore::spilling_past(limits.spill_threshold()));
        Self { durable: durable.unwrap_or_else(|| in_memory()), ephemeral: in_memory() }
    }

    /// A bound on how many executions are stored, of all principals and of this one, and exactly that at a limit.
    pub(crate) async fn bound(&self, principal: &str, limits: &Limits) -> Result<(usize, usize)> {
        let own = limits.max_executions_per_principal.map_or(u64::MAX, |own| own as u64);
        let count = self.durable.bound(principal, Count { all: limits.max_executions as u64, own }).await?;
        Ok((count.all as usize, count.own as usize))
    }

    /// Stores a new execution, with the pieces of its scan.
    pub(crate) async fn create(
        &self,
        invocation: &Arc<Invocation>,
        pieces: Vec<Bytes>,
    ) -> Result<Coordinator> {
        let (call, limits) = (&invocation.call, invocation.limits());
        // An ephemeral execution ends with its last handle, and so needs neither a lease nor a stored call.
        let (store, encoded, lease) = if call.ephemeral {
            (&self.ephemeral, Bytes::new(), Duration::MAX)
        } else {
            (&self.durable, call.request.encode()?, limits.execution_lease)
        };
        store.create(invocation.id, definition(invocation, call.function(), encoded), lease).await?;
        let coordinator = Coordinator::spawn(invocation.clone(), store.clone());
        if !pieces.is_empty() {
            store.enqueue(invocation.id, pieces).await?;
        }
        Ok(coordinator)
    }

    /// The coordinator of an execution that `principal` stored, and how many pieces it has.
    pub(crate) async fn load(
        &self,
        services: &Arc<Services>,
        id: ExecutionId,
        principal: &str,
    ) -> Result<(Coordinator, u64)> {
        let record = self.durable.load(id).await?;
        let Definition { principal: owner, state_version, call, .. } = record.definition;
        if owner != principal {
            return Err(StoreError::UnknownExecution.into());
        }
        let (invocation, _) =
            Invocation::new(services, id, Call::of(Request::decode(&call)?).principal(owner))?;
        invocation.check_state_version(state_version)?;
        Ok((Coordinator::spawn(invocation, self.durable.clone()), record.pieces))
    }

    /// Lets no more streams join an execution, unless one that takes turns is still open.
    pub(crate) async fn seal_ended(&self, id: ExecutionId) -> Result<()> {
        Ok(self.durable.seal_turns(id).await.map(drop)?)
    }

    pub(crate) async fn release(&self, id: ExecutionId) -> Result<()> {
        Ok(self.durable.release(id).await?)
    }

    pub(crate) async fn count(&self) -> Result<u64> {
        Ok(self.durable.count("").await?.all)
    }

    pub(crate) async fn chunk_bytes(self) -> Result<u64> {
        Ok(self.durable.chunk_bytes().await? + self.ephemeral.chunk_bytes().await?)
    }

    pub(crate) async fn probe(&self) -> Result<()> {
        Ok(self.durable.probe().await?)
    }

    /// Deletes the executions that their callers abandoned.
    pub(crate) async fn expire(&self) {
        match self.durable.expire().await {
            Ok(0) => {}
            Ok(executions) => tracing::info!(executions, "expired idle executions"),
            Err(error) => tracing::warn!(%error, "could not expire idle executions"),
        }
    }

    /// Stores a checkpoint as the call of an execution without a function, so that it expires like one.
    pub(crate) async fn park(&self, invocation: &Invocation, checkpoint: Bytes) -> Result<ExecutionId> {
        let (id, lease) = (ExecutionId::random(), invocation.limits().execution_lease);
        self.durable.create(id, definition(invocation, "", checkpoint), lease).await?;
        Ok(id)
    }

    pub(crate) async fn parked(&self, id: ExecutionId) -> Result<Bytes> {
        Ok(self.durable.load(id).await?.definition.call)
    }

    pub(crate) async fn free_parked(&self, id: ExecutionId) {
        match self.durable.release(id).await {
            Ok(()) | Err(StoreError::UnknownExecution) => {}
            Err(error) => tracing::warn!(%error, "could not free a checkpoint before its expiry"),
        }
    }
}

fn definition(invocation: &Invocation, function: &str, call: Bytes) -> Definition {
    let (principal, state_version) = (invocation.call.principal.clone(), invocation.function().state_version);
    Definition { principal, function: function.to_owned(), state_version, call }
}
