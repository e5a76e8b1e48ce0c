//! The substreams of a session that takes a table.

use std::collections::{HashMap, HashSet};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::TryStreamExt;
use tokio::sync::Mutex;

use super::lockstep::sealed;
use super::{Lockstep, Session, Sessions};
use crate::call::Request;
use crate::{Error, ErrorKind, Execution, ExecutionId, Input, Log, Replies, Reply, Result};

/// Batches that name no substream share this many at most.
const MAX_POOLED: usize = 64;

/// An execution whose caller never says how many substreams there are, or that one's input was complete. So its
/// finalize commits those that are healthy, and fails if any has failed or was dropped.
#[derive(Debug)]
pub struct TableSession {
    execution: Execution,
    input_schema: SchemaRef,
    members: Mutex<Members>,
    reading: Mutex<Option<Reading>>,
    seen: parking_lot::Mutex<HashSet<[u8; 32]>>,
}

#[derive(Debug, Default)]
struct Members {
    /// A substream's number is its place here.
    substreams: Vec<Lockstep>,
    by_name: HashMap<Bytes, usize>,
    /// Why rows were lost before they reached a substream.
    loss: Option<Error>,
    is_closed: bool,
}

/// A result that is read by number. The last reply is kept, for a request that is repeated.
#[derive(Debug)]
struct Reading {
    replies: Replies,
    read: u64,
    last: Result<Option<Reply>>,
}

impl Session for TableSession {}

impl TableSession {
    pub(super) fn new(execution: Execution, input_schema: SchemaRef) -> Self {
        let (members, reading, seen) = Default::default();
        Self { execution, input_schema, members, reading, seen }
    }

    /// The id that it is kept under.
    pub fn id(&self) -> ExecutionId {
        self.execution.id()
    }

    /// What it was opened with.
    pub fn request(&self) -> &Request {
        &self.execution.invocation().call.request
    }

    /// Starts a substream. One with a known name starts over, in place of the earlier attempt.
    pub async fn start_substream(&self, name: Option<Bytes>) -> Result<Lockstep> {
        let mut members = self.members.lock().await;
        let known = name.as_ref().and_then(|name| members.by_name.get(name).copied());
        let number = known.unwrap_or(members.substreams.len());
        let substream = self.start(&mut members, number).await?;
        members.by_name.extend(name.map(|name| (name, number)));
        Ok(substream)
    }

    async fn start(&self, members: &mut Members, number: usize) -> Result<Lockstep> {
        if members.is_closed {
            return Err(sealed());
        }
        let schema = Some(self.input_schema.clone());
        let substream =
            Lockstep::start(|inputs| self.execution.substream(number as u64, schema, inputs)).await?;
        match members.substreams.get_mut(number) {
            Some(earlier) => *earlier = substream.clone(),
            None => members.substreams.push(substream.clone()),
        }
        Ok(substream)
    }

    /// Notes the digest of a request, and says whether it is the first with that one.
    pub fn is_new(&self, digest: [u8; 32]) -> bool {
        self.seen.lock().insert(digest)
    }

    /// Gives a buffering function's batch to the first substream that is free. An error in place of the batch says
    /// that rows were lost, so that there can be no result.
    pub async fn process(&self, batch: Result<RecordBatch>) -> Result<Vec<Log>> {
        let mut members = self.members.lock().await;
        let batch = batch.inspect_err(|error| _ = members.loss.get_or_insert_with(|| error.clone()))?;
        let free = members.substreams.iter().find_map(Lockstep::lock_if_free);
        let mut substream = match (free, members.substreams.len()) {
            (Some(free), _) => free,
            (None, MAX_POOLED..) => members.substreams[0].lock().await,
            (None, count) => self.start(&mut members, count).await?.lock().await,
        };
        drop(members);
        Ok(substream.step(vec![Input::Batch(batch)]).await?.map(|reply| reply.logs).unwrap_or_default())
    }

    /// Waits for the steps in progress, commits every substream, and counts them.
    pub async fn commit_all(&self) -> Result<u64> {
        let mut members = self.members.lock().await;
        if members.substreams.is_empty() {
            self.start(&mut members, 0).await?;
        }
        members.is_closed = true;
        for substream in &members.substreams {
            substream.commit().await?;
        }
        members.loss.clone().map_or(Ok(members.substreams.len() as u64), Err)
    }

    /// Commits every substream, and gives the result.
    pub async fn finalize(&self) -> Result<Replies> {
        self.execution.finalize(self.commit_all().await?).await
    }

    /// Finalizes, for [`read`](Self::read). Repeating this before the first read changes nothing.
    pub async fn start_reading(&self) -> Result<SchemaRef> {
        let mut reading = self.reading.lock().await;
        let unread = match reading.take_if(|reading| reading.read == 0) {
            Some(unread) => unread,
            None => Reading { replies: self.finalize().await?, read: 0, last: Ok(None) },
        };
        Ok(reading.insert(unread).replies.schema().clone())
    }

    /// The result's reply of this number, from 0. It must be the next or the latest.
    pub async fn read(&self, number: u64) -> Result<(SchemaRef, Option<Reply>)> {
        let mut reading = self.reading.lock().await;
        let reading = reading.as_mut().ok_or_else(Sessions::unknown)?;
        if number == reading.read {
            reading.last = reading.replies.try_next().await;
            reading.read += 1;
        } else if number + 1 != reading.read {
            let message = "only the latest turn of a buffered result can be repeated";
            return Err(Error::new(ErrorKind::InvalidArgument, "bad_request", message));
        }
        Ok((reading.replies.schema().clone(), reading.last.clone()?))
    }
}
