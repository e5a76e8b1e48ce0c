//! The runtime: registered functions, a store, and the tasks that run for them.

use std::fmt;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use anabranch_store::Store;
use arrow::datatypes::SchemaRef;
use futures::Stream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::admission::{Counted, Roster};
use crate::attached::Attached;
use crate::catalog::{Catalog, Catalogs};
use crate::coordinator::Stores;
use crate::disk::Disk;
use crate::execution::Executions;
use crate::invocation::{Rehearsal, Services};
use crate::job::{JobStoreOpener, Jobs};
use crate::memory::Memory;
use crate::registry::{Permit, Registry};
use crate::resource::Resources;
use crate::scheduler::{Seats, Watchdog};
use crate::session::Sessions;
use crate::{
    Attach, Call, Error, Execution, ExecutionId, Function, Input, Job, Limits, OpenSubstream, Replies, Result,
};

/// Runs registered functions, on the tokio runtime of whoever calls it. Clones share everything.
///
/// [`call`](Self::call) and [`fan_out`](Self::fan_out) take and give plain batches. A front end, or a caller
/// that retries partitions by itself, uses [`exchange`](Self::exchange) and [`open`](Self::open).
#[derive(Clone)]
pub struct Runtime {
    pub(crate) parts: Arc<Parts>,
    /// The name of the catalog that has every function, which each front end may choose.
    pub(crate) home: Arc<str>,
}

pub(crate) struct Parts {
    pub(crate) executions: Arc<Executions>,
    pub(crate) sessions: Arc<Sessions>,
    _sweeper: AbortOnDropHandle<Option<()>>,
}

/// What a runtime is doing at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// Open substreams.
    pub substreams: usize,
    /// The bytes that count against the [memory budget](Limits::memory_budget).
    pub memory_bytes: usize,
    /// Tasks that work for a caller.
    pub tasks: usize,
    /// Handler calls that hold a permit.
    pub running_calls: usize,
    /// Those of them that are stuck on a thread after their deadline, or after their caller went away.
    pub overdue_calls: usize,
}

