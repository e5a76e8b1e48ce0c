//! Starts a substream's actor, waits for its exit, and then commits, finalizes or cleans up.

use futures::StreamExt;
use tracing::Instrument;

use super::Execution;
use crate::actor::{self, Exit, Mailbox, Outbox};
use crate::coordinator::{Finalized, Start};
use crate::limits::timed_out;
use crate::substream::{Part, Substream};
use crate::{Error, Replies, Result};

/// Who awaits an actor. The actor itself knows no execution, which lasts until its actors have exited.
pub(super) enum Owner {
    /// A one-shot call of a function without a finalize, which needs no execution.
    Call,
    /// The execution of a one-shot call. Its result follows the replies of its only substream.
    OneShot(Execution),
    /// An execution whose caller is told of each commit, and asks for the finalize.
    FanOut(Execution),
}

impl Owner {
    pub(super) fn start(self, mut substream: Substream, mailbox: Mailbox) -> Replies {
        let (invocation, span) = (substream.supervisor.invocation.clone(), substream.span());
        let (schema, mut mailbox) =
            (substream.supervisor.binding.shape.schema().clone(), mailbox.fuse().boxed());
        let running = match &self {
            Self::OneShot(execution) | Self::FanOut(execution) => Some(execution.shared.actors.token()),
            Self::Call => None,
        };
        let (id, account) = (substream.supervisor.substream, substream.supervisor.account.clone());
        Replies::spawn(&invocation, id, account, schema, |outbox| {
            substream.supervisor.alarm = Some(outbox.alarm());
            let life = async move {
                let _running = running;
                let exit = actor::run(&mut substream, &mut mailbox, &outbox).await;
                let outcome = Box::pin(self.conclude(exit, &mut substream, &outbox)).await;
                Box::pin(substream.close(outcome.as_ref().err())).await;
                outcome
            };
            life.instrument(span)
        })
    }

    async fn conclude(&self, exit: Exit, substream: &mut Substream, outbox: &Outbox) -> Result<()> {
        let invocation = &substream.supervisor.invocation;
        let fault = match exit {
            Exit::Ended => return outbox.unless_cancelled(self.commit(substream, outbox)).await,
            // Every batch was answered, and nothing depends on there having been no more.
            Exit::MailboxClosed if matches!(self, Self::Call) && !substream.has_pages_left() => return Ok(()),
            Exit::MailboxClosed => {
                Error::input_not_ended("the input closed without `end`, so the output is not whole")
            }
            Exit::Idle => {
                timed_out("idle", "no input came", "input_timeout", invocation.limits().input_timeout)
            }
            Exit::Cancelled => return Err(outbox.why_cancelled()),
            Exit::Failed(error) => return Err(error),
        };
        Err(substream.refuse(fault))
    }

    async fn commit(&self, substream: &mut Substream, outbox: &Outbox) -> Result<()> {
        if let (Self::FanOut(execution), Part::Scan(_), Some(id)) =
            (self, &substream.part, substream.supervisor.substream)
        {
            execution.finished().note_reader(execution.id(), id, true);
        }
        let Some(committed) = substream.commit().await? else { return Ok(()) };
        let Self::OneShot(execution) = self else { return outbox.send(committed).await };
        let start = Start::Bound(substream.supervisor.binding.clone(), substream.predicates());
        let result = execution.coordinator().finalize(Some(1), start, substream.supervisor.account.clone());
        send_result(result.await?, committed.sequence, outbox).await
    }
}

pub(super) async fn send_result(mut result: Finalized, sequence: u64, outbox: &Outbox) -> Result<()> {
    while let Some(reply) = result.next(sequence).await? {
        outbox.send(reply).await?;
    }
    Ok(())
}
