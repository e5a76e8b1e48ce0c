//! Substreams for a transport that has no connection: each turn is a request, and may reach any process.

use std::sync::Arc;

use anabranch_store::{Attempt, Commit, Error as StoreError};
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{Schema, SchemaRef};

use super::{Binding, Checkpoint, Execution, Start, Supervisor};
use crate::substream::{Ending, Frozen, run_turn};
use crate::{Call, Error, ErrorKind, ExecutionId, Input, Kind, Reply, Result, Runtime, batch};

/// What one turn gave.
#[derive(Debug)]
#[non_exhaustive]
pub struct Turned {
    /// The schema of the output.
    pub schema: SchemaRef,
    /// The answer to the turn's batch or [`Input::Resume`], if it had one and the output has not ended.
    pub reply: Option<Reply>,
    /// Where the next turn starts. A scan that has ended has none, and neither has a result.
    pub checkpoint: Option<Checkpoint>,
}

#[doc(hidden)]
impl Runtime {
    /// Runs one turn of a function that has no finalize, and keeps nothing of it in memory.
    ///
    /// `inputs` hold at most one batch or [`Input::Resume`], after any filters and validators. The first turn
    /// has no checkpoint, and may have no inputs. Pages come on request, but those of sliced input are joined.
    pub async fn turn(
        &self,
        call: Call,
        input_schema: SchemaRef,
        from: Option<&Checkpoint>,
        inputs: Vec<Input>,
    ) -> Result<Turned> {
        let secrets = call.secrets.clone();
        let supervisor = Supervisor::new(&self.0, ExecutionId::random(), call.ephemeral())?;
        supervisor.function().expect_input(true)?;
        if supervisor.function().has_finalize() {
            return Err(Error::invalid("a function with a finalize takes its turns in an execution"));
        }
        let binding = supervisor.bind(&input_schema, &secrets, Some(0)).await?;
        let (turned, frozen) = thaw_and_run(&supervisor, 0, binding, Ending::Close, from, inputs).await?;
        turned.with_checkpoint(&supervisor, from, frozen).await
    }
}

#[doc(hidden)]
impl Execution {
    /// Runs one [turn](Runtime::turn) of a scan's or a table-in-out function's substream.
    ///
    /// A table-in-out function's state is committed after each turn, under the turn's number. So a repeated
    /// turn counts once, and one that fails leaves the execution unfit to [finalize](Self::finalize_turns) until
    /// it is repeated. For a scan, [`Input::End`] cancels.
    pub async fn turn(
        &self,
        id: u64,
        input_schema: Option<SchemaRef>,
        from: Option<&Checkpoint>,
        inputs: Vec<Input>,
    ) -> Result<Turned> {
        let supervisor = self.supervisor();
        self.function().expect_input(input_schema.is_some())?;
        let (turned, frozen) = match input_schema {
            None => {
                let no_input = Arc::new(Schema::empty());
                let bind = || supervisor.bind(&no_input, &self.secrets, Some(id));
                let binding = self.scan_binding.get_or_try_init(bind).await?.clone();
                thaw_and_run(supervisor, id, binding, Ending::Scan(self.clone()), from, inputs).await?
            }
            Some(_) if self.function().kind() == Kind::Buffering => {
                return Err(Error::invalid("a buffering function's spool cannot travel from turn to turn"));
            }
            Some(schema) => match self.run_and_commit(id, &schema, from, inputs).await {
                Ok(outcome) => outcome,
                // A first turn that is refused was never a substream.
                Err(error) if from.is_none() => return Err(error),
                Err(error) => return self.fail_turn(id, from).await.and(Err(error)),
            },
        };
        turned.with_checkpoint(supervisor, from, frozen).await
    }

