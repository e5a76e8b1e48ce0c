//! What becomes of a state between two calls: it is counted, written down when that is due, and spilled if it can be.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::RecordBatch;

use super::{OVERHEAD, Supervisor};
use crate::function::Steering;
use crate::function::kernel::{Action, Handler, HandlerCall};
use crate::limits::exceeded;
use crate::{Error, Kind, Result};

/// Writing or reading a state of this size takes about a millisecond, which is as long as an async thread can spare.
const LARGE_STATE: usize = 256 << 10;

/// A snapshot that is to be taken.
#[derive(Clone, Copy)]
pub(super) struct Due {
    reported: usize,
    spills: bool,
    /// Whether it spills after all, should it turn out to be past the `limit`.
    may_spill: bool,
    limit: usize,
}

/// A snapshot, and what left the state for the spool before it was taken.
type Written = (Vec<u8>, Vec<RecordBatch>);

impl Due {
    fn write(self, handler: &mut dyn Handler, buffer: Vec<u8>) -> Result<Written> {
        let whole = (!self.spills).then(|| handler.snapshot(buffer)).transpose()?;
        match whole.filter(|whole| whole.len() <= self.limit || !self.may_spill) {
            Some(whole) => Ok((whole, Vec::new())),
            None => handler.spill().and_then(|rows| Ok((handler.snapshot(Vec::new())?, rows))),
        }
    }
}

impl Supervisor {
    /// A remote state's snapshot is part of a call, so that a failure of either repeats both.
    pub(super) fn will_be_due(&self, action: &Action) -> bool {
        // A cursor is small beside its page, and without it the answer could not be restarted.
        matches!(self.binding.function.kind(), Kind::Table | Kind::RowTransform)
            || matches!(action, Action::Snapshot)
            || self.is_due(action.weight())
    }

    fn is_due(&self, more_work: usize) -> bool {
        self.journal.next_snapshot_bytes() > self.invocation.limits().max_state_bytes
            || self.journal.is_due(more_work, self.account.is_tight())
    }

    /// Follows each call that may have changed the state, which the handler says takes `reported` bytes. A remote one
    /// `has_snapshot` or not. What is left is a snapshot that must be [written elsewhere](Self::write_large).
    pub(super) fn settle(&mut self, reported: usize, has_snapshot: Option<bool>) -> Result<Option<Due>> {
        let (encoded, limit) = (self.journal.next_snapshot_bytes(), self.invocation.limits().max_state_bytes);
        let spills = self.may_spill
            && (self.account.should_spill(self.journal.memory(reported)) || encoded > limit / 2);
        if has_snapshot.unwrap_or_else(|| spills || self.is_due(0)) {
            return self.write_if_small(Due { reported, spills, may_spill: self.may_spill, limit });
        }
        self.count(reported).map(|()| None)
    }

    fn write_if_small(&mut self, due: Due) -> Result<Option<Due>> {
        let earlier_bytes = self.journal.snapshot_bytes();
        let written = match &mut self.handler {
            None => (guarded(|| self.binding.function.definition.initial_state())?, Vec::new()),
            Some(_) if self.journal.next_snapshot_bytes().max(due.reported) >= LARGE_STATE => {
                return Ok(Some(due));
            }
            Some((handler, _)) => guarded(|| due.write(&mut **handler, self.journal.take_buffer()))?,
        };
        self.keep(written, earlier_bytes, due).map(|()| None)
    }

    /// The snapshot before stays until this one is whole, since a cancel hook needs one even if this is dropped.
    pub(super) async fn write_large(&mut self, due: Due) -> Result<()> {
        let second_copy = self.account.reserve("a growing state", self.journal.next_snapshot_bytes())?;
        let Some((mut handler, timer)) = self.handler.take() else { return Ok(()) };
        let write = move || Ok((due.write(&mut *handler, Vec::new())?, handler));
        let (written, handler) = authors_code(LARGE_STATE, write).await?;
        drop(second_copy);
        self.handler = Some((handler, timer));
        self.keep(written, self.journal.snapshot_bytes(), due)
    }

    fn keep(&mut self, (snapshot, mut spilled): Written, earlier_bytes: usize, due: Due) -> Result<()> {
        if snapshot.len() > due.limit {
            return Err(exceeded("state_too_large", "the state", "max_state_bytes", due.limit));
        }
        let reported = if spilled.is_empty() { due.reported } else { 0 };
        self.journal.advance(snapshot, earlier_bytes);
        self.settled.append(&mut self.unsettled);
        self.settled.append(&mut spilled);
        self.count(reported)
    }

    fn count(&mut self, reported: usize) -> Result<()> {
        match self.journal.memory(reported) {
            // What a substream that was let in needs anyway is not refused.
            bytes @ ..=OVERHEAD => self.memory.set(OVERHEAD + bytes),
            bytes => self.memory.resize(OVERHEAD.saturating_add(bytes))?,
        }
        Ok(())
    }

    /// Ends the handler, and gives its snapshot. This settles the whole spool.
    pub(crate) async fn take_last_snapshot(&mut self) -> Result<Vec<u8>> {
        if self.binding.function.has_remote_state && self.handler.is_some() && !self.journal.is_current() {
            Box::pin(self.call(HandlerCall { action: Action::Snapshot, steering: Steering::default() }, 0))
                .await?;
        }
        let (may_spill, limit) = (self.may_spill, self.invocation.limits().max_state_bytes);
        if !self.journal.is_current()
            && let Some(due) = self.write_if_small(Due { reported: 0, spills: false, may_spill, limit })?
        {
            Box::pin(self.write_large(due)).await?;
        }
        self.handler = None;
        self.memory.set(OVERHEAD + self.journal.snapshot_bytes());
        Ok(self.journal.take_buffer())
    }
}

/// Reads or writes a state of about `bytes`, off the async threads if that takes long.
pub(super) async fn authors_code<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if bytes < LARGE_STATE {
        return guarded(work);
    }
    tokio::task::spawn_blocking(|| guarded(work)).await.map_err(Error::shutting_down)?
}

/// A state's `Default`, `Serialize` and `Deserialize` are the author's code too.
pub(super) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Error::panicked(&*panic)))
}
