//! The group-table actor, for an engine that does the grouping itself and names groups by number.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use tokio::sync::{mpsc, oneshot};
use tracing::Instrument;

use crate::batch::assemble;
use crate::error::Phase;
use crate::execution::Supervisor;
use crate::function::Turn;
use crate::function::erased::{Action, Step};
use crate::substream::Supervised;
use crate::{Call, Error, ExecutionId, Reply, Result, Runtime};

const GROUP_ID: &str = "__group_id";
const MAILBOX: usize = 8;

type Message = (Action, oneshot::Sender<Result<Reply>>);

/// The groups of one aggregate, which the caller numbers. Clones are the same table, and it ends with the last.
///
/// Requests run one at a time, under supervision. After one has failed, or was dropped half-way, the table may
/// be missing rows, so every later request fails too.
#[derive(Clone)]
pub struct GroupTable {
    mailbox: mpsc::Sender<Message>,
    supervisor: Arc<Supervisor>,
    result: FieldRef,
}

impl Runtime {
    /// Starts an empty table of groups for an aggregate over columns of this schema. Nothing of it is stored.
    ///
    /// To have the runtime do the grouping, call the aggregate with [`Call::group_by`] instead.
    #[doc(hidden)]
    pub async fn group_table(&self, call: Call, input_schema: SchemaRef) -> Result<GroupTable> {
        if call.request.columns.is_some() || call.request.filter.is_some() {
            return Err(Error::invalid("a table of groups takes no projection and no filters"));
        }
        let secrets = call.secrets.clone();
        let supervisor =
            Supervisor::new(&self.0, ExecutionId::random(), call.group_by([GROUP_ID]).ephemeral())?;
        let binding = supervisor.bind(&with_group_id(&input_schema), &secrets, None).await?;
        let result = binding.shape.bound_schema().fields()[1].clone();
        let (mailbox, messages) = mpsc::channel(MAILBOX);
        let actor = serve(Supervised::new(supervisor.clone(), binding, None), messages);
        self.0.tasks.spawn(
            supervisor.cancel.clone().run_until_cancelled_owned(actor).instrument(supervisor.span.clone()),
        );
        Ok(GroupTable { mailbox, supervisor, result })
    }
}

impl GroupTable {
    /// The field that [`finish`](Self::finish) gives values of.
    pub fn result_field(&self) -> &FieldRef {
        &self.result
    }

    /// Adds each row of `input` to the group beside it.
    pub async fn update(&self, groups: Int64Array, input: RecordBatch) -> Result<()> {
        let columns = input.columns().iter().cloned().chain([Arc::new(groups) as ArrayRef]).collect();
        let input = assemble(&with_group_id(input.schema_ref()), columns, input.num_rows())
            .map_err(Error::invalid_input)?;
        self.ask(Action::Process(input)).await.map(drop)
    }

    /// Merges each source group into the target beside it. The sources stay as they are.
    pub async fn combine(&self, sources: Int64Array, targets: Int64Array) -> Result<()> {
        if sources.len() != targets.len() {
            return Err(Error::invalid_input("each source group needs one target"));
        }
        self.ask(Action::Combine(Arc::new(sources), Arc::new(targets))).await.map(drop)
    }

    /// Gives the value of each of these groups, and keeps their states. A group that was never updated has none.
    pub async fn finish(&self, groups: Int64Array) -> Result<ArrayRef> {
        Ok(self.ask(Action::Finish(Arc::new(groups))).await?.batch.column(1).clone())
    }

    /// Frees the groups up to and including this one. They are then as if they had never been updated.
    pub async fn forget_through(&self, last: i64) -> Result<()> {
        self.ask(Action::Forget(last)).await.map(drop)
    }

    async fn ask(&self, action: Action) -> Result<Reply> {
        let (reply, answer) = oneshot::channel();
        // If the actor has gone, the message is dropped, and the reply's sender with it.
        let _ = self.mailbox.send((action, reply)).await;
        answer.await.unwrap_or_else(|_| Err(self.supervisor.why_cancelled()))
    }
}

impl fmt::Debug for GroupTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GroupTable")
            .field("function", &self.supervisor.function().name())
            .finish_non_exhaustive()
    }
}

async fn serve(mut handler: Supervised, mut messages: mpsc::Receiver<Message>) {
    let mut failure = None;
    while let Some((action, reply)) = messages.recv().await {
        let outcome = match failure.clone() {
            Some(error) => Err(error),
            None => handle(&mut handler, action).await,
        };
        failure = outcome.as_ref().err().cloned();
        if reply.send(outcome).is_err() {
            failure.get_or_insert_with(crate::replies::reader_gone);
        }
    }
}

async fn handle(handler: &mut Supervised, action: Action) -> Result<Reply> {
    let action = match action {
        Action::Process(input) => Action::Process(
            handler.binding.intake.admit(input).map_err(|error| handler.locate(error, Phase::Input))?,
        ),
        other => other,
    };
    handler.call(Step { action, turn: Turn::default() }, 0).await
}

fn with_group_id(input: &Schema) -> SchemaRef {
    let group_id = Arc::new(Field::new(GROUP_ID, DataType::Int64, false));
    Arc::new(Schema::new(input.fields().iter().cloned().chain([group_id]).collect::<Vec<_>>()))
}
