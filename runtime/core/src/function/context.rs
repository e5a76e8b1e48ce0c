//! What a handler can know about the call that it serves.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use anabranch_filter::Predicates;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{FieldRef, SchemaRef};
use parking_lot::Mutex;

use super::log::Logs;
use super::returns::ExtensionType;
use crate::batch::find_column;
use crate::call::{Request, Secrets};
use crate::disk::Disk;
use crate::memory::Account;
use crate::scheduler::Timer;
use crate::tally::Tally;
use crate::{
    At, AttachOptions, CopyFile, Error, ErrorKind, Level, OrderBy, Reservation, Result, Sample, Secret,
    SecretLookup, Statistics, Validators,
};

/// What is known of a call before it is bound, and what `bind` says beside its schema.
pub(crate) struct Environment {
    pub(crate) request: Arc<Request>,
    pub(crate) principal: String,
    pub(crate) input_schema: SchemaRef,
    /// The columns that an aggregate groups by, which are not part of its handler's input.
    pub(crate) group_fields: Vec<FieldRef>,
    pub(crate) secrets: Secrets,
    pub(crate) notes: Arc<Mutex<BindNotes>>,
    pub(crate) disk: Arc<Disk>,
}

#[derive(Default)]
pub(crate) struct BindNotes {
    pub(crate) cardinality: Cardinality,
    pub(crate) statistics: Vec<(String, Statistics)>,
    pub(crate) lookups: Vec<SecretLookup>,
    pub(crate) extension_type: Option<ExtensionType>,
}

/// How many rows a scan gives, as far as `bind` knows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cardinality {
    /// About how many.
    pub estimate: Option<u64>,
    /// No more than this.
    pub max: Option<u64>,
}

impl Cardinality {
    /// Exactly this many, before filters.
    pub fn exactly(rows: u64) -> Self {
        Self { estimate: Some(rows), max: Some(rows) }
    }

    /// About this many.
    pub fn about(rows: u64) -> Self {
        Self { estimate: Some(rows), max: None }
    }
}

/// What the runtime tells one handler.
#[derive(Clone)]
pub(crate) struct Scope {
    pub(crate) environment: Arc<Environment>,
    pub(crate) output_schema: SchemaRef,
    /// Whether the caller wants each output column, if it wants only some and the function cares.
    pub(crate) projection: Option<Arc<[bool]>>,
    pub(crate) substream: Option<u64>,
    pub(crate) steering: Steering,
    pub(crate) logs: Logs,
    pub(crate) timer: Arc<Timer>,
    pub(crate) account: Account,
    /// A plan and a finalize have none.
    pub(crate) tally: Option<Arc<Tally>>,
}

/// The rows of a call's input that failed, by their places.
pub(crate) type FailedRows = Vec<(usize, Error)>;

/// The part of a scope that can change from call to call.
#[derive(Clone, Default)]
pub(crate) struct Steering {
    pub(crate) filters: Predicates,
    pub(crate) validators: Option<Arc<Validators>>,
    /// Whether a [dynamic](crate::Dynamic) handler is to end the call with a snapshot.
    pub(crate) wants_snapshot: bool,
    /// Where the rows go that fail alone, if any may.
    pub(crate) failed_rows: Option<Arc<Mutex<FailedRows>>>,
}

/// What `bind` sees. Bind may run many times for one execution, and must give the same answer each time.
pub struct Bind<A> {
    pub(super) args: A,
    pub(super) environment: Arc<Environment>,
    pub(super) timer: Arc<Timer>,
}

impl<A> Bind<A> {
    /// The arguments and settings, already checked against their constraints.
    pub fn args(&self) -> &A {
        &self.args
    }

    /// The arguments, for filling in `#[arg(skip)]` fields that every later call can read.
    pub fn args_mut(&mut self) -> &mut A {
        &mut self.args
    }

    /// The schema of every input batch.
    pub fn input_schema(&self) -> &SchemaRef {
        &self.environment.input_schema
    }

    /// Who is calling. Without authentication that is `""`.
    pub fn principal(&self) -> &str {
        &self.environment.principal
    }

    /// The options of the catalog that the call is made [through](crate::Call::attach).
    pub fn attach_options(&self) -> &AttachOptions {
        &self.environment.request.attach_options
    }

    /// The place of the input column that has this name, or an error for the caller that suggests one.
    pub fn input_column(&self, name: &str) -> Result<usize> {
        find_column(self.input_schema(), name)
    }

    /// The point in history to read, for a function with [time travel](crate::Function::with_time_travel).
    pub fn at(&self) -> Option<&At> {
        self.environment.request.at.as_ref()
    }

