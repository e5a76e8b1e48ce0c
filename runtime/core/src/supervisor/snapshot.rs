//! What becomes of a state between two calls: it is counted, written down when that is due, and spilled if it can be.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{OVERHEAD, Supervisor};
use crate::limits::exceeded;
use crate::{Error, Result};

/// Writing or reading a state of this size takes about a millisecond, which is as long as an async thread can spare.
const LARGE_STATE: usize = 256 << 10;

/// With memory to spare, a state that can spill may have one in this many parts of it.
const SPILL_PARTS: usize = 8;

impl Supervisor {
    /// Follows each call that may have changed the state, which the handler says takes `reported` bytes.
    pub(super) async fn settle(&mut self, mut reported: usize) -> Result<()> {
        let (encoded, limit) = (self.journal.next_snapshot_bytes(), self.invocation.limits().max_state_bytes);
        let spills = self.may_spill
            && (self.account.should_spill(self.journal.memory(reported), SPILL_PARTS) || encoded > limit / 4);
        if spills || encoded > limit || self.journal.is_due(self.account.is_tight()) {
            self.take_snapshot(reported, spills).await?;
            reported = if spills { 0 } else { reported };
        }
        match self.journal.memory(reported) {
            // What a substream that was let in needs anyway is not refused.
            bytes @ ..=OVERHEAD => self.memory.set(OVERHEAD + bytes),
            bytes => self.memory.resize(OVERHEAD + bytes)?,
        }
        Ok(())
    }

    async fn take_snapshot(&mut self, reported: usize, spills: bool) -> Result<()> {
        let (earlier_bytes, bytes) = (self.journal.snapshot_bytes(), self.journal.next_snapshot_bytes());
        let snapshot = match self.handler.take() {
            None => guarded(|| self.binding.function.definition.initial_state())?,
            Some((mut handler, timer)) => {
                // A large snapshot may be dropped half-way, and a cancel hook then needs the one before.
                let size = bytes.max(reported);
                let buffer = if size < LARGE_STATE { self.journal.take_buffer() } else { Vec::new() };
                let _both = self.account.reserve_if_large("a growing state", bytes)?;
                let write = move || {
                    let spilled = if spills { handler.spill()? } else { Vec::new() };
                    Ok((handler.snapshot(buffer)?, spilled, handler))
                };
                let (snapshot, mut spilled, handler) = authors_code(size, write).await?;
                self.handler = Some((handler, timer));
                self.unsettled.append(&mut spilled);
                snapshot
            }
        };
        let limit = self.invocation.limits().max_state_bytes;
        if snapshot.len() > limit {
            return Err(exceeded("state_too_large", "the state", "max_state_bytes", limit));
        }
        self.journal.advance(snapshot, earlier_bytes);
        self.settled.append(&mut self.unsettled);
        Ok(())
    }

    /// Ends the handler, and gives its snapshot. This settles the whole spool.
    pub(crate) async fn take_last_snapshot(&mut self) -> Result<Vec<u8>> {
        if !self.journal.is_current() {
            self.take_snapshot(0, false).await?;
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
