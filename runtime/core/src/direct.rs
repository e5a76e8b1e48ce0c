//! A substream that an engine in this process steps on its own thread, with no actor in between.

use std::sync::Arc;

use arrow::array::{ArrayRef, LargeBinaryArray, RecordBatch};
use arrow::compute::concat;
use arrow::datatypes::SchemaRef;
use tokio_util::sync::CancellationToken;

use crate::function::Steering;
use crate::function::kernel::{Action, HandlerCall, Numbered};
use crate::invocation::Invocation;
use crate::scheduler::Alarm;
use crate::substream::{Part, Substream};
use crate::supervisor::bind;
use crate::{Call, Error, Input, Result, Runtime};

/// How many groups one call finishes or writes down.
const GROUPS_PER_CALL: usize = 8192;

/// The way to an engine's reader that does not need the engine's thread, which may be stuck in a handler.
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "a closure has nothing to show")]
pub struct Reader {
    /// Fires when the reader has gone.
    pub gone: CancellationToken,
    /// Tells it of a missed deadline.
    pub fail: Arc<dyn Fn(Error) + Send + Sync>,
}

/// A bound scalar, or the groups of a bound aggregate, which the engine numbers from 0.
///
/// After a step has failed, or was dropped half-way, rows may be missing. So every later one fails too.
#[expect(missing_debug_implementations, reason = "it holds users' data")]
pub struct Direct {
    schema: SchemaRef,
    substream: Result<Box<Substream>>,
}

impl Direct {
    /// Without a `reader`, each handler call takes a task of its own, so that its deadline is still heard.
    pub async fn bind(
        runtime: &Runtime,
        call: Call,
        input: &SchemaRef,
        reader: Option<Reader>,
    ) -> Result<Self> {
        let (invocation, secrets) = Invocation::ephemeral(runtime.services(), runtime.resolve(call).await?)?;
        let admitted = invocation.admit_substream(0)?;
        let binding = bind(&invocation, Some(input), &secrets, Some(0)).await?;
        let schema = binding.shape.schema().clone();
        let mut substream = Box::new(Substream::new(&invocation, admitted, binding, Some(0), Part::Alone));
        substream.supervisor.alarm = reader.map(|Reader { gone, fail }| {
            let fail = Box::new(move |error, phase| fail(invocation.locate(error, Some(0), phase)));
            Arc::new(Alarm { cancel: gone, fail })
        });
        Ok(Self { schema, substream: Ok(substream) })
    }

    /// The schema of its output.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// About how much memory its state takes.
    pub fn memory_bytes(&self) -> usize {
        self.substream.as_ref().map_or(0, |substream| substream.supervisor.memory_bytes())
    }

    /// Gives a scalar one message, and returns the rows that answer it.
    pub async fn step(&mut self, input: Input) -> Result<Option<RecordBatch>> {
        Ok(self.with_substream(async |substream| substream.step(input).await).await?.map(|reply| reply.batch))
    }

    /// Adds each row to the group beside it, of `total` groups.
    pub async fn update(&mut self, input: RecordBatch, groups: Arc<[usize]>, total: usize) -> Result<()> {
        let update = async |substream: &mut Substream| {
            let input = substream.supervisor.admit(input, 0).map_err(|error| substream.refuse(error))?;
            call(substream, Numbered::Update { input, groups, total }).await
        };
        self.with_substream(update).await.map(drop)
    }

    /// The same for [states](Self::states), which must come from this process: a state can be a pickle.
    pub async fn merge(
        &mut self,
        states: LargeBinaryArray,
        groups: Arc<[usize]>,
        total: usize,
    ) -> Result<()> {
        self.ask(Numbered::Merge { states, groups, total }).await.map(drop)
    }

    /// Writes down the states of the first `count` groups, and keeps them.
    pub async fn states(&mut self, count: usize) -> Result<ArrayRef> {
        self.read(count, Numbered::States).await
    }

    /// Gives their values, and keeps their states.
    pub async fn values(&mut self, count: usize) -> Result<ArrayRef> {
        self.read(count, Numbered::Values).await
    }

    /// Frees the first `count` groups. The numbers of the others fall by as much.
    pub async fn forget(&mut self, count: usize) -> Result<()> {
        self.ask(Numbered::Forget(count)).await.map(drop)
    }

    async fn read(
        &mut self,
        count: usize,
        request: fn(std::ops::Range<usize>) -> Numbered,
    ) -> Result<ArrayRef> {
        let mut parts = Vec::new();
        for first in (0..count.max(1)).step_by(GROUPS_PER_CALL) {
            parts.push(self.ask(request(first..count.min(first + GROUPS_PER_CALL))).await?);
        }
        Ok(concat(&Vec::from_iter(parts.iter().map(|part| part.column(0).as_ref())))?)
    }

    async fn ask(&mut self, request: Numbered) -> Result<RecordBatch> {
        self.with_substream(async |substream| call(substream, request).await).await
    }

    async fn with_substream<T>(&mut self, work: impl AsyncFnOnce(&mut Substream) -> Result<T>) -> Result<T> {
        let outcome = match std::mem::replace(&mut self.substream, Err(CUT_OFF.clone())) {
            Ok(mut substream) => substream.in_place(work).await.map(|value| (value, substream)),
            Err(error) => Err(error),
        };
        // An account that was stopped for its memory has no actor to free it.
        let outcome = outcome.and_then(|done| done.1.supervisor.account.check().map(|()| done));
        let (value, substream) = outcome.inspect_err(|error| self.substream = Err(error.clone()))?;
        self.substream = Ok(substream);
        Ok(value)
    }
}

static CUT_OFF: std::sync::LazyLock<Error> =
    std::sync::LazyLock::new(|| Error::input_not_ended("a call was cut off, so a batch may be missing"));

async fn call(substream: &mut Substream, request: Numbered) -> Result<RecordBatch> {
    let call = HandlerCall { action: Action::Numbered(request), steering: Steering::default() };
    Ok(substream.supervisor.call(call, 0).await?.batch)
}
