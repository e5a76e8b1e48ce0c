//! An execution: one call, fanned out over substreams that rejoin in one finalize.

mod binding;
mod checkpoint;
mod committed;
mod coordinator;
mod describe;
mod finalize;
mod intake;
mod live;
mod shape;
mod supervisor;
mod turns;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anabranch_filter::Predicates;
use anabranch_store::{Attempt, Begun, Definition, Error as StoreError};
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use futures::{Stream, StreamExt};
use tokio::sync::OnceCell;

pub(crate) use binding::{Binding, predicates};
pub use checkpoint::Checkpoint;
pub(crate) use committed::Committed;
use coordinator::Coordinator;
pub use describe::{Description, Negotiation};
use finalize::Start;
pub(crate) use live::LiveExecutions;
pub(crate) use supervisor::Supervisor;
pub use turns::Turned;

use crate::admission::{Admitted, Counted};
use crate::call::{Request, Secrets};
use crate::error::Phase;
use crate::replies::Outbox;
use crate::runtime::Services;
use crate::substream::{self, Ending, Input, Mailbox};
use crate::{Call, Error, ExecutionId, Function, Kind, Replies, Result, Secret, batch};

/// What [`Execution::max_workers`] says when nothing limits it.
const UNLIMITED_WORKERS: usize = 99_999;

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
    secrets: Secrets,
    /// Made by this handle's first turn of a scan. A bind can be as costly as the listing of a bucket.
    scan_binding: Arc<OnceCell<Arc<Binding>>>,
}

struct Shared {
    supervisor: Arc<Supervisor>,
    coordinator: Coordinator,
    /// How many pieces a scan has.
    pieces: u64,
    /// A stored execution is counted by the store.
    _admitted: Option<Admitted<()>>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.supervisor.services.live.forget(self.supervisor.id);
    }
}

/// How far an execution has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Whether finalize has ended its input.
    pub sealed: bool,
    /// Whether its result is recorded.
    pub finalized: bool,
    /// The substreams that were begun, in order.
    pub substreams: Vec<SubstreamStatus>,
}

/// How far a substream has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SubstreamStatus {
    /// Its number.
    pub id: u64,
    /// How many attempts were begun.
    pub attempts: u64,
    /// Whether one of them committed.
    pub committed: bool,
}

impl Execution {
    pub(crate) async fn open(services: &Arc<Services>, call: Call) -> Result<Self> {
        let secrets = call.secrets.clone();
        let supervisor = Supervisor::new(services, ExecutionId::random(), call)?;
        let pieces = if supervisor.function().kind() == Kind::Table {
            let binding = supervisor.bind(&Arc::new(Schema::empty()), &secrets, None).await?;
            supervisor.retry(None, Phase::Plan, || binding.plan(&supervisor)).await?
        } else {
            supervisor.check_constants().map(|()| Vec::new())?
        };
        Self::create(supervisor, secrets, pieces).await
    }

    pub(crate) async fn find(services: &Arc<Services>, id: ExecutionId, principal: &str) -> Result<Self> {
        let unknown = || Error::from(StoreError::UnknownExecution);
        if let Some(shared) = services.live.get(id).filter(|live| !live.supervisor.cancel.is_cancelled()) {
            let is_theirs = shared.supervisor.call.principal == principal;
            return is_theirs.then(|| Self::new(shared, Secrets::default())).ok_or_else(unknown);
        }
        let record = services.store.load(id).await?;
        let Definition { principal: owner, state_version, call, .. } = record.definition;
        if owner != principal {
            return Err(unknown());
        }
        let supervisor = Supervisor::new(services, id, Call::of(Request::decode(&call)?).principal(owner))?;
        supervisor.check_state_version(state_version)?;
        Ok(Self::start(supervisor, Secrets::default(), record.pieces, None))
    }

    /// One call on one substream. Without a finalize it needs no coordinator, and stores nothing.
    pub(crate) async fn exchange(
        services: &Arc<Services>,
        call: Call,
        schema: SchemaRef,
        mailbox: Mailbox,
    ) -> Result<Replies> {
        let secrets = call.secrets.clone();
        let supervisor = Supervisor::new(services, ExecutionId::random(), call.ephemeral())?;
        supervisor.function().expect_input(true)?;
        let admitted = supervisor.admit(0)?;
        let binding = supervisor.bind(&schema, &secrets, Some(0)).await?;
        if !binding.function.has_finalize() {
            return Ok(substream::spawn(admitted, binding, mailbox, Ending::Close));
        }
        let execution = Self::create(supervisor.clone(), secrets, Vec::new()).await?;
        let attempt = supervisor.store.begin(execution.id(), 0, None).await?.attempt;
        Ok(substream::spawn(admitted, binding, mailbox, Ending::Finalize(execution, attempt)))
    }

    async fn create(supervisor: Arc<Supervisor>, secrets: Secrets, pieces: Vec<Bytes>) -> Result<Self> {
        let call = &supervisor.call;
        // An ephemeral execution ends with its last handle, and so needs neither a lease nor a stored call.
        let (encoded, lease) = match call.ephemeral {
            true => (Bytes::new(), Duration::MAX),
            false => (call.request.encode()?, supervisor.limits().execution_lease),
        };
        let admitted = match call.ephemeral {
            true => Some(supervisor.services.ephemeral_executions.admit(
                supervisor.limits(),
                &call.principal,
                (),
            )?),
            false => {
                let count = supervisor.store.count(&call.principal).await?;
                Counted::Executions
                    .check(supervisor.limits(), count.all as usize, count.own as usize)
                    .map(|()| None)?
            }
        };
        let definition = Definition {
            principal: call.principal.clone(),
            function: call.function().to_owned(),
            state_version: supervisor.function().state_version,
            call: encoded,
        };
        supervisor.store.create(supervisor.id, definition, lease).await?;
        let execution = Self::start(supervisor.clone(), secrets, pieces.len() as u64, admitted);
        if !pieces.is_empty() {
            supervisor.store.enqueue(supervisor.id, pieces).await?;
        }
        Ok(execution)
    }

