//! Substreams for a transport that has no connection. Each turn is one HTTP request, and may reach any process.

use std::sync::Arc;

use anabranch_store::Error as StoreError;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::call::Secrets;
use crate::coordinator::{Coordinator, Start, Stores};
use crate::handler::Binding;
use crate::invocation::Invocation;
use crate::substream::{Checkpoint, Part, Substream};
use crate::supervisor::bind;
use crate::{Call, Error, Execution, ExecutionId, Input, Kind, Reply, Result, Runtime};

const MAX_CARRIED_BYTES: usize = 64 << 10;

/// A substream that has no actor. Each turn restores it from a checkpoint, steps it, and takes the next checkpoint.
///
/// This value holds no state, so any process can make it again. One that is kept only spares later turns the bind.
#[expect(missing_debug_implementations, reason = "it holds users' data")]
pub struct Turns {
    invocation: Arc<Invocation>,
    secrets: Secrets,
    stores: Stores,
    execution: Option<Execution>,
    id: u64,
    input_schema: Option<SchemaRef>,
    binding: OnceCell<Arc<Binding>>,
}

/// What one turn, or any other step, gave.
#[derive(Debug)]
pub struct Stepped {
    /// The schema of the output.
    pub schema: SchemaRef,
    /// The answer to the turn's batch or [`Input::Resume`], if it had one and the output has not ended.
    pub reply: Option<Reply>,
    /// Where the next turn starts. A scan that has ended has none, and neither has a result.
    pub checkpoint: Option<CheckpointRef>,
}

impl Stepped {
    /// With no checkpoint.
    pub fn new(schema: &SchemaRef, reply: Option<Reply>) -> Self {
        Self { schema: schema.clone(), reply, checkpoint: None }
    }
}

impl Turns {
    /// The only substream of a call to a function that has no finalize.
    pub fn exchange(runtime: &Runtime, call: Call, input_schema: SchemaRef) -> Result<Self> {
        let (invocation, secrets) = Invocation::ephemeral(runtime.services(), call)?;
        invocation.function().expect_input(true)?;
        if invocation.function().has_finalize() {
            return Err(Error::invalid("a function with a finalize takes its turns in an execution"));
        }
        let (stores, input_schema) = (runtime.parts.executions.stores.clone(), Some(input_schema));
        let (execution, id, binding) = Default::default();
        Ok(Self { invocation, secrets, stores, execution, id, input_schema, binding })
    }

    /// A substream of a scan, or of a table-in-out function. The latter commits after each turn, under the turn's
    /// number. So a repeated turn counts once, and one that fails keeps the execution from being finalized.
    pub fn substream(
        runtime: &Runtime,
        execution: Execution,
        id: u64,
        input_schema: Option<SchemaRef>,
    ) -> Result<Self> {
        execution.function().expect_input(input_schema.is_some())?;
        if execution.function().kind() == Kind::Buffering {
            return Err(Error::invalid("a buffering function's spool cannot travel from turn to turn"));
        }
        let (invocation, secrets) = (execution.invocation().clone(), execution.secrets.clone());
        let (stores, execution) = (runtime.parts.executions.stores.clone(), Some(execution));
        Ok(Self { invocation, secrets, stores, execution, id, input_schema, binding: OnceCell::new() })
    }

    /// Whether this scan was released with all its pieces read, so that a stream which joins it now has no rows.
    pub fn is_used_up(runtime: &Runtime, scan: ExecutionId, principal: &str) -> bool {
        runtime.parts.executions.finished.was_used_up(scan, principal)
    }

    /// Runs one turn. The first has no checkpoint, and may have no inputs.
    ///
    /// `inputs` hold at most one batch or [`Input::Resume`], after any filters and validators. Pages come on request,
    /// but those of sliced input are joined. For a scan, [`Input::End`] cancels.
    pub async fn take(&self, from: Option<&CheckpointRef>, inputs: Vec<Input>) -> Result<Stepped> {
        let (schema, reply, next) = match (self.run(from, inputs).await, from) {
            (Ok(outcome), _) => outcome,
            (Err(error), Some(from)) => return self.fail(from).await.and(Err(error)),
            // A first turn that is refused was never a substream.
            (Err(error), None) => return Err(error),
        };
        let checkpoint = match next {
            Some(next) => Some(self.refer_to(&next, from).await?),
            None => None,
        };
        Ok(Stepped { schema, reply, checkpoint })
    }

