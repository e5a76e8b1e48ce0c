//! A substream as a value: one attempt's handler, filter history and pending output.
//!
//! It has no task. An [actor](crate::actor) steps it from a mailbox, a [turn](crate::turns) between two checkpoints,
//! and a [group table](crate::session::GroupTable) for each update.

mod checkpoint;
mod input;
mod scan;
mod slices;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use anabranch_filter::{History, Predicates};
use arrow::array::RecordBatch;
use futures::FutureExt;
use tracing::{Instrument, Span};

pub(crate) use self::checkpoint::Checkpoint;
pub use self::input::Input;
use self::slices::Slices;
use crate::admission::{Admitted, Progress};
use crate::batch::weight;
use crate::coordinator::{Attempt, Coordinator};
use crate::error::Phase;
use crate::function::Steering;
use crate::function::kernel::{Action, HandlerCall};
use crate::handler::{Binding, predicates};
use crate::invocation::Invocation;
use crate::limits::exceeded;
use crate::supervisor::Supervisor;
use crate::{Error, ErrorKind, Kind, Paging, Reply, Result, Validators};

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

/// The answer to one input batch.
struct Answer {
    input_rows: usize,
    source: Source,
}

enum Source {
    /// The substream's own handler, and its next call.
    Whole(Action),
    Sliced(Box<Slices>),
}

impl Substream {
    pub(crate) fn new(
        invocation: &Arc<Invocation>,
        admitted: Admitted<Progress>,
        binding: Arc<Binding>,
        id: Option<u64>,
        part: Part,
    ) -> Self {
        Self {
            filters: binding.filters.clone(),
            supervisor: Supervisor::new(invocation.clone(), binding, id),
            part,
            in_turns: false,
            validators: None,
            pending: None,
            position: scan::Position::default(),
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
                (Input::Batch(batch), None) => Some(self.reply(self.start_answer(batch)?).await?),
                (Input::Resume, Some(answer)) => Some(self.reply(answer).await?),
                (Input::End, None) => self.end(),
                (_, None) => return Err(self.out_of_order("a page was asked for, but no output is pending")),
                (_, Some(_)) => return Err(self.out_of_order("input arrived while output is pending")),
            },
        };
        self.admitted.iter().for_each(|admitted| admitted.item.show(self.batches, self.rows));
        Ok(reply)
    }

    fn start_answer(&self, input: RecordBatch) -> Result<Answer> {
        let binding = &self.supervisor.binding;
        let input =
            binding.bound().and_then(|_| binding.intake.admit(input)).map_err(|error| self.refuse(error))?;
        let input_rows = input.num_rows();
        let source = match binding.function.input_rows_per_call() {
            Some(rows) if input_rows > rows => {
                Source::Sliced(Box::new(Slices::start(&self.supervisor, input, rows, self.predicates())))
            }
            _ => Source::Whole(Action::Process(input)),
        };
        Ok(Answer { input_rows, source })
    }

    async fn reply(&mut self, mut answer: Answer) -> Result<Reply> {
        let mut page = self.next_page(&mut answer).await?;
        let is_sliced = matches!(answer.source, Source::Sliced(_));
        if page.more && (self.paging() == Paging::Joined || (self.in_turns && is_sliced)) {
            page = Box::pin(self.join_pages(page, &mut answer)).await?;
        }
        if let Part::Attempt(attempt) = &mut self.part
            && let Some(batches) = self.supervisor.take_settled_spool()
        {
            let spooled = Box::pin(attempt.spool(batches, page.source_weight)).await;
            spooled.map_err(|error| self.supervisor.locate(error, Phase::Process))?;
        }
        let reply =
            Reply { sequence: self.batches, ..self.supervisor.binding.shape.number_rows(page, self.rows)? };
        if reply.more {
            self.pending = Some(answer);
        } else {
            self.batches += 1;
            self.rows += answer.input_rows as u64;
        }
        Ok(reply)
    }

    async fn next_page(&mut self, answer: &mut Answer) -> Result<Reply> {
        let steering = self.steering();
        match &mut answer.source {
            Source::Whole(next) => {
                let call = HandlerCall { action: std::mem::replace(next, Action::Resume), steering };
                self.supervisor.call(call, answer.input_rows).await
            }
            Source::Sliced(slices) => Box::pin(slices.next_page()).await,
        }
    }

    async fn join_pages(&mut self, first: Reply, answer: &mut Answer) -> Result<Reply> {
        let (limit, mut later, mut bytes) =
            (self.supervisor.invocation.limits().max_joined_reply_bytes, Vec::new(), 0);
        while later.last().unwrap_or(&first).more {
            bytes += weight(&later.last().unwrap_or(&first).batch);
            if bytes > limit {
                let error =
                    exceeded("reply_too_large", "the answer to one batch", "max_joined_reply_bytes", limit);
                return Err(self.supervisor.locate(error, Phase::Resume));
            }
            later.push(self.next_page(answer).await?);
        }
        first.join(&later, self.supervisor.binding.function.kind() == Kind::RowTransform)
    }

    /// Commits a substream that has ended, if it is an attempt, and gives the reply that says so.
    pub(crate) async fn commit(&mut self) -> Result<Option<Reply>> {
        let Self { supervisor, part: Part::Attempt(attempt), .. } = self else { return Ok(None) };
        let commit = async {
            let snapshot = supervisor.take_last_snapshot()?;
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
        Steering { filters: self.predicates(), validators: self.validators.take() }
    }
}
