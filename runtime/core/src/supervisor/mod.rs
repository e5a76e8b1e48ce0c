//! The supervisor. It owns one handler: a call that fails is undone, and made again on a new handler.
//!
//! The new handler gets the last snapshot of the state, and then the calls that the journal has kept since.

mod journal;
mod restart;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::RecordBatch;
use tracing::Instrument;

use self::journal::Journal;
use self::restart::Work;
pub(crate) use self::restart::{bind, bind_noting, plan, with_restarts};
use crate::error::Phase;
use crate::function::kernel::{Action, Handler, HandlerCall};
use crate::handler::Binding;
use crate::invocation::Invocation;
use crate::limits::exceeded;
use crate::memory::Charge;
use crate::scheduler::{Alarm, Timer};
use crate::{Error, ErrorKind, Output, Reply, Result};

/// About what a substream holds before it has any state.
const OVERHEAD: usize = 8 << 10;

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
    memory: Charge,
}

impl Supervisor {
    pub(crate) fn new(invocation: Arc<Invocation>, binding: Arc<Binding>, substream: Option<u64>) -> Self {
        let (journal, unsettled, settled) = Default::default();
        let memory = invocation.services.memory.used.charge(OVERHEAD);
        Self {
            invocation,
            binding,
            substream,
            handler: None,
            alarm: None,
            journal,
            unsettled,
            settled,
            memory,
        }
    }

    /// The supervisor of another handler for the same substream, in its initial state.
    pub(crate) fn sibling(&self) -> Self {
        Self {
            alarm: self.alarm.clone(),
            ..Self::new(self.invocation.clone(), self.binding.clone(), self.substream)
        }
    }

    /// Makes a call that answers `input_rows` rows, with restarts, and checks its output.
    pub(crate) async fn call(&mut self, call: HandlerCall, input_rows: usize) -> Result<Reply> {
        let phase = call.action.phase();
        if self.invocation.services.rehearses_restarts {
            Box::pin(self.rehearse_restart(call.clone())).await;
        }
        let (invocation, binding) = (self.invocation.clone(), self.binding.clone());
        let output = with_restarts(&invocation, &binding.function, Supervised(self, &call)).await?;
        self.accept(call, output, input_rows).map_err(|error| self.locate(error, phase))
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
    async fn rehearse_restart(&mut self, call: HandlerCall) {
        if self.binding.function.restarts && self.journal.replay().is_some() {
            drop(self.try_call(call).await);
            self.handler = None;
        }
    }

    /// Builds the handler as the last successful call left it.
    async fn recover(&mut self) -> Result<(Box<dyn Handler>, Arc<Timer>)> {
        let (bound, timer) = (self.binding.bound()?, Timer::new(&self.invocation.lane, self.alarm.clone()));
        let mut handler = guarded(|| {
            let mut handler = bound.handler(self.binding.scope(self.substream, &timer));
            self.journal.snapshot().map_or(Ok(()), |snapshot| handler.restore(snapshot)).map(|()| handler)
        })?;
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

    fn accept(&mut self, call: HandlerCall, mut output: Output, input_rows: usize) -> Result<Reply> {
        check_cache_control(&call, &output)?;
        let (filters, input_weight) = (call.steering.filters.clone(), call.action.weight());
        if let Action::Process(input) = &call.action {
            self.invocation.meters().input.count(input);
        }
        let changes_state = !matches!(call.action, Action::Finish(_));
        let snapshot_due =
            changes_state && self.journal.record(call, &output, self.binding.function.is_deterministic);
        self.unsettled.append(&mut output.spooled);
        if snapshot_due {
            self.take_snapshot()?;
        }
        self.memory.resize(OVERHEAD + self.journal.memory());
        let reply = self.binding.shape.emit(output, input_rows, &filters)?;
        self.invocation.meters().output.count(&reply.batch);
        Ok(Reply { source_weight: reply.source_weight.max(input_weight), ..reply })
    }

    fn take_snapshot(&mut self) -> Result<()> {
        let buffer = self.journal.take_buffer();
        let earlier_bytes = buffer.len();
        let snapshot = guarded(|| match &self.handler {
            Some((handler, _)) => handler.snapshot(buffer),
            None => self.binding.function.definition.initial_state(),
        })?;
        let limit = self.invocation.limits().max_state_bytes;
        if snapshot.len() > limit {
            return Err(exceeded("state_too_large", "the state", "max_state_bytes", limit));
        }
        let has_grown = snapshot.len() > earlier_bytes.max(OVERHEAD);
        self.journal.restart_from(snapshot);
        self.memory.resize(OVERHEAD + self.journal.memory());
        if has_grown {
            self.invocation.services.memory.check("a growing state")?;
        }
        self.settled.append(&mut self.unsettled);
        Ok(())
    }

    /// Ends the handler, and gives its snapshot. This settles the whole spool.
    pub(crate) fn take_last_snapshot(&mut self) -> Result<Vec<u8>> {
        if !self.journal.is_current() {
            self.take_snapshot()?;
        }
        self.handler = None;
        Ok(self.journal.take_buffer())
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
                let advice = "the handler cannot be restarted, because it sent rows since its last snapshot and is not declared deterministic";
                Err(error.restartable(false).reworded(|why| format!("{why} ({advice})")))
            }
            outcome => outcome,
        }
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

/// A state's `Default`, `Serialize` and `Deserialize` are the author's code too.
fn guarded<T>(authors_code: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(authors_code)).unwrap_or_else(|panic| Err(Error::panicked(&*panic)))
}