    fn start(
        supervisor: Arc<Supervisor>,
        secrets: Secrets,
        pieces: u64,
        _admitted: Option<Admitted<()>>,
    ) -> Self {
        let (services, id) = (supervisor.services.clone(), supervisor.id);
        let start = || Shared { coordinator: Coordinator::spawn(&supervisor), supervisor, pieces, _admitted };
        Self::new(services.live.get_or_insert(id, start), secrets)
    }

    fn new(shared: Arc<Shared>, secrets: Secrets) -> Self {
        Self { shared, secrets, scan_binding: Arc::default() }
    }

    /// Lends secrets to the substreams and the finalize that this handle starts.
    #[must_use]
    pub fn with_secrets(self, secrets: impl IntoIterator<Item = Secret>) -> Self {
        Self::new(self.shared, self.secrets.and(secrets))
    }

    /// The name to [find](crate::Runtime::execution) it by.
    pub fn id(&self) -> ExecutionId {
        self.supervisor().id
    }

    /// The function that it runs, or the first of its overloads.
    pub fn function(&self) -> &Function {
        self.supervisor().function()
    }

    /// How many of its calls can run at once in this process, or 99,999 if nothing limits them. More
    /// substreams than that may be open; their calls take turns. A scan has no use for more than it has pieces.
    pub fn max_workers(&self) -> usize {
        let limit = self.supervisor().lane.limit().unwrap_or(UNLIMITED_WORKERS);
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
        let supervisor = self.supervisor();
        if i64::try_from(id).is_err() {
            return Err(Error::invalid(format!("a substream's id is at most {}", i64::MAX)));
        }
        let admitted = supervisor.admit(id)?;
        if self.function().kind() == Kind::Table {
            self.function().expect_input(input_schema.is_some())?;
            let binding = supervisor.bind(&Arc::new(Schema::empty()), &self.secrets, Some(id)).await?;
            return Ok(substream::spawn(admitted, binding, inputs.boxed(), Ending::Scan(self.clone())));
        }
        let (binding, attempt) = match input_schema {
            Some(schema) => {
                self.begin(id, &schema, |schema| supervisor.store.begin(self.id(), id, Some(schema))).await?
            }
            None => (
                Binding::without_input(supervisor)?,
                supervisor.store.begin(self.id(), id, None).await?.attempt,
            ),
        };
        Ok(substream::spawn(admitted, binding, inputs.boxed(), Ending::Commit(self.clone(), attempt)))
    }

    async fn begin<F>(
        &self,
        id: u64,
        schema: &SchemaRef,
        begin: impl FnOnce(Bytes) -> F,
    ) -> Result<(Arc<Binding>, Attempt)>
    where
        F: Future<Output = anabranch_store::Result<Begun>>,
    {
        let supervisor = self.supervisor();
        // Binding comes first, so that a schema that the function refuses does not become the execution's.
        let binding = supervisor.bind(schema, &self.secrets, Some(id)).await?;
        let offered = batch::encode(&intake::nullable(schema), &[])?;
        let begun = begin(offered.clone()).await?;
        if let Some(fixed) = begun.input_schema.filter(|fixed| *fixed != offered) {
            let same = intake::check_same_columns(&batch::decode(&fixed)?.0, schema);
            same.map_err(|error| supervisor.locate(error, Some(id), Phase::Input))?;
        }
        Ok((binding, begun.attempt))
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
        let result =
            self.shared.coordinator.finalize(Some(substreams), Start::BindWith(self.secrets.clone())).await?;
        let execution = self.clone();
        Ok(self.supervisor().spawn(result.schema.clone(), |cancel, outbox| async move {
            execution.supervisor().until_cancelled(&cancel, result.send(&outbox, 0)).await
        }))
    }

    /// How far it has come, in every process that shares the store.
    pub async fn status(&self) -> Result<Status> {
        let store = &self.supervisor().store;
        let (record, slots) = (store.load(self.id()).await?, store.slots(self.id()).await?);
        let substreams = slots.iter().map(|slot| SubstreamStatus {
            id: slot.substream,
            attempts: slot.attempts,
            committed: slot.committed,
        });
        Ok(Status {
            sealed: record.sealed,
            finalized: record.result.is_some(),
            substreams: substreams.collect(),
        })
    }

    /// Stops its work and deletes it.
    pub async fn release(&self) -> Result<()> {
        self.supervisor().store.release(self.id()).await?;
        self.supervisor().cancel.cancel();
        Ok(())
    }

    pub(crate) async fn commit(&self, attempt: Attempt, commit: anabranch_store::Commit) -> Result<()> {
        self.shared.coordinator.commit(attempt, commit).await
    }

    pub(crate) async fn claim(&self, substream: u64, nth: u64) -> Result<Option<Bytes>> {
        Ok(self.supervisor().store.claim(self.id(), substream, nth).await?)
    }

    /// Finalizes a one-shot call on the stream of its only substream.
    pub(crate) async fn finalize_into(
        &self,
        binding: Arc<Binding>,
        filters: Predicates,
        outbox: &Outbox,
        sequence: u64,
    ) -> Result<()> {
        self.shared
            .coordinator
            .finalize(Some(1), Start::Bound(binding, filters))
            .await?
            .send(outbox, sequence)
            .await
    }

    fn supervisor(&self) -> &Arc<Supervisor> {
        &self.shared.supervisor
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
