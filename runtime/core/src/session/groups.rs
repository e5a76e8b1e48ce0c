//! An aggregate for an engine that does the grouping itself, and names groups by number.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use parking_lot::Mutex;

use crate::admission::Admitted;
use crate::batch::assemble;
use crate::call::Secrets;
use crate::function::Steering;
use crate::function::kernel::{Action, HandlerCall};
use crate::invocation::{Invocation, Services};
use crate::memory::Stop;
use crate::substream::{Part, Substream};
use crate::supervisor::bind;
use crate::{Call, Error, ErrorKind, ExecutionId, Input, Result};

const GROUP_ID: &str = "__group_id";

/// The groups of one aggregate. Nothing of them is stored. While there are any, they count as an execution with one
/// substream.
///
/// After a request has failed, or was dropped half-way, rows may be missing. So every later one fails too, until the
/// table is [cleared](Self::clear).
#[expect(missing_debug_implementations, reason = "it holds users' data")]
pub struct GroupTable {
    invocation: Arc<Invocation>,
    secrets: Secrets,
    /// With the group's number as its last column.
    input_schema: SchemaRef,
    result: FieldRef,
    groups: Arc<Groups>,
    admitted: Option<Admitted<()>>,
}

/// Shared with the substream's account, which can free the groups between two requests.
#[derive(Default)]
struct Groups(Mutex<Option<Result<Box<Substream>>>>);

impl Stop for Groups {
    fn stop(self: Arc<Self>, error: Error) {
        self.0
            .lock()
            .iter_mut()
            .filter(|groups| groups.is_ok())
            .for_each(|groups| *groups = Err(error.clone()));
    }
}

impl GroupTable {
    pub(super) async fn bind(services: &Arc<Services>, call: Call, input_schema: &Schema) -> Result<Self> {
        if call.request.columns.is_some() || call.request.filter.is_some() {
            return Err(Error::invalid("a table of groups takes no projection and no filters"));
        }
        let (invocation, secrets) = Invocation::ephemeral(services, call.group_by([GROUP_ID]))?;
        let input_schema = with_group_id(input_schema);
        // Many tables are never used, so this binding is not kept.
        let result =
            bind(&invocation, Some(&input_schema), &secrets, None).await?.shape.schema().fields()[1].clone();
        Ok(Self { invocation, secrets, input_schema, result, groups: Arc::default(), admitted: None })
    }

    /// The id that its substream shows.
    pub fn id(&self) -> ExecutionId {
        self.invocation.id
    }

    /// The field that [`finish`](Self::finish) gives values of.
    pub fn result_field(&self) -> &FieldRef {
        &self.result
    }

    /// Adds each row of `input` to the group beside it.
    pub async fn update(&mut self, groups: Int64Array, input: RecordBatch) -> Result<()> {
        self.with_groups(async move |substream| {
            let columns = input.columns().iter().cloned().chain([Arc::new(groups) as ArrayRef]).collect();
            let input = assemble(&with_group_id(input.schema_ref()), columns, input.num_rows());
            substream.step(Input::Batch(input.map_err(Error::invalid_input)?)).await.map(drop)
        })
        .await
    }

    /// Merges each source group into the target beside it. The sources stay as they are.
    pub async fn combine(&mut self, sources: Int64Array, targets: Int64Array) -> Result<()> {
        if sources.len() != targets.len() {
            return Err(self.fail(Error::invalid_input("each source group needs one target")));
        }
        self.call(Action::Combine(Arc::new(sources), Arc::new(targets))).await.map(drop)
    }

    /// Gives the value of each of these groups, and keeps their states. A group that was never updated has none.
    pub async fn finish(&mut self, groups: Int64Array) -> Result<ArrayRef> {
        Ok(self.call(Action::Finish(Arc::new(groups))).await?.column(1).clone())
    }

    /// Frees the groups up to and including this one. They are then as if they had never been updated.
    pub async fn forget_through(&mut self, last: i64) -> Result<()> {
        self.call(Action::Forget(last)).await.map(drop)
    }

