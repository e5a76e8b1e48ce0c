//! The supervisor. It owns one handler: a call that fails is undone, and made again on a new handler.
//!
//! The new handler gets the last snapshot of the state, and then the calls that the journal has kept since.

mod blame;
mod journal;
mod restart;
mod snapshot;

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use tracing::Instrument;

pub(crate) use self::blame::name_row;
use self::journal::Journal;
use self::restart::{Work, restart};
pub(crate) use self::restart::{bind, bind_noting, plan, with_restarts};
use self::snapshot::{Due, authors_code, guarded};
use crate::error::Phase;
use crate::function::Scope;
use crate::function::kernel::{Action, Handler, HandlerCall, Numbered};
use crate::handler::Binding;
use crate::invocation::{Invocation, Rehearsal};
use crate::memory::{Account, Reservation};
use crate::scheduler::{Alarm, Timer};
use crate::tally::Tally;
use crate::{Error, ErrorKind, Output, Reply, Result};

/// About what a substream holds before it has any state.
const OVERHEAD: usize = 8 << 10;

const NO_RESTART: &str = "the handler cannot be restarted, because it sent rows since its last snapshot and is not declared deterministic";

pub(crate) struct Supervisor {
    pub(crate) invocation: Arc<Invocation>,
    pub(crate) binding: Arc<Binding>,
    pub(crate) substream: Option<u64>,
    /// A call takes the handler along, and only one that succeeds brings it back. So a state that a failed
    /// call left half-changed can never be used.
    handler: Option<(Box<dyn Handler>, Arc<Timer>)>,
    /// Only an actor has one.
    pub(crate) alarm: Option<Arc<Alarm>>,
    journal: Journal,
    /// What was spooled since the last snapshot, and is undone by a restart.
    unsettled: Vec<RecordBatch>,
    settled: Vec<RecordBatch>,
    /// Whether the state may go to the spool when it grows large.
    pub(crate) may_spill: bool,
    pub(crate) may_restart: bool,
    /// How often it has.
    pub(crate) restarts: u32,
    /// The number of the next input's first row in its substream, if an error is to name its row.
    pub(crate) first_row: Option<u64>,
    /// That input, while its answer has pages left.
    paged_input: Option<RecordBatch>,
    pub(crate) tally: Arc<Tally>,
    pub(crate) account: Account,
    memory: Reservation,
}

impl Supervisor {
    pub(crate) fn new(
        invocation: Arc<Invocation>,
        binding: Arc<Binding>,
        substream: Option<u64>,
        tally: Arc<Tally>,
        account: Account,
    ) -> Self {
        let (unsettled, settled) = Default::default();
        let journal = Journal::new(invocation.services.rehearsal == Rehearsal::LargeStates);
        let memory = account.hold("a growing state", OVERHEAD);
        Self {
            invocation,
            binding,
            substream,
            handler: None,
            alarm: None,
            journal,
            unsettled,
            settled,
            may_spill: false,
            may_restart: true,
            restarts: 0,
            first_row: None,
            paged_input: None,
            tally,
            account,
            memory,
        }
    }

    /// The supervisor of another handler for the same substream, in its initial state.
    pub(crate) fn sibling(&self) -> Self {
        Self {
            alarm: self.alarm.clone(),
            ..Self::new(
                self.invocation.clone(),
                self.binding.clone(),
                self.substream,
                self.tally.clone(),
                self.account.clone(),
            )
        }
    }

    /// Makes a call that answers `input_rows` rows, with restarts, and checks its output.
    pub(crate) async fn call(&mut self, mut call: HandlerCall, input_rows: usize) -> Result<Reply> {
        let phase = call.action.phase();
        call.steering.wants_snapshot =
            self.binding.function.has_remote_state && self.will_be_due(&call.action);
        if self.invocation.services.rehearsal != Rehearsal::None {
            Box::pin(self.rehearse_restart(call.clone())).await.map_err(|error| self.locate(error, phase))?;
        }
        let output = match Supervised(self, &call).try_once().await {
            Ok(output) => output,
            Err(error) => Box::pin(self.restart(&call, error)).await?,
        };
        if self.first_row.is_some() {
            match &call.action {
                _ if !output.more => self.paged_input = None,
                Action::Process(input) => self.paged_input = Some(input.clone()),
                _ => {}
            }
        }
        let (reply, due) =
            self.accept(call, output, input_rows).map_err(|error| self.locate(error, phase))?;
        if let Some(due) = due {
            Box::pin(self.write_large(due)).await.map_err(|error| self.locate(error, phase))?;
        }
        Ok(reply)
    }

