//! Seals an execution, runs its finalize handler, and records the result.

use std::sync::Arc;

use anabranch_filter::Predicates;
use anabranch_store::{Record, Recording, Store};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use tracing::Instrument;

use super::commits::{decode_chunks, read_commits};
use crate::batch::{self, Chunk};
use crate::call::Secrets;
use crate::error::Phase;
use crate::function::{Commits, Logs, Scope};
use crate::handler::Binding;
use crate::invocation::{Invocation, Rehearsal};
use crate::memory::Account;
use crate::scheduler::Timer;
use crate::supervisor::{bind, with_restarts};
use crate::{Batches, Error, ErrorKind, Reply, Result};

/// How finalize comes by its binding.
pub(crate) enum Start {
    /// That of its only substream, with the filters as its deltas left them.
    Bound(Arc<Binding>, Predicates),
    BindWith(Secrets),
}

/// A result that is ready to be read.
pub(crate) struct Finalized {
    pub(crate) schema: SchemaRef,
    batches: Batches,
    /// Logs are not recorded, so only the caller that ran the handler gets them.
    pub(crate) logs: Logs,
}

impl Finalized {
    /// The last reply may have only logs.
    pub(crate) async fn next(&mut self, sequence: u64) -> Result<Option<Reply>> {
        let (batch, logs) = (self.batches.try_next().await?, self.logs.take());
        let batch = batch.or_else(|| (!logs.is_empty()).then(|| RecordBatch::new_empty(self.schema.clone())));
        Ok(batch.map(|batch| Reply { sequence, is_final: true, logs, ..Reply::new(batch) }))
    }
}

pub(super) struct Finalizer {
    invocation: Arc<Invocation>,
    store: Arc<dyn Store>,
    /// An ephemeral execution has no record of its result, and so gives it only once.
    given: bool,
}

impl Finalizer {
    pub(super) fn new(invocation: Arc<Invocation>, store: Arc<dyn Store>) -> Self {
        Self { invocation, store, given: false }
    }

    /// Stops early, and leaves nothing behind, if `abandoned` completes.
    pub(super) async fn finalize(
        &mut self,
        substreams: Option<u64>,
        start: Start,
        account: Account,
        abandoned: impl Future<Output = ()>,
    ) -> Result<Finalized> {
        let (store, id, logs) = (&self.store, self.invocation.id, Logs::default());
        let (record, substreams) = match substreams {
            Some(count) => (store.seal(id, count).await?, count),
            None => (store.seal_turns(id).await?, store.slots(id).await?.len() as u64),
        };
        if let Some(recording) = record.result {
            return self.replay(recording, logs).await;
        }
        if self.invocation.call.ephemeral {
            if std::mem::replace(&mut self.given, true) {
                let message = "the execution is not stored, so its result can be read only once";
                return Err(Error::new(ErrorKind::FailedPrecondition, "already_finalized", message));
            }
            return Ok(self.drain(&record, substreams, start, account, &logs).await?.into_result());
        }
        let key = uuid::Uuid::new_v4().as_u64_pair().0 >> 1;
        let recorded = tokio::select! {
            recorded = async { self.record(&self.drain(&record, substreams, start, account, &logs).await?, key).await } => recorded,
            () = abandoned => Err(Error::reader_gone()),
        };
        match recorded {
            Ok(recording) => self.replay(recording, logs).await,
            Err(error) => {
                self.invocation.meters().failed(&error);
                // What cannot be freed now goes when the execution does.
                let _ = store.abandon_recording(id, key).await;
                // Another process may have recorded first, and retired the states under our handler. Unless the
                // store rules that out, the error may mean nothing, and the caller gets the store's instead.
                let recording = store.load(id).await?.result.ok_or(error)?;
                self.replay(recording, logs).await
            }
        }
    }

    async fn drain(
        &self,
        record: &Record,
        substreams: u64,
        start: Start,
        account: Account,
        logs: &Logs,
    ) -> Result<Drain> {
        let invocation = self.invocation.clone();
        let (binding, latest_filters) = match (start, &record.input_schema) {
            (Start::Bound(binding, filters), _) => (binding, Some(filters)),
            (Start::BindWith(secrets), Some(schema)) => {
                (bind(&invocation, Some(&batch::decode(schema)?.0), &secrets, None).await?, None)
            }
            (Start::BindWith(_), None) => (Binding::without_input(&invocation)?, None),
        };
        let mut scope = Scope {
            logs: logs.clone(),
            ..binding.scope(None, &Timer::new(&invocation.lane, None), &account)
        };
        scope.steering.filters = latest_filters.unwrap_or(scope.steering.filters);
        let (store, id) = (self.store.clone(), invocation.id);
        let commits = Arc::new(move || read_commits(store.clone(), id, substreams, &account).boxed());
        Ok(Drain { invocation, binding, scope, commits })
    }