    /// Only the first turn is announced to the store beforehand. A later one that is cut off leaves no trace, just
    /// like one whose request never arrived.
    async fn run_and_commit(
        &self,
        id: u64,
        schema: &SchemaRef,
        from: Option<&Checkpoint>,
        inputs: Vec<Input>,
    ) -> Result<(Turned, Option<Frozen>)> {
        let (supervisor, turn) = (self.supervisor(), self.turn_after(id, from));
        let binding = match from {
            None => {
                self.check_unused(id).await?;
                self.begin(id, schema, |schema| supervisor.store.begin_turn(turn, Some(schema))).await?.0
            }
            Some(_) => supervisor.bind(schema, &self.secrets, Some(id)).await?,
        };
        let (turned, frozen) = thaw_and_run(supervisor, id, binding, Ending::Close, from, inputs).await?;
        match &frozen {
            Some(Frozen { state, pending_input_rows: None, .. }) => {
                supervisor.store.commit_turn(turn, Commit { state: state.clone(), spool_chunks: 0 }).await?;
            }
            // Half an answer is no place to finalize from.
            _ => drop(supervisor.store.begin_turn(turn, None).await?),
        }
        Ok((turned, frozen))
    }

    /// A substream that started over would number its turns from 1 again, and lose to its own earlier ones.
    async fn check_unused(&self, id: u64) -> Result<()> {
        let slots = self.supervisor().store.slots(self.id()).await?;
        if slots.iter().any(|slot| slot.substream == id && slot.attempts > 1) {
            let message =
                "a substream of this id has taken input, and cannot start over: run the whole call again";
            return Err(Error::new(ErrorKind::FailedPrecondition, "substream_reused", message));
        }
        Ok(())
    }

    /// Counts the turn after `from` as failed, as for a substream whose input was lost before it could be run.
    pub async fn fail_turn(&self, id: u64, from: Option<&Checkpoint>) -> Result<()> {
        match self.supervisor().store.begin_turn(self.turn_after(id, from), None).await {
            Ok(_) | Err(StoreError::Sealed) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn turn_after(&self, substream: u64, from: Option<&Checkpoint>) -> Attempt {
        Attempt { execution: self.id(), substream, number: from.map_or(0, Checkpoint::turns) + 1 }
    }

    /// Seals the execution and records its result, if the latest turn of every substream has committed. The
    /// reply has no rows, only the handler's logs. Read the rows with [`result_page`](Self::result_page).
    pub async fn finalize_turns(&self) -> Result<Turned> {
        let result = self.shared.coordinator.finalize(None, Start::BindWith(self.secrets.clone())).await?;
        let reply = Reply {
            is_final: true,
            logs: result.logs.take(),
            ..Reply::new(RecordBatch::new_empty(result.schema.clone()))
        };
        Ok(Turned { schema: result.schema, reply: Some(reply), checkpoint: None })
    }

    /// A page of the recorded result, counted from 0. Past the last one there is no reply.
    pub async fn result_page(&self, page: u64) -> Result<Turned> {
        let store = &self.supervisor().store;
        let recording = store
            .load(self.id())
            .await?
            .result
            .ok_or_else(|| Error::invalid("the execution has no recorded result"))?;
        let index = u32::try_from(page).ok().filter(|index| *index < recording.chunks);
        let (schema, batches) = batch::decode(&store.result_chunk(self.id(), index.unwrap_or(0)).await?)?;
        let rows =
            index.map(|_| concat_batches(&schema, &batches)).transpose()?.filter(|rows| rows.num_rows() > 0);
        Ok(Turned {
            schema,
            reply: rows.map(|rows| Reply { is_final: true, ..Reply::new(rows) }),
            checkpoint: None,
        })
    }
}

async fn thaw_and_run(
    supervisor: &Arc<Supervisor>,
    id: u64,
    binding: Arc<Binding>,
    ending: Ending,
    from: Option<&Checkpoint>,
    inputs: Vec<Input>,
) -> Result<(Turned, Option<Frozen>)> {
    let from = match from {
        Some(checkpoint) => Some(checkpoint.open(supervisor).await?),
        None => None,
    };
    let schema = binding.shape.schema().clone();
    let (reply, frozen) = run_turn(supervisor, id, binding, ending, from, inputs).await?;
    Ok((Turned { schema, reply, checkpoint: None }, frozen))
}

impl Turned {
    async fn with_checkpoint(
        mut self,
        supervisor: &Supervisor,
        last: Option<&Checkpoint>,
        frozen: Option<Frozen>,
    ) -> Result<Self> {
        if let Some(frozen) = frozen {
            self.checkpoint = Some(Checkpoint::after(last, &frozen, supervisor).await?);
        }
        Ok(self)
    }
}
