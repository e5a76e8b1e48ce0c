//! Opens executions and finds them again, so that all the attempts at one in this process share its limits.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use anabranch_store::Error as StoreError;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::finished::Finished;
use super::{Execution, Owner, Shared};
use crate::actor::Mailbox;
use crate::admission::{Admitted, Counted};
use crate::call::Secrets;
use crate::coordinator::{Coordinator, Stores};
use crate::error::Phase;
use crate::handler::check_constants;
use crate::invocation::{Invocation, Services};
use crate::substream::{Part, Substream};
use crate::supervisor::{bind, plan};
use crate::{Call, ExecutionId, Kind, Replies, Result};

pub(crate) struct Executions {
    pub(crate) services: Arc<Services>,
    pub(crate) stores: Stores,
    pub(crate) finished: Finished,
    /// Those that have a handle or an actor in this process.
    live: Mutex<HashMap<ExecutionId, Weak<Shared>>>,
}

impl Executions {
    pub(crate) fn new(services: Services, stores: Stores) -> Arc<Self> {
        let finished = Finished::new(stores.clone());
        Arc::new(Self { services: Arc::new(services), stores, finished, live: Mutex::default() })
    }

    pub(crate) async fn open(self: &Arc<Self>, call: Call) -> Result<Execution> {
        let (invocation, secrets) = Invocation::new(&self.services, ExecutionId::random(), call)?;
        let pieces = match invocation.function().kind() {
            Kind::Table => plan(&invocation, &secrets).await?,
            _ => check_constants(&invocation.entry.overloads, &invocation.call.request)
                .map(|()| Vec::new())
                .map_err(|error| invocation.locate(error, None, Phase::Bind))?,
        };
        self.create(invocation, secrets, pieces).await
    }

    /// One call on one substream. Without a finalize it needs no coordinator, and stores nothing.
    pub(crate) async fn exchange(
        self: &Arc<Self>,
        call: Call,
        schema: SchemaRef,
        mailbox: Mailbox,
    ) -> Result<Replies> {
        let (invocation, secrets) = Invocation::ephemeral(&self.services, call)?;
        invocation.function().expect_input(true)?;
        let admitted = invocation.admit_substream(0)?;
        let binding = bind(&invocation, Some(&schema), &secrets, Some(0)).await?;
        let (part, owner) = if binding.function.has_finalize() {
            let execution = self.create(invocation.clone(), secrets, Vec::new()).await?;
            (
                Part::Attempt(Box::new(execution.coordinator().begin(0, None, &admitted.1).await?)),
                Owner::OneShot(execution),
            )
        } else {
            (Part::Alone, Owner::Call)
        };
        Ok(owner.start(Substream::new(&invocation, admitted, binding, Some(0), part), mailbox))
    }

    pub(crate) async fn find(self: &Arc<Self>, id: ExecutionId, principal: &str) -> Result<Execution> {
        let live = self.live.lock().get(&id).and_then(Weak::upgrade);
        let shared = match live.filter(|live| !live.coordinator.invocation.cancel.is_cancelled()) {
            Some(shared) if shared.coordinator.invocation.call.principal == principal => shared,
            Some(_) => return Err(StoreError::UnknownExecution.into()),
            None => {
                let (coordinator, pieces) = self.stores.load(&self.services, id, principal).await?;
                self.register(coordinator, pieces, None)
            }
        };
        Ok(Execution { shared, secrets: Secrets::default() })
    }

    async fn create(
        self: &Arc<Self>,
        invocation: Arc<Invocation>,
        secrets: Secrets,
        pieces: Vec<Bytes>,
    ) -> Result<Execution> {
        let admitted = match invocation.call.ephemeral {
            true => Some(invocation.admit_ephemeral()?),
            false => Box::pin(self.admit_stored(&invocation.call.principal)).await.map(|()| None)?,
        };
        let (pieces, coordinator) = (pieces.len() as u64, self.stores.create(&invocation, pieces).await?);
        Ok(Execution { shared: self.register(coordinator, pieces, admitted), secrets })
    }

    async fn admit_stored(&self, principal: &str) -> Result<()> {
        let limits = &self.services.limits;
        loop {
            let (all, own) = self.stores.bound(principal, limits).await?;
            let Err(refusal) = Counted::Executions.check(limits, all, own) else { return Ok(()) };
            let is_own_limit = limits.max_executions_per_principal.is_some_and(|limit| own >= limit);
            if !self.finished.make_room(is_own_limit.then_some(principal)).await {
                return Err(refusal);
            }
        }
    }

    /// Of two that were loaded at once, the first stands.
    fn register(
        self: &Arc<Self>,
        coordinator: Coordinator,
        pieces: u64,
        _admitted: Option<Admitted<()>>,
    ) -> Arc<Shared> {
        let (actors, executions) = (TaskTracker::new(), self.clone());
        // Declared before the guard, because dropping a duplicate takes the lock.
        let shared = Arc::new(Shared { coordinator, pieces, actors, executions, _admitted });
        let mut live = self.live.lock();
        let slot = live.entry(shared.coordinator.invocation.id).or_default();
        slot.upgrade().unwrap_or_else(|| {
            *slot = Arc::downgrade(&shared);
            shared.clone()
        })
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let (id, mut live) = (self.coordinator.invocation.id, self.executions.live.lock());
        // By now the execution may have been found and registered again.
        if live.get(&id).is_some_and(|shared| shared.strong_count() == 0) {
            live.remove(&id);
        }
    }
}
