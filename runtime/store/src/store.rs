//! The contract that every back end keeps.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use crate::{
    Attempt, Begun, Commit, CommittedState, Count, Definition, ExecutionId, JobStore, Record, Recording,
    Result, Slot,
};

/// Where executions keep what must outlive a substream: pieces of work, states, spools and results.
///
/// Choose one for a runtime, but neither implement this trait nor call its methods: they are not part of the public
/// API, and change with the stored format.
///
/// Every method takes effect in one transaction, though what it frees may go in later ones.
/// An execution that was never created, was released or whose lease
/// has run out gives [`Error::UnknownExecution`](crate::Error::UnknownExecution). Payloads are opaque,
/// and never hold a secret.
///
/// A refusal changes nothing. Reading a chunk that is not there, or naming one in a commit or a recording,
/// gives [`Error::Unreadable`](crate::Error::Unreadable). An id that is taken, an attempt that was never
/// begun, a number past `i64::MAX`, a second queue, a claim out of order and a recording before the seal give
/// [`Error::Invalid`](crate::Error::Invalid).
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// The same store as a keeper of jobs, if it outlives the process.
    fn job_store(self: Arc<Self>) -> Option<Arc<dyn JobStore>> {
        None
    }

    /// Creates an execution. It expires once `lease` passes with no write to it and no [`renew`](Self::renew).
    async fn create(&self, id: ExecutionId, definition: Definition, lease: Duration) -> Result<()>;

    /// Reads an execution's record.
    async fn load(&self, id: ExecutionId) -> Result<Record>;

    /// Counts the executions whose lease has not run out.
    async fn count(&self, principal: &str) -> Result<Count>;

    /// Gives numbers that are at least those of [`count`](Self::count), and exactly those if either reaches its
    /// limit. That lets a back end answer without reading every execution.
    async fn bound(&self, principal: &str, limits: Count) -> Result<Count>;

    /// Sums the sizes of all chunks of spools and results.
    async fn chunk_bytes(&self) -> Result<u64>;

    /// Proves that the store takes writes, and leaves nothing behind.
    async fn probe(&self) -> Result<()>;

    /// Restarts the lease.
    async fn renew(&self, id: ExecutionId) -> Result<()>;

    /// Deletes an execution and all that it holds.
    async fn release(&self, id: ExecutionId) -> Result<()>;

    /// Deletes every execution whose lease has run out, and counts them. One that fails does not keep the rest.
    async fn expire(&self) -> Result<u64>;

    /// Fills the work queue, once, before any claim. When this returns, the queue survives a power loss.
    async fn enqueue(&self, id: ExecutionId, pieces: Vec<Bytes>) -> Result<()>;

    /// Gives a substream its `nth` piece, or nothing once the queue is used up. A substream counts its
    /// claims from 0, and skips none.
    ///
    /// Pieces go out in order, each to one substream. The same claim always gives the same piece, even after a
    /// power loss, so a second attempt gets what the first took.
    async fn claim(&self, id: ExecutionId, substream: u64, nth: u64) -> Result<Option<Bytes>>;

    /// Numbers a new attempt at a substream, from 1. Refused once sealed.
    ///
    /// The first `input_schema` that is offered becomes the execution's.
    async fn begin(&self, id: ExecutionId, substream: u64, input_schema: Option<Bytes>) -> Result<Begun>;

    /// Like [`begin`](Self::begin), for a substream that commits after each of its turns, and numbers them
    /// itself. Beginning a turn again, or an earlier one, changes nothing.
    async fn begin_turn(&self, turn: Attempt, input_schema: Option<Bytes>) -> Result<Begun>;

    /// Begins a turn and commits it. A back end saves a transaction by doing both in one.
    async fn commit_turn(&self, turn: Attempt, commit: Commit) -> Result<()> {
        self.begin_turn(turn, None).await?;
        self.commit(turn, commit).await
    }

    /// Stores chunk `index` of an attempt's spool. It counts only once the attempt commits. Refused once sealed.
    async fn put_spool_chunk(&self, attempt: Attempt, index: u32, chunk: Bytes) -> Result<()>;

    /// Makes an attempt's state and spool stand for its substream. Refused once sealed.
    ///
    /// If this or a higher-numbered attempt has committed, this succeeds and changes nothing. Either way the
    /// spool that does not stand is freed. When this returns, the commit survives the end of the process.
    async fn commit(&self, attempt: Attempt, commit: Commit) -> Result<()>;

    /// Frees the spool of an attempt that will not commit. Does nothing to one whose commit stands.
    async fn abandon(&self, attempt: Attempt) -> Result<()>;

    /// Lists the substreams that were begun, in order. The list outlives the states.
    async fn slots(&self, id: ExecutionId) -> Result<Vec<Slot>>;

    /// Ends the input, if the committed substreams are exactly 0 to `substreams` - 1. Otherwise it is
    /// refused, and nothing changes. It can be repeated with the same count. It frees the spools of attempts
    /// that never committed.
    async fn seal(&self, id: ExecutionId, substreams: u64) -> Result<Record>;

    /// Ends the input, if every substream that was begun has committed its highest-numbered attempt.
    async fn seal_turns(&self, id: ExecutionId) -> Result<Record>;

    /// Reads committed states in substream order, from substream `from` on, and leaves them in place.
    ///
    /// A page ends once it passes `max_bytes`, and is empty only at the end. After a result was recorded
    /// this gives [`Error::Retired`](crate::Error::Retired), never a shorter list.
    async fn states(&self, id: ExecutionId, from: u64, max_bytes: usize) -> Result<Vec<CommittedState>>;

    /// Reads a chunk of a committed spool, or gives [`Error::Retired`](crate::Error::Retired).
    async fn spool_chunk(&self, attempt: Attempt, index: u32) -> Result<Bytes>;

    /// Stores chunk `index` of a result that is being recorded, under a key that the recorder chose at
    /// random. Gives [`Error::Retired`](crate::Error::Retired) once a result stands.
    async fn put_result_chunk(&self, id: ExecutionId, key: u64, index: u32, chunk: Bytes) -> Result<()>;

    /// Frees the chunks of a recording that will not finish. Does nothing to the one that stands.
    async fn abandon_recording(&self, id: ExecutionId, key: u64) -> Result<()>;

    /// Offers a whole recording as the result of a sealed execution, and returns the one that stands: the
    /// first. That retires the states, the spools and every other recording.
    async fn record(&self, id: ExecutionId, recording: Recording) -> Result<Recording>;

    /// Reads a chunk of the result that stands.
    async fn result_chunk(&self, id: ExecutionId, index: u32) -> Result<Bytes>;
}
