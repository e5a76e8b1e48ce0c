//! Talks to an actor in lock step: a few messages, and then one reply.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc};

use crate::actor::Mailbox;
use crate::{Error, Input, Replies, Reply, Result};

/// The most messages in one step: a delta, validators and the input.
const MAILBOX: usize = 3;

/// Both ends of an actor, which ends with the last clone. Once a step has failed or was dropped half-way, rows may be
/// missing, so every later one fails too.
#[derive(Clone, Debug)]
pub struct Lockstep {
    schema: SchemaRef,
    health: Arc<Mutex<Health>>,
}

#[derive(Debug)]
pub(super) enum Health {
    Open(mpsc::Sender<Input>, Replies),
    Committed,
    Failed(Error),
}

impl Lockstep {
    /// Starts an actor on the mailbox that `start` is given.
    pub async fn start<F: Future<Output = Result<Replies>>>(
        start: impl FnOnce(Mailbox) -> F,
    ) -> Result<Self> {
        let (mailbox, mut inputs) = mpsc::channel(MAILBOX);
        let replies = start(stream::poll_fn(move |cx| inputs.poll_recv(cx)).map(Ok).boxed()).await?;
        Ok(Self {
            schema: replies.schema().clone(),
            health: Arc::new(Mutex::new(Health::Open(mailbox, replies))),
        })
    }

    /// The schema of every reply.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Sends messages of which only the last is answered. The reply is `None` at the end of a scan.
    pub async fn step(&self, inputs: Vec<Input>) -> Result<Option<Reply>> {
        self.health.lock().await.step(inputs).await
    }

    /// Ends the input of an execution's substream, and waits for its commit.
    pub async fn commit(&self) -> Result<()> {
        let mut health = self.health.lock().await;
        if !matches!(*health, Health::Committed) {
            health.step(vec![Input::End]).await?;
            *health = Health::Committed;
        }
        Ok(())
    }

    /// Stops a substream whose input may not be complete, unless it has committed.
    pub async fn abandon(&self) {
        let mut health = self.health.lock().await;
        if let Health::Open(..) = *health {
            *health = Health::Failed(dropped());
        }
    }

    pub(super) fn lock_if_free(&self) -> Option<OwnedMutexGuard<Health>> {
        self.health.clone().try_lock_owned().ok()
    }

    pub(super) async fn lock(&self) -> OwnedMutexGuard<Health> {
        self.health.clone().lock_owned().await
    }
}

impl Health {
    /// The substream counts as failed until the reply is there, in case this future is dropped.
    pub(super) async fn step(&mut self, inputs: Vec<Input>) -> Result<Option<Reply>> {
        if let Self::Failed(error) = self {
            return Err(error.clone());
        }
        let Self::Open(mailbox, mut replies) = std::mem::replace(self, Self::Failed(dropped())) else {
            *self = Self::Committed;
            return Err(sealed());
        };
        for input in inputs {
            // If the actor has gone, its replies say why.
            let _ = mailbox.send(input).await;
        }
        let outcome = replies.try_next().await;
        *self = outcome
            .as_ref()
            .map_or_else(|error| Self::Failed(error.clone()), |_| Self::Open(mailbox, replies));
        outcome
    }
}

pub(super) fn sealed() -> Error {
    anabranch_store::Error::Sealed.into()
}

fn dropped() -> Error {
    Error::input_not_ended("one of the execution's substreams was dropped before its end")
}