    async fn restart(&mut self, call: &HandlerCall, error: Error) -> Result<Output> {
        let (invocation, binding) = (self.invocation.clone(), self.binding.clone());
        let error = if self.may_restart { error } else { error.restartable(false) };
        let outcome = restart(&invocation, &binding.function, Supervised(self, call), error).await;
        let input = if let Action::Process(input) = &call.action {
            Some(input.clone())
        } else {
            self.paged_input.clone()
        };
        match (outcome, input.zip(self.first_row)) {
            (Err(error), Some((input, first_row))) => Err(self.blame(error, &input, first_row).await),
            (outcome, _) => outcome,
        }
    }

    /// Goes on from a snapshot, in place of the present state.
    pub(crate) fn restore(&mut self, snapshot: Vec<u8>) {
        self.handler = None;
        self.journal.restart_from(snapshot);
    }

    /// Makes a call once.
    pub(crate) async fn try_call(&mut self, call: HandlerCall) -> Result<Output> {
        let (handler, timer) = match self.handler.take() {
            Some(timed) => timed,
            None => Box::pin(self.recover()).await?,
        };
        let (handler, output) = self.invoke(handler, &timer, call).await?;
        self.handler = Some((handler, timer));
        Ok(output)
    }

    fn invoke(
        &self,
        mut handler: Box<dyn Handler>,
        timer: &Arc<Timer>,
        call: HandlerCall,
    ) -> impl Future<Output = Result<(Box<dyn Handler>, Output)>> {
        let phase = call.action.phase();
        let span = tracing::debug_span!("call", phase = phase.name());
        let work = async move { handler.call(call).await.map(|output| (handler, output)) };
        timer.run(&self.invocation.entry.processing, phase, work.instrument(span))
    }

    /// Makes a call and undoes it, as if it had failed at its very end. The real call will report any error.
    async fn rehearse_restart(&mut self, call: HandlerCall) -> Result<()> {
        if !self.binding.function.restarts {
            return Ok(());
        }
        if self.journal.replay().is_some() {
            drop(self.try_call(call).await);
            self.handler = None;
        } else if self.invocation.services.rehearsal == Rehearsal::LargeStates {
            return Err(Error::failed(format!("{NO_RESTART}; declare `with_deterministic_output` if it is")));
        }
        Ok(())
    }

    /// Builds the handler as the last successful call left it.
    async fn recover(&mut self) -> Result<(Box<dyn Handler>, Arc<Timer>)> {
        let (bound, timer) = (self.binding.bound()?, Timer::new(&self.invocation.lane, self.alarm.clone()));
        let scope = self.binding.scope(self.substream, &timer, &self.account);
        let mut handler = guarded(|| Ok(bound.handler(Scope { tally: Some(self.tally.clone()), ..scope })))?;
        if let Some(snapshot) = self.journal.snapshot().map(<[u8]>::to_vec) {
            handler =
                authors_code(snapshot.len(), move || handler.restore(&snapshot).map(|()| handler)).await?;
        }
        self.unsettled.clear();
        for entry in self.journal.replay().unwrap_or_default() {
            let (returned, output) = self.invoke(handler, &timer, entry.call.clone()).await?;
            if !entry.gave(&output) {
                return Err(Error::new(
                    ErrorKind::Internal,
                    "replay_diverged",
                    "a call that was replayed after a restart gave other output",
                ));
            }
            self.unsettled.extend(output.spooled);
            handler = returned;
        }
        Ok((handler, timer))
    }