    /// Counts the turn after `from` as failed, as when its input was lost. Repeating it mends that.
    pub async fn fail(&self, from: &CheckpointRef) -> Result<()> {
        let Some(coordinator) = self.commits_to() else { return Ok(()) };
        match coordinator.end_turn(self.id, turn_after(Some(from)), None).await {
            Ok(()) | Err(StoreError::Sealed) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    async fn run(
        &self,
        from: Option<&CheckpointRef>,
        inputs: Vec<Input>,
    ) -> Result<(SchemaRef, Option<Reply>, Option<Checkpoint>)> {
        let (invocation, input_schema) = (&self.invocation, self.input_schema.as_ref());
        let bind = || bind(invocation, input_schema, &self.secrets, Some(self.id));
        let binding = self.binding.get_or_try_init(bind).await?;
        if let (None, Some(coordinator), Some(schema)) = (from, self.commits_to(), input_schema) {
            coordinator.begin_first_turn(self.id, schema).await?;
        }
        let scan = self.execution.as_ref().filter(|_| input_schema.is_none());
        let part = scan.map_or(Part::Alone, |scan| Part::Scan(scan.coordinator().clone()));
        let is_cancel = inputs.iter().any(|input| matches!(input, Input::End));
        let admitted = invocation.admit_substream(self.id)?;
        let mut substream = Substream::new(invocation, admitted, binding.clone(), Some(self.id), part);
        substream.in_turns = true;
        if let Some(from) = from {
            substream.restore(self.read(from).await?)?;
        }
        let reply = substream.in_place(async move |substream| step_through(substream, inputs).await).await?;
        let next = if substream.has_ended() {
            // On a task, so that a client that hangs up does not cut a cancel hook short.
            let _ = invocation.services.tasks.spawn(async move { substream.close(None).await }).await;
            None
        } else {
            Some(substream.checkpoint().await?)
        };
        if let Some(coordinator) = self.commits_to() {
            let snapshot = next.as_ref().and_then(Checkpoint::snapshot_to_commit);
            coordinator.end_turn(self.id, turn_after(from), snapshot).await?;
        }
        if let Some(scan) = scan.filter(|_| from.is_none() || next.is_none()) {
            scan.coordinator().note_reader(self.id, next.is_none()).await?;
            if next.is_none() {
                scan.finished().note_last_turn(invocation, !is_cancel);
            }
        }
        Ok((binding.shape.schema().clone(), reply, next))
    }

    fn commits_to(&self) -> Option<&Coordinator> {
        self.execution.as_ref().filter(|_| self.input_schema.is_some()).map(Execution::coordinator)
    }

    async fn read(&self, from: &CheckpointRef) -> Result<Checkpoint> {
        let CheckpointRef::V1 { state_version, place, .. } = from;
        self.invocation.check_state_version(*state_version)?;
        let bytes = match place {
            Place::Carried(bytes) => bytes.clone(),
            Place::Parked { id, .. } => self.stores.parked(ExecutionId::from_bytes(*id)).await?,
        };
        postcard::from_bytes(&bytes).map_err(|error| Error::unreadable("checkpoint", error))
    }

    async fn refer_to(&self, checkpoint: &Checkpoint, last: Option<&CheckpointRef>) -> Result<CheckpointRef> {
        let mut previous = None;
        if let Some(CheckpointRef::V1 { place: Place::Parked { id, previous: obsolete }, .. }) = last {
            previous = Some(*id);
            if let Some(obsolete) = obsolete {
                self.stores.free_parked(ExecutionId::from_bytes(*obsolete)).await;
            }
        }
        let bytes = Bytes::from(postcard::to_stdvec(checkpoint).map_err(Error::failed)?);
        let place = match bytes.len() {
            ..=MAX_CARRIED_BYTES => Place::Carried(bytes),
            _ => Place::Parked { id: *self.stores.park(&self.invocation, bytes).await?.as_bytes(), previous },
        };
        let state_version = self.invocation.function().state_version;
        Ok(CheckpointRef::V1 { turns: turn_after(last), state_version, place })
    }

    /// Seals an execution and records its result, if the latest turn of every substream has committed. The reply has
    /// no rows, only the handler's logs.
    pub async fn finalize(execution: &Execution) -> Result<Stepped> {
        let (start, account) = (Start::BindWith(execution.secrets.clone()), execution.invocation().account());
        let result = execution.coordinator().finalize(None, start, account).await?;
        let no_rows = Reply::new(RecordBatch::new_empty(result.schema.clone()));
        Ok(Stepped::new(&result.schema, Some(Reply { is_final: true, logs: result.logs.take(), ..no_rows })))
    }

    /// A chunk of the recorded result, counted from 0. Past the last one there is no reply.
    pub async fn result_chunk(execution: &Execution, index: u64) -> Result<Stepped> {
        let rows = execution.coordinator().result_chunk(index).await?;
        if rows.num_rows() == 0 {
            execution.finished().note_last_turn(execution.invocation(), false);
        }
        let chunk = Reply { is_final: true, ..Reply::new(rows) };
        Ok(Stepped::new(&chunk.batch.schema(), Some(chunk).filter(|chunk| chunk.batch.num_rows() > 0)))
    }
}

async fn step_through(substream: &mut Substream, inputs: Vec<Input>) -> Result<Option<Reply>> {
    let mut reply = None;
    for input in inputs {
        if reply.is_some() || substream.has_ended() {
            return Err(Error::invalid("a turn can answer only one message"));
        }
        reply = substream.step(input).await?;
    }
    Ok(reply)
}

/// What the caller carries from one turn to the next: the checkpoint, or its place in the store if it is over 64 KiB.
///
/// The runtime trusts it, so encrypt it before it goes to a client. A turn can be repeated from the same one.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, private_interfaces, reason = "only serde looks inside")]
pub enum CheckpointRef {
    V1 { turns: u64, state_version: u32, place: Place },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Place {
    Carried(Bytes),
    Parked {
        id: [u8; 16],
        /// The checkpoint before, which is kept for one more turn in case that turn is repeated.
        previous: Option<[u8; 16]>,
    },
}

fn turn_after(from: Option<&CheckpointRef>) -> u64 {
    from.map_or(0, |CheckpointRef::V1 { turns, .. }| *turns) + 1
}
