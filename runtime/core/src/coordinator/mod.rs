//! The coordinator of one execution. Nothing else calls the store.
//!
//! Its actor renews the lease, and runs one finalize at a time. Claims and commits go straight to the store, whose
//! transactions order them against the seal. So a coordinator in another process carries on with nothing lost.

mod attempt;
mod commits;
mod finalize;
mod stores;
mod turns;

use std::sync::Arc;

use anabranch_store::{Error as StoreError, Store};
use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tracing::Instrument;

pub(crate) use self::attempt::Attempt;
use self::finalize::Finalizer;
pub(crate) use self::finalize::{Finalized, Start};
pub(crate) use self::stores::Stores;
use crate::Result;
use crate::invocation::Invocation;
use crate::memory::Account;

const MAILBOX: usize = 32;

/// The actor's only message.
struct Finalize {
    substreams: Option<u64>,
    start: Start,
    account: Account,
    reply: oneshot::Sender<Result<Finalized>>,
}

/// The handle. The actor ends with the last clone, and deletes an ephemeral execution as it does.
#[derive(Clone)]
pub(crate) struct Coordinator {
    pub(crate) invocation: Arc<Invocation>,
    store: Arc<dyn Store>,
    mailbox: mpsc::Sender<Box<Finalize>>,
}

impl Coordinator {
    fn spawn(invocation: Arc<Invocation>, store: Arc<dyn Store>) -> Self {
        let (mailbox, messages) = mpsc::channel(MAILBOX);
        let actor = run(invocation.clone(), store.clone(), messages);
        invocation.services.tasks.spawn(actor.instrument(invocation.span.clone()));
        Self { invocation, store, mailbox }
    }

    /// A substream's `nth` piece, unless the scan has none left.
    pub(crate) async fn claim(&self, substream: u64, nth: u64) -> Result<Option<Bytes>> {
        Ok(self.store.claim(self.invocation.id, substream, nth).await?)
    }

    /// Seals the execution, and gives its result. Without a count, it takes the substreams whose turns were begun.
    pub(crate) async fn finalize(
        &self,
        substreams: Option<u64>,
        start: Start,
        account: Account,
    ) -> Result<Finalized> {
        let (reply, answer) = oneshot::channel();
        // If the actor has gone, the message is dropped, and the reply's sender with it.
        let _ = self.mailbox.send(Box::new(Finalize { substreams, start, account, reply })).await;
        answer.await.unwrap_or_else(|_| Err(self.invocation.why_cancelled()))
    }

    pub(crate) async fn status(&self) -> Result<Status> {
        let id = self.invocation.id;
        let (record, slots) = (self.store.load(id).await?, self.store.slots(id).await?);
        let substreams = slots.iter().map(|slot| SubstreamStatus {
            id: slot.substream,
            attempts: slot.attempts,
            committed: slot.committed,
        });
        Ok(Status {
            sealed: record.sealed,
            finalized: record.result.is_some(),
            substreams: substreams.collect(),
        })
    }

    pub(crate) async fn release(&self) -> Result<()> {
        Ok(self.store.release(self.invocation.id).await?)
    }
}

async fn run(
    invocation: Arc<Invocation>,
    store: Arc<dyn Store>,
    mut messages: mpsc::Receiver<Box<Finalize>>,
) {
    let mut finalizer = Finalizer::new(invocation.clone(), store.clone());
    let finalizes = async {
        while let Some(message) = messages.recv().await {
            let Finalize { substreams, start, account, mut reply } = *message;
            let outcome = Box::pin(finalizer.finalize(substreams, start, account, reply.closed())).await;
            // A caller that has stopped waiting is owed no answer.
            let _ = reply.send(outcome);
        }
    };
    tokio::select! {
        () = invocation.cancel.cancelled() => {}
        () = finalizes => {}
        () = keep_lease(&invocation, &*store), if !invocation.call.ephemeral => invocation.cancel.cancel(),
    }
    drop(messages);
    if invocation.call.ephemeral {
        // This fails only if the execution was released already.
        let _ = store.release(invocation.id).await;
    }
}

/// Returns once the execution is gone: expired, or released by another process.
async fn keep_lease(invocation: &Invocation, store: &dyn Store) {
    loop {
        tokio::time::sleep(invocation.limits().execution_lease / 4).await;
        match store.renew(invocation.id).await {
            Ok(()) => {}
            Err(StoreError::UnknownExecution) => return,
            Err(error) => tracing::warn!(%error, "could not renew the execution's lease"),
        }
    }
}

/// How far an execution has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Whether finalize has ended its input.
    pub sealed: bool,
    /// Whether its result is recorded.
    pub finalized: bool,
    /// The substreams that were begun, in order.
    pub substreams: Vec<SubstreamStatus>,
}

/// How far a substream has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SubstreamStatus {
    /// Its number.
    pub id: u64,
    /// How many attempts were begun.
    pub attempts: u64,
    /// Whether one of them committed.
    pub committed: bool,
}