    /// The COPY statement that this call serves, or an error if it serves none.
    pub fn copy(&self) -> Result<&CopyFile> {
        self.environment.copy()
    }

    /// Finds a secret. A client that holds secrets back is asked, once, for all that one bind looked up, and
    /// bind then runs again. So look up here every secret that later calls will need.
    pub fn secret(&self, lookup: &SecretLookup) -> Option<&Secret> {
        self.environment.notes.lock().lookups.push(lookup.clone());
        self.environment.secrets.find(lookup)
    }

    /// All the secrets that the caller has sent, for a function that chooses among them by rules of its own.
    pub fn secrets(&self) -> &[Secret] {
        self.environment.secrets.all()
    }

    /// Like [`secret`](Self::secret), for one that the function cannot do without.
    pub fn require_secret(&self, lookup: &SecretLookup) -> Result<&Secret> {
        self.secret(lookup).ok_or_else(|| {
            let name = lookup.name.as_ref().map(|name| format!(" named `{name}`")).unwrap_or_default();
            let covering = if lookup.path.is_some() { " whose scope covers the path" } else { "" };
            let message = format!("it needs a secret of type `{}`{name}{covering}", lookup.secret_type);
            Error::new(ErrorKind::InvalidArgument, "missing_secret", message)
        })
    }

    /// Tells the caller's planner how many rows to expect.
    pub fn set_cardinality(&mut self, cardinality: Cardinality) {
        self.environment.notes.lock().cardinality = cardinality;
    }

    /// Tells it the bounds of an output column. Only a function with
    /// [unchanging rows](crate::Function::with_unchanging_rows) may.
    pub fn set_statistics(&mut self, column: impl Into<String>, statistics: Statistics) {
        let (column, all) = (column.into(), &mut self.environment.notes.lock().statistics);
        all.retain(|(earlier, _)| *earlier != column);
        all.push((column, statistics));
    }

    /// As [`Context::outside_deadline`].
    pub fn outside_deadline<F: Future>(&self, wait: F) -> impl Future<Output = F::Output> {
        self.timer.excuse(wait)
    }

    pub(crate) fn group_fields(&self) -> &[FieldRef] {
        &self.environment.group_fields
    }
}

/// What a handler call sees. It is cheap to clone, for a stream that outlives the call.
pub struct Context<A> {
    pub(crate) args: Arc<A>,
    pub(crate) scope: Scope,
}

impl<A> Context<A> {
    /// The arguments and settings, as `bind` left them.
    pub fn args(&self) -> &A {
        &self.args
    }

    /// The schema of every input batch.
    pub fn input_schema(&self) -> &SchemaRef {
        &self.scope.environment.input_schema
    }

    /// The schema that `bind` returned.
    pub fn output_schema(&self) -> &SchemaRef {
        &self.scope.output_schema
    }

    /// Who is calling. Without authentication that is `""`.
    pub fn principal(&self) -> &str {
        &self.scope.environment.principal
    }

    /// The options of the catalog that the call is made [through](crate::Call::attach).
    pub fn attach_options(&self) -> &AttachOptions {
        &self.scope.environment.request.attach_options
    }

    /// The substream that this call belongs to, or `None` in a plan or a finalize.
    pub fn substream(&self) -> Option<u64> {
        self.scope.substream
    }

    /// Makes a batch of the output schema from its columns.
    pub fn batch(&self, columns: impl IntoIterator<Item = ArrayRef>) -> Result<RecordBatch> {
        RecordBatch::try_new(self.output_schema().clone(), columns.into_iter().collect())
            .map_err(Error::invalid_output)
    }

    /// The filters in force for this call. They may tighten from one call to the next.
    ///
    /// The runtime applies them to the output, so a handler uses them only to do less work.
    pub fn filters(&self) -> &Predicates {
        &self.scope.steering.filters
    }

    /// Whether the caller or a filter needs this column of the output schema. A function with
    /// [projection pushdown](crate::Function::with_projection_pushdown) may leave the others out.
    pub fn needs_column(&self, index: usize) -> bool {
        self.scope.projection.as_ref().is_none_or(|wanted| wanted.get(index) == Some(&true))
            || self.filters().uses_column(index)
    }

    /// The order that the caller will sort by.
    pub fn order_by(&self) -> Option<&OrderBy> {
        self.scope.environment.request.order_by.as_ref()
    }

    /// The sample to give, for a function with [sampling](crate::Function::with_sampling).
    pub fn sample(&self) -> Option<&Sample> {
        self.scope.environment.request.sample.as_ref()
    }