impl Runtime {
    /// Starts with no functions, a store in memory and the default limits.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// Every function, sorted by name.
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.services().registry.entries().flat_map(|entry| &entry.overloads)
    }

    /// The overloads of one name, of which there is at least one.
    pub fn function(&self, name: &str) -> Result<&[Function]> {
        self.services().registry.get(name).map(|entry| &entry.overloads[..])
    }

    /// The functions that a principal [may call](RuntimeBuilder::permit), sorted by name.
    pub fn functions_for<'a>(&'a self, principal: &str) -> impl Iterator<Item = &'a Function> {
        self.services().registry.entries_for(principal).flat_map(|entry| &entry.overloads)
    }

    /// The overloads of one name, if a principal may call them.
    pub fn function_for(&self, principal: &str, name: &str) -> Result<&[Function]> {
        self.services().registry.get_for(principal, name).map(|entry| &entry.overloads[..])
    }

    /// The catalogs that can be attached, without their schemas. The one that has every function is first.
    pub fn catalogs(&self) -> Vec<Catalog> {
        self.services().catalogs.all(&self.home).map(|catalog| catalog.head()).collect()
    }

    /// All that a catalog holds for a principal now, with the columns of every table.
    pub async fn attach(&self, attach: &Attach, principal: &str) -> Result<Catalog> {
        Ok(self.declared_catalog(attach, principal)?.fresh().await?.listing().await)
    }

    pub(crate) fn declared_catalog(&self, attach: &Attach, principal: &str) -> Result<Attached> {
        Attached::declared(self.services(), &self.home, attach, principal)
    }

    pub(crate) async fn resolve(&self, call: Call) -> Result<Call> {
        if call.request.is_resolved() {
            return Ok(call);
        }
        let attach = call.request.attach.clone().unwrap_or_else(|| Attach::new(&*self.home));
        Box::pin(self.declared_catalog(&attach, &call.principal)?.resolve(call)).await
    }

    /// Sets up every function's [resources](crate::Resource), side by side, and waits for them. Without this, each is
    /// set up at its first call.
    ///
    /// Dropping the future stops no set-up. So a readiness probe can give it a timeout, and ask again.
    pub async fn set_up(&self) -> Result<()> {
        let Services { shutdown, resources, .. } = &**self.services();
        match shutdown.run_until_cancelled(resources.set_up_all()).await {
            Some(outcome) => outcome,
            None => Err(self.stopped().await),
        }
    }

    /// The limits in force.
    pub fn limits(&self) -> &Limits {
        &self.services().limits
    }

    /// Runs one call on one substream, whose mailbox is `inputs`.
    ///
    /// Each batch gets one or more replies. After [`Input::End`] comes the output of finalize, if the function
    /// has one; for such a function, inputs that stop without it are an error.
    pub async fn exchange(
        &self,
        call: Call,
        input_schema: SchemaRef,
        inputs: impl Stream<Item = Result<Input>> + Send + 'static,
    ) -> Result<Replies> {
        self.parts.executions.exchange(self.resolve(call).await?, input_schema, Box::pin(inputs)).await
    }

    /// Runs a table function on one substream, which reads all its pieces in order.
    ///
    /// `inputs` may bring [filter deltas](Input::Filters) as the scan goes on. If batches are
    /// [on request](crate::Paging::OnRequest), [`Input::End`] cancels the rest, and inputs that just stop are an error.
    pub async fn exchange_scan(
        &self,
        call: Call,
        inputs: impl Stream<Item = Result<Input>> + Send + 'static,
    ) -> Result<Replies> {
        let call = self.resolve(call).await?;
        self.function_for(&call.principal, call.function())?[0].expect_input(false)?;
        self.open(call.ephemeral()).await?.substream(0, None, inputs).await
    }

    /// Opens an execution to fan out over substreams. It is kept in the store unless the call is
    /// [ephemeral](Call::ephemeral). A table function plans its pieces now.
    pub async fn open(&self, call: Call) -> Result<Execution> {
        self.parts.executions.open(self.resolve(call).await?).await
    }

    /// Finds an execution that `principal` opened, in this process or in another one with the same store.
    pub async fn execution(&self, id: ExecutionId, principal: &str) -> Result<Execution> {
        let execution = self.parts.executions.find(id, principal).await?;
        // One that is still live here was permitted when it began, which may be long ago.
        self.function_for(principal, execution.function().name())?;
        Ok(execution)
    }

    /// The [jobs](Call::job) of a principal, by name. Without authentication that is `""`.
    pub async fn jobs(&self, principal: &str) -> Result<Vec<Job>> {
        self.services().jobs.list(principal).await
    }

    /// Deletes a job of `principal`, so that its rows are called for again. A call that still uses it begins it anew.
    pub async fn delete_job(&self, name: &str, principal: &str) -> Result<()> {
        self.services().jobs.delete(principal, name).await
    }

    /// What it is doing at the moment.
    pub fn activity(&self) -> Activity {
        let workers = || self.services().registry.entries().map(|entry| &entry.workers);
        Activity {
            substreams: self.services().substreams.len(),
            memory_bytes: self.services().memory.used(),
            tasks: self.services().tasks.len(),
            running_calls: workers().map(|workers| workers.running.get()).sum(),
            overdue_calls: workers().map(|workers| workers.overdue.get()).sum(),
        }
    }

    /// The substreams that are open in this process, by execution and then by number.
    pub fn open_substreams(&self) -> Vec<OpenSubstream> {
        let mut open: Vec<_> =
            self.services().substreams.items().iter().map(|progress| progress.report()).collect();
        open.sort_by_key(|substream| (substream.execution, substream.id));
        open
    }

    /// The functions that have a call which runs on past their deadline.
    pub fn stuck_functions(&self) -> impl Iterator<Item = &str> {
        self.services()
            .registry
            .entries()
            .filter(|entry| entry.workers.stuck_calls() > 0)
            .map(|entry| entry.function().name())
    }

    /// How many executions the store holds.
    pub async fn stored_executions(&self) -> Result<u64> {
        self.parts.executions.stores.count().await
    }

    /// Succeeds if the store takes a write, which leaves nothing behind. Give it a timeout, as a store can be slow to fail.
    pub async fn probe_store(&self) -> Result<()> {
        self.parts.executions.stores.probe().await
    }

    /// Completes, with the error that calls then get, once [`shutdown`](Self::shutdown) has been called.
    pub async fn stopped(&self) -> Error {
        self.services().shutdown.cancelled().await;
        Error::shutting_down("the runtime is shutting down")
    }

    /// Fails all open and later calls with `shutting_down`, waits for the runtime's tasks to end, and then
    /// [shuts the resources down](crate::Resource::on_shutdown). Commits that were acknowledged stay in the store.
    pub async fn shutdown(&self) {
        self.stop_calls().await;
        self.shut_down_resources().await;
    }

    /// The second half of a shutdown, for a caller that has given up on the first.
    #[doc(hidden)]
    pub async fn shut_down_resources(&self) {
        self.services().resources.shut_down().await;
    }

    /// The first half of a shutdown.
    #[doc(hidden)]
    pub async fn stop_calls(&self) {
        self.services().shutdown.cancel();
        self.services().tasks.close();
        self.services().tasks.wait().await;
    }

    pub(crate) fn services(&self) -> &Arc<Services> {
        &self.parts.executions.services
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("activity", &self.activity()).finish_non_exhaustive()
    }
}