    /// Frees all groups, and forgets any failure.
    pub fn clear(&mut self) {
        (self.groups, self.admitted) = (Arc::default(), None);
    }

    /// Keeps the groups, but counts as no execution and no substream until the next request.
    pub fn stand_aside(&mut self) {
        self.admitted = None;
        self.groups.0.lock().iter_mut().flatten().for_each(|substream| substream.admitted = None);
    }

    /// Records that a group may be wrong, and gives the error that requests now get: the first such.
    pub fn fail(&mut self, error: Error) -> Error {
        let first = self.check().err().unwrap_or(error);
        *self.groups.0.lock() = Some(Err(first.clone()));
        first
    }

    /// Fails if a group may be wrong.
    pub fn check(&self) -> Result<()> {
        self.groups.0.lock().iter().try_for_each(|groups| groups.as_ref().map(drop).map_err(Error::clone))
    }

    /// Whether nothing has been asked of it since it was bound or cleared.
    pub fn is_clear(&self) -> bool {
        self.groups.0.lock().is_none()
    }

    /// The error for a request that may or may not have taken effect.
    pub fn cut_off() -> Error {
        Error::input_not_ended(
            "a call of the aggregate was cut off, so a batch may be missing or counted twice",
        )
    }

    async fn call(&mut self, action: Action) -> Result<RecordBatch> {
        let call = HandlerCall { action, steering: Steering::default() };
        Ok(self.with_groups(async move |substream| substream.supervisor.call(call, 0).await).await?.batch)
    }

    /// The table counts as failed until `work` has succeeded, in case this future is dropped.
    async fn with_groups<T>(&mut self, work: impl AsyncFnOnce(&mut Substream) -> Result<T>) -> Result<T> {
        let groups = self.groups.0.lock().replace(Err(Self::cut_off()));
        let outcome = async {
            let mut substream = self.admit(groups.transpose()?).await?;
            Ok((substream.in_place(work).await?, substream))
        };
        let outcome: Result<_> = outcome.await;
        let mut groups = self.groups.0.lock();
        let outcome = outcome.map_err(|error| match error.reason() {
            "memory_exhausted" | "state_too_large" => error.reworded(|why| {
                format!("{why} (groups that the caller numbers, as DuckDB does, cannot spill)")
            }),
            _ => error,
        });
        // An account that was stopped during the request found no groups here to free.
        let outcome = outcome.and_then(|done| done.1.supervisor.account.check().map(|()| done));
        let (value, substream) = outcome.inspect_err(|error| *groups = Some(Err(error.clone())))?;
        *groups = Some(Ok(substream));
        Ok(value)
    }

    async fn admit(&mut self, groups: Option<Box<Substream>>) -> Result<Box<Substream>> {
        let invocation = &self.invocation;
        if self.admitted.is_none() {
            self.admitted = Some(invocation.admit_ephemeral()?);
        }
        if let Some(mut substream) = groups {
            if substream.admitted.is_none() {
                substream.admitted = Some(invocation.admit_substream(0)?.0);
            }
            return Ok(substream);
        }
        let admitted = invocation.admit_substream(0)?;
        admitted.1.owned_by(Arc::<Groups>::downgrade(&self.groups));
        let binding = bind(invocation, Some(&self.input_schema), &self.secrets, None).await?;
        if binding.shape.schema().fields()[1] != self.result {
            let name = invocation.function().name();
            let message = format!("the output of `{name}` has changed since the query was planned");
            return Err(Error::new(ErrorKind::FailedPrecondition, "schema_changed", message));
        }
        Ok(Box::new(Substream::new(invocation, admitted, binding, None, Part::Alone)))
    }
}

fn with_group_id(input: &Schema) -> SchemaRef {
    let group_id = Arc::new(Field::new(GROUP_ID, DataType::Int64, false));
    Arc::new(Schema::new(input.fields().iter().cloned().chain([group_id]).collect::<Vec<_>>()))
}
