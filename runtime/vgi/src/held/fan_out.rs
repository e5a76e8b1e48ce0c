//! The substreams of a table-in-out or buffering execution.
//!
//! A VGI client never says how many substreams there are, or that one's input was complete. So its finalize
//! ends those that are healthy, and fails if any has failed or was dropped.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anabranch_core::{
    Call, Error, ErrorKind, Execution, ExecutionId, Input, Replies, Reply, Result, Runtime,
};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::TryStreamExt;
use tokio::sync::Mutex;

use super::Lockstep;
use crate::wire::{Digest, Fingerprint, bad_request, repeated_request, unknown_execution};

/// A buffering execution's calls share this many substreams at most.
const MAX_POOLED: usize = 64;

pub(crate) struct FanOut {
    execution: Execution,
    input_schema: SchemaRef,
    /// A COPY TO, whose finalize writes a file and has no rows.
    pub(crate) is_copy: bool,
    members: Mutex<Members>,
    reading: Mutex<Option<Reading>>,
    /// A buffering function's batches that came over HTTP.
    seen: parking_lot::Mutex<HashSet<Digest>>,
}

#[derive(Default)]
struct Members {
    /// A substream's number is its place here.
    substreams: Vec<Substream>,
    by_key: HashMap<Bytes, usize>,
    sealed: bool,
}

/// A result that is read over HTTP. The last reply is kept, for a request that is repeated.
struct Reading {
    replies: Replies,
    turns: u64,
    last: Result<Option<Reply>>,
}

impl FanOut {
    pub(crate) async fn open(runtime: &Runtime, call: Call, input_schema: SchemaRef) -> Result<Arc<Self>> {
        let is_copy = call.request().copy.is_some();
        let execution = runtime.open(call.ephemeral()).await?;
        Ok(Arc::new(Self {
            execution,
            input_schema,
            is_copy,
            members: Mutex::default(),
            reading: Mutex::default(),
            seen: Default::default(),
        }))
    }

    pub(crate) fn id(&self) -> ExecutionId {
        self.execution.id()
    }

    /// Starts a substream. One with a known key starts over, in place of the earlier attempt.
    pub(crate) async fn join(&self, key: Option<Bytes>) -> Result<(Substream, SchemaRef)> {
        let mut members = self.members.lock().await;
        let number =
            key.as_ref().and_then(|key| members.by_key.get(key).copied()).unwrap_or(members.substreams.len());
        let started = self.start(&mut members, number).await?;
        members.by_key.extend(key.map(|key| (key, number)));
        Ok(started)
    }

    async fn start(&self, members: &mut Members, number: usize) -> Result<(Substream, SchemaRef)> {
        if members.sealed {
            return Err(sealed());
        }
        let lockstep = Lockstep::start(|inputs| {
            self.execution.substream(number as u64, Some(self.input_schema.clone()), inputs)
        })
        .await?;
        let schema = lockstep.schema().clone();
        let substream = Substream(Arc::new(Mutex::new(Health::Open(Box::new(lockstep)))));
        match members.substreams.get_mut(number) {
            Some(earlier) => *earlier = substream.clone(),
            None => members.substreams.push(substream.clone()),
        }
        Ok((substream, schema))
    }

    /// Refuses a buffering function's batch if it came before.
    pub(crate) fn check_new(&self, fingerprint: Option<Fingerprint>) -> Result<()> {
        let is_new = fingerprint.is_none_or(|print| self.seen.lock().insert(print.request));
        is_new.then_some(()).ok_or_else(repeated_request)
    }

    /// Gives a buffering function's batch to the first substream that is free.
    pub(crate) async fn process(&self, batch: RecordBatch) -> Result<Reply> {
        let mut members = self.members.lock().await;
        let free = members.substreams.iter().find_map(|substream| substream.0.clone().try_lock_owned().ok());
        let mut health = match (free, members.substreams.len()) {
            (Some(health), _) => health,
            (None, MAX_POOLED..) => members.substreams[0].0.clone().lock_owned().await,
            (None, count) => self.start(&mut members, count).await?.0.0.lock_owned().await,
        };
        drop(members);
        health.turn(vec![Input::Batch(batch)]).await
    }