/// Collects what a [`Runtime`] is made of.
#[derive(Default)]
#[must_use]
pub struct RuntimeBuilder {
    functions: Vec<Function>,
    catalogs: Vec<Catalog>,
    store: Option<Arc<dyn Store>>,
    job_store: Option<JobStoreOpener>,
    limits: Limits,
    handler_threads: Option<NonZero<usize>>,
    permits: Vec<Permit>,
    pub(crate) rehearsal: Rehearsal,
}

impl RuntimeBuilder {
    /// Registers a function.
    pub fn function(self, function: Function) -> Self {
        self.functions([function])
    }

    /// Registers several.
    pub fn functions(mut self, functions: impl IntoIterator<Item = Function>) -> Self {
        self.functions.extend(functions);
        self
    }

    /// Offers [catalogs](crate::catalog). Those that share a name add up to one.
    pub fn catalogs(mut self, catalogs: impl IntoIterator<Item = Catalog>) -> Self {
        self.catalogs.extend(catalogs);
        self
    }

    /// Lets a [principal](Call::principal) call and list only the functions for which this says yes, to all their
    /// overloads. Any other call fails with `permission_denied`. Of several such rules, each must say yes.
    ///
    /// It is asked as each call starts, as an execution is found again, and for each listing, so it must be quick.
    pub fn permit(mut self, may_call: impl Fn(&str, &Function) -> bool + Send + Sync + 'static) -> Self {
        self.permits.push(Box::new(may_call));
        self
    }

    /// Keeps executions and jobs in this store.
    pub fn store(self, store: impl Store) -> Self {
        self.shared_store(Arc::new(store))
    }

    /// Keeps executions in a store that others use too.
    pub fn shared_store(self, store: Arc<dyn Store>) -> Self {
        Self { store: Some(store), ..self }
    }

    /// Names a store for the jobs, should that of the executions be in memory.
    #[doc(hidden)]
    pub fn job_store(self, opener: JobStoreOpener) -> Self {
        Self { job_store: Some(opener), ..self }
    }

