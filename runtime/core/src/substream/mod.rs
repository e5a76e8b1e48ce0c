//! A substream as a value: one attempt's handler, filter history and pending output.
//!
//! It has no task. An [actor](crate::actor) steps it from a mailbox, a [turn](crate::turns) between two checkpoints,
//! and a [group table](crate::session::GroupTable) for each update.

mod answer;
mod by_row;
mod checkpoint;
mod input;
mod portions;
mod report;
mod scan;
mod side_by_side;
mod slices;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use anabranch_filter::{History, Predicates};
use futures::FutureExt;
use tracing::{Instrument, Span};

use self::answer::Answer;
pub(crate) use self::checkpoint::Checkpoint;
pub use self::input::Input;
pub(crate) use self::report::Reporter;
use crate::admission::{Admitted, Progress};
use crate::coordinator::{Attempt, Coordinator};
use crate::error::Phase;
use crate::function::Steering;
use crate::handler::{Binding, predicates};
use crate::invocation::Invocation;
use crate::memory::Account;
use crate::supervisor::Supervisor;
use crate::{Error, ErrorKind, Paging, Reply, Result, Validators};

pub(crate) struct Substream {
    pub(crate) supervisor: Supervisor,
    pub(crate) part: Part,
    /// A turn has one reply, and slices that are running cannot go into its checkpoint.
    pub(crate) in_turns: bool,
    filters: Option<History>,
    /// Validators wait here for the call that they concern.
    validators: Option<Arc<Validators>>,
    /// The answer that has pages left.
    pending: Option<Answer>,
    position: scan::Position,
    /// Whether it has seen to it that each of a scan's endless pieces has a reader.
    all_claimed: bool,
    /// The input batches that are fully answered, and their rows.
    batches: u64,
    rows: u64,
    pub(crate) admitted: Option<Admitted<Progress>>,
}

/// A substream's part in an execution.
pub(crate) enum Part {
    /// None: it claims nothing, and leaves nothing behind.
    Alone,
    /// It reads the pieces that it claims.
    Scan(Coordinator),
    /// It spools, and commits at the end of its input.
    Attempt(Box<Attempt>),
}

impl Substream {
    pub(crate) fn new(
        invocation: &Arc<Invocation>,
        (admitted, account): (Admitted<Progress>, Account),
        binding: Arc<Binding>,
        id: Option<u64>,
        part: Part,
    ) -> Self {
        let mut supervisor = Supervisor::new(
            invocation.clone(),
            binding,
            id,
            invocation.tally(admitted.item.clone()),
            account,
        );
        supervisor.may_spill = matches!(part, Part::Attempt(_)) && supervisor.binding.has_groups();
        Self {
            filters: supervisor.binding.filters.clone(),
            supervisor,
            part,
            in_turns: false,
            validators: None,
            pending: None,
            position: scan::Position::default(),
            all_claimed: false,
            batches: 0,
            rows: 0,
            admitted: Some(admitted),
        }
    }

    pub(crate) fn paging(&self) -> Paging {
        match self.supervisor.invocation.call.request.paging {
            Paging::Push if self.in_turns => Paging::OnRequest,
            paging => paging,
        }
    }

    /// Takes one message, and gives the reply to it if it has one. After an error, only [`close`](Self::close) is left.
    pub(crate) async fn step(&mut self, input: Input) -> Result<Option<Reply>> {
        let reply = match (input, &self.part) {
            (Input::Filters(delta), _) => {
                let message = "a delta needs the call to have filters, if only an empty snapshot";
                let none = || Error::new(ErrorKind::InvalidArgument, "invalid_filter", message);
                let applied =
                    self.filters.as_mut().ok_or_else(none).and_then(|history| Ok(history.apply(&delta)?));
                applied.map(|()| None).map_err(|error| self.refuse(error))?
            }
            (Input::Validators(validators), _) => {
                self.validators = Some(Arc::new(validators));
                None
            }
            (input, Part::Scan(..)) => self.step_scan(input).await?,
            (input, _) => match (input, self.pending.take()) {
                (Input::Batch(batch), None) => {
                    let answer = self.start_answer(batch)?;
                    Some(self.reply(answer).await?)
                }
                (Input::Resume, Some(answer)) => Some(self.reply(answer).await?),
                (Input::End, None) => {
                    self.supervisor.tally.check(true).map_err(|error| self.refuse(error))?;
                    self.end()
                }
                (_, None) => return Err(self.out_of_order("a page was asked for, but no output is pending")),
                (_, Some(_)) => return Err(self.out_of_order("input arrived while output is pending")),
            },
        };
        self.admitted.iter().for_each(|admitted| admitted.item.show(self.batches, self.rows));
        Ok(reply.map(|reply| self.with_counts(reply)))
    }