    /// The point in history to read, for a function with [time travel](crate::Function::with_time_travel).
    pub fn at(&self) -> Option<&At> {
        self.scope.environment.request.at.as_ref()
    }

    /// The COPY statement that this call serves, or an error if it serves none.
    pub fn copy(&self) -> Result<&CopyFile> {
        self.scope.environment.copy()
    }

    /// Finds a secret among those that the caller sent. Never put one in a state, a piece or a message.
    pub fn secret(&self, lookup: &SecretLookup) -> Option<&Secret> {
        self.scope.environment.secrets.find(lookup)
    }

    /// What the client knows of its cached answer to this input, or to this scan at its first call.
    pub fn validators(&self) -> Option<&Validators> {
        self.scope.steering.validators.as_deref()
    }

    /// When this call will have missed its deadline.
    pub fn deadline(&self) -> Instant {
        self.scope.timer.deadline()
    }

    /// Awaits what is no work of this call's, such as its turn or a model that is loading. The deadline moves by as
    /// long as that takes, so it needs a bound of its own. The call keeps its place among `max_workers`.
    pub fn outside_deadline<F: Future>(&self, wait: F) -> impl Future<Output = F::Output> {
        self.scope.timer.excuse(wait)
    }

    /// The same for a long wait, such as for a rate limit: other callers may have its place among `max_workers` meanwhile.
    pub fn step_aside<F: Future>(&self, wait: F) -> impl Future<Output = F::Output> {
        self.scope.timer.step_aside(wait)
    }

    /// Says that one row of a scalar's or a row transform's input has failed, by its place in the batch.
    ///
    /// Pass an error on with `?`: the call then fails, and names the row. After `Ok`, go on with the other rows, and
    /// give anything for this one. Without this, the runtime finds such a row by calling again with fewer.
    pub fn fail_row(&self, row: usize, error: Error) -> Result<()> {
        let Some(failed_rows) = &self.scope.steering.failed_rows else { return Err(error.with_place(row)) };
        failed_rows.lock().push((row, error));
        Ok(())
    }

    /// Whether [`fail_row`](Self::fail_row) gives `Ok` in this call.
    pub fn goes_on_after_failed_rows(&self) -> bool {
        self.scope.steering.failed_rows.is_some()
    }

    /// Counts a request that the handler is about to make again, for the caller's [counts](crate::RowCounts).
    pub fn count_retry(&self, cause: &str) {
        self.scope.tally.iter().for_each(|tally| tally.retried(cause));
    }

    /// Warns the server's log at once, and the caller with its next reply, where [`log`](Self::log) waits for the call's end.
    pub fn announce(&self, warning: impl Into<String>) {
        if let Some(tally) = &self.scope.tally {
            tally.announce(warning.into());
        }
    }

    /// Whether this call's outcome is no longer wanted, because its deadline has passed or its caller has gone.
    ///
    /// The runtime drops such a call at its next `.await`, but cannot stop a thread. So a long loop should ask, and
    /// return. Whatever it returns after a yes is dropped, so half a result never counts.
    pub fn is_cancelled(&self) -> bool {
        self.scope.timer.is_cancelled()
    }

    /// Counts memory that the handler is about to take against the budget, until what this returns is dropped.
    ///
    /// The runtime counts input, output and state. Reserve what else can be large, such as a download, and pass a
    /// refusal on with `?`.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        self.scope.account.reserve("the handler's memory", bytes)
    }

    /// About how large a batch of output should be at most, for the budget to hold many of them.
    pub fn batch_bytes(&self) -> usize {
        self.scope.account.batch_bytes()
    }

    /// Sends a message to the caller with this call's output, so a call that fails sends none.
    /// A call can send 1,000 messages of up to 4 KiB.
    pub fn log(&self, level: Level, message: impl Into<String>) {
        self.scope.logs.push(level, message.into());
    }
}

impl<A> Clone for Context<A> {
    fn clone(&self) -> Self {
        Self { args: self.args.clone(), scope: self.scope.clone() }
    }
}

impl Environment {
    fn copy(&self) -> Result<&CopyFile> {
        self.request.copy.as_ref().ok_or_else(|| Error::invalid("it can only be called by a COPY statement"))
    }
}

impl<A> fmt::Debug for Bind<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bind").field("function", &self.environment.request.function).finish_non_exhaustive()
    }
}

impl<A> fmt::Debug for Context<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("function", &self.scope.environment.request.function)
            .field("substream", &self.scope.substream)
            .finish_non_exhaustive()
    }
}