    /// Records that rows were lost before they reached a substream.
    pub(crate) async fn spoil(&self, error: &Error) {
        let substream = Substream(Arc::new(Mutex::new(Health::Failed(error.clone()))));
        self.members.lock().await.substreams.push(substream);
    }

    /// Waits for the turns in progress, and commits every substream.
    pub(crate) async fn seal(&self) -> Result<u64> {
        let mut members = self.members.lock().await;
        if members.substreams.is_empty() {
            self.start(&mut members, 0).await?;
        }
        members.sealed = true;
        for substream in &members.substreams {
            substream.end().await?;
        }
        Ok(members.substreams.len() as u64)
    }

    pub(crate) async fn finalize(&self) -> Result<Replies> {
        self.execution.finalize(self.seal().await?).await
    }

    /// Finalizes, for [`read`](Self::read).
    pub(crate) async fn start_reading(&self) -> Result<SchemaRef> {
        let mut reading = self.reading.lock().await;
        if let Some(unread) = reading.as_ref().filter(|reading| reading.turns == 0) {
            return Ok(unread.replies.schema().clone());
        }
        Ok(reading
            .insert(Reading { replies: self.finalize().await?, turns: 0, last: Ok(None) })
            .replies
            .schema()
            .clone())
    }

    /// The result's reply number `turn`, from 0.
    pub(crate) async fn read(&self, turn: u64) -> Result<(SchemaRef, Option<Reply>)> {
        let mut reading = self.reading.lock().await;
        let reading = reading.as_mut().ok_or_else(unknown_execution)?;
        if turn == reading.turns {
            reading.last = reading.replies.try_next().await;
            reading.turns += 1;
        } else if turn + 1 != reading.turns {
            return Err(bad_request("only the latest turn of a buffered result can be repeated"));
        }
        Ok((reading.replies.schema().clone(), reading.last.clone()?))
    }
}

#[derive(Clone)]
pub(crate) struct Substream(Arc<Mutex<Health>>);

enum Health {
    Open(Box<Lockstep>),
    Committed,
    Failed(Error),
}

impl Substream {
    pub(crate) async fn turn(&self, inputs: Vec<Input>) -> Result<Reply> {
        self.0.lock().await.turn(inputs).await
    }

    pub(crate) async fn end(&self) -> Result<()> {
        let mut health = self.0.lock().await;
        if !matches!(*health, Health::Committed) {
            health.turn(vec![Input::End]).await?;
            *health = Health::Committed;
        }
        Ok(())
    }

    /// Marks a substream whose stream did not reach its end.
    pub(crate) async fn abandon(&self) {
        let mut health = self.0.lock().await;
        if let Health::Open(_) = *health {
            *health = Health::Failed(dropped());
        }
    }
}

impl Health {
    /// It counts as failed until the reply is there, in case this future is dropped.
    async fn turn(&mut self, inputs: Vec<Input>) -> Result<Reply> {
        let mut lockstep = match std::mem::replace(self, Self::Failed(dropped())) {
            Self::Open(lockstep) => lockstep,
            Self::Committed => {
                *self = Self::Committed;
                return Err(sealed());
            }
            Self::Failed(error) => {
                *self = Self::Failed(error.clone());
                return Err(error);
            }
        };
        let outcome = lockstep.answer(inputs).await;
        *self = outcome.as_ref().map_or_else(|error| Self::Failed(error.clone()), |_| Self::Open(lockstep));
        outcome
    }
}

fn sealed() -> Error {
    Error::new(
        ErrorKind::FailedPrecondition,
        "sealed",
        "the execution was finalized, and takes no more input",
    )
}

fn dropped() -> Error {
    Error::new(
        ErrorKind::Aborted,
        "input_not_ended",
        "one of the execution's substreams was dropped before its end",
    )
}