    /// Replaces the default limits.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Runs every handler on threads of the runtime's own, at most this many, so that none can hold up the threads or
    /// the blocking pool of your service. Each call then costs a hop to another thread.
    pub fn handler_threads(self, most: NonZero<usize>) -> Self {
        Self { handler_threads: Some(most), ..self }
    }

    /// Makes each handler call, undoes it and makes it again, for a check.
    #[doc(hidden)]
    pub fn rehearsing_restarts(self, rehearses_restarts: bool) -> Self {
        Self { rehearsal: if rehearses_restarts { Rehearsal::Restarts } else { Rehearsal::None }, ..self }
    }

    /// Checks the functions and starts the runtime. Call it within a tokio runtime.
    pub fn build(self) -> Result<Runtime> {
        if self.limits.execution_lease.is_zero() || self.limits.call_deadline.is_zero() {
            return Err(Error::invalid("execution_lease and call_deadline must be above zero"));
        }
        if self.limits.job_retention.is_zero() {
            return Err(Error::invalid("job_retention must be above zero"));
        }
        let tokio = tokio::runtime::Handle::try_current().map_err(Error::invalid)?;
        let seats = Seats::of(&tokio, self.handler_threads)?;
        let resources = Resources::new(self.functions.iter().flat_map(|it| &it.resources), tokio.clone());
        let registry = Registry::new(self.functions, self.permits, &seats, self.limits.call_deadline)?;
        let jobs = Jobs::new(self.store.clone().and_then(Store::job_store), self.job_store);
        let (stores, shutdown) = (Stores::new(self.store, &self.limits), CancellationToken::new());
        let (lease, measured) = (self.limits.execution_lease, (stores.clone(), jobs.clone()));
        let measure = |(stores, jobs): (Stores, Arc<Jobs>)| async move {
            Ok(stores.chunk_bytes().await? + jobs.bytes().await?)
        };
        let services = Services {
            catalogs: Catalogs::new(self.catalogs, &registry)?,
            registry,
            substreams: Roster::new(Counted::Substreams),
            ephemeral_executions: Roster::new(Counted::Executions),
            memory: Memory::new(&self.limits),
            disk: Disk::new(self.limits.disk_budget, Box::new(move || Box::pin(measure(measured.clone())))),
            jobs,
            limits: self.limits,
            tasks: TaskTracker::new(),
            shutdown: shutdown.clone(),
            resources,
            rehearsal: self.rehearsal,
            watchdog: Watchdog::start(&tokio, seats),
        };
        let executions = Executions::new(services, stores);
        let sessions = Arc::new(Sessions::new(executions.clone()));
        let sweeper = tokio.spawn(shutdown.run_until_cancelled_owned(sweep(
            executions.clone(),
            sessions.clone(),
            lease,
        )));
        let parts = Arc::new(Parts { executions, sessions, _sweeper: AbortOnDropHandle::new(sweeper) });
        Ok(Runtime { parts, home: "anabranch".into() })
    }
}

impl fmt::Debug for RuntimeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuntimeBuilder").field("functions", &self.functions).finish_non_exhaustive()
    }
}

/// Ends the executions and the sessions whose lease has run out, the executions that are finished, and the jobs that are gone.
async fn sweep(executions: Arc<Executions>, sessions: Arc<Sessions>, lease: Duration) {
    let tick = || tokio::time::sleep((lease / 2).min(Duration::from_secs(60)));
    let expire_sessions = async {
        loop {
            tick().await;
            sessions.expire(lease);
            executions.services.catalogs.sweep();
        }
    };
    // Side by side, so that a slow store keeps no session.
    let expire_stored = async {
        loop {
            tick().await;
            executions.stores.expire().await;
        }
    };
    let release_finished = async {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            executions.finished.sweep(lease).await;
        }
    };
    let free_jobs = async {
        loop {
            tick().await;
            executions.services.jobs.sweep().await;
        }
    };
    tokio::join!(expire_sessions, expire_stored, release_finished, free_jobs);
}
