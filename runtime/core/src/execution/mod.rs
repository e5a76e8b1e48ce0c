//! An execution: one call, fanned out over substreams that rejoin in one finalize.

mod actors;
mod executions;
mod finished;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use futures::{Stream, StreamExt};
use tokio_util::task::TaskTracker;

use self::actors::{Owner, send_result};
pub(crate) use self::executions::Executions;
use self::finished::Finished;
use crate::admission::Admitted;
use crate::call::Secrets;
use crate::coordinator::{Coordinator, Start};
use crate::handler::Binding;
use crate::invocation::Invocation;
use crate::substream::{Part, Substream};
use crate::supervisor::bind;
use crate::{Error, ExecutionId, Function, Input, Kind, Replies, Result, Secret, Status};

/// The API and the Flight protocol give a number even where there is no limit.
const UNLIMITED_WORKERS: usize = 99_999;
/// How long a release waits for its actors. That covers a cancel hook, but not a handler that blocks its thread.
const JOIN_TIMEOUT: Duration = Duration::from_secs(6);

/// A call that is fanned out over substreams, and finalized once they have all committed.
///
/// Its lease is renewed for as long as a handle or a running attempt exists. Clones are the same execution.
///
/// ```
/// # use anabranch_core::arrow::array::RecordBatch;
/// # use anabranch_core::{Call, Input, Result, Runtime};
/// # use futures::{TryStreamExt, stream};
/// async fn total(runtime: &Runtime, partitions: &[RecordBatch]) -> Result<RecordBatch> {
///     let execution = runtime.open(Call::new("sum_columns")).await?;
///     for (id, batch) in (0..).zip(partitions) {
///         let inputs = stream::iter([Ok(Input::Batch(batch.clone())), Ok(Input::End)]);
///         let replies = execution.substream(id, Some(batch.schema()), inputs).await?;
///         replies.try_collect::<Vec<_>>().await?; // After a failure, run the same id again.
///     }
///     execution.finalize(partitions.len() as u64).await?.into_rows().concat().await
/// }
/// ```
#[derive(Clone)]
pub struct Execution {
    shared: Arc<Shared>,
    pub(crate) secrets: Secrets,
}

/// All the handles of an execution in this process share one of these.
struct Shared {
    coordinator: Coordinator,
    /// How many pieces a scan has.
    pieces: u64,
    /// Its actors that have not exited.
    actors: TaskTracker,
    executions: Arc<Executions>,
    /// A stored execution is counted by the store.
    _admitted: Option<Admitted<()>>,
}

impl Execution {
    /// Lends secrets to the substreams and the finalize that this handle starts.
    #[must_use]
    pub fn with_secrets(self, secrets: impl IntoIterator<Item = Secret>) -> Self {
        Self { secrets: self.secrets.and(secrets), ..self }
    }

    /// The name to [find](crate::Runtime::execution) it by.
    pub fn id(&self) -> ExecutionId {
        self.invocation().id
    }

    /// The function that it runs, or the first of its overloads.
    pub fn function(&self) -> &Function {
        self.invocation().function()
    }

    /// How many of its handler calls can run at once in this process, or 99,999 if nothing limits them. More
    /// substreams than that may be open; their calls then wait. A scan has no use for more than it has pieces.
    pub fn max_workers(&self) -> usize {
        let limit = self.invocation().lane.limit().unwrap_or(UNLIMITED_WORKERS);
        match self.function().kind() {
            Kind::Table => self.shared.pieces.clamp(1, limit as u64) as usize,
            _ => limit,
        }
    }

    /// Starts an attempt at substream `id`, from the beginning. Its last reply says `committed`.
    ///
    /// An attempt commits at [`Input::End`], and only then. However many attempts commit, one counts: the one
    /// that started last. All substreams must have the same column names and types, and only nullability and
    /// metadata may differ. An empty partition may leave its schema out, and its replies then have no columns.
    ///
    /// A scan's substream takes no schema and commits nothing. It claims pieces until none is left, and another
    /// attempt at it gets the same ones, so read to its end every id that was begun.
    pub async fn substream(
        &self,
        id: u64,
        input_schema: Option<SchemaRef>,
        inputs: impl Stream<Item = Result<Input>> + Send + 'static,
    ) -> Result<Replies> {
        let (invocation, schema) = (self.invocation(), input_schema.as_ref());
        if i64::try_from(id).is_err() {
            return Err(Error::invalid(format!("a substream's id is at most {}", i64::MAX)));
        }
        let (admitted, is_scan) = (invocation.admit_substream(id)?, self.function().kind() == Kind::Table);
        let binding = if is_scan || schema.is_some() {
            self.function().expect_input(schema.is_some())?;
            bind(invocation, schema, &self.secrets, Some(id)).await?
        } else {
            Binding::without_input(invocation)?
        };
        let part = match is_scan {
            true => Part::Scan(self.coordinator().clone()),
            false => Part::Attempt(Box::new(self.coordinator().begin(id, schema, &admitted.1).await?)),
        };
        if is_scan {
            self.finished().note_reader(self.id(), id, false);
        }
        let substream = Substream::new(invocation, admitted, binding, Some(id), part);
        Ok(Owner::FanOut(self.clone()).start(substream, inputs.boxed()))
    }

    /// Seals the execution and gives its result, if the committed substreams are exactly 0 to `substreams` - 1.
    /// Otherwise it names the ones that are missing, and can be asked again.
    ///
    /// A stored execution's result is recorded before its first row leaves, so asking again gives the same rows.
    pub async fn finalize(&self, substreams: u64) -> Result<Replies> {
        if substreams == 0 {
            return Err(Error::invalid("finalize needs the number of substreams, which is at least 1"));
        }
        if self.function().kind() == Kind::Table {
            return Err(Error::invalid(
                "a scan has no finalize: it is whole once its substreams have been read",
            ));
        }
        let (start, account) = (Start::BindWith(self.secrets.clone()), self.invocation().account());
        let result = self.coordinator().finalize(Some(substreams), start, account.clone()).await?;
        let execution = self.clone();
        Ok(Replies::spawn(self.invocation(), None, account, result.schema.clone(), |outbox| async move {
            // The states of an ephemeral execution go with its last handle.
            let _execution = execution;
            outbox.unless_cancelled(send_result(result, 0, &outbox)).await
        }))
    }

    /// How far it has come, in every process that shares the store.
    pub async fn status(&self) -> Result<Status> {
        self.coordinator().status().await
    }

    /// Deletes it, and stops its work.
    pub async fn release(&self) -> Result<()> {
        self.coordinator().release().await?;
        self.invocation().cancel.cancel();
        self.shared.actors.close();
        let _ = tokio::time::timeout(JOIN_TIMEOUT, self.shared.actors.wait()).await;
        Ok(())
    }

    pub(crate) fn invocation(&self) -> &Arc<Invocation> {
        &self.coordinator().invocation
    }

    pub(crate) fn finished(&self) -> &Finished {
        &self.shared.executions.finished
    }

    pub(crate) fn coordinator(&self) -> &Coordinator {
        &self.shared.coordinator
    }
}

impl fmt::Debug for Execution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Execution")
            .field("id", &self.id())
            .field("function", &self.function().name())
            .finish()
    }
}