    /// Commits a substream that has ended, if it is an attempt, and gives the reply that says so.
    pub(crate) async fn commit(&mut self) -> Result<Option<Reply>> {
        let Self { supervisor, part: Part::Attempt(attempt), .. } = self else { return Ok(None) };
        let commit = async {
            let snapshot = supervisor.take_last_snapshot().await?;
            attempt.spool(supervisor.take_settled_spool().unwrap_or_default(), 0).await?;
            attempt.commit(snapshot.into()).await
        };
        commit.await.map_err(|error| supervisor.locate(error, Phase::Commit))?;
        let shape = &supervisor.binding.shape;
        Ok(Some(Reply {
            sequence: self.batches,
            committed: true,
            ..shape.number_rows(shape.no_rows(), self.rows)?
        }))
    }

    /// Reports a failure, and frees what the substream still holds outside itself.
    pub(crate) async fn close(&mut self, failure: Option<&Error>) {
        if let Some(error) = failure {
            self.report(error);
            self.pending = None;
            if let Part::Attempt(attempt) = &self.part {
                self.supervisor.tally.withdraw();
                attempt.abandon().await;
            }
        }
        self.cancel_piece().await;
    }

    /// Does `work` on the caller's task, with what an actor would have had: cancellation, a guard against panics, and
    /// a shutdown that waits for it.
    pub(crate) async fn in_place<T>(&mut self, work: impl AsyncFnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (invocation, span) = (self.supervisor.invocation.clone(), self.span());
        let _counted = invocation.services.tasks.token();
        let outcome = tokio::select! {
            biased;
            () = invocation.cancel.cancelled() => Ok(Err(invocation.why_cancelled())),
            outcome = AssertUnwindSafe(work(self)).catch_unwind().instrument(span) => outcome,
        };
        outcome.unwrap_or_else(|panic| Err(Error::panicked(&*panic))).inspect_err(|error| self.report(error))
    }

    fn report(&self, error: &Error) {
        self.supervisor.invocation.meters().failed(error);
        match error.kind() {
            ErrorKind::Internal => tracing::error!(%error, "the substream failed"),
            _ => tracing::debug!(%error, "the substream failed"),
        }
    }

    /// Whether the input has ended, or the rows of a scan.
    pub(crate) fn has_ended(&self) -> bool {
        self.position.ended
    }

    pub(crate) fn has_pages_left(&self) -> bool {
        self.pending.is_some()
    }

    pub(crate) fn predicates(&self) -> Predicates {
        predicates(self.filters.as_ref())
    }

    pub(crate) fn span(&self) -> Span {
        tracing::info_span!(parent: &self.supervisor.invocation.span, "substream", id = self.supervisor.substream)
    }

    /// Says that an error is about this substream's input.
    pub(crate) fn refuse(&self, error: Error) -> Error {
        self.supervisor.locate(error, Phase::Input)
    }

    fn out_of_order(&self, message: &str) -> Error {
        self.refuse(Error::new(ErrorKind::InvalidArgument, "out_of_turn", message))
    }

    fn end(&mut self) -> Option<Reply> {
        self.position.ended = true;
        None
    }

    fn steering(&mut self) -> Steering {
        Steering { filters: self.predicates(), validators: self.validators.take(), ..Steering::default() }
    }
}
