//! The way from an actor to its caller: a queue that is bounded in bytes.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use arrow::datatypes::SchemaRef;
use futures::stream::FusedStream;
use futures::{FutureExt, Stream, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard, WaitForCancellationFuture};

use crate::batch::{LEAST_WEIGHT, OUTPUT_ALLOWANCE};
use crate::error::Phase;
use crate::invocation::Invocation;
use crate::limits::{timed_out, within};
use crate::memory::{Account, Reservation, Stop, TRIFLE};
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
        substream: Option<u64>,
        account: Account,
        schema: SchemaRef,
        work: impl FnOnce(Outbox) -> F,
    ) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        // The one more is room for an alarm.
        let (sender, queue) = mpsc::channel(OUTPUT_ALLOWANCE / LEAST_WEIGHT + 1);
        let cancel = invocation.cancel.child_token();
        let unread = Arc::new(Unread {
            queue: Mutex::new(queue),
            allowance: Semaphore::new(OUTPUT_ALLOWANCE),
            cancel: cancel.clone(),
            loss: OnceLock::new(),
        });
        account.owned_by(Arc::<Unread>::downgrade(&unread));
        let outbox =
            Outbox { sender, unread: unread.clone(), invocation: invocation.clone(), substream, account };
        let work = Box::pin(work(outbox.clone()));
        let task = invocation.services.tasks.track_future(async move {
            let outcome = work.await;
            // The last replies hold memory too, so they get no more time to be read than the others.
            let all_read =
                outbox.unread.cancel.run_until_cancelled(outbox.wait_for_room(OUTPUT_ALLOWANCE)).await;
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
        if let Some(loss) = self.unread.loss.get().cloned() {
            self.outcome = None;
            return Poll::Ready(Some(Err(loss)));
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
    /// Shared, so that what a reader has left there can be freed without it.
    queue: Mutex<mpsc::Receiver<Result<Box<Queued>>>>,
    allowance: Semaphore,
    cancel: CancellationToken,
    /// Why replies were dropped unread.
    loss: OnceLock<Error>,
}

impl Unread {
    /// Frees the replies, and ends them with `error`. The reader gets none from after the gap.
    fn discard(&self, error: Error) {
        let mut queue = self.queue.lock();
        self.loss.get_or_init(|| error);
        queue.close();
        while queue.try_recv().is_ok() {}
        self.allowance.close();
    }
}

impl Stop for Unread {
    fn stop(self: Arc<Self>, error: Error) {
        self.discard(error);
        self.cancel.cancel();
    }
}

struct Queued {
    reply: Reply,
    /// How much of the allowance the reply has taken.
    share: usize,
    _memory: Reservation,
}

/// The actor's end of [`Replies`].
#[derive(Clone)]
pub(crate) struct Outbox {
    sender: mpsc::Sender<Result<Box<Queued>>>,
    unread: Arc<Unread>,
    invocation: Arc<Invocation>,
    substream: Option<u64>,
    account: Account,
}

impl Outbox {
    /// Completes once the replies are dropped, the account is stopped, or the whole call is cancelled.
    pub(crate) fn cancelled(&self) -> WaitForCancellationFuture<'_> {
        self.unread.cancel.cancelled()
    }

    pub(crate) fn why_cancelled(&self) -> Error {
        self.account.check().err().unwrap_or_else(|| self.invocation.why_cancelled())
    }

    /// Ends the replies with an error, after those that were sent, without the help of the actor's task.
    pub(crate) fn alarm(&self) -> Arc<Alarm> {
        let (sender, invocation, substream, cancel) =
            (self.sender.downgrade(), self.invocation.clone(), self.substream, self.unread.cancel.clone());
        let fail = move |error, phase| {
            let error = invocation.locate(error, substream, phase);
            // This fails only if the reader has gone, or has an error coming already.
            let _ = sender.upgrade().map(|sender| sender.try_send(Err(error)));
            cancel.cancel();
        };
        Arc::new(Alarm { cancel: self.unread.cancel.clone(), fail: Box::new(fail) })
    }

    /// Does `work`, unless a cancellation overtakes it.
    pub(crate) async fn unless_cancelled(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        tokio::select! {
            biased;
            () = self.cancelled() => Err(self.why_cancelled()),
            outcome = work => outcome,
        }
    }

    /// Waits for this substream's reader, and for nothing else.
    pub(crate) async fn send(&self, reply: Reply) -> Result<()> {
        let weight = reply.weight();
        // When memory is tight, rows go one batch at a time.
        let is_rationed = self.account.is_tight() && reply.batch.num_rows() > 0;
        let share = if is_rationed { OUTPUT_ALLOWANCE } else { weight.min(OUTPUT_ALLOWANCE) };
        let _memory = match weight {
            ..=TRIFLE => self.account.hold("a reply", weight),
            _ => self.account.reserve("a reply", weight)?,
        };
        self.wait_for_room(share).await?;
        self.sender.try_send(Ok(Box::new(Queued { reply, share, _memory }))).map_err(|_| self.why_cancelled())
    }

    async fn wait_for_room(&self, share: usize) -> Result<()> {
        let limit = self.invocation.limits().stall_timeout;
        let Some(room) = within(|| limit, pin!(self.unread.allowance.acquire_many(share as u32))).await
        else {
            let error = timed_out("stalled", "the output was not read", "stall_timeout", limit);
            let error = self.invocation.locate(error, self.substream, Phase::Output);
            self.unread.discard(error.clone());
            return Err(error);
        };
        room.map(|room| room.forget()).map_err(|_| self.why_cancelled())
    }
}
