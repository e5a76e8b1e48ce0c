//! The substream of a table function: it claims pieces of work, and reads each to its end.

use std::time::Duration;

use super::{Input, Part, Substream};
use crate::error::Phase;
use crate::function::kernel::{Action, HandlerCall};
use crate::{Error, ErrorKind, Paging, Reply, Result};

/// A reader that asks for each batch gets an empty one after this many calls without rows, and so a chance to
/// cancel or to tighten its filters.
const EMPTY_CALLS_PER_REPLY: u32 = 64;

const CANCEL_GRACE: Duration = Duration::from_secs(5);

/// How long the readers of endless pieces have to join. A turn has no clock, and counts batches.
const TIME_TO_JOIN: Duration = Duration::from_secs(5);
const TURNS_TO_JOIN: u64 = 1024;

/// Where a scan stands. The position within the piece is the handler's state.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub(super) struct Position {
    claims: u64,
    in_piece: bool,
    /// The input has ended, the work is used up, or the reader has said that it wants no more.
    pub(super) ended: bool,
}

impl Substream {
    pub(super) async fn step_scan(&mut self, input: Input) -> Result<Option<Reply>> {
        let on_request = self.paging() != Paging::Push;
        match input {
            Input::Batch(_) => {
                return Err(self.refuse(Error::invalid_input("a table function takes no input")));
            }
            // A scan that is not asked for its batches goes on whatever its mailbox does.
            Input::End => return Ok(on_request.then(|| self.end()).flatten()),
            _ => {}
        }
        let mut empty_calls = 0;
        loop {
            let Some(mut reply) = self.next_rows().await? else { return Ok(self.end()) };
            // Only a result's first batch says how to cache it, and a handler cannot know which one that is.
            reply.cache.take_if(|_| self.batches > 0);
            let has_news = reply.batch.num_rows() > 0 || !reply.logs.is_empty() || reply.cache.is_some();
            if has_news || empty_calls == EMPTY_CALLS_PER_REPLY {
                self.position.ended = reply.cache.as_ref().is_some_and(|cache| cache.not_modified);
                reply.sequence = self.batches;
                (self.batches, self.rows) = (self.batches + 1, self.rows + reply.batch.num_rows() as u64);
                return Ok(Some(reply));
            }
            tokio::task::coop::consume_budget().await;
            if !on_request {
                return Ok(None);
            }
            empty_calls += 1;
        }
    }

    /// Makes one call, unless no work is left.
    async fn next_rows(&mut self) -> Result<Option<Reply>> {
        if let (Part::Scan(coordinator), Some(id), false) =
            (&self.part, self.supervisor.substream, self.position.in_piece)
        {
            let claim = Box::pin(coordinator.claim(id, self.position.claims)).await;
            let Some(piece) = claim.map_err(|error| self.supervisor.locate(error, Phase::Next))? else {
                return Ok(None);
            };
            self.supervisor.restore(piece.into());
            self.position.claims += 1;
            self.position.in_piece = true;
        }
        if self.supervisor.binding.function.has_endless_pieces {
            Box::pin(self.check_all_claimed())
                .await
                .map_err(|error| self.supervisor.locate(error, Phase::Next))?;
        }
        // A client's copy is of the whole scan, so it is too late to ask about it once rows have left.
        self.validators.take_if(|_| self.batches > 0);
        let call = HandlerCall { action: Action::Next, steering: self.steering() };
        let reply = self.supervisor.call(call, 0).await?;
        self.position.in_piece = !reply.ends_piece;
        Ok(Some(reply))
    }

    /// Claims one more piece, to learn whether any is left. Another attempt gets the same one, and so fails too.
    async fn check_all_claimed(&mut self) -> Result<()> {
        let is_time = match self.in_turns {
            true => self.batches == TURNS_TO_JOIN,
            false => self.admitted.as_ref().is_some_and(|admitted| admitted.item.age() >= TIME_TO_JOIN),
        };
        let (Part::Scan(coordinator), Some(id)) = (&self.part, self.supervisor.substream) else {
            return Ok(());
        };
        if is_time
            && !std::mem::replace(&mut self.all_claimed, true)
            && coordinator.claim(id, self.position.claims).await?.is_some()
        {
            let message =
                "its pieces never end, and it has fewer substreams than pieces, so some would never be read";
            return Err(Error::new(ErrorKind::FailedPrecondition, "pieces_unread", message));
        }
        Ok(())
    }

    /// Lets the handler free what an unfinished piece holds.
    pub(super) async fn cancel_piece(&mut self) {
        if self.position.in_piece && self.supervisor.binding.function.has_cancel {
            // The caller has gone already, and calls that are replayed for the hook must not stop for that.
            self.supervisor.alarm = None;
            let call = HandlerCall { action: Action::Cancel, steering: self.steering() };
            if let Ok(Err(error)) = tokio::time::timeout(CANCEL_GRACE, self.supervisor.try_call(call)).await {
                tracing::debug!(%error, "the cancel hook failed");
            }
        }
    }
}