    fn accept(
        &mut self,
        call: HandlerCall,
        mut output: Output,
        input_rows: usize,
    ) -> Result<(Reply, Option<Due>)> {
        check_cache_control(&call, &output)?;
        let (filters, input_weight) = (call.steering.filters.clone(), call.action.weight());
        if let Some(input) = call.action.input() {
            self.invocation.meters().input.count(input);
        }
        if let (Action::Numbered(Numbered::States(_)), Some(states)) = (&call.action, &output.batch) {
            return Ok((Reply::new(states.clone()), None));
        }
        let mut due = None;
        if call.action.changes_state() {
            let has_snapshot = match call.action {
                // An engine forgets groups to get their memory back, which the journal would still hold.
                Action::Numbered(Numbered::Forget(_)) => Some(true),
                _ => self.binding.function.has_remote_state.then_some(call.steering.wants_snapshot),
            };
            self.journal.record(call, input_weight, &output, self.binding.function.is_deterministic);
            self.unsettled.append(&mut output.spooled);
            due = self.settle(output.state_size, has_snapshot)?;
        }
        if self.binding.function.has_error_column && self.binding.by_row.is_none() {
            let errors =
                output.batch.as_ref().and_then(|batch| batch.column_by_name("error")?.as_string_opt::<i32>());
            errors.into_iter().flatten().flatten().try_for_each(|message| self.tally.failed(message))?;
        }
        let reply = self.binding.handlers_shape().emit(output, input_rows, &filters)?;
        self.invocation.meters().output.count(&reply.batch);
        Ok((Reply { source_weight: reply.source_weight.max(input_weight), ..reply }, due))
    }

    /// Keeps a slice from starting once too many rows have failed, which the reader may take long to come to.
    pub(crate) fn check_errors(&self) -> Result<()> {
        self.tally.check(false).map_err(|error| self.locate(error, Phase::Process))
    }

    /// Whether a restart would go back to the present state, with no call repeated.
    pub(crate) fn has_nothing_to_replay(&self) -> bool {
        self.journal.is_current()
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.memory.bytes()
    }

    /// The spooled batches that no restart can undo any more.
    pub(crate) fn take_settled_spool(&mut self) -> Option<Vec<RecordBatch>> {
        (!self.settled.is_empty()).then(|| std::mem::take(&mut self.settled))
    }

    pub(crate) fn locate(&self, error: Error, phase: Phase) -> Error {
        self.invocation.locate(error, self.substream, phase)
    }
}

struct Supervised<'a>(&'a mut Supervisor, &'a HandlerCall);

impl Work<Output> for Supervised<'_> {
    /// A restart is ruled out if the journal cannot lead back to the present state.
    async fn try_once(&mut self) -> Result<Output> {
        let Self(supervisor, call) = self;
        match supervisor
            .try_call(call.clone())
            .await
            .map_err(|error| supervisor.locate(error, call.action.phase()))
        {
            Err(error) if error.is_restartable() && supervisor.journal.replay().is_none() => {
                Err(error.restartable(false).reworded(|why| format!("{why} ({NO_RESTART})")))
            }
            outcome => outcome,
        }
    }

    fn note_restart(&mut self, error: &Error) {
        self.0.restarts += 1;
        self.0.tally.retried(error.message());
    }
}

/// A client that is wrongly told `not_modified` would lose rows.
fn check_cache_control(call: &HandlerCall, output: &Output) -> Result<()> {
    let fault = match &output.cache {
        Some(_) if matches!(call.action, Action::Resume) => {
            "only the first page of an answer can have cache control"
        }
        Some(cache) if !cache.has_calendar_times() => "a cache time is outside the years 0 to 9999",
        Some(cache) if cache.not_modified && call.steering.validators.is_none() => {
            "the handler said `not_modified`, but the client sent no validators"
        }
        Some(cache) if cache.not_modified && (output.rows() > 0 || output.more) => {
            "the handler said `not_modified`, but also returned rows or `more`"
        }
        _ => return Ok(()),
    };
    Err(Error::invalid_output(fault))
}