    /// Writes the whole result to the store. Nothing has left yet, so a failed handler can start over.
    async fn record(&self, drain: &Drain, key: u64) -> Result<Recording> {
        if self.invocation.services.rehearsal != Rehearsal::None {
            drain.start().try_for_each(|_| async { Ok(()) }).await?;
        }
        let mut is_restart = false;
        let record = || self.record_once(drain, key, std::mem::replace(&mut is_restart, true));
        with_restarts(&self.invocation, &drain.binding.function, record).await
    }

    async fn record_once(&self, drain: &Drain, key: u64, is_restart: bool) -> Result<Recording> {
        let (store, id, schema) = (&self.store, self.invocation.id, drain.binding.shape.schema());
        if is_restart {
            store.abandon_recording(id, key).await?;
        }
        let (mut batches, mut chunks, mut buffered) = (drain.start(), 0, Chunk::default());
        let mut memory = drain.scope.account.hold("a result", 0);
        loop {
            let next = batches.try_next().await?;
            let ended = next.is_none();
            next.into_iter().try_for_each(|batch| buffered.push(batch))?;
            memory.resize(buffered.bytes())?;
            if ended || buffered.is_full(drain.scope.account.chunk_bytes(), 0) {
                let chunk = buffered.take(schema)?;
                self.invocation.services.disk.admit(chunk.len()).await?;
                store.put_result_chunk(id, key, chunks, chunk).await?;
                chunks += 1;
            }
            if ended {
                return Ok(store.record(id, Recording { key, chunks }).await?);
            }
        }
    }

    async fn replay(&self, recording: Recording, logs: Logs) -> Result<Finalized> {
        let (store, id) = (self.store.clone(), self.invocation.id);
        let (schema, first) = batch::decode(&store.result_chunk(id, 0).await?)?;
        let rest = decode_chunks(stream::iter(1..recording.chunks).then(move |index| {
            let store = store.clone();
            async move { store.result_chunk(id, index).await }
        }));
        Ok(Finalized { schema, batches: Batches::new(Batches::from(first).chain(rest).fuse()), logs })
    }
}

/// Pulls batches from a finalize handler, each as a call of its own.
#[derive(Clone)]
struct Drain {
    invocation: Arc<Invocation>,
    binding: Arc<Binding>,
    scope: Scope,
    commits: Commits,
}

impl Drain {
    /// Runs the handler from its beginning. Each batch has rows.
    fn start(&self) -> Batches {
        self.scope.logs.take();
        let Binding { function, bound, .. } = &*self.binding;
        let Some(bound) = bound.as_ref().filter(|_| function.has_finalize()) else { return Batches::empty() };
        let output = stream::once(bound.finalize(self.scope.clone(), self.commits.clone())).try_flatten();
        Batches::new(stream::try_unfold((self.clone(), Batches::new(output)), |(drain, output)| async move {
            match drain.pull(output).await {
                Ok(next) => Ok(next.map(|(batch, output)| (batch, (drain, output)))),
                Err(error) => Err(drain.invocation.locate(error, None, Phase::Finalize)),
            }
        }))
    }

    async fn pull(&self, mut output: Batches) -> Result<Option<(RecordBatch, Batches)>> {
        let Invocation { entry, span, .. } = &*self.invocation;
        loop {
            let span = tracing::debug_span!(parent: span, "call", phase = "finalize");
            let call = async move { Ok((output.try_next().await?, output)) }.instrument(span);
            let (Some(batch), rest) =
                self.scope.timer.run(&entry.whole_execution, Phase::Finalize, call).await?
            else {
                return Ok(None);
            };
            let batch = self.binding.shape.emit(batch.into(), 0, &self.scope.steering.filters)?.batch;
            if batch.num_rows() > 0 {
                self.invocation.meters().output.count(&batch);
                return Ok(Some((batch, rest)));
            }
            output = rest;
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Streams the result without recording it. The handler can start over only until a row has left.
    fn into_result(self) -> Finalized {
        let (schema, logs) = (self.binding.shape.schema().clone(), self.scope.logs.clone());
        let started = async move {
            let first = || async {
                let mut batches = self.start();
                let first = Vec::from_iter(batches.try_next().await?);
                Ok(Batches::from(first).chain(batches))
            };
            with_restarts(&self.invocation, &self.binding.function, first).await
        };
        Finalized { schema, batches: Batches::new(stream::once(started).try_flatten()), logs }
    }
}
