//! The way from an actor to its caller: a queue that is bounded in bytes.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use arrow::datatypes::SchemaRef;
use futures::stream::FusedStream;
use futures::{FutureExt, Stream, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard, WaitForCancellationFuture};

use crate::batch::{LEAST_WEIGHT, OUTPUT_ALLOWANCE};
use crate::invocation::Invocation;
use crate::limits::timed_out;
use crate::memory::Charge;
use crate::scheduler::{Alarm, spawn_nearby};
use crate::{Error, Reply, Result, Rows};

/// The output of a substream or of a finalize.
///
/// It ends without an error only if the work did. Dropping it cancels the work, and frees what that held.
#[must_use = "dropping it cancels the work"]
pub struct Replies {
    schema: SchemaRef,
    unread: Arc<Unread>,
    /// How the actor ended.
    outcome: Option<oneshot::Receiver<Result<()>>>,
    _cancel: DropGuard,
}

impl Replies {
    /// Starts a task that writes to an outbox. It must end soon after that is [cancelled](Outbox::cancelled).
    pub(crate) fn spawn<F>(
        invocation: &Arc<Invocation>,
        schema: SchemaRef,
        work: impl FnOnce(Outbox) -> F,
    ) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        // The one more is room for an alarm.
        let (sender, queue) = mpsc::channel(OUTPUT_ALLOWANCE / LEAST_WEIGHT + 1);
        let unread =
            Arc::new(Unread { queue: Mutex::new(queue), allowance: Semaphore::new(OUTPUT_ALLOWANCE) });
        let cancel = invocation.cancel.child_token();
        let outbox =
            Outbox { sender, unread: unread.clone(), invocation: invocation.clone(), cancel: cancel.clone() };
        let work = Box::pin(work(outbox.clone()));
        let task = invocation.services.tasks.track_future(async move {
            let outcome = work.await;
            // The last replies hold memory too, so they get no more time to be read than the others.
            let all_read = outbox.cancel.run_until_cancelled(outbox.wait_for_room(OUTPUT_ALLOWANCE)).await;
            outcome.and(all_read.unwrap_or(Ok(())))
        });
        let (report, outcome) = oneshot::channel();
        spawn_nearby(AssertUnwindSafe(task).catch_unwind().map(|outcome| {
            let _ = report.send(outcome.unwrap_or_else(|panic| Err(Error::panicked(&*panic))));
        }));
        Self { schema, unread, outcome: Some(outcome), _cancel: cancel.drop_guard() }
    }

    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Keeps only the batches that have rows.
    pub fn into_rows(self) -> Rows {
        Rows::from_batches(self.schema.clone(), self.map_ok(|reply| reply.batch))
    }
}

impl Stream for Replies {
    type Item = Result<Reply>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Reply>>> {
        if self.outcome.is_none() {
            return Poll::Ready(None);
        }
        let next = ready!(self.unread.queue.lock().poll_recv(cx));
        if let Some(queued) = next {
            let queued = queued.inspect_err(|_| self.outcome = None)?;
            self.unread.allowance.add_permits(queued.share);
            return Poll::Ready(Some(Ok(queued.reply)));
        }
        // A closed queue proves nothing: only the actor's own result says that the output is whole.
        let Some(outcome) = &mut self.outcome else { return Poll::Ready(None) };
        let outcome = ready!(outcome.poll_unpin(cx));
        let outcome = outcome.unwrap_or_else(|_| Err(Error::shutting_down("the actor's task was dropped")));
        self.outcome = None;
        Poll::Ready(outcome.err().map(Err))
    }
}

impl FusedStream for Replies {
    fn is_terminated(&self) -> bool {
        self.outcome.is_none()
    }
}

impl fmt::Debug for Replies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replies").field("schema", &self.schema).finish_non_exhaustive()
    }
}

struct Unread {
    /// Shared, so that the actor can free what a stalled reader has left there.
    queue: Mutex<mpsc::Receiver<Result<Box<Queued>>>>,
    allowance: Semaphore,
}

struct Queued {
    reply: Reply,
    /// How much of the allowance the reply has taken.
    share: usize,
    _memory: Charge,
}

/// The actor's end of [`Replies`].
#[derive(Clone)]
pub(crate) struct Outbox {
    sender: mpsc::Sender<Result<Box<Queued>>>,
    unread: Arc<Unread>,
    invocation: Arc<Invocation>,
    cancel: CancellationToken,
}

impl Outbox {
    /// Completes once the replies are dropped, or the whole call is cancelled.
    pub(crate) fn cancelled(&self) -> WaitForCancellationFuture<'_> {
        self.cancel.cancelled()
    }

    /// Ends the replies with an error, after those that were sent, without the help of the actor's task.
    pub(crate) fn alarm(&self, substream: Option<u64>) -> Arc<Alarm> {
        let (sender, invocation, cancel) =
            (self.sender.downgrade(), self.invocation.clone(), self.cancel.clone());
        let fail = move |error, phase| {
            let error = invocation.locate(error, substream, phase);
            // This fails only if the reader has gone, or has an error coming already.
            let _ = sender.upgrade().map(|sender| sender.try_send(Err(error)));
            cancel.cancel();
        };
        Arc::new(Alarm { cancel: self.cancel.clone(), fail: Box::new(fail) })
    }

    /// Does `work`, unless a cancellation overtakes it.
    pub(crate) async fn unless_cancelled(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        tokio::select! {
            biased;
            () = self.cancelled() => Err(self.invocation.why_cancelled()),
            outcome = work => outcome,
        }
    }

    /// Waits for this substream's reader, and for nothing else.
    pub(crate) async fn send(&self, reply: Reply) -> Result<()> {
        let (weight, memory) = (reply.weight(), &self.invocation.services.memory);
        // When memory is short, rows go one batch at a time.
        let is_rationed = memory.is_spent() && reply.batch.num_rows() > 0;
        let share = if is_rationed { OUTPUT_ALLOWANCE } else { weight.min(OUTPUT_ALLOWANCE) };
        let queued = Box::new(Queued { reply, share, _memory: memory.used.charge(weight) });
        self.wait_for_room(share).await?;
        self.sender.try_send(Ok(queued)).map_err(|_| Error::reader_gone())
    }

    async fn wait_for_room(&self, share: usize) -> Result<()> {
        let limit = self.invocation.limits().stall_timeout;
        let Ok(room) = timeout(limit, self.unread.allowance.acquire_many(share as u32)).await else {
            let mut queue = self.unread.queue.lock();
            while let Ok(Ok(unread)) = queue.try_recv() {
                self.unread.allowance.add_permits(unread.share);
            }
            return Err(timed_out("stalled", "the output was not read", "stall_timeout", limit));
        };
        room.map(|room| room.forget()).map_err(|_| Error::reader_gone())
    }
}
