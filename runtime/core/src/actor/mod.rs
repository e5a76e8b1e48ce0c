//! The substream actor: from the mailbox, through one step, to the outbox, until an [`Exit`].

mod outbox;

use std::pin::pin;

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use tokio::task::coop::consume_budget;

pub(crate) use self::outbox::Outbox;
pub use self::outbox::Replies;
use crate::error::Phase;
use crate::limits::within;
use crate::substream::{Part, Reporter, Substream};
use crate::{Error, Input, Paging, Result};

/// A substream's messages. The actor pulls them, so whatever feeds it is held back without a queue in between.
pub type Mailbox = BoxStream<'static, Result<Input>>;

/// Every way that an actor ends. The execution that started it decides what follows.
pub(crate) enum Exit {
    /// [`Input::End`] came, or the scan has no more rows.
    Ended,
    /// The mailbox closed without [`Input::End`], so the input may have been cut off.
    MailboxClosed,
    /// No message came within `input_timeout`.
    Idle,
    /// The reader went away, the execution was released, or the runtime is shutting down.
    Cancelled,
    /// The mailbox gave an error, a step failed, or the reader stalled.
    Failed(Error),
}

pub(crate) async fn run(substream: &mut Substream, mailbox: &mut Mailbox, outbox: &Outbox) -> Exit {
    let steps = async {
        while !substream.has_ended() {
            let input = next_input(substream, mailbox).await?;
            // Boxed, so that an idle actor's future stays small.
            let stepped = match substream.reporter() {
                Some(reporter) => Box::pin(reporting(reporter, outbox, substream.step(input))).await,
                None => Box::pin(substream.step(input)).await,
            };
            let rows_only = substream.supervisor.invocation.call.request.rows_only;
            match stepped.map_err(Exit::Failed)? {
                Some(reply) if reply.batch.num_rows() > 0 || !rows_only => {
                    let sent = Box::pin(outbox.send(reply)).await;
                    sent.map_err(|error| Exit::Failed(substream.supervisor.locate(error, Phase::Output)))?;
                }
                _ => consume_budget().await,
            }
        }
        Ok(Exit::Ended)
    };
    tokio::select! {
        biased;
        () = outbox.cancelled() => Exit::Cancelled,
        ended = steps => ended.unwrap_or_else(|exit| exit),
    }
}

/// Sends the reporter's replies, until the step is done.
async fn reporting<T>(
    reporter: Reporter,
    outbox: &Outbox,
    step: impl Future<Output = Result<T>>,
) -> Result<T> {
    let reports = async {
        loop {
            outbox.send(reporter.next().await).await?;
        }
    };
    let stepped = tokio::select! {
        biased;
        stepped = step => stepped,
        failed = reports => return failed,
    };
    if let Some(last) = stepped.is_err().then(|| reporter.last()).flatten() {
        // The step's own error matters more than a reader that has gone.
        let _ = outbox.send(last).await;
    }
    stepped
}

/// Under [`Paging::Push`] the actor sends itself [`Input::Resume`], for the next page or the next batch of a scan.
async fn next_input(substream: &mut Substream, mailbox: &mut Mailbox) -> Result<Input, Exit> {
    let message = match (substream.paging(), &substream.part) {
        (Paging::Push, Part::Scan(..)) => {
            mailbox.next().now_or_never().flatten().unwrap_or(Ok(Input::Resume))
        }
        (Paging::Push, _) if substream.has_pages_left() => Ok(Input::Resume),
        _ => {
            let limit = substream.supervisor.invocation.limits().input_timeout;
            let message = within(|| limit, pin!(mailbox.next())).await;
            message.ok_or(Exit::Idle)?.ok_or(Exit::MailboxClosed)?
        }
    };
    message.map_err(|error| Exit::Failed(substream.refuse(error)))
}
